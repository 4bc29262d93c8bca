//! Marks what a queue writes in the dirty log, while its guest migrates.

use super::Queue;
use crate::chain::Chain;
use crate::layout::either;
use crate::memory::GuestMemory;

impl Queue {
    /// Marks what was written to the latest `count` chains that were completed.
    #[cold]
    pub(super) fn log_completed(&self, count: usize) {
        let used = &self.used[self.used.len() - count..];
        for (record, used) in self.stage.latest_served(count).iter().zip(used) {
            self.log_chain(&self.stage.memory, self.stage.chain(record), used.written);
        }
    }

    #[cold]
    pub(super) fn log_chain(&self, memory: &GuestMemory, chain: Chain<'_>, written: u32) {
        if let Some(log) = &self.stage.memory.log {
            let segments = chain.writer().take(written as usize).segments();
            segments.for_each(|segment| log.mark(memory, segment));
        }
    }

    /// Marks the parts of the ring that we write.
    #[inline]
    pub(super) fn log_ring(&self) {
        if self.is_logging
            && let Some(log) = &self.stage.memory.log
        {
            for part in either!(&self.ring, ring => ring.written_parts()) {
                log.mark(&self.stage.memory, part);
            }
        }
    }
}
