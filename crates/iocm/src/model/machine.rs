//! The state of the modelled host, and the loop over its events.

use super::agenda::Agenda;
use super::engine::{BATCH, IoCore, Ring};
use super::guest::Driver;
use super::scheduler::{Scheduler, Thread, ThreadId};
use super::weather::Weather;
use super::{Costs, Guest, Host};

/// The grain is lowered until no job is longer, since a job is counted only when it ends.
const LONGEST_JOB: f64 = 2e6;

/// What a CPU is used for.
pub(super) enum Role {
    /// The kernel's scheduler has it.
    Shared,
    /// It is on its way back to the scheduler.
    Returning,
    Io(IoCore),
}

pub(super) struct Vm {
    pub(super) driver: Driver,
    pub(super) ring: Ring,
}

pub(super) enum Timer {
    /// A CPU ends a slice or a turn.
    Cpu(usize),
    /// A guest is asked for a burst.
    Arrival(usize),
    /// A queue reaches its new thread.
    Moved(usize),
    Weather,
}

pub(super) struct Machine {
    pub(super) now: f64,
    pub(super) host: Host,
    pub(super) costs: Costs,
    /// How many like jobs each modelled one stands for.
    pub(super) grain: u32,
    pub(super) weather: Weather,
    pub(super) roles: Vec<Role>,
    pub(super) vms: Vec<Vm>,
    pub(super) scheduler: Scheduler,
    /// The guests' useful time so far.
    pub(super) work: f64,
    agenda: Agenda,
}

impl Machine {
    /// A host with idle guests, whose queues are dealt out to its top `io_cores` CPUs.
    pub(super) fn new(host: Host, costs: &Costs, vms: usize, io_cores: usize, seed: u64) -> Self {
        let shared = host.cpus - io_cores;
        let role = |cpu| match cpu < shared {
            true => Role::Shared,
            false => Role::Io(IoCore::idle()),
        };
        let vm = |_| Vm {
            driver: Driver::default(),
            ring: Ring::default(),
        };
        let mut machine = Self {
            now: 0.0,
            host,
            costs: costs.clone(),
            grain: 1,
            weather: Weather::new(seed, host.noise),
            roles: (0..host.cpus).map(role).collect(),
            vms: (0..vms).map(vm).collect(),
            scheduler: Scheduler::new(host.cpus, shared, vms),
            work: 0.0,
            agenda: Agenda::new(host.cpus + 2 * vms + 1),
        };
        for vm in 0..vms {
            machine.seat(vm, machine.emptiest_core());
        }
        machine.set(Timer::Weather, 0.0);
        machine
    }

    /// Changes what the guests do. Those that `guests` leaves out are idle.
    pub(super) fn set_load(&mut self, guests: &[Guest]) {
        let longest = guests.iter().map(|guest| match guest {
            Guest::Io(stream) => f64::max(
                f64::from(stream.burst) * stream.compute_ns,
                f64::from(stream.window.min(BATCH)) * self.frame_cost(stream),
            ),
            Guest::Idle | Guest::Compute => 0.0,
        });
        let longest = longest.fold(0.0, f64::max);
        let fits = |grain: &u32| f64::from(*grain) * longest <= LONGEST_JOB;
        self.grain = (1..=self.host.grain).rev().find(fits).unwrap_or(1);
        self.scheduler.fairness.set_grain(self.grain);
        for vm in 0..self.vms.len() {
            self.start_guest(vm, guests.get(vm).copied().unwrap_or(Guest::Idle));
        }
    }

    pub(super) fn run_until(&mut self, end: f64) {
        loop {
            let (time, slot) = self.agenda.next();
            if time > end {
                break;
            }
            self.now = time;
            match self.timer(slot) {
                Timer::Cpu(cpu) => match self.roles[cpu] {
                    Role::Shared => self.end_slice(cpu),
                    Role::Returning => self.share(cpu),
                    Role::Io(_) => self.poll(cpu),
                },
                Timer::Arrival(vm) => {
                    self.agenda.cancel(slot);
                    self.rouse(vm);
                }
                Timer::Moved(vm) => {
                    self.agenda.cancel(slot);
                    self.arrive(vm);
                }
                Timer::Weather => {
                    self.weather.change();
                    let gust = self.host.gust.as_nanos() as f64;
                    self.agenda.set(slot, time + gust.max(1e6));
                }
            }
        }
        self.now = end;
    }

    /// The modelled length of something that takes `time` once.
    pub(super) fn coarse(&self, time: f64) -> f64 {
        time * f64::from(self.grain)
    }

    pub(super) fn thread(&mut self, id: ThreadId) -> &mut Thread {
        self.scheduler.thread(id)
    }

    /// An infinite `time` cancels the timer.
    pub(super) fn set(&mut self, timer: Timer, time: f64) {
        let (cpus, vms) = (self.roles.len(), self.vms.len());
        let slot = match timer {
            Timer::Cpu(cpu) => cpu,
            Timer::Arrival(vm) => cpus + vm,
            Timer::Moved(vm) => cpus + vms + vm,
            Timer::Weather => cpus + 2 * vms,
        };
        self.agenda.set(slot, time);
    }

    fn timer(&self, slot: usize) -> Timer {
        let vms = self.vms.len();
        match slot.checked_sub(self.roles.len()) {
            None => Timer::Cpu(slot),
            Some(vm) if vm < vms => Timer::Arrival(vm),
            Some(vm) if vm < 2 * vms => Timer::Moved(vm - vms),
            Some(_) => Timer::Weather,
        }
    }
}
