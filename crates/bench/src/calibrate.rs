//! Measures the costs of the real daemon that the model of `skvm model` needs.
//!
//! One synthetic guest sends bursts to another, and waits for each burst to arrive. The costs are
//! the differences between runs that differ in one thing.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

use skvm_control::message::Place;
use skvm_control::status::{State, Status};
use skvm_host::cpu::Cpu;
use skvm_iocm::model::{Costs, Measured};
use skvm_rig::daemon::Daemon;
use skvm_rig::front::frame::{self, Mac};
use skvm_rig::front::nic::HEADER_LEN;
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::{self, Connection, Options, PATIENCE};

use crate::bench::Bench;
use crate::machine::Machine;

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;
const NAMES: [&str; 2] = ["from", "to"];
const MACS: [Mac; 2] = [[2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2]];
const NICS: &str = include_str!("calibrate.toml");
const SMALL: u32 = 64;
const LARGE: u32 = 1514;
/// As many as the engine takes in one turn.
const FULL_BURST: u32 = 32;
/// Long enough for a thread that has run out of work to be fast asleep.
const PAUSE: Duration = Duration::from_micros(50);
const BURSTS: u32 = 600;
const MOVES: u32 = 20;

#[derive(Clone, Copy)]
struct Run {
    io_cores: usize,
    bytes: u32,
    burst: u32,
    /// Whether the receiver sleeps until an interrupt.
    sleeps: bool,
}

const SINGLE: Run = Run {
    io_cores: 1,
    bytes: SMALL,
    burst: 1,
    sleeps: false,
};

/// Nanoseconds for each burst.
#[derive(Clone, Copy)]
struct Times {
    /// The I/O core's useful work.
    busy: f64,
    /// The CPU time of all the worker's threads.
    cpu: f64,
    /// The sender's publishing, with its kick.
    notify: f64,
    /// From before that until the burst has arrived.
    trip: f64,
}

/// Each cost is the median of one measurement in each round.
pub fn calibrate(bench: &Bench) -> io::Result<Costs> {
    let daemons = [0, 1].map(|io_cores| bench.serve(&bench.skvm, io_cores, NICS));
    let [threads, core] = daemons;
    let daemons = [threads?, core?];
    let mut rounds = Vec::new();
    for _ in 0..bench.options.rounds {
        bench.check_interrupt()?;
        rounds.push(round(bench, &daemons)?);
    }
    let median = |cost: fn(&Measured) -> f64| {
        let mut values: Vec<_> = rounds.iter().map(cost).collect();
        values.sort_by(f64::total_cmp);
        let rounded = format!("{:.2e}", values[values.len() / 2].max(0.0));
        rounded.parse().expect("a number that was just printed")
    };
    let measured = Measured {
        packet_ns: median(|it| it.packet_ns),
        byte_ns: median(|it| it.byte_ns),
        batch_ns: median(|it| it.batch_ns),
        interrupt_ns: median(|it| it.interrupt_ns),
        kick_ns: median(|it| it.kick_ns),
        sleep_ns: median(|it| it.sleep_ns),
        wake_latency_ns: median(|it| it.wake_latency_ns),
        move_ns: median(|it| it.move_ns),
    };
    Ok(Costs::new(Machine::describe(bench).hardware(), measured))
}

fn round(bench: &Bench, daemons: &[Daemon; 2]) -> io::Result<Measured> {
    let time = |run: Run| measure(&daemons[run.io_cores], run);
    let full = Run {
        burst: FULL_BURST,
        ..SINGLE
    };
    let (polled, small) = (time(SINGLE)?, time(full)?);
    let large = time(Run {
        bytes: LARGE,
        ..full
    })?;
    let interrupting = time(Run {
        sleeps: true,
        ..SINGLE
    })?;
    let kicked = time(Run {
        io_cores: 0,
        ..SINGLE
    })?;
    let frame_ns = (small.busy - polled.busy) / f64::from(FULL_BURST - 1);
    let byte_ns = (large.busy - small.busy) / f64::from(FULL_BURST * (LARGE - SMALL));
    let sleep_ns = kicked.cpu - polled.busy;
    Ok(Measured {
        packet_ns: frame_ns - byte_ns * f64::from(SMALL),
        byte_ns,
        batch_ns: polled.busy - frame_ns,
        interrupt_ns: interrupting.busy - polled.busy,
        kick_ns: kicked.notify - polled.notify,
        sleep_ns,
        // The model charges the thread's whole sleep and wake before its turn.
        wake_latency_ns: kicked.trip - polled.trip - sleep_ns,
        move_ns: time_moves(&daemons[1], Cpu(bench.options.back_cpu))?,
    })
}

fn measure(daemon: &Daemon, run: Run) -> io::Result<Times> {
    let mut link = Link::connect(daemon, run)?;
    link.send(BURSTS / 4).map_err(io::Error::other)?;
    let before = spent(&daemon.status()?)?;
    let [notify, trip] = link.send(BURSTS).map_err(io::Error::other)?;
    let after = spent(&daemon.status()?)?;
    let each = |nanoseconds: f64| nanoseconds / f64::from(BURSTS);
    Ok(Times {
        busy: each(after[0] - before[0]),
        cpu: each(after[1] - before[1]),
        notify: each(notify.as_nanos() as f64),
        trip: each(trip.as_nanos() as f64),
    })
}

/// The I/O cores' useful time, and the CPU time of the devices' own threads.
fn spent(status: &Status) -> io::Result<[f64; 2]> {
    let mut cpu = 0.0;
    for task in fs::read_dir(format!("/proc/{}/task", status.worker_pid))? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("io-")) {
            let times = fs::read_to_string(task.join("schedstat"))?;
            let run = times.split(' ').next().unwrap_or_default();
            cpu += run.parse::<f64>().map_err(io::Error::other)?;
        }
    }
    let busy = status.io_cores.iter().map(|core| core.busy_ns as f64);
    Ok([busy.sum(), cpu])
}

/// The time of a move as its client sees it, which is more than the queue's pause.
fn time_moves(daemon: &Daemon, core: Cpu) -> io::Result<f64> {
    let _link = Link::connect(daemon, SINGLE)?;
    let start = Instant::now();
    for _ in 0..MOVES / 2 {
        daemon.move_device(NAMES[0], Place::Thread)?;
        daemon.move_device(NAMES[0], Place::Core(core))?;
    }
    Ok((start.elapsed() / MOVES).as_nanos() as f64)
}

/// A sender and a receiver. Dropping it waits until the daemon is ready for the next.
struct Link<'a> {
    ends: Option<[End; 2]>,
    daemon: &'a Daemon,
    run: Run,
}

impl<'a> Link<'a> {
    fn connect(daemon: &'a Daemon, run: Run) -> io::Result<Self> {
        let [from, to] = NAMES.map(|name| End::connect(daemon, name, run.bytes));
        let ends = Some([
            from.map_err(io::Error::other)?,
            to.map_err(io::Error::other)?,
        ]);
        Ok(Self { ends, daemon, run })
    }

    /// Sends `count` bursts, and returns their time in publishing and their time to arrive.
    fn send(&mut self, count: u32) -> front::Result<[Duration; 2]> {
        let [from, to] = self.ends.as_mut().expect("only dropping takes them");
        let (burst, mut times) = (self.run.burst, [Duration::ZERO; 2]);
        to.refill()?;
        if self.run.sleeps {
            return thread::scope(|scope| {
                let receiver = scope.spawn(|| (0..count).try_for_each(|_| to.receive(burst, true)));
                for _ in 0..count {
                    from.send(burst)?;
                    thread::sleep(PAUSE);
                }
                receiver.join().expect("the receiver does not panic")?;
                Ok(times)
            });
        }
        for _ in 0..count {
            let start = from.send(burst)?;
            times[0] += start.elapsed();
            to.receive(burst, false)?;
            times[1] += start.elapsed();
        }
        Ok(times)
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.ends = None;
        for name in NAMES {
            // If this fails, so does the next connection.
            let _ = self
                .daemon
                .wait_for(name, |nic| nic.state == State::Waiting);
        }
    }
}

/// A NIC with a buffer for every place in a ring. It either sends or receives.
struct End {
    connection: Connection,
    buffers: Vec<u64>,
    len: u32,
}

impl End {
    fn connect(daemon: &Daemon, name: &str, bytes: u32) -> front::Result<Self> {
        let options = Options::default();
        let frame = frame::numbered(MACS[1], MACS[0], 0, bytes as usize);
        let bytes = [&[0; HEADER_LEN], &frame[..]].concat();
        let mut connection = Connection::open(&daemon.socket(name), &options, 2)?;
        // An odd number of cache lines, so that the buffers spread over the cache's sets.
        let stride = ((bytes.len() as u64).div_ceil(64) | 1) * 64;
        let count = u64::from(options.queue_size);
        let first = connection.memory().allocate(stride * count);
        let buffers: Vec<_> = (0..count).map(|id| first + id * stride).collect();
        for &buffer in &buffers {
            connection.memory().write(buffer, &bytes);
        }
        connection.start()?;
        daemon.wait_for(name, |nic| nic.virtqueues == 2)?;
        Ok(Self {
            connection,
            buffers,
            len: bytes.len().try_into().expect("a frame is short"),
        })
    }

    /// Returns when it began to publish.
    fn send(&mut self, burst: u32) -> front::Result<Instant> {
        let queue = &mut self.connection.queues[TRANSMIT];
        while queue.ring.take()?.is_some() {}
        for _ in 0..burst {
            let buffer = self.buffers[usize::from(queue.ring.next_id())];
            queue.ring.add(&[Buffer::readable(buffer, self.len)])?;
        }
        let pause = Instant::now();
        while pause.elapsed() < PAUSE {}
        let start = Instant::now();
        queue.notify()?;
        Ok(start)
    }

    fn receive(&mut self, burst: u32, sleeps: bool) -> front::Result<()> {
        let start = Instant::now();
        for _ in 0..burst {
            while self.connection.queues[RECEIVE].ring.take()?.is_none() {
                if sleeps {
                    self.connection.wait(RECEIVE..=RECEIVE)?;
                } else if start.elapsed() > PATIENCE {
                    return Err(front::Error::Stalled);
                }
            }
        }
        self.refill()
    }

    fn refill(&mut self) -> front::Result<()> {
        let queue = &mut self.connection.queues[RECEIVE];
        while queue.ring.free() > 0 {
            let buffer = self.buffers[usize::from(queue.ring.next_id())];
            queue.ring.add(&[Buffer::writable(buffer, self.len)])?;
        }
        queue.notify()
    }
}
