//! Frames from the host into one guest, by a tap or by AF_XDP on a veth, in a closed loop.
//!
//! One thread sends and is the guest. With AF_XDP the kernel's copy also runs on that thread's CPU,
//! where a card would do it for nothing; with a tap it runs on the I/O core.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::net::{
    AddressFamily, MMsgHdr, SendAncillaryBuffer, SendFlags, SocketType, netdevice, sendmmsg, socket,
};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use skvm_control::status::PathKind;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::frame::{NUMBER_AT, numbered};
use skvm_rig::front::nic::HEADER_LEN;
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::{Connection, Memory, Options, Wait, feature};

use crate::bench::Bench;
use crate::net::cycles_per_ns;
use crate::pairs::{SETTLE, Sample, Side};

/// Without the check sequence.
const FRAME_LEN: usize = 1514;
const NUMBER: u64 = 0x1518;
const BATCH: usize = 32;
/// Half a ring, so that no frame finds it empty.
const IN_FLIGHT: u64 = 128;
const PAGE: u32 = 4096;
/// Each buffer has a page, and one for its table of descriptors.
const SLOT: u64 = 2 * PAGE as u64;
/// The further pages in each of Linux's big buffers.
const SPARE_PAGES: usize = 17;
/// After this long without a frame, those in flight count as lost.
const SILENCE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Tap,
    Xdp,
    /// Into the buffers that Linux posts, where each frame is then moved to its place.
    ZeroCopy,
    /// Into buffers that have the headroom before the frame's place.
    InPlace,
}

impl Route {
    /// Those that are compared with the tap.
    pub const RIVALS: [Self; 3] = [Self::Xdp, Self::ZeroCopy, Self::InPlace];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tap => "tap",
            Self::Xdp => "xdp",
            Self::ZeroCopy => "zero-copy",
            Self::InPlace => "in-place",
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Tap => "own tap",
            Self::Xdp => "AF_XDP on a veth",
            Self::ZeroCopy => "zero-copy receive on a veth, Linux's buffers",
            Self::InPlace => "zero-copy receive on a veth, buffers with headroom",
        }
    }

    fn kind(self) -> PathKind {
        match self {
            Self::Tap => PathKind::Tap,
            Self::Xdp => PathKind::Xdp,
            Self::ZeroCopy | Self::InPlace => PathKind::ZeroCopy,
        }
    }

    /// A receive buffer's pieces, from the start of its slot, and where its frame starts.
    fn pieces(self) -> (Vec<(u64, u32)>, u64) {
        match self {
            Self::Tap | Self::Xdp => (vec![(0, 1536)], HEADER_LEN as u64),
            Self::ZeroCopy => {
                let spare = [(SLOT, PAGE); SPARE_PAGES];
                ([&[(0, 12), (32, PAGE - 32)], &spare[..]].concat(), 32)
            }
            Self::InPlace => (vec![(244, 2060), (0, 244)], 256),
        }
    }
}

/// Runs `work` with this thread, and all that it starts, in a network of their own.
pub fn isolated<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let home = File::open("/proc/thread-self/ns/net")?;
    // SAFETY: the table of descriptors, which is what makes this call unsafe, stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.map_err(|errno| {
        io::Error::other(format!("cannot make a network: {errno}; run as root"))
    })?;
    // Or the host would add frames of its own. Fails without IPv6.
    let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    let outcome = work();
    move_into_link_name_space(home.as_fd(), None)?;
    outcome
}

pub fn run(line: &str) -> io::Result<()> {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap_or_default())
        .args(words)
        .output();
    let output =
        output.map_err(|error| io::Error::other(format!("{line}: {error}; install iproute2")))?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        ))),
    }
}

/// Makes the network device `name` for `route`. Returns its NIC's keys, and a socket that sends to it.
fn cable(route: Route, name: &str) -> io::Result<(String, OwnedFd)> {
    let (keys, far) = if route == Route::Tap {
        run(&format!("ip tuntap add {name} mode tap"))?;
        run(&format!("tc qdisc replace dev {name} root noqueue"))?;
        (format!("tap = '{name}'"), name.to_owned())
    } else {
        let one = "numtxqueues 1 numrxqueues 1";
        run(&format!(
            "ip link add {name} {one} type veth peer name {name}-far {one}"
        ))?;
        run(&format!("ip link set {name}-far up"))?;
        let keys = format!(
            "xdp = '{name}'\nzero_copy_receive = {}",
            route != Route::Xdp
        );
        (keys, format!("{name}-far"))
    };
    run(&format!("ip link set {name} up"))?;
    let sender = socket(AddressFamily::PACKET, SocketType::RAW, None)?;
    // SAFETY: all zeroes is a valid address, with which the socket hears nothing.
    let mut address: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
    address.sll_family = AddressFamily::PACKET.as_raw();
    address.sll_ifindex = netdevice::name_to_index(&sender, &far)?.cast_signed();
    let len = size_of_val(&address).try_into().map_err(io::Error::other)?;
    // SAFETY: the address is as long as we say.
    match unsafe { libc::bind(sender.as_raw_fd(), (&raw const address).cast(), len) } {
        0 => Ok((keys, sender)),
        _ => Err(io::Error::last_os_error()),
    }
}

pub struct Receiver {
    connection: Connection,
    daemon: Daemon,
    sender: OwnedFd,
    route: Route,
    slots: u64,
    pieces: Vec<(u64, u32)>,
    frame_at: u64,
    in_flight: u64,
    cycles_per_ns: f64,
}

impl Receiver {
    /// Makes a network device called `name`, and serves a guest on it.
    pub fn start(bench: &Bench, skvm: &Path, route: Route, name: &str) -> io::Result<Self> {
        let (keys, sender) = cable(route, name)?;
        let daemon = bench.serve(
            skvm,
            1,
            &format!("[[net]]\nname = 'a'\nmac = '52:54:00:00:00:01'\n{keys}\n"),
        )?;
        let merging = if route.kind() == PathKind::ZeroCopy {
            0
        } else {
            feature::MERGEABLE
        };
        let memory = Memory::new(16 << 20)?;
        memory.preallocate()?;
        let options = Options {
            wait: Wait::Poll,
            memory: Some(memory.clone()),
            ..Options::with(merging | feature::INDIRECT | feature::RECEIVE_OFFLOADS)
        };
        let (pieces, frame_at) = route.pieces();
        let mut receiver = Self {
            connection: Connection::open(&daemon.socket("a"), &options, 2)
                .map_err(io::Error::other)?,
            daemon,
            sender,
            route,
            slots: memory.allocate(SLOT * (u64::from(options.queue_size) + 1)),
            pieces,
            frame_at,
            in_flight: 0,
            cycles_per_ns: cycles_per_ns(),
        };
        receiver
            .refill()
            .and_then(|()| receiver.connection.start())
            .map_err(io::Error::other)?;
        receiver.daemon.wait_for("a", |nic| {
            nic.path.as_ref().is_some_and(|it| it.kind == route.kind())
        })?;
        Ok(receiver)
    }

    fn refill(&mut self) -> skvm_rig::front::Result<()> {
        let queue = &mut self.connection.queues[0];
        let mut buffers = [Buffer::writable(0, 0); SPARE_PAGES + 2];
        let buffers = &mut buffers[..self.pieces.len()];
        while queue.ring.free() > 0 {
            let slot = self.slots + u64::from(queue.ring.next_id()) * SLOT;
            for (buffer, &(at, len)) in buffers.iter_mut().zip(&self.pieces) {
                *buffer = Buffer::writable(slot + at, len);
            }
            match buffers.len() {
                1 => queue.ring.add(buffers)?,
                _ => queue.ring.add_indirect(slot + u64::from(PAGE), buffers)?,
            };
        }
        queue.notify()
    }

    /// Takes the frames that have arrived, and counts them.
    fn collect(&mut self) -> io::Result<u64> {
        let (memory, queue) = self.connection.queue(0);
        let mut count = 0;
        while let Some(used) = queue.ring.take().map_err(io::Error::other)? {
            let at = self.slots + u64::from(used.id) * SLOT + self.frame_at + NUMBER_AT as u64;
            if (used.len as usize, memory.array(at))
                != (HEADER_LEN + FRAME_LEN, NUMBER.to_le_bytes())
            {
                return Err(io::Error::other(format!(
                    "a wrong frame of {} bytes arrived",
                    used.len
                )));
            }
            memory.write(at, &[0; 8]);
            count += 1;
        }
        if count > 0 {
            self.in_flight = self.in_flight.saturating_sub(count);
            self.refill().map_err(io::Error::other)?;
        }
        Ok(count)
    }

    /// Sends for `time`, and says how many frames have arrived.
    fn stream(&mut self, time: Duration) -> io::Result<u64> {
        let frame = numbered(
            [0x52, 0x54, 0, 0, 0, 1],
            [0x52, 0x54, 0, 0, 0, 2],
            NUMBER,
            FRAME_LEN,
        );
        let parts = [IoSlice::new(&frame)];
        let mut controls: [_; BATCH] = std::array::from_fn(|_| SendAncillaryBuffer::default());
        let mut batch = controls
            .each_mut()
            .map(|control| MMsgHdr::new(&parts, control));
        let (start, mut arrived) = (Instant::now(), 0);
        let mut heard = start;
        while start.elapsed() < time {
            if self.in_flight + BATCH as u64 <= IN_FLIGHT {
                self.in_flight += sendmmsg(&self.sender, &mut batch, SendFlags::empty())? as u64;
            }
            match self.collect()? {
                0 if heard.elapsed() > SILENCE => (self.in_flight, heard) = (0, Instant::now()),
                0 => {}
                count => (arrived, heard) = (arrived + count, Instant::now()),
            }
        }
        Ok(arrived)
    }

    /// The I/O core's busy nanoseconds, and the frames that it has delivered.
    fn work(&self) -> io::Result<[u64; 2]> {
        let nic = self.daemon.device("a")?;
        match nic
            .path
            .as_ref()
            .is_some_and(|path| path.kind == self.route.kind())
        {
            true => Ok(["busy_ns", "rx_packets"].map(|name| nic.counters[name])),
            false => Err(io::Error::other(format!(
                "the path has changed: {:?}",
                nic.path
            ))),
        }
    }
}

impl Side for Receiver {
    fn slice(&mut self, window: Duration) -> io::Result<Sample> {
        let before = self.work()?;
        self.stream(SETTLE)?;
        let rate = self.stream(window)? as f64 / window.as_secs_f64();
        let after = self.work()?;
        if rate == 0.0 {
            return Err(io::Error::other("no frame arrived"));
        }
        let [busy_ns, frames] = [0, 1].map(|index| (after[index] - before[index]) as f64);
        let cycles = Some(self.cycles_per_ns * busy_ns / frames);
        Ok(Sample { rate, cycles })
    }
}
