//! Spreads flows over a NIC's receive queues, so that each flow stays in order.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use crate::frame::{
    ETHERTYPE_IPV4, ETHERTYPE_IPV6, Frame, IPV4_HEADER_LEN, IPV6_HEADER_LEN, PROTOCOL_TCP,
    PROTOCOL_UDP,
};

/// The longest IPv4 header, and two ports.
const PEEK_LEN: usize = 64;
/// "More fragments", and the fragment's offset.
const FRAGMENT_MASK: u16 = 0x3fff;

/// Which of its device's queues a batch comes from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) queue: usize,
    /// Over how many queues the host has spread the receiver's flows already; zero if it has not.
    sorted_into: usize,
}

impl Origin {
    pub(crate) fn unsorted(queue: usize) -> Self {
        Self::sorted(queue, 0)
    }

    pub(crate) fn sorted(queue: usize, sorted_into: usize) -> Self {
        Self { queue, sorted_into }
    }

    /// The receive queue for the whole batch, from among the bits that are set in `running`.
    /// `None` if some would then get nothing, or none runs.
    pub(crate) fn follow(self, running: u64) -> Option<usize> {
        let count = running.count_ones() as usize;
        (1..=self.sorted_into)
            .contains(&count)
            .then(|| nth(running, (self.queue % count) as u64))
    }
}

/// The queue for `frame`, from among the bits that are set in `queues`; at least one is.
pub(crate) fn choose(frame: &Frame<'_>, queues: u64) -> usize {
    nth(
        queues,
        ((hash(frame) >> 32) * u64::from(queues.count_ones())) >> 32,
    )
}

fn nth(mut queues: u64, rank: u64) -> usize {
    for _ in 0..rank {
        queues &= queues - 1;
    }
    queues.trailing_zeros() as usize
}

/// Of IP addresses, with the ports of TCP and UDP; for any other frame, of its Ethernet header.
fn hash(frame: &Frame<'_>) -> u64 {
    let mut packet = [0; PEEK_LEN];
    { frame.body }.read(&mut packet);
    let mut hasher = FxHasher::default();
    let transport = match frame.head.ethertype() {
        ETHERTYPE_IPV4 => {
            hasher.write(&packet[12..IPV4_HEADER_LEN]);
            // Only the first fragment has ports, and all must take one way.
            let whole = u16::from_be_bytes([packet[6], packet[7]]) & FRAGMENT_MASK == 0;
            whole.then_some((packet[9], usize::from(packet[0] & 0xf) * 4))
        }
        ETHERTYPE_IPV6 => {
            hasher.write(&packet[8..IPV6_HEADER_LEN]);
            Some((packet[6], IPV6_HEADER_LEN))
        }
        _ => {
            frame.head.hash(&mut hasher);
            None
        }
    };
    if let Some((PROTOCOL_TCP | PROTOCOL_UDP, ports)) = transport {
        hasher.write(&packet[ports..ports + 4]);
    }
    // The hasher's best bits are its lowest; carry them to the top.
    hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
