//! The `placement` part of `skvm status --json`: fields may be added, but never renamed or removed.

use serde::{Deserialize, Serialize};
use skvm_host::cpu::Cpu;

use super::Constraint;
use crate::config::Scope;

/// What placement knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Which VMs it may move.
    pub scope: Scope,
    /// The CPUs that could become I/O cores, the most suitable first.
    pub candidate_cpus: Vec<Cpu>,
    /// The cores that vhost-net workers are gathered on.
    pub vhost_cpus: Vec<Cpu>,
    /// The VMs, in rising order of process id.
    pub vms: Vec<Vm>,
    /// The constraints, the oldest first.
    pub constraints: Vec<Held>,
    /// Why placement has stopped, if it has. No VM is listed or moved then.
    pub failure: Option<String>,
}

/// One VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    /// Its name in the config, or else on QEMU's command line, or else that of its program.
    pub name: String,
    /// Its process.
    pub pid: u32,
    /// The devices that it was the last to connect to.
    pub devices: Vec<String>,
    /// How many threads count as its vCPUs.
    pub vcpus: usize,
    /// Where those may run, as read back from the kernel.
    pub cpus: Vec<Cpu>,
    /// The CPUs that any of them is pinned to.
    pub pinned_cpus: Vec<Cpu>,
    /// The CPUs that cpusets leave them, if that is not all.
    pub cpuset: Option<Vec<Cpu>>,
    /// The I/O cores that any of its threads may still run on.
    pub shared_io_cores: Vec<Cpu>,
    /// Its NUMA node, if it is bound to one.
    pub node: Option<u32>,
    /// How many vhost-net workers it has.
    pub vhost_workers: usize,
    /// Whether a constraint calls it throttled.
    pub throttled: bool,
    /// Why its threads are not moved, and the cure.
    pub reason: Option<String>,
}

/// One constraint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    /// What it demands.
    #[serde(flatten)]
    pub constraint: Constraint,
    /// Whether it holds.
    pub state: Standing,
    /// Why it is not met.
    pub reason: Option<String>,
    /// The guard that has set it, and with which it ends. The operator's have none.
    #[serde(default)]
    pub guard_pid: Option<u32>,
}

/// Whether a constraint held when affinities were last read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// It holds.
    Met,
    /// It is not known to hold yet: one of its VMs is absent, or the daemon is leaving its CPU.
    Waiting,
    /// It is broken.
    Unmet,
}
