//! libmemcached's memaslap, which Debian calls memcaslap.

use super::scan::{self, labelled, number, number_after};
use super::{Fault, requests};
use crate::reading::Reading;

const FAULTS: [&str; 4] = [
    "verify_failed:",
    "unexpired_unget:",
    "packet_drop:",
    "udp_timeout:",
];

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut runs = scan::sections(text, |line| line.starts_with("threads count:"));
    if runs.is_empty() {
        runs = scan::sections(text, |line| line.starts_with("cmd_get:"));
        runs.retain(|it| it.contains("written_bytes:"));
    }
    runs.into_iter().map(run).collect()
}

fn run(text: &str) -> Result<Reading, Fault> {
    let last = labelled(text, "Run time:").filter(|it| it.contains("Net_rate:"));
    let totals = last.and_then(|it| number_after(it, "Ops:").zip(number_after(it, "TPS:")));
    let (count, rate) = totals.ok_or_else(|| Fault::lacks("the line Run time"))?;
    let figure = |text, label| labelled(text, label).and_then(number);
    let mut reading = Reading::default();
    reading.lead("ops_per_s", rate, "1/s");
    reading.set("ops", count, "count");
    for (name, label) in [
        ("gets", "cmd_get:"),
        ("sets", "cmd_set:"),
        ("get_misses", "get_misses:"),
    ] {
        reading.offer(name, figure(text, label), "count");
    }
    let bytes = figure(text, "written_bytes:").zip(figure(text, "read_bytes:"));
    reading.offer(
        "throughput",
        bytes.map(|it| ((it.0 + it.1) * 8.0 * rate / count).round()),
        "bit/s",
    );
    if let Some((_, times)) = text.rsplit_once("Total Statistics (") {
        for (name, label) in [
            ("latency_min", "Min:"),
            ("latency_avg", "Avg:"),
            ("latency_max", "Max:"),
        ] {
            reading.offer(name, figure(times, label), "us");
        }
    }
    // It prints each refusal, and then counts the request as done.
    let refusals = text
        .lines()
        .filter(|it| it.starts_with('<') && it.contains("ERROR"))
        .count();
    let faults = FAULTS.iter().filter_map(|label| figure(text, label));
    requests::judge(
        &mut reading,
        faults.fold(refusals as f64, |sum, it| sum + it),
        count,
    );
    Ok(reading)
}
