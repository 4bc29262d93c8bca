//! The rules, a file for each family.

pub(crate) mod catalog;
mod devices;
mod emulators;
mod guest_flags;
mod realtime;
mod sharing;
mod vulnerabilities;

use std::cmp::Reverse;

use crate::exposure::Exposure;
use crate::fix::{Fix, quote};
use crate::placement::Proposal;
use crate::scene::Scene;
use crate::{Finding, Rule, Severity};

/// The most tenants for which each pair has entries of its own. It does not depend on the
/// placement, so a better placement never turns one entry into many.
pub(crate) const MAX_TENANTS_BY_PAIR: usize = 12;

/// Every finding, the gravest first.
pub(crate) fn all(scene: &Scene<'_>, exposure: &Exposure<'_>, proposal: &Proposal) -> Vec<Finding> {
    let mut findings = vulnerabilities::check(scene);
    findings.extend(sharing::check(scene, exposure, proposal));
    findings.extend(emulators::check(scene, exposure));
    findings.extend(devices::check(scene, exposure));
    findings.extend(guest_flags::check(scene));
    findings.extend(realtime::check(scene, exposure));
    findings.extend(unreadable(scene));
    if let Some(tenant) = scene.focus {
        let own = scene.tenants[tenant].vms.iter();
        let own = Vec::from_iter(own.map(|&vm| &scene.vms[vm].label));
        findings.retain(|it| it.vms.is_empty() || it.vms.iter().any(|vm| own.contains(&vm)));
    }
    findings.sort_by_cached_key(|it| {
        let rule = Rule::ALL.iter().position(|rule| rule.name() == it.id);
        (Reverse(it.severity), it.status, rule)
    });
    findings
}

fn unreadable<'a>(scene: &'a Scene<'_>) -> impl Iterator<Item = Finding> + 'a {
    scene.facts.problems.iter().map(|problem| {
        let reason = "A file that cannot be read may hide a VM, or a setting that matters.";
        let fix = Fix::advice("Repair it, or run the audit as a user who may read it:");
        Finding::new(Rule::UnreadableFile, Severity::High, &problem.path, reason)
            .unknown_if(true)
            .evidence([problem.to_string()])
            .fix(fix.run(format!("ls -ld -- {}", quote(&problem.path))))
    })
}
