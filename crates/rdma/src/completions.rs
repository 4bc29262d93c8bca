//! A completion queue.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use skvm_vring::GuestMemory;

use crate::abi::{Event, Status};
use crate::work_ring::{ARM, CONSUMER, PRODUCER, WorkRing};

pub(crate) const SLOT_LEN: u32 = 64;

/// A completion's opcodes.
pub(crate) mod opcode {
    pub(crate) const SEND: u32 = 0;
    pub(crate) const WRITE: u32 = 1;
    pub(crate) const READ: u32 = 2;
    pub(crate) const COMPARE_AND_SWAP: u32 = 3;
    pub(crate) const FETCH_AND_ADD: u32 = 4;
    pub(crate) const RECEIVE: u32 = 128;
    pub(crate) const RECEIVE_WRITE: u32 = 129;
}

const WITH_ROUTING_HEADER: u32 = 1;
const WITH_IMMEDIATE: u32 = 2;
const ARMED_FOR_SOLICITED: u32 = 1;
const ARMED_FOR_ALL: u32 = 2;

#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) id: u64,
    pub(crate) status: Status,
    pub(crate) opcode: u32,
    pub(crate) len: u32,
    pub(crate) immediate: Option<u32>,
    pub(crate) sender: u32,
    pub(crate) has_routing_header: bool,
    pub(crate) is_solicited: bool,
}

impl Completion {
    pub(crate) fn new(id: u64, status: Status, opcode: u32) -> Self {
        Self {
            id,
            status,
            opcode,
            len: 0,
            immediate: None,
            sender: 0,
            has_routing_header: false,
            is_solicited: false,
        }
    }

    fn encode(&self, queue_pair: u32) -> [u8; 48] {
        let flags = (u32::from(self.has_routing_header) * WITH_ROUTING_HEADER)
            | (u32::from(self.immediate.is_some()) * WITH_IMMEDIATE);
        let (status, immediate) = (self.status as u32, self.immediate.unwrap_or(0));
        let fields = [
            status,
            self.opcode,
            0,
            self.len,
            immediate,
            queue_pair,
            self.sender,
            flags,
        ];
        let mut bytes = [0; 48];
        bytes[..8].copy_from_slice(&self.id.to_le_bytes());
        bytes[8..40].copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        // The port.
        bytes[46] = 1;
        bytes
    }
}

pub(crate) struct CompletionQueue {
    ring: WorkRing,
    /// The arming that last gave an event.
    spent: u32,
    pub(crate) has_overflowed: bool,
    pub(crate) users: u32,
}

impl CompletionQueue {
    pub(crate) fn new(ring: WorkRing) -> Self {
        Self {
            ring,
            spent: 0,
            has_overflowed: false,
            users: 0,
        }
    }

    /// Adds `completion`, unless it has overflowed. Returns the event that is due.
    #[inline]
    pub(crate) fn push(
        &mut self,
        memory: &GuestMemory,
        queue_pair: u32,
        completion: &Completion,
    ) -> Option<Event> {
        if self.has_overflowed {
            return None;
        }
        let ring = &mut self.ring;
        let is_full = ring.lead() == 1 && ring.look(memory, CONSUMER) == 1;
        if is_full || ring.write(memory, &completion.encode(queue_pair)).is_none() {
            self.has_overflowed = true;
            return Some(Event::Overflow);
        }
        ring.advance(memory, PRODUCER, 1);
        // The driver arms and then polls; we add and then read its arming. One of us sees the other.
        fence(SeqCst);
        let arming = ring.load(memory, ARM).filter(|&it| it != self.spent)?;
        let is_urgent = completion.is_solicited || completion.status != Status::Success;
        let is_due = arming & ARMED_FOR_ALL != 0 || arming & ARMED_FOR_SOLICITED != 0 && is_urgent;
        is_due.then(|| {
            self.spent = arming;
            Event::Completion
        })
    }
}
