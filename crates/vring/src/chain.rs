//! Descriptor chains: checked, translated, and kept in our own memory until they are served.

use std::sync::Arc;

use virtio_bindings::virtio_ring::{VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};

use crate::buffer::{Cursor, Reader, Segment, Writer};
use crate::error::RingError;
use crate::journal::NO_ENTRY;
use crate::memory::{GuestMemory, Window};

/// The most descriptors in an indirect table.
pub const MAX_INDIRECT: u16 = 1024;
/// The most segments in a chain. A buffer that straddles regions takes one for each.
pub(crate) const MAX_SEGMENTS: usize = 2048;
/// The size of a descriptor, in either layout.
pub(crate) const DESCRIPTOR_LEN: usize = 16;

/// Our copy of a descriptor of either layout.
#[derive(Clone, Copy, Default)]
pub(crate) struct Descriptor {
    pub(crate) address: u64,
    pub(crate) len: u32,
    pub(crate) flags: u16,
    /// The next descriptor in a split ring, or the buffer's id in a packed one.
    pub(crate) link: u16,
}

impl Descriptor {
    #[inline(always)]
    fn has(&self, flags: u32) -> bool {
        u32::from(self.flags) & flags != 0
    }

    #[inline(always)]
    pub(crate) fn has_next(&self) -> bool {
        self.has(VRING_DESC_F_NEXT)
    }

    #[inline(always)]
    pub(crate) fn is_indirect(&self) -> bool {
        self.has(VRING_DESC_F_INDIRECT)
    }
}

/// A checked chain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    /// The chain's one buffer; null if it has a list of segments instead.
    base: *mut u8,
    readable: u32,
    writable: u32,
    /// What the driver calls it.
    pub(crate) id: u16,
    /// How far it advances the ring.
    pub(crate) slots: u16,
    /// Where its readable and its writable segments start in the list.
    starts: [u16; 2],
}

impl Record {
    const EMPTY: Self = Self {
        base: std::ptr::null_mut(),
        readable: 0,
        writable: 0,
        id: 0,
        slots: 0,
        starts: [0; 2],
    };
}

/// One request or buffer of the driver's: some bytes to read, and then some room to write.
#[derive(Clone, Copy, Debug)]
pub struct Chain<'a> {
    record: &'a Record,
    segments: &'a [Segment],
}

impl<'a> Chain<'a> {
    /// What the driver calls it: its head in a split ring, its buffer id in a packed one.
    pub fn id(&self) -> u16 {
        self.record.id
    }

    /// How many bytes it has for the device to read.
    #[inline(always)]
    pub fn readable(&self) -> u32 {
        self.record.readable
    }

    /// How much room it has for the device to write.
    #[inline(always)]
    pub fn writable(&self) -> u32 {
        self.record.writable
    }

    /// The bytes to read.
    #[inline(always)]
    pub fn reader(&self) -> Reader<'a> {
        Reader(self.cursor(self.record.starts[0], self.record.readable))
    }

    /// The room to write.
    #[inline(always)]
    pub fn writer(&self) -> Writer<'a> {
        Writer(self.cursor(self.record.starts[1], self.record.writable))
    }

    /// Its bytes, if it is one readable buffer and nothing else.
    #[inline(always)]
    pub fn only_reader(&self) -> Option<Reader<'a>> {
        (!self.record.base.is_null() && self.record.writable == 0).then(|| self.reader())
    }

    /// Its room, if it is one writable buffer and nothing else.
    #[inline(always)]
    pub fn only_writer(&self) -> Option<Writer<'a>> {
        (!self.record.base.is_null() && self.record.readable == 0).then(|| self.writer())
    }

    #[inline(always)]
    fn cursor(&self, start: u16, len: u32) -> Cursor<'a> {
        let (base, len) = (self.record.base, len as usize);
        // SAFETY: `Stage` checked that these bytes are in the memory which the chain's owner holds.
        unsafe {
            match base.is_null() {
                false => Cursor::one(Segment { base, len }),
                true => Cursor::many(&self.segments[start.into()..], len),
            }
        }
    }
}

/// A chain taken out of its queue, to be finished later and in any order. Its memory stays
/// mapped meanwhile, even if the guest unplugs it. One can be reused, and then allocates nothing.
#[derive(Debug)]
pub struct HeldChain {
    record: Record,
    segments: Vec<Segment>,
    pub(crate) memory: Option<Arc<GuestMemory>>,
    /// Where it is in its queue's journal.
    pub(crate) entry: u16,
}

// SAFETY: its pointers lead into `memory`, which any thread may use.
unsafe impl Send for HeldChain {}

impl Default for HeldChain {
    fn default() -> Self {
        Self {
            record: Record::EMPTY,
            segments: Vec::new(),
            memory: None,
            entry: NO_ENTRY,
        }
    }
}

impl HeldChain {
    /// The chain; an empty one when none is held.
    #[inline]
    pub fn chain(&self) -> Chain<'_> {
        Chain {
            record: &self.record,
            segments: &self.segments,
        }
    }

    /// Lets go of the chain and its memory.
    pub(crate) fn release(&mut self) -> Record {
        self.memory = None;
        std::mem::replace(&mut self.record, Record::EMPTY)
    }
}

/// The chains that have been read from a ring and not yet served, oldest first.
pub(crate) struct Stage {
    pub(crate) memory: Arc<GuestMemory>,
    /// The region of the latest buffer, which most likely holds the next too.
    window: Window,
    records: Vec<Record>,
    /// How many of `records` have been served.
    served: usize,
    segments: Vec<Segment>,
    /// How many descriptors of longer chains have been read, ever.
    pub(crate) walked: u64,
    /// No chain is begun once there are this many segments.
    pub(crate) depth: usize,
}

impl Stage {
    pub(crate) fn new(memory: Arc<GuestMemory>) -> Self {
        Self {
            memory,
            window: Window::EMPTY,
            records: Vec::new(),
            served: 0,
            segments: Vec::new(),
            walked: 0,
            depth: MAX_SEGMENTS,
        }
    }

    #[inline(always)]
    pub(crate) fn records(&self) -> &[Record] {
        &self.records[self.served..]
    }

    #[inline(always)]
    pub(crate) fn chain<'a>(&'a self, record: &'a Record) -> Chain<'a> {
        let segments = &self.segments;
        Chain { record, segments }
    }

    /// The `count` chains that were forgotten last.
    pub(crate) fn latest_served(&self, count: usize) -> &[Record] {
        &self.records[self.served - count..self.served]
    }

    /// Forgets the `count` oldest chains.
    #[inline(always)]
    pub(crate) fn serve(&mut self, count: usize) {
        self.served += count;
    }

    /// Moves the oldest chain into `held`.
    pub(crate) fn hold(&mut self, held: &mut HeldChain) {
        let mut record = self.records[self.served];
        held.segments.clear();
        if record.base.is_null() {
            let chain = self.chain(&record);
            held.segments.extend(chain.reader().segments());
            let writable_start = index(held.segments.len());
            held.segments.extend(chain.writer().segments());
            record.starts = [0, writable_start];
        }
        held.record = record;
        held.memory = Some(self.memory.clone());
        self.served += 1;
    }

    /// Frees the space of the chains that have been served.
    #[inline]
    pub(crate) fn compact(&mut self) {
        self.records.drain(..self.served);
        self.served = 0;
        if self.segments.is_empty() {
            return;
        }
        let mut listed = self
            .records
            .iter_mut()
            .filter(|r| r.base.is_null())
            .peekable();
        let unused = listed
            .peek()
            .map_or(index(self.segments.len()), |r| r.starts[0]);
        listed.for_each(|record| record.starts = record.starts.map(|start| start - unused));
        self.segments.drain(..usize::from(unused));
    }

    /// Whether so much is staged that no further chain should be read.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.segments.len() >= self.depth
    }

    /// Stages the commonest chain, one buffer in the latest region; false for any other.
    #[inline(always)]
    pub(crate) fn push_simple(&mut self, id: u16, only: Descriptor) -> bool {
        if only.has(VRING_DESC_F_NEXT | VRING_DESC_F_INDIRECT) {
            return false;
        }
        let Some(base) = self.window.whole(only.address, only.len.into()) else {
            return false;
        };
        let writable = if only.has(VRING_DESC_F_WRITE) {
            only.len
        } else {
            0
        };
        self.records.push(Record {
            base,
            readable: only.len - writable,
            writable,
            id,
            slots: 1,
            starts: [0; 2],
        });
        true
    }

    /// Stages any chain. `walk` feeds in its descriptors, and returns its id and slots.
    #[inline(never)]
    pub(crate) fn push(
        &mut self,
        walk: impl FnOnce(&mut Walk<'_>) -> Result<(u16, u16), RingError>,
    ) -> Result<(), RingError> {
        let start = self.segments.len();
        let mut record = Record::EMPTY;
        record.starts = [index(start); 2];
        let mut state = Walk {
            stage: self,
            record,
            writing: false,
        };
        let walked = walk(&mut state).map(|(id, slots)| Record {
            id,
            slots,
            ..state.record
        });
        self.walked += (self.segments.len() - start) as u64;
        let record = walked.inspect_err(|_| self.segments.truncate(start))?;
        self.records.push(record);
        Ok(())
    }
}

fn index(position: usize) -> u16 {
    // A chain is begun below a few times MAX_SEGMENTS, and adds at most that many.
    u16::try_from(position).expect("the list of segments is bounded")
}

/// A chain that is being read.
pub(crate) struct Walk<'a> {
    stage: &'a mut Stage,
    record: Record,
    writing: bool,
}

impl Walk<'_> {
    /// Adds the buffer of a descriptor that is not indirect.
    #[inline]
    pub(crate) fn buffer(&mut self, descriptor: Descriptor) -> Result<(), RingError> {
        let writable = descriptor.has(VRING_DESC_F_WRITE);
        if self.writing && !writable {
            return Err(RingError::Order);
        }
        self.writing = writable;

        let Descriptor { address, len, .. } = descriptor;
        let mut done = 0;
        // An empty buffer takes a segment too, so that the list's length bounds our work.
        loop {
            let piece = self.piece(address, len, done)?;
            if self.stage.segments.len() - usize::from(self.record.starts[0]) == MAX_SEGMENTS {
                return Err(RingError::TooLarge);
            }
            self.stage.segments.push(piece);
            done += piece.len;
            if done == len as usize {
                break;
            }
        }

        let record = &mut self.record;
        (record.readable + record.writable)
            .checked_add(len)
            .ok_or(RingError::TooLarge)?;
        if writable {
            record.writable += len;
        } else {
            record.readable += len;
            record.starts[1] = index(self.stage.segments.len());
        }
        Ok(())
    }

    /// The adjacent bytes of a buffer, from `skip` bytes into it.
    #[inline]
    fn piece(&mut self, address: u64, len: u32, skip: usize) -> Result<Segment, RingError> {
        if len == 0 {
            return Ok(Segment::EMPTY);
        }
        let outside = RingError::Outside { address, len };
        let at = address.checked_add(skip as u64).ok_or(outside)?;
        if self.stage.window.rest(at).is_none() {
            self.stage.window = self.stage.memory.window(at);
        }
        let (base, rest) = self.stage.window.rest(at).ok_or(outside)?;
        let len = (len as usize - skip).min(rest.try_into().unwrap_or(usize::MAX));
        Ok(Segment { base, len })
    }

    /// The number of descriptors in the indirect table that `table` points to.
    pub(crate) fn table_len(table: Descriptor) -> Result<u16, RingError> {
        if table.has_next() {
            return Err(RingError::NestedIndirect);
        }
        let len = table.len as usize;
        u16::try_from(len / DESCRIPTOR_LEN)
            .ok()
            .filter(|count| {
                len.is_multiple_of(DESCRIPTOR_LEN) && (1..=MAX_INDIRECT).contains(count)
            })
            .ok_or(RingError::IndirectLen(table.len))
    }

    /// The two halves of descriptor `index`, below [`table_len`](Self::table_len), of an indirect
    /// table. A table need not be aligned, and may straddle regions.
    #[inline]
    pub(crate) fn table_entry(
        &mut self,
        table: Descriptor,
        index: u16,
    ) -> Result<[u64; 2], RingError> {
        let mut bytes = [[0; 8]; 2];
        let mut done = 0;
        while done < DESCRIPTOR_LEN {
            let skip = usize::from(index) * DESCRIPTOR_LEN + done;
            let piece = self.piece(table.address, table.len, skip)?;
            // SAFETY: the piece is in the memory that the stage holds.
            let mut reader = Reader(unsafe { Cursor::one(piece) });
            if done == 0 && piece.len >= DESCRIPTOR_LEN {
                return Ok([(); 2].map(|()| reader.int().unwrap_or_default()));
            }
            done += reader.read(&mut bytes.as_flattened_mut()[done..]);
        }
        Ok(bytes.map(u64::from_le_bytes))
    }
}

/// A chain that has been served, as the driver will be told. A journal has it in this very form.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Used {
    pub(crate) id: u16,
    /// How far it advances the ring.
    pub(crate) slots: u16,
    pub(crate) written: u32,
}

/// The 32-bit field and the two 16-bit fields of a descriptor's second half.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "takes fields apart")]
pub(crate) fn fields(word: u64) -> (u32, u16, u16) {
    (word as u32, (word >> 32) as u16, (word >> 48) as u16)
}
