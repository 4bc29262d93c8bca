//! One VM under placement.

use std::collections::BTreeSet;
use std::{fmt, iter};

use skvm_control::config::Scope;
use skvm_control::placement::{Guest, Range};
use skvm_host::mask::CpuMask;
use skvm_host::task::{Claim, Role};

use super::notices::Notices;
use super::scout::Sighting;
use super::thread::{Narrowing, Online, Thread};
use super::tracked::Tracked;

/// Why a VM's threads stay where they are.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("the config has `scope = \"none\"` below [placement]")]
    Scope,
    #[error("another skvm places it; give each VM's devices to one daemon")]
    Claimed,
    #[error("sched_setaffinity fails: {0}; run skvm as the VM's user, or with CAP_SYS_NICE")]
    Denied(String),
}

/// What is logged once for each VM.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Obstacle,
    Pins,
    Cpuset,
}

pub(super) struct Vm {
    pub name: String,
    pub devices: BTreeSet<u32>,
    pub main: Tracked,
    /// Whether it has threads that are not followed.
    pub is_partial: bool,
    kernel_workers: Vec<Tracked>,
    memory_node: Option<u32>,
    claim: Option<Claim>,
    pub obstacle: Option<Obstacle>,
    /// Whether the kernel has given a thread other CPUs than we asked for.
    overridden: bool,
    told: BTreeSet<Topic>,
}

impl Vm {
    pub fn new(sighting: &Sighting) -> Self {
        Self {
            name: sighting.name.clone(),
            devices: BTreeSet::new(),
            main: Tracked::new(sighting.process.clone()),
            is_partial: false,
            kernel_workers: Vec::new(),
            memory_node: None,
            claim: None,
            obstacle: None,
            overridden: false,
            told: BTreeSet::new(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.main.process.pid()
    }

    pub fn absorb(&mut self, sighting: Sighting, scope: Scope) {
        (self.devices, self.memory_node) = (sighting.devices, sighting.memory_node);
        (self.name, self.is_partial) = (sighting.name, sighting.is_partial);
        self.main.enrol(&sighting.threads);
        let mut old = std::mem::take(&mut self.kernel_workers);
        for process in sighting.kernel_workers {
            let known = (old.iter()).position(|it| it.process.identity() == process.identity());
            let mut worker = known.map_or_else(|| Tracked::new(process), |at| old.swap_remove(at));
            worker.enrol(&[(worker.process.pid(), Role::Vhost)]);
            self.kernel_workers.push(worker);
        }
        if scope == Scope::None {
            self.obstacle = Some(Obstacle::Scope);
        } else if self.claim.is_none() {
            self.try_to_claim();
        }
    }

    /// Takes it over if whoever placed it has let go since the last survey.
    pub fn reclaim(&mut self) {
        if matches!(self.obstacle, Some(Obstacle::Claimed)) {
            self.try_to_claim();
        }
    }

    fn try_to_claim(&mut self) {
        self.claim = self.main.process.claim();
        self.obstacle = self.claim.is_none().then_some(Obstacle::Claimed);
    }

    pub fn processes(&self) -> impl Iterator<Item = &Tracked> {
        iter::once(&self.main).chain(&self.kernel_workers)
    }

    pub fn processes_mut(&mut self) -> impl Iterator<Item = &mut Tracked> {
        iter::once(&mut self.main).chain(&mut self.kernel_workers)
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.processes().flat_map(|it| it.threads.values())
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Thread> {
        self.threads().filter(move |thread| thread.role == role)
    }

    /// Where its vCPUs may really run.
    pub fn cpus(&self) -> CpuMask {
        self.with_role(Role::Vcpu).map(|it| it.actual).collect()
    }

    /// What cpusets leave its vCPUs, if that is not everything.
    pub fn cpuset(&self) -> Option<CpuMask> {
        let cpus: CpuMask = self.with_role(Role::Vcpu).map(|it| it.cpuset).collect();
        (![CpuMask::ALL, CpuMask::NONE].contains(&cpus)).then_some(cpus)
    }

    /// As the planner sees it. The ranges rise.
    pub fn guest(&self, online: CpuMask) -> Guest {
        // Without the claim, what looks like a pin may be another daemon's work.
        let threads = self.threads().filter(|_| self.claim.is_some());
        let ranges = threads.map(|thread| range(thread, online));
        let ranges: BTreeSet<_> = ranges.filter(|range| !range.cpus.is_empty()).collect();
        Guest {
            ranges: ranges.into_iter().collect(),
            vcpus: self.with_role(Role::Vcpu).count(),
            devices: self.devices.len(),
            memory_node: self.memory_node,
        }
    }

    /// Notes the narrowings that [`apply`](Self::apply) will make, so that they can be journalled.
    pub fn prepare(&mut self, wanted: impl Fn(&Thread) -> CpuMask) {
        for process in self.processes_mut() {
            let threads = process.threads.values();
            let narrowings = threads.flat_map(|it| [(it.own, it.asked), (it.own, wanted(it))]);
            for (from, to) in narrowings.collect::<BTreeSet<_>>() {
                process.remember(Narrowing { from, to });
            }
        }
    }

    pub fn apply(&mut self, wanted: impl Fn(&Thread) -> CpuMask, online: &mut Online) {
        if self.claim.is_none() {
            return;
        }
        let outcomes = self.processes_mut().map(|it| it.ask(&wanted, online));
        let outcomes: Vec<_> = outcomes.collect();
        self.overridden = outcomes.iter().any(|it| matches!(it, Ok(false)));
        let denial = outcomes.into_iter().find_map(Result::err);
        self.obstacle = denial.map(|error| Obstacle::Denied(error.to_string()));
    }

    /// Logs what the operator has not been told yet.
    pub fn tell(&mut self, pinned: CpuMask, notices: &mut Notices) {
        let mut told = std::mem::take(&mut self.told);
        match &self.obstacle {
            None | Some(Obstacle::Scope) => {}
            Some(obstacle) if told.insert(Topic::Obstacle) => notices.warn(format_args!(
                "{self} cannot be kept off the I/O cores: {obstacle}"
            )),
            Some(_) => {}
        }
        match self.cpuset().filter(|_| self.claim.is_some()) {
            Some(cpus) if told.insert(Topic::Cpuset) => notices.info(format_args!(
                "{self} is confined to CPU {cpus} by a cpuset, which overrides placement"
            )),
            None if self.overridden && told.insert(Topic::Cpuset) => notices.warn(format_args!(
                "{self} did not get the CPUs that it was given; look for a cpuset that confines it"
            )),
            None if !pinned.is_empty() && told.insert(Topic::Pins) => notices.info(format_args!(
                "{self} has vCPUs pinned to CPU {pinned}; they stay there"
            )),
            _ => {}
        }
        self.told = told;
    }
}

/// The affinity for `thread`, where `planned` has the CPUs for each range of `guest`.
pub(super) fn affinity(
    thread: &Thread,
    guest: &Guest,
    planned: &[CpuMask],
    online: CpuMask,
) -> CpuMask {
    let range = range(thread, online);
    match guest.ranges.binary_search(&range) {
        Ok(at) => thread.own - (range.cpus - planned[at]),
        Err(_) => thread.own,
    }
}

fn range(thread: &Thread, online: CpuMask) -> Range {
    let (role, cpus) = (thread.role, thread.range(online));
    Range { role, cpus }
}

impl fmt::Display for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VM {} (pid {})", self.name, self.pid())
    }
}
