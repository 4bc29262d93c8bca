//! Guesses at what other splits would achieve. They only choose what to try; a trial decides.

use std::ops::RangeInclusive;

use skvm_control::sample::{Aim, Sample};

use super::decision::Why;
use super::demand::{Demands, KICK, Outlook, WAKE};
use super::noise::Noise;
use super::trial::CORE_PRICE;
use super::window::{Load, Track, Window, rise};

/// An I/O core this busy holds its guests back.
pub(super) const SATURATED: f64 = 0.93;
/// Less I/O than this share of a CPU never earns a core for throughput.
const LEAST_IO: f64 = 0.05;
/// A core is tried only for the chance of this gain.
const WORTH_A_TRY: f64 = 0.02;
/// A likely gain of this size does not wait for its turn.
pub(super) const URGENT: f64 = 0.03;
/// What guests may save on threads, where a long backlog wakes them less often than an I/O core.
const CALM: f64 = 0.01;
/// A core is given up for latency only if the delay is under this share of the target.
const SLACK: f64 = 0.7;

/// A split that is worth a trial. Gains are shares of the present.
#[derive(Clone, Copy)]
pub(super) struct Prospect {
    pub(super) to: usize,
    pub(super) why: Why,
    likely: f64,
    at_best: f64,
}

impl Prospect {
    pub(super) fn of_moves(to: usize, why: Why) -> Self {
        Self {
            to,
            why,
            likely: 0.0,
            at_best: 0.0,
        }
    }

    /// Whether it comes before balancing the present cores.
    pub(super) fn is_urgent(&self) -> bool {
        self.likely > URGENT
    }

    /// How far it is likely to beat the price of its cores, coming from this many.
    pub(super) fn promise(&self, from: usize) -> f64 {
        self.likely - CORE_PRICE * (self.to as f64 - from as f64)
    }

    /// How long the present must be measured, for a gain of this size to show.
    pub(super) fn ticks_needed(&self, noise: &Noise) -> f64 {
        let gain = (self.likely.max(0.0) + self.at_best.max(0.0)) / 2.0;
        let ratio = noise.operations() / gain.max(0.001);
        (3.0 * ratio * ratio).min(10.0)
    }
}

pub(super) struct Forecaster {
    pub(super) aim: Aim,
    pub(super) range: RangeInclusive<usize>,
    cores: usize,
    /// The I/O cores, and the vCPUs' CPUs.
    cpus: f64,
    load: Load,
    /// The vCPUs that may hang on I/O.
    activity: f64,
    likely: Demands,
    hopeful: Demands,
    /// What the forecast makes of the present split, against which the others are measured.
    present: f64,
    /// Whether the guests wait for I/O.
    is_held_back: bool,
    /// The busy share of the busiest I/O core.
    peak: f64,
    /// Whether another core could take work off a saturated one: one queue cannot be split.
    can_spread: bool,
}

impl Forecaster {
    pub(super) fn new(
        aim: Aim,
        sample: &Sample,
        window: &Window,
        range: RangeInclusive<usize>,
    ) -> Self {
        let cores = sample.cores.len();
        let others = match sample.vcpus.cpus {
            0 => sample.spare.len() + 1,
            cpus => cpus,
        };
        let unthrottled = window.queues.iter().filter(|track| !track.is_throttled());
        let busy = window.queues.iter().map(|track| track.busy);
        let full_queues = busy.filter(|&busy| busy >= SATURATED).count();
        let full_cores = window
            .cores
            .iter()
            .filter(|core| core.1 >= SATURATED)
            .count();
        let peak = window.extremes()[1];
        let is_wanted = unthrottled.map(|track| track.busy).sum::<f64>() >= LEAST_IO;
        let is_held_back = is_wanted && (cores == 0 || peak >= SATURATED);
        let mut this = Self {
            aim,
            range,
            cores,
            cpus: cores as f64 + others as f64,
            load: window.load,
            likely: Demands::new(window, Outlook::Likely, is_held_back),
            hopeful: Demands::new(window, Outlook::Hopeful, is_held_back),
            activity: window.queues.iter().map(Track::activity).sum(),
            present: 1.0,
            is_held_back,
            peak,
            can_spread: cores == 0 || full_cores > full_queues,
        };
        if cores > 0 {
            this.present = this.on_cores(cores, &this.likely).max(1e-9);
        }
        this
    }

    /// Whether the target for the delay is missed.
    pub(super) fn is_late(&self) -> bool {
        matches!(self.aim, Aim::Latency(target) if self.load.mean_delay() > target.as_secs_f64())
    }

    /// The most promising first.
    pub(super) fn prospects(&self) -> Vec<Prospect> {
        if let Aim::Latency(target) = self.aim {
            return self.for_latency(target.as_secs_f64());
        }
        let mut splits = vec![self.favourite()];
        if self.cores > 0 {
            splits.extend([self.cores - 1, self.cores + 1, 0].map(Some));
        }
        let splits = splits.into_iter().flatten();
        let splits = splits.filter(|to| *to != self.cores && self.range.contains(to));
        let mut prospects: Vec<_> = splits.map(|to| self.prospect(to)).collect();
        prospects.retain(|it| match it.to > self.cores {
            true => self.is_held_back && self.can_spread && it.at_best > WORTH_A_TRY,
            false => it.at_best > -CORE_PRICE,
        });
        prospects.sort_by(|a, b| self.merit(b).total_cmp(&self.merit(a)));
        prospects
    }

    /// After a trial has made `gain` over the split `from`: another that is likely to beat `from`.
    pub(super) fn second_guess(&self, from: usize, gain: f64) -> Option<Prospect> {
        let is_open = self.aim == Aim::Throughput && from == 0 && self.cores > 0;
        let to = self.favourite().filter(|&to| is_open && to != self.cores)?;
        Some(self.prospect(to)).filter(|it| (1.0 + gain) * (1.0 + it.likely) > 1.0 + WORTH_A_TRY)
    }

    /// How much better the present split is likely to be than one of `other` I/O cores.
    pub(super) fn gain_over(&self, other: usize) -> f64 {
        rise(1.0 + self.prospect(other).likely, 1.0)
    }

    fn for_latency(&self, target: f64) -> Vec<Prospect> {
        let delay = self.load.mean_delay();
        let splits = if delay > target {
            let enough = |to: &usize| *to > self.cores && *to as f64 >= self.likely.io;
            let more = self.range.clone().find(enough);
            // Threads can spread over more CPUs than the I/O cores may have.
            vec![more.unwrap_or(*self.range.end()), 0]
        } else if delay < SLACK * target && self.cores > 0 {
            vec![self.cores - 1]
        } else {
            Vec::new()
        };
        let gain = if delay > target { 1.0 } else { 0.0 };
        let why = Why::Delay { delay, target };
        let splits = splits.into_iter();
        let splits = splits.filter(|to| *to != self.cores && self.range.contains(to));
        splits
            .map(|to| Prospect {
                to,
                why,
                likely: gain,
                at_best: gain,
            })
            .collect()
    }

    /// The likeliest best number of I/O cores, other than none.
    fn favourite(&self) -> Option<usize> {
        let splits = self.range.clone().filter(|&to| to > 0);
        let prospects = splits.map(|to| self.prospect(to));
        let best = prospects.max_by(|a, b| self.merit(a).total_cmp(&self.merit(b)));
        best.map(|prospect| prospect.to)
    }

    fn merit(&self, prospect: &Prospect) -> f64 {
        prospect.likely - CORE_PRICE * prospect.to as f64
    }

    fn prospect(&self, to: usize) -> Prospect {
        let [likely, at_best] = match to {
            0 => [self.on_threads(1.0), self.on_threads(0.5) * (1.0 + CALM)],
            _ => [&self.likely, &self.hopeful].map(|demands| self.on_cores(to, demands)),
        }
        .map(|scale| scale / self.present - 1.0);
        Prospect {
            to,
            why: self.why(to),
            likely,
            at_best: at_best.max(likely),
        }
    }

    /// The work that `to` I/O cores would allow, as a multiple of the present.
    fn on_cores(&self, to: usize, demands: &Demands) -> f64 {
        let (to, others) = (to as f64, (self.cpus - to as f64).max(0.0));
        if demands.has_guests() {
            return demands.on_cores(to, others);
        }
        let io = (to / demands.io.max(1e-9)).min(if self.is_held_back { 2.0 } else { 1.0 });
        self.beside_strangers(io, others)
    }

    /// The same for a thread for each device, which pays this share of the usual `overhead`.
    fn on_threads(&self, overhead: f64) -> f64 {
        if self.likely.has_guests() {
            return self.likely.on_threads(self.cpus, overhead);
        }
        let needed = self.likely.io + overhead * (KICK + WAKE) * self.load.batches;
        let io = (self.cpus / needed.max(1e-9)).min(if self.is_held_back { 1.5 } else { 1.0 });
        self.beside_strangers(io, (self.cpus - io * needed).max(0.0))
    }

    /// The work, if the I/O of guests that have not been found is multiplied by `io`, and the
    /// vCPUs that have been found get `cpus`.
    fn beside_strangers(&self, io: f64, cpus: f64) -> f64 {
        let (strangers, run) = (self.activity.max(1e-9), self.load.run);
        (io * strangers + cpus.min(self.load.runnable())) / (strangers + run)
    }

    fn why(&self, to: usize) -> Why {
        let (load, cores) = (&self.load, self.cores);
        if cores == 0 {
            return Why::ThreadsBusy {
                busy: load.busy,
                turns: load.batches,
            };
        }
        let busy = load.busy / cores as f64;
        if to > cores {
            let idle_cpus = self.cpus - cores as f64 - load.run;
            Why::CoresBusy {
                busy: self.peak,
                idle_cpus,
            }
        } else if to == 0 && self.is_held_back {
            Why::CoresTooFew {
                busy,
                cpus: self.cpus,
            }
        } else if load.wait >= 0.5 {
            Why::VcpusWait {
                busy,
                waiting: load.wait,
            }
        } else {
            Why::CoresUnderused {
                busy: load.busy,
                cores,
            }
        }
    }
}
