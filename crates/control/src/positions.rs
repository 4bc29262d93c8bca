//! The numbers by which the manager, placement and recordings know devices and uplinks.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::config::{Config, MAX_DEVICES, MAX_SWITCHES};

/// Every position is below this: one change may replace every device and uplink by another.
pub const MAX_POSITIONS: usize = 2 * (MAX_DEVICES + MAX_SWITCHES);

/// A device or an uplink keeps its position for as long as it is in the config. A later one may
/// then have it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    /// By the device's name.
    pub devices: BTreeMap<String, u32>,
    /// By the switch's name.
    pub uplinks: BTreeMap<String, u32>,
}

impl Positions {
    /// Those at the start: NICs, then disks, then uplinks, each in the config's order.
    pub fn of(config: &Config) -> Self {
        Self::default().next(config)
    }

    /// Those after a change to `config`. What is new gets the lowest that are free before it.
    pub fn next(&self, config: &Config) -> Self {
        let taken: BTreeSet<_> = self.all().collect();
        let mut free = (0..).filter(|position| !taken.contains(position));
        let mut assign = |old: &BTreeMap<String, u32>, name: &str| {
            let position = old.get(name).copied().or_else(|| free.next());
            (name.to_owned(), position.expect("the range has no end"))
        };
        let devices = config.devices().map(|it| assign(&self.devices, it.name()));
        let devices = devices.collect();
        let switches = config.switches.iter().filter(|it| it.uplink.is_some());
        let uplinks = switches.map(|it| assign(&self.uplinks, &it.name)).collect();
        Self { devices, uplinks }
    }

    /// Each that is in use.
    pub fn all(&self) -> impl Iterator<Item = u32> {
        self.devices.values().chain(self.uplinks.values()).copied()
    }

    /// The name of each device and uplink of `config`, by position. A free one has an empty name.
    pub fn names(&self, config: &Config) -> Vec<String> {
        let mut names = vec![String::new(); self.all().max().map_or(0, |it| it as usize + 1)];
        let uplinks = config.switches.iter();
        let uplinks = uplinks.filter_map(|it| it.uplink.as_ref().zip(self.uplinks.get(&it.name)));
        for (name, &position) in self.devices.iter().chain(uplinks) {
            names[position as usize].clone_from(name);
        }
        names
    }
}
