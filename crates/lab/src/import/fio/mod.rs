//! fio. The jobs of one group ran together, and are added up; groups ran one after another.

mod json;
mod normal;

use std::collections::BTreeMap;

use super::Fault;
use super::scan::rounded;
use crate::reading::Reading;

/// The last is all of the others, with `unified_rw_reporting`.
const DIRECTIONS: [&str; 4] = ["read", "write", "trim", "mixed"];
const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];
/// The job that adds up those of all servers.
const ALL_CLIENTS: &str = "All clients";

#[derive(Default)]
struct Job {
    name: String,
    group: u64,
    error: u64,
    flows: [Flow; DIRECTIONS.len()],
}

/// A job's requests in one direction. Latencies are until completion, in microseconds.
#[derive(Default)]
struct Flow {
    iops: f64,
    bytes_per_s: f64,
    mean: Option<f64>,
    max: Option<f64>,
    percentiles: Vec<(f64, f64)>,
}

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    // fio can print one run in several forms at once.
    let mut readings = json::read(text)?;
    if readings.is_empty() {
        readings = normal::read(text)?;
    }
    if readings.is_empty() && text.lines().any(|it| it.get(1..6) == Some(";fio-")) {
        return Err(Fault::Bad(
            "its terse form does not tell jobs from repeats; run fio with --output-format=json"
                .to_owned(),
        ));
    }
    Ok(readings)
}

fn reading(version: Option<&str>, jobs: &[Job]) -> Reading {
    let (sums, jobs): (Vec<_>, Vec<_>) = jobs.iter().partition(|it| it.name == ALL_CLIENTS);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for job in &jobs {
        groups.entry(job.group).or_default().push(*job);
    }
    // That sum takes no notice of groups.
    if let Some(sum) = sums.last().filter(|_| groups.len() <= 1) {
        groups = [(0, vec![*sum])].into();
    }
    let mut reading = Reading::default();
    if let Some(version) = version {
        reading.set("version", version, "");
    }
    reading.set("jobs", jobs.len() as f64, "count");
    for (number, group) in &groups {
        let mut part = match groups.len() {
            1 => String::new(),
            _ => format!("[{}]", group[0].name),
        };
        if reading.metrics.contains_key(&format!("iops{part}")) {
            part = format!("[{} {number}]", group[0].name);
        }
        add_group(&mut reading, group, &part);
    }
    let idle = || {
        (reading.metrics.keys().filter(|it| it.starts_with("iops")))
            .all(|it| reading.number(it) == Some(0.0))
    };
    reading.failure = match jobs.iter().find(|it| it.error != 0) {
        Some(job) => Some(format!(
            "the job {} ended with error {}",
            job.name, job.error
        )),
        None => idle().then(|| "no job did any I/O".to_owned()),
    };
    reading
}

fn add_group(reading: &mut Reading, jobs: &[&Job], part: &str) {
    let mut totals = Vec::new();
    for (index, direction) in DIRECTIONS.iter().enumerate() {
        let flows = jobs.iter().map(|job| &job.flows[index]);
        let flows: Vec<_> = flows
            .filter(|it| it.iops > 0.0 || it.bytes_per_s > 0.0)
            .collect();
        let sum = |of: fn(&Flow) -> f64| rounded(flows.iter().fold(0.0, |sum, it| sum + of(it)));
        let (iops, bytes_per_s) = (sum(|it| it.iops), sum(|it| it.bytes_per_s));
        if flows.is_empty() && index > 1 {
            continue;
        }
        if *direction == "mixed" {
            totals.clear();
        }
        totals.push((iops, bytes_per_s));
        let name = |metric: &str| format!("{direction}_{metric}{part}");
        reading.set(name("iops"), iops, "IOPS");
        reading.set(name("throughput"), bytes_per_s, "byte/s");
        let weighted: Option<f64> = flows.iter().map(|it| Some(it.mean? * it.iops)).sum();
        reading.offer(
            name("latency_avg"),
            weighted.map(|it| rounded(it / iops)),
            "us",
        );
        reading.offer(
            name("latency_max"),
            flows.iter().filter_map(|it| it.max).reduce(f64::max),
            "us",
        );
        // The percentiles of several jobs cannot be combined.
        if let [flow] = flows[..] {
            for (share, time) in flow
                .percentiles
                .iter()
                .filter(|it| PERCENTILES.contains(&it.0))
            {
                reading.set(name(&format!("latency_p{share}")), *time, "us");
            }
        }
    }
    reading.set(
        format!("iops{part}"),
        rounded(totals.iter().map(|it| it.0).sum()),
        "IOPS",
    );
    reading.set(
        format!("throughput{part}"),
        totals.iter().map(|it| it.1).sum::<f64>(),
        "byte/s",
    );
    reading.headline.get_or_insert(format!("iops{part}"));
}
