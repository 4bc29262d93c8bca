//! What one queue pair asks of another, and the answer.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use skvm_vring::{Span, Update};

use crate::abi::Gid;

/// The most bytes in a slice. Other queue pairs and devices wait for one.
pub(crate) const MAX_SLICE_LEN: u32 = 64 << 10;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct End {
    pub(crate) gid: Gid,
    pub(crate) queue_pair: u32,
}

/// Where in the receiver's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

/// What an IP header would say of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marking {
    pub(crate) flow_label: u32,
    pub(crate) traffic_class: u8,
    pub(crate) hop_limit: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Send,
    Write(Target),
    Read(Target),
    Atomic(Target, Update),
    Datagram { q_key: u32, marking: Marking },
}

impl Operation {
    /// Whether its bytes go from the requester to the responder.
    pub(crate) fn carries_data(self) -> bool {
        !matches!(self, Self::Read(_) | Self::Atomic(..))
    }
}

/// One slice of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) from: End,
    pub(crate) to: End,
    /// Rises by one with each slice. So none is taken after an earlier one has been refused.
    pub(crate) psn: u32,
    pub(crate) operation: Operation,
    pub(crate) immediate: Option<u32>,
    pub(crate) is_solicited: bool,
    /// The length of the whole request, and this slice's place in that.
    pub(crate) total: u32,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Request {
    pub(crate) fn is_last(&self) -> bool {
        self.offset + self.len == self.total
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// With the word that an atomic has found.
    Done(u64),
    /// A real network would have lost it: nobody there takes it now.
    Unheard,
    /// No receive request is posted. Try again after the time that this code stands for.
    NotReady(u8),
    Invalid,
    Forbidden,
    /// The responder's own request or memory was at fault.
    Failed,
}

/// The requester's side of a slice: the bytes that are sent, or the room for those that are read.
pub(crate) struct Payload<'s, 'a> {
    current: Span<'a>,
    rest: &'s [Span<'a>],
    /// How many bytes are left.
    len: usize,
}

impl<'s, 'a> Payload<'s, 'a> {
    #[inline]
    pub(crate) fn new(spans: &'s [Span<'a>]) -> Self {
        Self {
            current: Span::of_bytes(&[]),
            rest: spans,
            len: spans.iter().map(|span| span.len()).sum(),
        }
    }

    #[inline]
    fn next(&mut self, most: usize) -> Option<Span<'a>> {
        while self.current.is_empty() {
            self.current = *self.rest.split_off_first()?;
        }
        let next = self.current.split_off_front(most);
        self.len -= next.len();
        (!next.is_empty()).then_some(next)
    }

    /// Copies its next bytes to `room`. Always true, to go on with a walk.
    #[inline]
    pub(crate) fn pour(&mut self, mut room: Span<'_>) -> bool {
        while let Some(mut bytes) = self.next(room.len()) {
            if self.len == 0 {
                // Programs poll the last byte of a write, and then read the others.
                let most = bytes.split_off_front(bytes.len() - 1);
                room.split_off_front(most.len()).copy_from(most);
                fence(Release);
            }
            room.split_off_front(bytes.len()).copy_from(bytes);
        }
        true
    }

    /// Copies `bytes` to its next room.
    #[inline]
    pub(crate) fn fill(&mut self, mut bytes: Span<'_>) -> bool {
        while let Some(room) = self.next(bytes.len()) {
            room.copy_from(bytes.split_off_front(room.len()));
        }
        true
    }
}
