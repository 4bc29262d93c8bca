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
    let (a, b) = (Logs::of(a)?, Logs::of(b)?);
    let error = a.error + b.error;
    let freedom = error.powi(2) / (a.error.powi(2) / a.freedom + b.error.powi(2) / b.freedom);
    Some(estimate(b.mean - a.mean, error, freedom, confidence))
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
