//! A ring's journal: what a successor must know if this process dies between two instructions.
//!
//! A used ring shows how many chains are done, but not which are still out, and a packed ring
//! shows neither. The journal lies in a file that outlives us. In 64-bit little-endian words:
//!
//! | Word | Holds |
//! |---|---|
//! | 0 | [`MAGIC`], whose last byte is the format's version |
//! | 1 to 4 | Whose ring it is: its owner, its descriptors' and its device area's address, its size and layout |
//! | 5 | The [`State`] |
//! | 8 on, one for each descriptor | The batch that is being published: id, slots, bytes written |
//! | Then three for each descriptor | An entry of a held chain: serial number and id, or 0; address; length and flags |
//!
//! Each step is one store, and each store is a release, so the words are consistent at any
//! instant. The front end can write them too; they are read only in [`Journal::read`], and checked.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use virtio_bindings::virtio_ring::VRING_DESC_F_NEXT;

use crate::chain::{Descriptor, Used};
use crate::error::MemoryError;
use crate::layout::Layout;
use crate::memory::Region;
use crate::queue::QueueSpec;
use crate::word::Word;

const MAGIC: u64 = u64::from_le_bytes(*b"skvmjnl\x01");
const IDENTITY: usize = 1;
const STATE: usize = 5;
const BATCH: usize = 8;
const ENTRY_WORDS: usize = 3;
/// Ends a list of entries.
pub(crate) const NO_ENTRY: u16 = u16::MAX;

/// What changes in one store.
#[derive(Clone, Copy, Default)]
struct State {
    /// The ring's used place, before the batch.
    used: u16,
    /// The length of the batch; 0 once it is published, and its entries are free.
    batch: u16,
    /// The slots of the last chain of the last batch.
    latest: u16,
    /// Whether the entries count.
    open: bool,
}

impl State {
    #[inline(always)]
    fn encode(self) -> u64 {
        join([self.used, self.batch, self.latest, self.open.into()])
    }

    fn decode(word: u64) -> Self {
        let [used, batch, latest, open] = quarters(word);
        Self {
            used,
            batch,
            latest,
            open: open != 0,
        }
    }
}

#[inline(always)]
fn join([a, b, c, d]: [u16; 4]) -> u64 {
    u64::from(a) | u64::from(b) << 16 | u64::from(c) << 32 | u64::from(d) << 48
}

#[expect(clippy::cast_possible_truncation, reason = "takes fields apart")]
fn quarters(word: u64) -> [u16; 4] {
    [0, 16, 32, 48].map(|shift| (word >> shift) as u16)
}

/// A file with the journals of one device's rings.
#[derive(Clone, Debug)]
pub struct JournalFile {
    region: Arc<Region>,
    ring_size: u16,
}

impl JournalFile {
    /// The bytes for `rings` rings of up to `ring_size` descriptors.
    pub fn len(rings: usize, ring_size: u16) -> u64 {
        let words = BATCH + (1 + ENTRY_WORDS) * usize::from(ring_size);
        (rings * (8 * words).next_multiple_of(64)) as u64
    }

    /// Maps `len` bytes from `offset` on. If the file shrinks, the eventfd `alarm` is signalled,
    /// and the journals go on in memory of our own.
    pub fn map(
        file: BorrowedFd<'_>,
        offset: u64,
        len: u64,
        ring_size: u16,
        alarm: Arc<OwnedFd>,
    ) -> Result<Self, MemoryError> {
        let region = Arc::new(Region::map_words(file, offset, len, alarm)?);
        Ok(Self { region, ring_size })
    }

    /// The journal of the ring `index`, unless that is past the file's end or too large.
    /// It is of use only to a successor that names the same `owner`.
    pub fn journal(&self, index: usize, spec: &QueueSpec, owner: u64) -> Option<Journal> {
        let size = u16::try_from(spec.size).ok()?;
        let start = Self::len(index, self.ring_size);
        let words = self.region.bytes(start, Self::len(1, self.ring_size))?;
        let packed = u64::from(Layout::of(spec.features) == Layout::Packed);
        (size <= self.ring_size).then(|| Journal {
            _region: self.region.clone(),
            words,
            size,
            identity: [
                owner,
                spec.descriptors,
                spec.device,
                u64::from(size) | packed << 32,
            ],
            state: State::default(),
            serial: 0,
            links: Vec::new(),
            free: NO_ENTRY,
            finished: Vec::new(),
        })
    }
}

/// A chain that was taken from the ring, and never given back.
pub(crate) struct Unfinished {
    pub(crate) id: u16,
    /// One for each of its slots. A split ring keeps the real ones in its table.
    pub(crate) descriptors: Vec<Descriptor>,
}

/// What a journal says of its ring. The slots of `batch` and `unfinished` fit in the ring.
pub(crate) struct Past {
    pub(crate) used: u16,
    pub(crate) latest: u16,
    /// Perhaps published, perhaps not.
    pub(crate) batch: Vec<Used>,
    /// In the order in which the driver offered them.
    pub(crate) unfinished: Vec<Unfinished>,
}

/// One ring's journal.
pub struct Journal {
    _region: Arc<Region>,
    words: *mut u8,
    size: u16,
    identity: [u64; 4],
    state: State,
    serial: u64,
    /// Joins the entries of each chain, and those that are free.
    links: Vec<u16>,
    free: u16,
    /// The first entries of the chains that wait to be published.
    finished: Vec<u16>,
}

impl Journal {
    #[inline(always)]
    fn at(&self, word: usize) -> *mut u8 {
        assert!(word < self.entry(self.size));
        self.words.wrapping_add(8 * word)
    }

    #[inline(always)]
    fn put(&self, word: usize, value: u64) {
        // SAFETY: `at` stays within the journal, which is aligned, and mapped while we hold its region.
        unsafe { value.store(self.at(word), Release) }
    }

    fn get(&self, word: usize) -> u64 {
        // SAFETY: as in `put`.
        unsafe { u64::load(self.at(word), Relaxed) }
    }

    #[inline(always)]
    fn entry(&self, index: u16) -> usize {
        BATCH + usize::from(self.size) + ENTRY_WORDS * usize::from(index)
    }

    #[inline(always)]
    fn set_state(&mut self, state: State) {
        self.state = state;
        self.put(STATE, state.encode());
    }

    /// Its version, if that is one that we do not know.
    pub(crate) fn foreign_version(&self) -> Option<u8> {
        let ([name @ .., version], [ours @ .., our_version]) =
            (self.get(0).to_le_bytes(), MAGIC.to_le_bytes());
        (name == ours && version != our_version).then_some(version)
    }

    fn is_ours(&self) -> bool {
        self.get(0) == MAGIC && self.identity == [0, 1, 2, 3].map(|at| self.get(IDENTITY + at))
    }

    /// Starts afresh, for a ring at the place `used` with nothing in flight.
    pub(crate) fn begin(&mut self, used: u16) {
        let before = self.is_ours().then(|| State::decode(self.get(STATE)));
        if before.is_none() {
            self.put(0, 0);
            (IDENTITY..)
                .zip(self.identity)
                .for_each(|(at, word)| self.put(at, word));
        }
        let same_place = before.filter(|before| before.used == used || before.batch > 0);
        let state = State {
            used,
            latest: same_place.map_or(0, |before| before.latest),
            ..State::default()
        };
        self.set_state(state);
        (0..self.size).for_each(|index| self.put(self.entry(index), 0));
        self.links = (1..self.size).chain([NO_ENTRY]).collect();
        self.free = 0;
        self.finished.clear();
        self.set_state(State {
            open: true,
            ..state
        });
        self.put(0, MAGIC);
    }

    /// Notes a chain that leaves the ring, and returns its first entry. The ring gives out no more
    /// slots than it has, so there is an entry for each.
    #[inline]
    pub(crate) fn hold(&mut self, id: u16, descriptors: impl Iterator<Item = Descriptor>) -> u16 {
        let (first, mut last) = (self.free, self.free);
        for descriptor in descriptors {
            last = self.free;
            self.free = self.links[usize::from(last)];
            self.serial += 1;
            let at = self.entry(last);
            self.put(at + 1, descriptor.address);
            self.put(
                at + 2,
                u64::from(descriptor.len) | u64::from(descriptor.flags) << 32,
            );
            self.put(at, self.serial << 16 | u64::from(id));
        }
        self.links[usize::from(last)] = NO_ENTRY;
        first
    }

    /// Notes that the chain with this first entry is in the next batch.
    #[inline]
    pub(crate) fn finish(&mut self, entry: u16) {
        self.finished.push(entry);
    }

    /// To be called before `batch` is written to the ring.
    #[inline]
    pub(crate) fn will_publish(&mut self, batch: &[Used]) {
        const { assert!(size_of::<Used>() == 8 && cfg!(target_endian = "little")) };
        assert!(batch.len() <= self.size.into());
        // SAFETY: the journal has a word for each descriptor here, and a `Used` is laid out as one.
        // They mean nothing until the store below, so they need no order among themselves.
        unsafe { crate::copy::bytes(batch.as_ptr().cast(), self.at(BATCH), size_of_val(batch)) };
        self.set_state(State {
            batch: batch.len().try_into().unwrap_or(self.size),
            latest: batch.last().map_or(0, |used| used.slots),
            ..self.state
        });
    }

    /// To be called once the batch is in the ring, whose used place is now `used`.
    #[inline]
    pub(crate) fn has_published(&mut self, used: u16) {
        while let Some(mut entry) = self.finished.pop() {
            while entry != NO_ENTRY {
                self.put(self.entry(entry), 0);
                let next = std::mem::replace(&mut self.links[usize::from(entry)], self.free);
                (self.free, entry) = (entry, next);
            }
        }
        self.set_state(State {
            used,
            batch: 0,
            ..self.state
        });
    }

    /// What the journal says, unless it is another ring's, or makes no sense.
    pub(crate) fn read(&self) -> Option<Past> {
        let state = State::decode(self.get(STATE));
        if !self.is_ours() || state.batch > self.size {
            return None;
        }
        let used = |at| {
            let word = self.get(at);
            let [id, slots, ..] = quarters(word);
            let written = u32::try_from(word >> 32).ok()?;
            (slots > 0).then_some(Used { id, slots, written })
        };
        let batch: Vec<_> = (BATCH..BATCH + usize::from(state.batch))
            .map(used)
            .collect::<Option<_>>()?;
        let mut finished: Vec<_> = batch.iter().map(|used| used.id).collect();
        finished.sort_unstable();
        let is_out = |&(key, _): &(u64, usize)| {
            state.open && key != 0 && finished.binary_search(&quarters(key)[0]).is_err()
        };
        let entries = (0..self.size).map(|index| (self.get(self.entry(index)), self.entry(index)));
        let mut entries: Vec<_> = entries.filter(is_out).collect();
        entries.sort_unstable();

        let slots: usize = batch.iter().map(|used| usize::from(used.slots)).sum();
        if slots + entries.len() > self.size.into() {
            return None;
        }
        // A chain that was only partly noted is the last, and is still in the ring.
        let (mut unfinished, mut descriptors) = (Vec::new(), Vec::new());
        for (key, at) in entries {
            let ([id, ..], [low, high, flags, _]) = (quarters(key), quarters(self.get(at + 2)));
            descriptors.push(Descriptor {
                address: self.get(at + 1),
                len: u32::from(low) | u32::from(high) << 16,
                flags,
                link: id,
            });
            if u32::from(flags) & VRING_DESC_F_NEXT == 0 {
                let descriptors = std::mem::take(&mut descriptors);
                unfinished.push(Unfinished { id, descriptors });
            }
        }
        Some(Past {
            used: state.used,
            latest: state.latest,
            batch,
            unfinished,
        })
    }
}
