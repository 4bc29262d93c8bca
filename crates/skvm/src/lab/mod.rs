//! `skvm lab`.

mod compare;
mod export;
mod import;
mod list;
mod outlook;
mod plans;
mod probe;
mod progress;
mod report;
mod run;
mod serve;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use skvm_lab::store::{self, Store};

use crate::failure::Failure;

/// Measure what an offload or a protection does to your workloads
///
/// A plan names hosts, variants and workloads. `skvm lab run` checks that each variant gives the
/// right answers, measures them in random order, and stores every run in a SQLite database. The
/// other commands fill that database from files, and compare and report what is in it.
#[derive(Args)]
pub struct Command {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    action: Action,
}

/// What every subcommand takes.
#[derive(Args)]
struct Options {
    /// The database of results
    #[arg(long, global = true, value_name = "FILE", default_value = "lab.db")]
    db: PathBuf,
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    Run(run::Command),
    Plans(plans::Command),
    Import(import::Command),
    List(list::Command),
    Compare(compare::Command),
    Report(report::Command),
    Export(export::Command),
    /// The small programs of the plan mitigation-cost; that plan runs them
    #[command(subcommand, hide = true)]
    Probe(probe::Command),
    Serve(serve::Command),
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self.action {
            Action::Run(command) => command.run(&self.options),
            Action::Plans(command) => command.run(&self.options),
            Action::Import(command) => command.run(&self.options),
            Action::List(command) => command.run(&self.options),
            Action::Compare(command) => command.run(&self.options),
            Action::Report(command) => command.run(&self.options),
            Action::Serve(command) => command.run(&self.options),
            Action::Export(command) => command.run(&self.options),
            Action::Probe(command) => command.run(),
        }
    }
}

impl Options {
    /// Opens the database, which must exist.
    fn open(&self) -> Result<Store, Failure> {
        Ok(Store::open(&self.db)?)
    }

    /// Opens the database, or makes it.
    fn create(&self) -> Result<Store, Failure> {
        Ok(Store::create(&self.db)?)
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Sql(_) | store::Error::Json(_) => Self::failed(error),
            _ => Self::usage(error),
        }
    }
}
