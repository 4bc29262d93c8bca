//! `--output-format=json` and `json+`.

use serde_json::Value as Json;

use super::{DIRECTIONS, Flow, Job};
use crate::import::Fault;
use crate::import::scan::{documents, field, number, rounded};
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let mut documents = documents(text, "fio version")?;
    documents.retain(|it| it.get("fio version").is_some());
    let last = |index: usize| {
        documents
            .get(index + 1)
            .is_none_or(|next| !continues(&documents[index], next))
    };
    let runs = (0..documents.len()).filter(|index| last(*index));
    runs.map(|index| run(&documents[index])).collect()
}

/// `--status-interval` prints a run's totals so far, again and again.
fn continues(earlier: &Json, later: &Json) -> bool {
    let times = |it: &Json| {
        it["timestamp"]
            .as_f64()
            .zip(it["jobs"][0]["elapsed"].as_f64())
    };
    let ios =
        |it: &Json| DIRECTIONS.map(|direction| it["jobs"][0][direction]["total_ios"].as_u64());
    times(earlier).zip(times(later)).is_some_and(|(a, b)| {
        let same_start = ((b.0 - a.0) - (b.1 - a.1)).abs() <= 1.0;
        let unfinished = earlier["jobs"][0]["eta"].as_f64() > Some(0.0);
        same_start && (unfinished || b.1 > a.1) && ios(later) >= ios(earlier)
    })
}

fn run(document: &Json) -> Result<Reading, Fault> {
    let jobs = document["jobs"]
        .as_array()
        .or(document["client_stats"].as_array());
    let jobs = jobs.ok_or_else(|| Fault::edited("its JSON has no jobs"))?;
    let jobs: Vec<_> = jobs.iter().map(job).collect::<Result<_, _>>()?;
    Ok(super::reading(document["fio version"].as_str(), &jobs))
}

fn job(entry: &Json) -> Result<Job, Fault> {
    let mut job = Job {
        name: entry["jobname"].as_str().unwrap_or_default().to_owned(),
        group: entry["groupid"].as_u64().unwrap_or(0),
        error: entry["error"].as_i64().unwrap_or(0).unsigned_abs(),
        ..Job::default()
    };
    for (direction, place) in DIRECTIONS.iter().zip(&mut job.flows) {
        if let Some(entry) = entry.get(direction) {
            *place = flow(entry)?;
        }
    }
    Ok(job)
}

fn flow(entry: &Json) -> Result<Flow, Fault> {
    // Before version 3, times were in microseconds.
    let (times, scale) = entry
        .get("clat_ns")
        .map_or((&entry["clat"], 1.0), |it| (it, 1e-3));
    let time = |it: &Json| Some(rounded(it.as_f64()? * scale));
    let percentiles = times["percentile"].as_object().into_iter().flatten();
    Ok(Flow {
        iops: field(entry, "iops")?,
        bytes_per_s: field(entry, "bw_bytes")
            .or_else(|_| field(entry, "bw").map(|it| it * 1024.0))?,
        mean: time(&times["mean"]),
        max: time(&times["max"]),
        percentiles: percentiles
            .filter_map(|(share, it)| number(share).zip(time(it)))
            .collect(),
    })
}
