//! hackbench, of rt-tests and of the Linux Test Project.

use super::Fault;
use super::scan::{self, fixed, labelled};
use crate::reading::Reading;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let starts = |line: &str| {
        line.starts_with("Running in ") && line.contains(" mode with ") && line.contains(" groups")
            || line.starts_with("Running with ") && line.contains("*40 (== ")
    };
    scan::sections(text, starts).into_iter().map(run).collect()
}

fn run(text: &str) -> Result<Reading, Fault> {
    let mut reading = Reading::default();
    // It may print a time even after it has killed its workers.
    let stopped = ["(error: ", "caught, longjmp", "sending SIGTERM"];
    let failure = text
        .lines()
        .find(|line| stopped.iter().any(|it| line.contains(it)));
    reading.failure = failure.map(|it| it.trim().to_owned());
    match labelled(text, "Time:").and_then(|it| fixed(it, 3)) {
        Some(seconds) => reading.lead("time", seconds, "s"),
        None if failure.is_some() => {}
        None => return Err(Fault::lacks("the line Time")),
    }
    Ok(reading)
}
