//! What a running guard says of itself, in a file that `status`, `top` and the metrics read.
//!
//! The guard may be a later version than its reader. Fields and words may be added, but never renamed or removed.

mod cache;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::cache::{CacheReport, ResponseReport, ResponseState, VmReport, VmState};
use crate::config::{Action, Means};

/// The version of the file.
pub const SCHEMA: u32 = 1;

/// A guard renews its report every second. One that is so many seconds old clears nobody.
const STALE: f64 = 5.0;

/// The time in seconds, on the clock of [`Report::renewed_seconds`].
pub fn clock() -> f64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

/// The guard's folder below `run_dir`. It holds a lock on that.
pub fn folder(run_dir: &Path) -> PathBuf {
    run_dir.join("guard")
}

/// Its report, in that folder.
pub fn file(folder: &Path) -> PathBuf {
    folder.join("status.json")
}

/// The whole file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// [`SCHEMA`].
    pub schema: u32,
    /// The guard's process.
    pub pid: u32,
    /// When that started, in clock ticks since the boot.
    pub started_ticks: u64,
    /// When all of it was last known to be true, in seconds on `CLOCK_MONOTONIC`.
    #[serde(default)]
    pub renewed_seconds: f64,
    /// In the config's order.
    pub functions: Vec<FunctionReport>,
    /// The cache guard, if the config has one.
    #[serde(default)]
    pub cache: Option<CacheReport>,
    /// The latest, oldest first.
    pub events: VecDeque<Event>,
}

impl Report {
    /// That of the guard of `run_dir`, if one runs. If that has hung, all that was calm is unknown.
    pub fn read(run_dir: &Path) -> Option<Self> {
        let bytes = fs::read(file(&folder(run_dir))).ok()?;
        let mut report: Self = serde_json::from_slice(&bytes).ok()?;
        let guard = skvm_host::task::Process::open(report.pid).ok()?;
        if clock() - report.renewed_seconds > STALE {
            for function in &mut report.functions {
                (function.state, function.means) = (State::Unknown, None);
            }
            if let Some(cache) = &mut report.cache {
                cache.doubt("the guard has hung or been stopped; restart it".to_owned());
            }
        }
        (guard.identity().1 == report.started_ticks && guard.threads(1).is_ok()).then_some(report)
    }
}

/// One virtual function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionReport {
    /// Its name.
    pub name: String,
    /// The VM that last flooded it.
    pub vm: Option<String>,
    /// What it is doing.
    pub state: State,
    /// What a flood brings about.
    #[serde(default, deserialize_with = "if_known")]
    pub action: Option<Action>,
    /// Its legal rate.
    pub limit_writes_per_second: u32,
    /// Its rate over the last second or so.
    pub writes_per_second: f64,
    /// All that have been counted.
    pub writes: u64,
    /// How many floods have begun.
    pub floods: u64,
    /// How its VM is throttled.
    #[serde(default, deserialize_with = "if_known")]
    pub means: Option<Means>,
}

/// A word of a later guard reads as none.
fn if_known<'a, D: Deserializer<'a>, T: DeserializeOwned>(from: D) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(from)?).ok())
}

/// What a function is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// No flood has been seen.
    Calm,
    /// It floods, and nothing holds it back.
    Flooding,
    /// Its VM is held to its rate.
    Throttled,
    /// Its counter is not believed. A state of a later guard reads as this too.
    #[serde(other)]
    Unknown,
}

impl State {
    /// Each of them.
    pub const ALL: [Self; 4] = [Self::Calm, Self::Flooding, Self::Throttled, Self::Unknown];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Calm => "calm",
            Self::Flooding => "flooding",
            Self::Throttled => "throttled",
            Self::Unknown => "unknown",
        })
    }
}

/// Something that the guard has seen or done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// When, in seconds since 1970.
    pub time: f64,
    /// What.
    pub kind: Kind,
    /// The function's name. The cache guard's events have none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub function: String,
    /// The VM, if that is known. In an alarm it is the suspect.
    pub vm: Option<String>,
    /// The victim of an alarm, or the second of two VMs that are separated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_vm: Option<String>,
    /// The response that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response: Option<String>,
    /// The same in words.
    pub text: String,
}

impl Event {
    /// Its function, or `cache`.
    pub fn subject(&self) -> &str {
        if self.function.is_empty() {
            "cache"
        } else {
            &self.function
        }
    }
}

/// A kind of event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A flood has begun, and goes on.
    Flood,
    /// A VM is being throttled.
    Throttle,
    /// A VM has been told to end.
    Stop,
    /// A flood is over, or its VM has been let go.
    Release,
    /// A counter is not believed.
    CounterFault,
    /// The kernel says that a function's driver misbehaves.
    MaliciousDriver,
    /// A VM looks like a spy on the cache, or there is more to say of one that does.
    Alarm,
    /// It no longer does.
    AlarmOver,
    /// The probe monitor finds that somebody keeps filling cache sets.
    Priming,
    /// A response has come into force.
    Response,
    /// One is wanted, but the host cannot do it.
    ResponseUnavailable,
    /// One has been undone.
    ResponseOver,
    /// A kind that a later guard has.
    #[serde(other)]
    Other,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_guards_report_is_read_and_none_of_its_new_states_is_calm() {
        let report: Report = serde_json::from_str(include_str!("later.json")).unwrap();
        let (function, cache) = (&report.functions[0], report.cache.unwrap());
        assert_eq!(
            (function.state, function.action, function.means),
            (State::Unknown, None, None)
        );
        assert_eq!(
            (cache.vms[0].state, cache.responses[0].state),
            (VmState::Unknown, ResponseState::Unknown)
        );
        assert_eq!(
            (report.events[0].kind, &report.events[0].text[..]),
            (Kind::Other, "moved away")
        );
    }
}
