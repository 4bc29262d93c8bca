//! What a running daemon reports. These types are the JSON of `skvm status --json`:
//! fields may be added, but never renamed or removed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skvm_host::cpu::Cpu;

use crate::config::RingLayout;

/// The version of the status document.
pub const SCHEMA: u32 = 1;

/// Counts since the daemon started, by name. They only rise.
pub type Counters = BTreeMap<String, u64>;

/// How fast each of the [`Counters`] rose, in counts a second, over the last second or so.
pub type Rates = BTreeMap<String, f64>;

/// The whole daemon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// See [`SCHEMA`].
    pub schema: u32,
    /// The version of skvm that runs.
    #[serde(default)]
    pub version: String,
    /// The process that opens images and taps.
    pub supervisor_pid: u32,
    /// The process that serves the guests.
    pub worker_pid: u32,
    /// The polling cores. Empty when each device has a thread of its own.
    pub io_cores: Vec<IoCore>,
    /// NICs, disks, then RDMA adapters, each in the config's order.
    pub devices: Vec<Device>,
    /// The switches' uplinks.
    pub uplinks: Vec<Uplink>,
    /// What chooses the I/O cores.
    pub manager: Manager,
    /// The VMs, their CPUs, and the constraints. The supervisor fills this in.
    #[serde(default)]
    pub placement: crate::placement::report::Report,
    /// The links to other hosts, with a `[fabric]`. The supervisor fills this in.
    #[serde(default)]
    pub fabric: Option<crate::fabric::Report>,
    /// What `skvm guard run` reports, if that runs. The supervisor fills this in.
    #[serde(default)]
    pub guard: Option<crate::guard::Report>,
    /// What confines the worker.
    #[serde(default)]
    pub sandbox: crate::sandbox::Sandbox,
}

impl Status {
    /// The device called `name`.
    pub fn device(&self, name: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.name == name)
    }
}

/// One polling core.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IoCore {
    /// The CPU that it is pinned to.
    pub cpu: Cpu,
    /// The share of the last second spent on useful work; empty polls do not count.
    pub busy: f64,
    /// All the time spent on useful work, in nanoseconds.
    pub busy_ns: u64,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

/// What a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A `[[net]]` of the config.
    Net,
    /// A `[[disk]]` of the config.
    Disk,
    /// An `[[rdma]]` of the config.
    Rdma,
}

/// How a device or an uplink is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// No front end is connected.
    Waiting,
    /// A front end is connected, but no ring runs: the guest has no driver yet, or is paused.
    Connected,
    /// It is being served.
    Running,
    /// Its requests wait for `skvm device resume`; the reason says why.
    Paused,
    /// It is not being served; the reason says why.
    Failed,
}

/// One NIC, disk or RDMA adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    /// Its name in the config.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// How it is doing.
    pub state: State,
    /// Why it has failed, and the cure.
    pub reason: Option<String>,
    /// Where it listens.
    pub socket: PathBuf,
    /// The layout of its rings, while they run.
    pub ring: Option<RingLayout>,
    /// How many of its virtqueues run; a NIC has two for each pair.
    pub virtqueues: usize,
    /// The I/O cores that poll it. Empty when it is on a thread of its own.
    pub cpus: Vec<Cpu>,
    /// For a disk that is open, whether it bypasses the host's page cache.
    pub direct: Option<bool>,
    /// For a connected NIC that is on no switch, how it is joined to the host.
    pub path: Option<Path>,
    /// For an RDMA adapter, what its guest has now.
    pub rdma: Option<Rdma>,
    /// Its counters.
    pub counters: Counters,
    /// Their rates.
    pub rates: Rates,
    /// What serving it takes.
    #[serde(flatten)]
    pub service: Service,
}

/// What a guest has on its RDMA adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rdma {
    /// Its network.
    pub network: String,
    /// The addresses at which it is reached.
    pub addresses: Vec<IpAddr>,
    /// Those that it asked for, and that it may not have or another has.
    pub refused_addresses: Vec<IpAddr>,
    /// Its queue pairs.
    pub queue_pairs: usize,
    /// Its memory regions.
    pub memory_regions: usize,
}

/// A switch's tap, macvtap or card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uplink {
    /// The switch.
    pub switch: String,
    /// The host's network device.
    pub interface: String,
    /// Running or failed.
    pub state: State,
    /// Why it has failed, and the cure.
    pub reason: Option<String>,
    /// How it is joined to the host, while it is.
    pub path: Option<Path>,
    /// The counters of a NIC, with the host in the guest's place.
    pub counters: Counters,
    /// Their rates.
    pub rates: Rates,
    /// The I/O cores that poll it. Empty when it is on a thread of its own.
    pub cpus: Vec<Cpu>,
    /// What serving it takes.
    #[serde(flatten)]
    pub service: Service,
}

/// The means by which frames come from the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PathKind {
    /// A tap or macvtap.
    Tap,
    /// AF_XDP, into the daemon's memory.
    Xdp,
    /// AF_XDP, into the guest's buffers.
    ZeroCopy,
}

/// How a NIC or an uplink is joined to the host. The counts start when the host's device is opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Path {
    /// By what means, at this moment.
    pub kind: PathKind,
    /// How many queues of the host's device are open.
    pub queues: usize,
    /// Frames that the kernel put where the guest reads them.
    pub direct_frames: u64,
    /// Why `zero_copy_receive` is set and not in use.
    pub fallback: Option<String>,
    /// With AF_XDP, the kernel's `XDP_OPTIONS_ZEROCOPY`: whether the card itself writes the frames.
    pub kernel_zero_copy: Option<bool>,
    /// With AF_XDP, frames that the kernel dropped, as too long or for lack of a buffer.
    pub kernel_drops: Option<u64>,
}

/// The CPU time that a device gets, and how long it waits for that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    /// The CPUs' worth of work done for it, over the last second or so.
    pub busy: f64,
    /// The mean queueing delay of its batches in that time, in microseconds; `None` without any.
    pub delay_us: Option<f64>,
    /// Whether a limit of its own, from the config, has held it back in that time.
    #[serde(default)]
    pub limited: bool,
    /// Whether the constraint `throttled` is on its VM.
    pub throttled: bool,
    /// All its batches so far.
    pub batches: u64,
    /// Their queueing delays together, in nanoseconds.
    pub total_delay_ns: u64,
}

/// The manager of the I/O cores.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manager {
    /// `throughput` or `latency`.
    pub aim: String,
    /// The queueing delay that the aim `latency` keeps to, in microseconds.
    pub target_delay_us: Option<u64>,
    /// The fewest I/O cores.
    pub min: usize,
    /// The most I/O cores.
    pub max: usize,
    /// The vCPUs, over the last second or so.
    pub vcpus: VcpuLoad,
    /// The samples that it has taken.
    pub samples: u64,
    /// The CPU time that it has used, in nanoseconds.
    pub cpu_ns: u64,
    /// How many decisions of each kind it has taken.
    pub decision_counts: Counters,
    /// The latest, up to [`LATEST_DECISIONS`], oldest first.
    pub decisions: Vec<Decision>,
    /// Why it has stopped, if it has.
    pub failure: Option<String>,
}

/// How many decisions a status has at most.
pub const LATEST_DECISIONS: usize = 32;

/// The load on the CPUs that run guests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VcpuLoad {
    /// How many CPUs they may run on.
    pub cpus: usize,
    /// The mean number of vCPUs on a CPU.
    pub running: f64,
    /// The mean number of vCPUs that wait for one.
    pub waiting: f64,
}

/// Something that the manager did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// When, in seconds since 1970.
    pub time: f64,
    /// `add-core`, `remove-core`, `move`, `fall-back` or `undo`.
    pub kind: String,
    /// What it did, in words: "add CPU 3", "move web1 to CPU 2".
    pub action: String,
    /// Why, in words.
    pub reason: String,
    /// How many I/O cores there were afterwards.
    pub io_cores: usize,
}
