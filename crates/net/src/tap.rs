//! A tap or macvtap device of the host's, as a port.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, Weak};

use rustix::io::Errno;
use skvm_iocore::{Lane, Progress, Vitals, Work, lock};

use skvm_vring::Reader;

use crate::batch::{Batch, Choice, Scratch};
use crate::frame::{ETHERNET_LEN, Frame, MAX_BODY_LEN, TAG_LEN};
use crate::offload::{HEADER_LEN, Offloads};
use crate::plug::Plug;
use crate::port::{Counters, Port, Refusal, Sink};

/// Room for the longest frame, and one byte more: a longer one is then seen to be oversize.
const READ_LEN: usize = HEADER_LEN + (ETHERNET_LEN + TAG_LEN) as usize + MAX_BODY_LEN + 1;
/// Only the pages that frames reach take up memory.
const ARENA_LEN: usize = 2 * READ_LEN;

/// Writes frames to the tap, for as long as its lane has it open.
#[derive(Default)]
pub(crate) struct TapSink(Mutex<Weak<OwnedFd>>);

impl TapSink {
    /// Delivers `frames` to `port`, whose sink this is. The host takes every offload.
    pub(crate) fn deliver(&self, port: &Port, sender: &Counters, frames: Choice<'_, '_>) {
        let Some(tap) = lock(&self.0).upgrade() else {
            return port.counters.rx_dropped_down.add(frames.len() as u64);
        };
        let (mut packets, mut bytes) = (0, 0);
        for frame in frames.iter() {
            let tagged = port.tagging()(frame);
            let link_len = Frame::link_len(tagged);
            let header = frame.offload.encode(Offloads::HOST, link_len, 0);
            match frame
                .body
                .write_to(tap.as_fd(), frame.prefix(&mut [0; 32], &header, tagged))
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
}

/// Reads a tap into the switch. It reads on whatever the guests do, so that frames for one
/// that is down are dropped and counted, and nothing spins on a tap that is never emptied.
pub struct TapLane {
    tap: Arc<OwnedFd>,
    plug: Plug,
    vitals: Arc<Vitals>,
    arena: Box<[u8]>,
    scratch: Scratch,
}

impl TapLane {
    /// Plugs `tap` into the [`Port::tap`] of `plug`, until the lane is dropped. The tap is
    /// non-blocking, and has 12-byte virtio-net headers. If it vanishes, `vitals` is told.
    pub fn new(tap: OwnedFd, plug: Plug, vitals: Arc<Vitals>) -> Self {
        let tap = Arc::new(tap);
        if let Sink::Tap(sink) = &*plug.port().sink {
            *lock(&sink.0) = Arc::downgrade(&tap);
        }
        Self {
            tap,
            plug,
            vitals,
            arena: vec![0; ARENA_LEN].into(),
            scratch: Scratch::default(),
        }
    }
}

impl Lane for TapLane {
    fn poll(&mut self, _: Work) -> Progress {
        let mut batch = Batch::new(&self.plug, HEADER_LEN, Offloads::HOST, &mut self.scratch);
        let mut arena = &mut self.arena[..];
        while arena.len() >= READ_LEN && !batch.is_full() {
            let len = match rustix::io::read(&self.tap, &mut arena[..READ_LEN]) {
                Ok(len) => len.min(READ_LEN),
                // The kernel has dropped a frame that it cannot describe in a header.
                Err(Errno::INVAL | Errno::INTR) => 0,
                Err(Errno::AGAIN) => break,
                Err(errno) => {
                    self.vitals
                        .lose(format!("its tap has gone ({errno}); create that again"));
                    break;
                }
            };
            let (packet, rest) = arena.split_at_mut(len);
            arena = rest;
            batch.add(Reader::from(&*packet));
        }
        match batch.deliver() {
            // Each look is a system call, so an empty tap is not polled.
            Work { operations: 0, .. } => Progress::Blocked,
            work => Progress::Worked(work),
        }
    }

    fn sources(&self) -> Vec<RawFd> {
        vec![self.tap.as_raw_fd()]
    }
}
