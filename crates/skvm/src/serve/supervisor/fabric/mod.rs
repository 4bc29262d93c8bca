//! Makes the links to other hosts, hands them to the worker, and makes them again when they break.
//!
//! One thread keeps up with the config and the secret, one attends the port, and one dials each
//! peer. A link has the thread that dialled it, or one of its own, for as long as it lasts.

mod dialer;
mod link;
mod listener;
mod roster;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use rustix::process::Pid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use skvm_control::config::Fabric;
use skvm_control::fabric::Report;
use skvm_fabric::Secret;
use skvm_iocore::lock;

use self::roster::{Id, Roster};
use super::Supervisor;
use crate::text::printable;

/// How often the secret is read, and a port that is taken is tried.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long links have to end when the daemon does.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

/// What the fabric's threads share.
pub(super) struct Mesh {
    id: Id,
    state: Mutex<State>,
    /// Rings when the config or the secret has changed, or a link has ended.
    news: Condvar,
}

#[derive(Default)]
struct State {
    config: Option<Fabric>,
    /// Whether `config` has yet to be acted on.
    is_stale: bool,
    secret: Option<Result<Secret, String>>,
    listening: Option<Result<std::net::SocketAddr, String>>,
    refused: u64,
    roster: Roster,
}

impl Mesh {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            id: skvm_fabric::random()?,
            state: Mutex::default(),
            news: Condvar::new(),
        })
    }

    /// Has the peers of `config` from now on. The links to others that we have dialled are closed.
    pub(super) fn follow(&self, config: Option<&Fabric>) {
        let mut state = self.state();
        if state.config.as_ref() != config {
            state.roster.list(config.map_or(&[], |it| &it.peers));
            (state.config, state.is_stale) = (config.cloned(), true);
            self.news.notify_all();
        }
    }

    /// Ends all links for good, so that no relay is left for a successor, which would not know it.
    pub(super) fn close(&self, why: &'static str) {
        self.state().roster.close(why);
        drop(self.wait(CLOSING_PATIENCE, |state| state.roster.is_quiet()));
    }

    pub(super) fn report(&self) -> Option<Report> {
        let state = self.state();
        state.config.as_ref()?;
        let no_secret = state.secret.clone().and_then(Result::err);
        Some(Report {
            listen: state.listening.clone().and_then(Result::ok),
            failure: no_secret.or(state.listening.clone().and_then(Result::err)),
            refused: state.refused,
            links: state.roster.report(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits until `is_done`, but no longer than `patience`.
    fn wait(&self, patience: Duration, is_done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = (self.news).wait_timeout_while(self.state(), patience, |it| !is_done(it));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Links that are up stay up, whatever has become of the file.
    fn read_secret(&self, config: &Fabric) {
        let secret = Secret::read(&config.secret_file).map_err(|error| error.to_string());
        let old = self.state().secret.replace(secret.clone());
        match (old, &secret) {
            (Some(old), _) if old == secret => return,
            (_, Err(why)) => tracing::error!("fabric: no new links: {}", printable(why)),
            (Some(_), Ok(_)) => tracing::info!("fabric: the secret has been read again"),
            (None, Ok(_)) => {}
        }
        self.news.notify_all();
    }

    /// The manager keeps our threads off the I/O cores, and the relays go where those go.
    fn confine_relays(&self) {
        let state = self.state();
        let relays = state.roster.relays();
        for pid in relays.filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
            let _ = sched_getaffinity(None).and_then(|cpus| sched_setaffinity(Some(pid), &cpus));
        }
    }
}

impl Supervisor {
    /// Guests are served whatever becomes of the fabric. The port is open when this returns.
    pub(super) fn start_fabric(self: &Arc<Self>) -> io::Result<()> {
        self.mesh.follow(self.running().config.fabric.as_ref());
        let (this, mut interval) = (self.clone(), self.keep_fabric());
        spawn("fabric", move || {
            loop {
                drop(this.mesh.wait(interval, |state| state.is_stale));
                interval = this.keep_fabric();
            }
        })
    }

    /// Starts what is missing, and returns when to look again.
    fn keep_fabric(self: &Arc<Self>) -> Duration {
        let mut state = self.mesh.state();
        state.is_stale = false;
        let Some(config) = state.config.clone() else {
            return Duration::MAX;
        };
        drop(state);
        self.mesh.read_secret(&config);
        if let Some(address) = config.listen {
            self.listen_for_peers(address);
        }
        self.mesh.state().roster.staff(|peer| {
            let this = self.clone();
            spawn("fabric-dialer", move || this.dial_peer(&peer)).is_ok()
        });
        self.mesh.confine_relays();
        INTERVAL
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name(name.into());
    thread.spawn(work).map(drop)
}
