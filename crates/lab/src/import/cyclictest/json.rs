//! The file of `--json`.

use serde_json::Value as Json;

use crate::import::Fault;
use crate::import::latency::{self, Tally};
use crate::import::scan::{documents, field};
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let documents = documents(text, "file_version")?;
    // The other programs of rt-tests write the same header.
    let own = documents
        .iter()
        .filter(|it| it.get("resolution_in_ns").is_some());
    own.map(run).collect()
}

fn run(document: &Json) -> Result<Reading, Fault> {
    let unit = if field(document, "resolution_in_ns")? == 0.0 {
        "us"
    } else {
        "ns"
    };
    let threads = document["thread"].as_object();
    let threads = threads.ok_or_else(|| Fault::edited("its JSON has no threads"))?;
    let (mut tally, mut samples, mut sum) = (Tally::default(), 0u64, 0.0);
    let (mut min, mut max) = (f64::INFINITY, 0f64);
    for thread in threads.values() {
        let cycles = thread["cycles"].as_u64();
        let cycles = cycles.ok_or_else(|| Fault::edited("a thread has no count of cycles"))?;
        if cycles > 0 {
            samples = samples.saturating_add(cycles);
            sum += field(thread, "avg")? * cycles as f64;
            (min, max) = (
                min.min(field(thread, "min")?),
                max.max(field(thread, "max")?),
            );
        }
        tally.add_json(&thread["histogram"])?;
    }
    let mut histogram = tally.histogram(Some(unit));
    let in_bins = histogram.samples();
    let mut reading = Reading::default();
    reading.set("threads", threads.len() as f64, "count");
    reading.set("latency_avg", sum / samples as f64, unit);
    if in_bins == 0 {
        reading.set("samples", samples as f64, "count");
        reading.set("latency_max", max, unit);
        latency::conclude(&mut reading, Some(unit), min);
    } else {
        // It does not count its overflows.
        histogram.overflows = samples.saturating_sub(in_bins);
        histogram.max = histogram.max.max(max);
        histogram.limit = document["cmdline:"].as_str().and_then(limit);
        reading.set("samples_in_bins", in_bins as f64, "count");
        latency::attach(&mut reading, histogram, min);
    }
    if let Some(status) = document["return_code"].as_i64().filter(|it| *it != 0) {
        reading.failure = Some(format!("cyclictest ended with status {status}"));
    }
    Ok(reading)
}

/// The length of the histogram that a command line asks for.
fn limit(command: &str) -> Option<f64> {
    let options = [" --histogram", " --histofall", " -h", " -H"];
    let (_, rest) = options
        .iter()
        .find_map(|option| command.split_once(option))?;
    let length: u32 = rest
        .trim_start_matches(['=', ' '])
        .split(' ')
        .next()?
        .parse()
        .ok()?;
    Some(length.into())
}
