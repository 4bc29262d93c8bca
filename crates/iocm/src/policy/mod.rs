//! The policy: a function from samples to changes.
//!
//! It averages samples over a [`window`] of steady load, makes a [`forecast`] for other splits from
//! each guest's [`demand`], and puts the most promising one on [`trial`]. One without a [`gain`] is
//! undone, and leaves a [`regret`]. Their [`pace`] is bounded. [`plan`] turns a split into CPUs and
//! moves. Load that a guard has [`withheld`] keeps its cores.
//!
//! It uses only arithmetic that IEEE 754 defines exactly, so a recording replays alike anywhere.

mod decision;
mod demand;
mod forecast;
mod gain;
mod noise;
mod pace;
mod plan;
mod regret;
mod trial;
mod window;
mod withheld;

use serde::{Deserialize, Serialize};
use skvm_control::sample::{Aim, Change, Sample};

use self::decision::Why;
pub use self::decision::{Decision, Kind, Reason};
use self::forecast::{Forecaster, Prospect};
use self::noise::Noise;
use self::pace::Pace;
use self::regret::Regrets;
use self::trial::{Review, Trial, Verdict};
use self::window::Window;
use self::withheld::Withheld;

/// A change that does not show within this many seconds has failed.
const PATIENCE: f64 = 0.5;
/// The longest pause after changes that failed, in seconds.
const LONGEST_PAUSE: f64 = 60.0;
/// A host is idle after this many seconds with less I/O than [`IDLE_BUSY`] of a CPU.
const IDLE_TIME: f64 = 0.25;
const IDLE_BUSY: f64 = 0.002;

/// The seconds between two searches for a better balance, which sort the queues.
const BALANCE_PERIOD: f64 = 0.05;

/// What the operator asks of the manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The fewest I/O cores.
    pub min: usize,
    /// The most I/O cores.
    pub max: usize,
    /// What to strive for.
    pub aim: Aim,
}

/// What the manager remembers from one sample to the next. Times are in seconds.
#[derive(Default)]
pub struct Memory {
    now: f64,
    window: Window,
    withheld: Withheld,
    noise: Noise,
    regrets: Regrets,
    awaited: Option<Awaited>,
    trial: Option<Trial>,
    review: Option<Review>,
    pace: Pace,
    idle_for: f64,
    paused_until: f64,
    /// The length of the last pause, if no change has worked since.
    pause: f64,
    next_balance: f64,
}

/// A change that was asked for, and has not shown yet.
struct Awaited {
    change: Change,
    deadline: f64,
}

/// Takes the next sample, and says what to change, if anything.
pub fn decide(settings: &Settings, memory: &mut Memory, sample: &Sample) -> Option<Decision> {
    let elapsed = sample.elapsed.as_secs_f64();
    memory.now += elapsed;

    if sample.elapsed.is_zero() || memory.awaits(sample) {
        return None;
    }
    memory.observe(settings.aim, sample);
    if memory.now < memory.paused_until {
        return None;
    }
    let decision = memory.choose(settings, sample)?;
    memory.awaited = Some(Awaited {
        change: decision.change.clone(),
        deadline: memory.now + PATIENCE,
    });
    Some(decision)
}

impl Memory {
    /// Whether `sample` is from before the last change, or from while it was made.
    fn awaits(&mut self, sample: &Sample) -> bool {
        let Some(Awaited { change, deadline }) = &self.awaited else {
            return false;
        };
        if plan::has_happened(change, sample) {
            self.pause = 0.0;
        } else if self.now < *deadline {
            return true;
        } else {
            self.pause = (2.0 * self.pause).clamp(PATIENCE, LONGEST_PAUSE);
            self.paused_until = self.now + self.pause;
            (self.trial, self.review) = (None, None);
        }
        self.awaited = None;
        self.window.restart(sample);
        true
    }

    fn observe(&mut self, aim: Aim, sample: &Sample) {
        let has_guard_acted = self.withheld.add(sample);
        if has_guard_acted {
            self.window.restart(sample);
        }
        if !self.window.add(aim, sample, &mut self.noise) || has_guard_acted {
            // What was measured before says nothing about the new load.
            (self.trial, self.review) = (None, None);
        }
        let busy = sample.queues.iter().map(|queue| queue.busy.as_secs_f64());
        let elapsed = sample.elapsed.as_secs_f64();
        self.idle_for = match busy.sum::<f64>() < IDLE_BUSY * elapsed {
            true => self.idle_for + elapsed,
            false => 0.0,
        };
    }

    fn choose(&mut self, settings: &Settings, sample: &Sample) -> Option<Decision> {
        let cores = sample.cores.len();
        let fewest = settings.min.max(plan::pinned_cores(sample));
        let most = settings.max.max(fewest).min(cores + sample.spare.len());
        let fewest = fewest.max(self.withheld.keeps(cores)).min(most);
        let forced = if cores < fewest {
            Some((fewest, Why::TooFew { cores, min: fewest }))
        } else if cores > most {
            Some((most, Why::TooMany { cores, max: most }))
        } else {
            // A few frames can still have a target for their delay.
            let may_rest = settings.aim == Aim::Throughput || self.window.load.batches == 0.0;
            (cores > fewest && may_rest && self.idle_for >= IDLE_TIME)
                .then_some((fewest, Why::Idle(self.idle_for)))
        };
        if let Some((to, why)) = forced {
            (self.trial, self.review) = (None, None);
            return self.resize(sample, to, why);
        }
        if !self.window.is_even() {
            return None;
        }
        let forecaster = Forecaster::new(settings.aim, sample, &self.window, fewest..=most);
        if let Some(trial) = self.trial.take() {
            return self.judge(trial, &forecaster, sample);
        }
        if let Some(review) = self.review.take_if(|review| review.is_due(&self.window)) {
            review.conclude(settings.aim, &self.window, &self.noise, &mut self.regrets);
        }
        if !self.window.is_usable() || self.pace.is_spent(self.now) {
            return None;
        }
        let prospect = self.best_prospect(&forecaster, cores);
        let (prospect, decision) = match prospect {
            Some(prospect) if prospect.is_urgent() => {
                (prospect, self.resize(sample, prospect.to, prospect.why)?)
            }
            _ => match (self.balance(&forecaster, sample), prospect) {
                (Some(moves), _) => moves,
                (None, Some(it)) => (it, self.resize(sample, it.to, it.why)?),
                (None, None) => return None,
            },
        };
        let earlier = self
            .regrets
            .find(cores, prospect.to, &self.window, &self.noise);
        self.trial = Some(Trial::new(sample, &self.window, &prospect, earlier));
        self.review = None;
        self.pace
            .trial_started(self.now, prospect.is_urgent(), &self.window, &self.noise);
        Some(decision)
    }

    /// The most promising split that is not regretted, once the present one is known well enough
    /// to tell the two apart.
    fn best_prospect(&self, forecaster: &Forecaster, cores: usize) -> Option<Prospect> {
        let mut prospects = forecaster.prospects().into_iter();
        let prospect = prospects.find(|it| self.is_open(cores, it.to, it.is_urgent()))?;
        (self.window.ticks >= prospect.ticks_needed(&self.noise)).then_some(prospect)
    }

    /// Whether this change may be tried now. One that is urgent and new need not wait its turn.
    fn is_open(&self, from: usize, to: usize, is_urgent: bool) -> bool {
        if self.now < self.pace.rested_at(is_urgent) {
            return false;
        }
        let is_due = self.pace.is_due(self.now, &self.window, &self.noise);
        match self.regrets.find(from, to, &self.window, &self.noise) {
            Some(regret) => is_due && self.now >= regret.until,
            None => is_due || is_urgent,
        }
    }

    fn balance(
        &mut self,
        forecaster: &Forecaster,
        sample: &Sample,
    ) -> Option<(Prospect, Decision)> {
        let cores = sample.cores.len();
        if cores == 0 || self.now < self.next_balance || !self.is_open(cores, cores, false) {
            return None;
        }
        self.next_balance = self.now + BALANCE_PERIOD;
        let (change, why) = plan::balance(sample, &self.window, forecaster.is_late())?;
        Some((
            Prospect::of_moves(cores, why),
            Decision::new(Kind::Move, change, why),
        ))
    }

    fn judge(
        &mut self,
        mut trial: Trial,
        forecaster: &Forecaster,
        sample: &Sample,
    ) -> Option<Decision> {
        let Some(verdict) = trial.verdict(forecaster, &self.window, &self.noise) else {
            self.trial = Some(trial);
            return None;
        };
        let Verdict { is_kept, gain } = verdict;
        if is_kept {
            self.pace.settle_on(&self.window);
            if verdict.is_clear_win() {
                self.pace.trial_paid_off();
            }
            if let Some(regret) = trial.regret_of_return(verdict, &self.window, self.now) {
                self.regrets.add(regret);
            }
            return None;
        }
        // A first guess at a split may be off by a core, which only shows once it is tried.
        if let Some(next) = forecaster.second_guess(trial.from(), gain.mean)
            && trial.try_instead()
        {
            self.trial = Some(trial);
            return self.resize(sample, next.to, next.why);
        }
        let regret = trial.regret(verdict, self.now);
        self.regrets.add(regret);
        let why = Why::Regret {
            aim: forecaster.aim,
            gain: gain.mean,
            moved: trial.is_of_moves(),
            pause: regret.until.max(self.pace.due()) - self.now,
        };
        let from = trial
            .from()
            .clamp(*forecaster.range.start(), *forecaster.range.end());
        let change = plan::restore(sample, &self.window, trial.layout(), from);
        self.review = Some(Review::new(regret, &self.window));
        (change != Change::default()).then(|| Decision::new(Kind::Undo, change, why))
    }

    fn resize(&self, sample: &Sample, to: usize, why: Why) -> Option<Decision> {
        let change = plan::resize(sample, &self.window, to);
        let kind = match (change.add.len(), change.remove.len()) {
            (0, 0) => return None,
            (1.., _) => Kind::AddCore,
            (0, removed) if removed == sample.cores.len() => Kind::FallBack,
            (0, _) => Kind::RemoveCore,
        };
        Some(Decision::new(kind, change, why))
    }
}
