//! oslat, as text or as JSON.

use serde_json::Value as Json;

use super::Fault;
use super::latency::{self, Tally, counts, total};
use super::scan::{self, documents, field, labelled, number};
use crate::reading::Reading;

/// Bins may be narrower than a microsecond, so they are tallied in thousandths.
const SCALE: f64 = 1e3;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let documents = documents(text, "file_version")?;
    let own = documents
        .iter()
        .filter(|it| it["thread"]["0"].get("freq").is_some());
    let readings: Vec<_> = own.map(json).collect::<Result<_, _>>()?;
    if !readings.is_empty() || !(text.contains(" (us):") || text.contains("oslat V ")) {
        return Ok(readings);
    }
    let starts = |line: &str| {
        let cores = line.strip_prefix("Core:").or(line.strip_prefix("core_i:"));
        cores.is_some_and(|it| counts(it).is_ok())
    };
    let runs = scan::sections(text, starts);
    if text.matches("Pre-heat for ").count() > runs.len() {
        return Err(Fault::lacks("the histogram"));
    }
    runs.into_iter().map(table).collect()
}

fn table(text: &str) -> Result<Reading, Fault> {
    let threads = text
        .lines()
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .count()
        - 1;
    let figures = |label: &str| {
        let figures = labelled(text, label)?
            .strip_suffix("(us)")?
            .split_whitespace();
        figures
            .map(number)
            .collect::<Option<Vec<_>>>()
            .filter(|it| it.len() == threads)
    };
    let maxima = figures("Maximum:")
        .or(figures("maxlat:"))
        .ok_or_else(|| Fault::lacks("the line of maxima"))?;
    let mut tally = Tally::default();
    for line in text
        .lines()
        .take_while(|it| !it.contains("Maximum:") && !it.contains("maxlat:"))
    {
        let Some((bin, row)) = line.split_once(" (us):") else {
            continue;
        };
        let row = counts(row.split('(').next().unwrap_or_default())?;
        let bin = number(bin).and_then(|it| format!("{:.0}", it * SCALE).parse().ok());
        tally.add(
            bin.filter(|_| row.len() == threads)
                .ok_or_else(|| Fault::line(line))?,
            total(&row),
        );
    }
    let min = figures("Minimum:").and_then(|it| it.into_iter().reduce(f64::min));
    Ok(reading(tally, SCALE, min, &maxima))
}

fn json(document: &Json) -> Result<Reading, Fault> {
    let (mut tally, mut maxima, mut min) = (Tally::default(), Vec::new(), f64::INFINITY);
    for thread in document["thread"]
        .as_object()
        .into_iter()
        .flat_map(|it| it.values())
    {
        tally.add_json(&thread["histogram"])?;
        maxima.push(field(thread, "max")?);
        min = min.min(field(thread, "min")?);
    }
    Ok(reading(tally, 1.0, Some(min), &maxima))
}

fn reading(tally: Tally, scale: f64, min: Option<f64>, maxima: &[f64]) -> Reading {
    let mut histogram = tally.histogram(Some("us"));
    for bin in &mut histogram.bins {
        bin.0 /= scale;
    }
    let min = min.or(histogram.bins.first().map(|it| it.0)).unwrap_or(0.0);
    histogram.max = maxima.iter().copied().fold(0.0, f64::max);
    // The last bin has its own samples and all beyond it, so none of them has a known value.
    if let Some((limit, count)) = histogram.bins.pop_if(|last| last.0 < histogram.max) {
        (histogram.limit, histogram.overflows) = (Some(limit), count);
    }
    let mut reading = Reading::default();
    reading.set("threads", maxima.len() as f64, "count");
    latency::attach(&mut reading, histogram, min);
    reading
}
