//! ApacheBench.

use super::scan::{self, labelled, number, number_after, words};
use super::{Fault, requests};
use crate::reading::Reading;

/// How the lines start with which it gives up.
const ABORTS: [&str; 4] = [
    "apr_socket_",
    "apr_pollset_",
    "apr_sockaddr_",
    "Test aborted",
];

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let is_banner = |line: &str| line.starts_with("This is ApacheBench");
    let parts = scan::sections(text, |line| {
        is_banner(line) || line.starts_with("Server Software:")
    });
    let mut readings = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        if !is_banner(part.trim_start()) {
            readings.push(run(part)?);
        } else if let Some(line) = part
            .lines()
            .find_map(|line| ABORTS.iter().find_map(|it| line.get(line.find(it)?..)))
        {
            readings.push(Reading {
                failure: Some(line.to_owned()),
                ..Reading::default()
            });
        } else if parts
            .get(index + 1)
            .is_none_or(|next| is_banner(next.trim_start()))
        {
            return Err(Fault::lacks("the result of a run"));
        }
    }
    let count = readings.len();
    if let Some(first) = readings.first_mut() {
        first.set("runs", count as f64, "count");
    }
    Ok(readings)
}

fn run(text: &str) -> Result<Reading, Fault> {
    let figure = |label: &str| number(labelled(text, label)?.split(' ').next()?);
    let needed = |label: &str| {
        figure(label)
            .ok_or_else(|| Fault::lacks(&format!("the line {}", label.trim_end_matches(':'))))
    };
    let count = needed("Complete requests:")?;
    let mut reading = Reading::default();
    reading.lead("requests_per_s", needed("Requests per second:")?, "1/s");
    reading.set("requests", count, "count");
    reading.set("latency_avg", needed("Time per request:")?, "ms");
    reading.set(
        "throughput",
        (needed("Transfer rate:")? * 1024.0 * 8.0).round(),
        "bit/s",
    );

    // `-d` leaves the percentiles out, as does a single request.
    let table = text
        .split_once("\nPercentage of the requests")
        .map(|it| it.1);
    let is_whole = match table {
        Some(table) => table.contains("(longest request)"),
        None => {
            labelled(text, "Total:").is_some() && !text.trim_end().ends_with(char::is_alphabetic)
        }
    };
    if !is_whole {
        return Err(Fault::lacks("the table of times"));
    }
    for line in table.unwrap_or_default().lines() {
        match words(line)[..] {
            ["100%", time, ..] => {
                reading.offer("latency_max", number(time), "ms");
                break;
            }
            [share, time] if share.ends_with('%') => {
                reading.offer(
                    format!("latency_p{}", share.trim_end_matches('%')),
                    number(time),
                    "ms",
                );
            }
            _ => {}
        }
    }

    let non_2xx = figure("Non-2xx responses:").unwrap_or(0.0);
    let errors = needed("Failed requests:")? + non_2xx + figure("Write errors:").unwrap_or(0.0);
    // It calls a page failed if it is not as long as the first, as dynamic pages are not.
    let other_length = number_after(text, ", Length:").unwrap_or(0.0);
    requests::judge(&mut reading, errors - other_length, count);
    if other_length > 0.0 {
        reading.notes.push(format!(
            "{other_length} answers were not as long as the first; ab -l accepts that"
        ));
    }
    reading.set("errors", errors, "count");
    reading.set("non_2xx", non_2xx, "count");
    Ok(reading)
}
