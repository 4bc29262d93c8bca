//! `skvm lab serve`: pages to browse and compare campaigns, and to start a plan and watch it.

mod campaigns;
mod compare;
mod gate;
mod job;
mod page;
mod plans;
mod runs;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};

use self::gate::Token;
use self::job::Job;
use crate::report::page::STYLE;

/// The most pages that are made at once. Others wait.
const THREADS: usize = 4;

/// What the server works with.
pub struct Settings {
    /// A database that exists.
    pub database: PathBuf,
    /// The folder whose plans may be started, besides those that are built in.
    pub plans: Option<PathBuf>,
    /// The `skvm` that lists and runs them.
    pub program: PathBuf,
}

/// What all requests share.
struct Site {
    settings: Settings,
    token: Token,
    /// The plan that was started last.
    job: Mutex<Option<Job>>,
    /// How many requests are being answered.
    requests: AtomicUsize,
}

/// A server that listens, but does not answer yet.
pub struct Server {
    listener: TcpListener,
    site: Arc<Site>,
}

impl Server {
    /// Listens on a port of 127.0.0.1, or on any that is free if `port` is 0.
    pub fn bind(port: u16, settings: Settings) -> io::Result<Self> {
        let site = Site {
            settings,
            token: Token::new()?,
            job: Mutex::default(),
            requests: AtomicUsize::default(),
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        Ok(Self {
            listener,
            site: Arc::new(site),
        })
    }

    /// Where it listens, as `http://127.0.0.1:PORT/`.
    pub fn address(&self) -> io::Result<String> {
        Ok(format!("http://{}/", self.listener.local_addr()?))
    }

    /// The secret that starts and stops plans. It is new for each server.
    pub fn token(&self) -> &str {
        self.site.token.as_str()
    }

    /// A function that stops the plan that is running, if one is, and waits until that has ended.
    pub fn stopper(&self) -> impl FnOnce() + Send + use<> {
        let site = self.site.clone();
        move || site.stop_and_wait()
    }

    /// Answers until the process ends.
    pub fn run(self) -> io::Result<()> {
        self.listener.set_nonblocking(true)?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime
            .enable_all()
            .max_blocking_threads(THREADS)
            .build()?
            .block_on(async {
                let listener = tokio::net::TcpListener::from_std(self.listener)?;
                axum::serve(listener, routes(self.site)).await
            })
    }
}

fn routes(site: Arc<Site>) -> Router {
    let style = format!("{STYLE}{}", include_str!("assets/site.css"));
    let script = include_str!("assets/site.js");
    Router::new()
        .route("/", get(campaigns::list))
        .route("/campaigns/{id}", get(campaigns::show))
        .route("/campaigns/{id}/progress", get(campaigns::progress))
        .route("/campaigns/{id}/report.{format}", get(campaigns::download))
        .route("/cases/{id}", get(runs::case))
        .route("/runs/{id}", get(runs::run))
        .route("/runs/{id}/output", get(runs::output))
        .route("/runs/{id}/facts/{host}", get(runs::facts))
        .route("/compare", get(compare::show))
        .route("/plans", get(plans::list))
        .route("/start", post(plans::start))
        .route("/stop", post(plans::stop))
        .route("/job", get(plans::job))
        .route("/job/progress", get(plans::progress))
        .route("/site.css", get(([(CONTENT_TYPE, "text/css")], style)))
        .route(
            "/site.js",
            get(([(CONTENT_TYPE, "text/javascript")], script)),
        )
        .fallback(async || page::Refusal::missing("There is no such page."))
        .layer(DefaultBodyLimit::max(gate::MAX_BYTES))
        .layer(axum::middleware::from_fn_with_state(
            site.clone(),
            gate::check,
        ))
        .with_state(site)
}
