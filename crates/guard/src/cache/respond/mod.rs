//! Shuts cache channels: a [`Docket`] says who is a threat, the policy says what is [`wanted`], and a thread
//! makes the host so. Only that thread waits for `skvm serve` or the kernel.

mod docket;
mod errand;
mod fences;
mod handover;
mod kit;
mod partitions;
mod policy;
mod responder;
mod unmerge;
mod workshop;

use std::collections::BTreeMap;
use std::path::PathBuf;

use skvm_control::config::{CacheGuard, Means};

pub use self::docket::Docket;
pub use self::policy::{Measure, Party, Plan, Scene, Threat, Threats, plan};
pub(super) use self::responder::Responder;
use super::detect::VmId;
use super::monitor::Vm;
use crate::throttle::KeeperCommand;

pub(super) type Vms = BTreeMap<VmId, Vm>;

/// What a running cache guard is given.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Its part of the config.
    pub settings: CacheGuard,
    /// The means of throttling, in the order to try.
    pub means: Vec<Means>,
    /// Where `skvm serve` answers, if that runs.
    pub control: PathBuf,
    /// The guard's folder, for journals.
    pub folder: PathBuf,
    /// Where the host's topology, resctrl and KSM are found: `/`.
    pub root: PathBuf,
    /// What undoes the journals if the guard dies or hangs.
    pub keeper: KeeperCommand,
}

/// How a measure fares, with the way it is done or the reason why it is not.
#[derive(Clone, Debug, PartialEq)]
enum Outcome {
    Starting,
    Active(String),
    Unavailable(String),
}

impl Vm {
    pub(super) fn party(&self) -> Party<'_> {
        Party {
            tenant: self.tenant.as_deref(),
            is_protected: self.is_protected,
        }
    }
}
