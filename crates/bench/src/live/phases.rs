//! Guests that compute and send, through three phases, under the manager and both fixed settings.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};
use std::{io, thread};

use skvm_host::cpu;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::load::Tenant;
use skvm_rig::front::{self, Options};

use super::tenants;
use crate::bench::Bench;
use crate::footprint::cpu_time;
use crate::pairs::Comparison;

pub const GUESTS: usize = 3;
pub const FRAME_BYTES: u16 = 64;
/// A guest sends each frame as soon as it is computed, and sleeps while this many are in flight.
pub const WINDOW: u32 = 24;
/// The bounds on the I/O cores: the manager, and the two fixed settings.
pub const SETTINGS: [[usize; 2]; 3] = [[0, 1], [0, 0], [1, 1]];
/// A guest's rest between two frames of the idle phase.
const TRICKLE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Idle,
    Io,
    Cpu,
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::Idle, Self::Io, Self::Cpu];

    /// A guest's work for each frame.
    pub fn compute(self) -> Duration {
        Duration::from_nanos(match self {
            Self::Idle | Self::Io => 600,
            Self::Cpu => 30_000,
        })
    }

    /// All of it is measured, the manager's time to adapt included.
    pub fn length(self) -> Duration {
        Duration::from_millis(if self == Self::Idle { 500 } else { 1000 })
    }
}

/// Each round's figures, by setting and then by phase.
pub struct Runs(Vec<[[f64; 3]; 3]>);

impl Runs {
    /// The settings take turns to go first.
    pub fn measure(bench: &Bench) -> io::Result<Self> {
        let steps_per_second = speed();
        let mut rounds = vec![[[0.0; 3]; 3]; bench.options.rounds.into()];
        for (number, round) in rounds.iter_mut().enumerate() {
            for setting in (number..number + 3).map(|turn| turn % 3) {
                bench.check_interrupt()?;
                round[setting] = run(bench, SETTINGS[setting], steps_per_second)?;
            }
        }
        Ok(Self(rounds))
    }

    fn pairs(&self, phase: Phase, settings: [usize; 2]) -> Comparison {
        let pairs = self
            .0
            .iter()
            .map(|round| settings.map(|it| round[it][phase as usize]));
        Comparison::of(pairs.collect())
    }

    pub fn median(&self, setting: usize, phase: Phase) -> f64 {
        self.pairs(phase, [setting; 2]).skvm
    }

    /// The manager against the fixed setting whose median is better.
    pub fn compare(&self, phase: Phase) -> Comparison {
        let [threads, core] = [1, 2].map(|setting| self.median(setting, phase));
        eprintln!("  no I/O core: {threads:.1}; one: {core:.1}");
        self.pairs(phase, [0, if threads > core { 1 } else { 2 }])
    }
}

/// A fixed amount of work, so that time without a CPU does not count towards it.
#[inline(never)]
pub fn compute(steps: u64) {
    let step = |state: u64, _| (state ^ state >> 7).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    black_box((0..steps).fold(black_box(1), step));
}

/// The steps that this CPU computes in a second.
pub fn speed() -> f64 {
    const STEPS: u64 = 1_000_000;
    let time = |_| {
        let start = Instant::now();
        compute(STEPS);
        start.elapsed()
    };
    let mut times: [_; 51] = std::array::from_fn(time);
    times.sort();
    STEPS as f64 / times[25].as_secs_f64()
}

/// A cache line of its own, so that counting costs the guests nothing.
#[derive(Default)]
#[repr(align(64))]
struct Received(AtomicU64);

fn run(bench: &Bench, setting: [usize; 2], steps_per_second: f64) -> io::Result<[f64; 3]> {
    let daemon = tenants::serve(bench, setting, GUESTS)?;
    let (phase, received) = (
        AtomicUsize::new(0),
        [(); GUESTS].map(|()| Received::default()),
    );
    let steps = Phase::ALL.map(|it| it.compute().mul_f64(steps_per_second).as_secs());
    let (pool, ready) = (tenants::pool(bench), Barrier::new(GUESTS));
    thread::scope(|scope| {
        let (daemon, phase, ready) = (&daemon, &phase, &ready);
        let guest = |(number, received)| {
            scope.spawn(move || {
                // Before any connects, or the daemon would take this for the operator's pin.
                let unpinned = cpu::pin_thread(&pool);
                ready.wait();
                unpinned?;
                let tenant = tenants::connect(daemon, number, &Options::default(), FRAME_BYTES)?;
                live(tenant, phase, steps, received).map_err(io::Error::other)
            })
        };
        let guests: Vec<_> = received.iter().enumerate().map(guest).collect();
        let figures = conduct(daemon, phase, &received);
        phase.store(Phase::ALL.len(), Relaxed);
        let mut outcomes = guests
            .into_iter()
            .map(|it| it.join().expect("a guest does not panic"));
        outcomes.try_for_each(|outcome| outcome).and(figures)
    })
}

fn live(
    mut tenant: Tenant,
    phase: &AtomicUsize,
    steps: [u64; 3],
    received: &Received,
) -> front::Result<()> {
    while let Some(&phase) = Phase::ALL.get(phase.load(Relaxed)) {
        compute(steps[phase as usize]);
        tenant.send(1, WINDOW.into())?;
        received.0.store(tenant.received(), Relaxed);
        if phase == Phase::Idle {
            thread::sleep(TRICKLE);
        }
    }
    tenant.settle(0)
}

/// Leads the guests through the phases. For the idle one the figure is the share of both CPUs that
/// the daemon leaves, and otherwise it is the frames that arrive in a second.
fn conduct(daemon: &Daemon, phase: &AtomicUsize, received: &[Received]) -> io::Result<[f64; 3]> {
    let status = daemon.status()?;
    let used =
        || Ok::<_, io::Error>(cpu_time(status.supervisor_pid)? + cpu_time(status.worker_pid)?);
    let frames = || received.iter().map(|it| it.0.load(Relaxed)).sum::<u64>();
    thread::sleep(Duration::from_millis(300));
    let mut figures = [0.0; 3];
    for each in Phase::ALL {
        phase.store(each as usize, Relaxed);
        let (start, frames_before, used_before) = (Instant::now(), frames(), used()?);
        thread::sleep(each.length());
        let seconds = start.elapsed().as_secs_f64();
        figures[each as usize] = match each {
            Phase::Idle => 100.0 - 50.0 * (used()? - used_before).as_secs_f64() / seconds,
            _ => (frames() - frames_before) as f64 / seconds,
        };
    }
    Ok(figures)
}
