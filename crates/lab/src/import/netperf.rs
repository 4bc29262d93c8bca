//! netperf: its classic tables, and the omni tests' CSV, keys and columns.

use std::collections::BTreeMap;

use super::Fault;
use super::scan::{fixed, number, rounded, words};
use crate::reading::Reading;

/// The omni tests' figures in microseconds: ours, the key of `-k`, and the heading of `-o`.
const LATENCIES: [(&str, &str, &str); 6] = [
    ("latency_min", "MIN_LATENCY", "Minimum Latency Microseconds"),
    ("latency_avg", "MEAN_LATENCY", "Mean Latency Microseconds"),
    (
        "latency_p50",
        "P50_LATENCY",
        "50th Percentile Latency Microseconds",
    ),
    (
        "latency_p90",
        "P90_LATENCY",
        "90th Percentile Latency Microseconds",
    ),
    (
        "latency_p99",
        "P99_LATENCY",
        "99th Percentile Latency Microseconds",
    ),
    ("latency_max", "MAX_LATENCY", "Maximum Latency Microseconds"),
];
/// That of `-o all` has a few thousand bytes.
const LONGEST_HEADING: usize = 16_384;
const NO_SERVER: &str = "establish control: are you sure there is a netserver";

/// A classic table: which figure of a row is the rate, and its unit.
#[derive(Clone, Copy)]
struct Table<'a> {
    place: usize,
    unit: &'a str,
    /// UDP has a row for what was sent, and then one for what arrived.
    two_rows: bool,
}

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let is_banner =
        |it: &str| (it.contains(" TEST from ") || it.contains(" TEST to ")) && !it.starts_with('#');
    let banners = text.lines().filter(|it| is_banner(it)).count();
    let (mut readings, mut table, mut sent) = (Vec::new(), None, None);
    let (mut heading, mut keys) = (String::new(), BTreeMap::new());
    // Without a column of units, a test's default unit is all that there is.
    let mut usual = "10^6bits/s";
    // Tests that run at once mix their lines, so a row goes by the last heading, not by its banner.
    for line in text.lines().map(str::trim) {
        let words = words(line);
        let key = line
            .split_once('=')
            .filter(|_| words.len() == 1 && banners > 0);
        if key.is_none_or(|(key, _)| keys.contains_key(key)) {
            readings.extend(omni(&std::mem::take(&mut keys), usual));
        }
        if let Some((key, value)) = key {
            keys.insert(key, value);
        } else if is_banner(line) {
            heading.clear();
            usual = if line.contains("RESPONSE") || line.contains("Response") {
                "Trans/s"
            } else {
                "10^6bits/s"
            };
        } else if line.starts_with(NO_SERVER) {
            readings.push(Reading {
                failure: Some("no netserver answered".to_owned()),
                ..Reading::default()
            });
        } else if let Some(found) = Table::of(&words) {
            table = Some(found);
        } else if let Some(table) =
            table.filter(|_| words.len() > 3 && words.iter().all(|it| number(it).is_some()))
        {
            let place = if sent.is_some() { 3 } else { table.place };
            let rate = words
                .get(place)
                .and_then(|it| fixed(it, 2))
                .ok_or_else(|| Fault::lacks("a rate"))?;
            if table.two_rows && sent.is_none() {
                sent = Some(rate);
            } else {
                let mut reading =
                    reading(rate, table.unit).ok_or_else(|| Fault::lacks("a unit"))?;
                reading.offer(
                    "throughput_sent",
                    sent.take().and_then(|it| bits(it, table.unit)),
                    "bit/s",
                );
                readings.push(reading);
            }
        } else if banners == 0 {
            continue;
        } else if let Some(found) = words
            .windows(2)
            .filter(|it| it[1].ends_with("/s"))
            .find_map(|it| reading(fixed(it[0], 2)?, it[1]))
        {
            readings.push(found);
        } else if !heading.is_empty() && line.split(',').any(|it| number(it).is_some()) {
            let (names, values) = (heading.trim().split(','), line.split(','));
            if names.clone().count() != values.clone().count() {
                return Err(Fault::lacks("a row of its CSV"));
            }
            readings.extend(omni(&names.map(str::trim).zip(values).collect(), usual));
            heading.clear();
        } else if line.contains(',')
            && heading.len() < LONGEST_HEADING
            && ["Throughput", "Latency", "Microseconds"]
                .iter()
                .any(|it| line.contains(it) || heading.contains(it))
        {
            // A terminal may have wrapped it.
            heading.extend([" ", line]);
        }
    }
    readings.extend(omni(&keys, usual));
    if readings.len() < banners || sent.is_some() {
        return Err(Fault::lacks("the result of a test"));
    }
    let rates: Vec<_> = readings
        .iter()
        .filter_map(|it| it.number("throughput"))
        .collect();
    let count = readings.len();
    if let Some(first) = readings.first_mut() {
        first.set("runs", count as f64, "count");
        first.offer(
            "throughput_sum",
            (rates.len() > 1).then(|| rounded(rates.iter().sum())),
            "bit/s",
        );
    }
    Ok(readings)
}

impl<'a> Table<'a> {
    /// By the heading's line of units.
    fn of(words: &[&'a str]) -> Option<Self> {
        let sizes = words
            .iter()
            .take_while(|it| it.eq_ignore_ascii_case("bytes"))
            .count();
        let (place, unit, two_rows) = match (sizes, &words[sizes..]) {
            (2, ["secs", "#", "#", unit, ..]) => (5, *unit, true),
            (3 | 4, ["secs.", "per", "sec", ..]) => (sizes + 1, "Trans/s", false),
            (3 | 4, ["secs.", unit, ..]) => (sizes + 1, *unit, false),
            _ => return None,
        };
        Some(Self {
            place,
            unit,
            two_rows,
        })
    }
}

fn omni(figures: &BTreeMap<&str, &str>, usual: &str) -> Option<Reading> {
    let figure = |key, heading| figures.get(key).or(figures.get(heading)).copied();
    let unit = figure("THROUGHPUT_UNITS", "Throughput Units");
    let mut found = match figure("THROUGHPUT", "Throughput") {
        Some(rate) => reading(fixed(rate, 2)?, unit.unwrap_or(usual))?,
        None => Reading::default(),
    };
    if unit.is_none() && found.headline.is_some() {
        found.notes.push(format!(
            "it has no THROUGHPUT_UNITS, so netperf's default, {usual}, is assumed"
        ));
    }
    if let Some(rate) =
        figure("TRANSACTION_RATE", "Transaction Rate Tran/s").and_then(|it| fixed(it, 3))
    {
        found.lead("transactions_per_s", rate, "1/s");
    }
    for (name, key, heading) in LATENCIES {
        // What it did not measure is -1.
        if let Some(time) = figure(key, heading)
            .and_then(number)
            .filter(|it| *it >= 0.0)
        {
            found.set(name, time, "us");
            found.headline.get_or_insert_with(|| name.to_owned());
        }
    }
    found.headline.is_some().then_some(found)
}

fn reading(rate: f64, unit: &str) -> Option<Reading> {
    let mut reading = Reading::default();
    match unit {
        "Trans/s" => reading.lead("transactions_per_s", rate, "1/s"),
        _ => reading.lead("throughput", bits(rate, unit)?, "bit/s"),
    }
    reading.failure = (rate <= 0.0).then(|| "no data arrived".to_owned());
    Some(reading)
}

fn bits(rate: f64, unit: &str) -> Option<f64> {
    // The tables with CPU use pad the unit, which parts it from its `/s`.
    let scale = match unit
        .strip_suffix("/sec")
        .or(unit.strip_suffix("/s"))
        .unwrap_or(unit)
    {
        "10^0bits" => 1.0,
        "10^3bits" => 1e3,
        "10^6bits" => 1e6,
        "10^9bits" => 1e9,
        "Bytes" => 8.0,
        "KBytes" => 8.0 * 1024.0,
        "MBytes" => 8.0 * 1024f64.powi(2),
        "GBytes" => 8.0 * 1024f64.powi(3),
        _ => return None,
    };
    Some(rounded(rate * scale))
}
