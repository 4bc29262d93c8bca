//! Reads what benchmarks print. A tool is recognised by its output, never by a file's name.

mod ab;
mod cyclictest;
mod file;
mod fio;
mod hackbench;
mod iperf3;
mod latency;
mod memaslap;
mod memtier;
mod mpstat;
mod netperf;
mod numbers;
mod openssl;
mod oslat;
mod perf_bench;
mod perf_stat;
mod perftest;
mod probe;
mod requests;
mod rtla;
mod scan;
mod sysbench;
mod wrk;

pub use self::file::{File, Stored};
pub use self::latency::{UNITS, assume_unit};
use crate::reading::{Reading, Value};

/// The largest input, in bytes.
pub const MAX_BYTES: usize = 64 << 20;
/// The most runs in one input.
pub const MAX_RUNS: usize = 10_000;
/// The most metrics in one run.
pub const MAX_METRICS: usize = 10_000;

/// The metrics of a tool's first run in an input that speak of all its runs there.
pub const TOTALS: [&str; 2] = ["runs", "throughput_sum"];

/// Why an input was refused. Each message reads on from the input's name and a colon.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// It holds nothing.
    #[error("it is empty; check that the tool ran, and save its standard error too")]
    Empty,
    /// It is over `MAX_BYTES`.
    #[error("it is larger than {} MiB; split it into its runs, or save a histogram and not each sample", MAX_BYTES >> 20)]
    TooLarge,
    /// It is over `MAX_RUNS` or `MAX_METRICS`.
    #[error("it holds more than {0} {1}; split it")]
    TooMany(usize, &'static str),
    /// It is an archive, or other bytes that are not text.
    #[error("it is not text; if it is compressed or an archive, unpack it first")]
    Binary,
    /// No format claims it.
    #[error("it is not the output of a tool that skvm knows; give the whole output of one of: {}", FORMATS.join(", "))]
    Unknown,
    /// There is no format of this name.
    #[error("there is no format {:?}; choose one of: {}", .0, FORMATS.join(", "))]
    NoSuchFormat(String),
    /// The format that was asked for finds nothing of its own.
    #[error("it holds no result of {0}; check that the tool ran, and that the format is right")]
    NoResult(&'static str),
    /// Its end, or a part of it, is missing.
    #[error("this {0} output is cut short: {1}; save all of it, or run the tool again to its end")]
    Cut(&'static str, String),
    /// It is not as the tool writes it.
    #[error("this {0} output cannot be read: {1}")]
    Bad(&'static str, String),
    /// The unit that was given is none of `UNITS`.
    #[error("there is no unit {:?}; choose one of: {}", .0, UNITS.join(", "))]
    NoSuchUnit(String),
    /// The unit that was given is not the one that the input shows.
    #[error("its values are in {found}, not in {given}; leave the unit out")]
    OtherUnit {
        /// By the input.
        found: String,
        /// By the user.
        given: String,
    },
}

/// What a format's reader found wrong.
enum Fault {
    /// What is missing.
    Cut(String),
    /// The cause, and then the cure.
    Bad(String),
}

impl Fault {
    /// `part` should be there, and is not, or not whole.
    fn lacks(part: &str) -> Self {
        Self::Cut(format!("{part} is missing or incomplete"))
    }

    /// The output is not as the tool writes it.
    fn edited(cause: impl std::fmt::Display) -> Self {
        Self::Bad(format!("{cause}; use the output as the tool wrote it"))
    }

    /// `line` is not as the tool writes it.
    fn line(line: &str) -> Self {
        Self::edited(format!("the line {} is damaged", scan::quoted(line)))
    }
}

impl Reading {
    /// Sets a metric, and makes it the headline.
    fn lead(&mut self, name: &str, value: f64, unit: &str) {
        self.set(name, value, unit);
        self.headline = Some(name.to_owned());
    }

    /// Sets a metric that not every version of a tool prints.
    fn offer(&mut self, name: impl Into<String>, value: Option<f64>, unit: &str) {
        if let Some(value) = value {
            self.set(name, value, unit);
        }
    }
}

/// A format's reader gives no reading for a text that holds nothing of its own.
type Reader = fn(&str) -> Result<Vec<Reading>, Fault>;

macro_rules! formats {
    ($($name:literal => $reader:path,)+) => {
        /// The names that `read_as` takes, and that a reading has as its `tool`.
        pub const FORMATS: &[&str] = &[$($name),+];
        const READERS: &[Reader] = &[$($reader),+];
    };
}

formats! {
    "ab" => ab::read,
    "cyclictest" => cyclictest::read,
    "fio" => fio::read,
    "hackbench" => hackbench::read,
    "iperf3" => iperf3::read,
    "memaslap" => memaslap::read,
    "memtier" => memtier::read,
    "mpstat" => mpstat::read,
    "netperf" => netperf::read,
    "openssl" => openssl::read,
    "oslat" => oslat::read,
    "perf-bench" => perf_bench::read,
    "perf-stat" => perf_stat::read,
    "perftest" => perftest::read,
    "rtla" => rtla::read,
    "sysbench" => sysbench::read,
    "wrk" => wrk::read,
    "skvm-probe" => probe::read,
    "numbers" => numbers::read,
}

/// Every run in `bytes`, of whichever tools. One run that cannot be read refuses them all.
pub fn read(bytes: &[u8]) -> Result<Vec<Reading>, Error> {
    let text = text_of(bytes)?;
    let mut readings = Vec::new();
    for (format, reader) in FORMATS.iter().zip(READERS) {
        // A tool's output may have lines that are only a number.
        if *format != "numbers" || readings.is_empty() {
            readings.extend(apply(format, *reader, &text)?);
        }
    }
    match readings.is_empty() {
        true => Err(Error::Unknown),
        false => Ok(readings),
    }
}

/// The runs of one of `FORMATS` in `bytes`; at least one.
pub fn read_as(format: &str, bytes: &[u8]) -> Result<Vec<Reading>, Error> {
    let (format, reader) = (FORMATS.iter().zip(READERS))
        .find(|(name, _)| name.eq_ignore_ascii_case(format))
        .ok_or_else(|| Error::NoSuchFormat(format.to_owned()))?;
    let readings = apply(format, *reader, &text_of(bytes)?)?;
    match readings.is_empty() {
        true => Err(Error::NoResult(format)),
        false => Ok(readings),
    }
}

fn text_of(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let text = skvm_host::text::tidy(bytes);
    // A serial console leaves a few zero bytes in a log, but not in its first line.
    if text.lines().next().is_some_and(|line| line.contains('\0')) {
        return Err(Error::Binary);
    }
    let text = scan::plain(&text);
    match text.trim().is_empty() {
        true => Err(Error::Empty),
        false => Ok(text),
    }
}

fn apply(format: &'static str, reader: Reader, text: &str) -> Result<Vec<Reading>, Error> {
    let mut readings = reader(text).map_err(|fault| match fault {
        Fault::Cut(what) => Error::Cut(format, what),
        Fault::Bad(why) => Error::Bad(format, why),
    })?;
    if readings.len() > MAX_RUNS {
        return Err(Error::TooMany(MAX_RUNS, "runs"));
    }
    for reading in &mut readings {
        if reading.metrics.len() > MAX_METRICS {
            return Err(Error::TooMany(MAX_METRICS, "metrics in one run"));
        }
        reading.tool = format.to_owned();
        // A mean of nothing, or a rate over no time.
        (reading.metrics).retain(|_, it| !matches!(it.value, Value::Number(n) if !n.is_finite()));
        (reading.headline).take_if(|name| !reading.metrics.contains_key(name));
    }
    if let [_, _, ..] = readings[..] {
        let count = readings.len() as f64;
        readings[0].set("runs", count, "count");
    }
    Ok(readings)
}
