//! The line for each thread: once with `-q`, and otherwise in frame after frame.

use std::collections::BTreeMap;

use crate::import::{Fault, latency};
use crate::reading::Reading;

/// `T: 0 ( 3651) P:80 I:200 C: 173333 Min:      5 Act:    7 Avg:    9 Max:     271`
pub struct Thread {
    index: u64,
    id: u64,
    cycles: u64,
    min: u64,
    mean: u64,
    max: u64,
    unit: Option<&'static str>,
}

impl Thread {
    /// Nothing for some other line, and `Some(None)` for a thread's line that is not whole.
    pub fn of(line: &str) -> Option<Option<Self>> {
        let (index, rest) = line.strip_prefix("T:")?.split_once('(')?;
        let index = index.trim().parse().ok()?;
        Some(Self::whole(index, rest))
    }

    fn whole(index: u64, line: &str) -> Option<Self> {
        // A figure, and its width with the padding.
        let field = |label: &str| {
            let rest = line.split_once(label)?.1;
            let digits = rest.split_whitespace().next()?;
            Some((
                digits.parse::<u64>().ok()?,
                rest.len() - rest.trim_start().len() + digits.len(),
            ))
        };
        let (min, last, mean, max) = (
            field("Min:")?,
            field("Act:")?,
            field("Avg:")?,
            field("Max:")?,
        );
        // Unless the padding was lost, as in a web page, it shows a cut, and the unit: `-N` widens
        // two fields from five to eight.
        let padded = min.1 == 7 && min.0 < 100_000;
        if padded && max.1 < 8 {
            return None;
        }
        let unit = match (last, mean) {
            _ if !padded => None,
            ((_, ..8), _) | (_, (_, ..8)) => Some("us"),
            ((..10_000_000, 8), _) | (_, (..10_000_000, 8)) => Some("ns"),
            _ => None,
        };
        Some(Self {
            index,
            id: line.split_once(')')?.0.trim().parse().ok()?,
            cycles: field(" C:")?.0,
            min: min.0,
            mean: mean.0,
            max: max.0,
            unit,
        })
    }
}

/// The last line of each thread of one run.
#[derive(Default)]
pub struct Frames {
    threads: BTreeMap<u64, Thread>,
    /// Whether the very last line was not whole. Earlier ones may have been drawn over.
    cut: bool,
}

impl Frames {
    /// Whether `next` belongs to another run.
    pub fn is_over_before(&self, next: &Thread) -> bool {
        self.threads.get(&next.index).is_some_and(|last| {
            last.cycles > 0
                && (last.id != next.id || last.cycles > next.cycles || last.max > next.max)
        })
    }

    pub fn add(&mut self, thread: Option<Thread>) {
        self.cut = thread.is_none();
        self.threads.extend(thread.map(|it| (it.index, it)));
    }

    /// The unit that the layout shows.
    pub fn unit(&self) -> Option<&'static str> {
        self.threads.values().find_map(|it| it.unit)
    }

    /// The run so far, if there is one. What is added later is another.
    pub fn finish(&mut self, commanded: Option<&'static str>) -> Result<Option<Reading>, Fault> {
        let run = std::mem::take(self);
        if run.cut {
            return Err(Fault::lacks("the last thread's line"));
        } else if run.threads.is_empty() {
            return Ok(None);
        }
        // A thread that has not run yet shows a minimum of a million.
        let active = || run.threads.values().filter(|it| it.cycles > 0);
        let min = active().map(|it| it.min).min().unwrap_or(0) as f64;
        let max = active().map(|it| it.max).max().unwrap_or(0) as f64;
        let samples = active().fold(0.0, |sum, it| sum + it.cycles as f64);
        let sum: f64 = active().map(|it| it.cycles as f64 * it.mean as f64).sum();
        let unit = super::unit(run.unit().or(commanded), min);
        let mut reading = Reading::default();
        reading.set("threads", run.threads.len() as f64, "count");
        reading.set("samples", samples, "count");
        reading.set("latency_max", max, unit.unwrap_or_default());
        reading.set("latency_avg", sum / samples, unit.unwrap_or_default());
        latency::conclude(&mut reading, unit, min);
        Ok(Some(reading))
    }
}
