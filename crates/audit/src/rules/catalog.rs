//! What Linux's `Documentation/admin-guide/hw-vuln/` says of each entry under `vulnerabilities`.
//! The paths are those of its table in `attack_vector_controls.rst`, where that has the entry.

use crate::Path::{self, GuestToGuest, GuestToHost, WithinHost};
use crate::Severity::{self, Critical, High, Medium};
use crate::scene::Vendor::{self, Amd, Intel};

pub(crate) struct Entry {
    pub name: &'static str,
    /// Of a host that does not defend against it.
    pub severity: Severity,
    pub paths: &'static [Path],
    pub reason: &'static str,
    /// The kernel's parameters that turn the defence off.
    pub off: &'static [&'static str],
    /// The one that turns it on, in a kernel that was built to leave it off.
    pub on: Option<&'static str>,
    /// Whose CPUs can have it, so that a kernel which lacks the entry leaves a question open.
    pub vendors: &'static [Vendor],
}

pub(super) const HOST: &[Path] = &[GuestToHost];
pub(super) const GUESTS: &[Path] = &[GuestToGuest];
pub(super) const BOTH: &[Path] = &[GuestToHost, GuestToGuest];

pub(crate) fn find(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|it| it.name == name)
}

pub(super) const ENTRIES: &[Entry] = &[
    Entry {
        name: "gather_data_sampling",
        severity: High,
        paths: BOTH,
        reason: "A guest can sample what the host and other guests left in vector registers.",
        off: &["gather_data_sampling=off"],
        on: None,
        vendors: &[Intel],
    },
    Entry {
        name: "ghostwrite",
        severity: Critical,
        paths: BOTH,
        reason: "Any code can write to physical memory with a vector instruction.",
        off: &[],
        on: None,
        vendors: &[],
    },
    Entry {
        name: "indirect_target_selection",
        severity: High,
        paths: HOST,
        reason: "A guest can steer the host's indirect branches and returns, in spite of eIBRS.",
        off: &["indirect_target_selection=off"],
        on: Some("indirect_target_selection=on"),
        vendors: &[Intel],
    },
    Entry {
        name: "itlb_multihit",
        severity: High,
        paths: HOST,
        reason: "A guest can lock the host up by changing the size of a page that it runs.",
        off: &["kvm.nx_huge_pages=off"],
        on: Some("kvm.nx_huge_pages=force"),
        vendors: &[Intel],
    },
    Entry {
        name: "l1tf",
        severity: Critical,
        paths: BOTH,
        reason: "A guest can read whatever the host or another guest left in the L1 data cache.",
        off: &["l1tf=off", "kvm-intel.vmentry_l1d_flush=never"],
        on: Some("l1tf=flush"),
        vendors: &[Intel],
    },
    Entry {
        name: "mds",
        severity: High,
        paths: BOTH,
        reason: "A guest can sample what the host and other guests left in the CPU's buffers.",
        off: &["mds=off"],
        on: Some("mds=full"),
        vendors: &[Intel],
    },
    Entry {
        name: "meltdown",
        severity: Medium,
        paths: &[WithinHost],
        reason: "Any process of the host, such as a hijacked QEMU, can read all memory.",
        off: &["nopti", "pti=off", "kpti=0"],
        on: Some("pti=on"),
        vendors: &[Intel],
    },
    Entry {
        name: "mmio_stale_data",
        severity: High,
        paths: BOTH,
        reason: "A guest that drives a device can get at others' stale data through it.",
        off: &["mmio_stale_data=off"],
        on: Some("mmio_stale_data=full"),
        vendors: &[Intel],
    },
    Entry {
        name: "old_microcode",
        severity: Medium,
        paths: BOTH,
        reason: "The microcode is older than the kernel knows of, so it may lack fixes.",
        off: &[],
        on: None,
        vendors: &[],
    },
    Entry {
        name: "reg_file_data_sampling",
        severity: High,
        paths: BOTH,
        reason: "A guest can sample what others left in the registers of an Atom core.",
        off: &["reg_file_data_sampling=off"],
        on: Some("reg_file_data_sampling=on"),
        vendors: &[Intel],
    },
    Entry {
        name: "retbleed",
        severity: High,
        paths: HOST,
        reason: "A guest can steer the host's returns, and so make it leak its memory.",
        off: &["retbleed=off"],
        on: Some("retbleed=auto"),
        vendors: &[Intel, Amd],
    },
    Entry {
        name: "spec_rstack_overflow",
        severity: High,
        paths: BOTH,
        reason: "A guest can poison the return predictor, and so make others leak their memory.",
        off: &["spec_rstack_overflow=off"],
        on: Some("spec_rstack_overflow=safe-ret"),
        vendors: &[Amd],
    },
    Entry {
        name: "spec_store_bypass",
        severity: Medium,
        paths: &[WithinHost],
        reason: "No process of the host can keep its loads from running ahead of its stores.",
        off: &[
            "spec_store_bypass_disable=off",
            "nospec_store_bypass_disable",
            "ssbd=force-off",
        ],
        on: None,
        vendors: &[Intel, Amd],
    },
    Entry {
        name: "spectre_v1",
        severity: Medium,
        paths: &[WithinHost],
        reason: "A process of the host can make the kernel run past a check, and leak its memory.",
        off: &["nospectre_v1"],
        on: None,
        vendors: &[Intel, Amd],
    },
    Entry {
        name: "spectre_v2",
        severity: High,
        paths: BOTH,
        reason: "A guest can steer others' branches, and so make them leak their memory.",
        off: &["nospectre_v2", "spectre_v2=off"],
        on: Some("spectre_v2=auto"),
        vendors: &[Intel, Amd],
    },
    Entry {
        name: "srbds",
        severity: High,
        paths: BOTH,
        reason: "A guest can sample the random numbers that others draw, on any core.",
        off: &["srbds=off"],
        on: None,
        vendors: &[Intel],
    },
    Entry {
        name: "tsa",
        severity: High,
        paths: BOTH,
        reason: "A guest can infer the data of the host and of other guests from its own timing.",
        off: &["tsa=off"],
        on: Some("tsa=on"),
        vendors: &[Amd],
    },
    Entry {
        name: "tsx_async_abort",
        severity: High,
        paths: BOTH,
        reason: "With TSX, a guest can sample what the host and other guests left in buffers.",
        off: &["tsx_async_abort=off"],
        on: Some("tsx_async_abort=full"),
        vendors: &[Intel],
    },
    Entry {
        name: "vmscape",
        severity: High,
        paths: HOST,
        reason: "A guest can steer the branches of its QEMU, and so read that process's memory.",
        off: &["vmscape=off"],
        on: Some("vmscape=ibpb"),
        vendors: &[Intel, Amd],
    },
];
