//! How much more work the guests did in one window than in another.

use skvm_control::sample::Aim;

use super::noise::Noise;
use super::window::{Window, rise};

/// A gain is clear once it is this many standard errors from what it is compared with.
pub(super) const CERTAINTY: f64 = 2.5;
/// With less vCPU time than this, in CPUs, the VMs have not been found.
const LEAST_RUN: f64 = 0.02;
/// The machine's drift between two windows, which no length averages out, as a share of the noise.
const DRIFT: f64 = 0.3;
/// What one sample misses of the vCPUs' time, the next one has. This share of its noise stays.
const RUN_SPREAD: f64 = 0.6;
/// How much the vCPU time for an operation usually differs between two numbers of I/O cores.
const EFFICIENCY_SPREAD: f64 = 0.01;
/// Guests sleep while they wait, if the runnable vCPUs rise by this share of the I/O's rise.
const SLEEPERS: f64 = 0.1;
/// The kernel counts a wait only when it ends, which blurs their number by this much in one tick.
const RUNNABLE_BLUR: f64 = 0.2;
/// How far the cost of a kick may be off, as a share of it.
const KICK_DOUBT: f64 = 0.25;
/// With this many active queues, the one that gained most and the one that lost most count only as
/// much as the next. One guest then cannot sway a verdict by timing its bursts.
const CROWD: usize = 5;

/// A share of the work, and its standard error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gain {
    pub(super) mean: f64,
    pub(super) error: f64,
}

impl Gain {
    /// Two measurements of one thing, each weighted by its precision.
    pub(super) fn with(self, other: Self) -> Self {
        let [own, others] = [self, other].map(|it| 1.0 / (it.error * it.error).max(1e-12));
        Self {
            mean: (own * self.mean + others * other.mean) / (own + others),
            error: (own + others).sqrt().recip(),
        }
    }

    pub(super) fn agrees_with(self, other: Self) -> bool {
        let variance = self.error * self.error + other.error * other.error;
        (self.mean - other.mean).abs() <= CERTAINTY * variance.sqrt()
    }

    /// The gain of `after` over `before`.
    pub(super) fn between(aim: Aim, before: &Window, after: &Window, noise: &Noise) -> Self {
        let lengths = 1.0 / before.ticks + 1.0 / after.ticks;
        let spread = (lengths + DRIFT * DRIFT).sqrt();
        if let Aim::Latency(target) = aim {
            let [before, after] = [before, after].map(|window| window.load.mean_delay());
            let target = target.as_secs_f64();
            return Self {
                mean: -rise(before.max(target), after.max(target)),
                error: noise.delay * spread,
            };
        }
        let queues = Queues::between(before, after);
        let io = Self {
            mean: queues.rise,
            error: noise.operations() * spread,
        };
        let [old, new] = [before, after].map(|window| window.load.useful());
        if old.max(new) < LEAST_RUN {
            return io;
        }
        let run = Self {
            mean: rise(old, new),
            error: RUN_SPREAD * noise.run * lengths.sqrt(),
        };
        // The progress of some vCPUs shows in the queues. The others compute.
        let computing = [old - queues.tied[0], new - queues.tied[1]].map(|it| it.max(0.0));
        let share = queues.weight / (queues.weight + (computing[0] + computing[1]) / 2.0).max(1e-9);
        let mixed = Self {
            mean: share * io.mean + (1.0 - share) * rise(computing[0], computing[1]),
            error: share * io.error + (1.0 - share) * run.error,
        };
        // The vCPUs' time does not vary with the machine's speed. But it counts spinning, and on
        // threads an uncertain cost of kicks.
        let kicks = before.load.run - old + after.load.run - new;
        let leeway = EFFICIENCY_SPREAD + KICK_DOUBT * kicks / old.max(new);
        let steady = Self {
            error: run.error + leeway,
            ..run
        };
        let [was_runnable, runnable] = [before, after].map(|window| window.load.runnable());
        let woken = rise(was_runnable, runnable) * io.mean.signum();
        let blur = RUNNABLE_BLUR / before.ticks.min(after.ticks);
        let guests_sleep = woken > SLEEPERS * io.mean.abs() + blur;
        let are_polled = !before.cores.is_empty() && !after.cores.is_empty();
        if guests_sleep && are_polled {
            let mean = mixed.mean.clamp(run.mean - leeway, run.mean + leeway);
            Self { mean, ..mixed }.with(steady)
        } else if mixed.agrees_with(steady) {
            mixed.with(steady)
        } else {
            mixed
        }
    }
}

/// What the queues show.
#[derive(Default)]
struct Queues {
    /// The mean rise of their rates. Each counts for the vCPU time that hangs on it.
    rise: f64,
    weight: f64,
    /// That time before and after, for those whose guests have been found.
    tied: [f64; 2],
}

impl Queues {
    fn between(before: &Window, after: &Window) -> Self {
        let (mut this, mut sum, mut count) = (Self::default(), 0.0, 0);
        // The two highest rises and the two lowest, each with its weight.
        let mut tails = [[(f64::MIN, 0.0); 2]; 2];
        for (at, new) in after.queues.iter().enumerate() {
            let Some(old) = before.queue(new.id, at) else {
                continue;
            };
            let activity = old.activity().max(new.activity());
            if activity == 0.0 || old.is_throttled() || new.is_throttled() {
                continue;
            }
            let share = old.tied_share().max(new.tied_share());
            let tied = [old, new].map(|track| share * track.useful());
            let weight = match new.has_guest {
                true => activity.min((tied[0] + tied[1]) / 2.0),
                false => activity,
            };
            let rise = rise(old.operations, new.operations);
            (sum, count) = (sum + weight * rise, count + 1);
            this.weight += weight;
            this.tied = [0, 1].map(|it| this.tied[it] + tied[it]);
            for (tail, value) in tails.iter_mut().zip([rise, -rise]) {
                if value > tail[0].0 {
                    *tail = [(value, weight), tail[0]];
                } else if value > tail[1].0 {
                    tail[1] = (value, weight);
                }
            }
        }
        if count >= CROWD {
            let [high, low] = tails.map(|[(first, weight), (second, _)]| weight * (first - second));
            sum += low - high;
        }
        this.rise = sum / this.weight.max(1e-9);
        this
    }
}
