//! Averages over the samples since the split or the load last changed.

use std::time::Duration;

use skvm_control::sample::{Aim, Queue, QueueId, Sample, TICK};
use skvm_host::cpu::Cpu;

use super::demand::KICK;
use super::noise::{Marks, Noise};

/// Older ticks fade, so that a slow change of load is followed.
const LONGEST: f64 = 60.0;
/// No decision rests on fewer ticks.
const SHORTEST: f64 = 2.5;
/// The load has changed once a mark is off by this many standard deviations,
const SHIFT_DEVIATIONS: f64 = 3.0;
/// and by this share.
const LEAST_SHIFT: f64 = 0.15;

/// A queue with this many operations a second may account for all the time of one vCPU.
const FULL_RATE: f64 = 50e3;
/// A queue that is held back for more than this share of the time says nothing about a split.
const THROTTLED_SHARE: f64 = 0.3;

/// How much larger `after` is than `before`, as a share of their mean: from -2 to 2.
pub(super) fn rise(before: f64, after: f64) -> f64 {
    match before + after {
        sum if sum > 0.0 => 2.0 * (after - before) / sum,
        _ => 0.0,
    }
}

/// The whole host's rates. Times are in CPUs: seconds a second.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) operations: f64,
    bytes: f64,
    pub(super) busy: f64,
    /// Of the queues that are not throttled, as is `delay`.
    pub(super) batches: f64,
    pub(super) delay: f64,
    wakes: f64,
    pub(super) run: f64,
    pub(super) wait: f64,
}

impl Load {
    fn of(sample: &Sample) -> Self {
        let per_second = 1.0 / sample.elapsed.as_secs_f64();
        let vcpus = sample.vcpus.total();
        let mut load = Self {
            run: per_second * vcpus.run.as_secs_f64(),
            wait: per_second * vcpus.wait.as_secs_f64(),
            ..Self::default()
        };
        for queue in &sample.queues {
            load.operations += per_second * queue.operations as f64;
            load.bytes += per_second * queue.bytes as f64;
            load.busy += per_second * queue.busy.as_secs_f64();
            load.wakes += per_second * queue.wakes as f64;
            if !queue.throttled {
                load.batches += per_second * queue.batches as f64;
                load.delay += per_second * queue.delay.as_secs_f64();
            }
        }
        load
    }

    /// Each is raised by an amount too small to matter, so that a trickle does not look wild.
    pub(super) fn marks(&self) -> Marks {
        [
            self.operations + 5e3,
            self.busy + 0.05,
            self.run + 0.2,
            self.delay + 2.0,
            self.bytes + 5e6,
        ]
    }

    /// The vCPUs that run, or wait to.
    pub(super) fn runnable(&self) -> f64 {
        self.run + self.wait
    }

    /// The vCPUs' time, less their kicks.
    pub(super) fn useful(&self) -> f64 {
        useful(self.run, self.wakes)
    }

    /// In seconds for each batch.
    pub(super) fn mean_delay(&self) -> f64 {
        if self.batches > 0.0 {
            self.delay / self.batches
        } else {
            0.0
        }
    }

    fn blend(&mut self, new: &Self, weight: f64) {
        blend(&mut self.operations, new.operations, weight);
        blend(&mut self.bytes, new.bytes, weight);
        blend(&mut self.busy, new.busy, weight);
        blend(&mut self.batches, new.batches, weight);
        blend(&mut self.delay, new.delay, weight);
        blend(&mut self.wakes, new.wakes, weight);
        blend(&mut self.run, new.run, weight);
        blend(&mut self.wait, new.wait, weight);
    }
}

fn useful(run: f64, wakes: f64) -> f64 {
    (run - KICK * wakes).max(0.4 * run)
}

pub(super) fn blend(mean: &mut f64, new: f64, weight: f64) {
    *mean += weight * (new - *mean);
    // A mean that only fades would end as a subnormal number, which is slow, and never as zero.
    if *mean < 1e-9 {
        *mean = 0.0;
    }
}

/// One queue's rates.
#[derive(Clone, Copy, Default)]
pub(super) struct Track {
    pub(super) id: QueueId,
    pub(super) operations: f64,
    pub(super) busy: f64,
    pub(super) batches: f64,
    pub(super) delay: f64,
    pub(super) wakes: f64,
    throttled: f64,
    /// Whether its guest has been found.
    pub(super) has_guest: bool,
    /// Its part of that guest's times, which go to the guest's queues by their operations.
    run: f64,
    pub(super) runnable: f64,
}

impl Track {
    pub(super) fn is_throttled(&self) -> bool {
        self.throttled > THROTTLED_SHARE
    }

    /// How much of a vCPU may hang on this queue. No queue counts for more than one, however
    /// many frames its guest sends.
    pub(super) fn activity(&self) -> f64 {
        if self.is_throttled() {
            0.0
        } else {
            (self.operations / FULL_RATE).min(1.0)
        }
    }

    /// Its guest's time, less the kicks.
    pub(super) fn useful(&self) -> f64 {
        useful(self.run, self.wakes)
    }

    /// The share of that time which hangs on this queue. In the rest the guest computes.
    pub(super) fn tied_share(&self) -> f64 {
        (self.activity() / self.useful().max(1e-9)).min(1.0)
    }
}

#[derive(Clone, Default)]
pub(super) struct Window {
    /// Its length.
    pub(super) ticks: f64,
    /// The time since it began.
    age: Duration,
    pub(super) load: Load,
    /// Each I/O core's busy share, in the sample's order.
    pub(super) cores: Vec<(Cpu, f64)>,
    /// In the sample's order.
    pub(super) queues: Vec<Track>,
    /// The samples in it.
    samples: u64,
    /// The last one, and the one before.
    last: [Load; 2],
    /// The last two ticks or so.
    recent: Load,
}

impl Window {
    /// Forgets all, and takes on the cores and queues of `sample`.
    pub(super) fn restart(&mut self, sample: &Sample) {
        (self.ticks, self.age) = (0.0, Duration::ZERO);
        self.cores = sample.cores.iter().map(|core| (core.cpu, 0.0)).collect();
        self.follow_queues(sample);
    }

    /// False if the load has changed, or the cores have: the window then starts again.
    pub(super) fn add(&mut self, aim: Aim, sample: &Sample, noise: &mut Noise) -> bool {
        let cpus = sample.cores.iter().map(|core| core.cpu);
        let mut is_steady = cpus.eq(self.cores.iter().map(|core| core.0));
        let new = Load::of(sample);
        if is_steady && self.ticks > 0.0 {
            self.recent.blend(&new, 0.5);
            let marks = [self.load.marks(), self.recent.marks()];
            // The mean of a short window is itself uncertain.
            let deviations = SHIFT_DEVIATIONS * (0.5 + 1.0 / self.ticks).sqrt();
            is_steady = !self.is_usable() || !noise.tells_apart(marks, LEAST_SHIFT, deviations);
            noise.learn(&self.last[0], &new);
            if self.samples >= 2 {
                noise.learn_run(&self.last[1], &new);
            }
        }

        if !is_steady {
            self.restart(sample);
        }
        if self.ticks == 0.0 {
            self.recent = new;
        }
        self.follow_queues(sample);
        let seconds = sample.elapsed.as_secs_f64();
        let ticks = seconds / TICK.as_secs_f64();
        let weight = ticks / (self.ticks + ticks);
        // The tick in which the load changed shows some of each load, so it counts for nothing.
        // Nor does one with vCPUs' times from before the window, which only throughput needs.
        let is_fresh = self.ticks > 0.0 || self.age >= sample.vcpus.age || aim != Aim::Throughput;
        if is_steady {
            self.age = self.age.saturating_add(sample.elapsed);
        }
        (self.ticks, self.samples) = if is_steady && is_fresh {
            ((self.ticks + ticks).min(LONGEST), self.samples + 1)
        } else {
            (0.0, 0)
        };
        self.last = [new, self.last[0]];
        self.load.blend(&new, weight);
        for ((_, busy), core) in self.cores.iter_mut().zip(&sample.cores) {
            blend(busy, core.busy.as_secs_f64() / seconds, weight);
        }
        self.blend_queues(sample, weight);
        is_steady
    }

    fn blend_queues(&mut self, sample: &Sample, weight: f64) {
        let per_second = 1.0 / sample.elapsed.as_secs_f64();
        let vms = &sample.vcpus.vms;
        let vm = |queue: &Queue| queue.vm.map(|at| at as usize).filter(|&at| at < vms.len());
        let part = |queue: &Queue| queue.operations as f64 + 1.0;
        let mut wholes = vec![0.0; vms.len()];
        for queue in &sample.queues {
            if let Some(at) = vm(queue) {
                wholes[at] += part(queue);
            }
        }
        for (track, queue) in self.queues.iter_mut().zip(&sample.queues) {
            let [run, wait] = vm(queue).map_or([0.0; 2], |at| {
                [vms[at].run, vms[at].wait]
                    .map(|time| time.as_secs_f64() * part(queue) / wholes[at])
            });
            for (mean, amount) in [
                (&mut track.operations, queue.operations as f64),
                (&mut track.busy, queue.busy.as_secs_f64()),
                (&mut track.batches, queue.batches as f64),
                (&mut track.delay, queue.delay.as_secs_f64()),
                (&mut track.wakes, queue.wakes as f64),
                (&mut track.run, run),
                (&mut track.runnable, run + wait),
            ] {
                blend(mean, per_second * amount, weight);
            }
            blend(&mut track.throttled, f64::from(queue.throttled), weight);
            track.has_guest = vm(queue).is_some();
        }
    }

    pub(super) fn is_usable(&self) -> bool {
        self.ticks >= SHORTEST
    }

    /// At 250 Hz, the kernel adds 8 ms to a busy vCPU's time in one sample and 12 ms in the next.
    /// Only an even number of samples shows the truth.
    pub(super) fn is_even(&self) -> bool {
        self.samples.is_multiple_of(2)
    }

    /// The queue `id`, which is probably at `hint`.
    pub(super) fn queue(&self, id: QueueId, hint: usize) -> Option<&Track> {
        let hinted = self.queues.get(hint).filter(|track| track.id == id);
        hinted.or_else(|| {
            let at = self.queues.binary_search_by_key(&id, |track| track.id);
            self.queues.get(at.ok()?)
        })
    }

    /// The busy shares of the idlest and the busiest I/O core.
    pub(super) fn extremes(&self) -> [f64; 2] {
        let busy = self.cores.iter().map(|core| core.1);
        [busy.clone().fold(1.0, f64::min), busy.fold(0.0, f64::max)]
    }

    fn follow_queues(&mut self, sample: &Sample) {
        let ids = sample.queues.iter().map(|queue| queue.id);
        if !ids.clone().eq(self.queues.iter().map(|track| track.id)) {
            let track = |(at, id)| {
                let new = Track {
                    id,
                    ..Track::default()
                };
                self.queue(id, at).copied().unwrap_or(new)
            };
            self.queues = ids.enumerate().map(track).collect();
        }
    }
}
