//! `skvm guard run`, and `skvm guard release` for what a killed one has left.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use skvm_control::config::{Means, Sources};
use skvm_control::guard;
use skvm_guard::cache::respond::Setup;
use skvm_guard::cache::sentinel::{self, Sentinel};
use skvm_guard::pcie::Patrol;
use skvm_guard::throttle;
use skvm_guard::undo::{KeeperCommand, release_all};

use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output::Receipt;
use crate::serve;
use crate::service_manager::ServiceManager;

/// Watch the config's virtual functions and the VMs' use of the cache, in the foreground
///
/// A VM that writes to its function faster than writes_per_second, by more than burst_writes, is
/// throttled, reported or ended, as its action says. With a [guard.cache], a VM that looks like a
/// spy on the cache is reported, and kept from its victim as the mode and the responses say.
///
/// It needs no `skvm serve`. Events are logged to standard error. However the guard ends, or if it
/// hangs, each VM runs freely within a second, and every other response is undone within ten.
#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    config: ConfigFile,
    /// Where the responses find the topology, resctrl and KSM; for tests
    #[arg(long, value_name = "PATH", hide = true, default_value = "/")]
    root: PathBuf,
}

/// Undo what a guard had done when it was killed with all its processes
///
/// The next `guard run` does this too, and so does the systemd unit.
#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    receipt: Receipt,
}

impl Run {
    pub(super) fn run(self) -> Result<(), Failure> {
        let sources = Sources::read(&self.config.path)?;
        let (config, settings) = (sources.parse()?, sources.guard()?);
        let folder = guard::folder(&config.run_dir);
        serve::start_logging();
        let _lock = claim(&folder)?;
        match release_all(&folder) {
            Ok(0) => {}
            Ok(count) => tracing::warn!(
                "changes that an earlier guard had left, and that are now undone: {count}"
            ),
            Err(error) => tracing::error!("an earlier guard may still hold a VM: {error}"),
        }
        if settings.functions.is_empty() && settings.cache.is_none() {
            return Err(Failure::usage(format!(
                "{} has nothing to guard; add a [[guard.function]] or a [guard.cache]",
                self.config.path.display()
            )));
        }
        skvm_host::process::raise_limits();
        let failed = |error| Failure::failed(format!("the guard has failed: {error}"));
        let end = on_signals().map_err(failed)?;
        let keeper = KeeperCommand(serve::OWN_PROGRAM.into(), &["guard", "keep"]);
        throttle::tell_daemon(config.control_socket()).map_err(failed)?;
        // It has the report, so it runs even with no function.
        let patrol =
            Patrol::new(&settings, &config.vms, &folder, keeper.clone()).map_err(failed)?;
        let sentinel = settings.cache.map(|cache| {
            let setup = Setup {
                settings: cache,
                means: settings.throttle.map_or(Means::ALL.to_vec(), |it| vec![it]),
                control: config.control_socket(),
                folder,
                root: std::path::absolute(self.root)?,
                keeper,
            };
            Sentinel::start(setup, &config.vms, &patrol, &end)
        });
        let sentinel = sentinel.transpose().map_err(|error| match error {
            sentinel::Error::Setting(_) => Failure::usage(error),
            sentinel::Error::Host(_) => Failure::failed(error),
        })?;
        if !settings.functions.is_empty() {
            tracing::info!("functions under watch: {}", settings.functions.len());
        }
        announce(config.run_dir, sentinel.is_some()).map_err(failed)?;
        let outcome = patrol.run(end.as_fd());
        outcome
            .and(sentinel.map_or(Ok(()), Sentinel::finish))
            .map_err(failed)
    }
}

impl Release {
    pub(super) fn run(self) -> Result<(), Failure> {
        // A mistake in the config must not keep a VM frozen.
        let control = skvm_control::config::Config::salvage_control_socket(&self.config.path);
        let control = control.map_or_else(|| self.config.control_socket(), Ok)?;
        let folder = guard::folder(control.parent().unwrap_or(&control));
        let _lock = claim(&folder)?;
        let count = release_all(&folder).map_err(Failure::failed)?;
        self.receipt.give(
            serde_json::json!({ "released": count }),
            Some(format!("VMs let go: {count}")),
        )
    }
}

/// Tells the service manager that we are ready, once `guard status` has a whole report to show.
fn announce(run_dir: PathBuf, has_cache: bool) -> io::Result<()> {
    let wait = move || {
        while guard::Report::read(&run_dir).is_none_or(|it| it.cache.is_some() != has_cache) {
            thread::sleep(Duration::from_millis(10));
        }
        ServiceManager::ready();
    };
    thread::Builder::new()
        .name("ready".into())
        .spawn(wait)
        .map(drop)
}

/// Whoever may write to the folder can have the guard write to any file.
fn claim(folder: &Path) -> Result<File, Failure> {
    let path = folder.display();
    let failed = |error| {
        Failure::failed(format!(
            "cannot use {path}: {error}; run as root, or change `run_dir`"
        ))
    };
    let made = DirBuilder::new().recursive(true).mode(0o755).create(folder);
    let lock = made.and_then(|()| File::open(folder)).map_err(failed)?;
    let facts = lock.metadata().map_err(failed)?;
    if facts.uid() != rustix::process::geteuid().as_raw() || facts.mode() & 0o022 != 0 {
        return Err(failed(io::Error::other("another user may write to it")));
    }
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(error)) => Err(failed(error)),
        Err(TryLockError::WouldBlock) => Err(Failure::failed(format!(
            "another guard has {path}; stop it first"
        ))),
    }
}

/// Can be read once this process has been told to end.
fn on_signals() -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::low_level::pipe::register(signal, theirs.try_clone()?)?;
    }
    Ok(ours)
}

/// A signal to all of a service's processes must not end a keeper before its guard.
pub(super) fn stay_until_killed() {
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        let _ = signal_hook::flag::register(signal, std::sync::Arc::default());
    }
}
