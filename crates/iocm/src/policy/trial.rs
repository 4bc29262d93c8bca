//! A change on trial: the time before it, compared with the time since.

use skvm_control::sample::{Aim, Sample};

use super::forecast::{Forecaster, Prospect, URGENT};
use super::gain::{CERTAINTY, Gain};
use super::noise::Noise;
use super::plan::Layout;
use super::regret::{Regret, Regrets};
use super::window::Window;

/// The gain that each I/O core must bring. Where two splits tie, the smaller wins.
pub(super) const CORE_PRICE: f64 = 0.004;
/// For the latency aim: how far a core must bring the delay down, while that is over its target.
const LATENCY_PRICE: f64 = 0.05;
/// Moves even the load out, so they stay unless they lose this much.
const MOVE_TOLERANCE: f64 = 0.02;
/// A trial that is not clear lasts twice as long as the window before it, within these numbers of
/// ticks. Each is a little short, since a sample may be.
const SHORTEST: f64 = 5.9;
const LONGEST: f64 = 39.9;
/// The longest for a split that is new to the load, or not forecast to pay. Time on a wrong split
/// is lost, and a close call comes up again.
const BRIEF: f64 = 7.9;
/// A change that is forecast to gain less than this must prove itself, and soon.
const LONG_SHOT: f64 = -0.04;
/// The standard error of a forecast: this, and a share of the gain that it forecasts.
const FORECAST_ERROR: f64 = 0.02;
const FORECAST_SPREAD: f64 = 0.3;

#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub(super) is_kept: bool,
    pub(super) gain: Gain,
}

impl Verdict {
    pub(super) fn is_clear_win(&self) -> bool {
        self.gain.mean > CERTAINTY * self.gain.error
    }
}

pub(super) struct Trial {
    before: Window,
    layout: Layout,
    /// The split that was first tried.
    to: usize,
    /// What the forecast gives it, beyond its price.
    promise: f64,
    has_guessed_again: bool,
    /// What came of the same trial under the same load.
    earlier: Option<Regret>,
}

impl Trial {
    pub(super) fn new(
        sample: &Sample,
        window: &Window,
        prospect: &Prospect,
        earlier: Option<Regret>,
    ) -> Self {
        Self {
            before: window.clone(),
            layout: Layout::of(sample),
            to: prospect.to,
            promise: prospect.promise(sample.cores.len()),
            has_guessed_again: false,
            earlier,
        }
    }

    pub(super) fn from(&self) -> usize {
        self.before.cores.len()
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(super) fn is_of_moves(&self) -> bool {
        self.from() == self.to
    }

    /// True the first time: another split may take this one's place.
    pub(super) fn try_instead(&mut self) -> bool {
        !std::mem::replace(&mut self.has_guessed_again, true)
    }

    pub(super) fn verdict(
        &self,
        forecaster: &Forecaster,
        window: &Window,
        noise: &Noise,
    ) -> Option<Verdict> {
        let aim = forecaster.aim;
        if window.ticks < 1.5 {
            return None;
        }
        let mut gain = Gain::between(aim, &self.before, window, noise);
        if let Some(earlier) = self.earlier
            && !self.is_of_moves()
            && earlier.gain.agrees_with(gain)
        {
            gain = gain.with(earlier.gain);
        }
        let added = window.cores.len() as f64 - self.from() as f64;
        let price = match aim {
            _ if self.is_of_moves() => -MOVE_TOLERANCE,
            Aim::Throughput => CORE_PRICE * added,
            // A core is given up only if the target still holds.
            Aim::Latency(_) if added < 0.0 => -f64::EPSILON,
            Aim::Latency(_) => LATENCY_PRICE,
        };
        let is_of_work = aim == Aim::Throughput && !self.is_of_moves();
        let is_unpromising = aim == Aim::Throughput && self.promise < 0.0;
        // A backlog that a change lets through looks like a gain for a moment.
        let is_surprise = aim == Aim::Throughput && gain.mean > price && self.promise < URGENT;
        let is_clear = (gain.mean - price).abs() > CERTAINTY * gain.error
            && !(is_surprise && window.ticks < SHORTEST);
        let longest = match is_unpromising || is_of_work && self.earlier.is_none() {
            true => BRIEF,
            false => LONGEST,
        };
        let is_over = window.ticks >= (2.0 * self.before.ticks).clamp(SHORTEST, longest);
        let is_hopeless = self.promise < LONG_SHOT && window.ticks >= SHORTEST && gain.mean < price;
        let worth = match is_of_work {
            true => self.worth(gain, price, forecaster, added),
            false => gain.mean,
        };
        let is_kept = worth > price;
        (is_clear || is_over || is_hopeless).then_some(Verdict { is_kept, gain })
    }

    /// What to make of a `measured` gain, given the forecasts from either side of the change.
    fn worth(&self, measured: Gain, price: f64, forecaster: &Forecaster, added: f64) -> f64 {
        let hindsight = forecaster.gain_over(self.from());
        let mean = match self.has_guessed_again {
            true => hindsight,
            false => (hindsight + self.promise + price) / 2.0,
        };
        let error = FORECAST_ERROR + FORECAST_SPREAD * mean.abs();
        let forecast = Gain { mean, error };
        // A forecast that the measurement refutes has missed something.
        let gain = match forecast.agrees_with(measured) {
            true => measured.with(forecast),
            false => measured,
        };
        // In doubt, a change that was not forecast to pay loses. On a second try more cores do.
        let handicap = match self.earlier {
            _ if self.promise < 0.0 => 0.5,
            Some(_) => 0.5 * added.signum(),
            None => 0.0,
        };
        gain.mean - handicap * gain.error
    }

    /// Keeps a change that lost from being tried again soon.
    pub(super) fn regret(&self, verdict: Verdict, now: f64) -> Regret {
        let splits = [self.from(), self.to];
        Regret::new(splits, &self.before, verdict.gain, self.earlier, now)
    }

    /// Keeps a change that won from being reversed soon. Moves that clearly won may be followed
    /// by more. So may a win against the forecast, which a rise in load may have brought.
    pub(super) fn regret_of_return(
        &self,
        verdict: Verdict,
        window: &Window,
        now: f64,
    ) -> Option<Regret> {
        let Gain { mean, error } = verdict.gain;
        let splits = [window.cores.len(), self.from()];
        let gain = Gain { mean: -mean, error };
        let regret = Regret::new(splits, window, gain, self.earlier, now).unconfirmed(now);
        let is_open = verdict.is_clear_win() && (self.is_of_moves() || self.promise < 0.0);
        (!is_open).then_some(regret)
    }
}

/// The last step of A, B, A: a change that was undone is compared with the time after it, too.
pub(super) struct Review {
    regret: Regret,
    tried: Window,
}

impl Review {
    pub(super) fn new(regret: Regret, tried: &Window) -> Self {
        Self {
            regret,
            tried: tried.clone(),
        }
    }

    pub(super) fn is_due(&self, window: &Window) -> bool {
        window.ticks >= self.tried.ticks.max(SHORTEST)
    }

    /// If undoing did not bring the loss back, the load had fallen, and the change was not at fault.
    pub(super) fn conclude(self, aim: Aim, window: &Window, noise: &Noise, regrets: &mut Regrets) {
        let gain = Gain::between(aim, window, &self.tried, noise);
        if gain.mean > gain.error && !gain.agrees_with(self.regret.gain) {
            regrets.pardon(&self.regret);
        }
    }
}
