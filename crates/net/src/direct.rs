//! Reads a NIC's own tap straight into the guest's buffers.
//!
//! A packet's headers come to our own memory, to be checked, and its body to the guest's. A frame
//! that turns out to need a filter or software offload is fetched back, and takes the copying path.

use std::io;
use std::os::fd::BorrowedFd;

use skvm_iocore::{Ring, Work};
use skvm_vring::{Reader, Writer, read_diverted};

use crate::delivery::{Delivery, Room};
use crate::flow::Origin;
use crate::frame::{ETHERNET_LEN, ETHERTYPE_VLAN, Frame, Head, MAX_BODY_LEN};
use crate::offload::{HEADER_LEN, Offload, Offloads};
use crate::plug::Plug;
use crate::port::is_group;

/// What stays in our memory: the tap's virtio-net header, and the Ethernet header.
const OWN_LEN: usize = HEADER_LEN + ETHERNET_LEN as usize;
/// A batch, as the copying path has it.
const BATCH: Work = Work {
    operations: 64,
    bytes: 256 << 10,
};

/// Why no more is read into the guest's buffers in this turn.
pub(crate) enum Stop {
    /// The batch is full.
    Enough,
    /// The copying path must go on, from the packet of this length in the arena if there is one.
    Copy(Option<usize>),
    /// The tap gave no packet.
    Failed(io::Error),
}

pub(crate) struct Direct {
    guest: Plug,
    origin: Origin,
    /// The frame length to offer buffers for. Each buffer offered costs the kernel time, so this
    /// follows the recent frames. The end of a longer frame is copied.
    expected: usize,
}

impl Direct {
    pub(crate) fn new(guest: Plug, origin: Origin) -> Self {
        Self {
            guest,
            origin,
            expected: 0,
        }
    }

    /// Reads a batch, and says how much reached the guest. `arena` holds the longest packet.
    pub(crate) fn read(&mut self, tap: BorrowedFd<'_>, arena: &mut [u8]) -> (Work, Stop) {
        let port = self.guest.port();
        let receiver = port.receiver();
        let mut work = Work::default();
        let read = |delivery: &mut Delivery<'_>| {
            while work.operations < BATCH.operations && work.bytes < BATCH.bytes {
                match read_one(delivery, tap, arena, self.expected) {
                    Ok(len) => {
                        self.expected = len.max(self.expected - self.expected / 16);
                        work.operations += 1;
                        work.bytes += len as u64;
                    }
                    Err(stop) => return stop,
                }
            }
            Stop::Enough
        };
        let queue = self.origin.follow(receiver.running());
        let stop = queue.and_then(|queue| receiver.serve(queue, port, read));
        (work, stop.unwrap_or(Stop::Copy(None)))
    }
}

/// Delivers the tap's next frame, and returns its length.
fn read_one(
    delivery: &mut Delivery<'_>,
    tap: BorrowedFd<'_>,
    arena: &mut [u8],
    expected: usize,
) -> Result<usize, Stop> {
    let header_len = delivery.header_len;
    let offered = match delivery.reserve(header_len + expected) {
        Room::Buffers(count) => count.into(),
        Room::TooSmall => 1,
        Room::Full if delivery.ring.is_broken() => 0,
        Room::Full => delivery.ring.queue.staged().len(),
    };
    if offered == 0 {
        return Err(Stop::Copy(None));
    }
    let prefix_len = header_len + usize::from(ETHERNET_LEN);
    let (len, mut placed) = read_diverted(
        tap,
        arena,
        OWN_LEN,
        rooms(delivery.ring, offered, prefix_len),
    )
    .map_err(Stop::Failed)?;

    let usual = check(delivery, &arena[..len]).and_then(|offload| {
        match delivery.reserve(header_len + len - HEADER_LEN) {
            Room::Buffers(count) => Some((offload, count)),
            Room::TooSmall | Room::Full => None,
        }
    });
    let Some(((offload, link_len), buffers)) = usual else {
        let mut gap = &mut arena[OWN_LEN..OWN_LEN + placed];
        for room in rooms(delivery.ring, offered, prefix_len) {
            let filled = room.contents().read(gap);
            gap = &mut gap[filled..];
        }
        return Err(Stop::Copy(Some(len)));
    };

    let header = offload.encode(delivery.taken, link_len, buffers);
    let start = HEADER_LEN - header_len;
    arena[start..HEADER_LEN].copy_from_slice(&header[..header_len]);
    let mut prefix = Reader::from(&arena[start..OWN_LEN]);
    let mut rest = Reader::from(&arena[OWN_LEN + placed..len]);
    let mut left = buffers;
    delivery.ring.queue.complete_while(|chain| {
        left = left.checked_sub(1)?;
        let mut buffer = chain.writer();
        buffer.copy_from(&mut prefix);
        let filled = placed.min(buffer.len());
        placed -= filled;
        buffer.skip(filled);
        buffer.copy_from(&mut rest);
        Some(chain.writable() - u32::try_from(buffer.len()).ok()?)
    });
    delivery.count(len - HEADER_LEN);
    Ok(len - HEADER_LEN)
}

/// The room in the `count` oldest staged buffers, but for its first `skip` bytes.
fn rooms(ring: &Ring, count: usize, mut skip: usize) -> impl Iterator<Item = Writer<'_>> {
    ring.queue.staged().take(count).map(move |chain| {
        let mut room = chain.writer();
        let here = skip.min(room.len());
        room.skip(here);
        skip -= here;
        room
    })
}

/// The offloads of a packet that the guest can take as it is, and the length of its Ethernet
/// header and tag. Only its first [`OWN_LEN`] bytes are looked at.
fn check(delivery: &Delivery<'_>, packet: &[u8]) -> Option<(Offload, u16)> {
    let frame = packet.get(HEADER_LEN..)?;
    let head = Head::read(&mut frame.into())?;
    let link_len = Frame::link_len(head.ethertype() == ETHERTYPE_VLAN);
    let body_len = frame.len().checked_sub(link_len.into())?;
    let offload = Offload::parse(*packet.first_chunk()?, Offloads::HOST, link_len, body_len)?;
    let is_usual = !is_group(head.source())
        && body_len <= MAX_BODY_LEN
        && offload.packet_len(body_len) <= delivery.port.mtu
        && delivery.taken.contains(offload.needs);
    is_usual.then_some((offload, link_len))
}
