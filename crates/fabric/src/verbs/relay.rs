//! Moves slots between the worker and a queue pair.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use skvm_sandbox::{Call, Sysno};

use super::abi::RDMA_VERBS_IOCTL;
use super::port::Wish;
use super::queue_pair::{Endpoint, QueuePair};
use super::slots::{Direction, SLOT_LEN, SLOTS, Slots, Tokens, WorkerEnd};

/// How long the first message has to arrive. It is longer than the device's own tries.
const PROBE_PATIENCE: Duration = Duration::from_secs(8);

/// What a connected relay asks of the kernel, besides `read` and `write`.
pub const RELAY_SYSTEM_CALLS: &[Call] = &[
    Call::to(Sysno::ppoll),
    Call::to(Sysno::recvfrom),
    Call::to(Sysno::sendto),
    Call::to(Sysno::sendmsg),
    // For the providers whose data path goes through the kernel.
    Call::to(Sysno::ioctl).with(1, RDMA_VERBS_IOCTL.cast_signed()),
];

/// One end of a link through an RDMA device. What it takes of the device, it keeps until its
/// process ends. Linux refuses a device's commands from a process whose user, capabilities or
/// Landlock rules have changed since it opened that, so all of those must be settled first.
pub struct Relay {
    queue_pair: QueuePair,
    out: Tokens,
    inward: Tokens,
    /// How many sends and receives have been posted.
    sends: usize,
    receives: usize,
    /// Slots that are being sent, and those that the worker is reading.
    sending: usize,
    lent: usize,
}

impl Relay {
    /// Opens a device, and makes the descriptors for a [`Carrier`](crate::Carrier).
    pub fn open(wish: &Wish) -> io::Result<(Self, WorkerEnd)> {
        let (slots, sockets, theirs) = Slots::create()?;
        let [out, inward] = sockets.map(Tokens);
        let relay = Self {
            queue_pair: QueuePair::open(wish, slots)?,
            out,
            inward,
            sends: 0,
            receives: 0,
            sending: 0,
            lent: 0,
        };
        Ok((relay, theirs))
    }

    /// What the peer must be told.
    pub fn endpoint(&self) -> &Endpoint {
        &self.queue_pair.endpoint
    }

    /// Connects to `peer`, which does the same, and sees that a full slot gets through each way.
    pub fn connect(&mut self, peer: &Endpoint) -> io::Result<()> {
        let queue_pair = &self.queue_pair;
        queue_pair.receive(0)?;
        queue_pair.connect(peer)?;
        queue_pair.arm()?;
        queue_pair.send(0, SLOT_LEN)?;
        let (deadline, mut missing) = (Instant::now() + PROBE_PATIENCE, 2);
        while missing > 0 {
            if queue_pair.poll()?.is_some() {
                missing -= 1;
                continue;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if wait([queue_pair.bell()], left.try_into().ok())? == [false] {
                return Err(io::Error::other(
                    "nothing has arrived from the peer's RDMA device",
                ));
            }
            queue_pair.answer_bell()?;
            queue_pair.arm()?;
        }
        self.offer(SLOTS)
    }

    /// Works until the worker lets go, or `connection` closes, or the device fails.
    pub fn run(&mut self, connection: BorrowedFd<'_>) -> io::Result<()> {
        loop {
            match self.turn(connection) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(error) if is_hang_up(&error) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// False once `connection` has closed. Nothing else can come on it.
    fn turn(&mut self, connection: BorrowedFd<'_>) -> io::Result<bool> {
        self.reap()?;
        let (out, inward) = (self.out.0.as_fd(), self.inward.0.as_fd());
        let fds = [out, inward, self.queue_pair.bell(), connection];
        let [has_filled, has_emptied, has_rung, has_closed] = wait(fds, None)?;
        if has_filled {
            for len in self.out.take(SLOTS - self.sending)? {
                self.queue_pair.send(self.sends, len)?;
                (self.sends, self.sending) = (self.sends + 1, self.sending + 1);
            }
        }
        if has_emptied {
            let count = self.inward.take(self.lent)?.len();
            self.lent -= count;
            self.offer(count)?;
        }
        if has_rung {
            self.queue_pair.answer_bell()?;
            self.queue_pair.arm()?;
        }
        Ok(!has_closed)
    }

    fn offer(&mut self, slots: usize) -> io::Result<()> {
        for _ in 0..slots {
            self.queue_pair.receive(self.receives)?;
            self.receives += 1;
        }
        Ok(())
    }

    /// Turns completions into tokens. Each direction completes in its order.
    fn reap(&mut self) -> io::Result<()> {
        let (mut sent, mut arrived, mut lens) = (0, 0, [0; SLOTS]);
        while let Some((direction, len)) = self.queue_pair.poll()? {
            match direction {
                Direction::Out => sent += 1,
                Direction::In => (lens[arrived], arrived) = (len, arrived + 1),
            }
        }
        (self.sending, self.lent) = (self.sending - sent, self.lent + arrived);
        self.inward.give(&lens[..arrived])?;
        self.out.give(&[0; SLOTS][..sent])
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// Which of `fds` can be read, once any can.
fn wait<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    timeout: Option<Timespec>,
) -> io::Result<[bool; N]> {
    let mut fds = fds.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
    retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
    Ok(fds.map(|it| !it.revents().is_empty()))
}
