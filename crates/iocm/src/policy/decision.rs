//! A decision, and its reason in words.

use std::fmt;

use serde::{Deserialize, Serialize};
use skvm_control::sample::{Aim, Change};

/// What the manager wants done, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// What sort of change it is.
    pub kind: Kind,
    /// The change.
    pub change: Change,
    /// Why.
    pub reason: Reason,
}

impl Decision {
    pub(super) fn new(kind: Kind, change: Change, why: Why) -> Self {
        let reason = Reason(why);
        Self {
            kind,
            change,
            reason,
        }
    }
}

/// The sorts of decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// One or more CPUs become I/O cores.
    AddCore,
    /// One or more I/O cores go back to the vCPUs, and at least one stays.
    RemoveCore,
    /// Queues change I/O cores.
    Move,
    /// All I/O cores go back, and each device gets a thread of its own.
    FallBack,
    /// The last change did not pay, and is taken back.
    Undo,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 5] = [
        Self::AddCore,
        Self::RemoveCore,
        Self::Move,
        Self::FallBack,
        Self::Undo,
    ];

    /// Its name in JSON and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::AddCore => "add-core",
            Self::RemoveCore => "remove-core",
            Self::Move => "move",
            Self::FallBack => "fall-back",
            Self::Undo => "undo",
        }
    }
}

/// Why a decision was taken. It displays as one sentence of at most 60 characters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reason(Why);

/// Loads are in CPUs or shares of one, and times in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Why {
    TooFew {
        cores: usize,
        min: usize,
    },
    TooMany {
        cores: usize,
        max: usize,
    },
    Idle(f64),
    ThreadsBusy {
        busy: f64,
        turns: f64,
    },
    CoresBusy {
        busy: f64,
        idle_cpus: f64,
    },
    VcpusWait {
        busy: f64,
        waiting: f64,
    },
    CoresUnderused {
        busy: f64,
        cores: usize,
    },
    CoresTooFew {
        busy: f64,
        cpus: f64,
    },
    Delay {
        delay: f64,
        target: f64,
    },
    Uneven {
        busiest: f64,
        idlest: f64,
    },
    Strays(usize),
    Remote(f64),
    Regret {
        aim: Aim,
        gain: f64,
        moved: bool,
        pause: f64,
    },
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A guest has a hand in these figures, so each is capped to keep the line short.
        let percent = |share: f64| format!("{:.0}%", (100.0 * share).clamp(0.0, 100.0));
        let cpus = |cpus: f64| format!("{:.1}", cpus.clamp(0.0, 9999.0));
        match self.0 {
            Why::TooFew { cores, min } => write!(f, "I/O cores: {cores}, but the minimum is {min}"),
            Why::TooMany { cores, max } => {
                write!(f, "I/O cores: {cores}, but the maximum is {max}")
            }
            Why::Idle(time) => write!(f, "next to no I/O for {}", duration(time)),
            Why::ThreadsBusy { busy, turns } => {
                let turns = (turns / 1e3).clamp(0.0, 99_999.0);
                write!(
                    f,
                    "device threads use {} CPUs for {turns:.0}k batches/s",
                    cpus(busy)
                )
            }
            Why::CoresBusy { busy, idle_cpus } => {
                let (busy, idle) = (percent(busy), cpus(idle_cpus));
                write!(f, "an I/O core is {busy} busy, and {idle} other CPUs idle")
            }
            Why::VcpusWait { busy, waiting } => {
                let (busy, waiting) = (percent(busy), cpus(waiting));
                write!(
                    f,
                    "I/O cores are {busy} busy, and {waiting} vCPUs wait for a CPU"
                )
            }
            Why::CoresUnderused { busy, cores } => {
                write!(
                    f,
                    "I/O keeps only {} CPUs busy, and has {cores}",
                    cpus(busy)
                )
            }
            Why::CoresTooFew { busy, cpus: all } => {
                let busy = percent(busy);
                write!(
                    f,
                    "I/O cores are {busy} busy; threads can use all {:.0} CPUs",
                    all.min(9999.0)
                )
            }
            Why::Delay { delay, target } => {
                let side = if delay > target { "over" } else { "under" };
                let (delay, target) = (duration(delay), duration(target));
                write!(f, "queues wait {delay}, {side} the target of {target}")
            }
            Why::Uneven { busiest, idlest } => {
                let (busiest, idlest) = (percent(busiest), percent(idlest));
                write!(f, "one I/O core is {busiest} busy, and another {idlest}")
            }
            Why::Strays(1) => write!(f, "1 queue is still on its own thread"),
            Why::Strays(queues) => write!(f, "{queues} queues are still on their own threads"),
            Why::Remote(share) => {
                write!(
                    f,
                    "{} of the I/O is served from another NUMA node",
                    percent(share)
                )
            }
            Why::Regret {
                aim,
                gain,
                moved,
                pause,
            } => {
                let what = if moved { "the move" } else { "the change" };
                let effect = match aim {
                    _ if gain > -0.005 => "gained too little".to_owned(),
                    Aim::Throughput => format!("cost {} of the work", percent(-gain)),
                    Aim::Latency(_) => "made queues wait longer".to_owned(),
                };
                let pause = duration(pause);
                write!(f, "{what} {effect}; next try in {pause}, or at a new load")
            }
        }
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        1e-3..1e-2 => format!("{:.1} ms", seconds * 1e3),
        1e-2..0.99 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{:.0} s", seconds.min(99_999.0)),
    }
}
