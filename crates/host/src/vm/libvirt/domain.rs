//! A `<domain>`, alone or within the `<domstatus>` of a running one.

use super::xml::{self, Element};
use super::{Instance, disk, interface, tuning};
use crate::cpu::Cpu;
use crate::mask::CpuMask;
use crate::vm::properties::bytes;
use crate::vm::{DiskUse, Manager, Memory, Network, Vm, qemu};

pub(super) fn parse(instance: &Instance<'_>, text: &str) -> Result<Vm, String> {
    xml::parse(text, |top| {
        let domain = match top.tag() {
            "domain" => top,
            "domstatus" => top.child("domain"),
            other => return Err(format!("holds a <{other}>, but a VM is a <domain>")),
        };
        let name = domain.child("name").text();
        let devices = domain.child("devices");
        let (vcpu, tune) = (domain.child("vcpu"), domain.child("cputune"));
        let count = vcpu.get("current").or(vcpu.text()).unwrap_or("1");
        let vcpus = count.trim().parse();
        let vcpus = vcpus.map_err(|_| format!("\"{count}\" is no number of vCPUs"))?;
        let nics = devices.all("interface").enumerate();
        let mut vm = Vm {
            name: name.ok_or("the <domain> has no <name>")?.to_owned(),
            uuid: domain.child("uuid").text().map(str::to_ascii_lowercase),
            manager: Manager::Libvirt,
            pid: top.number("pid"),
            vcpus,
            pinned_cpus: match cpus(tune.all("vcpupin"))? {
                none if none.is_empty() => cpus([vcpu].into_iter())?,
                pins => pins,
            },
            emulator_cpus: cpus(tune.all("emulatorpin"))?,
            memory: memory(domain)?,
            nics: Vec::from_iter(nics.map(|(index, it)| interface::read(instance, index, it))),
            disks: Vec::from_iter(devices.all("disk").map(|it| disk::read(instance, it))),
            tuning: tuning::read(domain, vcpus)?,
            emulated: domain.get("type") == Some("qemu"),
            ..Vm::default()
        };
        add_host_devices(&mut vm, devices);
        add_arguments(&mut vm, instance, domain.child("commandline"))?;
        for job in top.child("blockjobs").all("blockjob") {
            let target = job.child("disk").get("dst");
            if let Some(disk) = vm.disks.iter_mut().find(|it| Some(&*it.id) == target) {
                disk.uses.retain(|it| !matches!(it, DiskUse::BlockJob(_)));
                let kind = job.get("type").unwrap_or("block");
                disk.uses.push(DiskUse::BlockJob(kind.to_owned()));
            }
        }
        Ok(vm)
    })
}

/// The union of the elements' `cpuset`s.
fn cpus<'a>(elements: impl Iterator<Item = Element<'a>>) -> Result<Vec<Cpu>, String> {
    let sets = elements.map(|it| tuning::set(it, "cpuset").map(Option::unwrap_or_default));
    sets.collect::<Result<CpuMask, _>>().map(CpuMask::to_vec)
}

/// `<qemu:commandline>` comes last on QEMU's command line.
fn add_arguments(vm: &mut Vm, instance: &Instance<'_>, line: Element<'_>) -> Result<(), String> {
    let words: Vec<_> = line.all("arg").filter_map(|it| it.get("value")).collect();
    let extra = qemu::parse_extra(instance.files, &words)?;
    vm.host_devices.extend(extra.host_devices);
    (vm.tuning.unresolved_devices).extend(extra.tuning.unresolved_devices);
    if extra.tuning.cpu.name.is_some() {
        vm.tuning.cpu.name = extra.tuning.cpu.name;
        vm.tuning.cpu.flags = extra.tuning.cpu.flags;
    }
    Ok(())
}

fn add_host_devices(vm: &mut Vm, devices: Element<'_>) {
    let mut nics = vm.nics.iter();
    for device in devices.children() {
        let nic = (device.tag() == "interface").then(|| nics.next()).flatten();
        let source = device.child("source");
        if let Some(address) = host_device(device) {
            let interface = nic.map(|nic| (address.clone(), nic.mac.clone()));
            vm.tuning.host_interfaces.extend(interface);
            vm.host_devices.push(address);
        } else if device.is("type", "mdev") {
            let uuid = source.child("address").get("uuid").unwrap_or_default();
            (vm.tuning.unresolved_devices).push(format!("mediated device {uuid}"));
        } else if let (Some(nic), Some(pool)) = (nic, source.get("network"))
            && nic.network == Network::Passthrough
        {
            vm.tuning.unresolved_devices.push(format!("network {pool}"));
        }
    }
}

fn memory(domain: Element<'_>) -> Result<Memory, String> {
    let size = |number: &str, unit: Option<&str>| {
        let unit = unit.unwrap_or("KiB");
        bytes(number, unit).ok_or_else(|| format!("\"{number} {unit}\" is no size of memory"))
    };
    let cells = || domain.child("cpu").child("numa").all("cell");
    let total = domain.child("memory");
    let bytes = match total.text() {
        Some(number) => size(number, total.get("unit"))?,
        None => cells().try_fold(0u64, |sum, cell| {
            let more = size(cell.get("memory").unwrap_or("0"), cell.get("unit"));
            more.map(|more| sum.saturating_add(more))
        })?,
    };
    let backing = domain.child("memoryBacking");
    let shared = |cell: Element<'_>| match cell.get("memAccess") {
        Some(access) => access == "shared",
        None => backing.child("access").is("mode", "shared"),
    };
    Ok(Memory {
        private_nodes: false,
        bytes,
        shared: shared(cells().next().unwrap_or_default()) && cells().all(shared),
        huge_pages: backing.child("hugepages").exists(),
        no_merging: backing.child("nosharepages").exists(),
        encrypted: domain.child("launchSecurity").exists(),
    })
}

/// The PCI address of a `<hostdev>`, or of an `<interface>` or a `<disk>` that is one.
fn host_device(device: Element<'_>) -> Option<String> {
    // For a running domain, this has the function that libvirt took from a pool.
    let actual = device.child("actual").or(device);
    let is_pci = match device.tag() {
        "hostdev" => device.is("type", "pci"),
        "interface" => actual.is("type", "hostdev"),
        "disk" => device.is("type", "nvme"),
        _ => false,
    };
    let address = actual.child("source").child("address");
    let [domain, bus, slot, function] = ["domain", "bus", "slot", "function"].map(|part| {
        let text = address.get(part).unwrap_or("0").trim();
        match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(hex) => u32::from_str_radix(hex, 16).ok(),
            None => text.parse().ok(),
        }
    });
    let (domain, bus, slot, function) = (domain?, bus?, slot?, function?);
    (is_pci && address.exists()).then(|| format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}
