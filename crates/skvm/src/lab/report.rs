//! `skvm lab report`.

use std::path::PathBuf;

use clap::Args;
use skvm_lab::analysis::{self, Analysis};
use skvm_lab::report;
use skvm_lab::verdict::Verdict;

use super::Options;
use crate::failure::Failure;
use crate::output;
use crate::plot::PlotFile;

/// Show what a campaign found
///
/// For each workload and setting, it gives each variant's mean, its ratio to the baseline with a
/// confidence interval, and its CPU. It then says in words where a variant is faster or slower,
/// where it stops scaling, and where the client was the bottleneck.
#[derive(Args)]
pub struct Command {
    /// Its number or name [default: the latest]
    campaign: Option<String>,
    /// Compare this metric, and not the one that the plan names
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Judge the latencies of mitigation-cost by this deadline, and not by the plan's
    #[arg(long, value_name = "MICROSECONDS", value_parser = deadline)]
    deadline_us: Option<f64>,
    /// Also write one web page that needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also draw the ratios and the scaling, as .svg or .png; may be repeated
    #[arg(long, value_name = "FILE", value_parser = PlotFile::parse)]
    plot: Vec<PlotFile>,
    /// Also write the table as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
}

fn deadline(words: &str) -> Result<f64, &'static str> {
    let number = words
        .parse::<f64>()
        .ok()
        .filter(|it| it.is_finite() && *it > 0.0);
    number.ok_or("give a number of microseconds above zero")
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        let store = options.open()?;
        let campaign = match &self.campaign {
            Some(words) => store.find_campaign(words)?,
            None => store.latest_campaign()?,
        };
        let mut analysis = Analysis::by_metric(&store, campaign.id, self.metric.as_deref())?;
        if self.deadline_us.is_some() {
            let verdict = Verdict::of(&store, &campaign, self.deadline_us)?;
            analysis.verdict = Some(verdict.ok_or_else(|| {
                Failure::usage(
                    "this campaign has no verdict, and so no deadline; name one of mitigation-cost",
                )
            })?);
        }
        if let Some(path) = &self.html {
            report::save_html(&store, &analysis, path)?;
        }
        if let Some(path) = &self.csv {
            report::save_csv(&analysis, path)?;
        }
        for file in &self.plot {
            report::save_plot(&analysis, file)?;
        }
        match options.json {
            true => output::print_json(&analysis),
            false => output::print(&analysis),
        }
    }
}

impl From<analysis::Error> for Failure {
    fn from(error: analysis::Error) -> Self {
        match error {
            analysis::Error::Store(error) => error.into(),
            analysis::Error::Metric(..) => Self::usage(error),
        }
    }
}

impl From<report::Error> for Failure {
    fn from(error: report::Error) -> Self {
        match error {
            report::Error::Store(error) => error.into(),
            report::Error::NoPlot(_) | report::Error::Database(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
