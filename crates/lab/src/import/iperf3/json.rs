//! `--json` and `--json-stream`.

use serde_json::{Value as Json, json};

use crate::import::Fault;
use crate::import::scan::{documents, field};
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut tests = Vec::new();
    for mut document in documents(text, "connected")? {
        let data = document.get_mut("data").map(Json::take).unwrap_or_default();
        match (document["event"].as_str(), tests.last_mut()) {
            (Some("start"), _) => tests.push(json!({"start": data, "intervals": []})),
            (Some("interval"), Some(test)) => {
                if let Some(intervals) = test["intervals"].as_array_mut() {
                    intervals.push(data);
                }
            }
            (Some(part @ ("end" | "error")), Some(test)) => test[part] = data,
            _ if document["start"].get("connected").is_some() => tests.push(document),
            _ => {}
        }
    }
    tests.iter().map(run).collect()
}

fn run(test: &Json) -> Result<Reading, Fault> {
    let (end, error) = (&test["end"], test["error"].as_str());
    if !end.is_object() && error.is_none() {
        return Err(Fault::lacks("the end of the test"));
    }
    let mut reading = Reading::default();
    let protocol = test["start"]["test_start"]["protocol"].as_str();
    if let Some(protocol) = protocol {
        reading.set("protocol", protocol, "");
    }
    let rate = |sum: &str| end[sum]["bits_per_second"].as_f64();
    let is_udp = protocol == Some("UDP");
    let stated = rate(if is_udp { "sum" } else { "sum_received" });
    for sum in ["sum", "sum_received"].iter().filter_map(|it| end.get(it)) {
        field(sum, "bits_per_second")?;
    }
    let mut throughput = stated;
    // A server has no total if it was the sender, or if the client left early.
    if stated.is_none_or(|it| it == 0.0) || error.is_some() {
        throughput = from_intervals(test);
        reading.offer("throughput_end_sum", stated, "bit/s");
        reading.offer("throughput_from_intervals", throughput, "bit/s");
    }
    if let Some(throughput) = throughput {
        reading.lead("throughput", throughput, "bit/s");
    }
    reading.offer(
        "throughput_sent",
        rate("sum_sent").filter(|it| *it > 0.0),
        "bit/s",
    );
    reading.offer(
        "throughput_reverse",
        rate("sum_received_bidir_reverse"),
        "bit/s",
    );
    reading.offer(
        "retransmits",
        end["sum_sent"]["retransmits"].as_f64(),
        "count",
    );
    if is_udp {
        datagrams(test, &mut reading);
    }
    if let Some(error) = error {
        reading.set("error", error, "");
        // A test without a time limit always ends so for the server.
        match error.contains("the client has terminated") && throughput.is_some() {
            true => reading.notes.push(format!(
                "{error}, so the throughput is that of the intervals"
            )),
            false => reading.failure = Some(error.to_owned()),
        }
    }
    Ok(reading)
}

fn datagrams(test: &Json, reading: &mut Reading) {
    let sum = |key: &str| test["end"]["sum"][key].as_f64();
    reading.offer("jitter", sum("jitter_ms"), "ms");
    reading.offer("lost_packets", sum("lost_packets"), "count");
    reading.offer("packets", sum("packets"), "count");
    // The sum is what was sent, whatever became of it. Intervals are what this side saw.
    let is_sender = test["start"].get("accepted_connection").is_none()
        == (test["start"]["test_start"]["reverse"] != 1);
    let arrived = || match (is_sender, reading.number("throughput_from_intervals")) {
        (false, Some(seen)) => Some(seen),
        _ => Some(reading.number("throughput")? * (1.0 - sum("lost_packets")? / sum("packets")?)),
    };
    let stated = test["end"]["sum_received"]["bits_per_second"].as_f64();
    if let Some(received) = stated.filter(|it| *it > 0.0).or_else(arrived) {
        reading.lead("throughput_received", received, "bit/s");
    }
}

fn from_intervals(test: &Json) -> Option<f64> {
    let sums = test["intervals"].as_array()?.iter().map(|it| &it["sum"]);
    let counted = sums.filter(|it| it["omitted"] != true);
    let total = |key: &str| {
        counted
            .clone()
            .filter_map(|it| it[key].as_f64())
            .sum::<f64>()
    };
    Some((total("bytes") * 8.0 / total("seconds")).round()).filter(|it| it.is_finite())
}
