//! `skvm reload`: applies a changed config to a running daemon.

use std::path::{self, Path};

use skvm_control::client;
use skvm_control::message::Edit;
use skvm_control::reload::{Mode, Report, restart_refusal};

use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output;
use crate::table::Table;
use crate::text::{count, printable, some_of};

/// Apply a changed config to the running daemon
///
/// It adds, changes and removes devices and switches, and prints what it did. Other devices never
/// notice. A config with a mistake is refused whole, and the old one keeps running. SIGHUP does
/// the same, without --force, and logs the outcome.
#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    options: Options,
}

/// What every command has that changes the config.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub config: ConfigFile,
    /// Check the change and print it, but do not make it
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Remove or replace a device even though its VM is connected, which then loses it
    #[arg(long)]
    force: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Command {
    /// Returns once the new config is in force.
    pub fn run(self) -> Result<(), Failure> {
        let file = &self.options.config;
        let control = file.load()?.control_socket();
        let edit = Edit::Reload(path::absolute(&file.path).map_err(Failure::usage)?);
        self.options.change(&control, edit)
    }
}

impl Options {
    /// Has the daemon at `control` make `edit`, and prints what came of it.
    pub fn change(&self, control: &Path, edit: Edit) -> Result<(), Failure> {
        let (dry_run, force) = (self.dry_run, self.force);
        let is_reload = matches!(edit, Edit::Reload(_));
        let report = match client::change(control, edit, Mode { dry_run, force }) {
            Err(error @ client::Error::NotRunning(_)) if is_reload => {
                let cure = "a new `run_dir` takes a restart";
                return Err(Failure::failed(format_args!("{error} ({cure})")));
            }
            report => report?,
        };
        for warning in &report.warnings {
            output::tell(format_args!("warning: {}", printable(warning)));
        }
        if self.json {
            output::print_json(&report)?;
        } else if report.needs_restart.is_empty() {
            output::print(text(&report))?;
        }
        if !report.needs_restart.is_empty() {
            let why = restart_refusal(&report.needs_restart);
            return Err(Failure::usage(printable(&why)));
        }
        if report.draining.is_empty() {
            return Ok(());
        }
        Err(Failure::failed(format_args!(
            "the change was made, but the requests of {} have not ended, so its image is still \
             open; look at the storage",
            printable(&some_of(&report.draining))
        )))
    }
}

fn text(report: &Report) -> String {
    if report.changes.is_empty() {
        return "Nothing to change.".to_owned();
    }
    let mut table = Table::new(["ACTION", "KIND", "NAME", "DETAILS"]);
    for change in &report.changes {
        let mut details = printable(&change.details());
        if change.disconnects {
            details += if details.is_empty() { "" } else { "; " };
            details += "disconnects its VM";
        }
        table.row([
            &change.action,
            &change.kind,
            &printable(&change.name),
            &details,
        ]);
    }
    let changes = count(report.changes.len(), "change");
    match report.dry_run {
        true => format!("{table}\n\nWould make {changes}."),
        false => format!("{table}\n\nMade {changes}."),
    }
}
