//! Finds the VMs and their threads. All slow reading of `/proc` is here, under no lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skvm_control::config::{Config, MAX_DEVICES, Scope, Vm};
use skvm_host::task::{self, Census, Find, Process, Role, Roster, ThreadClock};

use super::cpus::Cpus;
use super::notices::Notices;
use super::rules::Binding;

/// The most VMs that are followed, besides those that connect.
const MAX_VMS: usize = MAX_DEVICES;
/// The most vhost workers of one VM that are measured; each takes a descriptor.
const MAX_WORKERS: usize = 256;
/// The most characters of a name that a process has chosen.
const MAX_NAME_LEN: usize = 255;
/// The shortest time over which load is measured.
const LOAD_WINDOW: Duration = Duration::from_millis(900);
/// A VM's NUMA node is read again at every so many surveys.
const REREAD: u32 = 16;
/// For how many surveys a VM of the last daemon's is followed while it has yet to connect again.
const GRACE: u32 = 30;

/// The load of each VM's vhost workers, in CPUs, by the VM's process id.
pub(super) type VhostLoads = BTreeMap<u32, f64>;

/// One VM.
#[derive(Clone)]
pub(super) struct Sighting {
    pub process: Arc<Process>,
    pub name: String,
    /// The positions of the devices that it was the last to connect to.
    pub devices: BTreeSet<u32>,
    pub threads: Vec<(u32, Role)>,
    /// Its vhost workers that are kernel threads, and so processes of their own.
    pub kernel_workers: Vec<Arc<Process>>,
    /// Whether `threads` leaves some out.
    pub is_partial: bool,
    pub memory_node: Option<u32>,
}

struct Trail {
    latest: Sighting,
    roster: Roster,
    /// Whether it is a VM of ours even without a device.
    wanted: bool,
    /// Whether the last daemon had it, and it has not connected to us yet.
    is_expected: bool,
    /// Whether its name is still only that of its program.
    is_nameless: bool,
    /// Each vhost worker's clock, and what that last showed.
    clocks: BTreeMap<u32, (ThreadClock, Duration)>,
    surveys: u32,
}

pub(super) struct Scout {
    scope: Scope,
    /// The config's VMs.
    named: Vec<Vm>,
    /// The names, or UUIDs, of the config's VMs that have no `pid`.
    sought: BTreeSet<String>,
    census: Census,
    /// The processes that the log has called stuck.
    stuck: BTreeSet<u32>,
    notices: Notices,
    trails: BTreeMap<(u32, u64), Trail>,
    /// Whether any of them may have kernel threads working for it.
    may_have_workers: bool,
    measured: Instant,
}

impl Scout {
    pub fn new(config: &Config) -> Self {
        let mut scout = Self {
            scope: config.placement.scope,
            named: Vec::new(),
            sought: BTreeSet::new(),
            census: Census::default(),
            stuck: BTreeSet::new(),
            notices: Notices::new(),
            trails: BTreeMap::new(),
            may_have_workers: false,
            measured: Instant::now(),
        };
        scout.seek(config.vms.clone());
        scout
    }

    /// Looks for `vms`, in place of those of the config before. False if they are the same.
    pub fn seek(&mut self, vms: Vec<Vm>) -> bool {
        if vms == self.named {
            return false;
        }
        let known = std::mem::take(&mut self.named);
        // The census finds again those that are still sought by name.
        for (&(pid, _), trail) in &mut self.trails {
            trail.wanted &= vms.iter().any(|vm| vm.pid == Some(pid));
        }
        self.census.start_over();
        self.sought.clear();
        for vm in &vms {
            // An id is looked up only once: later on, it may have passed to any other process.
            if vm.pid.is_some() && known.contains(vm) {
                continue;
            }
            match vm.pid.map(|pid| (pid, Process::open(pid))) {
                None => drop(self.sought.insert(vm.name.clone())),
                Some((_, Ok(process))) => {
                    let trail = self.follow(process);
                    (trail.latest.name, trail.wanted) = (vm.name.clone(), true);
                    trail.is_nameless = false;
                    self.may_have_workers = true;
                }
                Some((pid, Err(_))) => tracing::warn!(
                    "VM {}: there is no process {pid}; correct its `pid` in the config",
                    vm.name
                ),
            }
        }
        self.named = vms;
        true
    }

    /// Follows for a while those of the last daemon's VMs that still run.
    pub fn expect(&mut self, vms: Vec<Binding>) {
        for vm in vms {
            if let Some(process) = Process::open(vm.pid)
                .ok()
                .filter(|it| it.identity() == vm.identity())
            {
                let trail = self.follow(process);
                trail.is_expected = true;
                if std::mem::take(&mut trail.is_nameless) {
                    trail.latest.name = plain(&vm.name);
                }
                self.may_have_workers = true;
            }
        }
    }

    /// Every VM, in rising order of process id. `arrivals` are the new front ends, by device;
    /// one that has gone has none.
    pub fn survey(
        &mut self,
        arrivals: BTreeMap<u32, Option<Process>>,
        cpus: &Cpus,
    ) -> Vec<Sighting> {
        for trail in self.trails.values_mut() {
            let devices = &mut trail.latest.devices;
            devices.retain(|device| !arrivals.contains_key(device));
        }
        let mut nameless = Vec::new();
        for (device, process) in arrivals.into_iter().filter_map(|it| Some((it.0, it.1?))) {
            let trail = self.follow(process);
            trail.latest.devices.insert(device);
            trail.is_expected = false;
            nameless.extend(trail.is_nameless.then(|| trail.latest.process.pid()));
        }
        let mut workers = self.take_census(nameless);

        let has_numa = cpus.topology.nodes().len() > 1;
        self.trails.retain(|_, trail| {
            trail.is_expected &= trail.surveys < GRACE;
            let is_ours = trail.wanted || trail.is_expected || !trail.latest.devices.is_empty();
            is_ours && trail.refresh(&mut workers, has_numa)
        });
        let vms = self.trails.values().map(|trail| trail.latest.clone());
        vms.collect()
    }

    /// The loads since the last call, unless that was too short a while ago. This takes one
    /// system call for each worker, so it need not wait for a survey.
    pub fn measure(&mut self) -> Option<VhostLoads> {
        let window = Some(self.measured.elapsed()).filter(|&window| window >= LOAD_WINDOW)?;
        self.measured += window;
        let trails = self.trails.iter_mut();
        Some(
            trails
                .map(|(&(pid, _), trail)| (pid, trail.vhost_run().div_duration_f64(window)))
                .collect(),
        )
    }

    /// The CPU time that surveys have used so far on other threads.
    pub fn borrowed_time(&self) -> Duration {
        self.census.cpu_time()
    }

    /// Follows the QEMUs that are ours, and names the `peers` among them. Returns vhost workers,
    /// by the thread they were made for.
    fn take_census(&mut self, peers: Vec<u32>) -> BTreeMap<u32, Vec<Process>> {
        let mut workers = BTreeMap::<_, Vec<_>>::new();
        let mut finds = self.census.of(peers);
        self.may_have_workers |= !finds.is_empty();
        if self.scope == Scope::All || !self.sought.is_empty() || self.may_have_workers {
            finds.extend(self.census.take().unwrap_or_default());
        }
        let stuck = self.census.stuck();
        for pid in stuck.difference(&self.stuck) {
            self.notices.warn(format_args!(
                "process {pid} is stuck; if it is a VM, it is not known by its name until it recovers"
            ));
        }
        self.stuck = stuck;
        for find in finds {
            match find {
                Find::Vhost { worker, owner } => workers.entry(owner).or_default().push(worker),
                Find::Qemu(process, label) => {
                    let is_ours = self.scope == Scope::All
                        || self.sought.iter().any(|word| label.is_called(word));
                    let is_followed = self.trails.contains_key(&process.identity());
                    if is_followed || is_ours && self.trails.len() < MAX_VMS {
                        let name = label
                            .name
                            .unwrap_or_else(|| format!("qemu-{}", process.pid()));
                        self.may_have_workers = true;
                        let trail = self.follow(process);
                        trail.wanted |= is_ours;
                        if std::mem::take(&mut trail.is_nameless) {
                            trail.latest.name = plain(&name);
                        }
                    }
                }
            }
        }
        workers
    }

    fn follow(&mut self, process: Process) -> &mut Trail {
        self.trails
            .entry(process.identity())
            .or_insert_with(|| Trail {
                latest: Sighting {
                    name: plain(&process.command().unwrap_or_default()),
                    process: Arc::new(process),
                    devices: BTreeSet::new(),
                    threads: Vec::new(),
                    kernel_workers: Vec::new(),
                    is_partial: false,
                    memory_node: None,
                },
                roster: Roster::default(),
                wanted: false,
                is_expected: false,
                is_nameless: true,
                clocks: BTreeMap::new(),
                surveys: 0,
            })
    }
}

impl Trail {
    /// False if the VM has ended.
    fn refresh(&mut self, workers: &mut BTreeMap<u32, Vec<Process>>, has_numa: bool) -> bool {
        let vm = &mut self.latest;
        match self.roster.refresh(&vm.process) {
            Ok(threads) => (vm.threads, vm.is_partial) = (threads, self.roster.is_partial()),
            Err(error) if task::has_ended(&error) => return false,
            Err(_) => {}
        }
        vm.kernel_workers.retain(|worker| worker.threads(1).is_ok());
        let found = vm.threads.iter().filter_map(|(tid, _)| workers.remove(tid));
        for worker in found.flatten() {
            if !vm.kernel_workers.iter().any(|it| it.pid() == worker.pid()) {
                vm.kernel_workers.push(Arc::new(worker));
            }
        }
        // libvirt binds a VM's memory soon after its start.
        if has_numa && (self.surveys < 4 || self.surveys.is_multiple_of(REREAD)) {
            vm.memory_node = vm.process.memory_node();
        }
        self.surveys = self.surveys.wrapping_add(1);

        true
    }

    /// How long its vhost workers have run since the last call.
    fn vhost_run(&mut self) -> Duration {
        let vm = &self.latest;
        let threads = vm.threads.iter().filter(|(_, role)| *role == Role::Vhost);
        let threads = threads.map(|&(tid, _)| (vm.process.pid(), tid));
        let kernel = vm.kernel_workers.iter().map(|it| (it.pid(), it.pid()));
        let mut old = std::mem::take(&mut self.clocks);
        let mut run = Duration::ZERO;
        for (pid, tid) in threads.chain(kernel).take(MAX_WORKERS) {
            let (clock, before) = old.remove(&tid).unzip();
            if let Some(clock) = clock.or_else(|| ThreadClock::open(pid, tid).ok())
                && let Ok(time) = clock.read()
            {
                run += time.run.saturating_sub(before.unwrap_or(time.run));
                self.clocks.insert(tid, (clock, time.run));
            }
        }
        run
    }
}

/// What a process calls itself, made safe for a log and a terminal.
fn plain(name: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || c.is_ascii_graphic() || c == ' ';

    let name = name.chars().take(MAX_NAME_LEN);
    name.map(|c| if is_plain(c) { c } else { '?' }).collect()
}
