//! `skvm guard leak`: whether the cache guard's defences work on this hardware.

use std::time::Duration;

use serde::Serialize;
use skvm_guard::cache::leak::{self, Drill, Plan, Report, Response};
use skvm_guard::cache::sets;
use skvm_guard::cache::sets::live::{Error, Level};
use skvm_guard::throttle::KeeperCommand;
use skvm_host::cpu::{self, Cpu};

use crate::failure::Failure;
use crate::table::Table;
use crate::{output, serve};

const SCOPE: &str = "This shows nothing about the last-level cache.";

/// Measure a cache channel between two processes of its own, under each response
///
/// A sender passes random bits to a receiver through one core's private cache. The table gives the
/// capacity of that channel with no response and with each, and the reason for any that is not
/// available. It keeps one CPU busy, needs no privilege, and touches no VM. The exit status is 3 if
/// there is no channel even without a response, since the other figures then mean nothing; or, with
/// --probe, if the monitor is blind.
#[derive(clap::Args)]
pub struct Command {
    /// The cache, which must be private to its core [default: l1 if bits cross it, or else l2]
    #[arg(long = "level", value_name = "LEVEL", value_enum, ignore_case = true)]
    cache: Option<Private>,
    /// The CPU to run on; choose one with no vCPU on its core [default: the highest allowed]
    #[arg(long)]
    cpu: Option<usize>,
    /// For how long to measure, after a few seconds of preparation
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// Lines that the sender loads in each set [default: all its ways]
    #[arg(long, value_name = "N", conflicts_with = "probe")]
    sender_lines: Option<usize>,
    /// Measure the probe monitor's cost and detection rate instead
    #[arg(long)]
    probe: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// The sender or the receiver; `guard leak` starts it
#[derive(clap::Args)]
pub struct Party {
    parent: u32,
    cpu: usize,
    #[arg(value_enum, ignore_case = true)]
    cache: Private,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Private {
    L1,
    L2,
}

impl From<Private> for Level {
    fn from(cache: Private) -> Self {
        match cache {
            Private::L1 => Self::L1,
            Private::L2 => Self::L2,
        }
    }
}

#[derive(Serialize)]
struct Document<'a, T> {
    schema: u32,
    #[serde(flatten)]
    found: &'a T,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let mut plan = Plan {
            level: self.cache.map_or(Level::L1, Level::from),
            cpu: choose_cpu(self.cpu)?,
            span: Duration::from_secs(self.seconds.into()),
            sender_lines: self.sender_lines,
            party: (serve::OWN_PROGRAM.into(), &["guard", "party"]),
            keeper: KeeperCommand(serve::OWN_PROGRAM.into(), &["guard", "keep"]),
        };
        leak::require_private(plan.level, plan.cpu).map_err(Failure::usage)?;
        if self.cache.is_none() {
            plan.level = leak::choose_level(&plan);
        }
        output::tell(format_args!(
            "Measuring the {} cache of CPU {} for {} s.",
            plan.level, plan.cpu, self.seconds
        ));
        let cure = match plan.level {
            Level::L1 => {
                "some CPUs lose their L1 at each system call, so try --cache l2, or an idle --cpu"
            }
            _ => "try a --cpu whose whole core is idle, or more --seconds",
        };
        if self.probe {
            let drill = leak::drill(&plan).map_err(failure)?;
            self.print(&drill, drill_text)?;
            return match drill.has_sight() {
                true => Ok(()),
                false => Err(Failure::failed(format!(
                    "the probe monitor was blind even beside an idle process, so it would catch no spy here; {cure}"
                ))),
            };
        }
        let report = leak::measure(&plan).map_err(failure)?;
        self.print(&report, channel_text)?;
        match report.has_channel() {
            true => Ok(()),
            false => Err(Failure::failed(format!(
                "there was no clear channel even without a response, so this says nothing of the responses; {cure}"
            ))),
        }
    }

    fn print<T: Serialize>(&self, found: &T, text: fn(&T) -> String) -> Result<(), Failure> {
        match self.json {
            true => output::print_json(&Document { schema: 1, found }),
            false => output::print(text(found)),
        }
    }
}

impl Party {
    pub(super) fn run(self) -> Result<(), Failure> {
        leak::act(self.parent, Cpu(self.cpu), self.cache.into()).map_err(failure)
    }
}

fn choose_cpu(wanted: Option<usize>) -> Result<Cpu, Failure> {
    let allowed = cpu::allowed().map_err(Failure::failed)?;
    let found = allowed
        .iter()
        .rfind(|it| wanted.is_none_or(|wanted| it.0 == wanted));
    found.copied().ok_or_else(|| {
        let allowed = cpu::format_list(&allowed);
        Failure::usage(format!(
            "that CPU is offline or not allowed to this process; give --cpu one of {allowed}"
        ))
    })
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Sets(sets::Error::Setting(_)) => Failure::usage(error),
        _ => Failure::failed(error),
    }
}

fn channel_text(report: &Report) -> String {
    let mut table = Table::new([
        "RESPONSE",
        "SYMBOLS/s",
        "BITS/SYMBOL",
        "BITS/s",
        "AT MOST",
        "LEFT",
        "OF",
    ]);
    let mut absent = String::new();
    for row in &report.rows {
        if let Some(why) = &row.not_available {
            absent += &format!("{}: not available: {why}\n", row.response);
        }
        let Some(it) = &row.measured else { continue };
        let [left, of] = match row.share.filter(|_| row.response != Response::None) {
            Some(share) => [percent(share), row.response.reference().to_string()],
            None => ["-", "-"].map(str::to_owned),
        };
        table.row([
            &row.response,
            &format_args!("{:.0}", it.symbols_per_second),
            &format_args!("{:.4}", it.bits_per_symbol.value),
            &format_args!("{:.0}", it.bits_per_second.value),
            &format_args!("{:.0}", it.bits_per_second.high),
            &left,
            &of,
        ]);
    }
    let Report {
        cache,
        cpu,
        sets,
        ways,
        channel_sets,
        learnt_sets,
        learnt_channel_sets,
        ..
    } = report;
    format!(
        "The {cache} cache of CPU {cpu} has {sets} sets of {ways} ways. The channel uses {channel_sets} sets.\n\
         Profiling found {learnt_channel_sets} of those, and {} others.\n\n{table}\n\n{absent}\n\
         \"noise\" gets a turn after every symbol, as if it had a core of its own; \"control\" spends that turn\n\
         on unrelated sets. \"noise thread\" is what the guard can do in a private cache.\n{SCOPE}",
        learnt_sets - learnt_channel_sets
    )
}

fn drill_text(drill: &Drill) -> String {
    let mut table = Table::new([
        "THE OTHER PROCESS",
        "SPY",
        "EPISODES",
        "ALARMS",
        "AFTER",
        "BLIND",
    ]);
    for it in &drill.roles {
        let after = it.seconds_to_alarm.map(|it| format!("{:.0} ms", 1e3 * it));
        table.row([
            &it.role,
            &if it.is_spy { "yes" } else { "no" },
            &it.episodes,
            &it.alarms,
            &after.as_deref().unwrap_or("-"),
            &percent(it.blind as f64 / it.verdicts as f64),
        ]);
    }
    let Drill {
        cache,
        cpu,
        sets,
        watched_sets,
        ..
    } = drill;
    format!(
        "The probe monitor can watch {watched_sets} of the {sets} sets in the {cache} cache of CPU {cpu}.\n\
         It takes {} of that CPU, and slows a busy process there by {}.\n\n{table}\n\n{SCOPE}",
        percent(drill.cpu_share),
        percent(drill.slowdown)
    )
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
