//! The histograms of `skvm lab probe`: a title, lines of nanoseconds and a count, and an end.

use super::Fault;
use super::latency::{self, Tally};
use crate::reading::Reading;

const TITLE: &str = "# skvm probe 1:";
const END: &str = "# end";

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let (mut readings, mut lines) = (Vec::new(), text.lines().map(str::trim));
    while lines.any(|line| line.starts_with(TITLE)) {
        let mut tally = Tally::default();
        loop {
            match lines.next().ok_or_else(|| Fault::lacks("its last line"))? {
                END => break,
                "" => {}
                line => match latency::counts(line)?[..] {
                    [value, count] => tally.add(value, count),
                    _ => return Err(Fault::line(line)),
                },
            }
        }
        let (histogram, mut reading) = (tally.histogram(Some("ns")), Reading::default());
        latency::describe(&mut reading, "", "time", &histogram);
        reading.headline = Some("time_p50".to_owned());
        match histogram.samples() {
            0 => reading.failure = Some("it took no sample".to_owned()),
            _ => reading.histogram = Some(histogram),
        }
        readings.push(reading);
    }
    Ok(readings)
}
