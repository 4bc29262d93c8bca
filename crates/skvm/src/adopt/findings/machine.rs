//! What a VM loses as soon as any of its devices moves.

use std::fs;
use std::path::Path;

use rustix::process::geteuid;
use skvm_host::vm::Vm;

use super::Level::{Blocker, Loss, Note};
use super::Part;
use crate::text::{count, some_of};

/// What the rules need to know of the host.
pub struct HostFacts {
    /// Whether KSM runs, or is started when memory gets short.
    merges: bool,
    /// Whether private memory gets transparent huge pages, and shared memory none.
    huge_only_if_private: bool,
    /// The user who would run the daemon.
    user: u32,
}

impl HostFacts {
    /// Reads them below `root`.
    pub fn read(root: &Path) -> Self {
        let setting = |name| fs::read_to_string(root.join("sys/kernel/mm").join(name));
        // The kernel lists the choices, with the chosen one in brackets.
        let is_one_of = |name, choices: &[&str]| {
            setting(name).is_ok_and(|text| choices.iter().any(|choice| text.contains(choice)))
        };
        Self {
            merges: is_one_of("ksm/run", &["1"]) || root.join("etc/ksmtuned.conf").exists(),
            huge_only_if_private: is_one_of(
                "transparent_hugepage/enabled",
                &["[always]", "[madvise]"],
            ) && is_one_of(
                "transparent_hugepage/shmem_enabled",
                &["[never]", "[deny]"],
            ),
            user: geteuid().as_raw(),
        }
    }
}

pub(super) fn memory(vm: &Vm, host: &HostFacts) -> Part {
    let memory = vm.memory;
    let is_ordinary = !memory.shared && !memory.huge_pages;
    let mut findings = Vec::new();
    if is_ordinary && host.merges && !memory.no_merging {
        findings.push(Loss.of(
            "ksm",
            "This host uses KSM, which does not merge shared memory.",
            "See that the host has room for all of this VM's memory.",
        ));
    }
    if is_ordinary && host.huge_only_if_private {
        findings.push(Loss.of(
            "transparent-huge-pages",
            "Once shared, it would get no transparent huge pages on this host.",
            "Write `advise` to /sys/kernel/mm/transparent_hugepage/shmem_enabled, or reserve \
             huge pages and use `skvm args --hugepages`.",
        ));
    }
    findings.push(match (memory.shared, memory.huge_pages) {
        (true, _) => Note.of(
            "shared-memory",
            "It is already shared, as vhost-user requires.",
            "Keep it as it is, with `skvm args --no-memory`.",
        ),
        (false, true) => Note.of(
            "shared-memory",
            "It must become shared, and can stay in huge pages.",
            "Use `skvm args --hugepages`, and restart the VM.",
        ),
        (false, false) => Note.of(
            "shared-memory",
            "It must become shared.",
            "Use what `skvm args` prints, and restart the VM.",
        ),
    });
    let pages = if memory.huge_pages {
        " in huge pages"
    } else {
        ""
    };
    let description = format!("{} MiB{pages}", memory.bytes >> 20);
    Part::new("memory", "memory", description, findings)
}

pub(super) fn whole(vm: &Vm, host: &HostFacts) -> Part {
    let mut findings = Vec::new();
    if vm.memory.encrypted {
        findings.push(Blocker.of(
            "encrypted-memory",
            "Its memory is encrypted, so skvm could not read its rings.",
            "Leave its devices in QEMU.",
        ));
    }
    if vm.memory.private_nodes {
        findings.push(Blocker.of(
            "private-numa",
            "With `numa: 1` and no `hugepages`, Proxmox cannot share its memory.",
            "Turn `numa` off, or give it `hugepages`.",
        ));
    }
    if vm.template {
        findings.push(Blocker.of(
            "template",
            "It is a template, whose images its clones rely on.",
            "Move its clones instead.",
        ));
    }
    if vm.highly_available {
        findings.push(Loss.of(
            "high-availability",
            "It could no longer be restarted on another node, unless that serves its devices too.",
            "Take it out of HA, or give every node its taps and the same config.",
        ));
    }
    // A VM that drives the host's hardware cannot migrate as it is.
    findings.push(if vm.clustered && vm.host_devices.is_empty() {
        Loss.of(
            "migration",
            "It could migrate only to nodes that serve its devices too. Proxmox would copy an `unused` disk on local storage while the guest writes to it, and then delete it.",
            "Give every node the same devices, with their images on shared storage.",
        )
    } else {
        Note.of(
            "migration",
            "It could migrate only to a host that serves its devices too, and not by post-copy.",
            "Give that host the same devices, with their images on shared storage.",
        )
    });
    let with_memory = vm.snapshots.iter().filter(|snapshot| snapshot.memory);
    let names: Vec<_> = with_memory.map(|snapshot| snapshot.name.clone()).collect();
    if !names.is_empty() {
        findings.push(Loss.of(
            "memory-snapshots",
            format!(
                "It has snapshots with memory ({}), and could take no more.",
                some_of(&names)
            ),
            "Take snapshots without memory.",
        ));
    }
    if vm.saved {
        findings.push(Loss.of(
            "saved-state",
            "Its running state is saved, and cannot be resumed on other devices.",
            "Start it, and shut it down, before the move.",
        ));
    }
    if let Some(owner) = vm.owner.filter(|&owner| owner != 0 && owner != host.user) {
        findings.push(Loss.of(
            "owner",
            format!("The user {owner} chose its images and networks, and skvm would open them with your rights."),
            "See that this user may have each of them, or let that user run skvm.",
        ));
    }
    findings.extend(vm.unread.iter().map(|error| {
        let what = format!("It may lose more than is listed: {error}.");
        Loss.of("unread", what, "Make that file readable, and check again.")
    }));
    findings.push(Note.of(
        "guest-view",
        "A device that moves may get another PCI address, and so another name in the guest. \
         A NIC's receive offloads can then be turned off only in the config.",
        "Carry each device's address and boot order over to what `skvm args` prints.",
    ));
    let vcpus = count(usize::try_from(vm.vcpus).unwrap_or(usize::MAX), "vCPU");
    Part::new("vm", "vm", vcpus, findings)
}
