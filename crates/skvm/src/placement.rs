//! `skvm placement`: which VM may run on which CPU.

use serde::Serialize;
use skvm_control::client;
use skvm_control::placement::report::{Report, Standing, Vm};
use skvm_host::cpu::{self, Cpu};

use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output;
use crate::table::Table;

/// Show which CPUs each VM may run on, and the constraints
///
/// CPUS is where a VM's vCPUs may run, as read back from the kernel. PINNED is the part of that
/// which libvirt, the operator or a cpuset chose, and which skvm leaves alone. VHOST counts its
/// workers in the kernel's vhost-net.
#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    config: ConfigFile,
    /// Print one JSON document; `skvm status --json` has the same below `placement`
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document {
    schema: u32,
    #[serde(flatten)]
    report: Report,
}

impl Command {
    /// Asks the daemon, and prints its answer.
    pub fn run(self) -> Result<(), Failure> {
        let status = client::status(&self.config.control_socket()?)?;
        let (schema, report) = (status.schema, status.placement);
        if self.json {
            return output::print_json(&Document { schema, report });
        }
        let io_cores: Vec<_> = status.io_cores.iter().map(|core| core.cpu).collect();
        let cores = format!(
            "I/O cores: {}   vhost-net cores: {}   spare: {}",
            list(&io_cores),
            list(&report.vhost_cpus),
            list(&report.candidate_cpus)
        );
        let notes: Vec<_> = report.vms.iter().flat_map(notes).collect();
        let mut parts = vec![cores, vms(&report), notes.join("\n"), constraints(&report)];
        parts.retain(|part| !part.is_empty());
        output::print(parts.join("\n\n"))
    }
}

fn vms(report: &Report) -> String {
    if let Some(why) = &report.failure {
        return format!("Placement has stopped: {why}");
    }
    if report.vms.is_empty() {
        return "No VMs have been found.".to_owned();
    }
    let header = [
        "VM", "PID", "VCPUS", "CPUS", "PINNED", "NODE", "VHOST", "DEVICES",
    ];
    let mut table = Table::new(header);
    for vm in &report.vms {
        let (cpus, pinned) = (list(&vm.cpus), list(&vm.pinned_cpus));
        let node = or_dash(vm.node.map(|node| node.to_string()).unwrap_or_default());
        let (workers, devices) = (vm.vhost_workers, or_dash(vm.devices.join(" ")));
        table.row([
            &vm.name, &vm.pid, &vm.vcpus, &cpus, &pinned, &node, &workers, &devices,
        ]);
    }
    table.to_string()
}

fn notes(vm: &Vm) -> impl Iterator<Item = String> {
    let shared = Some(&vm.shared_io_cores).filter(|cpus| !cpus.is_empty());
    let notes = [
        vm.reason.as_ref().map(|why| format!("is not moved: {why}")),
        (vm.cpuset.as_ref()).map(|cpus| format!("is confined to CPU {} by a cpuset", list(cpus))),
        shared.map(|cpus| format!("can still run on I/O core {}", list(cpus))),
    ];
    (notes.into_iter().flatten()).map(|note| format!("{} {note}", vm.name))
}

fn constraints(report: &Report) -> String {
    if report.constraints.is_empty() {
        return String::new();
    }
    let mut table = Table::new(["CONSTRAINT", "STATE"]);
    for held in &report.constraints {
        let why = held.reason.as_deref().unwrap_or_default();
        let state = match held.state {
            Standing::Met => "met".to_owned(),
            Standing::Waiting => format!("waiting: {why}"),
            Standing::Unmet => format!("unmet: {why}"),
        };
        let owner = held.guard_pid.map_or("", |_| " (by the guard)");
        table.row([&format!("{}{owner}", held.constraint), &state]);
    }
    table.to_string()
}

fn list(cpus: &[Cpu]) -> String {
    or_dash(cpu::format_list(cpus))
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}
