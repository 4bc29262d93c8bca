//! A driver's side of a virtqueue that keeps the rules. It serves for one lap.

use std::ops::Range;

use skvm_vring::{Layout, QueueSpec};

use crate::descriptor::{self, AVAIL, Descriptor, NEXT, USED, WRITE};
use crate::ram::Ram;

/// Guest addresses, the front end's addresses and offsets in the memory's file are all the same.
pub(crate) struct Virtqueue {
    pub(crate) spec: QueueSpec,
    layout: Layout,
    start: usize,
    size: usize,
    /// The descriptors of each chain so far. The first is its id.
    chains: Vec<Range<usize>>,
    /// The next used entry, or slot.
    used: usize,
}

impl Virtqueue {
    /// The bytes for a ring of `size`, a power of two from 4.
    pub(crate) const fn len(size: u16) -> usize {
        32 * size as usize
    }

    pub(crate) fn new(ram: &mut Ram, start: usize, size: u16, features: u64) -> Self {
        ram.write(start, &vec![0; Self::len(size)]);
        let after = |bytes: usize| (start + bytes * usize::from(size)) as u64;
        Self {
            spec: QueueSpec {
                features,
                size: size.into(),
                descriptors: after(0),
                driver: after(16),
                device: after(20),
            },
            layout: Layout::of(features),
            start,
            size: size.into(),
            chains: Vec::new(),
            used: 0,
        }
    }

    /// Offers a chain, and returns its id. `None` if the lap has no room for it, or it is empty.
    pub(crate) fn offer(
        &mut self,
        ram: &mut Ram,
        readable: &[Range<usize>],
        writable: &[Range<usize>],
    ) -> Option<usize> {
        let id = self.chains.last().map_or(0, |chain| chain.end);
        let end = id + readable.len() + writable.len();
        if end == id || end > self.size {
            return None;
        }
        let word = |number: usize| u16::try_from(number).unwrap();
        let mut table = Vec::new();
        for (next, buffer) in (id + 1..).zip(readable.iter().chain(writable)) {
            let write = if next > id + readable.len() { WRITE } else { 0 };
            let (lap, link) = match self.layout {
                Layout::Split => (0, next),
                Layout::Packed => (AVAIL, id),
            };
            let descriptor = Descriptor {
                address: buffer.start as u64,
                len: buffer.len().try_into().unwrap(),
                flags: lap | write | if next < end { NEXT } else { 0 },
                link: word(link),
            };
            table.extend_from_slice(&descriptor.encode(self.layout));
        }
        // The device may be looking, so a packed chain's first flags come last.
        let at = self.start + descriptor::LEN * id;
        let flags = [14, 15].map(|at| std::mem::take(&mut table[at]));
        ram.write(at, &table);
        ram.write(at + 14, &flags);
        if self.layout == Layout::Split {
            let (avail, count) = (self.start + 16 * self.size, self.chains.len());
            ram.write(avail + 4 + 2 * count, &word(id).to_le_bytes());
            ram.write(avail + 2, &word(count + 1).to_le_bytes());
        }
        self.chains.push(id..end);
        Some(id)
    }

    /// Accepts what the device has written to the ring. The ring's own fuzzers check that.
    pub(crate) fn accept(&self, ram: &mut Ram) {
        ram.accept(self.start..self.start + 32 * self.size);
    }

    /// The id of each chain that has been used since the last call, and the bytes written to it.
    pub(crate) fn take_used(&mut self, ram: &mut Ram) -> Vec<(usize, usize)> {
        self.accept(ram);
        std::iter::from_fn(|| self.next_used(ram)).collect()
    }

    fn next_used(&mut self, ram: &Ram) -> Option<(usize, usize)> {
        let (id, written) = if self.layout == Layout::Split {
            let ring = self.start + 20 * self.size;
            (self.used < usize::from(ram.u16(ring + 2))).then_some(())?;
            let at = ring + 4 + 8 * self.used;
            (ram.u16(at), u32::from_le_bytes(ram.array(at + 4)))
        } else {
            (self.used < self.size).then_some(())?;
            let slot = Descriptor::decode(self.layout, ram.array(self.start + 16 * self.used));
            slot.has(USED).then_some((slot.link, slot.len))?
        };
        let chain = self
            .chains
            .iter()
            .find(|chain| chain.start == usize::from(id));
        let slots = chain.expect("a chain was used that nobody offered").len();
        self.used += if self.layout == Layout::Split {
            1
        } else {
            slots
        };
        Some((id.into(), written as usize))
    }
}
