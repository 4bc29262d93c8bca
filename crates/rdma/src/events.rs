//! The virtqueue of events, which any thread fills under its device's lock.

use std::collections::{BTreeSet, VecDeque};

use skvm_iocore::Ring;

use crate::abi::Event;

/// The most events that are delivered at once.
const BATCH: usize = 64;

#[derive(Default)]
pub(crate) struct Events {
    pub(crate) ring: Option<Ring>,
    /// Those that wait for a buffer, oldest first. None is there twice.
    waiting: VecDeque<(Event, u32)>,
    known: BTreeSet<(Event, u32)>,
}

impl Events {
    /// More than all of a device's objects can have waiting. Those of destroyed ones could add up.
    const MOST_WAITING: usize = 1 << 16;

    pub(crate) fn raise(&mut self, event: Event, handle: u32) {
        if self.waiting.is_empty() && self.write((event, handle)) {
            return self.finish();
        }
        if self.waiting.len() < Self::MOST_WAITING && self.known.insert((event, handle)) {
            self.waiting.push_back((event, handle));
        }
    }

    pub(crate) fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Delivers some that have waited. True if it could.
    pub(crate) fn catch_up(&mut self) -> bool {
        let mut count = 0;
        while count < BATCH
            && let Some(&oldest) = self.waiting.front()
            && self.write(oldest)
        {
            self.waiting.pop_front();
            self.known.remove(&oldest);
            count += 1;
        }
        self.finish();
        count > 0
    }

    pub(crate) fn forget_all(&mut self) {
        self.waiting.clear();
        self.known.clear();
    }

    fn write(&mut self, (event, handle): (Event, u32)) -> bool {
        let Some(ring) = &mut self.ring else {
            return false;
        };
        ring.fetch(1);
        let Some(chain) = ring.queue.staged().next() else {
            return false;
        };
        let bytes = [event as u32, handle].map(u32::to_le_bytes);
        if chain.writer().write(bytes.as_flattened()) < 8 {
            ring.fail("a buffer for an event has under 8 bytes");
            return false;
        }
        ring.queue.complete(8);
        true
    }

    fn finish(&mut self) {
        self.ring.iter_mut().for_each(Ring::finish_batch);
    }
}
