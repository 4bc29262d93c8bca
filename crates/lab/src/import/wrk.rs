//! wrk and wrk2.

use super::scan::{self, labelled, number, number_after, rounded, suffixed, words};
use super::{Fault, requests};
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let starts = |line: &str| line.starts_with("Running ") && line.contains(" test @ ");
    let mut runs = scan::sections(text, starts);
    if runs.is_empty() {
        runs = scan::sections(text, |line| line.starts_with("Thread Stats "));
    }
    let mut readings = runs.into_iter().map(run).collect::<Result<Vec<_>, _>>()?;
    let refusals = text
        .lines()
        .filter(|it| it.starts_with("unable to connect to "));
    readings.extend(refusals.map(|line| Reading {
        failure: Some(line.trim().to_owned()),
        ..Reading::default()
    }));
    Ok(readings)
}

fn run(text: &str) -> Result<Reading, Fault> {
    let transfer = labelled(text, "Transfer/sec:").and_then(size);
    let transfer = transfer.ok_or_else(|| Fault::lacks("the line Transfer/sec"))?;
    let rate = labelled(text, "Requests/sec:").and_then(number);
    let rate = rate.ok_or_else(|| Fault::lacks("the line Requests/sec"))?;
    let totals = text.lines().find_map(|line| match words(line)[..] {
        [count, "requests", "in", _, read, "read"] => Some((number(count)?, size(read)?)),
        _ => None,
    });
    let (count, read) = totals.ok_or_else(|| Fault::lacks("the count of requests"))?;

    let mut reading = Reading::default();
    reading.lead("requests_per_s", rate, "1/s");
    reading.set("requests", count, "count");
    // Sizes have as few as three digits, so take the one with more. The duration is as coarse,
    // but the count and the rate give it well.
    let bytes_per_s = match read.0 > transfer.0 && rate > read.0 {
        true => read.0 * read.1 * rate / count,
        false => transfer.0 * transfer.1,
    };
    reading.set("throughput", (bytes_per_s * 8.0).round(), "bit/s");
    latencies(text, &mut reading);

    let non_2xx = match labelled(text, "Non-2xx or 3xx responses:") {
        Some(count) => number(count).ok_or_else(|| Fault::line(count))?,
        None => 0.0,
    };
    let sockets = match labelled(text, "Socket errors:") {
        Some(line) => (["connect", "read", "write", "timeout"].iter())
            .map(|kind| number_after(line, kind))
            .sum::<Option<f64>>()
            .ok_or_else(|| Fault::line(line))?,
        None => 0.0,
    };
    reading.set("non_2xx", non_2xx, "count");
    reading.set("socket_errors", sockets, "count");
    requests::judge(&mut reading, non_2xx + sockets, count + sockets);
    Ok(reading)
}

fn latencies(text: &str, reading: &mut Reading) {
    // wrk2 may go on to latencies that ignore the time spent waiting to send.
    let lines = text
        .lines()
        .take_while(|it| !it.contains("Uncorrected Latency") && !it.contains("requests in"));
    for line in lines {
        let found = match words(line)[..] {
            ["Latency", mean, _, max, _] => vec![("avg".to_owned(), mean), ("max".to_owned(), max)],
            [share, time] => (share.strip_suffix('%').and_then(number).into_iter())
                .filter(|share| *share < 100.0)
                .map(|share| (format!("p{share}"), time))
                .collect(),
            _ => continue,
        };
        for (name, time) in found {
            reading.offer(format!("latency_{name}"), milliseconds(time), "ms");
        }
    }
}

fn milliseconds(word: &str) -> Option<f64> {
    let (value, unit) = suffixed(word)?;
    let units = [
        ("us", 1e-3),
        ("ms", 1.0),
        ("s", 1e3),
        ("m", 6e4),
        ("h", 3.6e6),
    ];
    Some(rounded(value * units.iter().find(|it| it.0 == unit)?.1))
}

/// The digits of a size, and the bytes in its unit.
fn size(word: &str) -> Option<(f64, f64)> {
    let (value, unit) = suffixed(word)?;
    let (power, _) = (0..)
        .zip(["B", "KB", "MB", "GB", "TB", "PB"])
        .find(|it| it.1 == unit)?;
    Some((value, 1024f64.powi(power)))
}
