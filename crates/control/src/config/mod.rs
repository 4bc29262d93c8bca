//! The config, checked and with its defaults filled in.

mod added;
mod audit;
mod cache_guard;
mod device;
mod error;
mod fabric;
mod guard;
mod mac;
mod metrics;
mod parse;
mod placement;
mod rdma;
mod share;
mod source;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod uplink;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skvm_host::account::User;
use skvm_host::cpu::Cpu;

pub use self::added::{Addition, DeviceKind};
pub use self::audit::{Audit, IoCores, Waiver};
pub use self::cache_guard::{CacheGuard, CacheLevel, DetectorKind, GuardMode, Probing, Response};
pub use self::error::{Error, Problem};
pub use self::fabric::Fabric;
pub use self::guard::{Action, CounterSource, Function, Guard, Means, default_burst};
pub use self::mac::{Mac, MacError};
pub use self::metrics::Metrics;
pub use self::placement::{Placement, Scope};
pub use self::rdma::{Prefix, Rdma};
pub use self::share::Share;
pub use self::sources::Sources;
pub use self::table::is_name;
pub use self::uplink::{CardQueue, UplinkKind};
use crate::sample::Aim;

/// The version of the config's format that this build reads.
pub const VERSION: u32 = 1;
/// The latest set of features that this build can offer.
pub const COMPAT: u32 = 1;
/// The most bytes in all the files of a config.
pub const MAX_FILE_LEN: usize = 4 << 20;
/// The most devices, of all kinds together.
pub const MAX_DEVICES: usize = 4096;
/// The most switches.
pub const MAX_SWITCHES: usize = 4096;
/// The most entries in a folder of drop-in files.
pub const MAX_FILES: usize = 16_384;
/// The most queue pairs of a NIC, and request queues of a disk.
pub const MAX_QUEUES: u16 = 32;
/// The largest MTU.
pub const MAX_MTU: u16 = 9000;

const CONTROL: &str = "control";

/// A whole config. Every value in it has passed its checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// The folder of the sockets; absolute.
    pub run_dir: PathBuf,
    /// The id of a group that may connect to the devices, besides the daemon's user.
    pub socket_group: Option<u32>,
    /// Whom the worker of a daemon that is root runs as.
    pub worker_user: User,
    /// Which set of features front ends are offered.
    pub compat: u32,
    /// The I/O cores.
    pub cores: Cores,
    /// Whose threads are moved, and where.
    pub placement: Placement,
    /// The Prometheus endpoint, unless it is turned off.
    pub metrics: Option<Metrics>,
    /// The links to other hosts, if there are to be any.
    pub fabric: Option<Fabric>,
    /// VMs that the operator named.
    pub vms: Vec<Vm>,
    /// The switches, `default` included.
    pub switches: Vec<Switch>,
    /// The NICs.
    pub nets: Vec<Net>,
    /// The disks.
    pub disks: Vec<Disk>,
    /// The RDMA adapters.
    pub rdmas: Vec<Rdma>,
}

impl Config {
    /// Reads the file at `path`, its drop-in files and the devices that were added to its daemon,
    /// and checks them against this host's CPUs and groups.
    /// Images and taps are not looked for: an absent one fails only its own device.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Sources::read(path)?.parse()
    }

    /// The same for the file at `path` alone.
    pub fn load_alone(path: &Path) -> Result<Self, Error> {
        Sources::read_alone(path)?.parse()
    }

    /// The control socket that the file at `path` names, if that much can be told in spite of a
    /// mistake in the config.
    pub fn salvage_control_socket(path: &Path) -> Option<PathBuf> {
        let source = source::Source::read(path).ok()?;
        Some(parse::salvage_run_dir(&source)?.join(CONTROL))
    }

    /// The NICs, then the disks, then the RDMA adapters.
    pub fn devices(&self) -> impl Iterator<Item = Device<'_>> {
        let nets = self.nets.iter().map(Device::Net);
        let disks = self.disks.iter().map(Device::Disk);
        nets.chain(disks).chain(self.rdmas.iter().map(Device::Rdma))
    }

    /// Where `device` and its front end meet.
    pub fn socket_of(&self, device: Device<'_>) -> PathBuf {
        let connect = device.connect();
        connect.map_or_else(|| self.socket(device.name()), Path::to_owned)
    }

    /// Where the device `name` listens.
    pub fn socket(&self, name: &str) -> PathBuf {
        self.run_dir.join(format!("{name}.sock"))
    }

    /// Where the daemon answers commands. No device's socket can have this name.
    pub fn control_socket(&self) -> PathBuf {
        self.run_dir.join(CONTROL)
    }
}

/// A NIC, a disk or an RDMA adapter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device<'a> {
    /// A `[[net]]`.
    Net(&'a Net),
    /// A `[[disk]]`.
    Disk(&'a Disk),
    /// An `[[rdma]]`.
    Rdma(&'a Rdma),
}

impl<'a> Device<'a> {
    /// Its name.
    pub fn name(self) -> &'a str {
        match self {
            Self::Net(net) => &net.name,
            Self::Disk(disk) => &disk.name,
            Self::Rdma(rdma) => &rdma.name,
        }
    }

    /// Its weight and limits.
    pub fn share(self) -> Share {
        match self {
            Self::Net(net) => net.share,
            Self::Disk(disk) => disk.share,
            Self::Rdma(rdma) => rdma.share,
        }
    }

    /// The socket that its front end listens on, if it does not listen itself.
    pub fn connect(self) -> Option<&'a Path> {
        match self {
            Self::Net(net) => net.connect.as_deref(),
            Self::Disk(disk) => disk.connect.as_deref(),
            Self::Rdma(rdma) => rdma.connect.as_deref(),
        }
    }
}

/// Which CPUs may poll, and how many do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cores {
    /// CPUs shared between vCPUs and I/O cores, in rising order. None is one of the guard's `spare_cpus`.
    pub pool: Vec<Cpu>,
    /// The fewest I/O cores.
    pub min: usize,
    /// The most I/O cores.
    pub max: usize,
    /// How long an I/O core polls a silent queue before it waits for a kick.
    pub poll: std::time::Duration,
    /// What the manager strives for.
    pub aim: Aim,
}

/// A VM that the operator named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    /// Its name.
    pub name: String,
    /// Who owns it.
    pub tenant: Option<String>,
    /// Its process, where that cannot be found by name.
    pub pid: Option<u32>,
}

/// A switch between NICs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    /// Its name.
    pub name: String,
    /// The network device that leads to the host and the outside.
    pub uplink: Option<String>,
    /// How that is reached.
    pub uplink_kind: UplinkKind,
}

/// What a NIC is plugged into.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Link {
    /// The switch of this name.
    Switch(String),
    /// A tap or macvtap device of its own.
    Tap(String),
    /// A queue of a network card, of its own.
    Xdp(CardQueue),
}

/// The virtqueue layout that `skvm args` asks QEMU for. The daemon serves either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RingLayout {
    /// Descriptor table, available ring and used ring.
    Split,
    /// One ring of descriptors.
    Packed,
}

impl fmt::Display for RingLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Split => "split",
            Self::Packed => "packed",
        })
    }
}

/// A guest's NIC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Net {
    /// Its name, which is also its socket's.
    pub name: String,
    /// Its own address.
    pub mac: Mac,
    /// The socket that its front end listens on, if it does not listen itself.
    pub connect: Option<PathBuf>,
    /// What it is plugged into.
    pub link: Link,
    /// Queue pairs. Unset: `args` asks for one, and up to [`MAX_QUEUES`] are served.
    pub queues: Option<u16>,
    /// Its MTU. Unset: the guest is told none, and up to [`MAX_MTU`] is carried.
    pub mtu: Option<u16>,
    /// The VLAN of its untagged frames. Unset: the switch's untagged network.
    pub vlan: Option<u16>,
    /// The VLANs that it sends and receives tagged.
    pub trunk: Vec<u16>,
    /// Whether frames from other source addresses are dropped.
    pub mac_filter: bool,
    /// Further addresses that it may send from, and that are delivered to it.
    pub allowed_macs: Vec<Mac>,
    /// Whether checksum offload is offered.
    pub checksum_offload: bool,
    /// Whether TCP segmentation offload is offered. Never without checksum offload.
    pub segmentation_offload: bool,
    /// CPU cycles to waste on each frame that it sends, as a filter or a cipher would use them.
    pub burn_cycles: u32,
    /// The layout that `args` asks for.
    pub ring: RingLayout,
    /// Its weight and limits.
    pub share: Share,
}

impl Net {
    /// Whether frames are to land in its guest's buffers.
    pub fn has_zero_copy_receive(&self) -> bool {
        matches!(&self.link, Link::Xdp(queue) if queue.zero_copy)
    }
}

/// The format of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// The disk's bytes, and nothing else.
    Raw,
    /// QEMU's copy-on-write format.
    Qcow2,
}

/// What happens when the host's storage fails a disk's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    /// The guest gets an I/O error.
    Report,
    /// The device pauses until it is resumed.
    Pause,
    /// It pauses if space has run out, and reports any other error.
    PauseWhenFull,
}

/// A guest's disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    /// Its name, which is also its socket's.
    pub name: String,
    /// The socket that its front end listens on, if it does not listen itself.
    pub connect: Option<PathBuf>,
    /// The image, in a file or on a block device; absolute.
    pub path: PathBuf,
    /// Its format. Unset: raw, unless it looks like another.
    pub format: Option<Format>,
    /// The files that a qcow2 image may have as backing files, or folders of them; absolute.
    pub allowed_backing: Vec<PathBuf>,
    /// Whether to bypass the host's page cache. Unset: wherever the file system allows it.
    pub direct: Option<bool>,
    /// Whether writes are refused.
    pub read_only: bool,
    /// The serial number that the guest sees: at most 20 printable ASCII characters.
    pub serial: String,
    /// Request queues. Unset: `args` asks for one, and up to [`MAX_QUEUES`] are served.
    pub queues: Option<u16>,
    /// The logical block size in bytes: 512 or 4096.
    pub block_size: u32,
    /// Whether the guest may give space back to the host.
    pub discard: bool,
    /// What a failure of the host's storage does.
    pub on_error: OnError,
    /// The layout that `args` asks for.
    pub ring: RingLayout,
    /// Its weight and limits.
    pub share: Share,
}
