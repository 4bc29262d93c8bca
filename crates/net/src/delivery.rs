//! Writes one batch of frames into one of a guest's receive queues (5.1.6.4).

use skvm_iocore::Ring;
use skvm_vring::{MAX_STAGED, Reader, has_feature};
use virtio_bindings::virtio_net::VIRTIO_NET_F_MRG_RXBUF;

use crate::choice::Choice;
use crate::frame::{ETHERNET_LEN, Frame};
use crate::offload::{HEADER_LEN, Offload, Offloads, header_len};
use crate::port::{Counters, Port, Refusal};
use crate::software;

/// The most descriptors that one delivery reads. A guest that chops its buffers finer than
/// this allows loses frames, rather than taking the sender's time.
const MAX_WALK: u64 = 4096;
/// How much of a buffer to take for this core before the copy starts.
const PREFETCH_LEN: usize = 128;
/// About the size of the mergeable buffers that Linux posts.
const USUAL_BUFFER_LEN: usize = 1500;

/// One batch going into one queue.
pub(crate) struct Delivery<'a> {
    pub(crate) ring: &'a mut Ring,
    pub(crate) port: &'a Port,
    pub(crate) header_len: usize,
    mergeable: bool,
    pub(crate) taken: Offloads,
    /// The value of `Queue::walked` past which we read no more descriptors.
    walk_limit: u64,
    packets: u64,
    bytes: u64,
    /// Frames that found no buffer. After the first, the ring is not looked at again.
    dropped: u64,
}

impl<'a> Delivery<'a> {
    #[inline(always)]
    pub(crate) fn new(ring: &'a mut Ring, port: &'a Port) -> Self {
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

    #[inline(always)]
    pub(crate) fn put_all(
        &mut self,
        mut frames: Choice<'_, '_>,
        sender: &Counters,
        packet: &mut Vec<u8>,
    ) {
        self.prepare(frames);
        loop {
            frames = self.put_run(frames);
            let Some(frame) = frames.pop() else {
                break;
            };
            if frame.packet_len() > self.port.mtu {
                self.port.counters.rx_dropped_oversize.add(1);
            } else if self.taken.contains(frame.offload.needs) {
                self.put(frame);
            } else if self.put_finished(frame, packet).is_none() {
                sender.refuse(Refusal::Malformed);
            }
        }
    }

    /// Adds the batch to its port's counters.
    #[inline(always)]
    pub(crate) fn close(self) {
        let counters = &self.port.counters;
        counters.rx_packets.add(self.packets);
        counters.rx_bytes.add(self.bytes);
        counters.rx_dropped_full.add(self.dropped);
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
        self.count(len);
        true
    }

    /// Counts a frame of `len` bytes as delivered.
    #[inline(always)]
    pub(crate) fn count(&mut self, len: usize) {
        self.packets += 1;
        self.bytes += len as u64;
    }

    /// Stages enough buffers for `len` bytes.
    pub(crate) fn reserve(&mut self, len: usize) -> Room {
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
        let unsent = software::finish_copy(frame, packet, counters, send)?;
        self.dropped += unsent as u64;
        Some(())
    }
}

pub(crate) enum Room {
    /// So many of the staged buffers hold the frame.
    Buffers(u16),
    /// The next buffer does not, and buffers cannot be merged.
    TooSmall,
    /// The ring has too few.
    Full,
}
