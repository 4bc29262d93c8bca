//! What a campaign would do, and how long that would take, without touching a host.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use skvm_host::cpu::{self, Cpu};

use super::cpus;
use crate::hosts::{Kind, Machine, Site};
use crate::plan::{Case, Plan};

/// A guess at what a run takes beyond its length: starting and stopping its services.
const OVERHEAD: f64 = 0.5;
/// A guess at a boot.
const BOOT: f64 = 15.0;

/// The answer to `--dry-run`.
#[derive(Debug, Serialize)]
pub struct Outlook {
    /// The plan's name.
    pub plan: String,
    /// Every case.
    pub cases: Vec<Listed>,
    /// The fewest runs of a case.
    pub min_repeats: u32,
    /// The most.
    pub max_repeats: u32,
    /// The groups of the inventory that share the work.
    pub sites: Vec<String>,
    /// The campaign's length if every interval is tight at once.
    pub min_seconds: f64,
    /// Its length if none is.
    pub max_seconds: f64,
}

/// One case.
#[derive(Debug, Serialize)]
pub struct Listed {
    /// Its workload.
    pub workload: String,
    /// Its parameters.
    pub parameters: BTreeMap<String, String>,
    /// Its variant.
    pub variant: String,
    /// The kind of each of its hosts.
    pub hosts: BTreeMap<String, &'static str>,
    /// A guess at the length of one run, with its warm-up.
    pub seconds: f64,
    /// Why it cannot run, if that is known already.
    pub skipped: Option<String>,
}

impl Outlook {
    /// That of a plan on these sites.
    pub fn of(plan: &Plan, sites: &[Site]) -> Self {
        let pool = cpu::allowed().unwrap_or_default();
        let listed = |case: &Case| Listed {
            workload: case.key.workload.clone(),
            parameters: case.key.parameters.clone(),
            variant: case.key.variant.clone(),
            hosts: case
                .machines
                .iter()
                .map(|it| (it.name.clone(), it.kind.word()))
                .collect(),
            seconds: length(case),
            skipped: obstacle(case, sites, &pool),
        };
        let cases: Vec<_> = plan.cases.iter().map(listed).collect();
        let runnable = plan
            .cases
            .iter()
            .zip(&cases)
            .filter(|it| it.1.skipped.is_none())
            .map(|it| it.0);
        let settings: BTreeSet<_> = runnable.clone().map(setting).collect();
        let series: BTreeSet<_> = runnable.clone().map(|it| it.series).collect();
        let boots = BOOT * settings.iter().map(Vec::len).sum::<usize>() as f64;
        let (once, each_round) = if settings.len() > 1 {
            (0.0, boots)
        } else {
            (boots, 0.0)
        };
        let round = (runnable.map(length).sum::<f64>() + each_round)
            / sites.len().min(series.len()).max(1) as f64;
        let run = plan.settings();
        Self {
            plan: plan.name.clone(),
            min_repeats: run.min_repeats,
            max_repeats: run.max_repeats,
            sites: sites.iter().filter_map(|site| site.name.clone()).collect(),
            min_seconds: once + round * f64::from(run.min_repeats),
            max_seconds: once + round * f64::from(run.max_repeats),
            cases,
        }
    }
}

/// A guess at one run of a case, in seconds.
pub(super) fn length(case: &Case) -> f64 {
    f64::from(case.seconds) + f64::from(case.warmup_seconds) + OVERHEAD
}

/// What takes a boot to change.
pub(super) fn setting(case: &Case) -> Vec<&Machine> {
    case.machines
        .iter()
        .filter(|it| {
            matches!(it.kind, Kind::Guest(_)) || (it.kind == Kind::Ssh && it.boot.is_some())
        })
        .collect()
}

/// A host of the case for which the site has no machine.
pub(super) fn lacks<'a>(site: &Site, case: &'a Case) -> Option<&'a Machine> {
    case.machines
        .iter()
        .find(|it| it.kind == Kind::Ssh && site.remote(it).is_none())
}

/// Why no site can run a case, as far as this machine, with the CPUs of `pool`, can tell.
pub(super) fn obstacle(case: &Case, sites: &[Site], pool: &[Cpu]) -> Option<String> {
    let lacking: Option<Vec<_>> = sites.iter().map(|site| lacks(site, case)).collect();
    if let Some(machine) = lacking.and_then(|all| all.first().copied()) {
        return Some(format!(
            "the inventory has no machine for `{}`, of the role `{}`",
            machine.name, machine.role
        ));
    }
    let here = cpus::machines(case)
        .into_iter()
        .find(|sharers| sharers[0].kind.is_here())?;
    cpus::deal(case, &here, pool).err()
}
