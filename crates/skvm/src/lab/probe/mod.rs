//! `skvm lab probe`: the small programs that the plan `mitigation-cost` runs on its hosts.

mod io;
mod kernel;
mod speculation;

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::fmt::Write;
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};

use self::speculation::Feature;
use crate::failure::Failure;
use crate::output;

/// The share of the time that passes before samples count.
const WARM_UP: f64 = 0.1;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(Subcommand)]
pub enum Command {
    /// Time a system call that does nothing; each sample is the mean of 100
    SystemCall(Length),
    /// Time a switch between two processes on one CPU, with its pipe's write and read
    ContextSwitch(Length),
    /// Time a cached read of 4 KiB through a daemon of its own
    Disk(Served),
    /// Time a frame from one NIC to another through a daemon of its own
    Net(Served),
    /// Run a program with one kind of speculation off
    Protect {
        feature: Feature,
        #[arg(last = true, required = true)]
        program: Vec<OsString>,
    },
    /// Confirm that this process runs with that kind off
    Protected { feature: Feature },
}

#[derive(Args, Clone, Copy)]
pub struct Length {
    /// How long to measure
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    seconds: u32,
}

#[derive(Args, Clone, Copy)]
pub struct Served {
    #[command(flatten)]
    length: Length,
    /// The daemon's I/O cores
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=1))]
    io_cores: u8,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let histogram = match self {
            Self::SystemCall(length) => kernel::system_call(length),
            Self::ContextSwitch(length) => kernel::context_switch(length),
            Self::Disk(served) => io::disk(served),
            Self::Net(served) => io::net(served),
            Self::Protect { feature, program } => return feature.protect(&program),
            Self::Protected { feature } => return feature.confirm(),
        };
        output::print(histogram.map_err(Failure::failed)?)
    }
}

impl Length {
    /// Times `work`, which does `what` so many `times`, again and again. Gives the histogram.
    fn measure(self, what: &str, times: u32, mut work: impl FnMut() -> Outcome) -> Outcome<String> {
        let length = Duration::from_secs(self.seconds.into());
        let from = Instant::now() + length.mul_f64(WARM_UP);
        let mut counts = BTreeMap::<_, u64>::new();
        loop {
            let start = Instant::now();
            work()?;
            let time = start.elapsed() / times;
            if start >= from {
                *counts.entry(three_digits(time.as_nanos())).or_default() += 1;
            }
            if start >= from + length {
                break;
            }
        }
        let mut text = format!("# skvm probe 1: {what}. Nanoseconds, and how often\n");
        for (value, count) in counts {
            writeln!(text, "{value} {count}")?;
        }
        Ok(text + "# end")
    }
}

fn three_digits(value: u128) -> u128 {
    let step = 10_u128.pow(value.checked_ilog10().unwrap_or(0).saturating_sub(2));
    (value + step / 2) / step * step
}

/// Ends with the status by which a plan's step says that its case cannot run here.
fn skip(why: impl std::fmt::Display) -> ! {
    output::tell(why);
    std::process::exit(77)
}
