//! Frames in a closed loop between pairs of ports, with DPDK's virtio-user as the front end.

use std::arch::x86_64::_rdtsc;
use std::io;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use skvm_control::config::RingLayout;
use skvm_control::status::State;
use skvm_rig::daemon::Daemon;
use skvm_rig::dpdk::{self, Nics, Testpmd};
use tempfile::TempDir;

use crate::bench::Bench;
use crate::pairs::{SETTLE, Sample, Side};

/// The shortest Ethernet frame.
pub const SHORTEST: usize = 64;
/// A frame's size counts its check sequence, which virtio does not carry.
pub const FCS_LEN: usize = 4;
/// With these bursts from each port, the frames of a pair just fill one ring.
const BURSTS: u64 = 4;

/// What the front end sends.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub frame_size: usize,
    pub ports: usize,
    pub ring: RingLayout,
}

impl Traffic {
    /// The config of one NIC for each port.
    pub fn config(self) -> String {
        let nic = |port| {
            format!(
                "[[net]]\nname = \"net{port}\"\nmac = \"{}\"\n",
                dpdk::mac(port)
            )
        };
        (0..self.ports).map(nic).collect()
    }
}

/// A front end whose ports are connected, and silent between slices.
pub struct FrontEnd(Testpmd);

impl FrontEnd {
    pub fn connect(bench: &Bench, sockets: &[PathBuf], traffic: Traffic) -> io::Result<Self> {
        let nics = Nics {
            ring: traffic.ring,
            in_order: bench.options.in_order,
            mergeable: true,
            queues: 1,
            frame_len: traffic.frame_size - FCS_LEN,
        };
        Testpmd::front_end(bench.front(), sockets, nics).map(Self)
    }

    /// Connects to the NICs of [`Traffic::config`], and waits until they run.
    pub fn attach(bench: &Bench, daemon: &Daemon, traffic: Traffic) -> io::Result<Self> {
        let names: Vec<_> = (0..traffic.ports)
            .map(|port| format!("net{port}"))
            .collect();
        let sockets: Vec<_> = names.iter().map(|name| daemon.socket(name)).collect();
        let front = Self::connect(bench, &sockets, traffic)?;
        for name in names {
            daemon.wait_for(&name, |nic| {
                nic.state == State::Running && nic.virtqueues == 2
            })?;
        }
        Ok(front)
    }

    /// The frames a second that arrive, over all ports. Each slice starts with fresh frames, so
    /// that a loss in one does not slow the next.
    pub fn circulate(&mut self, window: Duration) -> io::Result<f64> {
        self.0.inject(BURSTS)?;
        sleep(SETTLE);
        self.0.received()?;
        sleep(window);
        let ports = self.0.received()?;
        self.0.stop()?;
        if let Some(port) = ports
            .iter()
            .position(|port| port.rate == 0 || port.errors > 0)
        {
            let why = format!("port {port} stalled or got bad frames: {:?}", ports[port]);
            return Err(io::Error::other(why));
        }
        Ok(ports.iter().map(|port| port.rate as f64).sum())
    }
}

/// skvm, switching by address on one I/O core.
pub struct Skvm {
    front: FrontEnd,
    daemon: Daemon,
    cycles_per_ns: f64,
}

impl Skvm {
    pub fn start(bench: &Bench, skvm: &Path, traffic: Traffic) -> io::Result<Self> {
        Self::attach(bench, bench.serve(skvm, 1, &traffic.config())?, traffic)
    }

    /// With a `daemon` that has the NICs of [`Traffic::config`].
    pub fn attach(bench: &Bench, daemon: Daemon, traffic: Traffic) -> io::Result<Self> {
        Ok(Self {
            front: FrontEnd::attach(bench, &daemon, traffic)?,
            daemon,
            cycles_per_ns: cycles_per_ns(),
        })
    }

    /// The I/O core's busy nanoseconds, and the frames that it has taken.
    fn work(&self) -> io::Result<[u64; 2]> {
        let status = self.daemon.status()?;
        let frames = status
            .devices
            .iter()
            .filter_map(|nic| nic.counters.get("tx_packets"));
        Ok([
            status.io_cores.iter().map(|core| core.busy_ns).sum(),
            frames.sum(),
        ])
    }
}

impl Side for Skvm {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        let before = self.work()?;
        let rate = self.front.circulate(window)?;
        let after = self.work()?;
        let [busy_ns, frames] = [0, 1].map(|index| (after[index] - before[index]) as f64);
        let cycles = Some(self.cycles_per_ns * busy_ns / frames);
        Ok(Sample { rate, cycles })
    }
}

/// DPDK's vhost driver, with its ports wired in pairs.
pub struct Dpdk {
    pub front: FrontEnd,
    pub back: Testpmd,
    _sockets: TempDir,
}

impl Dpdk {
    pub fn start(bench: &Bench, traffic: Traffic) -> io::Result<Self> {
        let dir = tempfile::tempdir()?;
        let sockets: Vec<_> = (0..traffic.ports)
            .map(|port| dir.path().join(port.to_string()))
            .collect();
        let back = Testpmd::back_end(bench.back(), &sockets, true)?;
        Ok(Self {
            front: FrontEnd::connect(bench, &sockets, traffic)?,
            back,
            _sockets: dir,
        })
    }
}

impl Side for Dpdk {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        self.back.start()?;
        let rate = self.front.circulate(window)?;
        let cycles = self
            .back
            .stop()?
            .map(|work| work.cycles as f64 / work.frames as f64);
        Ok(Sample { rate, cycles })
    }
}

/// The rate of the time-stamp counter, in whose cycles DPDK counts.
pub fn cycles_per_ns() -> f64 {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    let now = || (Instant::now(), unsafe { _rdtsc() });
    let start = now();
    sleep(Duration::from_millis(50));
    let end = now();
    (end.1 - start.1) as f64 / (end.0 - start.0).as_nanos() as f64
}
