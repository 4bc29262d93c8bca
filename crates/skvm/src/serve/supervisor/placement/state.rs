//! What placement knows, and the one pass that brings the host in line with it.

use std::collections::BTreeMap;

use skvm_control::config::{self, Config};
use skvm_control::placement::{Loss, Plan, Situation, VhostDemand};
use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;
use skvm_host::task::Role;

use super::cpus::Cpus;
use super::journal::Journal;
use super::notices::Notices;
use super::rules::{Rule, RuleFile};
use super::scout::{Sighting, VhostLoads};
use super::thread::Online;
use super::tracked::Tracked;
use super::vm::{self, Vm};
use crate::serve::supervisor::containment::{holdpoint, tripwire};

pub(super) struct State {
    pub settings: config::Placement,
    /// The devices' names, by position. It never shrinks: a survey may be older than a reload.
    pub devices: Vec<String>,
    /// The CPUs that the daemon was started on.
    pub home: CpuMask,
    /// In rising order of process id. Between passes, the situation and the plan match them.
    pub vms: Vec<Vm>,
    /// The constraints, the oldest first.
    pub rules: Vec<Rule>,
    pub rule_file: RuleFile,
    /// Where the manager has last put the daemon's threads, polling or not.
    pub occupied: CpuMask,
    /// Why it has retired, if that was a bug.
    pub failure: Option<String>,
    pub situation: Situation,
    pub plan: Plan,
    pub notices: Notices,
    vhost: VhostDemand,
    journal: Journal,
    /// Whether the journal could be written at the last pass.
    journalled: bool,
    retired: bool,
}

impl State {
    /// Restores the affinities that the journal lists, and takes the last daemon's constraints on.
    pub fn new(config: &Config, cpus: &Cpus) -> Self {
        let journal = Journal::open(&config.run_dir);
        let (rule_file, rules) = RuleFile::open(&config.run_dir);
        let situation = Situation {
            topology: cpus.topology.clone(),
            pool: config.cores.pool[..].into(),
            usable: cpus.usable,
            io_cores: CpuMask::NONE,
            min_io_cores: config.cores.min,
            vhost_cores: CpuMask::NONE,
            vhost_wanted: 0,
            reserved: CpuMask::NONE,
            guests: Vec::new(),
            apart: Vec::new(),
        };
        let mut online = Online::new(situation.online());
        let left = journal
            .entries()
            .iter()
            .cloned()
            .filter_map(Tracked::recover);
        let restored: usize = left.map(|mut it| restore(&mut it, &mut online)).sum();
        if restored > 0 {
            tracing::info!("restored the affinity of {restored} threads after an unclean end");
        }
        let mut state = Self {
            settings: config.placement,
            devices: config.devices().map(|it| it.name().to_owned()).collect(),
            home: cpus.home,
            vms: Vec::new(),
            rules,
            rule_file,
            occupied: CpuMask::NONE,
            failure: None,
            plan: situation.plan(),
            situation,
            notices: Notices::new(),
            vhost: VhostDemand::default(),
            journal,
            journalled: true,
            retired: false,
        };
        state.settle();
        state
    }

    /// Takes the devices at the positions `gone` from their VMs, and takes on `names`.
    pub fn rename(&mut self, names: &[String], gone: &[u32]) {
        let len = self.devices.len().max(names.len());
        self.devices = names.to_vec();
        self.devices.resize(len, String::new());
        for vm in &mut self.vms {
            vm.devices.retain(|device| !gone.contains(device));
        }
    }

    pub fn set_io_cores(&mut self, cpus: CpuMask) {
        self.situation.io_cores = cpus;
        self.settle();
    }

    pub fn choose_io_cores(&self, count: usize) -> Vec<Cpu> {
        let Situation {
            pool,
            usable,
            reserved,
            io_cores,
            ..
        } = self.situation;
        let lost = self.plan.lost.iter().map(|&(cpu, _)| cpu).collect();
        let spare = self.plan.spare.iter().map(|spare| spare.cpu);
        let able = (pool & usable & self.situation.online()) - reserved;
        let mut chosen = Vec::new();
        let candidates = (io_cores - lost).iter().rev().chain(spare);
        for cpu in candidates.chain(able.iter().rev()).chain(pool.iter().rev()) {
            if chosen.len() < count && !chosen.contains(&cpu) {
                chosen.push(cpu);
            }
        }
        chosen
    }

    pub fn set_cpus(&mut self, cpus: &Cpus) {
        let before = self.situation.online();
        self.situation.topology = cpus.topology.clone();
        self.situation.usable = cpus.usable;
        let mut online = Online::new(self.situation.online());
        // The loss of an I/O core has a line of its own.
        let gone = before - online.cpus - self.situation.io_cores;
        for (cpus, news) in [
            (gone, "gone offline"),
            (online.cpus - before, "come online"),
        ] {
            if !cpus.is_empty() {
                tracing::info!("CPU {cpus} has {news}");
            }
        }
        // A cpuset lists only online CPUs.
        for tracked in self.vms.iter_mut().flat_map(Vm::processes_mut) {
            tracked.look(&mut online);
            for (&tid, thread) in &mut tracked.threads {
                thread.read_cpuset(&tracked.process, tid, &mut online);
            }
        }
        self.settle();
    }

    pub fn absorb(&mut self, survey: Vec<Sighting>) {
        if self.retired {
            return;
        }
        let old = std::mem::take(&mut self.vms).into_iter();
        let mut old: BTreeMap<_, _> = old.map(|vm| (vm.main.process.identity(), vm)).collect();
        tripwire("placement");
        for sighting in survey {
            let known = old.remove(&sighting.process.identity());
            let mut vm = known.unwrap_or_else(|| Vm::new(&sighting));
            vm.absorb(sighting, self.settings.scope);
            self.vms.push(vm);
        }
        old.into_values().for_each(|vm| self.see_off(vm));
        self.update_rules();
        self.settle();
    }

    /// Sizes the vhost-net cores for the workers that can be moved there.
    pub fn weigh(&mut self, loads: &VhostLoads) {
        let (mut load, mut workers) = (0.0, 0);
        for (vm, &gathers) in self.vms.iter().zip(&self.plan.gathers) {
            if gathers && vm.obstacle.is_none() {
                load += loads.get(&vm.pid()).unwrap_or(&0.0);
                workers += vm.with_role(Role::Vhost).count();
            }
        }
        let wanted = self
            .vhost
            .update(load, self.settings.vhost_cores.min(workers));
        if std::mem::replace(&mut self.situation.vhost_wanted, wanted) != wanted {
            self.settle();
        }
    }

    fn see_off(&mut self, mut vm: Vm) {
        if vm.main.process.threads(2).is_err() {
            self.notices.info(format_args!("{vm} has exited"));
        }
        // It may only have left its devices to another.
        let mut online = Online::new(self.situation.online());
        for process in vm.processes_mut() {
            restore(process, &mut online);
        }
    }

    /// Puts everything back, for good.
    pub fn retire(&mut self) {
        self.retired = true;
        self.plan = Plan::default();
        let mut online = Online::new(self.situation.online());
        let mut vms = std::mem::take(&mut self.vms);
        // A panic may have cut the list short, but nothing is narrowed that the journal lacks.
        let mut rest = self.journal.entries().to_vec();
        for process in vms.iter_mut().flat_map(Vm::processes_mut) {
            rest.retain(|entry| entry.pid != process.process.pid());
            restore(process, &mut online);
        }
        for mut process in rest.into_iter().filter_map(Tracked::recover) {
            restore(&mut process, &mut online);
        }
        let _ = self.journal.write(Vec::new());
    }

    pub fn is_retired(&self) -> bool {
        self.retired
    }

    /// Brings the host in line, and logs what that has changed.
    pub fn settle(&mut self) {
        if !self.retired {
            let before = self.enforce();
            self.tell_changes(&before);
        }
    }

    /// Reads every affinity, plans, and changes those that differ. Returns the old plan.
    pub fn enforce(&mut self) -> Plan {
        let cpus = self.situation.online();
        let mut online = Online::new(cpus);
        for process in self.vms.iter_mut().flat_map(Vm::processes_mut) {
            process.look(&mut online);
        }
        self.situation.guests = self.vms.iter().map(|vm| vm.guest(cpus)).collect();
        let sources = self.impose_constraints();
        let before = std::mem::replace(&mut self.plan, self.situation.plan());
        self.situation.vhost_cores = self.plan.vhost_cores;

        let plans = self.situation.guests.iter().zip(&self.plan.cpus);
        for (vm, (guest, planned)) in self.vms.iter_mut().zip(plans) {
            vm.prepare(|thread| vm::affinity(thread, guest, planned, cpus));
        }
        self.write_journal();
        if !self.situation.io_cores.is_empty() {
            holdpoint("decision");
        }
        for (at, vm) in self.vms.iter_mut().enumerate() {
            let (guest, planned) = (&self.situation.guests[at], &self.plan.cpus[at]);
            match self.journalled {
                true => vm.apply(|it| vm::affinity(it, guest, planned, cpus), &mut online),
                false => vm.apply(|thread| thread.own, &mut online),
            }
            vm.tell(self.plan.pinned[at], &mut self.notices);
        }
        self.check_constraints(&sources);
        before
    }

    fn write_journal(&mut self) {
        let processes = self.vms.iter().flat_map(Vm::processes);
        let written = self
            .journal
            .write(processes.filter_map(Tracked::entry).collect());
        if let (Err(error), true) = (&written, self.journalled) {
            self.notices.warn(format_args!(
                "cannot write {}: {error}; until that works no VM is moved, since a crash would \
                 leave it so",
                self.journal.path().display()
            ));
        }
        self.journalled = written.is_ok();
    }

    pub fn tell_changes(&mut self, before: &Plan) {
        self.tell_breaches();
        let news = self.plan.lost.iter().filter(|it| !before.lost.contains(it));
        for (cpu, loss) in news {
            let end = "its I/O core has to go";
            match loss {
                Loss::Offline => tracing::warn!("CPU {cpu} has gone offline; {end}"),
                Loss::Cpuset => tracing::warn!("CPU {cpu} has left skvm's cpuset; {end}"),
                Loss::Reserved => tracing::info!("CPU {cpu} is reserved; {end}"),
                Loss::Needed => self
                    .notices
                    .info(format_args!("a vCPU needs CPU {cpu}; {end}")),
            }
        }
        match self.plan.vhost_cores {
            cpus if cpus == before.vhost_cores => {}
            CpuMask::NONE => self.notices.info(format_args!(
                "vhost-net workers have no core of their own now"
            )),
            cpus => self
                .notices
                .info(format_args!("vhost-net workers are gathered on CPU {cpus}")),
        }
    }
}

/// How many threads were restored.
fn restore(tracked: &mut Tracked, online: &mut Online) -> usize {
    tracked.restore(online).unwrap_or_else(|error| {
        let pid = tracked.process.pid();
        tracing::warn!("cannot restore the affinity of process {pid}: {error}; use `taskset -ap`");
        0
    })
}
