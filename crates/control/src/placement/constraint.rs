//! What a guard or the operator may demand of placement.

use std::fmt;

use serde::{Deserialize, Serialize};
use skvm_host::cpu::Cpu;

/// The most constraints that a daemon holds.
pub const MAX_CONSTRAINTS: usize = 1024;

/// A demand that holds until it is lifted, through restarts of the daemon. A VM is given by its name, or by
/// its process id in decimal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Constraint {
    /// The vCPUs of two VMs share no part of the processor at this level.
    Apart {
        /// The two.
        vms: [String; 2],
        /// What they must not share.
        level: Level,
    },
    /// No VM and no thread of the daemon runs on this CPU.
    Reserve {
        /// The CPU.
        cpu: Cpu,
    },
    /// Something else holds this VM back, so more I/O cores would not speed it up.
    Throttled {
        /// The VM.
        vm: String,
    },
}

/// A part of the processor that CPUs share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// A physical core, with its first caches and its branch predictors.
    Core,
    /// A last-level cache.
    Cache,
}

impl Constraint {
    /// The VMs that it names.
    pub fn vms(&self) -> &[String] {
        match self {
            Self::Apart { vms, .. } => vms,
            Self::Reserve { .. } => &[],
            Self::Throttled { vm } => std::slice::from_ref(vm),
        }
    }

    /// The same demand, in the one form that equal demands share.
    #[must_use]
    pub fn normalised(mut self) -> Self {
        if let Self::Apart { vms, .. } = &mut self {
            vms.sort();
        }
        self
    }
}

/// The words of `skvm constrain` for it.
impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Apart { vms: [a, b], level } => {
                let option = if *level == Level::Cache {
                    " --cache"
                } else {
                    ""
                };
                write!(f, "apart {} {}{option}", a.escape_debug(), b.escape_debug())
            }
            Self::Reserve { cpu } => write!(f, "reserve {cpu}"),
            Self::Throttled { vm } => write!(f, "throttled {}", vm.escape_debug()),
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Core => "physical core",
            Self::Cache => "last-level cache",
        })
    }
}
