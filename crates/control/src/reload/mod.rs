//! How two configs differ, and what it takes to get from one to the other.
//!
//! [`Report`] is the JSON of `skvm reload --json`: fields may be added, but never renamed or
//! removed.

mod keys;

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::keys::Keys;
use crate::config::{Config, Device};

/// The version of the report.
pub const SCHEMA: u32 = 1;

/// The keys of a device that change under its front end. Any other makes it a new device.
const LIVE: [&str; 12] = [
    "weight",
    "max_tx_packets_per_second",
    "max_tx_bytes_per_second",
    "max_iops",
    "max_operations_per_second",
    "max_bytes_per_second",
    "switch",
    "vlan",
    "trunk",
    "mac_filter",
    "allowed_macs",
    "ring",
];

/// How a change is to be made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mode {
    /// Only check it, and say what it would do.
    pub dry_run: bool,
    /// Disconnect the front ends that are in its way.
    pub force: bool,
}

/// What a change did, or would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// See [`SCHEMA`].
    pub schema: u32,
    /// Whether it was only checked.
    pub dry_run: bool,
    /// Switches, devices and VMs, in that order.
    pub changes: Vec<Change>,
    /// What the operator should know besides, such as that an image is absent.
    pub warnings: Vec<String>,
    /// Devices that were disconnected, but whose requests have not ended: their images are open.
    pub draining: Vec<String>,
    /// The keys that only a new daemon can take up. Only a dry run has any, since they refuse a change.
    pub needs_restart: Vec<KeyChange>,
}

/// What happens to one table of the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// What is done.
    pub action: Action,
    /// The table's header: `net`, `disk`, `switch`, `vm` or `fabric`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The keys that differ, unless it is added or removed.
    pub keys: Vec<KeyChange>,
    /// Whether a front end is disconnected for it.
    pub disconnects: bool,
}

/// What is done to a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// It is new.
    Add,
    /// It is changed while it runs.
    Change,
    /// The device is closed, and another of its name takes its place.
    Replace,
    /// It goes.
    Remove,
}

/// One key's values; `null` stands for none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyChange {
    /// The key.
    pub key: String,
    /// Its old value.
    pub from: Value,
    /// Its new value.
    pub to: Value,
}

impl Change {
    /// Whether it is about a NIC or a disk.
    pub fn is_of_device(&self) -> bool {
        matches!(self.kind.as_str(), "net" | "disk" | "rdma")
    }

    /// Whether it closes a device.
    pub fn closes(&self) -> bool {
        self.is_of_device() && matches!(self.action, Action::Replace | Action::Remove)
    }

    /// Its keys, on one line.
    pub fn details(&self) -> String {
        let keys: Vec<_> = self.keys.iter().map(ToString::to_string).collect();
        keys.join(", ")
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "add",
            Self::Change => "change",
            Self::Replace => "replace",
            Self::Remove => "remove",
        })
    }
}

impl fmt::Display for KeyChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [&self.from, &self.to].map(|value| match value {
            Value::Null => "unset".to_owned(),
            value => value.to_string(),
        });
        write!(f, "{} {from} -> {to}", self.key)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.kind, self.name)?;
        if !self.keys.is_empty() {
            write!(f, " ({})", self.details())?;
        }
        Ok(())
    }
}

fn differences(old: &Keys, new: &Keys) -> Vec<KeyChange> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changes = keys.into_iter().map(|key| KeyChange {
        key: key.clone(),
        from: old.get(key).cloned().unwrap_or_default(),
        to: new.get(key).cloned().unwrap_or_default(),
    });
    changes.filter(|it| it.from != it.to).collect()
}

/// The keys that differ, and that only a new daemon can take up.
pub fn needs_restart(old: &Config, new: &Config) -> Vec<KeyChange> {
    let mut keys = differences(&keys::of_daemon(old), &keys::of_daemon(new));
    // A fabric can be added, and its peers can change.
    keys.retain(|it| match it.key.strip_prefix("fabric") {
        Some(key) => old.fabric.is_some() && key != ".peers",
        None => true,
    });
    keys
}

/// Why a change is refused whose `keys` need a restart.
pub fn restart_refusal(keys: &[KeyChange]) -> String {
    let keys = Vec::from_iter(keys.iter().map(|it| format!("`{it}`"))).join(", ");
    format!("{keys} cannot change while the daemon runs; restart it, or put back what was there")
}

/// Whether the device `old` can become `new` under its front end.
pub fn is_live(old: Device<'_>, new: Device<'_>) -> bool {
    old == new || are_live(&differences(&keys::of_device(old), &keys::of_device(new)))
}

fn are_live(keys: &[KeyChange]) -> bool {
    keys.iter().all(|it| LIVE.contains(&it.key.as_str()))
}

/// What happens to the switches, devices and VMs of `old` on the way to `new`.
pub fn changes<'a>(old: &'a Config, new: &'a Config) -> Vec<Change> {
    let both = [old, new];
    let switches = both.map(|it| {
        it.switches
            .iter()
            .map(|it| ("switch", &*it.name, it))
            .collect()
    });
    let vms = both.map(|it| it.vms.iter().map(|it| ("vm", &*it.name, it)).collect());
    let devices = both.map(|it| {
        let labelled = it.devices().map(|it| (keys::kind(it), it.name(), it));
        labelled.collect()
    });
    let mut changes = compare(switches, keys::of_switch);
    changes.extend(compare(devices, keys::of_device));
    changes.extend(compare(vms, keys::of));
    let fabrics = both.map(|it| it.fabric.iter().map(|it| ("fabric", "links", it)).collect());
    changes.extend(compare(fabrics, keys::of));
    for change in &mut changes {
        if change.is_of_device() && !are_live(&change.keys) {
            change.action = Action::Replace;
        }
    }
    changes
}

/// Compares the old tables with the new. Each comes after its header and its name.
fn compare<T: Copy + PartialEq>(
    [old, new]: [Vec<(&str, &str, T)>; 2],
    keys: impl Fn(T) -> Keys,
) -> Vec<Change> {
    let change = |action, kind: &str, name: &str, keys| Change {
        action,
        kind: kind.to_owned(),
        name: name.to_owned(),
        keys,
        disconnects: false,
    };
    let mut left: HashMap<_, _> = old.iter().map(|it| ((it.0, it.1), it.2)).collect();
    let mut staying = Vec::new();
    for (kind, name, table) in new {
        match left.remove(&(kind, name)) {
            None => staying.push(change(Action::Add, kind, name, Vec::new())),
            Some(was) if was == table => {}
            Some(was) => {
                let keys = differences(&keys(was), &keys(table));
                staying.push(change(Action::Change, kind, name, keys));
            }
        }
    }
    let gone = old.iter().filter(|it| left.contains_key(&(it.0, it.1)));
    let removals = gone.map(|it| change(Action::Remove, it.0, it.1, Vec::new()));
    removals.chain(staying).collect()
}
