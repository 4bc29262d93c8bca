//! memtier_benchmark, as a table or as JSON.

use serde_json::Value as Json;

use super::Fault;
use super::scan::{self, documents, field, fixed, number, words};
use crate::reading::Reading;

/// The table of one run, and that of the mean of `--run-count` runs.
const TITLES: [&str; 2] = ["ALL STATS", "AGGREGATED AVERAGE RESULTS"];
const RATES: [(&str, &str); 3] = [
    ("Ops/sec", "ops_per_s"),
    ("Hits/sec", "hits_per_s"),
    ("Misses/sec", "misses_per_s"),
];

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut readings = Vec::new();
    if text.contains("\"Ops/sec\"") {
        // It writes the mean of nothing as C does, which is not JSON.
        let text = text.replace(": -nan", ": null").replace(": nan", ": null");
        for document in documents(&text, "Ops/sec")? {
            let tables = document.as_object().into_iter().flatten();
            for (_, table) in tables.filter(|it| is_title(it.0)) {
                readings.push(json(&table["Totals"])?);
            }
        }
    }
    if readings.is_empty() {
        if text.rfind("BEST RUN RESULTS") > text.rfind(TITLES[1]) {
            return Err(Fault::lacks("the mean of its runs"));
        }
        readings = scan::sections(text, is_title)
            .into_iter()
            .map(table)
            .collect::<Result<_, _>>()?;
    }
    // It counts a request that the server refused like any other.
    let refusal = text
        .lines()
        .find_map(|it| it.split_once("handle error response: "));
    for reading in &mut readings {
        if let Some((_, answer)) = refusal {
            reading.failure = Some(format!("the server answered {}", scan::quoted(answer)));
        } else if reading.number("ops_per_s") == Some(0.0) {
            reading.failure = Some("no request was answered".to_owned());
        } else if reading.number("hits_per_s") == Some(0.0)
            && reading.number("misses_per_s") > Some(0.0)
        {
            reading.notes.push("every get missed".to_owned());
        }
    }
    Ok(readings)
}

fn is_title(line: &str) -> bool {
    TITLES.iter().any(|title| line.starts_with(title))
}

fn table(text: &str) -> Result<Reading, Fault> {
    let heading = scan::labelled(text, "Type ").unwrap_or_default();
    let heading = heading.replace("Avg. Latency", "Latency");
    // `p50 Latency` is one column.
    let mut columns = words(&heading);
    columns.dedup_by(|word, before| *word == "Latency" && before.starts_with('p'));
    let totals = words(scan::labelled(text, "Totals ").unwrap_or_default());
    if totals.len() != columns.len() || totals.last().and_then(|it| fixed(it, 2)).is_none() {
        return Err(Fault::lacks("the row Totals"));
    }
    let mut reading = Reading::default();
    for (column, figure) in columns.into_iter().zip(totals) {
        add(&mut reading, column, number(figure));
    }
    Ok(reading)
}

fn json(totals: &Json) -> Result<Reading, Fault> {
    field(totals, "Ops/sec")?;
    let mut reading = Reading::default();
    let figures = [totals, &totals["Percentile Latencies"]]
        .into_iter()
        .filter_map(Json::as_object);
    for (key, figure) in figures.flatten() {
        add(&mut reading, key, figure.as_f64());
    }
    if let Some(errors) = totals["Connection Errors"].as_f64() {
        super::requests::judge(&mut reading, errors, field(totals, "Count")? + errors);
    }
    Ok(reading)
}

fn add(reading: &mut Reading, column: &str, figure: Option<f64>) {
    reading.headline = Some("ops_per_s".to_owned());
    if let Some((_, name)) = RATES.iter().find(|it| it.0 == column) {
        reading.offer(*name, figure, "1/s");
    } else if let Some(share) = column.strip_prefix('p').and_then(number) {
        reading.offer(format!("latency_p{share}"), figure, "ms");
    } else if column == "Latency" || column == "Average Latency" {
        reading.offer("latency_avg", figure, "ms");
    } else if column == "Max Latency" {
        reading.offer("latency_max", figure, "ms");
    } else if column == "KB/sec" {
        reading.offer(
            "throughput",
            figure.map(|it| (it * 1024.0 * 8.0).round()),
            "bit/s",
        );
    }
}
