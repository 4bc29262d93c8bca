//! The VMs of a host, defined or running, in terms that do not depend on their manager.
//!
//! Everything is read from files below a root folder. No manager is asked, and no program is run.

mod device;
mod files;
mod libvirt;
mod netdev;
pub(crate) mod properties;
mod proxmox;
mod qemu;
#[cfg(test)]
mod tests;
mod tuning;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::device::{Disk, DiskUse, Network, Nic, NicUse, Storage};
use self::files::Files;
pub use self::files::{Error, MAX_FILE_LEN};
pub(crate) use self::files::{read as read_text, text_of};
pub use self::netdev::BridgeKind;
pub use self::tuning::{CachePartition, CacheShare, CpuModel, Tuning};
use crate::cpu::Cpu;

/// What starts a VM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Manager {
    /// libvirt: the system's daemon, or a user's.
    Libvirt,
    /// Proxmox VE.
    Proxmox,
    /// Nothing that we know: there is only a process.
    #[default]
    Qemu,
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Libvirt => "libvirt",
            Self::Proxmox => "Proxmox",
            Self::Qemu => "QEMU",
        })
    }
}

/// One VM. Its texts are as its owner wrote them, and may hold any character.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vm {
    /// Its name, which another VM may have too.
    pub name: String,
    /// Its UUID, in lower case.
    pub uuid: Option<String>,
    /// Its number in Proxmox.
    pub id: Option<u32>,
    /// What starts it.
    pub manager: Manager,
    /// The file that it was read from.
    pub source: PathBuf,
    /// The user who defines it, unless that is the host's own manager.
    pub owner: Option<u32>,
    /// Its QEMU, while it runs.
    pub pid: Option<u32>,
    /// How many vCPUs it starts with.
    pub vcpus: u32,
    /// The CPUs that its definition keeps its vCPUs on, in rising order.
    pub pinned_cpus: Vec<Cpu>,
    /// The same for QEMU's other threads.
    pub emulator_cpus: Vec<Cpu>,
    /// Its memory.
    pub memory: Memory,
    /// Its NICs.
    pub nics: Vec<Nic>,
    /// Its disks and drives.
    pub disks: Vec<Disk>,
    /// The PCI addresses of the host's devices that it drives itself.
    pub host_devices: Vec<String>,
    /// What decides what it shares with other VMs.
    pub tuning: Tuning,
    /// Its snapshots.
    pub snapshots: Vec<Snapshot>,
    /// Whether its running state lies in a file, to be resumed.
    pub saved: bool,
    /// Whether its definition says that it runs without KVM.
    pub emulated: bool,
    /// Whether it never runs, but is cloned.
    pub template: bool,
    /// Whether its manager can move it to other hosts.
    pub clustered: bool,
    /// Whether its manager restarts it on another host when this one fails.
    pub highly_available: bool,
    /// Files that may say more about it, and could not be read.
    pub unread: Vec<Error>,
}

/// A VM's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Its size.
    pub bytes: u64,
    /// Whether other processes can map it.
    pub shared: bool,
    /// Whether it comes from the host's reserved huge pages.
    pub huge_pages: bool,
    /// Whether it is withheld from KSM.
    pub no_merging: bool,
    /// Whether the CPU hides it from the host, as SEV and TDX do.
    pub encrypted: bool,
    /// Whether its manager gives it private NUMA nodes, and has no setting to share them.
    pub private_nodes: bool,
}

/// A snapshot of a VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// Its name.
    pub name: String,
    /// Whether it holds the running state, too.
    pub memory: bool,
}

/// What was found on a host.
#[derive(Debug)]
pub struct Inventory {
    /// The VMs: libvirt's, Proxmox's, then other QEMU processes.
    pub vms: Vec<Vm>,
    /// Files and folders that could not be read. They may hide further VMs.
    pub unread: Vec<Error>,
}

impl Inventory {
    /// Finds the VMs of the host whose files are below `root`.
    pub fn read(root: &Path) -> Self {
        let files = Files::new(root);
        let (mut processes, stuck) = qemu::running(&files);
        let mut vms = libvirt::all(&files);
        vms.extend(proxmox::all(&files));
        // A copy of a host's files may leave /proc out; its managers are then believed.
        let has_processes = files.path("proc/1").exists() || !processes.is_empty();
        for vm in vms.iter_mut().filter(|_| has_processes) {
            if vm.pid.is_some_and(|pid| stuck.contains(&pid)) {
                continue;
            }
            let found = processes.iter().position(|it| it.pid == vm.pid);
            let process = found.map(|position| processes.remove(position));
            vm.pid = process.as_ref().and_then(|it| it.pid);
            // Its manager has chosen them by now.
            if let Some(process) = process.filter(|_| !vm.tuning.unresolved_devices.is_empty()) {
                vm.host_devices = process.host_devices;
                vm.tuning.unresolved_devices = process.tuning.unresolved_devices;
            }
        }
        vms.extend(processes);
        Self {
            vms,
            unread: files.into_errors(),
        }
    }
}

impl Vm {
    /// Reads a libvirt domain or a Proxmox VM's config. Storage, networks and jobs that it names
    /// are looked for below `root`.
    pub fn from_file(root: &Path, file: &Path) -> Result<Self, Error> {
        Self::parse(Files::new(root), file, &files::read(file)?)
    }

    /// The same for the `text` of a definition that stands alone. No other file is read.
    pub(crate) fn from_text(file: &Path, text: &str) -> Result<Self, Error> {
        Self::parse(Files::none(), file, text)
    }

    /// Whether `text` has the keys of a Proxmox config, sound or not.
    pub(crate) fn is_proxmox_config(text: &str) -> bool {
        proxmox::is_config(text)
    }

    fn parse(files: Files<'_>, file: &Path, text: &str) -> Result<Self, Error> {
        let text = text.trim_start();
        let vm = if text.starts_with('<') {
            libvirt::one(&files, text)
        } else {
            proxmox::one(&files, file, text)
        };
        Ok(Self {
            source: file.to_owned(),
            unread: files.into_errors(),
            ..vm.map_err(|why| Error::new(file, why))?
        })
    }

    /// Whether `word` is its name, its number in Proxmox or its UUID.
    pub fn is_called(&self, word: &str) -> bool {
        let mut uuid = self.uuid.iter();
        self.name == word
            || self.id.is_some_and(|id| word.parse() == Ok(id))
            || uuid.any(|uuid| uuid.eq_ignore_ascii_case(word))
    }
}

/// A PCI address as sysfs writes it. QEMU and Proxmox let the domain be left out.
fn pci_address(written: &str) -> String {
    let address = written.trim().to_ascii_lowercase();
    match address.matches(':').count() {
        1 => format!("0000:{address}"),
        _ => address,
    }
}
