//! What one VM would lose by moving to skvm: pure rules, from what it uses to findings.

mod disk;
mod machine;
mod nic;

use serde::Serialize;
use skvm_host::vm::Vm;

pub use self::machine::HostFacts;
pub use self::nic::{is_netdev_name, mac};

/// The losses that an operator can decide to live with.
pub const ACCEPTABLE: [&str; 22] = [
    "backups",
    "bandwidth",
    "block-job",
    "bus",
    "checkpoints",
    "filter",
    "firewall",
    "high-availability",
    "io-limits",
    "link-down",
    "memory-snapshots",
    "migration",
    "model",
    "mtu",
    "owner",
    "pending",
    "port-profile",
    "replication",
    "saved-state",
    "snapshots",
    "unread",
    "write-through",
];

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Nothing that the VM uses is lost.
    Note,
    /// The move works, and costs something that the VM uses.
    Loss,
    /// skvm cannot serve it as it is.
    Blocker,
}

/// One consequence of a move.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// Its kind, for programs and for `--accept`.
    pub id: &'static str,
    /// How much it matters.
    pub level: Level,
    /// What happens, as a sentence.
    #[serde(rename = "reason")]
    pub what: String,
    /// What to do about it, as a sentence.
    pub fix: String,
}

impl Level {
    /// A finding of this level.
    pub fn of(self, id: &'static str, what: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding {
            id,
            level: self,
            what: what.into(),
            fix: fix.into(),
        }
    }
}

/// What becomes of a part of a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It moves without loss.
    Ready,
    /// It moves, and loses something.
    Loses,
    /// It cannot move as it is.
    Blocked,
    /// It is nothing that skvm would serve.
    Stays,
}

/// A device, the memory, or the VM as a whole.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    /// `vm`, `memory`, `net` or `disk`.
    pub kind: &'static str,
    /// What it is called within its VM.
    pub id: String,
    /// What it is, in a few words.
    pub description: String,
    /// What becomes of it.
    pub verdict: Verdict,
    /// Why, the gravest first.
    pub findings: Vec<Finding>,
}

impl Part {
    fn new(kind: &'static str, id: &str, description: String, mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
        Self {
            kind,
            id: id.to_owned(),
            description,
            verdict: match findings.first().map(|finding| finding.level) {
                Some(Level::Blocker) => Verdict::Blocked,
                Some(Level::Loss) => Verdict::Loses,
                Some(Level::Note) | None => Verdict::Ready,
            },
            findings,
        }
    }

    fn staying(kind: &'static str, id: &str, description: String) -> Self {
        Self {
            verdict: Verdict::Stays,
            ..Self::new(kind, id, description, Vec::new())
        }
    }

    /// Its findings that are more than notes.
    pub fn losses(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|it| it.level > Level::Note)
    }
}

/// The findings on one VM.
pub struct Report {
    /// What it loses as soon as any device moves.
    pub whole: Part,
    /// What its memory loses by being shared, as vhost-user requires.
    pub memory: Part,
    /// One for each of the VM's NICs.
    pub nics: Vec<Part>,
    /// One for each of the VM's disks.
    pub disks: Vec<Part>,
}

impl Report {
    /// Applies the rules.
    pub fn new(vm: &Vm, host: &HostFacts) -> Self {
        let mut report = Self {
            whole: machine::whole(vm, host),
            memory: machine::memory(vm, host),
            nics: vm.nics.iter().map(nic::judge).collect(),
            disks: Vec::from_iter(vm.disks.iter().map(|it| disk::judge(vm.manager, it))),
        };
        if report.devices().all(|it| it.verdict == Verdict::Stays) {
            for part in [&mut report.whole, &mut report.memory] {
                *part = Part::staying(part.kind, &part.id, part.description.clone());
            }
        }
        report
    }

    /// The NICs, then the disks.
    pub fn devices(&self) -> impl Iterator<Item = &Part> {
        self.nics.iter().chain(&self.disks)
    }

    /// The devices, the memory and the whole.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.devices().chain([&self.memory, &self.whole])
    }
}

fn pending() -> Finding {
    Level::Loss.of(
        "pending",
        "Its definition has a change that waits for the VM's next start.",
        "Apply or revert the change, and check again.",
    )
}
