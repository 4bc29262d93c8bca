//! What the manager sees of a host at each tick, and what it may ask for.
//!
//! The daemon, a recording and the model all give the policy these types and nothing else.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skvm_host::cpu::Cpu;

/// The time between two samples, while there is I/O.
pub const TICK: Duration = Duration::from_millis(10);
/// The same while there is nothing to decide.
pub const SLOW_TICK: Duration = Duration::from_millis(50);
/// How long a host must have had no I/O for that.
pub const IDLE: Duration = Duration::from_millis(500);
/// The most of the devices' own threads that are read for one sample.
pub const READINGS: usize = 12;

/// How many of this many vCPU `threads` are read for one sample: as many as that, or enough to get
/// round them all in half a second.
pub fn vcpu_readings(threads: usize) -> usize {
    threads.min(READINGS.max(threads.div_ceil(50)))
}

/// What the manager strives for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// The most I/O, with no more I/O cores than that takes.
    Throughput,
    /// A mean queueing delay of at most this, with no more I/O cores than that takes.
    Latency(Duration),
}

/// A transmit queue, a request queue or a tap: the smallest thing that can move.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct QueueId {
    /// The device's [position](crate::positions::Positions).
    pub device: u32,
    /// Which of that device's it is.
    pub index: u32,
}

/// What happened on a host since the previous sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The time since then: about a [`TICK`], but longer while the host is idle or overloaded.
    pub elapsed: Duration,
    /// The I/O cores.
    pub cores: Vec<Core>,
    /// The CPUs that could become I/O cores, the most suitable first.
    pub spare: Vec<Spare>,
    /// The guests' CPUs.
    pub vcpus: Vcpus,
    /// Every queue that runs, in rising order of id.
    pub queues: Vec<Queue>,
}

/// One I/O core.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Core {
    /// Its CPU.
    pub cpu: Cpu,
    /// Its NUMA node.
    pub node: u32,
    /// Its time spent on useful work. Empty polls do not count.
    pub busy: Duration,
}

/// A CPU that could become an I/O core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spare {
    /// The CPU.
    pub cpu: Cpu,
    /// Its NUMA node.
    pub node: u32,
}

/// The vCPU threads of all VMs. The kernel adds to the times of a running thread only at its own
/// ticks, which may be 4 ms apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vcpus {
    /// How many CPUs they may run on.
    pub cpus: usize,
    /// A large host's threads are read in turn, and each is taken to go on as it did between its
    /// last two readings. The oldest of those was this long before the previous sample.
    pub age: Duration,
    /// Each VM's. Their order may change from one sample to the next.
    pub vms: Vec<Vm>,
}

impl Vcpus {
    /// The times of all VMs, together.
    pub fn total(&self) -> Vm {
        self.vms.iter().fold(Vm::default(), |sum, vm| Vm {
            run: sum.run.saturating_add(vm.run),
            wait: sum.wait.saturating_add(vm.wait),
        })
    }
}

/// The vCPU threads of one VM, together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vm {
    /// Their time on a CPU.
    pub run: Duration,
    /// Their time in a run queue.
    pub wait: Duration,
}

/// One queue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    /// Which.
    pub id: QueueId,
    /// The I/O core that polls it; `None` on its device's own thread.
    pub core: Option<Cpu>,
    /// Whether the operator chose that place. It cannot move, nor its core be removed.
    pub pinned: bool,
    /// Whether a limit held it back, or its VM is throttled: more CPU would not speed it up.
    pub throttled: bool,
    /// Whether it is the VM that is throttled. That passes, and the queue's load then returns.
    #[serde(default)]
    pub restrained: bool,
    /// The NUMA node of its guest, if that is on one.
    pub node: Option<u32>,
    /// Its guest's position in [`Vcpus::vms`], if that has been found.
    pub vm: Option<u32>,
    /// The CPU time spent on it. On its own thread, that includes going to sleep and waking.
    pub busy: Duration,
    /// The frames or requests served.
    pub operations: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The turns in which it had work.
    pub batches: u64,
    /// How long those turns were waited for, together: for the thread's other queues, or in the
    /// kernel's run queue. Divided by `batches`, this is the mean queueing delay.
    pub delay: Duration,
    /// How often its device's own thread was given a CPU for it.
    pub wakes: u64,
}

/// What the manager asks for. It is carried out in the order of the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Spare CPUs that become I/O cores.
    pub add: Vec<Cpu>,
    /// Queues, each with its new I/O core, or `None` for its device's own thread.
    pub moves: Vec<(QueueId, Option<Cpu>)>,
    /// I/O cores that go back to the vCPUs. A queue that is still on one goes to the I/O core with
    /// the fewest queues, as a new queue does, or to its own thread if there is none.
    pub remove: Vec<Cpu>,
}
