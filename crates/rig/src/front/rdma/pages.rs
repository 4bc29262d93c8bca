//! Guest pages that look like one stretch to a program, as pinned virtual memory does.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::front::Memory;

/// The bytes of a page.
pub const PAGE: u64 = 4096;

/// How pages lie in guest memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// None follows its predecessor, so an access that runs off a page finds the wrong bytes.
    Scattered,
    /// In a row, as in a huge page.
    Contiguous,
}

/// A list of pages. Offsets count from the start of the first, and panic past the end of the last.
#[derive(Clone, Debug)]
pub struct Pages {
    memory: Arc<Memory>,
    list: Arc<[u64]>,
}

impl Pages {
    /// Enough unused pages for `len` bytes. They are never given back, as a device may still hold them.
    pub fn allocate(memory: &Arc<Memory>, len: u64, spread: Spread) -> Self {
        let count = len.div_ceil(PAGE);
        let start = memory.allocate(count.max(1) * PAGE);
        let place = |index| match spread {
            Spread::Scattered => count - 1 - index,
            Spread::Contiguous => index,
        };
        Self::at(memory, (0..count).map(|it| start + place(it) * PAGE))
    }

    /// The pages at these guest addresses.
    pub fn at(memory: &Arc<Memory>, pages: impl IntoIterator<Item = u64>) -> Self {
        Self {
            memory: memory.clone(),
            list: pages.into_iter().collect(),
        }
    }

    /// Their guest addresses.
    pub fn list(&self) -> &[u64] {
        &self.list
    }

    /// The same as addresses and lengths, with neighbours joined.
    pub fn extents(&self) -> Vec<[u64; 2]> {
        let runs = self.list.chunk_by(|page, next| page + PAGE == *next);
        runs.map(|run| [run[0], run.len() as u64 * PAGE]).collect()
    }

    /// The guest address of the byte at `offset`.
    #[inline]
    pub fn address(&self, offset: u64) -> u64 {
        self.list[index(offset / PAGE)] + offset % PAGE
    }

    /// Where the `len` bytes at `offset` lie: a guest address for each range of them.
    #[inline]
    pub fn spans(&self, offset: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (start, at) = (done, offset + done as u64);
            done = len.min(done + index(PAGE - at % PAGE));
            (start < len).then(|| (self.address(at), start..done))
        })
    }

    /// Copies `bytes` to `offset`.
    #[inline]
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        for (address, range) in self.spans(offset, bytes.len()) {
            self.memory.write(address, &bytes[range]);
        }
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn read(&self, offset: u64, bytes: &mut [u8]) {
        for (address, range) in self.spans(offset, bytes.len()) {
            self.memory.read(address, &mut bytes[range]);
        }
    }

    /// The aligned 32-bit field at `offset`.
    #[inline]
    pub fn u32(&self, offset: u64) -> &AtomicU32 {
        self.memory.u32(self.address(offset))
    }

    /// The aligned 64-bit field at `offset`.
    #[inline]
    pub fn u64(&self, offset: u64) -> &AtomicU64 {
        self.memory.u64(self.address(offset))
    }

    /// Sets every byte to zero.
    pub fn clear(&self) {
        for &page in self.list() {
            self.memory.write(page, &[0; 4096]);
        }
    }
}

#[inline]
fn index(number: u64) -> usize {
    usize::try_from(number).expect("the host has 64 bits")
}
