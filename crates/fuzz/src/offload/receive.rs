//! A guest's receive queue, as its driver sees it (5.1.6.4).

use std::collections::VecDeque;
use std::ops::Range;

use skvm_vring::has_feature;
use virtio_bindings::virtio_net::VIRTIO_NET_F_MRG_RXBUF;

use crate::guest::Guest;
use crate::input::Input;
use crate::ram::{Ram, cut};
use crate::virtqueue::Virtqueue;

struct Posted {
    id: usize,
    len: usize,
    pieces: Vec<Range<usize>>,
}

pub(super) struct ReceiveQueue {
    driver: Virtqueue,
    header_len: usize,
    is_mergeable: bool,
    posted: VecDeque<Posted>,
    /// The shortest buffer that it has ever had.
    least: usize,
}

impl ReceiveQueue {
    pub(super) fn new(driver: Virtqueue, header_len: usize) -> Self {
        Self {
            is_mergeable: has_feature(driver.spec.features, VIRTIO_NET_F_MRG_RXBUF),
            driver,
            header_len,
            posted: VecDeque::new(),
            least: usize::MAX,
        }
    }

    /// Posts `count` buffers of `len` bytes, or as many as there is room for.
    pub(super) fn post(&mut self, guest: &mut Guest, count: usize, len: usize, framing: &[u8]) {
        let len = len.max(self.header_len);
        let mut post = || {
            let pieces = guest.buffers(len, &mut Input::new(framing))?;
            let id = self.driver.offer(&mut guest.ram, &[], &pieces)?;
            Some(Posted { id, len, pieces })
        };
        self.posted.extend((0..count).map_while(|_| post()));
        self.least = self.least.min(len);
    }

    /// The packets that have come, with their headers. Only their bytes may have changed, unless
    /// the queue is `read_into` by the kernel.
    pub(super) fn take(&mut self, ram: &mut Ram, read_into: bool) -> Vec<Vec<u8>> {
        if read_into {
            for piece in self.posted.iter().flat_map(|posted| &posted.pieces) {
                ram.accept(piece.clone());
            }
        }
        let (mut packets, mut missing) = (Vec::<Vec<u8>>::new(), 0_u16);
        for (id, written) in self.driver.take_used(ram) {
            let posted = self.posted.pop_front().unwrap();
            assert!(id == posted.id && written <= posted.len, "a used entry");
            if missing == 0 {
                packets.push(Vec::new());
            }
            let packet = packets.last_mut().unwrap();
            for piece in cut(&posted.pieces, 0, written) {
                packet.extend_from_slice(ram.accept(piece));
            }
            if missing == 0 {
                missing = match packet[10..self.header_len] {
                    [low, high] => u16::from_le_bytes([low, high]),
                    _ => 1,
                };
                assert!(
                    missing == 1 || missing > 1 && self.is_mergeable,
                    "{missing} buffers"
                );
            }
            missing -= 1;
            assert!(
                missing == 0 || written == posted.len,
                "a gap within a packet"
            );
        }
        assert_eq!(missing, 0, "buffers of a packet are missing");
        packets
    }

    /// Whether a frame of `len` bytes can have found no room since the last [`post`](Self::post).
    pub(super) fn may_lack_room(&self, len: usize) -> bool {
        let room = match self.is_mergeable {
            true => self.posted.iter().map(|posted| posted.len).sum::<usize>(),
            false => self.posted.front().map_or(0, |_| self.least),
        };
        room < self.header_len + len
    }
}
