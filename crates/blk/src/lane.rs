//! The lane of a request queue: from the guest's ring to io_uring, and back.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use skvm_host::cpu::Cpu;
use skvm_iocore::{Lane, Progress, Ring, Work, new_bell};
use skvm_vring::has_feature;
use virtio_bindings::virtio_blk::{VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_ID_BYTES};

use crate::command::{Command, HEADER_LEN, Header, Kind, Status};
use crate::disk::{Backing, Counters};
use crate::flush::Turn;
use crate::layer::in_memory;
use crate::qcow2::{Link, Route, Service};
use crate::request::{Request, Step};
use crate::uring::{DEPTH, Operation, Uring};

/// The most requests taken in one poll.
const BATCH: usize = 32;
/// The same for direct I/O. The kernel holds a batch back until all of it is submitted, and
/// completions wait meanwhile, so a large one leaves the device idle.
const DIRECT_BATCH: usize = 4;
/// A poll takes no more requests once they have this many bytes.
const BUDGET: u64 = 256 << 10;
/// The most requests in flight; one more operation is the flush.
const MAX_REQUESTS: usize = DEPTH as usize - 1;
/// The flush's tag. Any other operation has the slot of its request.
const FLUSH: u64 = u64::MAX;

/// Reads and writes since the counters were last added to: how many, and their bytes.
#[derive(Default)]
struct Tally {
    reads: (u64, u64),
    writes: (u64, u64),
}

pub(crate) struct RequestLane {
    ring: Ring,
    backing: Arc<Backing>,
    uring: Uring,
    /// For a qcow2 image.
    link: Option<Link>,
    /// Grows to the depth that the guest really uses.
    slots: Vec<Request>,
    free: Vec<usize>,
    /// The requests that wait for the next flush, and for the one in flight.
    unflushed: Vec<usize>,
    flushing: Vec<usize>,
    /// Rings when it is this queue's turn to flush, and when `link` has an answer.
    bell: Arc<OwnedFd>,
    /// A driver that cannot flush counts on each write being durable (5.2.6.2).
    write_through: bool,
    draining: bool,
    tally: Tally,
}

impl RequestLane {
    pub(crate) fn new(
        ring: Ring,
        backing: Arc<Backing>,
        qcow2: Option<&Service>,
    ) -> io::Result<Self> {
        let bell = Arc::new(new_bell()?);
        Ok(Self {
            uring: Uring::new(&backing.image)?,
            link: qcow2.map(|service| service.link(bell.clone())),
            write_through: !has_feature(ring.queue.features(), VIRTIO_BLK_F_FLUSH),
            ring,
            backing,
            slots: Vec::new(),
            free: Vec::new(),
            unflushed: Vec::new(),
            flushing: Vec::new(),
            bell,
            draining: false,
            tally: Tally::default(),
        })
    }

    fn in_flight(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// How many more requests it takes now.
    fn room(&self) -> usize {
        if self.draining {
            0
        } else {
            MAX_REQUESTS - self.in_flight()
        }
    }

    /// Begins the guest's new requests, up to `budget`.
    fn take_requests(&mut self, budget: Work) -> Work {
        let batch = if self.backing.image.is_direct() {
            DIRECT_BATCH
        } else {
            BATCH
        };
        let want = budget.batch(self.room().min(batch));
        let count = self.ring.fetch(want).min(want);
        for chain in self.ring.queue.staged() {
            chain.reader().prefetch(0, HEADER_LEN);
        }
        let mut taken = Work::default();
        for _ in 0..count {
            if taken.bytes >= BUDGET.min(budget.bytes) {
                break;
            }
            let Some(len) = self.take_request() else {
                self.ring
                    .fail("a request has no whole header, or no room for its status");
                break;
            };
            taken.operations += 1;
            taken.bytes += len;
        }
        taken
    }

    /// Begins the oldest staged request, and says how many bytes it moves.
    #[inline]
    fn take_request(&mut self) -> Option<u64> {
        let Backing { image, options, .. } = &*self.backing;
        let chain = self.ring.queue.staged().next()?;
        let mut data = chain.reader();
        let (header, room) = (
            Header::read(&mut data)?,
            chain.writer().len().checked_sub(1)?,
        );
        let parsed = Command::parse(header, data, room, image.len(), options);

        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Request::default());
            self.slots.len() - 1
        });
        let request = &mut self.slots[slot];
        self.ring.queue.hold(&mut request.held);
        let command = parsed.unwrap_or_default();
        request.begin(command, image);
        match (parsed, command.kind) {
            (Err(status), _) => self.finish(slot, status),
            (_, Kind::Identify) => {
                let mut serial = [0; VIRTIO_BLK_ID_BYTES as usize];
                serial
                    .iter_mut()
                    .zip(options.serial.bytes())
                    .for_each(|(to, from)| *to = from);
                request.held.chain().writer().take(room).write(&serial);
                self.finish(slot, Status::Ok);
            }
            (_, Kind::Flush) if !options.read_only => self.unflushed.push(slot),
            _ if command.len == 0 => self.finish(slot, Status::Ok),
            _ => self.issue(slot),
        }
        Some(if command.kind == Kind::Discard {
            0
        } else {
            command.len
        })
    }

    #[inline]
    fn issue(&mut self, slot: usize) {
        let request = &mut self.slots[slot];
        if let Some(link) = &mut self.link {
            match link.route(request) {
                Route::Aimed => {}
                Route::Done => return self.finish(slot, Status::Ok),
                Route::Ask => {
                    self.backing.counters.metadata_waits.add(1);
                    return link.ask(slot as u64, std::mem::take(request));
                }
            }
        }
        let operation = request.next(&self.backing.image);
        // SAFETY: the slot keeps its buffers and the guest's memory until the operation completes,
        // and a lane is drained before it is dropped.
        unsafe { self.uring.push(operation, slot as u64) };
    }

    /// Starts a flush for all that wait for one, if it is our turn; true if any went on.
    fn flush(&mut self) -> bool {
        if self.unflushed.is_empty() || !self.flushing.is_empty() {
            return false;
        }
        let turn = self.backing.gate.enter(&self.bell);
        if turn == Turn::Wait {
            return false;
        }
        std::mem::swap(&mut self.unflushed, &mut self.flushing);
        match (turn, &mut self.link) {
            // That thread flushes too, and only one of two flushes would learn of a failure.
            (Turn::Go, Some(link)) => link.ask(FLUSH, Request::default()),
            // SAFETY: a flush points to nothing.
            (Turn::Go, None) => unsafe { self.uring.push(Operation::Flush, FLUSH) },
            _ => self.flushed(false),
        }
        true
    }

    /// A failed flush never pauses the device: its data is gone, and a retry would hide that.
    fn flushed(&mut self, durable: bool) {
        let status = if durable { Status::Ok } else { Status::Error };
        while let Some(slot) = self.flushing.pop() {
            self.finish(slot, status);
        }
    }

    /// Sees to completed operations; true if there were any.
    fn reap(&mut self) -> bool {
        let mut any = false;
        while let Some((tag, result)) = self.uring.pop() {
            any = true;
            if tag == FLUSH {
                self.backing.gate.leave(result == 0);
                self.flushed(result == 0);
                continue;
            }
            let slot = in_memory(tag);
            match self.slots[slot].advance(result) {
                Step::Again => self.issue(slot),
                Step::Done => self.succeed(slot),
                Step::Failed(errno) => self.fail(slot, &io::Error::from_raw_os_error(errno)),
            }
        }
        while let Some(answer) = self.link.as_mut().and_then(Link::answer) {
            any = true;
            if answer.tag == FLUSH {
                self.backing.gate.leave(answer.outcome.is_ok());
                self.flushed(answer.outcome.is_ok());
                continue;
            }
            let slot = in_memory(answer.tag);
            self.slots[slot] = answer.request;
            match answer.outcome {
                Ok(()) if self.slots[slot].is_aimed() => self.issue(slot),
                Ok(()) => self.succeed(slot),
                Err(error) => self.fail(slot, &error),
            }
        }
        any
    }

    #[inline]
    fn succeed(&mut self, slot: usize) {
        if self.write_through && self.slots[slot].command.kind != Kind::Read {
            // Its flush may have to wait for a thread that waits for this pin.
            self.unpin(slot);
            self.unflushed.push(slot);
        } else {
            self.finish(slot, Status::Ok);
        }
    }

    /// The host's storage has failed a request.
    #[cold]
    fn fail(&mut self, slot: usize, error: &io::Error) {
        let Backing { options, gate, .. } = &*self.backing;
        // Once writes are lost, there is nothing that the operator could mend before resuming.
        if !options.on_error.pauses_for(error) || gate.is_lost() {
            return self.finish(slot, Status::Error);
        }
        self.unpin(slot);
        let request = &mut self.slots[slot];
        request.end();
        self.ring
            .suspend(&mut request.held, format!("a request failed: {error}"));
        self.free.push(slot);
    }

    #[inline]
    fn unpin(&mut self, slot: usize) {
        if let Some(link) = &self.link {
            link.unpin(&mut self.slots[slot]);
        }
    }

    /// Gives a request its status, and hands it back.
    #[inline]
    fn finish(&mut self, slot: usize, status: Status) {
        self.unpin(slot);
        let (request, counters) = (&mut self.slots[slot], &*self.backing.counters);
        let Command { kind, len, .. } = request.command;
        let add = |(count, bytes): &mut (u64, u64)| (*count, *bytes) = (*count + 1, *bytes + len);
        match kind {
            _ if status != Status::Ok => counters.errors.add(1),
            Kind::Read => add(&mut self.tally.reads),
            Kind::Write => add(&mut self.tally.writes),
            Kind::Flush => counters.flushes.add(1),
            Kind::Discard => counters.discards.add(1),
            Kind::Zero { .. } => counters.write_zeroes.add(1),
            Kind::Identify => {}
        }
        if request.end() && matches!(kind, Kind::Read | Kind::Write) {
            counters.bounced.add(1);
        }
        let chain = request.held.chain();
        let (written, mut last) = (chain.writable(), chain.writer());
        last.skip(last.len() - 1);
        last.write(&(status as u32).to_le_bytes()[..1]);
        self.ring.queue.finish(&mut request.held, written);
        self.free.push(slot);
    }
}

impl Tally {
    fn hand_to(&mut self, counters: &Counters) {
        let Self { reads, writes } = std::mem::take(self);
        counters.reads.add(reads.0);
        counters.read_bytes.add(reads.1);
        counters.writes.add(writes.0);
        counters.write_bytes.add(writes.1);
    }
}

impl Lane for RequestLane {
    fn poll(&mut self, budget: Work) -> Progress {
        let taken = self.take_requests(budget);
        let mut worked = (taken.operations > 0) | self.flush();
        self.uring.submit();
        // What the page cache could answer is complete already.
        if self.reap() {
            // A flush that has become due must not wait for a limit to let the lane go on.
            self.flush();
            worked = true;
        }
        if !worked {
            return Progress::Idle;
        }
        self.tally.hand_to(&self.backing.counters);
        self.ring.finish_batch();
        Progress::Worked(taken)
    }

    fn sources(&self) -> Vec<RawFd> {
        vec![self.ring.kick(), self.uring.source(), self.bell.as_raw_fd()]
    }

    fn has_unsignalled_work(&mut self) -> bool {
        self.uring.has_work()
    }

    fn arm(&mut self) -> bool {
        // With no room, it is a completion that we wait for, and not a kick.
        self.room() > 0 && self.ring.enable_kicks()
    }

    fn arrive(&mut self) {
        self.draining = false;
        self.uring.meet_thread();
    }

    fn confine(&mut self, cpus: &[Cpu]) {
        self.uring.confine_helpers(cpus);
    }

    /// An operation belongs to the thread that submitted it, and would be cancelled with it.
    fn drain(&mut self) -> bool {
        self.draining = true;
        self.in_flight() == 0
    }

    fn ring(&mut self) -> Option<&mut Ring> {
        Some(&mut self.ring)
    }
}
