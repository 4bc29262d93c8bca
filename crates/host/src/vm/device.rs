//! A VM's NICs and disks, and what its manager does for them.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::BridgeKind;

/// A NIC.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nic {
    /// What it is called within its VM, such as `net0`.
    pub id: String,
    /// Its address, as written.
    pub mac: Option<String>,
    /// What the guest sees: `virtio`, or an emulated card's name.
    pub model: String,
    /// Where its frames go.
    pub network: Network,
    /// Its tap or macvtap device on the host.
    pub tap: Option<String>,
    /// Its queue pairs.
    pub queues: Option<u32>,
    /// The MTU that the guest is told.
    pub mtu: Option<u32>,
    /// The VLAN of its untagged frames.
    pub vlan: Option<u16>,
    /// The VLANs that it sends and receives tagged.
    pub trunk: Vec<RangeInclusive<u16>>,
    /// Whether its bridge keeps it from other isolated ports.
    pub isolated: bool,
    /// Whether checksum offload is turned off.
    pub no_checksum_offload: bool,
    /// Whether segmentation offload is turned off.
    pub no_segmentation_offload: bool,
    /// What its manager or QEMU does for it.
    pub uses: Vec<NicUse>,
}

/// Where a NIC's frames go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Network {
    /// Through a tap into a bridge.
    Bridge {
        /// The bridge.
        name: String,
        /// What it is.
        kind: BridgeKind,
        /// Its MTU, if it is up.
        mtu: Option<u32>,
    },
    /// Through a macvtap device.
    Macvtap {
        /// The device below it.
        lower: String,
        /// `bridge`, `vepa`, `private` or `passthru`.
        mode: String,
    },
    /// Into a tap that someone else made, and that outlives the VM.
    LastingTap,
    /// To a vhost-user back end, at this socket.
    VhostUser(String),
    /// The guest drives a device of the host.
    Passthrough,
    /// Somewhere that no tap can stand for, in words that follow "it is on".
    Other(String),
    /// Nowhere.
    #[default]
    Unplugged,
}

/// Something that is done for a NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NicUse {
    /// A filter of libvirt's or QEMU's, by name.
    Filter(String),
    /// Proxmox's firewall is on for the NIC.
    Firewall {
        /// Whether it is on for the VM, too; `None` if that is not known.
        enabled: Option<bool>,
    },
    /// Limits on its rate, as written.
    Bandwidth(String),
    /// A port that is registered with a switch outside the host, by the kind of that.
    PortProfile(String),
    /// Open vSwitch knows the port by this id.
    PortId(String),
    /// Its link is held down.
    LinkDown,
    /// Its definition has a change that is not applied yet.
    Pending,
}

/// A disk or a drive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    /// What it is called within its VM, such as `vda` or `scsi0`.
    pub id: String,
    /// What the guest sees: `virtio`, `scsi`, `sata` and so on.
    pub bus: String,
    /// What it is, if no plain disk: `cdrom`, `floppy` or `lun`.
    pub drive: Option<String>,
    /// Where its data lies.
    pub storage: Storage,
    /// The format of that, such as `raw` or `qcow2`; `None` if it is not known.
    pub format: Option<String>,
    /// Whether writes are refused.
    pub read_only: bool,
    /// Its serial number.
    pub serial: Option<String>,
    /// Whether the host's page cache is bypassed, if the definition says.
    pub direct: Option<bool>,
    /// Whether the guest may give space back.
    pub discard: bool,
    /// Its logical block size.
    pub block_size: Option<u32>,
    /// Its request queues.
    pub queues: Option<u32>,
    /// What its manager or QEMU does for it.
    pub uses: Vec<DiskUse>,
}

/// Where a disk's data lies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    /// In a file or a block device.
    Path(PathBuf),
    /// In this image of Ceph's, which QEMU reaches by itself.
    Ceph(String),
    /// Behind this protocol, which QEMU speaks by itself.
    Protocol(String),
    /// Behind a vhost-user back end, at this socket.
    VhostUser(String),
    /// In this volume, whose path cannot be told.
    Unresolved(String),
    /// Nowhere.
    #[default]
    Empty,
}

/// Something that is done for a disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskUse {
    /// Proxmox's backups include it. These jobs make them.
    Backups(Vec<String>),
    /// These jobs copy it to other hosts.
    Replication(Vec<String>),
    /// These snapshots hold it.
    Snapshots(Vec<String>),
    /// These checkpoints, for incremental backups, track it.
    Checkpoints(Vec<String>),
    /// A block job of this kind runs on it.
    BlockJob(String),
    /// Limits on its I/O, as written.
    Limits(String),
    /// QEMU encrypts it.
    Encryption,
    /// Several VMs write to it.
    Sharing,
    /// Its writes go to an overlay that is thrown away.
    Transient,
    /// The guest sees only a part of the image.
    Slice,
    /// Each write is durable before it completes.
    WriteThrough,
    /// The guest's flushes are ignored.
    NoFlush,
    /// An I/O error pauses the VM.
    PauseOnError,
    /// Its manager brings the block device up at the VM's start, as this command does.
    Activation(String),
    /// Its definition has a change that is not applied yet.
    Pending,
}

/// What QEMU's cache `mode` does about durability, unless that is to leave it to the guest.
pub(super) fn durability(mode: &str) -> Option<DiskUse> {
    match mode {
        "writethrough" | "directsync" => Some(DiskUse::WriteThrough),
        "unsafe" => Some(DiskUse::NoFlush),
        _ => None,
    }
}

/// Whether QEMU's cache `mode` bypasses the page cache.
pub(super) fn is_direct(mode: &str) -> bool {
    matches!(mode, "none" | "off" | "directsync")
}
