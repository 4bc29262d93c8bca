//! `skvm lab compare`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use skvm_display::plot::PlotFile;
use skvm_display::text::printable;
use skvm_lab::compare::{self, Comparison, Gate, Side};
use skvm_lab::stats::shift::Settings;

use super::Options;
use crate::failure::Failure;
use crate::output;

/// Compare two files, runs, cases or campaigns
///
/// Latencies are compared quantile by quantile, from p10 to p99.99, with their maxima. Other metrics
/// are compared by their ratio. Each difference has a confidence interval.
///
/// A and B are each a tool's output, a file with one number a line, or a folder of such files that
/// are repeats; these need no database. Or they are stored: a campaign's number or name, one of its
/// variants as CAMPAIGN@VARIANT, case:N or run:N. The cases of two campaigns are matched.
#[derive(Args)]
pub struct Command {
    /// The baseline
    a: PathBuf,
    /// What is compared with it
    b: PathBuf,
    /// Exit with 1 if B is worse by more than this, or if a run failed or is missing
    ///
    /// 5% is about each case's own metric. Name another as in read_iops=5%, p99.9=10% or max=20%. A
    /// change that has an interval must also be clear. Write +5% to fail on a rise, or -5% on a fall.
    #[arg(long, value_name = "[FIGURE=]PERCENT", allow_hyphen_values = true)]
    fail_on: Vec<Gate>,
    /// The unit of samples that state none: one for both sides, or A's and B's as in ns,us
    ///
    /// Each is ns, us, ms or s. `same` says that both sides have one unit, whatever it is.
    #[arg(long, value_parser = units)]
    unit: Option<Units>,
    /// The chance that all intervals hold, in percent
    #[arg(long, value_name = "PERCENT", default_value = "95", value_parser = confidence)]
    confidence: f64,
    /// The bootstrap's seed
    #[arg(long, value_name = "N", default_value_t = Settings::default().seed)]
    seed: u64,
    /// Draw the comparison, as .svg or .png
    #[arg(long, value_name = "FILE", value_parser = PlotFile::parse)]
    plot: Vec<PlotFile>,
    /// Write one self-contained page with the tables and plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone)]
enum Units {
    Same,
    Both(String),
    Each([String; 2]),
}

fn units(words: &str) -> Result<Units, String> {
    let unit = |word: &str| {
        let word = word.trim().to_lowercase().replace(['µ', 'μ'], "u");
        (skvm_lab::import::UNITS
            .contains(&word.as_str())
            .then_some(word))
        .ok_or("give ns, us, ms or s; two of them, as in ns,us; or same")
    };
    Ok(match words.split_once(',') {
        Some((a, b)) => Units::Each([unit(a)?, unit(b)?]),
        None if words.eq_ignore_ascii_case("same") => Units::Same,
        None => Units::Both(unit(words)?),
    })
}

fn confidence(words: &str) -> Result<f64, &'static str> {
    match words.trim_end_matches('%').parse::<f64>() {
        Ok(percent @ 50.0..=99.9) => Ok(percent / 100.0),
        _ => Err("give a percentage from 50 to 99.9"),
    }
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        if let Some(page) = self.html.as_ref().and_then(|it| it.canonicalize().ok())
            && [&self.a, &self.b, &options.db]
                .iter()
                .any(|it| it.canonicalize().is_ok_and(|it| it == page))
        {
            return Err(Failure::usage(
                "--html names a file that is being read; name another",
            ));
        }
        let [mut a, mut b] = [side(&self.a, options)?, side(&self.b, options)?];
        for (at, side) in [&mut a, &mut b].into_iter().enumerate() {
            match &self.unit {
                Some(Units::Both(unit)) => side.assume_unit(unit, false)?,
                Some(Units::Each(units)) => side.assume_unit(&units[at], true)?,
                Some(Units::Same) | None => {}
            }
        }
        let wanted = compare::Options {
            settings: Settings {
                confidence: self.confidence,
                seed: self.seed,
                ..Settings::default()
            },
            gates: self.fail_on,
            is_one_unit: matches!(self.unit, Some(Units::Same)),
        };
        let comparison = Comparison::of(a, b, &wanted)?;
        match options.json {
            true => output::print_json(&comparison)?,
            false => output::print(&comparison)?,
        }
        for file in &self.plot {
            comparison.figure().save(file)?;
        }
        if let Some(path) = &self.html {
            fs::write(path, comparison.html().map_err(Failure::failed)?).map_err(|error| {
                Failure::failed(format!("cannot write {}: {error}", path.display()))
            })?;
        }
        match comparison.gate {
            Some(ruling) if !ruling.passed => Err(Failure::found()),
            _ => Ok(()),
        }
    }
}

/// A file wins over a campaign of its name.
fn side(name: &Path, options: &Options) -> Result<Side, Failure> {
    if !matches!(name.try_exists(), Ok(false)) {
        return Ok(Side::file(name)?);
    }
    let words = name.to_string_lossy();
    let no_file = format!("there is no file {}", printable(&words));
    if !options.db.exists() {
        return Err(Failure::usage(format!(
            "{no_file}, and no database {} to look it up in; check the name, or pass --db",
            options.db.display()
        )));
    }
    Side::stored(&options.open()?, &words).map_err(|error| match error {
        compare::Error::Store(unknown @ skvm_lab::store::Error::Unknown(..)) => {
            Failure::usage(format!("{no_file}, and {unknown}"))
        }
        other => other.into(),
    })
}

impl From<compare::Error> for Failure {
    fn from(error: compare::Error) -> Self {
        match error {
            compare::Error::Store(error) => error.into(),
            _ => Self::usage(error),
        }
    }
}
