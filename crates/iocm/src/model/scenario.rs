//! A host, the loads that it meets one after another, and what came of running them.

use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use skvm_control::sample::{Change, IDLE, SLOW_TICK, Sample, TICK};

use super::machine::Machine;
use super::probe::Probe;
use super::{Costs, Guest};

/// A sample is taken up to this share of a tick late.
const LATENESS: f64 = 0.05;

/// The machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    /// The CPUs that vCPUs and I/O cores share.
    pub cpus: usize,
    /// How long an I/O core polls a silent queue: the config's `poll_us`.
    pub spell: Duration,
    /// The standard deviation of its speed from one gust to the next, as a share of the mean.
    pub noise: f64,
    /// How long one speed lasts; at least a millisecond.
    pub gust: Duration,
    /// One modelled burst, turn or kick stands for up to this many in a row, and takes as long as
    /// they do together. 1 is exact; more is that much faster to run.
    pub grain: u32,
}

impl Host {
    /// A server with `cpus` CPUs, at least one.
    pub fn new(cpus: usize) -> Self {
        Self {
            cpus,
            spell: Duration::from_micros(200),
            noise: 0.05,
            gust: Duration::from_millis(10),
            grain: 8,
        }
    }
}

/// A time of steady load.
#[derive(Clone, Debug, PartialEq)]
pub struct Phase {
    /// What tables and plots call it.
    pub name: String,
    /// How long it lasts.
    pub length: Duration,
    /// What each VM does.
    pub guests: Vec<Guest>,
}

impl Phase {
    /// A phase of these parts.
    pub fn new(name: impl Into<String>, length: Duration, guests: Vec<Guest>) -> Self {
        Self {
            name: name.into(),
            length,
            guests,
        }
    }
}

/// All that decides a run, but for the costs and the manager.
#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    /// The machine.
    pub host: Host,
    /// Its loads, in order.
    pub phases: Vec<Phase>,
    /// The seed of all noise.
    pub seed: u64,
}

/// What was achieved over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    /// The frames served each second.
    pub operations_per_second: f64,
    /// The guests' useful work, in CPUs: computing for frames that were served, or for no frame.
    /// Exits, interrupts and spinning do not count. No manager can see this.
    pub work: f64,
}

/// The time between two samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// When it ended.
    pub end: Duration,
    /// The I/O cores during it.
    pub io_cores: usize,
    /// What was achieved.
    pub rates: Rates,
    /// Whether the manager asked for a change at its end.
    pub changed: bool,
}

/// What came of a run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// Each phase as a whole.
    pub phases: Vec<Rates>,
    /// Each sample.
    pub steps: Vec<Step>,
}

impl Scenario {
    /// Runs all phases, starting with `io_cores` I/O cores, or as many as leave the vCPUs one CPU.
    /// `manager` gets each sample; one that always answers `None` makes a fixed split.
    pub fn run(
        &self,
        costs: &Costs,
        io_cores: usize,
        mut manager: impl FnMut(&Sample) -> Option<Change>,
    ) -> Trace {
        let vms = self.phases.iter().map(|phase| phase.guests.len()).max();
        let io_cores = io_cores.min(self.host.cpus - 1);
        let mut machine = Machine::new(self.host, costs, vms.unwrap_or(0), io_cores, self.seed);
        let mut probe = Probe::new(&machine);
        let mut lateness = Rng::with_seed(!self.seed);
        let (mut trace, mut step_start) = (Trace::default(), Totals::of(&machine));
        let (mut due, mut quiet) = (nanoseconds(TICK), Duration::ZERO);
        for phase in &self.phases {
            machine.set_load(&phase.guests);
            let phase_start = Totals::of(&machine);
            let end = machine.now + nanoseconds(phase.length);
            while due <= end {
                machine.run_until(due);
                let sample = probe.sample(&mut machine);
                let change = manager(&sample);
                let totals = Totals::of(&machine);
                trace.steps.push(Step {
                    end: Duration::from_secs_f64(due / 1e9),
                    io_cores: sample.cores.len(),
                    rates: totals.since(std::mem::replace(&mut step_start, totals)),
                    changed: change.is_some(),
                });
                change.inspect(|change| machine.apply(change));
                let is_idle = sample.queues.iter().all(|queue| queue.operations == 0);
                quiet = if is_idle {
                    quiet + sample.elapsed
                } else {
                    Duration::ZERO
                };
                due += nanoseconds(if quiet >= IDLE { SLOW_TICK } else { TICK });
                due += nanoseconds(TICK) * LATENESS * lateness.f64();
            }
            machine.run_until(end);
            trace.phases.push(Totals::of(&machine).since(phase_start));
        }
        trace
    }
}

#[derive(Clone, Copy)]
struct Totals {
    time: f64,
    operations: u64,
    work: f64,
}

impl Totals {
    fn of(machine: &Machine) -> Self {
        Self {
            time: machine.now,
            operations: machine.vms.iter().map(|vm| vm.ring.tally.operations).sum(),
            work: machine.work,
        }
    }

    fn since(self, start: Self) -> Rates {
        let time = (self.time - start.time).max(1.0);
        Rates {
            operations_per_second: 1e9 * (self.operations - start.operations) as f64 / time,
            work: (self.work - start.work) / time,
        }
    }
}

fn nanoseconds(time: Duration) -> f64 {
    time.as_nanos() as f64
}
