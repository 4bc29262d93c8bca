//! All that an audit knows of one host and its VMs.

mod guest;
mod kernel;
mod layout;
mod live;
mod memory;
mod processor;
mod realtime;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::guest::Guest;
pub use self::kernel::{BootLoader, CommandLine, Kernel, Modules};
pub use self::layout::{Cache, Layout, Seat, Smt};
pub use self::memory::Ksm;
pub use self::processor::Processor;
pub(crate) use self::processor::words;
pub use self::realtime::{CpuPower, IdleState, Interrupt, Realtime};
pub use crate::fact::{Fact, Reading};
use crate::mitigation::Vulnerability;
use crate::pasted;
use crate::pci::Pci;
use crate::resctrl::Resctrl;
use crate::tree::Tree;

/// One host. By default nothing is known. Its texts are as others wrote them, and may hold any
/// character.
///
/// The lab stores these as JSON. So here and in every part, a new field needs a default, and none is renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// Where all this comes from.
    pub origin: Origin,
    /// The host's name.
    pub hostname: Fact<String>,
    /// Its kernel.
    pub kernel: Kernel,
    /// Its first CPU.
    pub processor: Fact<Processor>,
    /// What its kernel says of each vulnerability, by name. It is never absent.
    pub vulnerabilities: Fact<Vec<Vulnerability>>,
    /// Whether cores run several threads.
    pub smt: Smt,
    /// Which CPUs share what.
    pub layout: Fact<Layout>,
    /// Whether equal pages are merged.
    pub ksm: Ksm,
    /// How its caches are partitioned. Absent if resctrl is not mounted.
    pub resctrl: Fact<Resctrl>,
    /// The settings of KVM's and VFIO's modules.
    pub modules: Modules,
    /// `sched_core` in libvirt's `qemu.conf`: `none`, `vcpus`, `emulator` or `full`.
    pub libvirt_core_scheduling: Fact<String>,
    /// Its PCI functions and its IOMMU.
    pub pci: Pci,
    /// What bears on latency.
    pub realtime: Realtime,
    /// Its VMs. Two may have one name.
    pub guests: Vec<Guest>,
    /// Files that are broken or could not be read. They may hide further VMs.
    pub problems: Vec<Problem>,
}

impl Facts {
    /// Reads a host. It changes nothing, and runs no program.
    pub fn read(tree: &Tree) -> Self {
        let (guests, problems) = Guest::read_all(tree);
        Self {
            guests,
            problems,
            ..Self::read_host(tree)
        }
    }

    /// Reads pasted or kept `files`, and nothing of this host. `-` is standard input.
    pub fn from_files(files: &[PathBuf]) -> Self {
        pasted::read(files)
    }

    /// Whether there is neither a VM nor anything about a CPU or a kernel.
    pub fn is_empty(&self) -> bool {
        self.guests.is_empty()
            && self.vulnerabilities.get().is_none()
            && self.processor.get().is_none()
            && self.layout.get().is_none()
            && self.kernel.command_line.get().is_none()
    }

    /// All but the VMs.
    pub(crate) fn read_host(tree: &Tree) -> Self {
        let (kernel, layout) = (Kernel::read(tree), Layout::read(tree));
        let online = layout.get().map(Layout::online).unwrap_or_default();
        Self {
            origin: tree.origin(),
            hostname: tree.text("/proc/sys/kernel/hostname").required(),
            processor: Processor::read(tree),
            vulnerabilities: Vulnerability::read_all(tree),
            smt: Smt::read(tree, &layout),
            ksm: Ksm::read(tree),
            resctrl: Resctrl::read(tree),
            modules: Modules::read(tree),
            libvirt_core_scheduling: libvirt_core_scheduling(tree),
            pci: Pci::read(tree),
            realtime: Realtime::read(tree, &kernel.command_line, online),
            guests: Vec::new(),
            problems: Vec::new(),
            kernel,
            layout,
        }
    }
}

/// The rest of that file is left behind: it can hold the passwords of VNC and SPICE.
fn libvirt_core_scheduling(tree: &Tree) -> Fact<String> {
    let setting = |text: &str| {
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        let (_, value) = pairs.rfind(|(key, _)| key.trim() == "sched_core")?;
        Some(value.split(['"', '\'']).nth(1)?.to_owned())
    };
    let line = |text: &str| setting(text).map(|it| format!("sched_core = \"{it}\""));
    let kept = tree.excerpt("/etc/libvirt/qemu.conf", |it| line(it).unwrap_or_default());
    kept.map(|text| setting(&text).unwrap_or("none".to_owned()))
}

/// Whether systemd starts `service` at boot.
fn is_enabled(tree: &Tree, service: &str) -> Fact<bool> {
    let wanted = "/etc/systemd/system/multi-user.target.wants";
    tree.exists(&format!("{wanted}/{service}.service"))
}

/// Where facts come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// The host that we run on.
    ThisHost,
    /// A folder that stands for another host's root.
    Folder,
    /// A snapshot, packed or not.
    Snapshot {
        /// When it was taken, in seconds since 1970.
        taken: u64,
    },
    /// Files that were pasted or kept. What they do not say is unread.
    #[default]
    Files,
}

/// A file that is broken or could not be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{path}: {why}")]
pub struct Problem {
    /// The file.
    pub path: String,
    /// The cause, and the cure if there is one.
    pub why: String,
}

impl Problem {
    pub(crate) fn new(path: impl AsRef<Path>, why: impl Display) -> Self {
        Self {
            path: path.as_ref().display().to_string(),
            why: why.to_string(),
        }
    }
}
