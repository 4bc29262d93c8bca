//! A tap or macvtap device of the host's, as a port.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::io::Errno;
use skvm_iocore::{Counter, Lane, Progress, Vitals, Work};
use skvm_vring::Reader;

use crate::batch::{Batch, Scratch};
use crate::direct::{Direct, Stop};
use crate::flow::Origin;
use crate::frame::{ETHERNET_LEN, Frame, MAX_BODY_LEN, TAG_LEN};
use crate::offload::{HEADER_LEN, Offloads};
use crate::outlet::{HostDevice, Outgoing, Path, PathKind};
use crate::plug::Plug;
use crate::port::Refusal;

/// Room for the longest frame, and one byte more: a longer one is then seen to be oversize.
const READ_LEN: usize = HEADER_LEN + (ETHERNET_LEN + TAG_LEN) as usize + MAX_BODY_LEN + 1;
/// Only the pages that frames reach take up memory.
const ARENA_LEN: usize = 2 * READ_LEN;

struct Tap {
    queues: Vec<OwnedFd>,
    direct_frames: Counter,
}

impl HostDevice for Tap {
    fn queues(&self) -> usize {
        self.queues.len()
    }

    /// The host takes every offload.
    fn send(&self, queue: usize, outgoing: Outgoing<'_, '_>, _: &mut Vec<u8>) {
        let Outgoing {
            port,
            sender,
            frames,
        } = outgoing;
        let tap = self.queues[queue].as_fd();
        let (mut packets, mut bytes) = (0, 0);
        for frame in frames.iter() {
            let tagged = port.tagging()(frame);
            let link_len = Frame::link_len(tagged);
            let header = frame.offload.encode(Offloads::HOST, link_len, 0);
            match frame
                .body
                .write_to(tap, frame.prefix(&mut [0; 32], &header, tagged))
            {
                Ok(()) => {
                    packets += 1;
                    bytes += usize::from(link_len) + frame.body.len();
                }
                Err(error) => match error.kind() {
                    ErrorKind::InvalidInput => sender.refuse(Refusal::Malformed),
                    ErrorKind::WouldBlock | ErrorKind::OutOfMemory => {
                        port.counters.rx_dropped_full.add(1)
                    }
                    _ => port.counters.rx_dropped_down.add(1),
                },
            }
        }
        port.counters.rx_packets.add(packets);
        port.counters.rx_bytes.add(bytes as u64);
    }

    fn path(&self) -> Path {
        Path {
            kind: PathKind::Tap,
            queues: self.queues.len(),
            direct_frames: self.direct_frames.get(),
            fallback: None,
            kernel_zero_copy: None,
            kernel_drops: None,
        }
    }
}

/// Plugs a tap into the [`Port::tap`](crate::Port::tap) of `plug`, until the lanes that read its
/// `queues` are dropped. There are 1 to 64, non-blocking and with 12-byte virtio-net headers.
/// `owner` is the NIC whose own tap this is, if any. If the tap vanishes, `vitals` is told.
pub fn tap_lanes(
    queues: Vec<OwnedFd>,
    plug: &Plug,
    owner: Option<&Plug>,
    vitals: &Arc<Vitals>,
) -> Vec<Box<dyn Lane>> {
    let tap = Arc::new(Tap {
        queues,
        direct_frames: Counter::default(),
    });
    plug.lead_to(&tap);
    let lane = |queue| -> Box<dyn Lane> {
        let origin = match owner {
            Some(_) => Origin::sorted(queue, tap.queues()),
            None => Origin::unsorted(queue),
        };
        Box::new(TapLane {
            tap: tap.clone(),
            queue,
            plug: plug.clone(),
            direct: owner.map(|guest| Direct::new(guest.clone(), origin)),
            vitals: vitals.clone(),
            arena: vec![0; ARENA_LEN].into(),
            scratch: Scratch::of(origin),
        })
    };
    (0..tap.queues()).map(lane).collect()
}

/// Reads one queue of a tap. It reads on whatever the guests do, so that frames for one
/// that is down are dropped and counted, and nothing spins on a tap that is never emptied.
struct TapLane {
    tap: Arc<Tap>,
    queue: usize,
    plug: Plug,
    direct: Option<Direct>,
    vitals: Arc<Vitals>,
    arena: Box<[u8]>,
    scratch: Scratch,
}

impl TapLane {
    /// Reads a batch into the arena, after the packet of `first` bytes that may be there already,
    /// and gives it to the switch.
    fn copy(&mut self, mut first: Option<usize>) -> Work {
        let tap = &self.tap.queues[self.queue];
        let mut batch = Batch::new(&self.plug, HEADER_LEN, Offloads::HOST, &mut self.scratch);
        let mut arena = &mut self.arena[..];
        while arena.len() >= READ_LEN && !batch.is_full() {
            let Some(len) =
                first
                    .take()
                    .or_else(|| match rustix::io::read(tap, &mut arena[..READ_LEN]) {
                        Ok(len) => Some(len.min(READ_LEN)),
                        Err(errno) => has_more(&errno.into(), &self.vitals).then_some(0),
                    })
            else {
                break;
            };
            let (packet, rest) = arena.split_at_mut(len);
            arena = rest;
            batch.add(Reader::from(&*packet));
        }
        batch.deliver()
    }
}

/// Whether the tap is worth another read after `error`.
fn has_more(error: &io::Error, vitals: &Vitals) -> bool {
    match Errno::from_io_error(error) {
        // The kernel has dropped a frame: it cannot describe it in a header, or the guest's
        // memory has shrunk.
        Some(Errno::INVAL | Errno::INTR | Errno::FAULT) => true,
        Some(Errno::AGAIN) => false,
        _ => {
            vitals.lose(format!("its tap has gone ({error}); create that again"));
            false
        }
    }
}

impl Lane for TapLane {
    fn poll(&mut self, _: Work) -> Progress {
        let (mut work, stop) = match &mut self.direct {
            Some(direct) => direct.read(
                self.tap.queues[self.queue].as_fd(),
                &mut self.arena[..READ_LEN],
            ),
            None => (Work::default(), Stop::Copy(None)),
        };
        self.tap.direct_frames.add(work.operations);
        let copied = match stop {
            Stop::Enough => Work::default(),
            Stop::Copy(first) => self.copy(first),
            Stop::Failed(error) if has_more(&error, &self.vitals) => self.copy(Some(0)),
            Stop::Failed(_) => Work::default(),
        };
        work.operations += copied.operations;
        work.bytes += copied.bytes;
        match work.operations {
            // Each look is a system call, so an empty tap is not polled.
            0 => Progress::Blocked,
            _ => Progress::Worked(work),
        }
    }

    fn sources(&self) -> Vec<RawFd> {
        vec![self.tap.queues[self.queue].as_raw_fd()]
    }
}
