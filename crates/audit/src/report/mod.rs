//! The outcome of an audit. It is also the JSON document, so its fields keep their names.

mod host;
mod matrix;
mod plan;
mod watch;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use skvm_control::config::Waiver;

pub use self::host::{Host, Vm, Vulnerability};
pub use self::matrix::{Cell, Count, Grid, Matrix, Pair, Tenant};
pub use self::plan::{Change, Move, Plan};
pub use self::watch::{Watch, WatchedCache, WatchedFunction, WatchedLink};
use crate::exposure::Exposure;
use crate::placement::Proposal;
use crate::scene::{Scene, Vendor};
use crate::waivers::Verdicts;
use crate::{Finding, Severity, Status};

/// The version of the JSON document. It rises when a key goes, or changes its meaning.
pub const SCHEMA: u32 = 1;

/// One host, judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// [`SCHEMA`].
    pub schema: u32,
    /// The machine.
    pub host: Host,
    /// What its kernel says of each CPU vulnerability.
    pub vulnerabilities: Vec<Vulnerability>,
    /// Its VMs.
    pub vms: Vec<Vm>,
    /// Their owners, with all that each one uses.
    pub tenants: Vec<Tenant>,
    /// What each pair of tenants shares.
    pub exposure: Matrix,
    /// What is wrong, or may be; the gravest first.
    pub findings: Vec<Finding>,
    /// How many those are; see [`Finding::count`].
    pub finding_count: usize,
    /// Further findings, which the operator accepts.
    pub waived: Vec<Waived>,
    /// Pins that separate the tenants further.
    pub placement: Plan,
    /// What stays shared, and is worth watching.
    pub watch: Watch,
    /// What was not checked, and what in the config had no effect.
    pub notes: Vec<String>,
}

/// A finding that does not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waived {
    /// What was found.
    #[serde(flatten)]
    pub finding: Finding,
    /// Why it is accepted.
    pub waiver: Waiver,
}

impl Report {
    /// How many of its findings are chosen.
    pub fn count(&self, is_chosen: impl Fn(&Finding) -> bool) -> usize {
        let chosen = self.findings.iter().filter(|it| is_chosen(it));
        chosen.map(Finding::count).sum()
    }

    pub(crate) fn new(
        scene: &Scene<'_>,
        exposure: &Exposure<'_>,
        proposal: &Proposal,
        verdicts: Verdicts,
    ) -> Self {
        let entries = scene.facts.vulnerabilities.get().into_iter().flatten();
        let mut notes = notes(scene, exposure);
        // With only some findings in view, most waivers have nothing to match.
        notes.extend(verdicts.idle.into_iter().filter(|_| scene.focus.is_none()));
        Self {
            schema: SCHEMA,
            host: Host::new(scene),
            vulnerabilities: entries.map(Vulnerability::new).collect(),
            vms: (0..scene.vms.len())
                .map(|vm| Vm::new(scene, exposure, vm))
                .collect(),
            tenants: scene
                .tenants
                .iter()
                .map(|it| Tenant::new(scene, exposure, it))
                .collect(),
            exposure: Matrix::new(scene, exposure),
            finding_count: verdicts.findings.iter().map(Finding::count).sum(),
            findings: verdicts.findings,
            waived: verdicts.waived,
            placement: Plan::new(scene, exposure, proposal),
            watch: Watch::new(scene, exposure),
            notes,
        }
    }
}

/// Which findings make an audit fail.
#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    /// The mildest that does, unless none does.
    pub severity: Option<Severity>,
    /// Whether those that are unknown are let through.
    pub allows_unknown: bool,
}

impl Threshold {
    /// Whether `finding` is one of them.
    pub fn is_met_by(self, finding: &Finding) -> bool {
        self.severity.is_some_and(|it| finding.severity >= it)
            && !(self.allows_unknown && finding.status == Status::Unknown)
    }
}

fn notes(scene: &Scene<'_>, exposure: &Exposure<'_>) -> Vec<String> {
    let facts = scene.facts;
    let has_entries = facts.vulnerabilities.get().is_some();
    let has_devices = exposure.devices.iter().any(|it| !it.is_empty());
    let unchecked = [
        (
            !has_entries,
            "the CPU's vulnerabilities; add the output of lscpu",
        ),
        (
            scene.vms.is_empty(),
            "VMs; add their domain XML or Proxmox configs",
        ),
        (
            !scene.vms.is_empty() && (!has_entries || scene.vendor() == Vendor::Unknown),
            "the guests' CPU flags; add the output of lscpu",
        ),
        (
            has_devices && facts.pci.functions.get().is_none(),
            "the IOMMU and the settings of virtual functions; audit a snapshot",
        ),
    ];
    let unchecked = unchecked.iter().filter(|it| it.0 && scene.is_pasted());
    let mut notes = Vec::from_iter(unchecked.map(|it| format!("Not checked: {}.", it.1)));
    if let [first, rest @ ..] = scene.strangers.as_slice() {
        let more = match rest.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        notes.push(format!(
            "The config gives a tenant to {first}{more}, but no such VM was found, or several. A UUID or a Proxmox id names just one."
        ));
    }
    let separated = BTreeSet::from_iter(scene.separated().into_iter().map(|it| it.0));
    notes.extend(separated.into_iter().map(|vms| {
        let [a, b] = vms.map(|vm| &scene.vms[vm].label);
        format!("A guard or a constraint keeps {a} and {b} apart now. Only pins would outlast it.")
    }));
    notes
}
