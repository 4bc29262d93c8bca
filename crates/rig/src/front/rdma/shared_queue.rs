//! Shared receive queues.

use super::{Adapter, Piece, Slot, WorkRing, command};
use crate::front::Result;

const SLOT_LEN: u32 = 128;

/// Receives that several queue pairs take from.
#[derive(Debug)]
pub struct SharedQueue {
    /// Its name in commands and events.
    pub handle: u32,
    /// Its ring.
    pub ring: WorkRing,
}

impl SharedQueue {
    /// Posts a receive of up to five pieces.
    pub fn receive(&mut self, id: u64, pieces: &[Piece]) -> Result<()> {
        self.ring.push(&Slot::receive(id, pieces))
    }
}

impl Adapter {
    /// Creates a shared receive queue, whose pieces must be in regions of `domain`.
    pub fn shared_queue(&mut self, domain: u32, slots: u32) -> Result<SharedQueue> {
        let ring = self.add_ring(slots, SLOT_LEN)?;
        let words = [domain, slots, SLOT_LEN].map(u64::from);
        let handle = self.create(&[&[command::CREATE_SRQ], &words[..]].concat())?;
        Ok(SharedQueue { handle, ring })
    }

    /// Asks for one event when it has fewer than `limit` receives.
    pub fn set_limit(&mut self, queue: &SharedQueue, limit: u32) -> Result<()> {
        self.perform(&[command::ARM_SRQ, queue.handle.into(), limit.into()])
            .map(drop)
    }

    /// Its limit, or 0 once that has been reached.
    pub fn limit(&mut self, queue: &SharedQueue) -> Result<u32> {
        self.number(&[command::QUERY_SRQ, queue.handle.into()])
    }
}
