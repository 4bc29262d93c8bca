//! The split ring (2.7): a descriptor table, an available ring and a used ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use virtio_bindings::virtio_ring::{VRING_AVAIL_F_NO_INTERRUPT, VRING_USED_F_NO_NOTIFY};

use crate::buffer::Segment;
use crate::chain::{DESCRIPTOR_LEN, Descriptor, Stage, Used, Walk, fields};
use crate::copy::{LINE, prefetch, prefetch_write};
use crate::error::RingError;
use crate::journal::Unfinished;
use crate::memory::GuestMemory;
use crate::queue::QueueSpec;
use crate::word::Word;

/// Both rings start with 16 bits of flags and a 16-bit index, and end with an event index.
const INDEX: usize = 2;
const ENTRIES: usize = 4;
const AVAIL_ENTRY_LEN: usize = 2;
const USED_ENTRY_LEN: usize = 8;
const EVENT_LEN: usize = 2;

/// Where the three parts are mapped. Each method stays inside the lengths that `new` checked.
#[derive(Clone, Copy)]
struct Parts {
    table: *mut u8,
    avail: *mut u8,
    used: *mut u8,
    /// A power of two.
    size: u16,
}

impl Parts {
    fn new(memory: &GuestMemory, spec: &QueueSpec, size: u16) -> Result<Self, RingError> {
        let event = if spec.event_index() { EVENT_LEN } else { 0 };
        let ring_len = |entry_len| (ENTRIES + entry_len * usize::from(size) + event) as u64;
        let table_len = (DESCRIPTOR_LEN * usize::from(size)) as u64;
        Ok(Self {
            table: memory.ring_part(spec.descriptors, table_len, 16)?,
            avail: memory.ring_part(spec.driver, ring_len(AVAIL_ENTRY_LEN), 2)?,
            used: memory.ring_part(spec.device, ring_len(USED_ENTRY_LEN), 4)?,
            size,
        })
    }

    #[inline(always)]
    fn slot(&self, index: u16) -> usize {
        usize::from(index & (self.size - 1))
    }

    #[inline(always)]
    fn avail_entry(&self, index: u16) -> *mut u8 {
        self.avail
            .wrapping_add(ENTRIES + AVAIL_ENTRY_LEN * self.slot(index))
    }

    #[inline(always)]
    fn used_entry(&self, index: u16) -> *mut u8 {
        self.used
            .wrapping_add(ENTRIES + USED_ENTRY_LEN * self.slot(index))
    }

    #[inline(always)]
    fn table_entry(&self, index: u16) -> *mut u8 {
        self.table.wrapping_add(DESCRIPTOR_LEN * self.slot(index))
    }

    #[inline(always)]
    fn avail_index(&self) -> u16 {
        // SAFETY: within the available ring.
        unsafe { u16::load(self.avail.add(INDEX), Acquire) }
    }

    #[inline(always)]
    fn head(&self, index: u16) -> u16 {
        // SAFETY: within the available ring.
        unsafe { u16::load(self.avail_entry(index), Relaxed) }
    }

    #[inline(always)]
    fn descriptor(&self, index: u16) -> Result<Descriptor, RingError> {
        check_index(index, self.size)?;
        let at = self.table_entry(index);
        // SAFETY: within the table, which is aligned to 16 bytes.
        Ok(decode(unsafe {
            [u64::load(at, Relaxed), u64::load(at.add(8), Relaxed)]
        }))
    }
}

#[inline(always)]
fn check_index(index: u16, size: u16) -> Result<(), RingError> {
    if index < size {
        Ok(())
    } else {
        Err(RingError::Index { index, size })
    }
}

#[inline(always)]
fn decode([address, rest]: [u64; 2]) -> Descriptor {
    let (len, flags, link) = fields(rest);
    Descriptor {
        address,
        len,
        flags,
        link,
    }
}

pub(crate) struct Split {
    parts: Parts,
    event_index: bool,
    next_avail: u16,
    /// The driver's index when we last looked.
    known_avail: u16,
    next_used: u16,
    /// How many more chains the driver can offer before we return one.
    room: u16,
}

impl Split {
    pub(crate) fn new(
        memory: &GuestMemory,
        spec: &QueueSpec,
        position: u32,
    ) -> Result<Self, RingError> {
        let size = u16::try_from(spec.size)
            .ok()
            .filter(|size| size.is_power_of_two());
        let size = size.ok_or(RingError::Size(spec.size))?;
        let next_avail = u16::try_from(position).map_err(|_| RingError::Position(position))?;
        let parts = Parts::new(memory, spec, size)?;
        Ok(Self {
            parts,
            event_index: spec.event_index(),
            next_avail,
            known_avail: next_avail,
            // SAFETY: within the used ring.
            next_used: unsafe { u16::load(parts.used.add(INDEX), Relaxed) },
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
        self.next_avail = self.next_avail.wrapping_sub(slots);
        self.room += slots;
    }

    pub(crate) fn position(&self) -> u32 {
        self.next_avail.into()
    }

    /// Whether the last entry of the used ring tells of written bytes.
    pub(crate) fn has_lapped(&self) -> bool {
        // SAFETY: within the used ring, which is aligned to 4 bytes.
        unsafe { u32::load(self.parts.used_entry(u16::MAX).add(4), Relaxed) != 0 }
    }

    #[inline]
    pub(crate) fn used_place(&self) -> u16 {
        self.next_used
    }

    /// The used ring, and the available ring, which [`put_back`](Self::put_back) writes.
    pub(crate) fn written_parts(&self) -> [Segment; 2] {
        let event = if self.event_index { EVENT_LEN } else { 0 };
        let Parts {
            avail, used, size, ..
        } = self.parts;
        [(used, USED_ENTRY_LEN), (avail, AVAIL_ENTRY_LEN)].map(|(base, entry_len)| Segment {
            base,
            len: ENTRIES + entry_len * usize::from(size) + event,
        })
    }

    /// Publishes `batch` at the position that the ring was started from, unless that has been done.
    /// `None` if the used ring is at neither end of it.
    pub(crate) fn publish_again(&mut self, batch: &[Used]) -> Option<()> {
        let slots: u16 = batch.iter().map(|used| used.slots).sum();
        let from = self.next_avail;
        self.next_avail = from.wrapping_add(slots);
        if self.next_used == from {
            self.room -= slots;
            self.publish(batch);
        }
        (self.next_used == self.next_avail).then_some(())
    }

    /// Offers `chains` again, which are all that have been taken and not used. `None` if the driver
    /// has not offered so many.
    pub(crate) fn put_back(&mut self, chains: &[Unfinished]) -> Option<()> {
        let (parts, used) = (self.parts, self.next_used);
        if chains.len() > parts.avail_index().wrapping_sub(used).into() {
            return None;
        }
        for (step, chain) in (0..).zip(chains) {
            // SAFETY: within the available ring.
            unsafe {
                chain
                    .id
                    .store(parts.avail_entry(used.wrapping_add(step)), Release)
            };
        }
        (self.next_avail, self.known_avail, self.room) = (used, used, parts.size);
        Some(())
    }

    /// Stages up to `most` more chains.
    #[inline]
    pub(crate) fn fetch(&mut self, stage: &mut Stage, most: u16) -> Result<(), RingError> {
        let (parts, from) = (self.parts, self.next_avail);
        if self.known_avail.wrapping_sub(from) < most {
            let to = parts.avail_index();
            if to.wrapping_sub(from) > self.room {
                return Err(RingError::AvailIndex { from, to });
            }
            self.known_avail = to;
        }
        let count = self.known_avail.wrapping_sub(from).min(most);

        // The driver's core has just written these lines. Ask for all before waiting for any.
        for step in 0..count {
            prefetch(parts.table_entry(parts.head(from.wrapping_add(step))));
        }
        // And it has read these, which the batch is about to be published in.
        for step in (0..count)
            .step_by(LINE / USED_ENTRY_LEN)
            .chain(count.checked_sub(1))
        {
            prefetch_write(parts.used_entry(from.wrapping_add(step)));
        }
        let mut fetched = 0;
        let mut each = || {
            while fetched < count {
                let head = parts.head(from.wrapping_add(fetched));
                let first = parts.descriptor(head)?;
                if !stage.push_simple(head, first) {
                    if stage.is_full() {
                        break;
                    }
                    stage.push(|walk| follow(parts, first, walk).map(|()| (head, 1)))?;
                }
                fetched += 1;
            }
            Ok(())
        };
        let result = each();
        self.next_avail = from.wrapping_add(fetched);
        self.room -= fetched;
        result
    }

    /// Hands `used` back to the driver, all at once.
    #[inline]
    pub(crate) fn publish(&mut self, used: &[Used]) {
        let (parts, mut next) = (self.parts, self.next_used);
        for used in used {
            let at = parts.used_entry(next);
            // SAFETY: within the used ring, which is aligned to 4 bytes.
            unsafe {
                u32::from(used.id).store(at, Relaxed);
                used.written.store(at.add(4), Relaxed);
            }
            next = next.wrapping_add(used.slots);
        }
        // SAFETY: within the used ring.
        unsafe { next.store(parts.used.add(INDEX), Release) };
        self.room += next.wrapping_sub(self.next_used);
        self.next_used = next;
    }

    /// Whether the driver wants an interrupt for the latest `slots` that were published (2.7.7.2).
    #[inline]
    pub(crate) fn wants_call(&self, slots: u32) -> bool {
        let Parts { avail, size, .. } = self.parts;
        if !self.event_index {
            // SAFETY: within the available ring.
            return u32::from(unsafe { u16::load(avail, Relaxed) }) & VRING_AVAIL_F_NO_INTERRUPT
                == 0;
        }
        let at = ENTRIES + AVAIL_ENTRY_LEN * usize::from(size);
        // SAFETY: with event indices, the available ring ends in this word.
        let event = unsafe { u16::load(avail.add(at), Relaxed) };
        u32::from(self.next_used.wrapping_sub(event).wrapping_sub(1)) < slots
    }

    /// Asks the driver to kick when it offers the next chain, or not to (2.7.10).
    pub(crate) fn want_kicks(&mut self, wanted: bool) {
        let Parts { used, size, .. } = self.parts;
        if self.event_index {
            // An index that the driver has just passed is the furthest from being reached.
            let event = self.next_avail.wrapping_sub(u16::from(!wanted));
            // SAFETY: with event indices, the used ring ends in this word.
            unsafe {
                event.store(
                    used.add(ENTRIES + USED_ENTRY_LEN * usize::from(size)),
                    Relaxed,
                )
            };
        } else {
            const _: () = assert!(VRING_USED_F_NO_NOTIFY == 1);
            // SAFETY: within the used ring.
            unsafe { u16::from(!wanted).store(used, Relaxed) };
        }
    }

    /// Whether the driver has offered a chain that is not yet fetched.
    #[inline]
    pub(crate) fn has_more(&self) -> bool {
        self.parts.avail_index() != self.next_avail
    }
}

/// Reads a chain: descriptors of the ring's own table, perhaps ending in an indirect table (2.7.5.3).
fn follow(parts: Parts, first: Descriptor, walk: &mut Walk<'_>) -> Result<(), RingError> {
    let mut descriptor = first;
    for _ in 0..parts.size {
        if descriptor.is_indirect() {
            return follow_indirect(descriptor, walk);
        }
        walk.buffer(descriptor)?;
        if !descriptor.has_next() {
            return Ok(());
        }
        descriptor = parts.descriptor(descriptor.link)?;
    }
    Err(RingError::Overlong(parts.size))
}

fn follow_indirect(table: Descriptor, walk: &mut Walk<'_>) -> Result<(), RingError> {
    let size = Walk::table_len(table)?;
    let mut index = 0;
    for _ in 0..size {
        let descriptor = decode(walk.table_entry(table, index)?);
        if descriptor.is_indirect() {
            return Err(RingError::NestedIndirect);
        }
        walk.buffer(descriptor)?;
        if !descriptor.has_next() {
            return Ok(());
        }
        index = descriptor.link;
        check_index(index, size)?;
    }
    Err(RingError::Overlong(size))
}
