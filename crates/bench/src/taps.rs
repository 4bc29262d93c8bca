//! Frames from one NIC to another through their own taps and a bridge: skvm beside the kernel's vhost-net.
//!
//! Where this machine has no vhost-net, the program runs the row in an emulated host that has.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;
use skvm_host::task::Process;
use skvm_rig::front::frame::{Mac, numbered};
use skvm_rig::front::nic::HEADER_LEN;
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::vhost_net::{NODE, VhostNet};
use skvm_rig::front::{self, Connection, Memory, Options, Queue};
use skvm_rig::guest::Spec;

use crate::bench::Bench;
use crate::figures::Figures;
use crate::net::FCS_LEN;
use crate::pairs::{Comparison, SETTLE, Sample, Side};
use crate::receive::{isolated, run};

const RING: u16 = 256;
/// Half a ring, so that no frame finds it empty.
const IN_FLIGHT: u64 = 128;
const BATCH: u64 = 32;
/// After this long without a frame, those in flight count as lost.
const SILENCE: Duration = Duration::from_millis(100);
/// An emulated slice is so many times as long.
const EMULATION: u64 = 4;

/// The frames' size.
#[derive(Clone, Copy)]
pub struct Taps(pub usize);

fn is_here() -> bool {
    fs::File::open(NODE).is_ok()
}

impl Taps {
    pub fn name(self) -> String {
        format!("taps-{}", self.0)
    }

    pub fn work(self) -> String {
        let place = if is_here() {
            ""
        } else {
            ", in an emulated host"
        };
        format!("{} B frames through two taps and a bridge{place}", self.0)
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        if !is_here() {
            return self.measure_emulated(bench);
        }
        isolated(|| {
            let (names, theirs) = (bridge("ours")?, bridge("theirs")?);
            let config = [0, 1].map(|at| {
                let mac = skvm_control::config::Mac(mac(at));
                format!(
                    "[[net]]\nname = '{0}'\ntap = '{0}'\nmac = '{mac}'\n",
                    names[at]
                )
            });
            let daemon = bench.serve(&bench.skvm, 1, &config.concat())?;
            let mut ours = Stream::new(self.0, |memory, at| {
                let options = Options {
                    memory: Some(memory.clone()),
                    ..Options::default()
                };
                let mut connection = Connection::open(&daemon.socket(&names[at]), &options, 2)?;
                connection.start()?;
                let queues = std::mem::take(&mut connection.queues);
                Ok((connection, queues))
            })?;
            let mut peer = Stream::new(self.0, |memory, at| {
                let tap = skvm_host::tap::open(&theirs[at], 1).map_err(io::Error::other)?;
                VhostNet::start(memory, RING, &tap[0])
            })?;
            confine_workers(Cpu(bench.options.back_cpu))?;
            bench.race(&mut ours, &mut peer)
        })
    }

    fn measure_emulated(self, bench: &Bench) -> io::Result<Figures> {
        let home = skvm_host::cpu::allowed()?;
        skvm_host::cpu::pin_thread(&[bench.options.front_cpu, bench.options.back_cpu].map(Cpu))?;
        let spec = Spec::new("host")
            .vcpus(2)
            .memory_mib(1024)
            .kernel_arg("mitigations=off");
        let spec = ["tun", "bridge", "vhost_net"]
            .into_iter()
            .fold(spec, Spec::module);
        let host = spec
            .program(env::current_exe()?)
            .program(&bench.skvm)
            .program(iproute2()?)
            .start();
        skvm_host::cpu::pin_thread(&home)?;
        let mut host = host.map_err(io::Error::other)?;
        host.set_patience(Duration::from_secs(600));
        let (rounds, slice, skvm) = (
            bench.options.rounds,
            EMULATION * bench.options.slice,
            bench.skvm.file_name(),
        );
        let command = format!(
            "test -c {NODE} && skvm-bench --json --skvm /bin/{} --rounds {rounds} --slice {slice} {} 2>/tmp/log || cat /tmp/log",
            skvm.unwrap_or_default().display(),
            self.name()
        );
        let text = host.check(&command).map_err(io::Error::other)?;
        let report = serde_json::from_str::<serde_json::Value>(&text).ok();
        let pairs = report.and_then(|mut it| {
            serde_json::from_value(it["rows"][0]["figures"]["rate"]["pairs"].take()).ok()
        });
        let pairs =
            pairs.ok_or_else(|| io::Error::other(format!("the emulated host said: {text}")))?;
        Ok(Figures::Race {
            rate: Comparison::of(pairs),
            cycles: None,
        })
    }
}

/// Busybox's `ip` cannot make a tap.
fn iproute2() -> io::Result<&'static Path> {
    let mut paths = ["/usr/bin/ip", "/usr/sbin/ip", "/sbin/ip"]
        .into_iter()
        .map(Path::new);
    paths
        .find(|it| it.is_file())
        .ok_or_else(|| io::Error::other("there is no ip; install iproute2"))
}

fn mac(nic: usize) -> Mac {
    [0x52, 0x54, 0, 0, 0, 1 + u8::from(nic > 0)]
}

/// Makes a bridge with two taps, and returns their names.
fn bridge(name: &str) -> io::Result<[String; 2]> {
    run(&format!(
        "ip link add {name} up type bridge mcast_snooping 0"
    ))?;
    let taps = [0, 1].map(|at| format!("{name}{at}"));
    for tap in &taps {
        run(&format!("ip tuntap add {tap} mode tap"))?;
        run(&format!("ip link set {tap} master {name} up"))?;
    }
    Ok(taps)
}

/// Gives this process's vhost-net workers the one CPU that skvm has. Before Linux 6.4 they are
/// processes of their own, and from then on threads of ours.
fn confine_workers(cpu: Cpu) -> io::Result<()> {
    let name = format!("vhost-{}\n", std::process::id());
    let mut count = 0;
    for entry in fs::read_dir("/proc")?
        .chain(fs::read_dir("/proc/self/task")?)
        .flatten()
    {
        let tid = entry.file_name().to_str().and_then(|it| it.parse().ok());
        if let Some(tid) =
            tid.filter(|_| fs::read_to_string(entry.path().join("comm")).is_ok_and(|it| it == name))
        {
            Process::open(tid)?.set_affinity(tid, CpuMask::of(cpu))?;
            count += 1;
        }
    }
    match count {
        2 => Ok(()),
        _ => Err(io::Error::other(format!(
            "found {count} workers of vhost-net, and not two"
        ))),
    }
}

/// One NIC sends to the other, in a closed loop. `T` keeps a back end attached.
struct Stream<T> {
    _backs: [T; 2],
    sending: Queue,
    receiving: Queue,
    _idle: Vec<Queue>,
    /// All that are sent are this one, and all arrive in that one.
    buffers: [Buffer; 2],
    in_flight: u64,
}

impl<T> Stream<T> {
    fn new(
        size: usize,
        attach: impl Fn(&Arc<Memory>, usize) -> front::Result<(T, Vec<Queue>)>,
    ) -> io::Result<Self> {
        let memory = Memory::new(4 << 20)?;
        let (near, mut from) = attach(&memory, 0).map_err(io::Error::other)?;
        let (far, mut to) = attach(&memory, 1).map_err(io::Error::other)?;
        let bytes = [
            &[0; HEADER_LEN],
            &numbered(mac(1), mac(0), 0, size - FCS_LEN)[..],
        ]
        .concat();
        let (len, [out, into]) = (
            u32::try_from(bytes.len()).map_err(io::Error::other)?,
            [0, 1].map(|_| memory.allocate(4096)),
        );
        memory.write(out, &bytes);
        let (sending, receiving) = (from.remove(1), to.remove(0));
        Ok(Self {
            _backs: [near, far],
            sending,
            receiving,
            _idle: from.into_iter().chain(to).collect(),
            buffers: [Buffer::readable(out, len), Buffer::writable(into, 2048)],
            in_flight: 0,
        })
    }

    /// Sends for `time`, and says how many frames have arrived.
    fn run(&mut self, time: Duration) -> front::Result<u64> {
        let (start, mut arrived) = (Instant::now(), 0);
        let mut heard = start;
        while start.elapsed() < time {
            let mut count = 0;
            while let Some(used) = self.receiving.ring.take()? {
                count += u64::from(used.len == self.buffers[0].len);
            }
            if self.receiving.ring.free() > 0 {
                while self.receiving.ring.free() > 0 {
                    self.receiving.ring.add(&self.buffers[1..])?;
                }
                self.receiving.notify()?;
            }
            if count > 0 || heard.elapsed() > SILENCE {
                self.in_flight = if count > 0 {
                    self.in_flight.saturating_sub(count)
                } else {
                    0
                };
                (arrived, heard) = (arrived + count, Instant::now());
            }
            while self.sending.ring.take()?.is_some() {}
            if self.in_flight + BATCH <= IN_FLIGHT && u64::from(self.sending.ring.free()) >= BATCH {
                for _ in 0..BATCH {
                    self.sending.ring.add(&self.buffers[..1])?;
                }
                self.sending.notify()?;
                self.in_flight += BATCH;
            }
        }
        Ok(arrived)
    }
}

impl<T> Side for Stream<T> {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        let arrived = self
            .run(SETTLE)
            .and_then(|_| self.run(window))
            .map_err(io::Error::other)?;
        match arrived {
            0 => Err(io::Error::other("no frame arrived")),
            _ => Ok(Sample {
                rate: arrived as f64 / window.as_secs_f64(),
                cycles: None,
            }),
        }
    }
}
