//! `skvm lab serve`.

use std::path::PathBuf;
use std::{env, process, thread};

use clap::Args;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use skvm_lab::web::{Server, Settings};

use super::Options;
use crate::failure::Failure;
use crate::output;

/// Browse and compare campaigns in a web browser, and start plans there
///
/// It listens on 127.0.0.1 only; from another machine, reach it with `ssh -L`. Every user of this
/// host can read the pages. To start or stop a plan takes the token in the address that it prints.
/// A plan that it started is stopped when it ends, and can be resumed.
#[derive(Args)]
pub struct Command {
    /// The port to listen on, or 0 for any that is free
    #[arg(long, default_value_t = 8470)]
    port: u16,
    /// A folder of plans that may be started, besides those that are built in
    #[arg(long, value_name = "DIR")]
    plans: Option<PathBuf>,
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        if let Some(folder) = self.plans.as_ref().filter(|it| !it.is_dir()) {
            let folder = folder.display();
            return Err(Failure::usage(format!(
                "there is no folder {folder}; name one that holds plans"
            )));
        }
        let settings = Settings {
            database: options.create()?.path().to_owned(),
            plans: self.plans,
            program: env::current_exe().map_err(Failure::failed)?,
        };
        let server = Server::bind(self.port, settings).map_err(|error| {
            Failure::failed(format!(
                "cannot listen on port {}: {error}; choose another with --port",
                self.port
            ))
        })?;
        let signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).map_err(Failure::failed)?;
        let (address, token) = (server.address().map_err(Failure::failed)?, server.token());
        match options.json {
            true => output::print(json!({ "schema": 1, "address": address, "token": token }))?,
            false => output::print(format_args!("Open {address}#token={token}"))?,
        }
        // With a heap for each thread, each would keep what its largest page took, and would grow
        // by a system call for every 4 KiB.
        #[cfg(target_env = "gnu")]
        // SAFETY: it sets a number in the allocator, and no other thread runs yet.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
        let stop = server.stopper();
        thread::spawn(move || end_on(signals, stop));
        server.run().map_err(Failure::failed)
    }
}

/// The first signal lets a running plan put its hosts back. The second does not wait for that.
fn end_on(mut signals: Signals, stop: impl FnOnce() + Send + 'static) {
    signals.forever().next();
    thread::spawn(|| {
        stop();
        process::exit(0);
    });
    signals.forever().next();
    process::exit(3);
}
