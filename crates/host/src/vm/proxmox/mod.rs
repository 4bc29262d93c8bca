//! The VMs of this node of Proxmox VE.

mod cluster;
mod conf;
mod device;
mod tuning;

use std::path::Path;

use self::cluster::Cluster;
use self::conf::Section;
use super::files::Files;
use super::properties::{Properties, bytes};
use super::{Manager, Memory, Snapshot, Vm, pci_address, qemu};
use crate::cpu;

/// A file with none of these keys is something else.
const USUAL_KEYS: [&str; 9] = [
    "memory", "cores", "sockets", "smbios1", "ostype", "net0", "scsi0", "virtio0", "boot",
];

pub(super) fn all(files: &Files<'_>) -> Vec<Vm> {
    let (cluster, shared_errors) = files.watch(|| Cluster::read(files));
    let read = |file: &Path| {
        let parse = || files.parse(file, |text| parse(&cluster, file, text));
        let (vm, own_errors) = files.watch(parse);
        Some(Vm {
            source: file.to_owned(),
            unread: [shared_errors.clone(), own_errors].concat(),
            ..vm?
        })
    };
    let confs = files.list(&cluster.folder.join("qemu-server"), ".conf");
    let mut vms: Vec<_> = confs.iter().filter_map(|file| read(file)).collect();
    vms.sort_by_key(|vm| vm.id);
    vms
}

pub(super) fn one(files: &Files<'_>, file: &Path, text: &str) -> Result<Vm, String> {
    parse(&Cluster::read(files), file, text)
}

pub(super) fn is_config(text: &str) -> bool {
    let main = &conf::sections(text)[0].keys;
    USUAL_KEYS.iter().any(|key| main.get(key).is_some())
}

/// One VM's config, and its surroundings.
struct Conf<'a> {
    cluster: &'a Cluster<'a>,
    id: Option<u32>,
    main: &'a Properties,
    pending: Option<&'a Properties>,
    snapshots: Vec<&'a Section>,
}

fn parse(cluster: &Cluster<'_>, file: &Path, text: &str) -> Result<Vm, String> {
    let sections = conf::sections(text);
    let main = &sections[0].keys;
    if main.get("rootfs").is_some() {
        return Err("a container's config; skvm serves only VMs".to_owned());
    }
    if !USUAL_KEYS.iter().any(|key| main.get(key).is_some()) {
        return Err("neither a libvirt domain nor a Proxmox VM's config; \
            `virsh dumpxml NAME` and `qm config ID` print those"
            .to_owned());
    }
    let is_pending = |section: &&Section| section.name.eq_ignore_ascii_case("pending");
    let is_special = |section: &Section| section.name.to_lowercase().starts_with("special:");
    let others = sections[1..].iter();
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let conf = Conf {
        cluster,
        id: stem.parse().ok(),
        main,
        pending: others.clone().find(is_pending).map(|it| &it.keys),
        snapshots: others
            .filter(|it| !is_pending(it) && !is_special(it))
            .collect(),
    };
    conf.vm(&stem)
}

impl Conf<'_> {
    fn vm(&self, stem: &str) -> Result<Vm, String> {
        let (main, cluster) = (self.main, self.cluster);
        let count = |key| {
            let value = main.get(key).map(|text| (text, text.parse::<u32>()));
            let bad = |text| format!("`{key}: {text}`: expected a whole number");
            value
                .map(|(text, it)| it.map_err(|_| bad(text)))
                .transpose()
        };
        let all_vcpus =
            (count("sockets")?.unwrap_or(1)).saturating_mul(count("cores")?.unwrap_or(1));
        let pinned_cpus = cpu::parse_list(main.get("affinity").unwrap_or_default())
            .map_err(|error| format!("affinity: {error}"))?;
        let pid_file = |id| cluster.files.path(format!("run/qemu-server/{id}.pid"));
        let pid = self.id.and_then(|id| cluster.files.text(&pid_file(id)));
        let snapshots = self.snapshots.iter().map(|section| Snapshot {
            name: section.name.clone(),
            memory: section.keys.get("vmstate").is_some(),
        });
        let uuid = self.list("smbios1", "");
        // A device that is already served by vhost-user can only be among these.
        let args = main.get("args").unwrap_or_default().split_whitespace();
        let extra = qemu::parse_extra(cluster.files, &args.collect::<Vec<_>>())?;
        let mut vm = Vm {
            name: (main.get("name").filter(|name| !name.is_empty()))
                .map_or(format!("vm{stem}"), str::to_owned),
            uuid: uuid.get("uuid").map(str::to_ascii_lowercase),
            id: self.id,
            manager: Manager::Proxmox,
            pid: pid.and_then(|text| text.trim().parse().ok()),
            vcpus: count("vcpus")?.unwrap_or(all_vcpus),
            tuning: self.tuning(pinned_cpus[..].into(), extra.tuning),
            emulator_cpus: pinned_cpus.clone(),
            pinned_cpus,
            memory: self.memory(extra.memory)?,
            nics: self.numbered("net").map(|key| self.nic(key)).collect(),
            host_devices: self.host_devices(),
            snapshots: snapshots.collect(),
            saved: main.get("vmstate").is_some(),
            emulated: main.flag("kvm") == Some(false),
            template: main.is_on("template"),
            clustered: cluster.has_other_nodes(),
            highly_available: self.id.is_some_and(|id| cluster.keeps_available(id)),
            ..Vm::default()
        };
        for bus in ["virtio", "scsi", "sata", "ide"] {
            vm.disks
                .extend(self.numbered(bus).map(|key| self.disk(bus, key)));
        }
        vm.host_devices.extend(extra.host_devices);
        vm.nics.extend(extra.nics);
        vm.disks.extend(extra.disks);
        Ok(vm)
    }

    fn memory(&self, from_args: Memory) -> Result<Memory, String> {
        let size = self.list("memory", "current");
        let mib = size
            .get("current")
            .filter(|it| !it.is_empty())
            .unwrap_or("512");
        let huge_pages = self.main.get("hugepages").is_some();
        let has_one_of = |keys: &[&str]| keys.iter().any(|key| self.main.get(key).is_some());
        // Proxmox shares the memory that it takes from huge pages, or that virtiofs maps.
        let is_shared = huge_pages || self.numbered("virtiofs").next().is_some();
        Ok(Memory {
            bytes: bytes(mib, "M")
                .ok_or_else(|| format!("`memory: {mib}`: expected a number of MiB"))?,
            shared: from_args.shared || is_shared,
            private_nodes: !is_shared && self.main.flag("numa") == Some(true),
            huge_pages: from_args.huge_pages || huge_pages,
            no_merging: from_args.no_merging || self.main.flag("allow-ksm") == Some(false),
            encrypted: has_one_of(&["amd-sev", "intel-tdx"]),
        })
    }

    fn host_devices(&self) -> Vec<String> {
        let mut addresses = Vec::new();
        for device in self.numbered("hostpci").map(|key| self.list(key, "host")) {
            let listed = device.get("host").into_iter().flat_map(|it| it.split(';'));
            addresses.extend(listed.map(pci_address));
        }
        addresses
    }

    /// The value of `key`, as a list.
    fn list(&self, key: &str, implied: &str) -> Properties {
        Properties::parse(self.main.get(key).unwrap_or_default(), implied)
    }

    /// The keys `stem0`, `stem1` and so on, by number.
    fn numbered(&self, stem: &str) -> impl Iterator<Item = &str> {
        let keys = self.main.0.iter().filter_map(|(key, _)| {
            Some((key.strip_prefix(stem)?.parse::<u8>().ok()?, key.as_str()))
        });
        std::collections::BTreeMap::from_iter(keys).into_values()
    }

    /// Whether the device `key` will change, or go, at the VM's next start.
    fn is_pending(&self, key: &str) -> bool {
        self.pending.is_some_and(|pending| {
            let mut deleted = pending
                .get("delete")
                .unwrap_or_default()
                .split([',', ';', ' ']);
            pending.get(key).is_some() || deleted.any(|it| it.trim_start_matches('!') == key)
        })
    }
}
