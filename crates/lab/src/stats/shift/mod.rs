//! The shift function: how far each quantile of one distribution lies from that of another.

mod beta;
mod interval;
mod ranks;
mod runs;

use serde::Serialize;

use self::interval::Bootstrap;
pub use self::ranks::Ranks;
use self::runs::Runs;
use super::ratio::CONFIDENCE;
use crate::reading::Histogram;

/// The deciles, and the tail that they miss.
pub const QUANTILES: [f64; 12] = [
    0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 0.9999,
];
/// A quantile is among the overflows if their unknown values could move it by this share.
const OVERFLOW_DOUBT: f64 = 0.001;

/// What to estimate, and how surely.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Each lies between 0 and 1.
    pub quantiles: Vec<f64>,
    /// The chance that all intervals hold at once.
    pub confidence: f64,
    /// The same seed gives the same intervals.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            quantiles: QUANTILES.to_vec(),
            confidence: CONFIDENCE,
            seed: 1,
        }
    }
}

/// The histograms of one side's runs, in one unit.
pub struct Sample {
    /// With the overflows as small as they can be.
    least: Runs,
    /// With them as large as they can be, if there are any.
    most: Option<Runs>,
    /// What it holds.
    pub extent: Extent,
}

/// How much a side holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Extent {
    /// Those with a sample.
    pub runs: usize,
    /// With the overflows.
    pub samples: u64,
    /// The samples beyond the tool's last bin.
    pub overflows: u64,
    /// The largest sample.
    pub max: f64,
}

impl Sample {
    /// There is none if no run has a sample.
    pub fn new<'a>(runs: impl IntoIterator<Item = &'a Histogram>) -> Option<Self> {
        let runs: Vec<_> = runs.into_iter().filter(|run| run.samples() > 0).collect();
        let sum = |count: fn(&Histogram) -> u64| {
            (runs.iter()).fold(0, |sum: u64, run| sum.saturating_add(count(run)))
        };
        let extent = Extent {
            runs: runs.len(),
            samples: sum(Histogram::samples),
            overflows: sum(|run| run.overflows),
            max: runs.iter().map(|run| run.max).reduce(f64::max)?,
        };
        let with_overflows_at = |place: fn(&Histogram) -> f64| {
            let ranks = runs.iter().map(|run| {
                // One overflow is known: the maximum.
                let known = run.overflows.min(1);
                let overflows = [(place(run), run.overflows - known), (run.max, known)];
                let bins = run.bins.iter().copied().chain(overflows);
                Ranks::new(bins.map(|(value, count)| (value, count as f64)))
            });
            Runs::new(ranks.collect())
        };
        Some(Self {
            least: with_overflows_at(|run| {
                let limit = run.limit.or(run.bins.last().map(|bin| bin.0));
                limit.unwrap_or(0.0).min(run.max)
            }),
            most: (extent.overflows > 0).then(|| with_overflows_at(|run| run.max)),
            extent,
        })
    }

    /// All runs together, with the overflows as small as they can be.
    pub fn ranks(&self) -> &Ranks {
        &self.least.pooled
    }

    /// The quantile `q` of all runs together.
    pub fn quantile(&self, q: f64) -> Result<f64, Limit> {
        // The margin is for rounding: ten samples have one beyond their ninth decile.
        let has_one_beyond = self.ranks().samples() * q.min(1.0 - q) > 1.0 - 1e-6;
        let least = has_one_beyond.then(|| self.ranks().harrell_davis(q));
        let least = least.flatten().ok_or(Limit::TooFewSamples)?;
        match self.most.as_ref().and_then(|it| it.pooled.harrell_davis(q)) {
            Some(most) if most - least > OVERFLOW_DOUBT * least.abs() => Err(Limit::AmongOverflows),
            _ => Ok(least),
        }
    }
}

/// Why a quantile lacks a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// It has no interval; and no estimate either, unless a sample lies beyond it.
    TooFewSamples,
    /// It has no estimate. Its interval allows for any value that the overflows can have.
    AmongOverflows,
}

/// One point of the shift function.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Quantile {
    /// Such as 0.5 for the median.
    pub q: f64,
    /// The first side's.
    pub a: Option<f64>,
    /// The second side's.
    pub b: Option<f64>,
    /// `b - a`.
    pub diff: Option<f64>,
    /// The lower end of that difference's interval.
    pub low: Option<f64>,
    /// Its upper end.
    pub high: Option<f64>,
    /// Why one of these is missing.
    pub limit: Option<Limit>,
    /// How many samples each side needs for an interval.
    pub samples_needed: u64,
}

impl Quantile {
    /// Whether the interval leaves out zero.
    pub fn is_clear(&self) -> bool {
        self.low.is_some_and(|low| low > 0.0) || self.high.is_some_and(|high| high < 0.0)
    }
}

/// Such as `p50` or `p99.9`.
pub fn name(q: f64) -> String {
    format!("p{}", (q * 1e12).round() / 1e10)
}

/// Each quantile of `b` against that of `a`. The intervals hold together, by Bonferroni's correction.
pub fn shift(a: &Sample, b: &Sample, settings: &Settings) -> Vec<Quantile> {
    let tail = (1.0 - settings.confidence) / (2 * settings.quantiles.len().max(1)) as f64;
    let mut bootstrap = Bootstrap::new(tail, settings.seed);
    let point = |&q: &f64| {
        let estimates = [a.quantile(q), b.quantile(q)];
        let diff = estimates[1].and_then(|b| Ok(b - estimates[0]?));
        #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)] // Whole, and positive.
        let samples_needed = bootstrap.samples_needed(q) as u64;
        let has_enough = a.extent.samples.min(b.extent.samples) >= samples_needed;
        let ends = has_enough.then(|| bootstrap.interval(a, b, q));
        Quantile {
            q,
            a: estimates[0].ok(),
            b: estimates[1].ok(),
            diff: diff.ok(),
            low: ends.map(|[low, _]| diff.map_or(low, |diff| low.min(diff))),
            high: ends.map(|[_, high]| diff.map_or(high, |diff| high.max(diff))),
            limit: match has_enough {
                true => diff.err(),
                false => Some(Limit::TooFewSamples),
            },
            samples_needed,
        }
    };
    settings.quantiles.iter().map(point).collect()
}
