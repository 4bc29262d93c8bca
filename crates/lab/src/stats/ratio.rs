//! Means of repeated runs, and their ratios. Both are taken of logarithms, since a benchmark's
//! noise grows with its result, and the ratio then reads the same from either side.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The confidence of an interval, unless another is asked for.
pub const CONFIDENCE: f64 = 0.95;

/// A figure, with its confidence interval if there were runs enough for one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    /// The best guess.
    pub value: f64,
    /// The interval's lower end.
    pub low: Option<f64>,
    /// Its upper end.
    pub high: Option<f64>,
}

impl Estimate {
    /// How far the interval reaches above the value, as a share of that.
    pub fn precision(&self) -> Option<f64> {
        Some(self.high? / self.value - 1.0)
    }

    /// Whether there is an interval, and `value` lies outside it.
    pub fn excludes(&self, value: f64) -> bool {
        self.low.is_some_and(|low| value < low) || self.high.is_some_and(|high| value > high)
    }
}

/// The geometric mean. There is none of no runs, or if one is not above zero.
pub fn mean(runs: &[f64]) -> Option<Estimate> {
    let logs = Logs::of(runs)?;
    Some(estimate(logs.mean, logs.error, logs.freedom, CONFIDENCE))
}

/// The geometric mean of `b` over that of `a`, with Welch's interval.
pub fn ratio(a: &[f64], b: &[f64], confidence: f64) -> Option<Estimate> {
    let logs = Logs::of(b)?.less(&Logs::of(a)?);
    Some(estimate(logs.mean, logs.error, logs.freedom, confidence))
}

/// How often equal variants would give a ratio as far from 1, by Welch's test. There is none
/// where the ratio has no interval.
pub fn p_value(a: &[f64], b: &[f64]) -> Option<f64> {
    let logs = Logs::of(b)?.less(&Logs::of(a)?);
    if logs.error == 0.0 {
        return Some(f64::from(logs.mean == 0.0));
    }
    let student = StudentsT::new(0.0, 1.0, logs.freedom).ok()?;
    Some(2.0 * student.sf(logs.mean.abs() / logs.error.sqrt()))
}

/// The p-value below which a test survives Holm's correction for the number of `p_values`. The
/// chance that any which does is a false alarm is at most 1 - [`CONFIDENCE`].
pub fn holm_limit(mut p_values: Vec<f64>) -> f64 {
    p_values.sort_by(f64::total_cmp);
    let limit = |rank: usize| (1.0 - CONFIDENCE) / (p_values.len() - rank) as f64;
    let first_to_fail = (0..p_values.len()).find(|&rank| p_values[rank] >= limit(rank));
    first_to_fail.map_or(1.0 - CONFIDENCE, limit)
}

struct Logs {
    mean: f64,
    /// The mean's variance; NaN for a single run.
    error: f64,
    freedom: f64,
}

impl Logs {
    fn of(runs: &[f64]) -> Option<Self> {
        let logs: Vec<_> = runs.iter().map(|run| run.ln()).collect();
        let count = logs.len() as f64;
        (!logs.is_empty() && logs.iter().all(|log| log.is_finite())).then(|| Self {
            mean: logs.iter().mean(),
            error: logs.iter().variance().abs() / count,
            freedom: count - 1.0,
        })
    }

    fn less(&self, other: &Self) -> Self {
        let error = self.error + other.error;
        let share = |logs: &Self| logs.error.powi(2) / logs.freedom;
        Self {
            mean: self.mean - other.mean,
            error,
            freedom: error.powi(2) / (share(self) + share(other)),
        }
    }
}

fn estimate(log: f64, variance: f64, freedom: f64, confidence: f64) -> Estimate {
    let reach = match StudentsT::new(0.0, 1.0, freedom) {
        _ if variance == 0.0 => Some(0.0),
        Ok(student) => Some(student.inverse_cdf(0.5 + confidence / 2.0) * variance.sqrt()),
        Err(_) => None,
    };
    Estimate {
        value: log.exp(),
        low: reach.map(|reach| (log - reach).exp()),
        high: reach.map(|reach| (log + reach).exp()),
    }
}
