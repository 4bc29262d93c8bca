//! A `<domain>`, alone or within the `<domstatus>` of a running one.

use super::xml::{self, Element};
use super::{Instance, disk, interface};
use crate::cpu::{self, Cpu};
use crate::vm::properties::bytes;
use crate::vm::{DiskUse, Manager, Memory, Vm};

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
        let vcpus = vcpu.number("current").or_else(|| vcpu.text()?.parse().ok());
        let nics = devices.all("interface").enumerate();
        let mut vm = Vm {
            name: name.ok_or("the <domain> has no <name>")?.to_owned(),
            uuid: domain.child("uuid").text().map(str::to_ascii_lowercase),
            manager: Manager::Libvirt,
            pid: top.number("pid"),
            vcpus: vcpus.unwrap_or(1),
            pinned_cpus: match cpus(tune.all("vcpupin"))? {
                none if none.is_empty() => cpus([vcpu].into_iter())?,
                pins => pins,
            },
            emulator_cpus: cpus(tune.all("emulatorpin"))?,
            memory: memory(domain)?,
            nics: Vec::from_iter(nics.map(|(index, it)| interface::read(instance, index, it))),
            disks: Vec::from_iter(devices.all("disk").map(|it| disk::read(instance, it))),
            host_devices: devices.children().filter_map(host_device).collect(),
            ..Vm::default()
        };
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

/// The union of the elements' `cpuset`s, in which `^3` takes a CPU out.
fn cpus<'a>(elements: impl Iterator<Item = Element<'a>>) -> Result<Vec<Cpu>, String> {
    let mut all = std::collections::BTreeSet::new();
    for set in elements.filter_map(|element| element.get("cpuset")) {
        let list = |excluded: bool| {
            let items = set.split(',').map(str::trim);
            let items = items.filter(|item| item.starts_with('^') == excluded);
            let items: Vec<_> = items.map(|item| item.trim_start_matches('^')).collect();
            cpu::parse_list(&items.join(",")).map_err(|error| format!("cpuset: {error}"))
        };
        let excluded = list(true)?;
        let included = list(false)?.into_iter();
        all.extend(included.filter(|cpu| excluded.binary_search(cpu).is_err()));
    }
    Ok(all.into_iter().collect())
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

/// The PCI address of a `<hostdev>`, or of an `<interface>` that is one.
fn host_device(device: Element<'_>) -> Option<String> {
    let is_pci = match device.tag() {
        "hostdev" => device.is("type", "pci"),
        "interface" => device.is("type", "hostdev"),
        _ => false,
    };
    let address = device.child("source").child("address");
    let [domain, bus, slot, function] = ["domain", "bus", "slot", "function"].map(|part| {
        let text = address.get(part).unwrap_or("0");
        match text.strip_prefix("0x") {
            Some(hex) => u32::from_str_radix(hex, 16).ok(),
            None => text.parse().ok(),
        }
    });
    let (domain, bus, slot, function) = (domain?, bus?, slot?, function?);
    (is_pci && address.exists()).then(|| format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}
