//! RDMA writes between two synthetic guests, beside what the hardware needs for the same work.

use std::hint::{black_box, spin_loop};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{io, thread};

use skvm_host::cpu::{self, Cpu};
use skvm_rig::daemon::Daemon;
use skvm_rig::front::frame::pattern;
use skvm_rig::front::rdma::{
    Adapter, Attributes, Endpoint, Gid, Region, Request, Shape, Spread, Status, access, connect,
};
use skvm_rig::front::{self, Error, Memory, Options, PATIENCE};

use crate::bench::Bench;
use crate::figures::Target;
use crate::pairs::{SETTLE, Sample, Side};

const DEVICES: &str = "[[rdma]]\nname = \"a\"\n[[rdma]]\nname = \"b\"\n";
const LARGE: u32 = 64 << 10;
const SMALL: u32 = 32;
/// As many as perftest keeps in flight.
const SLOTS: u32 = 128;
/// The steps of a loop between two looks at the clock.
const STEPS: u32 = 64;
/// The rest between two timed trips, so that none waits for what is left to do of the last.
const GAP: Duration = Duration::from_micros(3);

#[derive(Clone, Copy)]
pub enum Rdma {
    Write,
    Latency,
}

impl Rdma {
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "rdma-write",
            Self::Latency => "rdma-latency",
        }
    }

    pub fn work(self) -> &'static str {
        match self {
            Self::Write => "64 KiB RDMA writes",
            Self::Latency => "A 32 B RDMA write, from its posting until it is seen",
        }
    }

    pub fn peer(self) -> &'static str {
        match self {
            Self::Write => "memcpy",
            Self::Latency => "a cache line's round trip",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Write => "GB/s",
            Self::Latency => "ns",
        }
    }

    pub fn target(self) -> Target {
        match self {
            Self::Write => Target::Ratio(0.9),
            Self::Latency => Target::RatioUnder(3.0),
        }
    }
}

/// Repeats `copy`, which moves [`LARGE`] bytes, through a slice. The rate is in GB/s.
fn bandwidth(window: Duration, mut copy: impl FnMut() -> front::Result<()>) -> io::Result<Sample> {
    let mut run = |window| {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < window {
            (0..STEPS).try_for_each(|_| copy())?;
            count += STEPS;
        }
        Ok(f64::from(count) * f64::from(LARGE) / start.elapsed().as_nanos() as f64)
    };
    let rate: front::Result<_> = run(SETTLE).and_then(|_| run(window));
    Ok(Sample {
        rate: rate.map_err(io::Error::other)?,
        cycles: None,
    })
}

/// Times `trip` again and again through a slice. The result is its median in nanoseconds, less that of
/// reading the clock.
fn latency(window: Duration, mut trip: impl FnMut() -> front::Result<()>) -> io::Result<Sample> {
    let (start, mut trips, mut readings) = (Instant::now(), Vec::new(), Vec::new());
    while trips.is_empty() || start.elapsed() < SETTLE + window {
        let [before, began] = [(); 2].map(|()| Instant::now());
        trip().map_err(io::Error::other)?;
        let ended = Instant::now();
        if began - start >= SETTLE {
            trips.push(ended - began);
            readings.push(began - before);
        }
        while ended.elapsed() < GAP {}
    }
    let [trip, reading] = [trips, readings].map(|mut all| {
        // The clock may have steps of 10 ns, so this averages the middle fifth.
        all.sort_unstable();
        let middle = &all[all.len() * 2 / 5..=all.len() * 3 / 5];
        middle.iter().sum::<Duration>().as_nanos() as f64 / middle.len() as f64
    });
    Ok(Sample {
        rate: trip - reading,
        cycles: None,
    })
}

/// Spins until `look` finds something.
#[inline]
fn spin<T>(mut look: impl FnMut() -> front::Result<Option<T>>) -> front::Result<T> {
    let mut deadline = None;
    loop {
        for _ in 0..1 << 16 {
            if let Some(found) = look()? {
                return Ok(found);
            }
            spin_loop();
        }
        if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) {
            return Err(Error::Stalled);
        }
    }
}

/// Two guests on one I/O core, which the calling thread drives.
pub struct Skvm {
    row: Rdma,
    sender: Endpoint,
    /// The source and the target.
    buffers: [Region; 2],
    adapters: [Adapter; 2],
    /// Ends each small write, and seeds the data of each slice's large ones.
    serial: u64,
    _daemon: Daemon,
}

impl Skvm {
    pub fn start(bench: &Bench, skvm: &Path, row: Rdma) -> io::Result<Self> {
        Self::attach(bench.serve(skvm, 1, DEVICES)?, row).map_err(io::Error::other)
    }

    fn attach(daemon: Daemon, row: Rdma) -> front::Result<Self> {
        let guest = |name, number| {
            let gid = Gid::v4(10, 0, 0, number);
            let mut adapter = Adapter::connect(&daemon.socket(name), &Options::default(), gid)?;
            let pages = adapter.pages(LARGE.into(), Spread::Contiguous);
            let buffer = adapter.register(adapter.domain, &pages, 0, LARGE, access::ALL)?;
            front::Result::Ok((adapter, buffer))
        };
        let ((mut a, from), (mut b, to)) = (guest("a", 1)?, guest("b", 2)?);
        let shape = Shape {
            slots: SLOTS,
            slot_len: 256,
            ..Shape::default()
        };
        Ok(Self {
            row,
            sender: connect(&mut a, &mut b, &shape, &Attributes::default())?.0,
            buffers: [from, to],
            adapters: [a, b],
            serial: 0,
            _daemon: daemon,
        })
    }

    /// What the hardware needs for the same, on the back end's CPU.
    pub fn limit(&self, bench: &Bench) -> Limit {
        Limit {
            row: self.row,
            cpu: Cpu(bench.options.back_cpu),
            buffers: [0, 1].map(|side| {
                let memory = self.adapters[side].memory().clone();
                (memory, self.buffers[side].pages.address(0))
            }),
        }
    }

    /// Keeps the send ring full of signalled writes.
    fn stream(&mut self, window: Duration) -> io::Result<Sample> {
        let (sender, [from, to]) = (&mut self.sender, &self.buffers);
        self.serial += 1;
        from.write(0, &pattern(self.serial, LARGE as usize));
        let slot = Request::write(&[from.whole()], to.remote(0)).encode();
        let reap = |sender: &mut Endpoint| match spin(|| sender.sent.poll())?.status {
            Status::Success => Ok(()),
            status => Err(Error::Wrong(format!("a write ended with {status:?}"))),
        };
        (1..SLOTS)
            .try_for_each(|_| sender.post_slot(&slot))
            .map_err(io::Error::other)?;
        let sample = bandwidth(window, || {
            reap(sender).and_then(|()| sender.post_slot(&slot))
        })?;
        (1..SLOTS)
            .try_for_each(|_| reap(sender))
            .map_err(io::Error::other)?;
        match from.bytes() == to.bytes() {
            true => Ok(sample),
            false => Err(io::Error::other("the target differs from the source")),
        }
    }

    /// Posts an inline write, and polls the other guest's memory for its last bytes.
    fn ping(&mut self, window: Duration) -> io::Result<Sample> {
        let to = &self.buffers[1];
        let mut slot = Request::write(&[], to.remote(0))
            .inline(&[0; SMALL as usize])
            .unsignalled()
            .encode();
        let (at, last) = (slot.len() - 8, to.u64(SMALL - 8));
        latency(window, || {
            self.serial += 1;
            slot.put(at, &self.serial.to_le_bytes());
            self.sender.post_slot(&slot)?;
            spin(|| Ok((last.load(Acquire) == self.serial).then_some(())))
        })
    }
}

impl Side for Skvm {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        match self.row {
            Rdma::Write => self.stream(window),
            Rdma::Latency => self.ping(window),
        }
    }
}

/// A thread that stands in for the I/O core, and does only what cannot be left out.
pub struct Limit {
    row: Rdma,
    cpu: Cpu,
    /// The guest addresses of the source and the target.
    buffers: [(Arc<Memory>, u64); 2],
}

impl Limit {
    fn copy(&self, window: Duration) -> io::Result<Sample> {
        let [(source, from), (target, to)] = &self.buffers;
        cpu::pin_thread(&[self.cpu])?;
        bandwidth(window, || {
            target.copy_from(black_box(*to), source, *from, LARGE as usize);
            Ok(())
        })
    }

    /// One cache line goes to and fro: we write odd numbers to it, and the other CPU even ones.
    fn bounce(&self, window: Duration) -> io::Result<Sample> {
        const END: u64 = u64::MAX;
        #[repr(align(128))]
        struct Line(AtomicU64);
        let line = &Line(AtomicU64::new(0)).0;
        thread::scope(|scope| {
            let echo = scope.spawn(|| {
                cpu::pin_thread(&[self.cpu])?;
                loop {
                    match line.load(Acquire) {
                        END => return io::Result::Ok(()),
                        odd if odd % 2 == 1 => line.store(odd + 1, Release),
                        _ => spin_loop(),
                    }
                }
            });
            let mut even = 0;
            let sample = latency(window, || {
                line.store(even + 1, Release);
                even += 2;
                spin(|| Ok((line.load(Acquire) == even).then_some(())))
            });
            line.store(END, Release);
            echo.join().expect("it does not panic").and(sample)
        })
    }
}

impl Side for Limit {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        match self.row {
            Rdma::Write => thread::scope(|scope| {
                let copier = scope.spawn(|| self.copy(window));
                copier.join().expect("it does not panic")
            }),
            Rdma::Latency => self.bounce(window),
        }
    }
}
