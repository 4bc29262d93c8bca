//! The guest. It knows how to offer a chain, and may write anything anywhere between two calls.

use skvm_vring::Layout;

use super::memory::{self, Map};
use super::model::{Ring, low};
use crate::descriptor::{self, Descriptor, INDIRECT, NEXT, WRITE};
use crate::input::Input;
use crate::ram::Ram;

pub(super) struct Driver {
    ring: Ring,
    map: Map,
    /// Where it offers its next chain.
    place: usize,
    /// The next entry of a split ring's table.
    free: usize,
}

impl Driver {
    /// Makes the ring look as if it had run up to `place`.
    pub(super) fn new(ram: &mut Ram, ring: Ring, map: Map, place: usize) -> Self {
        if ring.layout == Layout::Split {
            ram.expect(ring.driver.start + 2, &low(place).to_le_bytes());
            ram.expect(ring.device.start + 2, &low(place).to_le_bytes());
        } else {
            let used = |_| super::model::Used {
                id: 0,
                slots: 1,
                written: 0,
            };
            ring.publish(ram, 0, &(0..place).map(used).collect::<Vec<_>>());
        }
        ram.store();
        Self {
            ring,
            map,
            place,
            free: 0,
        }
    }

    pub(super) fn act(&mut self, ram: &mut Ram, input: &mut Input<'_>) {
        let ring = &self.ring;
        match input.below(16) {
            0..5 => self.offer(ram, &buffers(input, 4)),
            5 => {
                let chain = buffers(input, 2);
                let count = usize::from(input.number16()).min(ring.size / chain.len());
                (0..count).for_each(|_| self.offer(ram, &chain));
            }
            6..9 => {
                let mut chain = buffers(input, 2);
                chain.pop();
                chain.push(self.table(ram, input));
                self.offer(ram, &chain);
            }
            9 => {
                let chain = vec![buffer(input); usize::from(input.number16()) % ring.size + 1];
                self.offer(ram, &chain);
            }
            10 => {
                // One field of a descriptor that was offered lately.
                let latest = match ring.layout {
                    Layout::Split => self.free,
                    Layout::Packed => self.place,
                };
                let at = ring.table_entry(latest + ring.size * 16 - input.below(16));
                ram.expect(at + 2 * input.below(8), &input.number16().to_le_bytes());
            }
            11..14 => {
                // Flags, indices and event words are at the ends of the two areas.
                let area = input.pick(&[&ring.driver, &ring.device]);
                let entry = ring
                    .avail_entry(self.place + ring.size - 1)
                    .min(area.end - 2);
                let at = input.pick(&[area.start, area.start + 2, area.end - 2, entry]);
                let word = match input.flag() {
                    false => ring.word(self.place + 2 * ring.size + 8 - input.below(10)),
                    true => input.number16(),
                };
                ram.expect(at, &word.to_le_bytes());
            }
            14 => {
                let (at, len) = (usize::from(input.u16()), input.below(33));
                ram.expect(at.min(memory::LEN - len), input.bytes(len));
            }
            _ => {
                // A reset that no device hears of.
                for part in [&ring.table, &ring.driver, &ring.device] {
                    ram.model[part.clone()].fill(0);
                }
                self.place = 0;
            }
        }
        ram.store();
    }

    /// Writes an indirect table, and returns the descriptor for it.
    fn table(&self, ram: &mut Ram, input: &mut Input<'_>) -> Descriptor {
        let address = memory::address(input);
        let mut entries = buffers(input, 4);
        if input.rarely() {
            entries.resize(usize::from(input.number16()) % 1026, entries[0]);
        }
        let mut bytes = Vec::new();
        for (next, &entry) in (1..).zip(&entries) {
            let flags = entry.flags | if next < entries.len() { NEXT } else { 0 };
            let link = low(next) ^ entry.link;
            let entry = Descriptor {
                flags,
                link,
                ..entry
            };
            bytes.extend_from_slice(&entry.encode(self.ring.layout));
        }
        let pieces = self.map.translate(address, bytes.len());
        ram.scatter(&pieces.unwrap_or_default(), &bytes);
        Descriptor {
            address,
            len: u32::try_from(descriptor::LEN * entries.len()).unwrap(),
            flags: INDIRECT,
            link: 0,
        }
    }

    /// Links and offers a chain, whether or not there is room for it.
    fn offer(&mut self, ram: &mut Ram, chain: &[Descriptor]) {
        let (ring, head) = (&self.ring, low(self.free % self.ring.size));
        for (count, mut descriptor) in (1..).zip(chain.iter().copied()) {
            descriptor.flags |= if count < chain.len() { NEXT } else { 0 };
            let mut at = ring.table_entry(self.free);
            self.free += 1;
            if ring.layout == Layout::Split {
                descriptor.link ^= low(self.free % ring.size);
            } else {
                descriptor.link ^= head;
                descriptor.flags ^= ring.available_flags(self.place);
                at = ring.table_entry(self.place);
                self.place += 1;
            }
            ram.expect(at, &descriptor.encode(ring.layout));
        }
        if ring.layout == Layout::Split {
            ram.expect(ring.avail_entry(self.place), &head.to_le_bytes());
            self.place += 1;
            ram.expect(ring.driver.start + 2, &low(self.place).to_le_bytes());
        }
    }
}

/// One to `most` buffers, the readable ones first.
fn buffers(input: &mut Input<'_>, most: usize) -> Vec<Descriptor> {
    let mut buffers: Vec<_> = (0..=input.below(most)).map(|_| buffer(input)).collect();
    if !input.rarely() {
        buffers.sort_by_key(|buffer| buffer.has(WRITE));
    }
    buffers
}

/// Its link is what the right one is spoilt by.
fn buffer(input: &mut Input<'_>) -> Descriptor {
    let (address, len) = (memory::address(input), input.number32());
    let (flags, link) = match input.u8() {
        choice @ ..0xf0 => (u16::from(choice) & WRITE, 0),
        _ => (input.number16(), input.number16()),
    };
    Descriptor {
        address,
        len,
        flags,
        link,
    }
}
