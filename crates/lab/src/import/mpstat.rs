//! mpstat, as text in any locale or as JSON: the mean of its rows for all CPUs.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::Fault;
use super::scan::{self, documents, number, rounded, words};
use crate::reading::Reading;

#[derive(Default)]
struct Sums {
    intervals: u32,
    shares: BTreeMap<String, f64>,
}

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let documents = documents(text, "cpu-load")?;
    let hosts = documents
        .iter()
        .filter_map(|it| it["sysstat"]["hosts"].as_array());
    let mut readings: Vec<_> = hosts.flatten().map(json).collect::<Result<_, _>>()?;
    if text.lines().any(|line| heading(&words(line)).is_some()) {
        let mut runs = scan::sections(text, |line| {
            line.starts_with("Linux ") && line.ends_with(" CPU)")
        });
        if runs.is_empty() {
            runs.push(text);
        }
        // iostat and pidstat start with the same line.
        let last = runs.len() - 1;
        for (index, run) in runs.into_iter().enumerate() {
            if run.contains("%idle") && run.contains("CPU ")
                || index == last && run.trim().lines().count() == 1
            {
                readings.push(table(run)?);
            }
        }
    }
    Ok(readings)
}

/// The columns of a table of CPU use.
fn heading<'a>(words: &[&'a str]) -> Option<Vec<&'a str>> {
    let columns = &words[words.iter().position(|it| *it == "CPU")? + 1..];
    (columns.contains(&"%idle") && columns.contains(&"%sys")).then(|| columns.to_vec())
}

fn table(text: &str) -> Result<Reading, Fault> {
    let (mut sums, mut columns, mut has_row) = (Sums::default(), None, true);
    for line in text.lines() {
        let words = words(line);
        // The tables of interrupts and of nodes have rows for all, too.
        if words.contains(&"CPU") || words.contains(&"NODE") {
            columns = heading(&words);
            has_row = columns.is_none();
        }
        let all = words.iter().position(|it| *it == "all");
        let Some((columns, all)) = columns.as_ref().zip(all) else {
            continue;
        };
        let figures = &words[all + 1..];
        let places = |word: Option<&&str>| word.map(|it| it.split(['.', ',']).nth(1).map(str::len));
        let shares: Option<Vec<_>> = figures.iter().map(|it| number(it)).collect();
        let shares = shares.filter(|it| {
            it.len() == columns.len() && places(figures.first()) == places(figures.last())
        });
        let shares = shares.ok_or_else(|| Fault::lacks("a row for all CPUs"))?;
        has_row = true;
        // The last rows have a word for the average, in some language, and no time.
        if words[..all]
            .iter()
            .any(|it| it.contains(|c: char| c.is_ascii_digit()))
        {
            sums.add(
                columns
                    .iter()
                    .zip(shares)
                    .filter_map(|(name, it)| Some((name.strip_prefix('%')?, it))),
            );
        }
    }
    // A row that is cut off, in any of the tables, means that later intervals are missing.
    let mut rows = text.lines().rev().map(words).filter(|it| !it.is_empty());
    if !text.ends_with('\n')
        && let Some(last) = rows
            .next()
            .filter(|it| it[0].starts_with(|c: char| c.is_ascii_digit()))
        && rows.next().is_some_and(|before| before.len() != last.len())
    {
        return Err(Fault::lacks("the end of its last row"));
    }
    if !has_row && sums.intervals > 0 {
        return Err(Fault::lacks("the last row for all CPUs"));
    }
    let banner = text
        .lines()
        .next()
        .and_then(|it| it.trim().strip_suffix(" CPU)"));
    sums.reading(banner.and_then(|it| number(it.rsplit('(').next()?)))
}

fn json(host: &Json) -> Result<Reading, Fault> {
    let mut sums = Sums::default();
    let intervals = host["statistics"].as_array().into_iter().flatten();
    let rows = intervals
        .filter_map(|it| it["cpu-load"].as_array())
        .flatten();
    for row in rows
        .filter(|it| it["cpu"] == "all" || it["cpu"] == "-1")
        .filter_map(Json::as_object)
    {
        sums.add(
            row.iter()
                .filter_map(|(name, it)| Some((name.as_str(), it.as_f64()?))),
        );
    }
    sums.reading(host["number-of-cpus"].as_f64())
}

impl Sums {
    fn add<'a>(&mut self, row: impl Iterator<Item = (&'a str, f64)>) {
        self.intervals += 1;
        for (name, share) in row {
            let name = if name == "user" { "usr" } else { name };
            *self.shares.entry(name.to_owned()).or_default() += share;
        }
    }

    fn reading(self, cpus: Option<f64>) -> Result<Reading, Fault> {
        let idle = self
            .shares
            .get("idle")
            .ok_or_else(|| Fault::lacks("a row for all CPUs, which -P ALL gives,"))?;
        let intervals = f64::from(self.intervals);
        let mut reading = Reading::default();
        reading.offer("cpus", cpus, "count");
        reading.set("intervals", intervals, "count");
        reading.lead(
            "busy_mean",
            ((100.0 - idle / intervals) * 1e9).round() / 1e9,
            "%",
        );
        for (name, sum) in &self.shares {
            reading.set(format!("{name}_mean"), rounded(sum / intervals), "%");
        }
        Ok(reading)
    }
}
