//! Noise and the probe monitor, which need a map of the cache. Whatever takes seconds has a thread of its own.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use skvm_control::config::{CacheGuard, CacheLevel};
use skvm_host::mask::CpuMask;

use super::Outcome;
use crate::cache::sets::live::{Aim, Error, Level, Noise, Probe, Survey};
use crate::cache::sets::{NoiseSettings, ProbeSettings, Verdict};

/// What has failed is costly to try, so it waits this long.
const RETRY: Duration = Duration::from_secs(600);

#[derive(Default)]
enum Stage<T> {
    #[default]
    Idle,
    Starting(JoinHandle<Result<T, Error>>),
    Ready(T),
    Failed(String, Instant),
}

impl<T: Send + 'static> Stage<T> {
    /// Starts `make` unless that has been done, and says how far it has got.
    fn get(
        &mut self,
        make: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<&T, Outcome> {
        let failed = |why: String| Self::Failed(why, Instant::now());
        *self = match std::mem::take(self) {
            Self::Idle => {
                let thread = thread::Builder::new()
                    .name("workshop".to_owned())
                    .spawn(make);
                thread.map_or_else(|error| failed(error.to_string()), Self::Starting)
            }
            Self::Starting(thread) if thread.is_finished() => match thread.join() {
                Ok(made) => made.map_or_else(|error| failed(error.to_string()), Self::Ready),
                Err(_) => failed("its thread has panicked".to_owned()),
            },
            stage => stage,
        };
        match self {
            Self::Failed(why, when) if when.elapsed() >= RETRY => {
                let outcome = Outcome::Unavailable(std::mem::take(why));
                *self = Self::Idle;
                Err(outcome)
            }
            Self::Failed(why, _) => Err(Outcome::Unavailable(why.clone())),
            Self::Ready(made) => Ok(made),
            Self::Idle | Self::Starting(_) => Err(Outcome::Starting),
        }
    }
}

pub(super) struct Workshop {
    settings: CacheGuard,
    survey: Stage<Survey>,
    noise: Stage<Noise>,
    probe: Stage<Probe>,
}

impl Workshop {
    pub(super) fn new(settings: &CacheGuard) -> Self {
        Self {
            settings: settings.clone(),
            survey: Stage::Idle,
            noise: Stage::Idle,
            probe: Stage::Idle,
        }
    }

    /// Call it early: a spy that is at work meanwhile becomes part of the baseline.
    pub(super) fn survey(&mut self) -> Result<Survey, Outcome> {
        let cpus = self.settings.spare_cpus.clone();
        let level = match self.settings.level {
            CacheLevel::L1 => Level::L1,
            CacheLevel::L2 => Level::L2,
            CacheLevel::Last => Level::Last,
        };
        self.survey.get(move || Survey::take(level, &cpus)).cloned()
    }

    /// For a victim that runs on `cpus`.
    pub(super) fn noise(&mut self, cpus: CpuMask) -> Result<String, Outcome> {
        let survey = self.survey()?;
        let reach = CpuMask::from(&survey.reach()[..]);
        if !reach.meets(cpus) {
            return Err(Outcome::Unavailable(format!(
                "no CPU of `spare_cpus` shares a cache with CPU {cpus}"
            )));
        }
        let settings = NoiseSettings {
            lines: self.settings.noise_lines.into(),
            budget: f64::from(self.settings.noise_percent) / 100.0,
        };
        let aim = match self.settings.noise_in_all_sets {
            true => Aim::All,
            false => Aim::Busy,
        };
        let status = self
            .noise
            .get(move || Noise::start(&survey, aim, settings))?
            .status();
        let mut words = format!("{} lines in each of {} sets", settings.lines, status.sets);
        if !reach.covers(cpus) {
            words += &format!(", but none while it runs on CPU {}", cpus - reach);
        }
        if !status.is_confirmed {
            words += "; no core was free to confirm the effect";
        }
        Ok(words)
    }

    pub(super) fn probe(&mut self) -> Result<String, Outcome> {
        let survey = self.survey()?;
        let statuses = self
            .probe
            .get(move || Probe::start(&survey, Aim::All, ProbeSettings::default()))?
            .status();
        let is_blind =
            self.has_noise() || statuses.iter().all(|it| it.verdict == Some(Verdict::Blind));
        let sets: usize = statuses.iter().map(|it| it.sets).sum();
        Ok(match is_blind {
            true => format!("its {sets} sets are too busy for a spy to show"),
            false => format!("it watches {sets} sets"),
        })
    }

    fn has_noise(&self) -> bool {
        matches!(self.noise, Stage::Starting(_) | Stage::Ready(_))
    }

    /// What the probe monitor sees of a spy now. Our own noise would look like one.
    pub(super) fn priming(&self) -> Option<String> {
        let Stage::Ready(probe) = &self.probe else {
            return None;
        };
        probe
            .status()
            .into_iter()
            .filter(|_| !self.has_noise())
            .find_map(|it| {
                let Some(Verdict::Primed(sets)) = it.verdict else {
                    return None;
                };
                Some(format!(
                    "something on CPU {} keeps filling {} cache sets",
                    CpuMask::from(&it.reach[..]),
                    sets.len()
                ))
            })
    }

    pub(super) fn retain(&mut self, noise: bool, probe: bool) {
        if !noise {
            self.noise = Stage::Idle;
        }
        if !probe {
            self.probe = Stage::Idle;
        }
    }
}
