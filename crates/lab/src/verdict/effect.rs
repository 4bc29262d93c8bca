//! What one variant changes on its machine against another, by the audit's facts.

use std::collections::BTreeSet;

use serde::Serialize;
use skvm_audit::{Path, Severity};
use skvm_host::facts::Facts;
use skvm_host::mitigation::{State, Vulnerability};

/// A run's note that starts so names a vulnerability from which its own processes were protected.
/// The facts cannot show that, since they are the whole machine's.
pub const OWN_PROCESSES: &str = "the measured processes are protected from ";

/// The machine as one run found it.
#[derive(Clone, Debug, Default)]
pub struct Setting {
    pub facts: Facts,
    pub notes: Vec<String>,
}

/// A vulnerability that a variant defends against.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Protection {
    /// The kernel's name for it.
    pub name: String,
    /// Whether a way stays open.
    pub partial: bool,
    /// Whether only the measured processes are defended.
    pub per_process: bool,
    /// What the audit says of a host without the defence, if it knows the name.
    pub severity: Option<Severity>,
    /// Who could then reach whom.
    pub paths: Vec<Path>,
    /// And how.
    pub reason: Option<String>,
}

/// How a variant differs from the one that it is set against.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Effect {
    /// What it defends against, and the other does not or less.
    pub protects: Vec<Protection>,
    /// What the other defends against, and it does not or less.
    pub exposes: Vec<String>,
    /// What else differs, in words.
    pub changes: Vec<String>,
    /// Whether the facts show no difference at all, so that any cost is noise.
    pub changes_nothing: bool,
    /// What the kernel calls vulnerable under it.
    pub vulnerable: Vec<String>,
}

impl Setting {
    fn entries(&self) -> impl Iterator<Item = &Vulnerability> {
        self.facts.vulnerabilities.get().into_iter().flatten()
    }

    fn own(&self) -> BTreeSet<&str> {
        let names = self.notes.iter().map(|it| it.strip_prefix(OWN_PROCESSES));
        names.flatten().collect()
    }

    fn traits(&self) -> [(&'static str, Option<String>); 4] {
        let (facts, processor) = (&self.facts, self.facts.processor.get());
        let switch = |is_on: bool| if is_on { "on" } else { "off" }.to_owned();
        [
            ("kernel", facts.kernel.release.get().cloned()),
            ("microcode", processor.and_then(|it| it.microcode.clone())),
            ("SMT", facts.smt.active.get().copied().map(switch)),
            // It can be forced on where Meltdown's entry does not show it.
            (
                "page-table isolation",
                processor.map(|it| switch(it.flags.contains("pti"))),
            ),
        ]
    }
}

impl Effect {
    pub(super) fn of(own: &Setting, other: Option<&Setting>) -> Self {
        let vulnerable = own.entries().filter(|it| it.state() == State::Vulnerable);
        let mut effect = Self {
            vulnerable: vulnerable.map(|it| it.name.clone()).collect(),
            ..Self::default()
        };
        let Some(other) = other else {
            return effect;
        };
        let mut reworded = Vec::new();
        for entry in own.entries() {
            let Some(before) = other.entries().find(|it| it.name == entry.name) else {
                continue;
            };
            match (before.state(), entry.state()) {
                (was, is) if was == is || was.max(is) == State::Unknown => {
                    reworded.extend(
                        (before.status.get() != entry.status.get()).then_some(&*entry.name),
                    );
                }
                (was, is) if is > was => effect.exposes.push(entry.name.clone()),
                (_, is) => {
                    effect
                        .protects
                        .push(protection(&entry.name, is == State::Partial, false))
                }
            }
        }
        let (ours, theirs) = (own.own(), other.own());
        (effect.protects).extend(
            ours.difference(&theirs)
                .map(|it| protection(it, false, true)),
        );
        (effect.exposes).extend(theirs.difference(&ours).map(|&it| it.to_owned()));
        for ((name, is), (_, was)) in own.traits().into_iter().zip(other.traits()) {
            let differs = is.zip(was).filter(|(is, was)| is != was);
            (effect.changes).extend(differs.map(|(is, was)| format!("{name} from {was} to {is}")));
        }
        if !reworded.is_empty() {
            (effect.changes).push(format!(
                "what the kernel does about {}",
                reworded.join(", ")
            ));
        }
        effect.changes_nothing = own.entries().next().is_some()
            && effect.protects.is_empty()
            && effect.exposes.is_empty()
            && effect.changes.is_empty();
        effect
    }
}

fn protection(name: &str, partial: bool, per_process: bool) -> Protection {
    let threat = skvm_audit::threat(name);
    Protection {
        name: name.to_owned(),
        partial,
        per_process,
        severity: threat.map(|it| it.0),
        paths: threat.map_or(Vec::new(), |it| it.1.to_vec()),
        reason: threat.map(|it| it.2.to_owned()),
    }
}
