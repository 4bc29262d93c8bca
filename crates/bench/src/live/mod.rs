//! The rows that measure the manager, and fairness, on the real daemon.

mod cost;
mod flood;
mod phases;
mod prediction;
mod tenants;

use std::io;

use self::phases::Phase;
pub use self::phases::Runs;
use crate::bench::Bench;
use crate::figures::{Figures, Target};

#[derive(Clone, Copy)]
pub enum Live {
    Phase(Phase),
    Prediction,
    Flood,
    Cost,
    Growth,
}

impl Live {
    pub fn all() -> impl Iterator<Item = Self> {
        let others = [Self::Prediction, Self::Flood, Self::Cost, Self::Growth];
        Phase::ALL.map(Self::Phase).into_iter().chain(others)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Phase(Phase::Idle) => "live-idle",
            Self::Phase(Phase::Io) => "live-io",
            Self::Phase(Phase::Cpu) => "live-cpu",
            Self::Prediction => "live-prediction",
            Self::Flood => "live-flood",
            Self::Cost => "live-cost",
            Self::Growth => "live-growth",
        }
    }

    pub fn work(self) -> &'static str {
        match self {
            Self::Phase(Phase::Idle) => "Manager, idle phase",
            Self::Phase(Phase::Io) => "Manager, I/O-bound phase",
            Self::Phase(Phase::Cpu) => "Manager, CPU-bound phase",
            Self::Prediction => "The model's worst error on those runs",
            Self::Flood => "p99 of 11 light NICs beside a flood",
            Self::Cost => "The manager's own cost, 12 busy NICs",
            Self::Growth => "The same, 1,000 busy NICs",
        }
    }

    pub fn peer(self) -> Option<&'static str> {
        match self {
            Self::Phase(_) => Some("better fixed setting"),
            Self::Flood => Some("alone"),
            Self::Growth => Some("100 NICs"),
            Self::Prediction | Self::Cost => None,
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Phase(Phase::Idle) => "% of CPU left",
            Self::Phase(_) => "frames/s",
            Self::Prediction => "%",
            Self::Flood => "µs",
            Self::Cost | Self::Growth => "% of a core",
        }
    }

    pub fn target(self) -> Target {
        match self {
            Self::Phase(_) => Target::Ratio(0.95),
            Self::Prediction => Target::Under(20.0, self.unit()),
            Self::Flood => Target::RatioUnder(2.0),
            Self::Cost => Target::Under(1.0, self.unit()),
            Self::Growth => Target::RatioUnder(10.0),
        }
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let race = |rate| Figures::Race { rate, cycles: None };
        let cost = |skvm| Figures::Cost { skvm, peer: None };
        Ok(match self {
            Self::Phase(phase) => race(bench.runs()?.compare(phase)),
            Self::Prediction => cost(prediction::worst_error(bench)?),
            Self::Flood => race(flood::compare(bench)?),
            Self::Cost => cost(cost::percent(bench, 12)?),
            Self::Growth => race(cost::growth(bench)?),
        })
    }
}
