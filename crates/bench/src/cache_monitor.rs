//! What the cache guard's monitor costs a process that it watches. Software events stand in for the counters.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use skvm_control::config::{CacheGuard, Vm};
use skvm_guard::cache::monitor::{BATCH, Monitor, Roll};
use skvm_host::cpu::{self, Cpu};

use crate::bench::Bench;
use crate::figures::{Figures, Target};
use crate::pairs::{self, SETTLE, Sample, Side};

/// A thread's nanoseconds, its page faults and its context switches: three, as with real counters.
const EVENTS: [&str; 3] = [
    "software/config=1/",
    "software/config=2/",
    "software/config=3/",
];
/// A cost of 1% is near the noise of one pair of slices, so there are more of them than in other rows.
const MORE_ROUNDS: u16 = 3;

/// With its sampling period in microseconds.
#[derive(Clone, Copy)]
pub struct CacheMonitor(u64);

impl CacheMonitor {
    pub const UNIT: &str = "% of its work";

    pub fn all() -> impl Iterator<Item = Self> {
        [50, 100, 250, 500, 1000, 2000].into_iter().map(Self)
    }

    pub fn name(self) -> String {
        format!("cache-monitor-{}us", self.0)
    }

    pub fn work(self) -> String {
        format!(
            "What a busy vCPU loses to a sample every {} µs; software events",
            self.0
        )
    }

    pub fn target(self) -> Option<Target> {
        (self.0 == 100).then_some(Target::Under(1.0, Self::UNIT))
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let (done, is_over, (tell, told)) =
            (AtomicU64::new(0), AtomicBool::new(false), mpsc::channel());
        let cpu = Cpu(bench.options.back_cpu);
        let vcpu = || {
            let _ = tell.send(cpu::pin_thread(&[cpu]));
            let mut state = 1u64;
            while !is_over.load(Relaxed) {
                for _ in 0..10_000 {
                    state = black_box(state)
                        .wrapping_mul(0x5851_f42d_4c95_7f2d)
                        .rotate_left(9);
                }
                done.fetch_add(1, Relaxed);
            }
        };
        let race = || {
            told.recv().map_err(io::Error::other)??;
            let [mut watched, mut free] =
                [Some(Duration::from_micros(self.0)), None].map(|period| Run {
                    done: &done,
                    period,
                });
            let rounds = bench.options.rounds.saturating_mul(MORE_ROUNDS);
            pairs::race([&mut watched, &mut free], rounds, bench.window(), || {
                bench.check_interrupt()
            })
        };
        let race = thread::scope(|scope| {
            // The monitor knows a vCPU by this name.
            thread::Builder::new()
                .name("CPU 0/KVM".to_owned())
                .spawn_scoped(scope, vcpu)?;
            let race = race();
            is_over.store(true, Relaxed);
            race
        })?;
        let loss = |ratio: f64| 100.0 * (1.0 - ratio);
        let [most, least] = race.rate.quartiles.map(loss);
        eprintln!("  quartiles {least:.2} and {most:.2}");
        Ok(Figures::Cost {
            skvm: loss(race.rate.ratio),
            peer: None,
        })
    }
}

/// The vCPU's work, watched at a period or not at all.
struct Run<'a> {
    done: &'a AtomicU64,
    period: Option<Duration>,
}

impl Side for Run<'_> {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        let watch = |period| {
            let us = Vm {
                name: "bench".to_owned(),
                tenant: None,
                pid: Some(std::process::id()),
            };
            let settings = CacheGuard {
                period,
                events: EVENTS.map(String::from).into(),
                ..CacheGuard::default()
            };
            let mut monitor = Monitor::new(&settings).map_err(io::Error::other)?;
            monitor.follow(&Roll::new(&[us], &[]));
            io::Result::Ok(monitor)
        };
        let mut monitor = self.period.map(watch).transpose()?;
        thread::sleep(SETTLE);
        let (before, start, mut samples) = (self.done.load(Relaxed), Instant::now(), 0);
        while start.elapsed() < window {
            thread::sleep(BATCH);
            samples += monitor
                .iter_mut()
                .flat_map(|it| it.read().samples.into_values().flatten())
                .count();
        }
        let rate = (self.done.load(Relaxed) - before) as f64 / start.elapsed().as_secs_f64();
        if monitor.is_some() && samples == 0 {
            return Err(io::Error::other(
                "the monitor got no sample; run as root, or lower kernel.perf_event_paranoid",
            ));
        }
        Ok(Sample { rate, cycles: None })
    }
}
