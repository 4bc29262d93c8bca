//! `skvm audit`: which tenant is exposed to which, and the fix.

mod constraints;
mod costs;
mod diff;
pub mod file;
pub mod glance;
mod html;
mod input;
mod metrics;
mod placement;
mod snapshot;
mod text;

use std::path::{Path, PathBuf};

use skvm_audit::Severity;
use skvm_audit::report::Threshold;

use self::costs::Costs;
use self::input::Input;
use crate::calendar;
use crate::failure::Failure;
use crate::output;

/// Find which tenant can reach which, and how to stop it
///
/// It reads what the kernel says of the CPU, where the VMs run and which devices they drive. It
/// runs no exploit, changes nothing, and needs no config. Each finding comes with its evidence and
/// with the commands that cure it. What cannot be read is reported as unknown, never as safe.
///
/// Each VM is a tenant of its own, unless a `[[vm]]` table of the config names its `tenant`.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Exit status: 0 done, 1 a finding meets --fail-on, 2 bad usage or input, 3 failed."
)]
pub struct Command {
    #[command(subcommand)]
    task: Option<Task>,
    #[command(flatten)]
    input: Input,
    /// Report only what concerns this tenant, or the tenant of this VM
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Exit with 1 if a finding is this grave, or graver
    #[arg(
        long,
        value_name = "SEVERITY",
        default_value = "high",
        ignore_case = true
    )]
    fail_on: Level,
    /// Do not fail on findings that are unknown
    #[arg(long)]
    allow_unknown: bool,
    /// Cut no list short
    #[arg(long)]
    all: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Also write a self-contained web page; `-` prints it in place of the report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write metrics for the node exporter's textfile collector; `-` as for --html
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
    /// Also show what each mitigation costs, from this database of `skvm lab run mitigation-cost`
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Task {
    Placement(placement::Command),
    Snapshot(snapshot::Command),
    Diff(diff::Command),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    Low,
    Medium,
    High,
    Critical,
    Never,
}

impl Level {
    fn threshold(self, allows_unknown: bool) -> Threshold {
        let severity = match self {
            Self::Low => Some(Severity::Low),
            Self::Medium => Some(Severity::Medium),
            Self::High => Some(Severity::High),
            Self::Critical => Some(Severity::Critical),
            Self::Never => None,
        };
        Threshold {
            severity,
            allows_unknown,
        }
    }
}

impl Command {
    /// Audits a host, or does the task that was named.
    pub fn run(self) -> Result<(), Failure> {
        match self.task {
            Some(Task::Placement(command)) => command.run(),
            Some(Task::Snapshot(command)) => command.run(),
            Some(Task::Diff(command)) => command.run(),
            None => self.audit(),
        }
    }

    fn audit(&self) -> Result<(), Failure> {
        let files = || self.html.iter().chain(&self.prometheus);
        let printed = files().filter(|it| file::is_stdout(it)).count();
        if printed + usize::from(self.json) > 1 {
            return Err(Failure::usage(
                "only one of --json, --html and --prometheus can have standard output; name a file",
            ));
        }
        for path in files() {
            file::check_is_not_among(path, self.input.paths().chain(&self.db))?;
        }
        let outcome = self.input.audit(self.tenant.clone())?;
        let report = &outcome.report;
        let costs = self
            .db
            .as_ref()
            .map(|db| Costs::read(db, report))
            .transpose()?;
        let threshold = self.fail_on.threshold(self.allow_unknown);
        let failing = report.count(|it| threshold.is_met_by(it));

        let save = |path: &Path, text: String| file::replace(path, text.as_bytes());
        if let Some(path) = &self.html {
            save(path, html::page(report, costs.as_ref())?)?;
        }
        if let Some(path) = &self.prometheus {
            save(path, metrics::text(report, failing, calendar::now()))?;
        }
        if self.json {
            output::print_json(&costs::Document {
                report,
                mitigation_costs: costs.as_ref(),
            })?;
        } else if printed == 0 {
            output::print(text::report(report, self.all))?;
            costs
                .iter()
                .try_for_each(|it| output::print(format_args!("\n{it}")))?;
        }
        outcome.check_inputs()?;
        match failing {
            0 => Ok(()),
            _ => Err(Failure::found()),
        }
    }
}
