//! Writes frames into a guest's receive queues, on the sender's thread (5.1.6.4).
//!
//! A frame for which there is no buffer is dropped, and counted on the receiver's port.
//! So a sender never waits for a receiver, and a receive queue never needs a kick.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use skvm_iocore::{Ring, lock};
use skvm_vring::{MAX_STAGED, Reader, has_feature};
use virtio_bindings::virtio_net::VIRTIO_NET_F_MRG_RXBUF;

use crate::batch::Choice;
use crate::frame::{ETHERNET_LEN, Frame};
use crate::offload::{HEADER_LEN, Offload, Offloads, header_len};
use crate::port::{Counters, Port, Refusal};
use crate::{flow, software};

/// The most descriptors that one delivery reads. A guest that chops its buffers finer than
/// this allows loses frames, rather than taking the sender's time.
const MAX_WALK: u64 = 4096;
/// How much of a buffer to take for this core before the copy starts.
const PREFETCH_LEN: usize = 128;
/// About the size of the mergeable buffers that Linux posts.
const USUAL_BUFFER_LEN: usize = 1500;

/// On a cache line of its own, since different cores may fill different queues.
#[repr(align(64))]
#[derive(Default)]
struct Slot(Mutex<Option<Ring>>);

/// A guest's receive queues.
pub(crate) struct Receiver {
    slots: Box<[Slot]>,
    /// One bit for each queue that runs.
    running: AtomicU64,
}

impl Receiver {
    pub(crate) fn new(queues: usize) -> Self {
        Self {
            slots: (0..queues).map(|_| Slot::default()).collect(),
            running: AtomicU64::new(0),
        }
    }

    pub(crate) fn queues(&self) -> usize {
        self.slots.len()
    }

    /// Whether any queue runs.
    #[inline(always)]
    pub(crate) fn is_running(&self) -> bool {
        self.running.load(Relaxed) != 0
    }

    pub(crate) fn start(&self, queue: usize, mut ring: Ring) {
        ring.queue.disable_kicks();
        *lock(&self.slots[queue].0) = Some(ring);
        self.running.fetch_or(1 << queue, Relaxed);
    }

    pub(crate) fn visit(&self, queue: usize, visitor: &mut dyn FnMut(&mut Ring)) {
        lock(&self.slots[queue].0).as_mut().map(visitor);
    }

    pub(crate) fn stop(&self, queue: usize) -> Option<Ring> {
        self.running.fetch_and(!(1 << queue), Relaxed);
        lock(&self.slots[queue].0).take()
    }

    /// Delivers `frames` to `port`, whose sink this is.
    #[inline]
    pub(crate) fn deliver(
        &self,
        port: &Port,
        sender: &Counters,
        frames: Choice<'_, '_>,
        packet: &mut Vec<u8>,
    ) {
        let running = self.running.load(Relaxed);
        if running.count_ones() > 1 {
            for (queue, frames) in frames.classes(|frame| flow::choose(frame, running)) {
                self.fill(queue, port, sender, frames, packet);
            }
        } else {
            // With none running, queue 0 is as good as any to find stopped.
            self.fill(
                running.trailing_zeros() as usize % 64,
                port,
                sender,
                frames,
                packet,
            );
        }
    }

    fn fill(
        &self,
        queue: usize,
        port: &Port,
        sender: &Counters,
        mut frames: Choice<'_, '_>,
        packet: &mut Vec<u8>,
    ) {
        let mut slot = lock(&self.slots[queue].0);
        let Some(ring) = slot.as_mut().filter(|ring| !ring.is_broken()) else {
            return port.counters.rx_dropped_down.add(frames.len() as u64);
        };
        let mut delivery = Delivery::new(ring, port);
        delivery.prepare(frames);
        loop {
            frames = delivery.put_run(frames);
            let Some(frame) = frames.pop() else {
                break;
            };
            if frame.packet_len() > port.mtu {
                port.counters.rx_dropped_oversize.add(1);
            } else if delivery.taken.contains(frame.offload.needs) {
                delivery.put(frame);
            } else if delivery.put_finished(frame, packet).is_none() {
                sender.refuse(Refusal::Malformed);
            }
        }
        let Delivery {
            packets,
            bytes,
            dropped,
            ..
        } = delivery;
        // Counted first: a guest that has seen a frame must find it in the counters.
        port.counters.rx_packets.add(packets);
        port.counters.rx_bytes.add(bytes);
        port.counters.rx_dropped_full.add(dropped);
        let call = ring.publish();
        drop(slot);
        if let Some(call) = call {
            call.signal();
        }
    }
}

/// One batch going into one queue.
struct Delivery<'a> {
    ring: &'a mut Ring,
    port: &'a Port,
    header_len: usize,
    mergeable: bool,
    taken: Offloads,
    /// The value of `Queue::walked` past which we read no more descriptors.
    walk_limit: u64,
    packets: u64,
    bytes: u64,
    /// Frames that found no buffer. After the first, the ring is not looked at again.
    dropped: u64,
}

impl<'a> Delivery<'a> {
    #[inline(always)]
    fn new(ring: &'a mut Ring, port: &'a Port) -> Self {
        let features = ring.queue.features();
        Self {
            port,
            header_len: header_len(features),
            mergeable: has_feature(features, VIRTIO_NET_F_MRG_RXBUF),
            taken: Offloads::taken_by(features),
            walk_limit: ring.queue.walked() + MAX_WALK,
            ring,
            packets: 0,
            bytes: 0,
            dropped: 0,
        }
    }

    /// Stages a buffer for each frame, and asks for their first cache lines all at once.
    #[inline(always)]
    fn prepare(&mut self, frames: Choice<'_, '_>) {
        self.ring.fetch(frames.len());
        for (chain, frame) in self.ring.queue.staged().zip(frames.iter()) {
            let len = usize::from(ETHERNET_LEN) + frame.body.len();
            chain.writer().prefetch_shared();
            chain
                .writer()
                .prefetch(self.header_len, len.min(PREFETCH_LEN));
        }
    }

    /// The fast path: delivers `frames` for as long as each needs no tag and no offload, and fits
    /// the next staged buffer. Returns the rest.
    #[inline(never)]
    fn put_run<'b, 'f>(&mut self, mut frames: Choice<'b, 'f>) -> Choice<'b, 'f> {
        const PREFIX_LEN: usize = HEADER_LEN + ETHERNET_LEN as usize;
        if self.header_len != HEADER_LEN || self.dropped > 0 {
            return frames;
        }
        let (is_tagged, mtu) = (self.port.tagging(), self.port.mtu);
        let (mut packets, mut bytes) = (0, 0);
        self.ring.queue.complete_while(|chain| {
            let (frame, mut buffer) = (frames.first()?, chain.only_writer()?);
            let mut body = frame.body.adjacent()?;
            let room = buffer.len().checked_sub(PREFIX_LEN)?;
            if body.len() > room.min(mtu) || !frame.offload.is_none() || is_tagged(frame) {
                return None;
            }
            let written = u32::try_from(PREFIX_LEN + body.len()).ok()?;
            // Ten bytes that ask for nothing, and the number of buffers.
            buffer.update(0_u64);
            buffer.update(1_u32 << 16);
            frame.head.write(&mut buffer);
            buffer.copy_from(&mut body);
            frames.pop();
            packets += 1;
            bytes += u64::from(written);
            Some(written)
        });
        self.packets += packets;
        self.bytes += bytes - packets * HEADER_LEN as u64;
        frames
    }

    /// Delivers any frame that the guest can take as it is. False once the ring is full.
    #[inline(never)]
    fn put(&mut self, frame: &Frame<'_>) -> bool {
        let tagged = self.port.tagging()(frame);
        let link_len = Frame::link_len(tagged);
        let len = usize::from(link_len) + frame.body.len();
        let buffers = match self.reserve(self.header_len + len) {
            Room::Buffers(buffers) => buffers,
            Room::TooSmall => {
                self.port.counters.rx_dropped_oversize.add(1);
                return true;
            }
            Room::Full => {
                self.dropped += 1;
                return false;
            }
        };
        let header = frame.offload.encode(self.taken, link_len, buffers);
        let mut space = [0; 32];
        let mut prefix = Reader::from(frame.prefix(&mut space, &header[..self.header_len], tagged));
        let mut body = frame.body;
        for _ in 0..buffers {
            let written = self.ring.queue.staged().next().map_or(0, |chain| {
                let mut buffer = chain.writer();
                buffer.copy_from(&mut prefix) + buffer.copy_from(&mut body)
            });
            self.ring
                .queue
                .complete(written.try_into().unwrap_or(u32::MAX));
        }
        self.packets += 1;
        self.bytes += len as u64;
        true
    }

    /// Stages enough buffers for `len` bytes.
    fn reserve(&mut self, len: usize) -> Room {
        let (mut buffers, mut room) = (0, 0);
        while self.dropped == 0 {
            for chain in self.ring.queue.staged_after(buffers.into()) {
                // 5.1.6.3.1.
                if chain.readable() != 0 || (chain.writable() as usize) < self.header_len {
                    self.ring
                        .fail("a receive buffer is readable, or shorter than its header");
                    return Room::Full;
                }
                buffers += 1;
                room += chain.writable() as usize;
                if room >= len {
                    return Room::Buffers(buffers);
                } else if !self.mergeable {
                    return Room::TooSmall;
                }
            }
            let staged = usize::from(buffers);
            let want = MAX_STAGED.min(staged + (len - room).div_ceil(USUAL_BUFFER_LEN));
            if self.ring.queue.walked() >= self.walk_limit || self.ring.fetch(want) <= staged {
                break;
            }
        }
        Room::Full
    }

    /// Finishes a frame's offloads in `packet`, and delivers what comes of it.
    /// `None` if the frame is not what its header said.
    #[inline(never)]
    fn put_finished(&mut self, frame: &Frame<'_>, packet: &mut Vec<u8>) -> Option<()> {
        let counters = &self.port.counters;
        match frame.offload.segment_len {
            0 => counters.rx_software_checksums.add(1),
            _ => counters.rx_software_segmentations.add(1),
        }
        if packet.len() < frame.body.len() {
            packet.resize(frame.body.len(), 0);
        }
        let len = { frame.body }.read(packet);
        let send = |body: &[u8]| {
            if body.len() > self.port.mtu {
                counters.rx_dropped_oversize.add(1);
                return true;
            }
            self.put(&Frame {
                offload: Offload::default(),
                body: body.into(),
                ..*frame
            })
        };
        let unsent = software::finish(
            &mut packet[..len],
            frame.head.ethertype(),
            &frame.offload,
            send,
        )?;
        self.dropped += unsent as u64;
        Some(())
    }
}

enum Room {
    /// So many of the staged buffers hold the frame.
    Buffers(u16),
    /// The next buffer does not, and buffers cannot be merged.
    TooSmall,
    /// The ring has too few.
    Full,
}
