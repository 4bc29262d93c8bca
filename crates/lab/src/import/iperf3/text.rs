//! What iperf3 prints by default.

use crate::import::Fault;
use crate::import::scan::{self, labelled, number, rounded, words};
use crate::reading::Reading;

const ERROR: &str = "iperf3: error - ";

/// `[  5][TX-C]   0.00-1.00   sec   969 MBytes  8.10 Gbits/sec   10             sender`
struct Row<'a> {
    is_sum: bool,
    /// With `--bidir`, whether it goes from the server to the client.
    is_reverse: bool,
    rate: f64,
    /// The words after the rate.
    rest: Vec<&'a str>,
}

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut tests = scan::sections(text, |it| {
        it.starts_with("Connecting to host ") && it.contains(", port ")
    });
    if tests.is_empty() {
        tests = scan::sections(text, |it| {
            it.starts_with("Accepted connection from ") && it.contains(", port ")
        });
    }
    let is_total = |line| row(line).is_some_and(|it| it.rest.last() == Some(&"receiver"));
    if tests.is_empty() && (labelled(text, ERROR).is_some() || text.lines().any(is_total)) {
        tests.push(text);
    }
    tests.into_iter().map(run).collect()
}

fn run(text: &str) -> Result<Reading, Fault> {
    let text = text.split("\nServer output:").next().unwrap_or(text);
    let mut reading = Reading::default();
    let rows: Vec<_> = text.lines().filter_map(row).collect();
    let streams = text
        .lines()
        .filter(|it| it.contains("] local ") && it.contains(" connected to "))
        .count();
    let totals = |side| rows.iter().filter(move |it| it.rest.last() == Some(&side));
    let is_server = text.trim_start().starts_with("Accepted");
    // Only the receiver knows what arrived, but a server that sends has no word from it.
    let total = |side, is_reverse| {
        let rows: Vec<_> = totals(side)
            .filter(|it| it.is_reverse == is_reverse)
            .collect();
        rows.last()
            .copied()
            .filter(|last| last.is_sum || rows.len() == 1)
    };
    let listed = |side| totals(side).filter(|it| !it.is_sum).count();
    let is_whole = match is_server {
        true => listed("receiver") + listed("sender") >= streams,
        false => listed("receiver") >= streams,
    };
    let (sent, received) = (total("sender", false), total("receiver", false));
    // Early versions print one total of datagrams, and name no side.
    let unnamed = rows
        .last()
        .filter(|it| it.rest.contains(&"ms") && text.contains("iperf Done."));
    let main = received
        .or(sent.filter(|_| is_server))
        .filter(|_| is_whole)
        .or(unnamed);
    let reverse = total("receiver", true).or(total("sender", true).filter(|_| is_server));
    let stopped = labelled(text, ERROR).or(labelled(text, "iperf3: interrupt - "));
    reading.failure = stopped
        .filter(|_| !is_server || main.is_none())
        .map(str::to_owned);
    let Some(main) = main.filter(|_| reverse.is_some() == rows.iter().any(|it| it.is_reverse))
    else {
        return reading
            .failure
            .is_some()
            .then_some(reading)
            .ok_or_else(|| Fault::lacks("the receiver's total"));
    };
    reading.offer("throughput_sent", sent.map(|it| it.rate), "bit/s");
    reading.offer("throughput_reverse", reverse.map(|it| it.rate), "bit/s");
    if let [jitter, "ms", losses, ..] = main.rest[..] {
        let (lost, packets) = losses.split_once('/').unwrap_or_default();
        reading.set("protocol", "UDP", "");
        reading.set("throughput", sent.unwrap_or(main).rate, "bit/s");
        reading.offer("jitter", number(jitter), "ms");
        reading.offer("lost_packets", number(lost), "count");
        reading.offer("packets", number(packets), "count");
        let arrived = number(lost)
            .zip(number(packets))
            .map_or(1.0, |it| 1.0 - it.0 / it.1);
        reading.lead(
            "throughput_received",
            received.map_or(main.rate * arrived, |it| it.rate),
            "bit/s",
        );
    } else {
        reading.set("protocol", "TCP", "");
        reading.lead("throughput", main.rate, "bit/s");
        reading.offer(
            "retransmits",
            sent.and_then(|it| number(it.rest.first()?)),
            "count",
        );
    }
    Ok(reading)
}

fn row(line: &str) -> Option<Row<'_>> {
    let (tags, figures) = line.rsplit_once(']')?;
    let [_, "sec", _, _, rate, unit, ref rest @ ..] = words(figures)[..] else {
        return None;
    };
    let (prefix, base, bits) = match unit.strip_suffix("bits/sec") {
        Some(prefix) => (prefix, 1000f64, 1.0),
        None => (unit.strip_suffix("Bytes/sec")?, 1024.0, 8.0),
    };
    let (power, _) = (0..)
        .zip(["", "K", "M", "G", "T"])
        .find(|it| it.1 == prefix)?;
    Some(Row {
        is_sum: tags.contains("[SUM"),
        is_reverse: tags.ends_with("RX-C") || tags.ends_with("TX-S"),
        rate: rounded(number(rate)? * base.powi(power) * bits),
        rest: rest.to_vec(),
    })
}
