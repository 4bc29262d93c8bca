//! What this host's daemon and guard impose on VMs now, which no proposal may undo.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use skvm_audit::Policy;
use skvm_control::client;
use skvm_control::config::{Config, Response};
use skvm_control::guard::{CacheReport, Report, ResponseState};
use skvm_control::placement::{Constraint, Level, report};
use skvm_host::mask::CpuMask;

use crate::output;

/// A daemon that hangs must not hold up the audit that might explain it.
const PATIENCE: Duration = Duration::from_secs(2);

/// Adds those of the daemon and the guard of `config` to `policy`.
pub(super) fn heed(config: &Path, policy: &mut Policy) {
    let Some(control) = Config::salvage_control_socket(config) else {
        return;
    };
    if let Some(cache) = control
        .parent()
        .and_then(Report::read)
        .and_then(|it| it.cache)
    {
        heed_guard(&cache, policy);
    }
    let (sender, answer) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || drop(sender.send(client::status(&control))));
    match answer.recv_timeout(PATIENCE) {
        Ok(Ok(status)) => heed_daemon(&status.placement, policy),
        Ok(Err(client::Error::NotRunning(_))) => {}
        _ => output::tell(
            "warning: the daemon did not answer, so the proposed pins may break its constraints",
        ),
    }
}

fn heed_guard(cache: &CacheReport, policy: &mut Policy) {
    let levels = [
        (Response::SeparateCores, Level::Core),
        (Response::SeparateCaches, Level::Cache),
    ];
    for response in cache
        .responses
        .iter()
        .filter(|it| it.state == ResponseState::Active)
    {
        let level = levels
            .iter()
            .find(|it| it.0.to_string() == response.response);
        if let (Some(&(_, level)), [a, b]) = (level, &response.vms[..]) {
            let pids = |name: &String| {
                Vec::from_iter(
                    cache
                        .vms
                        .iter()
                        .filter(|it| it.name == *name)
                        .map(|it| it.pid),
                )
            };
            separate([a, b].map(pids), level, policy);
        }
    }
}

fn heed_daemon(placement: &report::Report, policy: &mut Policy) {
    let pids = |word: &String| {
        let vms = placement
            .vms
            .iter()
            .filter(|it| it.name == *word || it.pid.to_string() == *word);
        vms.map(|it| it.pid).collect()
    };
    for held in placement
        .constraints
        .iter()
        .filter(|it| it.state == report::Standing::Met)
    {
        match &held.constraint {
            Constraint::Apart { vms, level } => separate(vms.each_ref().map(pids), *level, policy),
            Constraint::Reserve { cpu } => policy.reserved = policy.reserved | CpuMask::of(*cpu),
            Constraint::Throttled { .. } => {}
        }
    }
}

fn separate([first, second]: [Vec<u32>; 2], level: Level, policy: &mut Policy) {
    let pairs = first
        .iter()
        .flat_map(|&a| second.iter().map(move |&b| [a.min(b), a.max(b)]));
    policy
        .apart
        .extend(pairs.filter(|[a, b]| a != b).map(|pids| (pids, level)));
}
