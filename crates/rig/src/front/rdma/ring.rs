//! The driver's side of a ring of requests or completions.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Pages;
use crate::front::{Error, Result};

const PRODUCER: u64 = 128;
const CONSUMER: u64 = 256;
const HEADER_LEN: u64 = 384;

/// A ring in the layout of `rdma_user_rxe.h`. A driver either fills it or empties it.
#[derive(Debug)]
pub struct WorkRing {
    /// Its header and slots.
    pub pages: Pages,
    slots: u32,
    slot_len: u32,
    ours: u32,
    /// The device's index when we last had to look, which spares its cache line.
    theirs: u32,
}

impl WorkRing {
    /// The bytes that a ring needs.
    pub fn len_of(slots: u32, slot_len: u32) -> u64 {
        HEADER_LEN + u64::from(slots) * u64::from(slot_len)
    }

    /// An empty ring on `pages`, which must be clear.
    pub fn new(pages: Pages, slots: u32, slot_len: u32) -> Self {
        Self {
            pages,
            slots,
            slot_len,
            ours: 0,
            theirs: 0,
        }
    }

    /// How many slots it has, of which one stays empty.
    pub fn slots(&self) -> u32 {
        self.slots
    }

    /// The producer's index.
    #[inline]
    pub fn producer(&self) -> &AtomicU32 {
        self.pages.u32(PRODUCER)
    }

    /// The consumer's index.
    #[inline]
    pub fn consumer(&self) -> &AtomicU32 {
        self.pages.u32(CONSUMER)
    }

    /// How many slots are in use.
    pub fn used(&self) -> u32 {
        let [producer, consumer] = [self.producer(), self.consumer()].map(|it| it.load(Acquire));
        producer.wrapping_sub(consumer) & (self.slots - 1)
    }

    /// The offset of a slot in the ring's pages.
    #[inline]
    pub fn slot(&self, index: u32) -> u64 {
        Self::len_of(index & (self.slots - 1), self.slot_len)
    }

    /// The slot that we fill or read next.
    pub fn position(&self) -> u32 {
        self.ours
    }

    /// Fills a slot with `bytes`, and shows it to the device.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.slot_len as usize, "a slot is too small");
        let next = self.next();
        if next == self.theirs {
            self.theirs = self.consumer().load(Acquire);
            if next == self.theirs {
                return Err(Error::Full(1));
            }
        }
        self.pages.write(self.slot(self.ours), bytes);
        self.ours = next;
        self.producer().store(next, Release);
        Ok(())
    }

    /// Takes the first `N` bytes of the oldest slot that the device has filled.
    #[inline]
    pub fn pop<const N: usize>(&mut self) -> Result<Option<[u8; N]>> {
        if self.ours == self.theirs {
            self.theirs = self.producer().load(Acquire);
        }
        if self.theirs >= self.slots {
            return Err(Error::Wrong(format!("the index {}", self.theirs)));
        }
        if self.ours == self.theirs {
            return Ok(None);
        }
        let mut bytes = [0; N];
        self.pages.read(self.slot(self.ours), &mut bytes);
        self.ours = self.next();
        self.consumer().store(self.ours, Release);
        Ok(Some(bytes))
    }

    #[inline]
    fn next(&self) -> u32 {
        (self.ours + 1) & (self.slots - 1)
    }
}
