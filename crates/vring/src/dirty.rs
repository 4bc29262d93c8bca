//! The dirty log of a live migration: one bit for each page of guest memory that we have written.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::buffer::Segment;
use crate::error::MemoryError;
use crate::memory::{GuestMemory, Region};

/// `VHOST_LOG_PAGE`, whatever the host's own pages are.
const PAGE: u64 = 4096;

/// A front end's dirty log. The front end takes a bit out before it copies that page, so a bit is
/// set after the write.
#[derive(Debug)]
pub struct DirtyLog(Region);

impl DirtyLog {
    /// Maps `len` bytes of `file`, from `offset` on. The eventfd `alarm` is signalled if that shrinks.
    pub fn map(
        file: BorrowedFd<'_>,
        offset: u64,
        len: u64,
        alarm: Arc<OwnedFd>,
    ) -> Result<Self, MemoryError> {
        Region::map_words(file, offset, len, alarm).map(Self)
    }

    /// Takes over the marks that `old` has for the pages of `memory`. When QEMU starts a device in
    /// mid-migration, the rings may run before their new log comes, and nobody reads the old one.
    pub fn absorb(&self, old: &Self, memory: &GuestMemory) {
        for span in memory.spans() {
            let indices = span.start / PAGE / 8..=(span.end - 1) / PAGE / 8;
            for (from, to) in indices.map_while(|at| old.0.bytes(at, 1).zip(self.0.bytes(at, 1))) {
                // SAFETY: each byte is in its log, which is mapped for as long as that lives.
                let [from, to] = [from, to].map(|byte| unsafe { AtomicU8::from_ptr(byte) });
                let bits = from.load(Acquire);
if bits != 0 { to.fetch_or(bits, Release); }
            }
        }
    }

    pub(crate) fn region(&self) -> &Region {
        &self.0
    }

    /// Marks the pages of `segment`, which lies in one region of `memory`. The front end has no use
    /// for pages past its log's end.
    pub(crate) fn mark(&self, memory: &GuestMemory, segment: Segment) {
        let Some(start) = memory.address_of(segment.base).filter(|_| segment.len > 0) else {
            return;
        };
        let (first, last) = (start / PAGE, (start + segment.len as u64 - 1) / PAGE);
        for index in first / 8..=last / 8 {
            let Some(byte) = self.0.bytes(index, 1) else {
                return;
            };
            let (from, to) = (first.max(8 * index) % 8, last.min(8 * index + 7) % 8);
            let bits = (u8::MAX << from) & (u8::MAX >> (7 - to));
            // SAFETY: the byte is in the log, which is mapped for as long as `self` lives.
            unsafe { AtomicU8::from_ptr(byte) }.fetch_or(bits, Release);
        }
    }
}
