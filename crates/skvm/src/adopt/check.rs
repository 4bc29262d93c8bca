//! `skvm check`: what one VM would lose by moving to skvm.

use serde_json::{Value, json};
use skvm_host::vm::Vm;

use super::findings::{HostFacts, Level, Part, Report, Verdict};
use super::{Host, title};
use crate::failure::Failure;
use crate::output;
use crate::text::{printable, wrap};

/// The version of the JSON document.
const SCHEMA: u32 = 1;
const WIDTH: usize = 80;

/// List what a VM would lose by moving to skvm
///
/// It reads the VM's definition and what surrounds it, such as snapshots, backup jobs and
/// firewall rules, and changes nothing. Each NIC and disk is judged by itself: a NIC can move
/// without the disks. The exit status is 1 if anything would be lost or cannot move.
#[derive(clap::Args)]
pub struct Command {
    /// A VM's name, UUID, Proxmox id or process id, or a file with a libvirt domain or a Proxmox config
    vm: String,
    #[command(flatten)]
    host: Host,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Command {
    /// Prints the findings.
    pub fn run(self) -> Result<(), Failure> {
        let vm = self.host.find(&self.host.inventory()?, &self.vm)?;
        let report = Report::new(&vm, &HostFacts::read(&self.host.root));
        let losses = report.parts().flat_map(Part::losses).count();
        if self.json {
            let parts: Vec<_> = report.parts().collect();
            let vm = facts(&vm);
            output::print_json(
                &json!({ "schema": SCHEMA, "vm": vm, "losses": losses, "parts": parts }),
            )?;
        } else {
            let mut blocks = vec![title(&vm)];
            blocks.extend(report.parts().map(describe));
            blocks.push(wrap(&conclusion(&report), WIDTH).join("\n"));
            output::print(blocks.join("\n\n"))?;
        }
        match losses {
            0 => Ok(()),
            _ => Err(Failure::found()),
        }
    }
}

fn facts(vm: &Vm) -> Value {
    json!({
        "name": vm.name,
        "uuid": vm.uuid,
        "id": vm.id,
        "manager": vm.manager.to_string().to_lowercase(),
        "source": vm.source.to_string_lossy(),
        "pid": vm.pid,
        "vcpus": vm.vcpus,
        "memory_bytes": vm.memory.bytes,
        "pinned_cpus": vm.pinned_cpus,
        "emulator_cpus": vm.emulator_cpus,
        "hostdev_addresses": vm.host_devices,
        "snapshot_names": Vec::from_iter(vm.snapshots.iter().map(|it| &it.name)),
    })
}

fn describe(part: &Part) -> String {
    let verdict = match (part.verdict, part.kind) {
        (Verdict::Ready, "vm" | "memory") => "loses nothing",
        (Verdict::Ready, _) => "can move",
        (Verdict::Loses, _) => "would lose something",
        (Verdict::Blocked, _) => "cannot move",
        (Verdict::Stays, _) => "stays as it is",
    };
    let mut lines = vec![printable(&format!(
        "{}: {verdict} ({})",
        part.id, part.description
    ))];
    for finding in &part.findings {
        let level = match finding.level {
            Level::Note => "note",
            Level::Loss => "LOSS",
            Level::Blocker => "STOP",
        };
        let what = wrap(&format!("{}: {}", finding.id, finding.what), WIDTH - 8);
        let labels = [level].into_iter().chain(std::iter::repeat(""));
        let labelled = labels.zip(what.into_iter().chain(wrap(&finding.fix, WIDTH - 8)));
        lines.extend(labelled.map(|(label, line)| format!("  {label:4}  {line}")));
    }
    lines.join("\n")
}

fn conclusion(report: &Report) -> String {
    let ready = report.devices().filter(|it| it.verdict == Verdict::Ready);
    let ready = Vec::from_iter(ready.map(|it| &*it.id)).join(", ");
    match (report.whole.verdict, report.memory.verdict) {
        (Verdict::Stays, _) => "It has nothing that could move to skvm.".to_owned(),
        (Verdict::Blocked, _) => "None of its devices can move.".to_owned(),
        _ if ready.is_empty() => "None of its devices can move without loss.".to_owned(),
        (Verdict::Loses, _) => {
            format!("{ready} can move, if you accept what the VM as a whole loses.")
        }
        (_, Verdict::Loses) => format!("{ready} can move; see first what its memory loses."),
        _ => format!("{ready} can move without loss."),
    }
}
