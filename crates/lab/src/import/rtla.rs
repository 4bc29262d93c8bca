//! `rtla timerlat hist`, `rtla osnoise hist` and `rtla timerlat top`.

use std::collections::{BTreeMap, BTreeSet};

use super::Fault;
use super::latency::{self, Tally, counts, total};
use super::scan::{self, labelled, number, words};
use crate::reading::Reading;

/// Each kind of column, and what comes before its metrics' names. osnoise has only the first.
const KINDS: [(&str, &str); 4] = [("CPU", ""), ("Thr", ""), ("IRQ", "irq_"), ("Usr", "user_")];

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let runs = scan::sections(text, |it| {
        it.starts_with("# RTLA ") && it.ends_with(" histogram")
    });
    let mut readings: Vec<_> = runs.into_iter().map(histogram).collect::<Result<_, _>>()?;
    // Each frame has the time so far, which goes back when another run starts.
    let frames = scan::sections(text, |it| it.contains("IRQ Timer Latency ("));
    let time = |frame: &str| {
        let parts = frame
            .split('|')
            .next()
            .unwrap_or_default()
            .split([' ', ':']);
        parts
            .filter_map(|it| it.parse::<u64>().ok())
            .collect::<Vec<_>>()
    };
    for run in frames.chunk_by(|a, b| time(a) < time(b)) {
        readings.push(top(run[run.len() - 1])?);
    }
    Ok(readings)
}

fn histogram(text: &str) -> Result<Reading, Fault> {
    let unit = labelled(text, "# Time unit is")
        .and_then(unit)
        .ok_or_else(|| Fault::lacks("the unit"))?;
    let columns = words(labelled(text, "Index").unwrap_or_default());
    let footer = |label: &str| {
        // A column without samples has a dash.
        let row = labelled(text, label)
            .map(|it| counts(&it.replace('-', "0")))
            .transpose()?;
        row.filter(|it| it.len() == columns.len() && !it.is_empty())
            .ok_or_else(|| Fault::lacks(&format!("the row {label}")))
    };
    let (overflows, samples) = (footer("over:")?, footer("count:")?);
    let (minima, maxima) = (footer("min:")?, footer("max:")?);
    let line = |label| {
        text.lines()
            .map(str::trim)
            .find(|it| it.starts_with(label))
            .unwrap_or_default()
    };
    if text.ends_with(line("max:")) && line("max:").len() < line("min:").len() {
        return Err(Fault::lacks("the row max:"));
    }
    let lines = text
        .lines()
        .take_while(|it| !it.trim_start().starts_with("over:"));
    let rows = lines
        .filter(|it| it.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        .map(|line| {
            counts(line)
                .ok()
                .filter(|it| it.len() == columns.len() + 1)
                .ok_or_else(|| Fault::line(line))
        });
    let rows: Vec<_> = rows.collect::<Result<_, _>>()?;

    let mut reading = Reading::default();
    let cpus: BTreeSet<_> = columns.iter().map(|it| it.split('-').nth(1)).collect();
    reading.set("cpus", cpus.len() as f64, "count");
    for (kind, prefix) in KINDS {
        let own: Vec<_> = (0..columns.len())
            .filter(|it| columns[*it].starts_with(kind) && samples[*it] > 0)
            .collect();
        let of = |row: &[u64]| own.iter().map(|it| row[*it]).collect::<Vec<_>>();
        let Some((min, max)) = of(&minima)
            .into_iter()
            .min()
            .zip(of(&maxima).into_iter().max())
        else {
            continue;
        };
        let mut tally = Tally::default();
        for row in &rows {
            tally.add(row[0], total(&of(&row[1..])));
        }
        let mut histogram = tally.histogram(Some(unit));
        (histogram.overflows, histogram.max) =
            (total(&of(&overflows)), histogram.max.max(max as f64));
        if histogram.samples() != total(&of(&samples)) {
            return Err(Fault::edited("its bins do not add up to its count"));
        }
        if prefix.is_empty() {
            latency::attach(&mut reading, histogram, min as f64);
        } else {
            latency::describe(&mut reading, prefix, "latency", &histogram);
            reading.set(format!("{prefix}latency_min"), min as f64, unit);
            // With --no-thread, there is nothing else.
            reading
                .headline
                .get_or_insert(format!("{prefix}latency_max"));
            reading.histogram.get_or_insert(histogram);
        }
    }
    reading.failure = reading
        .headline
        .is_none()
        .then(|| "it took no sample".to_owned());
    Ok(reading)
}

/// Rows of `CPU #COUNT | cur min avg max | cur min avg max`, for interrupts, threads and perhaps users.
fn top(frame: &str) -> Result<Reading, Fault> {
    let mut lines = frame.lines();
    let unit = lines
        .next()
        .and_then(unit)
        .ok_or_else(|| Fault::lacks("the unit"))?;
    let heading = lines.next().unwrap_or_default().trim_end();
    let (mut cpus, mut samples, mut ranges) = (0u32, 0.0, BTreeMap::new());
    for line in lines {
        let cells: Vec<_> = line.split('|').map(words).collect();
        let count = match cells[0][..] {
            [cpu, count] if number(cpu).is_some() => count.strip_prefix('#').and_then(number),
            _ => None,
        };
        let Some(count) = count else { continue };
        let is_cut = frame.ends_with(line) && line.len() < heading.len();
        if is_cut || cells.len() < 3 || cells[1..].iter().any(|it| it.len() != 4) {
            return Err(Fault::lacks("a CPU's row"));
        }
        (cpus, samples) = (cpus + 1, samples + count);
        for (prefix, cell) in ["irq_", "", "user_"].into_iter().zip(&cells[1..]) {
            if let Some((min, max)) = number(cell[1]).zip(number(cell[3])) {
                let range = ranges.entry(prefix).or_insert((min, max));
                *range = (min.min(range.0), max.max(range.1));
            }
        }
    }
    if cpus == 0 {
        return Err(Fault::lacks("the table"));
    }
    let mut reading = Reading::default();
    reading.set("cpus", f64::from(cpus), "count");
    reading.set("samples", samples, "count");
    for (prefix, (min, max)) in ranges {
        reading.set(format!("{prefix}latency_min"), min, unit);
        reading.set(format!("{prefix}latency_max"), max, unit);
    }
    reading.headline = Some("latency_max".to_owned());
    Ok(reading)
}

fn unit(line: &str) -> Option<&'static str> {
    ["us", "ns"]
        .into_iter()
        .find(|it| line.contains(&format!("({it})")))
}
