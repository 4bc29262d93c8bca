//! What a row has found, and whether that meets its target.

use std::fmt;

use serde::Serialize;

use crate::pairs::Comparison;

/// What a row found.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Figures {
    /// Frames or requests a second, and cycles for each.
    Race {
        rate: Comparison,
        cycles: Option<Comparison>,
    },
    /// One figure for each side, in the row's unit.
    Cost { skvm: f64, peer: Option<f64> },
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The least ratio of rates.
    Ratio(f64),
    /// The same in frames a second or, since the front end may cap those, in frames a cycle.
    RatioOrCycles(f64),
    /// A bound on the ratio of costs.
    RatioUnder(f64),
    /// A bound on our cost, and its unit.
    Under(f64, &'static str),
    /// The figure to beat, and its unit.
    Over(f64, &'static str),
    /// The least figure and the most, and their unit.
    Between([f64; 2], &'static str),
}

impl Target {
    pub fn is_met(self, figures: &Figures) -> bool {
        match (self, figures) {
            (Self::Ratio(least), Figures::Race { rate, .. }) => rate.ratio >= least,
            (Self::RatioOrCycles(least), Figures::Race { rate, cycles }) => {
                rate.ratio >= least || cycles.as_ref().is_some_and(|it| it.ratio * least <= 1.0)
            }
            (Self::RatioUnder(bound), Figures::Race { rate, .. }) => rate.ratio < bound,
            (Self::Under(bound, _), Figures::Cost { skvm, .. }) => *skvm < bound,
            (Self::Over(bound, _), Figures::Cost { skvm, .. }) => *skvm > bound,
            (Self::Between([low, high], _), Figures::Cost { skvm, .. }) => {
                (low..=high).contains(skvm)
            }
            _ => false,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ratio(least) => write!(f, "≥ {least}×"),
            Self::RatioOrCycles(least) => {
                write!(f, "≥ {least}×, or ≤ {:.2}× the cycles", 1.0 / least)
            }
            Self::RatioUnder(bound) => write!(f, "< {bound}×"),
            Self::Under(bound, unit) => write!(f, "< {bound} {unit}"),
            Self::Over(bound, unit) => write!(f, "> {bound} {unit}"),
            Self::Between([low, high], unit) => write!(f, "{low:.0} to {high:.0} {unit}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_met_by_the_rate_or_by_the_cycles() {
        let met = |rate, cycles| {
            let [rate, cycles] = [rate, cycles].map(|ours| Comparison::of(vec![[ours, 1.0]]));
            Target::RatioOrCycles(2.0).is_met(&Figures::Race {
                rate,
                cycles: Some(cycles),
            })
        };
        assert!(met(2.0, 2.0));
        assert!(met(1.0, 0.5));
        assert!(!met(1.99, 0.51));
    }
}
