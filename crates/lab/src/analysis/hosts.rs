//! The hosts' facts, in brief.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use skvm_display::text::count;
use skvm_host::facts::Facts;
use skvm_host::mitigation::State;

use super::Measured;
use crate::store::{self, Store};

/// The most documents of facts that one analysis reads.
const MAX_DOCUMENTS: usize = 200;

/// Hosts that were alike.
#[derive(Clone, Debug, Serialize)]
pub struct HostBrief {
    /// Their names in the plan.
    pub names: Vec<String>,
    /// Such as `namespace`.
    pub kind: String,
    /// The inventory's group.
    pub site: Option<String>,
    /// The variants under which they were so.
    pub variants: Vec<String>,
    /// The machine, its kernel, and what that calls vulnerable.
    pub summary: String,
}

/// Each host as it was in the last run of each variant.
pub(super) fn briefs(store: &Store, measured: &[Measured]) -> Result<Vec<HostBrief>, store::Error> {
    let mut latest = BTreeMap::new();
    for (case, series) in measured {
        for host in &series.hosts {
            let key = (&series.site, &host.name, &host.kind, &case.case.variant);
            let seen = latest.entry(key).or_insert((None, 0));
            *seen = (*seen).max((series.last_run, host.facts));
        }
    }
    let (mut summaries, mut briefs) = (HashMap::new(), Vec::<HostBrief>::new());
    for ((site, name, kind, variant), (_, document)) in latest.into_iter().take(MAX_DOCUMENTS) {
        let summary = match summaries.get(&document) {
            Some(summary) => String::clone(summary),
            None => HostBrief::summary(&store.document(document)?),
        };
        summaries.insert(document, summary.clone());
        let same = briefs
            .iter()
            .position(|it| (&it.site, &it.kind, &it.summary) == (site, kind, &summary));
        let at = same.unwrap_or_else(|| {
            let (site, kind) = (site.clone(), kind.clone());
            briefs.push(HostBrief {
                names: Vec::new(),
                kind,
                site,
                variants: Vec::new(),
                summary,
            });
            briefs.len() - 1
        });
        let brief = &mut briefs[at];
        for (list, item) in [(&mut brief.names, name), (&mut brief.variants, variant)] {
            if !list.contains(item) {
                list.push(item.clone());
            }
        }
    }
    Ok(briefs)
}

impl HostBrief {
    /// One line from the audit's facts, as JSON.
    pub fn summary(facts: &[u8]) -> String {
        let facts: Facts = serde_json::from_slice(facts).unwrap_or_default();
        let processor = facts.processor.get();
        let entries = facts.vulnerabilities.get().into_iter().flatten();
        let open = entries.filter(|it| it.state() == State::Vulnerable);
        let open = Vec::from_iter(open.map(|it| it.name.as_str())).join(", ");
        let parameters = facts.kernel.command_line.get().map(|it| it.0.join(" "));
        let parts = [
            facts.hostname.get().cloned(),
            processor.and_then(|it| it.name.clone()),
            facts.layout.get().map(|it| count(it.cpus.len(), "CPU")),
            (facts.smt.active.get()).map(|&on| format!("SMT {}", if on { "on" } else { "off" })),
            processor.and_then(|it| Some(format!("microcode {}", it.microcode.as_ref()?))),
            facts.kernel.release.get().map(|it| format!("Linux {it}")),
            parameters
                .filter(|it| !it.is_empty())
                .map(|it| format!("booted with {it}")),
            (!open.is_empty()).then(|| format!("vulnerable to {open}")),
        ];
        match Vec::from_iter(parts.into_iter().flatten()).join("; ") {
            summary if summary.is_empty() => "nothing is known of it".to_owned(),
            summary => summary,
        }
    }
}
