//! A plain and slow virtqueue, after the specification. It works on our copy of guest memory.

use std::ops::Range;

use skvm_vring::{Layout, MAX_INDIRECT, QueueSpec, has_feature};
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;

use super::memory::Map;
use crate::descriptor::{self, AVAIL, Descriptor, INDIRECT, NEXT, USED, WRITE};
use crate::ram::Ram;

/// The most pieces of a chain, and as many as make a queue stop staging.
pub(super) const MAX_PIECES: usize = 2048;

/// A chain, with its buffers as ranges of the memory's file.
#[derive(Clone, Default)]
pub(super) struct Chain {
    pub(super) id: u16,
    pub(super) slots: usize,
    pub(super) readable: Vec<Range<usize>>,
    pub(super) writable: Vec<Range<usize>>,
}

impl Chain {
    pub(super) fn pieces(&self) -> usize {
        self.readable.len() + self.writable.len()
    }

    fn add(&mut self, map: Map, descriptor: Descriptor) -> Option<()> {
        let side = match descriptor.has(WRITE) {
            true => &mut self.writable,
            false if self.writable.is_empty() => &mut self.readable,
            false => return None,
        };
        match descriptor.len {
            0 => side.push(0..0),
            len => side.extend(map.translate(descriptor.address, len as usize)?),
        }
        (!descriptor.has(INDIRECT) && self.pieces() <= MAX_PIECES).then_some(())
    }
}

/// A chain that is done.
pub(super) struct Used {
    pub(super) id: u16,
    pub(super) slots: usize,
    pub(super) written: u32,
}

/// Where a ring is. A *place* in it is a count of slots that never wraps.
#[derive(Clone)]
pub(super) struct Ring {
    pub(super) layout: Layout,
    pub(super) size: usize,
    event_index: bool,
    pub(super) table: Range<usize>,
    pub(super) driver: Range<usize>,
    pub(super) device: Range<usize>,
}

/// A place as a split ring has it.
pub(super) fn low(place: usize) -> u16 {
    u16::try_from(place & 0xffff).unwrap()
}

impl Ring {
    /// `None` if no device may accept it.
    pub(super) fn new(map: Map, spec: &QueueSpec) -> Option<Self> {
        let (layout, size) = (Layout::of(spec.features), spec.size as usize);
        let event_index = has_feature(spec.features, VIRTIO_RING_F_EVENT_IDX);
        let fixed = 4 + 2 * usize::from(event_index);
        let (driver, align, device) = match layout {
            _ if !(1..=1 << 15).contains(&size) => return None,
            Layout::Split if !size.is_power_of_two() => return None,
            Layout::Split => (fixed + 2 * size, 2, fixed + 8 * size),
            Layout::Packed => (4, 4, 4),
        };
        Some(Self {
            layout,
            size,
            event_index,
            table: map.ring_part(spec.descriptors, descriptor::LEN * size, 16)?,
            driver: map.ring_part(spec.driver, driver, align)?,
            device: map.ring_part(spec.device, device, 4)?,
        })
    }

    /// The parts that a device may write.
    pub(super) fn written_parts(&self) -> [Range<usize>; 2] {
        match self.layout {
            Layout::Split => [self.driver.clone(), self.device.clone()],
            Layout::Packed => [self.table.clone(), self.device.clone()],
        }
    }

    /// The place that a position of vhost-user names.
    pub(super) fn place(&self, position: u32) -> Option<usize> {
        let index = position as usize & 0x7fff;
        match self.layout {
            Layout::Split => (position <= 0xffff).then_some(position as usize),
            Layout::Packed if index >= self.size => None,
            Layout::Packed if position & 0x8000 != 0 => Some(index),
            Layout::Packed => Some(index + self.size),
        }
    }

    /// A place in the 16 bits that the ring has for it.
    pub(super) fn word(&self, place: usize) -> u16 {
        match self.layout {
            Layout::Split => low(place),
            Layout::Packed => low(place % self.size) | u16::from(self.wrap(place)) << 15,
        }
    }

    pub(super) fn position(&self, avail: usize, used: usize) -> u32 {
        match self.layout {
            Layout::Split => self.word(avail).into(),
            Layout::Packed => u32::from(self.word(avail)) | u32::from(self.word(used)) << 16,
        }
    }

    fn wrap(&self, place: usize) -> bool {
        (place / self.size).is_multiple_of(2)
    }

    /// The flags of a descriptor that is available at `place` of a packed ring.
    pub(super) fn available_flags(&self, place: usize) -> u16 {
        if self.wrap(place) { AVAIL } else { USED }
    }

    fn used_flags(&self, place: usize) -> u16 {
        if self.wrap(place) { AVAIL | USED } else { 0 }
    }

    pub(super) fn table_entry(&self, place: usize) -> usize {
        self.table.start + descriptor::LEN * (place % self.size)
    }

    pub(super) fn avail_entry(&self, place: usize) -> usize {
        self.driver.start + 4 + 2 * (place % self.size)
    }

    pub(super) fn descriptor(&self, ram: &Ram, place: usize) -> Descriptor {
        Descriptor::decode(self.layout, ram.array(self.table_entry(place)))
    }

    /// How far a split ring's available index is past `place`.
    pub(super) fn ahead(&self, ram: &Ram, place: usize) -> usize {
        let index = ram.u16(self.driver.start + 2);
        index.wrapping_sub(low(place)).into()
    }

    pub(super) fn is_available(&self, ram: &Ram, place: usize) -> bool {
        let flags = self.descriptor(ram, place).flags & (AVAIL | USED);
        match self.layout {
            Layout::Split => self.ahead(ram, place) > 0,
            Layout::Packed => flags == self.available_flags(place),
        }
    }

    /// Whether a slot of a packed ring looks used.
    pub(super) fn is_used(&self, ram: &Ram, place: usize) -> bool {
        self.descriptor(ram, place).flags & (AVAIL | USED) == self.used_flags(place)
    }

    /// The chain at `place`, unless it is broken or takes more slots than `room`.
    pub(super) fn walk(&self, ram: &Ram, map: Map, place: usize, room: usize) -> Option<Chain> {
        let (mut chain, is_split) = (Chain::default(), self.layout == Layout::Split);
        let head = is_split.then(|| ram.u16(self.avail_entry(place)));
        let mut index = head.map_or(place, usize::from);
        for count in 1..=if is_split { self.size } else { room } {
            if is_split && index >= self.size {
                return None;
            }
            let descriptor = self.descriptor(ram, index);
            if descriptor.has(INDIRECT) && (is_split || count == 1) {
                self.walk_table(ram, map, descriptor, &mut chain)?;
            } else {
                chain.add(map, descriptor)?;
            }
            if !descriptor.has(NEXT) {
                chain.id = head.unwrap_or(descriptor.link);
                chain.slots = if is_split { 1 } else { count };
                return Some(chain);
            }
            index = if is_split {
                descriptor.link.into()
            } else {
                index + 1
            };
        }
        None
    }

    fn walk_table(&self, ram: &Ram, map: Map, table: Descriptor, chain: &mut Chain) -> Option<()> {
        let (count, rest) = (table.len / 16, table.len % 16);
        if table.has(NEXT) || rest != 0 || !(1..=MAX_INDIRECT.into()).contains(&count) {
            return None;
        }
        let mut index = 0;
        for _ in 0..count {
            let address = table.address.checked_add(16 * u64::from(index))?;
            let bytes = ram.gather(&map.translate(address, descriptor::LEN)?);
            let descriptor = Descriptor::decode(self.layout, bytes.try_into().unwrap());
            chain.add(map, descriptor)?;
            index = match self.layout {
                Layout::Split if !descriptor.has(NEXT) => return Some(()),
                Layout::Split => Some(descriptor.link.into()).filter(|&next| next < count)?,
                Layout::Packed => index + 1,
            };
        }
        (self.layout == Layout::Packed).then_some(())
    }

    /// Writes a batch from `place` on, and returns the place after it.
    pub(super) fn publish(&self, ram: &mut Ram, mut place: usize, batch: &[Used]) -> usize {
        for used in batch {
            if self.layout == Layout::Split {
                let entry = u64::from(used.id) | u64::from(used.written) << 32;
                let at = self.device.start + 4 + 8 * (place % self.size);
                ram.expect(at, &entry.to_le_bytes());
                ram.expect(
                    self.device.start + 2,
                    &low(place + used.slots).to_le_bytes(),
                );
            } else {
                let descriptor = Descriptor {
                    address: 0,
                    len: used.written,
                    flags: self.used_flags(place) | if used.written > 0 { WRITE } else { 0 },
                    link: used.id,
                };
                ram.expect(
                    self.table_entry(place) + 8,
                    &descriptor.encode(self.layout)[8..],
                );
            }
            place += used.slots;
        }
        place
    }

    /// Whether the driver wants to hear that the slots `used` have been used.
    pub(super) fn wants_call(&self, ram: &Ram, mut used: Range<usize>) -> bool {
        let (first, second) = (ram.u16(self.driver.start), ram.u16(self.driver.start + 2));
        match (self.layout, self.event_index) {
            _ if used.is_empty() => false,
            (Layout::Split, false) => first & 1 == 0,
            (Layout::Split, true) => used.any(|place| low(place) == ram.u16(self.driver.end - 2)),
            (Layout::Packed, true) if second & 3 == 2 => {
                // An index past the ring's end is nonsense, and is counted on into the next lap.
                let event = usize::from(first & 0x7fff) + usize::from(first < 0x8000) * self.size;
                used.any(|place| self.word(place) == self.word(event))
            }
            (Layout::Packed, _) => second & 3 != 1,
        }
    }

    /// Says whether a chain at `place` needs a kick.
    pub(super) fn want_kicks(&self, ram: &mut Ram, place: usize, wanted: bool) {
        let (Range { start, end }, off) = (self.device.clone(), u8::from(!wanted));
        match (self.layout, self.event_index) {
            (Layout::Split, false) => ram.expect(start, &[off, 0]),
            (Layout::Split, true) => {
                ram.expect(end - 2, &low(place).wrapping_sub(off.into()).to_le_bytes());
            }
            (Layout::Packed, _) => ram.expect(start, &[0, 0, off, 0]),
        }
    }

    /// Offers chains again from `place` on, given the descriptor of each of their slots.
    /// False if a split ring's driver has not offered so many.
    pub(super) fn put_back(&self, ram: &mut Ram, place: usize, slots: &[Descriptor]) -> bool {
        if self.layout == Layout::Split && self.ahead(ram, place) < slots.len() {
            return false;
        }
        for (place, &slot) in (place..).zip(slots) {
            let flags = slot.flags & !(AVAIL | USED) | self.available_flags(place);
            let bytes = Descriptor { flags, ..slot }.encode(self.layout);
            match self.layout {
                Layout::Split => ram.expect(self.avail_entry(place), &slot.link.to_le_bytes()),
                Layout::Packed => ram.expect(self.table_entry(place), &bytes),
            }
        }
        true
    }
}
