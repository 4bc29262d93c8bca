//! The lane of a request queue: from the guest's ring to io_uring, and back.

mod completion;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use skvm_host::cpu::Cpu;
use skvm_iocore::{Lane, Progress, Ring, Work, new_bell};
use skvm_vring::has_feature;
use virtio_bindings::virtio_blk::{VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_ID_BYTES};

use self::completion::Tally;
use crate::command::{Command, HEADER_LEN, Header, Kind, Status};
use crate::disk::Backing;
use crate::qcow2::{Link, Route, Service};
use crate::request::Request;
use crate::uring::{DEPTH, Uring};

/// The most requests taken in one poll.
const BATCH: usize = 32;
/// The same for direct I/O. The kernel holds a batch back until all of it is submitted, and
/// completions wait meanwhile, so a large one leaves the device idle.
const DIRECT_BATCH: usize = 4;
/// A poll takes no more requests once they have this many bytes.
const BUDGET: u64 = 256 << 10;
/// The most requests in flight; one more operation is the flush.
const MAX_REQUESTS: usize = DEPTH as usize - 1;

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
        let limits = (image.len(), image.max_zero_sectors());
        let parsed = Command::parse(header, data, room, limits, options);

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
        let moved = match command.kind {
            Kind::Discard => 0,
            _ => command.len,
        };
        // All of its room is marked in a dirty log, even if it is refused, and that takes time too.
        let marked = if self.ring.queue.is_logging() {
            room
        } else {
            0
        };
        Some(moved.max(marked as u64))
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
