//! The machines that a plan runs on. Each is a POSIX shell at the end of a pipe, so a remote one
//! needs no skvm.

mod agent;
mod backend;
mod facts;
mod guest;
mod host;
mod inventory;
mod job;
mod network;
mod open;
mod shell;
mod usage;

use skvm_host::cpu::Cpu;

pub(crate) use self::agent::{MAX_OUTPUT, Reply, Silence};
pub use self::backend::Backend;
pub use self::guest::GuestSpec;
pub(crate) use self::host::{Host, Stage, settle};
pub use self::inventory::{Remote, Site, sites};
pub(crate) use self::job::Job;
pub(crate) use self::open::Surroundings;
pub(crate) use self::usage::of_processes as cpu_time_of;

/// A host of a plan, as one case needs it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    /// Its name in the plan.
    pub name: String,
    /// What it does.
    pub role: String,
    /// Its place among the plan's hosts, from 0.
    pub number: usize,
    /// Its place among those of its role.
    pub rank: usize,
    /// What it is.
    pub kind: Kind,
    /// How it is to be booted, if the plan would have it rebooted for that.
    pub boot: Option<crate::reboot::Boot>,
}

/// What a host is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A network namespace on this machine.
    Namespace,
    /// This machine as it is.
    Local,
    /// A guest on this machine.
    Guest(GuestSpec),
    /// A machine of the inventory.
    Ssh,
}

impl Kind {
    /// As a plan spells it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::Local => "local",
            Self::Guest(_) => "guest",
            Self::Ssh => "ssh",
        }
    }

    /// Whether its jobs are processes of this machine's kernel.
    pub fn is_here(&self) -> bool {
        matches!(self, Self::Namespace | Self::Local)
    }
}

/// What a host's jobs are told of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seat {
    /// At which the other hosts reach it.
    pub address: String,
    /// The network interface that has that address.
    pub interface: String,
    /// The folder with the plan's files, where its jobs run.
    pub dir: String,
    /// How to call skvm there.
    pub skvm: String,
    /// The CPUs that its jobs may use in this run.
    pub cpus: Vec<Cpu>,
    /// Whether those are fewer than it has.
    pub is_pinned: bool,
}

impl Seat {
    /// For trying templates out.
    pub fn example() -> Self {
        Self {
            address: network::address(0),
            cpus: vec![Cpu(0)],
            ..Self::default()
        }
    }
}
