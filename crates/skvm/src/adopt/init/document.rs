//! The text of a new config.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use skvm_control::config::{self, MAX_MTU, MAX_QUEUES};
use skvm_host::topology::Topology;
use skvm_host::vm::{Disk, DiskUse, Manager, Nic, Storage, Vm};
use skvm_host::{account, cpu};

use super::cores;
use super::plan::{Device, Entry, Outcome, Plan};
use crate::adopt::findings::{ACCEPTABLE, Finding, Level};
use crate::adopt::title;
use crate::text::wrap;

const WIDTH: usize = 88;
/// The groups that distributions run libvirt's QEMU in.
const QEMU_GROUPS: [&str; 3] = ["libvirt-qemu", "qemu", "kvm"];
/// The least MTU that a config takes.
const MIN_MTU: u32 = 68;
/// `VIRTIO_BLK_ID_BYTES`, at which QEMU cuts a serial number off too.
const MAX_SERIAL_LEN: usize = 20;

/// `all` is every VM of the host, whose pins count even if it does not move.
pub(super) fn write(root: &Path, all: &[Vm], plan: &Plan<'_>, tables: &[config::Vm]) -> String {
    let (pool, max) = pool(root, all);
    let mut document = Document(format!(
        include_str!("header.toml.in"),
        socket_group = socket_group(root, plan).0,
        pool = pool.0.trim_end(),
        max = max.0,
    ));
    document.0 += &format!(
        include_str!("parts.toml.in"),
        vms = vms(tables, all).0,
        functions = functions(plan).0,
    );
    if plan.vms.is_empty() {
        document.0 += include_str!("example.toml");
    }
    for entry in &plan.vms {
        document.vm(entry);
    }
    document.0.trim_end().to_owned() + "\n"
}

/// A drop-in file, with only what is new.
pub(super) fn addition(all: &[Vm], plan: &Plan<'_>, tables: &[config::Vm]) -> String {
    let mut document = Document::default();
    document.comment("A part of skvm's config, as `skvm init --add` wrote it.");
    if !tables.is_empty() {
        document.0 += &vms(tables, all).0;
    }
    document.0 += &functions(plan).0;
    plan.vms.iter().for_each(|entry| document.vm(entry));
    document.0
}

fn vms(tables: &[config::Vm], all: &[Vm]) -> Document {
    let mut text = Document::default();
    for table in tables {
        text.0 += "\n";
        let is_renamed = |vm: &&Vm| vm.name != table.name && vm.is_called(&table.name);
        if let Some(vm) = all.iter().find(is_renamed) {
            text.comment(&format!("This is {}.", title(vm)));
        }
        text.0 += "[[vm]]\n";
        text.text("name", &table.name);
        match &table.tenant {
            Some(tenant) => text.text("tenant", tenant),
            None => text.comment("tenant = \"…\""),
        }
        table.pid.into_iter().for_each(|pid| text.key("pid", pid));
    }
    if tables.is_empty() {
        text.0 += "# [[vm]]\n# name = \"web1\"\n# tenant = \"acme\"\n";
    }
    text
}

/// Only the operator knows where a function's writes are counted, so these are comments.
fn functions(plan: &Plan<'_>) -> Document {
    let mut text = Document::default();
    for vm in plan.vms.iter().map(|it| it.vm) {
        for address in &vm.host_devices {
            text.0 += "\n";
            text.comment(&format!(
                "If this device of {} is a virtual function, name a counter from guard-sriov.md.",
                title(vm)
            ));
            text.comment("[[guard.function]]");
            text.comment(&format!("name = {address:?}"));
            text.comment("counter = { file = \"…\" }");
        }
    }
    text
}

fn socket_group(root: &Path, plan: &Plan<'_>) -> Document {
    let mut text = Document::default();
    let is_libvirts = |it: &Entry<'_>| it.vm.manager == Manager::Libvirt && it.vm.owner.is_none();
    let groups = fs::read_to_string(root.join("etc/group")).unwrap_or_default();
    let found = QEMU_GROUPS.into_iter().find_map(|name| {
        let mut lines = groups.lines().map(|line| line.split(':'));
        let mut fields = lines.find(|fields| fields.clone().next() == Some(name))?;
        let id = fields.nth(2)?.parse::<u32>().ok()?;
        (id < u32::MAX).then_some((name, id))
    });
    match found.filter(|_| plan.vms.iter().any(is_libvirts)) {
        Some((name, id)) => {
            text.comment(&format!(
                "libvirt's QEMU, in the group {name}, may connect to the devices."
            ));
            // A name that only the other host knows would not load here.
            match account::group(name) {
                Ok(Some(known)) if known == id => text.text("socket_group", name),
                _ => text.key("socket_group", id),
            }
        }
        None => text.comment("socket_group = \"kvm\"    # if QEMU runs as another user than skvm"),
    }
    text
}

/// The lines of `pool` and of `max`.
fn pool(root: &Path, vms: &[Vm]) -> (Document, Document) {
    let (mut pool, mut max) = (Document::default(), Document::default());
    let Ok(topology) = Topology::read(root) else {
        pool.comment("The host's CPUs could not be read. By default the pool has them all.");
        return (pool, max);
    };
    let cores = cores::choose(&topology, vms);
    pool.comment(&cores.reasons.join(" "));
    let online = cpu::online(Path::new("/")).unwrap_or_default();
    if !cores.pool.iter().all(|cpu| online.contains(cpu)) {
        pool.comment(
            "The machine that wrote this lacks these CPUs. On the host itself, remove the #.",
        );
        pool.0 += "# ";
    }
    pool.text("pool", &cpu::format_list(&cores.pool));
    max.key("max", cores.max);
    (pool, max)
}

/// TOML, into which nothing gets except as a comment or a quoted value.
#[derive(Default)]
struct Document(String);

impl Document {
    fn comment(&mut self, text: &str) {
        for line in wrap(text, WIDTH - 2) {
            // Only our own commands may start like one, since operators run them as root.
            let line = line
                .strip_prefix('$')
                .map_or(line.clone(), |rest| format!("\\${rest}"));
            self.0 += &format!("# {line}\n");
        }
    }

    fn key(&mut self, key: &str, value: impl Display) {
        self.0 += &format!("{key} = {value}\n");
    }

    fn text(&mut self, key: &str, value: &str) {
        let escaped = String::from_iter(value.chars().map(|c| match c {
            '\\' | '"' => format!("\\{c}"),
            _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
            _ => c.to_string(),
        }));
        self.key(key, format_args!("\"{escaped}\""));
    }

    fn vm(&mut self, entry: &Entry<'_>) {
        let vm = entry.vm;
        self.0 += "\n";
        self.comment(&format!("======== {}", title(vm)));
        if entry.moves() {
            let memory = match (vm.manager, vm.memory.shared, vm.memory.huge_pages) {
                (_, true, _) => " --no-memory".to_owned(),
                (Manager::Libvirt, _, false) => String::new(),
                (Manager::Libvirt, _, true) => " --hugepages".to_owned(),
                (_, _, false) => format!(" --memory {}M", vm.memory.bytes >> 20),
                (_, _, true) => format!(" --memory {}M --hugepages", vm.memory.bytes >> 20),
            };
            let libvirt = if vm.manager == Manager::Libvirt {
                " --libvirt"
            } else {
                ""
            };
            let emulated = if vm.emulated { " --emulated" } else { "" };
            let names = Vec::from_iter(entry.devices().filter_map(Device::name)).join(" ");
            self.0 += &format!("# skvm args{libvirt}{memory}{emulated} {names}\n");
            for loss in entry.memory.losses() {
                self.comment(&format!("Its memory: {} {}", loss.what, loss.fix));
            }
        }
        for (device, nic) in entry.nics.iter().zip(&vm.nics) {
            self.introduce(device);
            self.net(&device.outcome, nic);
        }
        for (device, disk) in entry.disks.iter().zip(&vm.disks) {
            self.introduce(device);
            self.disk(&device.outcome, disk);
        }
    }

    fn introduce(&mut self, device: &Device) {
        let (id, description) = (&device.id, &device.description);
        self.0 += "\n";
        match &device.outcome {
            Outcome::Stays => self.comment(&format!("{id} stays as it is: {description}")),
            Outcome::LeftOut { reasons } => {
                self.comment(&format!("{id} is LEFT OUT: {description}"));
                for reason in reasons {
                    self.comment(&format!("- {} {}", reason.what, reason.fix));
                }
                let can_accept =
                    |it: &Finding| it.level == Level::Loss && ACCEPTABLE.contains(&it.id);
                if reasons.iter().all(can_accept) {
                    let ids = Vec::from_iter(reasons.iter().map(|it| it.id)).join(",");
                    self.comment(&format!(
                        "To move it all the same, add to that command: --accept {ids}"
                    ));
                }
            }
            Outcome::Net { findings, .. } | Outcome::Disk { findings, .. } => {
                self.comment(&format!("{id}: {description}"));
                for it in findings {
                    let label = if it.level == Level::Note {
                        "Note"
                    } else {
                        "ACCEPTED LOSS"
                    };
                    self.comment(&format!("{label}: {} {}", it.what, it.fix));
                }
            }
        }
    }

    fn net(&mut self, outcome: &Outcome, nic: &Nic) {
        let Outcome::Net {
            name,
            mac,
            tap,
            commands,
            findings,
        } = outcome
        else {
            return;
        };
        match &nic.tap {
            _ if commands.is_empty() => {
                self.comment("Its tap outlives the VM, so skvm takes it over as it is.")
            }
            Some(now) if now != tap => {
                self.comment(&format!(
                    "Its tap is {now} now, a name that another VM may get."
                ));
            }
            _ => {}
        }
        for command in commands {
            self.0 += &format!("# $ {command}\n");
        }
        self.0 += "[[net]]\n";
        for (key, value) in [("name", name), ("mac", mac), ("tap", tap)] {
            self.text(key, value);
        }
        self.queues(nic.queues);
        if let Some(mtu) = nic.mtu {
            self.key("mtu", mtu.clamp(MIN_MTU, MAX_MTU.into()));
        }
        let was_filtered =
            |it: &Finding| it.level > Level::Note && matches!(it.id, "filter" | "firewall");
        if !findings.iter().any(was_filtered) {
            self.key(
                "mac_filter",
                "false    # as now; true keeps the guest to its own address",
            );
        }
        if nic.no_checksum_offload {
            self.key("checksum_offload", false);
        } else if nic.no_segmentation_offload {
            self.key("segmentation_offload", false);
        }
    }

    fn disk(&mut self, outcome: &Outcome, disk: &Disk) {
        let (Outcome::Disk { name, .. }, Storage::Path(path)) = (outcome, &disk.storage) else {
            return;
        };
        self.0 += "[[disk]]\n";
        self.text("name", name);
        self.text("path", &path.to_string_lossy());
        // Any other has been left out, and the guest may have written another format's header.
        let is_qcow2 = disk.format.as_deref() == Some("qcow2");
        self.text("format", if is_qcow2 { "qcow2" } else { "raw" });
        if disk.uses.contains(&DiskUse::PauseOnError) {
            self.text("on_error", "pause");
        }
        if let Some(serial) = &disk.serial {
            let serial = serial.chars().take(MAX_SERIAL_LEN);
            let serial = serial.map(|c| if matches!(c, ' '..='~') { c } else { '_' });
            self.text("serial", &serial.collect::<String>());
        }
        self.queues(disk.queues);
        if let Some(size) = disk.block_size.filter(|&size| size != 512) {
            self.key("block_size", size);
        }
        if let Some(direct) = disk.direct {
            self.key("direct", direct);
        }
        if disk.read_only {
            self.key("read_only", true);
        } else if !disk.discard {
            self.key("discard", "false    # as now");
        }
    }

    fn queues(&mut self, queues: Option<u32>) {
        if let Some(queues) = queues.filter(|&queues| queues > 1) {
            self.key("queues", queues.min(MAX_QUEUES.into()));
        }
    }
}
