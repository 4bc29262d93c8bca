//! `skvm guard status`, whose words `status` and `top` share.

use skvm_control::guard::{Event, FunctionReport, Report, State};

use super::cache_status;
use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output;
use crate::status::words;
use crate::table::Table;
use crate::text::printable;

/// How many events the text has.
const EVENTS: usize = 5;

/// Show what a running guard watches and does, and its latest events
///
/// A function is `calm`, `flooding` with nothing to hold it back, `throttled`, or `unknown` while
/// its counter is not believed. To the cache guard a VM is `calm`, `idle`, a `suspect`, or `unknown`
/// while it is not watched. The exit status is 1 unless all are calm or idle, and
/// every protected VM runs and is guarded as the mode says.
#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    config: ConfigFile,
    /// Print one JSON document, with more events
    #[arg(long)]
    json: bool,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let control = self.config.control_socket()?;
        let report = control.parent().and_then(Report::read).ok_or_else(|| {
            Failure::failed("no guard is running; start skvm-guard.service, or `skvm guard run` with this config")
        })?;
        match self.json {
            true => output::print_json(&report)?,
            false => output::print(text(&report))?,
        }
        match report.functions.iter().all(|it| it.state == State::Calm)
            && report.cache.iter().all(cache_status::is_calm)
        {
            true => Ok(()),
            false => Err(Failure::found()),
        }
    }
}

/// What both guards watch, and the latest events.
pub fn text(report: &Report) -> String {
    text_with(report, EVENTS)
}

/// The same with so many events.
pub fn text_with(report: &Report, events: usize) -> String {
    let events = Vec::from_iter(report.events.iter().rev().take(events).map(line));
    let parts = [
        (!report.functions.is_empty()).then(|| functions(report)),
        report.cache.as_ref().map(cache_status::text),
        (!events.is_empty()).then(|| events.join("\n")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}

fn functions(report: &Report) -> String {
    let mut table = Table::new(["FUNCTION", "VM", "STATE", "WRITES/s", "LIMIT", "FLOODS"]);
    for function in &report.functions {
        table.row([
            &printable(&function.name),
            &printable(function.vm.as_deref().unwrap_or("-")),
            &state(function),
            &words::amount(function.writes_per_second),
            &words::amount(function.limit_writes_per_second.into()),
            &function.floods,
        ]);
    }
    table.to_string()
}

fn state(function: &FunctionReport) -> String {
    match function.means {
        Some(means) => format!("{} ({means})", function.state),
        None => function.state.to_string(),
    }
}

fn line(event: &Event) -> String {
    let age = words::ago(event.time);
    printable(&format!("{age:>8}  {}: {}", event.subject(), event.text))
}

/// A line for each function that is not calm, with its latest event.
pub fn alarms(report: &Report) -> impl Iterator<Item = String> {
    let troubled = report.functions.iter().filter(|it| it.state != State::Calm);
    troubled.map(|function| {
        let event = report
            .events
            .iter()
            .rfind(|it| it.function == function.name);
        let text = event.map_or_else(|| state(function), |it| it.text.clone());
        printable(&format!("Guard: {}: {text}", function.name))
    })
}
