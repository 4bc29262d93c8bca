//! `skvm status`: how a daemon, its guard and their host are doing. `skvm top` shares its rows and its words.

mod fabric;
pub mod row;
pub mod words;

use serde::Serialize;
use skvm_control::client;
use skvm_control::guard::Report;
use skvm_control::status::Status;

use self::row::{Row, state_name};
use crate::audit::glance::Glance;
use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output;
use crate::table::Table;
use crate::text::printable;

/// How many of the manager's decisions the text has.
const DECISIONS: usize = 5;
/// And how many of the audit's findings.
const FINDINGS: usize = 5;

/// Show a running daemon's I/O cores, devices and decisions, its guard, and the open findings
///
/// A device is `waiting` for a front end, `connected` to one whose guest has not started it,
/// `running`, or `failed`. RX and TX are frames that the guest received and sent, or a disk's
/// reads and writes: first since the daemon's start, then over the last second. DELAY is how long
/// its work waited for its turn. Below the table come the reason for each failure, and the
/// counters behind each LOST. If no daemon answers, it fails; but where a guard runs, the text
/// first shows that and the findings.
#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    config: ConfigFile,
    /// Print one JSON document, with every counter and rate, and more decisions
    #[arg(long)]
    json: bool,
    /// Do not audit the host for open findings
    #[arg(long)]
    no_audit: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    status: &'a Status,
    audit: Option<&'a Glance>,
}

impl Command {
    /// Asks the daemon, and prints its answer.
    pub fn run(self) -> Result<(), Failure> {
        let control = self.config.control_socket()?;
        let audit = || (!self.no_audit).then(|| Glance::take(&self.config.path));
        let status = match client::status(&control) {
            Ok(status) => status,
            Err(error) => {
                if let Some(guard) = control.parent().and_then(Report::read)
                    && !self.json
                {
                    output::print(text_without_daemon(&guard, audit().as_ref()))?;
                }
                return Err(error.into());
            }
        };
        let audit = audit();
        let (status, audit) = (&status, audit.as_ref());
        if self.json {
            return output::print_json(&Document { status, audit });
        }
        output::print(text(status, audit))
    }
}

/// The whole status, for a reader.
pub fn text(status: &Status, audit: Option<&Glance>) -> String {
    let rows = Row::all(status);
    let mut parts = vec![
        [
            words::manager(status),
            words::vcpus(status),
            words::safety(status, audit),
        ]
        .join("\n"),
        words::alarms(status).join("\n"),
        cores(status, &rows),
        devices(&rows),
        troubles(&rows),
        status.fabric.as_ref().map(fabric::text).unwrap_or_default(),
        status
            .guard
            .as_ref()
            .map(crate::guard::status::text)
            .unwrap_or_default(),
        audit.map(|it| it.text(FINDINGS)).unwrap_or_default(),
        decisions(status),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// What there is to show where only a guard runs.
pub fn text_without_daemon(guard: &Report, audit: Option<&Glance>) -> String {
    let mut parts = vec![crate::guard::status::text(guard)];
    parts.extend(
        audit
            .into_iter()
            .flat_map(|it| [it.headline(), it.text(FINDINGS)]),
    );
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn cores(status: &Status, rows: &[Row<'_>]) -> String {
    if status.io_cores.is_empty() {
        return words::no_cores(status);
    }
    let mut table = Table::new(["I/O CORE", "BUSY", "DEVICES", "SLEEPS"]);
    for core in &status.io_cores {
        let devices = rows.iter().filter(|row| row.cpus.contains(&core.cpu));
        let busy = words::percent(core.busy);
        table.row([&core.cpu, &busy, &devices.count(), &core.sleeps]);
    }
    table.to_string()
}

fn devices(rows: &[Row<'_>]) -> String {
    if rows.is_empty() {
        return words::NO_DEVICES.to_owned();
    }
    let mut table = Table::new([
        "DEVICE", "KIND", "STATE", "CPU", "RINGS", "RX", "TX", "LOST", "RX/s", "TX/s", "DELAY",
    ]);
    for row in rows {
        let [rx, tx] = row.totals();
        let [rx_rate, tx_rate] = row.rates().map(words::amount);
        table.row([
            &printable(row.name),
            &row.kind,
            &state_name(row.state),
            &row.place(),
            &row.rings(),
            &rx,
            &tx,
            &row.lost(),
            &rx_rate,
            &tx_rate,
            &words::delay(row.service.delay_us),
        ]);
    }
    table.to_string()
}

fn troubles(rows: &[Row<'_>]) -> String {
    let lines = rows.iter().flat_map(|row| {
        let troubles = row.troubles().into_iter();
        troubles.map(|trouble| printable(&format!("{}: {trouble}", row.name)))
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn decisions(status: &Status) -> String {
    let latest = status.manager.decisions.iter().rev().take(DECISIONS);
    let lines = latest.map(|it| format!("{:>8}  {}", words::age(it), words::decision(it)));
    lines.collect::<Vec<_>>().join("\n")
}
