//! The rows that judge the manager in the model of a many-core host. They measure nothing of this
//! machine, so they give the same figures on any.

use std::io;
use std::sync::Mutex;

use skvm_iocm::experiment::{Experiment, Plan, SETTLING_TARGET, Summary};

use crate::bench::Bench;
use crate::figures::{Figures, Target};

/// Two trials, each with its undoing, in the last ten seconds of a steady load are not flapping.
const MOST_LATE_DECISIONS: f64 = 4.0;

#[derive(Clone, Copy)]
pub enum Modelled {
    /// The worst point of a sweep.
    Sweep(Experiment),
    /// The work over all phases.
    Overall(Experiment),
    Settling(Experiment),
    Flapping(Experiment),
}

impl Modelled {
    pub fn all() -> impl Iterator<Item = Self> {
        let sweeps = [Experiment::Sizes, Experiment::Cycles, Experiment::Pages];
        let rows = |it| [Self::Overall(it), Self::Settling(it), Self::Flapping(it)];
        let others = [Experiment::Changing, Experiment::Random]
            .into_iter()
            .flat_map(rows);
        sweeps.map(Self::Sweep).into_iter().chain(others)
    }

    pub fn name(self) -> String {
        let measure = match self {
            Self::Sweep(_) => "",
            Self::Overall(_) => "-work",
            Self::Settling(_) => "-settling",
            Self::Flapping(_) => "-flapping",
        };
        format!("model-{}{measure}", self.experiment().name())
    }

    pub fn work(self) -> String {
        let load = match self.experiment() {
            Experiment::Sizes => "messages of 64 B to 16 KiB",
            Experiment::Cycles => "0 to 35,000 cycles a message",
            Experiment::Pages => "pages of 64 B to 1 MiB",
            Experiment::Changing => "seven phases",
            Experiment::Random => "100 random loads",
        };
        let measure = match self {
            Self::Sweep(_) => "the worst point",
            Self::Overall(_) => "all work",
            Self::Settling(_) => "the slowest to settle",
            Self::Flapping(_) => "the busiest steady end",
        };
        format!("Modelled, {load}: {measure}")
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Sweep(_) | Self::Overall(_) => "% of the best fixed split",
            Self::Settling(_) => "ms",
            Self::Flapping(_) => "decisions in 10 s",
        }
    }

    pub fn target(self) -> Target {
        let unit = self.unit();
        match self {
            Self::Sweep(Experiment::Sizes) => Target::Over(97.0, unit),
            Self::Sweep(_) => Target::Over(99.0, unit),
            Self::Overall(_) => Target::Over(100.0, unit),
            Self::Settling(_) => Target::Under(1e3 * SETTLING_TARGET.as_secs_f64(), unit),
            Self::Flapping(_) => Target::Under(MOST_LATE_DECISIONS + 1.0, unit),
        }
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let (summary, over_best) = outcome(self.experiment(), bench)?;
        let skvm = match self {
            Self::Sweep(_) => 100.0 * summary.worst_share,
            Self::Overall(_) => 100.0 * over_best,
            Self::Settling(_) => {
                eprintln!(
                    "  {} of {} phases settled in time",
                    summary.settled_in_time, summary.phases
                );
                1e3 * summary.slowest_seconds
            }
            Self::Flapping(_) => {
                let most = summary.most_late_decisions;
                most.ok_or_else(|| io::Error::other("no phase is long enough"))? as f64
            }
        };
        Ok(Figures::Cost { skvm, peer: None })
    }

    fn experiment(self) -> Experiment {
        let (Self::Sweep(it) | Self::Overall(it) | Self::Settling(it) | Self::Flapping(it)) = self;
        it
    }
}

/// The summary, and the manager's work over that of the best fixed split. Several rows share a run.
fn outcome(experiment: Experiment, bench: &Bench) -> io::Result<(Summary, f64)> {
    static LAST: Mutex<Option<(Experiment, (Summary, f64))>> = Mutex::new(None);
    let mut last = LAST.lock().expect("only the main thread measures");
    if let Some((_, outcome)) = last.as_ref().filter(|last| last.0 == experiment) {
        return Ok(outcome.clone());
    }
    let report = Plan::standard(experiment).run(bench.interrupt_check());
    bench.check_interrupt()?;
    let least = |ratios: &mut dyn Iterator<Item = f64>| ratios.fold(f64::INFINITY, f64::min);
    // One split may be the best throughout a random load, and then cannot be beaten on that load.
    let over_best = match experiment {
        Experiment::Random => least(&mut report.summary.overall.iter().copied()),
        _ => least(&mut report.runs.iter().map(|run| run.over_best())),
    };
    let (_, outcome) = last.insert((experiment, (report.summary, over_best)));
    Ok(outcome.clone())
}
