//! The config that is in force, and what the supervisor holds for each of its devices.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use skvm_control::config::{Config, Sources};
use skvm_control::positions::Positions;

use super::backing::Backing;
use super::entrance::Entrance;
use super::sockets::{self, RunDir};

pub(super) struct Device {
    pub name: String,
    pub backing: Option<Backing>,
    /// Of a NIC.
    pub journal: PathBuf,
    pub entrance: Arc<Entrance>,
}

/// It never changes: a reload makes another, which shares the sockets that stay.
pub(super) struct Running {
    /// The main file that SIGHUP reads.
    pub file: PathBuf,
    /// The text that `config` was made from, whatever has become of the files.
    pub sources: Sources,
    pub config: Config,
    pub positions: Positions,
    /// The names of devices and uplinks, by position.
    pub names: Arc<[String]>,
    by_position: BTreeMap<u32, Arc<Device>>,
}

impl Running {
    /// What follows `old`, if there is one. It listens for each device that `old` does not listen
    /// for. After a failure no new socket is left.
    pub fn new(
        sources: Sources,
        config: Config,
        old: Option<&Self>,
        run_dir: &RunDir,
    ) -> Result<Self, sockets::Error> {
        let positions = old.map_or_else(|| Positions::of(&config), |it| it.positions.next(&config));
        let mut new = Self {
            file: old.map_or_else(|| sources.path().to_owned(), |it| it.file.clone()),
            names: positions.names(&config).into(),
            by_position: BTreeMap::new(),
            sources,
            config,
            positions,
        };
        for device in new.config.devices() {
            let (name, socket) = (device.name().to_owned(), new.config.socket_of(device));
            let (position, listens) = (new.positions.devices[&name], device.connect().is_none());
            let known = old.and_then(|old| old.at(position)).map(|it| &it.entrance);
            let known = known.filter(|it| it.socket == socket && it.listener.is_some() == listens);
            let entrance = match known {
                Some(known) => known.clone(),
                None => {
                    let listen = || run_dir.listen(socket.clone(), new.config.socket_group);
                    let listener = listens.then(listen).transpose().inspect_err(|_| {
                        new.remove_sockets_not_in(old, run_dir);
                    })?;
                    Arc::new(Entrance::new(position, socket, listener))
                }
            };

            let device = Device {
                journal: new.config.run_dir.join(format!("{name}.journal")),
                name,
                backing: Backing::of(device),
                entrance,
            };
            new.by_position.insert(position, Arc::new(device));
        }
        Ok(new)
    }

    /// Whether the sockets that `config` adds to these could be made, as far as that can be told
    /// without making them.
    pub fn check_sockets(&self, config: &Config) -> Result<(), sockets::Error> {
        let listens = |name| {
            self.find(name)
                .is_some_and(|it| it.entrance.listener.is_some())
        };
        let new = config.devices().filter(|it| it.connect().is_none());
        new.filter(|it| !listens(it.name()))
            .try_for_each(|it| sockets::check(&config.socket_of(it)).map(drop))
    }

    pub fn devices(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.by_position.values()
    }

    pub fn at(&self, position: u32) -> Option<&Arc<Device>> {
        self.by_position.get(&position)
    }

    pub fn find(&self, name: &str) -> Option<&Arc<Device>> {
        self.at(*self.positions.devices.get(name)?)
    }

    /// Its entrances that `other` does not share.
    pub fn entrances_not_in(&self, other: Option<&Self>) -> impl Iterator<Item = &Arc<Entrance>> {
        let entrances = self.devices().map(|device| &device.entrance);
        entrances.filter(move |entrance| {
            let theirs = other.and_then(|other| other.at(entrance.position));
            theirs.is_none_or(|it| !Arc::ptr_eq(&it.entrance, entrance))
        })
    }

    /// Removes the journals of the devices that `other` lacks.
    pub fn remove_journals_not_in(&self, other: &Self) {
        let gone = self.devices().filter(|it| other.find(&it.name).is_none());
        for device in gone {
            let _ = std::fs::remove_file(&device.journal);
        }
    }

    pub fn remove_sockets_not_in(&self, other: Option<&Self>, run_dir: &RunDir) {
        self.entrances_not_in(other)
            .filter(|entrance| entrance.listener.is_some())
            .for_each(|entrance| run_dir.remove(&entrance.socket));
    }
}
