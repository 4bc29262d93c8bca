//! The packed ring (2.8): one ring of descriptors, which the device overwrites as it uses them.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use virtio_bindings::virtio_ring::{
    VRING_DESC_F_WRITE, VRING_PACKED_DESC_F_AVAIL, VRING_PACKED_DESC_F_USED,
    VRING_PACKED_EVENT_F_WRAP_CTR, VRING_PACKED_EVENT_FLAG_DESC, VRING_PACKED_EVENT_FLAG_DISABLE,
    VRING_PACKED_EVENT_FLAG_ENABLE,
};

use crate::buffer::Segment;
use crate::chain::{DESCRIPTOR_LEN, Descriptor, Stage, Used, Walk, fields};
use crate::copy::{LINE, prefetch};
use crate::error::RingError;
use crate::journal::{Past, Unfinished};
use crate::memory::GuestMemory;
use crate::queue::QueueSpec;
use crate::word::Word;

const MAX_SIZE: u16 = 1 << 15;
const AVAIL: u16 = 1 << VRING_PACKED_DESC_F_AVAIL;
const USED: u16 = 1 << VRING_PACKED_DESC_F_USED;
const NEXT: u16 = 1;
const WRAP: u16 = 1 << VRING_PACKED_EVENT_F_WRAP_CTR;
/// Where a descriptor's length, id and flags start. We read and write the three as one word.
const TAIL: usize = 8;

/// A place in the ring, with its wrap counter (2.8.1).
#[derive(Clone, Copy)]
struct Place {
    index: u16,
    wrap: bool,
}

impl Place {
    fn decode(word: u16) -> Self {
        Self {
            index: word & !WRAP,
            wrap: word & WRAP != 0,
        }
    }

    #[inline(always)]
    fn encode(self) -> u16 {
        self.index | if self.wrap { WRAP } else { 0 }
    }

    /// `slots`, at most `size`, further back.
    fn before(self, slots: u16, size: u16) -> Self {
        self.after(size, size).after(size - slots, size)
    }

    /// `slots`, at most `size`, further on.
    #[inline(always)]
    fn after(self, slots: u16, size: u16) -> Self {
        match (self.index + slots).checked_sub(size) {
            None => Self {
                index: self.index + slots,
                ..self
            },
            Some(index) => Self {
                index,
                wrap: !self.wrap,
            },
        }
    }

    /// Its number among the places of two laps, after which all repeats.
    fn serial(self, size: u16) -> u32 {
        u32::from(self.index) + if self.wrap { 0 } else { u32::from(size) }
    }
}

/// Where the three parts are mapped.
#[derive(Clone, Copy)]
struct Parts {
    ring: *mut u8,
    driver_event: *mut u8,
    device_event: *mut u8,
    size: u16,
}

impl Parts {
    fn new(memory: &GuestMemory, spec: &QueueSpec, size: u16) -> Result<Self, RingError> {
        let ring_len = (DESCRIPTOR_LEN * usize::from(size)) as u64;
        Ok(Self {
            ring: memory.ring_part(spec.descriptors, ring_len, 16)?,
            driver_event: memory.ring_part(spec.driver, 4, 4)?,
            device_event: memory.ring_part(spec.device, 4, 4)?,
            size,
        })
    }

    /// Within the ring, since our own places always have an index below `size`.
    #[inline(always)]
    fn entry(&self, place: Place) -> *mut u8 {
        self.ring
            .wrapping_add(DESCRIPTOR_LEN * usize::from(place.index))
    }

    #[inline(always)]
    fn descriptor(&self, place: Place) -> Descriptor {
        let at = self.entry(place);
        // SAFETY: within the ring, which is aligned to 16 bytes. The flags are read first,
        // since they say whether the rest is ready.
        unsafe {
            let tail = u64::load(at.add(TAIL), Acquire);
            decode([u64::load(at, Relaxed), tail])
        }
    }

    /// The descriptor at `place`, if the driver has made it available.
    #[inline(always)]
    fn available(&self, place: Place) -> Option<Descriptor> {
        let descriptor = self.descriptor(place);
        let wanted = if place.wrap { AVAIL } else { USED };
        (descriptor.flags & (AVAIL | USED) == wanted).then_some(descriptor)
    }

    fn is_used(&self, place: Place) -> bool {
        let lap = if place.wrap { AVAIL | USED } else { 0 };
        self.descriptor(place).flags & (AVAIL | USED) == lap
    }

    #[inline(always)]
    fn mark_used(&self, place: Place, used: &Used) {
        let lap = if place.wrap { AVAIL | USED } else { 0 };
        let write = if used.written > 0 {
            VRING_DESC_F_WRITE
        } else {
            0
        };
        let flags = u64::from(lap) | u64::from(write);
        let tail = u64::from(used.written) | u64::from(used.id) << 32 | flags << 48;
        // SAFETY: within the ring, which is aligned to 16 bytes.
        unsafe { tail.store(self.entry(place).add(TAIL), Release) };
    }
}

#[inline(always)]
fn decode([address, tail]: [u64; 2]) -> Descriptor {
    let (len, link, flags) = fields(tail);
    Descriptor {
        address,
        len,
        flags,
        link,
    }
}

pub(crate) struct Packed {
    parts: Parts,
    event_index: bool,
    next_avail: Place,
    next_used: Place,
    /// How many more descriptors the driver can offer before we return one.
    room: u16,
}

impl Packed {
    /// Nothing is in flight when a ring starts, so only the available half of `position` counts.
    pub(crate) fn new(
        memory: &GuestMemory,
        spec: &QueueSpec,
        position: u32,
    ) -> Result<Self, RingError> {
        let size = u16::try_from(spec.size)
            .ok()
            .filter(|size| (1..=MAX_SIZE).contains(size));
        let size = size.ok_or(RingError::Size(spec.size))?;
        let place = Place::decode(halves(position).0);
        if place.index >= size {
            return Err(RingError::Position(position));
        }
        Ok(Self {
            parts: Parts::new(memory, spec, size)?,
            event_index: spec.event_index(),
            next_avail: place,
            next_used: place,
            room: size,
        })
    }

    pub(crate) fn remap(
        &mut self,
        memory: &GuestMemory,
        spec: &QueueSpec,
    ) -> Result<(), RingError> {
        self.parts = Parts::new(memory, spec, self.parts.size)?;
        Ok(())
    }

    /// Takes back the latest `slots` that were fetched.
    pub(crate) fn rewind(&mut self, slots: u16) {
        self.next_avail = self.next_avail.before(slots, self.parts.size);
        self.room += slots;
    }

    pub(crate) fn position(&self) -> u32 {
        u32::from(self.next_avail.encode()) | u32::from(self.next_used.encode()) << 16
    }

    /// Whether the last descriptor names a buffer.
    pub(crate) fn has_lapped(&self) -> bool {
        let (index, wrap) = (self.parts.size - 1, true);
        self.parts.descriptor(Place { index, wrap }).address != 0
    }

    #[inline]
    pub(crate) fn used_place(&self) -> u16 {
        self.next_used.encode()
    }

    /// The descriptors, and our event structure.
    pub(crate) fn written_parts(&self) -> [Segment; 2] {
        let ring_len = DESCRIPTOR_LEN * usize::from(self.parts.size);
        [(self.parts.ring, ring_len), (self.parts.device_event, 4)]
            .map(|(base, len)| Segment { base, len })
    }

    /// The `count` descriptors of the chain that was fetched `slots` ago, for a journal. They are
    /// read a second time, so they are made to form one chain, and are checked again before any use.
    #[inline]
    pub(crate) fn behind(&self, slots: u16, count: u16) -> impl Iterator<Item = Descriptor> {
        let parts = self.parts;
        let first = self.next_avail.before(slots, parts.size);
        (0..count).map(move |step| {
            let descriptor = parts.descriptor(first.after(step, parts.size));
            let next = if step + 1 < count { NEXT } else { 0 };
            Descriptor {
                flags: descriptor.flags & !(AVAIL | USED | NEXT) | next,
                ..descriptor
            }
        })
    }

    /// Publishes `batch` at the position that the ring was started from, unless that has been done:
    /// the slot there is available until it is, and not again before the next lap.
    pub(crate) fn publish_again(&mut self, batch: &[Used]) -> Option<()> {
        let slots: u16 = batch.iter().map(|used| used.slots).sum();
        let end = self.next_used.after(slots, self.parts.size);
        if self.has_more() {
            self.room -= slots;
            self.publish(batch);
        }
        (self.next_avail, self.next_used) = (end, end);
        Some(())
    }

    /// Offers `chains` again, which are all that have been taken and not used.
    pub(crate) fn put_back(&mut self, chains: &[Unfinished]) -> Option<()> {
        let (parts, mut place) = (self.parts, self.next_used);
        for descriptor in chains.iter().flat_map(|chain| &chain.descriptors) {
            let lap = if place.wrap { AVAIL } else { USED };
            let flags = u64::from(descriptor.flags & !(AVAIL | USED) | lap);
            let tail = u64::from(descriptor.len) | u64::from(descriptor.link) << 32 | flags << 48;
            // SAFETY: within the ring, which is aligned to 16 bytes.
            unsafe {
                descriptor.address.store(parts.entry(place), Release);
                tail.store(parts.entry(place).add(TAIL), Release);
            }
            place = place.after(1, parts.size);
        }
        (self.next_avail, self.room) = (self.next_used, parts.size);
        Some(())
    }

    /// Whether the ring can stand where we think: no slot of the lap ahead is used already.
    pub(crate) fn is_plausible(&self) -> bool {
        let size = self.parts.size;
        (0..size).all(|step| !self.parts.is_used(self.next_used.after(step, size)))
    }

    /// Whether somebody has used the slot where we stand.
    pub(crate) fn has_been_used(&self) -> bool {
        self.parts.is_used(self.next_used)
    }

    /// Gives back, unserved, all the chains before the next used slot. If anything but whole chains
    /// lies in between, it changes nothing.
    pub(crate) fn drop_until_used(&mut self) -> Option<()> {
        let (parts, mut chains, mut start) = (self.parts, Vec::new(), 0);
        let at = |step| self.next_used.after(step, parts.size);
        let gap = (0..parts.size).find(|&step| parts.is_used(at(step)))?;
        for step in 0..gap {
            let descriptor = parts.available(at(step))?;
            if !descriptor.has_next() {
                chains.push(Used {
                    id: descriptor.link,
                    slots: step + 1 - start,
                    written: 0,
                });
                start = step + 1;
            }
        }
        (start == gap).then(|| {
            (self.next_avail, self.room) =
                (self.next_used.after(gap, parts.size), parts.size - gap);
            self.publish(&chains);
        })
    }

    /// Whether we stand at the start of a ring that no device has touched, though `past` is about a
    /// ring in the same place. A ring in use has a slot with the USED flag, unless all the slots
    /// behind its place belong to one chain, which began in the lap before.
    pub(crate) fn is_fresh(&self, past: &Past) -> bool {
        let (size, then) = (self.parts.size, Place::decode(past.used));
        let straddles = then.wrap && then.index < past.latest;
        let is_untouched = |step| {
            self.parts
                .descriptor(self.next_used.after(step, size))
                .flags
                & USED
                == 0
        };
        self.used_place() == WRAP
            && !straddles
            && past.batch.is_empty()
            && (0..size).all(is_untouched)
    }

    /// Stages up to `most` more chains.
    #[inline]
    pub(crate) fn fetch(&mut self, stage: &mut Stage, most: u16) -> Result<(), RingError> {
        if !self.has_more() {
            return Ok(());
        }
        let (parts, mut place, mut room) = (self.parts, self.next_avail, self.room);
        for step in (0..most.min(room)).step_by(LINE / DESCRIPTOR_LEN).skip(1) {
            let at = parts.entry(place.after(step, parts.size));
            prefetch(at);
        }
        let mut each = || {
            for _ in 0..most {
                let Some(first) = parts.available(place).filter(|_| room > 0) else {
                    break;
                };
                let mut slots = 1;
                if !stage.push_simple(first.link, first) {
                    if stage.is_full() {
                        break;
                    }
                    stage.push(|walk| follow(parts, place, first, room, walk))?;
                    slots = stage.records().last().map_or(0, |record| record.slots);
                }
                place = place.after(slots, parts.size);
                room -= slots;
            }
            Ok(())
        };
        let result = each();
        (self.next_avail, self.room) = (place, room);
        result
    }

    /// Hands `used` back to the driver, all at once: it stops at the first, which is written last.
    #[inline]
    pub(crate) fn publish(&mut self, used: &[Used]) {
        let Some((first, rest)) = used.split_first() else {
            return;
        };
        let (parts, mut slots) = (self.parts, first.slots);
        for used in rest {
            parts.mark_used(self.next_used.after(slots, parts.size), used);
            slots += used.slots;
        }
        parts.mark_used(self.next_used, first);
        self.next_used = self.next_used.after(slots, parts.size);
        self.room += slots;
    }

    /// Whether the driver wants an interrupt for the latest `slots` that were published (2.8.10).
    #[inline]
    pub(crate) fn wants_call(&self, slots: u32) -> bool {
        // SAFETY: the event structure is one aligned word.
        let (event, flags) = halves(unsafe { u32::load(self.parts.driver_event, Relaxed) });
        match u32::from(flags & 3) {
            VRING_PACKED_EVENT_FLAG_DISABLE => false,
            VRING_PACKED_EVENT_FLAG_DESC if self.event_index => {
                let size = self.parts.size;
                let period = 2 * u32::from(size);
                let event = Place::decode(event).serial(size) % period;
                (self.next_used.serial(size) + period - event - 1) % period < slots
            }
            _ => true,
        }
    }

    /// Asks the driver to kick when it offers a chain, or not to (2.8.10).
    pub(crate) fn want_kicks(&mut self, wanted: bool) {
        let flags = match wanted {
            true => VRING_PACKED_EVENT_FLAG_ENABLE,
            false => VRING_PACKED_EVENT_FLAG_DISABLE,
        };
        // SAFETY: the event structure is one aligned word.
        unsafe { (flags << 16).store(self.parts.device_event, Relaxed) };
    }

    /// Whether the driver has offered a chain that is not yet fetched.
    #[inline]
    pub(crate) fn has_more(&self) -> bool {
        self.room > 0 && self.parts.available(self.next_avail).is_some()
    }
}

#[expect(clippy::cast_possible_truncation, reason = "takes fields apart")]
fn halves(word: u32) -> (u16, u16) {
    (word as u16, (word >> 16) as u16)
}

/// Reads a chain of at most `room` descriptors. The last one has its id (2.8.6).
fn follow(
    parts: Parts,
    place: Place,
    first: Descriptor,
    room: u16,
    walk: &mut Walk<'_>,
) -> Result<(u16, u16), RingError> {
    if first.is_indirect() {
        // In a table, descriptors simply follow each other (2.8.7).
        for index in 0..Walk::table_len(first)? {
            let descriptor = decode(walk.table_entry(first, index)?);
            add(descriptor, walk)?;
        }
        return Ok((first.link, 1));
    }
    let mut descriptor = first;
    for slots in 1..=room {
        add(descriptor, walk)?;
        if !descriptor.has_next() {
            return Ok((descriptor.link, slots));
        }
        descriptor = parts.descriptor(place.after(slots, parts.size));
    }
    Err(RingError::Overlong(room))
}

fn add(descriptor: Descriptor, walk: &mut Walk<'_>) -> Result<(), RingError> {
    match descriptor.is_indirect() {
        true => Err(RingError::NestedIndirect),
        false => walk.buffer(descriptor),
    }
}
