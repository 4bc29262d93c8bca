//! Changes the config that is in force: wholly, or not at all.
//!
//! All that can fail comes first, and is undone if any of it does: the checks, the new sockets,
//! the file of an added device, and the worker's new devices. Only then is anything closed.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, MutexGuard, TryLockError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use skvm_control::config::{self, Config, Sources};
use skvm_control::message::{Edit, Reply};
use skvm_control::order::Order;
use skvm_control::reload::{self, Action, Change, Mode, Report};
use skvm_iocore::lock;

use super::running::{Device, Running};
use super::{Supervisor, added, sockets};
use crate::text::{printable, some_of};

/// How long a change waits for front ends that are being admitted to the devices that it closes.
const GATE_PATIENCE: Duration = Duration::from_secs(5);

/// Why nothing has changed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("{0}")]
    Restart(String),
    #[error("a VM is connected, and would lose its device: {0}; stop the VM first, or use --force")]
    Connected(String),
    #[error(
        "the daemon in that `run_dir` was started with {0}; reload that file, or replace its config with --force"
    )]
    OtherFile(String),
    #[error(transparent)]
    Socket(#[from] sockets::Error),
    #[error("{0} is waiting for its image or tap; try again when that answers")]
    Busy(String),
    #[error("cannot write {0}: {1}; make room in `run_dir`, or move away what is in the way")]
    Store(String, io::Error),
    #[error("cannot wait for front ends: {0}")]
    Watch(io::Error),
    #[error("{0}")]
    Worker(String),
}

impl Supervisor {
    /// Reloads whenever a byte comes on `hangups`. Those that come meanwhile count as one.
    pub(super) fn reload_on(self: &Arc<Self>, mut hangups: UnixStream) -> io::Result<()> {
        let this = self.clone();
        let reloader = thread::Builder::new().name("reload".into()).spawn(move || {
            while let Ok(1..) = hangups.read(&mut [0; 256]) {
                let edit = Edit::Reload(this.running().file.clone());
                match this.change(&edit, Mode::default()) {
                    Reply::Refused(why) | Reply::Failed(why) => {
                        tracing::error!("SIGHUP: the old config stays: {}", printable(&why));
                    }
                    _ => tracing::info!("SIGHUP: the config has been reloaded"),
                }
            }
        });
        reloader.map(drop)
    }

    /// Makes `edit`, and returns when that is done.
    pub(super) fn change(&self, edit: &Edit, mode: Mode) -> Reply {
        let mut report = match self.try_change(edit, mode) {
            Ok(report) => report,
            Err(
                error @ (Error::Config(_)
                | Error::Restart(_)
                | Error::Connected(_)
                | Error::OtherFile(_)),
            ) => {
                return Reply::Refused(error.to_string());
            }
            Err(Error::Socket(error)) if error.is_usage() => {
                return Reply::Refused(error.to_string());
            }
            Err(error) => return Reply::Failed(error.to_string()),
        };
        if !mode.dry_run {
            // Here a file system that does not answer holds up no other change.
            let is_new = |it: &&Change| matches!(it.action, Action::Add | Action::Replace);
            let new = report.changes.iter().filter(|it| it.is_of_device());
            let absences = self.look_for(new.filter(is_new).map(|it| it.name.as_str()));
            report.warnings.extend(absences);
            if matches!(edit, Edit::Reload(_)) {
                self.link.order(&Order::RefreshDisks, &[]);
            }
        }
        Reply::Changed(report)
    }

    fn try_change(&self, edit: &Edit, mode: Mode) -> Result<Report, Error> {
        let _changing = lock(&self.changing);
        let (old, mut warnings) = (self.running(), Vec::new());
        let (sources, mut config) = match edit {
            Edit::Reload(path) => read(&old, path, mode, &mut warnings)?,
            Edit::Add(addition) => old.sources.add(&old.config, addition)?,
            Edit::Remove(name) => old.sources.remove(&old.config, name)?,
        };
        // The guard reserves its CPUs when it uses them, so they can wait for a restart to leave the pool.
        if config.cores != old.config.cores && sources.agrees_on_cores(&old.sources)? {
            config.cores = old.config.cores.clone();
        }
        if misses_the_guard(&old, &sources, &config)? {
            warnings.push(
                "the guard reads `[guard]` and the tenants only as it starts; restart it".into(),
            );
        }
        let needs_restart = reload::needs_restart(&old.config, &config);
        if !needs_restart.is_empty() && !mode.dry_run {
            return Err(Error::Restart(reload::restart_refusal(&needs_restart)));
        }

        let mut changes = reload::changes(&old.config, &config);
        let closed = changes.iter().filter(|change| change.closes());
        let _gates = shut(closed.filter_map(|change| old.find(&change.name)))?;
        self.check_connections(&mut changes, mode)?;
        let mut draining = Vec::new();
        if mode.dry_run {
            old.check_sockets(&config)?;
        } else {
            let new = Arc::new(Running::new(sources, config, Some(&old), &self.run_dir)?);
            draining = self.replace(&old, &new, edit, &changes)?;
        }
        Ok(Report {
            schema: reload::SCHEMA,
            dry_run: mode.dry_run,
            changes,
            warnings,
            draining,
            needs_restart,
        })
    }

    /// Marks the changes that take a device from its front end, which must be forced.
    fn check_connections(&self, changes: &mut [Change], mode: Mode) -> Result<(), Error> {
        if !changes.iter().any(Change::closes) {
            return Ok(());
        }
        let occupied = self.link.occupied().map_err(Error::Worker)?;
        let mut obstacles = Vec::new();
        for change in changes {
            change.disconnects = change.closes() && occupied.contains(&change.name);
            obstacles.extend((change.disconnects && !mode.force).then(|| change.to_string()));
        }
        match obstacles.is_empty() {
            true => Ok(()),
            false => Err(Error::Connected(printable(&some_of(&obstacles)))),
        }
    }

    /// Puts `new` in force, or removes its sockets. Returns the devices that are still draining.
    fn replace(
        &self,
        old: &Running,
        new: &Arc<Running>,
        edit: &Edit,
        changes: &[Change],
    ) -> Result<Vec<String>, Error> {
        let fresh = || new.entrances_not_in(Some(old));
        let mut uplinks = self.lookout.pause();
        let prepared = fresh().try_for_each(|it| it.watch(&self.epoll).map_err(Error::Watch));
        let draining = prepared
            .and_then(|()| store(old, new, edit))
            .and_then(|()| self.configure_worker(new))
            .inspect_err(|_| {
                let _ = store(new, old, edit);
                fresh().for_each(|entrance| entrance.unwatch(&self.epoll));
                new.remove_sockets_not_in(Some(old), &self.run_dir);
            })?;

        let closed = changes.iter().filter(|change| change.closes());
        let closed = closed.filter_map(|change| old.positions.devices.get(&change.name));
        let gone = old.positions.uplinks.iter();
        let gone = gone.filter(|(switch, _)| !new.positions.uplinks.contains_key(*switch));
        let vacated: Vec<_> = closed.chain(gone.map(|it| it.1)).copied().collect();
        lock(&self.ledger).forget(&vacated);
        self.placement.follow(&new.names, &vacated, &new.config.vms);
        *lock(&self.running) = new.clone();
        for entrance in old.entrances_not_in(Some(new)) {
            entrance.unwatch(&self.epoll);
        }
        old.remove_sockets_not_in(Some(new), &self.run_dir);
        old.remove_journals_not_in(new);
        // The main loop has passed over any front end that came before its device was known.
        fresh().for_each(|entrance| entrance.listen_again(&self.epoll));
        uplinks.follow(&new.config, &self.link);
        self.mesh.follow(new.config.fabric.as_ref());
        for change in changes {
            tracing::info!("config: {}", printable(&change.to_string()));
        }
        Ok(draining)
    }

    fn configure_worker(&self, new: &Running) -> Result<Vec<String>, Error> {
        self.link.allow_weights(&new.config);
        let order = Order::Configure(Box::new(new.config.clone()), new.positions.clone());
        self.link.ask_for_names(&order).map_err(Error::Worker)
    }
}

/// The config whose main file is `path`.
fn read(
    old: &Running,
    path: &Path,
    mode: Mode,
    warnings: &mut Vec<String>,
) -> Result<(Sources, Config), Error> {
    // Another spelling of the same file would spell its relative paths otherwise too.
    let is_ours = fs::canonicalize(path).ok() == fs::canonicalize(&old.file).ok();
    if !is_ours {
        let file = old.file.display();
        if !mode.force && !mode.dry_run {
            return Err(Error::OtherFile(file.to_string()));
        }
        warnings.push(format!(
            "the daemon was started with {file}, and goes back to that at SIGHUP or a restart"
        ));
    }
    let sources = Sources::read_to_serve(if is_ours { &old.file } else { path })?;
    let config = sources.parse()?;
    Ok((sources, config))
}

/// Keeps front ends from being admitted to `devices`.
pub(super) fn shut<'a>(
    devices: impl Iterator<Item = &'a Arc<Device>>,
) -> Result<Vec<MutexGuard<'a, ()>>, Error> {
    let deadline = Instant::now() + GATE_PATIENCE;
    let shut = |device: &'a Arc<Device>| loop {
        match device.entrance.gate.try_lock() {
            Ok(gate) => return Ok(gate),
            Err(TryLockError::Poisoned(gate)) => return Ok(gate.into_inner()),
            Err(_) if Instant::now() > deadline => return Err(Error::Busy(device.name.clone())),
            Err(_) => thread::sleep(Duration::from_millis(1)),
        }
    };
    devices.map(shut).collect()
}

/// Brings the file of the device that `edit` adds or removes from its state in `old` to that in `new`.
fn store(old: &Running, new: &Running, edit: &Edit) -> Result<(), Error> {
    let name = match edit {
        Edit::Reload(_) => return Ok(()),
        Edit::Add(addition) => &addition.name,
        Edit::Remove(name) => name,
    };
    // A name that neither has is unchecked, and may lead anywhere.
    let (file, text) = (new.config.added_file(name), new.sources.added(name));
    if text.or(old.sources.added(name)).is_none() {
        return Ok(());
    }
    added::store(&file, text).map_err(|error| Error::Store(file.display().to_string(), error))
}

/// Whether a guard runs, and the new config has something else to tell it.
fn misses_the_guard(old: &Running, sources: &Sources, config: &Config) -> Result<bool, Error> {
    let differs = old.config.vms != config.vms || old.sources.guard()? != sources.guard()?;
    Ok(differs && skvm_control::guard::Report::read(&config.run_dir).is_some())
}
