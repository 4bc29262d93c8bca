//! Histograms, the metrics that they give, and their unit.

use std::collections::BTreeMap;

use super::{Error, Fault};
use crate::reading::{Histogram, Reading};

/// The units that samples may be said to have.
pub const UNITS: &[&str] = &["ns", "us", "ms", "s"];
const NO_UNIT: &str = "the output states no unit; give it with --unit";

/// Counts of whole values, over all threads.
#[derive(Default)]
pub(super) struct Tally(BTreeMap<u64, u64>);

impl Tally {
    pub(super) fn add(&mut self, value: u64, count: u64) {
        if count > 0 {
            let sum = self.0.entry(value).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    /// Adds the bins of one thread, as rt-tests writes them in JSON.
    pub(super) fn add_json(&mut self, bins: &serde_json::Value) -> Result<(), Fault> {
        for (value, count) in bins.as_object().into_iter().flatten() {
            let bin = value.parse().ok().zip(count.as_u64());
            let (value, count) = bin.ok_or_else(|| Fault::edited("a bin is no whole number"))?;
            self.add(value, count);
        }
        Ok(())
    }

    /// Its histogram, with no overflows.
    pub(super) fn histogram(self, unit: Option<&str>) -> Histogram {
        let bins: Vec<_> = self
            .0
            .into_iter()
            .map(|(value, count)| (value as f64, count))
            .collect();
        Histogram {
            unit: unit.map(str::to_owned),
            max: bins.last().map_or(0.0, |bin| bin.0),
            bins,
            ..Histogram::default()
        }
    }
}

/// The whole numbers in `words`.
pub(super) fn counts(words: &str) -> Result<Vec<u64>, Fault> {
    let counts = words.split_whitespace().map(str::parse);
    counts
        .collect::<Result<_, _>>()
        .map_err(|_| Fault::line(words))
}

/// The sum of counts that a file gave, and so could be anything.
pub(super) fn total(counts: &[u64]) -> u64 {
    counts.iter().fold(0, |sum, it| sum.saturating_add(*it))
}

/// Sets `samples`, and the maximum and the nearest-rank percentiles of `quantity`, each after `prefix`.
pub(super) fn describe(reading: &mut Reading, prefix: &str, quantity: &str, histogram: &Histogram) {
    let unit = histogram.unit.as_deref().unwrap_or_default();
    let samples = histogram.samples();
    reading.set(format!("{prefix}samples"), samples as f64, "count");
    if samples == 0 {
        return;
    }
    reading.set(format!("{prefix}{quantity}_max"), histogram.max, unit);
    for (name, share) in [
        ("50", 5000),
        ("90", 9000),
        ("99", 9900),
        ("99.9", 9990),
        ("99.99", 9999),
    ] {
        let name = format!("{prefix}{quantity}_p{name}");
        let rank = (u128::from(samples) * share).div_ceil(10_000);
        let mut below = 0;
        let bin = histogram.bins.iter().find(|bin| {
            below += u128::from(bin.1);
            below >= rank
        });
        match bin {
            Some(bin) => reading.set(name, bin.0, unit),
            None => {
                let note =
                    format!("{name} and above lie among the overflows; use a longer histogram");
                return reading.notes.push(note);
            }
        }
    }
}

/// Makes `histogram` the result of a test of latency, which is run for its worst case.
pub(super) fn attach(reading: &mut Reading, histogram: Histogram, min: f64) {
    describe(reading, "", "latency", &histogram);
    reading.set("overflows", histogram.overflows as f64, "count");
    conclude(reading, histogram.unit.as_deref(), min);
    reading.histogram = Some(histogram).filter(|it| it.samples() > 0);
}

/// Finishes a test of latency that has its `samples` and `latency_max`.
pub(super) fn conclude(reading: &mut Reading, unit: Option<&str>, min: f64) {
    reading.headline = Some("latency_max".to_owned());
    if reading.number("samples") == Some(0.0) {
        reading
            .metrics
            .retain(|name, _| !name.starts_with("latency_"));
        reading.failure = Some("it took no sample".to_owned());
        return;
    }
    reading.set("latency_min", min, unit.unwrap_or_default());
    if unit.is_none() {
        note_no_unit(reading);
    }
}

pub(super) fn note_no_unit(reading: &mut Reading) {
    reading.notes.push(NO_UNIT.to_owned());
}

/// Gives `unit`, one of `UNITS`, to a reading whose output states none, and says whether it did.
/// Samples that are known to be in another unit are refused.
pub fn assume_unit(reading: &mut Reading, unit: &str) -> Result<bool, Error> {
    if !UNITS.contains(&unit) {
        return Err(Error::NoSuchUnit(unit.to_owned()));
    }
    if !reading.notes.iter().any(|note| note == NO_UNIT) {
        let of_samples = reading
            .headline
            .as_ref()
            .filter(|_| reading.metrics.contains_key("samples"));
        return match of_samples.and_then(|name| reading.metrics.get(name)) {
            Some(metric) if metric.unit != unit => Err(Error::OtherUnit {
                found: metric.unit.clone(),
                given: unit.to_owned(),
            }),
            _ => Ok(false),
        };
    }
    reading.notes.retain(|note| note != NO_UNIT);
    for (name, metric) in &mut reading.metrics {
        if name.starts_with("latency_") || name.starts_with("value_") {
            metric.unit = unit.to_owned();
        }
    }
    if let Some(histogram) = &mut reading.histogram {
        histogram.unit = Some(unit.to_owned());
    }
    Ok(true)
}
