//! sysbench: its tests of databases, CPUs, memory, files, threads and mutexes.

use super::Fault;
use super::scan::{self, labelled, number, number_after, rounded, suffixed, words};
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut runs = scan::sections(text, |it| {
        it.starts_with("Running the test with following options")
    });
    if runs.is_empty() {
        runs = scan::sections(text, |it| it == "SQL statistics:" || it == "CPU speed:");
    }
    runs.into_iter().map(run).collect()
}

fn run(text: &str) -> Result<Reading, Fault> {
    let mut reading = Reading {
        failure: labelled(text, "FATAL:").map(str::to_owned),
        ..Reading::default()
    };
    let figure = |label| Some(suffixed(labelled(text, label)?.split(' ').next()?)?.0);
    let totals =
        figure("total number of events:").zip(figure("total time:").or(figure("time elapsed:")));
    let Some((events, seconds)) = totals.filter(|_| text.contains("Threads fairness")) else {
        return reading
            .failure
            .is_some()
            .then_some(reading)
            .ok_or_else(|| Fault::lacks("the table of statistics"));
    };
    // `transactions:   1500   (149.87 per sec.)`
    let rate = |label| number_after(labelled(text, label)?, "(");
    let stated = figure("events per second:")
        .or(figure("events/s (eps):"))
        .or(rate("Total operations:"));
    reading.lead(
        "events_per_s",
        stated.unwrap_or((events / seconds * 100.0).round() / 100.0),
        "1/s",
    );
    reading.set("events", events, "count");
    reading.set("time", seconds, "s");
    if let Some(transactions) = rate("transactions:") {
        reading.lead("transactions_per_s", transactions, "1/s");
    }
    reading.offer("queries_per_s", rate("queries:"), "1/s");
    reading.offer("read_iops", figure("reads/s:"), "IOPS");
    reading.offer("write_iops", figure("writes/s:"), "IOPS");
    let bytes = |mebibytes: Option<f64>| Some((mebibytes? * 1024.0 * 1024.0).round());
    reading.offer(
        "throughput",
        bytes(number_after(text, "B transferred (")),
        "byte/s",
    );
    reading.offer("read_throughput", bytes(figure("read, MiB/s:")), "byte/s");
    reading.offer(
        "write_throughput",
        bytes(figure("written, MiB/s:")),
        "byte/s",
    );
    latencies(text, &mut reading);

    // It starts a transaction again after a deadlock, and counts only those that end well.
    let ignored = figure("ignored errors:").or(figure("deadlocks:"));
    reading.offer("errors", ignored, "count");
    match ignored.unwrap_or(0.0) {
        _ if events == 0.0 => {
            reading.failure = reading.failure.or(Some("no event was finished".to_owned()))
        }
        errors if errors > events => {
            reading.failure = Some(format!(
                "{errors} transactions failed, and {events} did not"
            ))
        }
        errors if errors > 0.0 => reading
            .notes
            .push(format!("{errors} transactions were started again")),
        _ => {}
    }
    Ok(reading)
}

fn latencies(text: &str, reading: &mut Reading) {
    for line in text.lines() {
        let (name, time) = match words(line)[..] {
            [name @ ("min:" | "avg:" | "max:"), time] => {
                (name.trim_end_matches(':').to_owned(), time)
            }
            [share, "percentile:", time] | ["approx.", share, "percentile:", time] => {
                let Some(share) = number(share.trim_end_matches("th")) else {
                    continue;
                };
                (format!("p{share}"), time)
            }
            _ => continue,
        };
        // Before version 1, each had its own unit.
        let time =
            suffixed(time).map(|(it, unit)| if unit == "s" { rounded(it * 1e3) } else { it });
        reading.offer(format!("latency_{name}"), time, "ms");
    }
}
