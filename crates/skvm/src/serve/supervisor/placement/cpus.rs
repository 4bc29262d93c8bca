//! The host's CPUs, and the daemon's share of them, as they come and go.

use std::path::Path;
use std::sync::mpsc;
use std::{io, process, thread};

use skvm_host::cpu;
use skvm_host::mask::CpuMask;
use skvm_host::task::Process;
use skvm_host::topology::Topology;

pub(super) struct Cpus {
    pub topology: Topology,
    /// Those of the daemon's cpuset.
    pub usable: CpuMask,
    /// Those that it was started on, as by `taskset`; all, if that was no fewer.
    pub home: CpuMask,
    probe: Probe,
}

impl Cpus {
    pub fn read() -> io::Result<Self> {
        let home = cpu::allowed()?[..].into();
        let probe = Probe::start()?;
        let usable = probe.usable();
        Ok(Self {
            topology: Topology::read(Path::new("/"))?,
            home: if home == usable { CpuMask::ALL } else { home },
            usable,
            probe,
        })
    }

    /// Whether anything has changed.
    pub fn refresh(&mut self) -> bool {
        let root = Path::new("/");
        let usable = self.probe.usable();
        // The scheduler drops a CPU before it is listed as offline, so wait for that to be settled:
        // otherwise it would seem to have left our cpuset.
        for cpu in (self.usable - usable).iter() {
            cpu::is_online(cpu);
        }
        let changed = usable != self.usable
            || cpu::online(root).is_ok_and(|online| online != self.topology.online());
        if changed && let Ok(topology) = Topology::read(root) {
            (self.topology, self.usable) = (topology, usable);
        }
        changed
    }
}

/// A thread that only sleeps, so it can be given reserved CPUs and I/O cores without running there.
struct Probe {
    process: Process,
    tid: u32,
}

impl Probe {
    fn start() -> io::Result<Self> {
        let (tell, told) = mpsc::channel();
        thread::Builder::new()
            .name("cpuset-probe".into())
            .spawn(move || {
                let _ = tell.send(rustix::thread::gettid().as_raw_pid().cast_unsigned());
                loop {
                    thread::park();
                }
            })?;
        Ok(Self {
            process: Process::open(process::id())?,
            tid: told.recv().map_err(io::Error::other)?,
        })
    }

    /// Asks for every CPU, and sees what the kernel grants. That holds for any kind of cpuset.
    fn usable(&self) -> CpuMask {
        let ask = |cpus| {
            self.process
                .set_affinity(self.tid, cpus)
                .unwrap_or(CpuMask::ALL)
        };
        // The manager may confine all our threads before the answer is read, but not each time.
        let usable = (0..3).map(|_| ask(CpuMask::ALL)).collect();
        if let Ok(ours) = cpu::allowed() {
            ask(ours[..].into());
        }
        usable
    }
}
