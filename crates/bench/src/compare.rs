//! The time and memory that `skvm lab compare` takes for two long runs of cyclictest.

use std::fmt::Write;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, io};

use crate::bench::Bench;
use crate::figures::{Figures, Target};

const THREADS: usize = 4;
/// For each thread.
const SAMPLES: u64 = 10_000_000;
const BINS: u64 = 400;

#[derive(Clone, Copy)]
pub enum Compare {
    Time,
    Memory,
}

impl Compare {
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "lab-compare-time",
            Self::Memory => "lab-compare-memory",
        }
    }

    pub fn work(self) -> &'static str {
        "`skvm lab compare --html`, two made-up histograms of 40 million samples"
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Time => "ms",
            Self::Memory => "MiB",
        }
    }

    pub fn target(self) -> Target {
        match self {
            Self::Time => Target::Under(1000.0, self.unit()),
            Self::Memory => Target::Under(100.0, self.unit()),
        }
    }

    /// The worst of its rounds.
    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let scratch = tempfile::tempdir()?;
        fs::write(scratch.path().join("a"), histogram(270))?;
        fs::write(scratch.path().join("b"), histogram(350))?;
        let mut compare = Command::new("time");
        compare
            .arg("--format=%M")
            .arg(std::path::absolute(&bench.skvm)?);
        compare.args(["lab", "compare", "a", "b", "--html", "page.html"]);
        compare.current_dir(&scratch).stdout(Stdio::null());
        let mut worst = 0_f64;
        for _ in 0..bench.options.rounds {
            bench.check_interrupt()?;
            let start = Instant::now();
            let mebibytes = peak_memory(&mut compare)?;
            worst = worst.max(match self {
                Self::Time => start.elapsed().as_secs_f64() * 1e3,
                Self::Memory => mebibytes,
            });
        }
        Ok(Figures::Cost {
            skvm: worst,
            peer: None,
        })
    }
}

/// As `cyclictest -h 400` prints it: a peak at 10 µs, and a tail that thins out up to `max`.
fn histogram(max: u64) -> String {
    let tail = |bin: u64| {
        if bin > 10 && bin <= max {
            1 + 1_000_000 / (bin - 10).pow(3)
        } else {
            0
        }
    };
    let peak = SAMPLES - (0..BINS).map(tail).sum::<u64>();
    let mut text = "# Histogram\n".to_owned();
    let mut line = |label: &str, value: u64| {
        let _ = writeln!(text, "{label}{}", format!(" {value:06}").repeat(THREADS));
    };
    for bin in 0..BINS {
        line(
            &format!("{bin:06}"),
            if bin == 10 { peak } else { tail(bin) },
        );
    }
    line("# Total:", SAMPLES);
    line("# Min Latencies:", 10);
    line("# Avg Latencies:", 10);
    line("# Max Latencies:", max);
    line("# Histogram Overflows:", 0);
    text
}

/// Runs `time`, and gives the most MiB that its program had resident. A child of our own would have our memory counted too.
fn peak_memory(time: &mut Command) -> io::Result<f64> {
    let output = time.output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    match said.lines().last().map(str::parse::<f64>) {
        Some(Ok(kibibytes)) if output.status.success() => Ok(kibibytes / 1024.0),
        _ => Err(io::Error::other(format!("skvm lab compare failed: {said}"))),
    }
}
