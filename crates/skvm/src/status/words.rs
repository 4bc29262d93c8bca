//! A status's figures and decisions, as a reader wants them.

use std::time::{SystemTime, UNIX_EPOCH};

use skvm_control::guard::VmState;
use skvm_control::placement::report::Standing;
use skvm_control::status::{Decision, Status};

use crate::audit::glance::Glance;
use crate::text::{count, printable};

/// In place of an empty table of devices.
pub const NO_DEVICES: &str = "No devices: add a [[net]] or a [[disk]] to the config.";

/// Three digits of `value` and the unit that suits it, each of `units` being 1000 of the last.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = match value {
        99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}{}", units[unit])
}

/// A count or a rate in at most five characters: `0`, `0.4`, `512`, `1.25M`.
pub fn amount(value: f64) -> String {
    match value {
        999.5.. => scaled(value, &["", "k", "M", "G", "T", "P", "E"]),
        0.05..0.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// A queueing delay in microseconds, if there was any work to wait.
pub fn delay(microseconds: Option<f64>) -> String {
    microseconds.map_or("-".to_owned(), |it| scaled(it, &["µs", "ms", "s"]))
}

/// A share of one CPU.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// How many I/O cores there are, and what the manager is after.
pub fn manager(status: &Status) -> String {
    let manager = &status.manager;
    let range = match (manager.min, manager.max) {
        (min, max) if min == max => "fixed".to_owned(),
        (min, max) => format!("of {min} to {max}"),
    };
    let target = manager
        .target_delay_us
        .map(|it| format!(" under {}", delay(Some(it as f64))));
    let cores = count(status.io_cores.len(), "I/O core");
    format!(
        "{cores} ({range}), aiming for {}{}",
        manager.aim,
        target.unwrap_or_default()
    )
}

/// In place of an empty table of cores.
pub fn no_cores(status: &Status) -> String {
    let is_barred = status.manager.max > 0 && status.placement.candidate_cpus.is_empty();
    let why = if is_barred {
        " No CPU is spare for one."
    } else {
        ""
    };
    format!("No I/O cores: each device has a thread of its own.{why}")
}

/// How many of the guard's functions the alarms name.
const MAX_FLOODS: usize = 3;

/// What has stopped, the first constraint that is broken, and the guard's first troubles.
pub fn alarms(status: &Status) -> Vec<String> {
    let (manager, placement) = (&status.manager, &status.placement);
    let mut unmet = placement
        .constraints
        .iter()
        .filter(|it| it.state == Standing::Unmet);
    let alarms = [
        (manager.failure.as_ref()).map(|why| format!("The manager has stopped: {why}")),
        (placement.failure.as_ref()).map(|why| format!("Placement has stopped: {why}")),
        (status.fabric.as_ref().and_then(|it| it.failure.as_ref()))
            .map(|why| format!("The fabric is impaired: {why}")),
        unmet
            .next()
            .map(|it| format!("`{}` is not met; see `skvm placement`", it.constraint)),
    ];
    let floods = status
        .guard
        .iter()
        .flat_map(crate::guard::status::alarms)
        .take(MAX_FLOODS);
    alarms
        .iter()
        .flatten()
        .map(|it| printable(it))
        .chain(floods)
        .chain(
            status
                .guard
                .iter()
                .flat_map(|it| &it.cache)
                .flat_map(crate::guard::cache_status::alarms),
        )
        .collect()
}

/// What the guard watches, and what the audit has found.
pub fn safety(status: &Status, audit: Option<&Glance>) -> String {
    let watched = status.guard.iter().flat_map(|guard| {
        let functions =
            (!guard.functions.is_empty()).then(|| count(guard.functions.len(), "function"));
        let vms = guard.cache.as_ref().map(|cache| {
            let vms = count(cache.vms.len(), "VM");
            match cache
                .vms
                .iter()
                .filter(|it| it.state == VmState::Unknown)
                .count()
            {
                0 => vms,
                unwatched => format!("{vms} ({unwatched} unwatched)"),
            }
        });
        functions.into_iter().chain(vms)
    });
    let guard = match Vec::from_iter(watched).join(" and ") {
        watched if watched.is_empty() => "Guard: none runs".to_owned(),
        watched => format!("Guard: {watched}"),
    };
    match audit {
        Some(audit) => format!("{guard}    {}", audit.headline()),
        None => guard,
    }
}

/// The load on the guests' CPUs.
pub fn vcpus(status: &Status) -> String {
    let load = status.manager.vcpus;
    let cpus = count(load.cpus, "CPU");
    format!(
        "vCPUs: {:.1} running and {:.1} waiting, on {cpus}",
        load.running, load.waiting
    )
}

/// What was done, and why.
pub fn decision(decision: &Decision) -> String {
    printable(&format!("{}: {}", decision.action, decision.reason))
}

/// How long ago it was done, in at most eight characters.
pub fn age(decision: &Decision) -> String {
    ago(decision.time)
}

/// The same for a `time` in seconds since 1970.
pub fn ago(time: f64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    match (now.unwrap_or_default().as_secs_f64() - time).max(0.0) {
        seconds @ ..100.0 => format!("{seconds:.0}s ago"),
        seconds @ ..6000.0 => format!("{:.0}m ago", seconds / 60.0),
        seconds @ ..172_800.0 => format!("{:.0}h ago", seconds / 3600.0),
        seconds => format!("{:.0}d ago", seconds / 86_400.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_where_rounding_carries() {
        let values = [
            0.0, 0.4, 32.0, 999.4, 999.6, 9_996.0, 99_960.0, 999_600.0, 1.8e19,
        ];
        let expected = [
            "0", "0.4", "32", "999", "1.00k", "10.0k", "100k", "1.00M", "18.0E",
        ];
        assert_eq!(values.map(amount), expected);
        let delays = [None, Some(0.5), Some(42.0), Some(1500.0), Some(2e6)];
        assert_eq!(
            delays.map(delay),
            ["-", "0.50µs", "42.0µs", "1.50ms", "2.00s"]
        );
    }
}
