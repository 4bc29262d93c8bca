//! How much CPU time a host has used.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

/// That of a whole machine, from the first line of `/proc/stat`.
pub(super) fn of_machine(line: &str) -> Option<Duration> {
    let ticks: Vec<u64> = line
        .split_whitespace()
        .skip(1)
        .map(str::parse)
        .collect::<Result<_, _>>()
        .ok()?;
    // Guests' time is part of the first two. Waiting for a disk is idle, and stolen time not ours.
    let [
        user,
        nice,
        system,
        _idle,
        _waiting,
        interrupts,
        soft_interrupts,
        ..,
    ] = ticks[..]
    else {
        return None;
    };
    [user, nice, system, interrupts, soft_interrupts]
        .into_iter()
        .try_fold(0, u64::checked_add)
        .map(time)
}

/// That of the processes in these sessions of this machine, and of their children that have ended.
pub(super) fn of_sessions(sessions: &[u64]) -> Duration {
    let spent = |stat: String| {
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        sessions
            .contains(&fields.get(3)?.parse().ok()?)
            .then_some(())?;
        fields
            .get(11..15)?
            .iter()
            .map(|it| it.parse::<u64>().ok())
            .sum::<Option<u64>>()
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let stats = entries.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
    if sessions.is_empty() {
        Duration::ZERO
    } else {
        time(stats.filter_map(spent).sum())
    }
}

/// That of these processes of this machine, with all their threads.
pub(crate) fn of_processes(pids: &BTreeSet<u32>) -> Duration {
    let spent = |pid: &u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        fields.map(|it| it.parse::<u64>().ok()).sum::<Option<u64>>()
    };
    time(pids.iter().filter_map(spent).sum())
}

/// `USER_HZ` is 100 on x86-64 and on Arm.
fn time(ticks: u64) -> Duration {
    Duration::from_millis(ticks.saturating_mul(10))
}
