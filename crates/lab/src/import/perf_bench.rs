//! `perf bench`.

use super::Fault;
use super::scan::{self, number, words};
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let starts = |line: &str| {
        line.starts_with("# Running ") && line.contains('/') && line.contains(" benchmark")
    };
    scan::sections(text, starts).into_iter().map(run).collect()
}

fn run(text: &str) -> Result<Reading, Fault> {
    let mut reading = Reading::default();
    let benchmark = scan::word_after(text, "# Running ")
        .unwrap_or_default()
        .trim_matches('\'');
    let mut function = None;
    for line in text.lines() {
        let (name, figure, unit) = match words(line)[..] {
            ["#", "function" | "Routine", name, ..] => {
                function = Some(name.trim_matches('\''));
                continue;
            }
            ["Total", "time:", time, "[sec]"] => ("time", time, "s"),
            [time, "usecs/op"] => ("time_per_op", time, "us"),
            [rate, "ops/sec"] | ["Averaged", rate, "operations/sec", ..] => {
                ("ops_per_s", rate, "1/s")
            }
            [
                "Wokeup" | "Requeued",
                _,
                "of",
                _,
                "threads",
                "in",
                time,
                "ms",
                ..,
            ] => ("time", time, "ms"),
            [rate, unit] => {
                let power = (0..)
                    .zip(["bytes/sec", "KB/sec", "MB/sec", "GB/sec"])
                    .find(|it| it.1 == unit);
                if let Some(((power, _), rate)) = power.zip(number(rate)) {
                    let name = format!("throughput[{}]", function.take().unwrap_or("default"));
                    reading.set(&name, (rate * 1024f64.powi(power)).round(), "byte/s");
                    reading.headline.get_or_insert(name);
                }
                continue;
            }
            _ => continue,
        };
        // The time of one operation does not depend on how many were asked for.
        match number(figure) {
            Some(figure) if reading.headline.as_deref() != Some("time_per_op") => {
                reading.lead(name, figure, unit)
            }
            figure => reading.offer(name, figure, unit),
        }
    }
    let lacks_rate = text.contains("# Executed ") && reading.number("ops_per_s").is_none();
    if reading.headline.is_none() || lacks_rate || function.is_some() {
        return Err(Fault::lacks(&format!(
            "a time or a rate of {}",
            scan::quoted(benchmark)
        )));
    }
    reading.set("benchmark", benchmark, "");
    Ok(reading)
}
