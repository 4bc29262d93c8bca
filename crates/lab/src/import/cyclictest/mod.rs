//! cyclictest: histograms, JSON, summaries, live output, and `-v`.
//!
//! Only its JSON states whether it counted microseconds or, with `-N`, nanoseconds.

mod histogram;
mod json;
mod live;

use super::latency::{self, Tally};
use super::{Fault, scan};
use crate::reading::Reading;

/// No CPU takes a timer's interrupt and wakes a thread in fewer nanoseconds.
const FASTEST_WAKE_NS: f64 = 100.0;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let documents = json::read(text)?;
    // `--json=/dev/stdout` has the same run as text too.
    if !documents.is_empty() {
        return Ok(documents);
    }
    let (mut readings, mut frames, mut samples) =
        (Vec::new(), live::Frames::default(), Samples::default());
    let (mut commanded, mut started) = (None, false);
    let mut lines = text.lines().map(str::trim);
    while let Some(line) = lines.next() {
        if line == "# Histogram" {
            // The frames and samples before it were of the same run.
            let shown = std::mem::take(&mut frames).unit();
            samples = Samples::default();
            readings.push(histogram::read(&mut lines, shown.or(commanded))?);
            started = false;
        } else if let Some(thread) = live::Thread::of(line) {
            if thread.as_ref().is_some_and(|it| frames.is_over_before(it)) {
                readings.extend(frames.finish(commanded)?);
            }
            frames.add(thread);
            started = false;
        } else if line.starts_with("# /dev/cpu_dma_latency set to")
            || unit_of_command(line).is_some()
        {
            readings.extend(frames.finish(commanded)?);
            readings.extend(samples.finish(commanded));
            commanded = unit_of_command(line).or(commanded);
            started |= line.starts_with("# /dev");
        } else if line.starts_with("Thread ") && line.contains(" Interval: ") {
            samples.announced = true;
        } else if samples.announced && samples.add(line) {
            started = false;
        }
    }
    if !samples.threads.is_empty()
        && !text.ends_with('\n')
        && text.lines().last().is_some_and(Samples::is_cut)
    {
        return Err(Fault::lacks("its last sample"));
    }
    readings.extend(frames.finish(commanded)?);
    readings.extend(samples.finish(commanded));
    // The other programs of rt-tests start with the same line.
    match started && (!readings.is_empty() || text.trim().lines().count() == 1) {
        true => Err(Fault::lacks("the result")),
        false => Ok(readings),
    }
}

/// The unit that a command line, saved above its output, asks for.
fn unit_of_command(line: &str) -> Option<&'static str> {
    let (_, arguments) = line.split_once("cyclictest -")?;
    let arguments = format!("-{arguments}");
    let asks = |word: &str| match word.strip_prefix("--") {
        Some(long) => long.starts_with("ns"),
        // Only options without a value can come before it in one word.
        None => (word.strip_prefix('-')).is_some_and(|it| {
            it.trim_start_matches(|c| "mnqrsSuvxMRU".contains(c))
                .starts_with('N')
        }),
    };
    Some(if scan::words(&arguments).into_iter().any(asks) {
        "ns"
    } else {
        "us"
    })
}

/// The unit that the output shows, or else that its smallest latency allows.
fn unit(shown: Option<&'static str>, min: f64) -> Option<&'static str> {
    shown.or((min < FASTEST_WAKE_NS).then_some("us"))
}

/// The lines of `-v`, each `THREAD:CYCLE:LATENCY`.
#[derive(Default)]
struct Samples {
    announced: bool,
    threads: std::collections::BTreeSet<u64>,
    tally: Tally,
}

impl Samples {
    fn add(&mut self, line: &str) -> bool {
        let mut fields = line.split(':').map(|it| it.trim().parse::<u64>().ok());
        let (Some(Some(thread)), Some(Some(_)), Some(Some(latency))) =
            (fields.next(), fields.next(), fields.next())
        else {
            return false;
        };
        self.threads.insert(thread);
        self.tally.add(latency, 1);
        true
    }

    /// Each of a line's fields is eight wide.
    fn is_cut(line: &str) -> bool {
        line.starts_with("    ") && line.len() < 26
    }

    fn finish(&mut self, shown: Option<&'static str>) -> Option<Reading> {
        if self.threads.is_empty() {
            return None;
        }
        let Self { threads, tally, .. } = std::mem::take(self);
        let mut histogram = tally.histogram(None);
        let min = histogram.bins.first()?.0;
        histogram.unit = unit(shown, min).map(str::to_owned);
        let mut reading = Reading::default();
        reading.set("threads", threads.len() as f64, "count");
        latency::attach(&mut reading, histogram, min);
        Some(reading)
    }
}
