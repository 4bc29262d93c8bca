//! Orders the writes to an image, so that a kill or a power cut at any moment only leaks clusters.
//!
//! `imago` links a new table into the file while its refcount is still in memory, and never waits
//! for the medium. So a write to any table that the header leads to is held back here, and a commit
//! goes in steps, with a flush between any two that depend on each other:
//!
//! 1. data, new tables, and refcounts that rise;
//! 2. pointers to new refcount blocks;
//! 3. L1 and L2 entries;
//! 4. refcounts that fall.
//!
//! Knowing the tables, it also keeps data off them, wherever a damaged image says that it belongs.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::damaged;
use super::header::{self, Header, REFCOUNT_TABLE_FIELDS, V2_LEN, number};
use crate::disk::Backing;
use crate::layer::{Layer, PAGE_LEN, in_memory};

const L1_OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const REFCOUNT_TABLE_OFFSET: u64 = !0x1ff;
/// About the most bytes of tables that are held back, and the most that are remembered.
const MAX_HELD: usize = 4 << 20;
const OVERLAP: &str = "a cluster is in use twice";

/// What a place in the file holds, if not data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Header,
    L1,
    RefcountTable,
    L2,
    /// The refcount block with this number.
    Refcounts(u64),
}

pub(super) struct Staging {
    backing: Arc<Backing>,
    header: Header,
    /// The L2 tables and refcount blocks, by offset.
    tables: BTreeMap<u64, Role>,
    /// Whole tables, and single entries of the L1 and refcount tables, by offset.
    held: BTreeMap<u64, (Role, Vec<u8>)>,
    /// What the file has for some tables, so that only their changes need be written.
    known: HashMap<u64, Vec<u8>>,
    /// Whether something that a pointer may lead to has been written since the last flush.
    unflushed: bool,
    pub(super) may_have_freed: bool,
}

impl Staging {
    pub(super) fn new(backing: Arc<Backing>, header: Header) -> io::Result<Self> {
        let mut staging = Self {
            backing,
            header,
            tables: BTreeMap::new(),
            held: BTreeMap::new(),
            known: HashMap::new(),
            unflushed: false,
            may_have_freed: false,
        };
        staging.note_all(Role::L1, staging.header.l1.clone())?;
        staging.note_all(Role::RefcountTable, staging.header.refcount_table.clone())?;
        Ok(staging)
    }

    fn layer(&self) -> &Layer {
        self.backing.image.top()
    }

    fn role(&self, range: Range<u64>) -> Option<Role> {
        let len = self.header.cluster_len();
        let meets =
            |it: &Range<u64>| it.start < range.end && range.start < it.end.next_multiple_of(len);
        let fixed = [
            (&(0..len), Role::Header),
            (&self.header.l1, Role::L1),
            (&self.header.refcount_table, Role::RefcountTable),
        ];
        let fixed = fixed.iter().find(|(place, _)| meets(place));
        let table = || self.tables.range(range.start / len * len..range.end).next();
        fixed.map(|it| it.1).or_else(|| table().map(|it| *it.1))
    }

    fn note_all(&mut self, role: Role, table: Range<u64>) -> io::Result<()> {
        let mut entries = vec![0; in_memory(table.end - table.start)];
        self.layer().read_at(&mut entries, table.start)?;
        let mut entries = table.step_by(8).zip(entries.chunks_exact(8));
        entries.try_for_each(|(at, entry)| self.note(role, at, entry))
    }

    /// Notes the table that an `entry` of the L1 or refcount table points to.
    fn note(&mut self, of: Role, at: u64, entry: &[u8]) -> io::Result<()> {
        let (mask, role) = match of {
            Role::L1 => (L1_OFFSET, Role::L2),
            _ => {
                let index = (at - self.header.refcount_table.start) / 8;
                (REFCOUNT_TABLE_OFFSET, Role::Refcounts(index))
            }
        };
        let offset = number(entry) & mask;
        if offset != 0 {
            self.check_data(offset..offset + 1)?;
            self.tables.insert(offset, role);
        }
        Ok(())
    }

    /// Fails if `range` of the file has metadata.
    pub(super) fn check_data(&self, range: Range<u64>) -> io::Result<()> {
        self.role(range).map_or(Ok(()), |_| Err(damaged(OVERLAP)))
    }

    pub(super) fn write_data(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.check_data(offset..offset + bytes.len() as u64)?;
        self.unflushed = true;
        self.layer().write_at(bytes, offset)
    }

    pub(super) fn zero_data(&mut self, offset: u64, len: u64) -> io::Result<()> {
        self.check_data(offset..offset + len)?;
        self.unflushed = true;
        self.layer().zero(offset, len)
    }

    /// Reads a table that is held back; false if there is none at `offset`.
    pub(super) fn read(&self, into: &mut [u8], offset: u64) -> bool {
        let held = self.held.get(&offset).filter(|it| it.1.len() == into.len());
        held.map(|it| into.copy_from_slice(&it.1)).is_some()
    }

    /// Takes any write of `imago`'s.
    pub(super) fn write(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let len = bytes.len() as u64;
        let Some(role) = self.role(offset..offset + len) else {
            return self.write_data(bytes, offset);
        };
        let is_table = len == self.header.cluster_len() && self.tables.contains_key(&offset);
        match role {
            Role::Header if offset == 0 && bytes.len() == V2_LEN => {
                return self.move_refcount_table(bytes);
            }
            Role::L1 | Role::RefcountTable if len == 8 => self.note(role, offset, bytes)?,
            Role::L2 | Role::Refcounts(_) if is_table => {}
            _ => return Err(damaged(OVERLAP)),
        }
        self.held.insert(offset, (role, bytes.to_vec()));
        Ok(())
    }

    /// This cannot wait for the commit, since the old table's clusters may be reused before that.
    /// Nor need it: `imago` has just written every refcount.
    fn move_refcount_table(&mut self, header: &[u8]) -> io::Result<()> {
        let table = header::refcount_table(header, self.header.cluster_bits)?;
        self.held.retain(|_, it| it.0 != Role::RefcountTable);
        self.raise_refcounts()?;
        self.flush()?;
        let at = REFCOUNT_TABLE_FIELDS.start as u64;
        self.layer().write_at(&header[REFCOUNT_TABLE_FIELDS], at)?;
        self.flush()?;
        self.header.refcount_table = table.clone();
        self.tables.retain(|_, role| *role == Role::L2);
        self.note_all(Role::RefcountTable, table)
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.held.len() * in_memory(self.header.cluster_len())
            > MAX_HELD.max(4 << self.header.cluster_bits)
    }

    /// Steps 1 to 3.
    pub(super) fn link(&mut self) -> io::Result<()> {
        self.raise_refcounts()?;
        for roles in [&[Role::RefcountTable][..], &[Role::L1, Role::L2]] {
            let (due, rest): (BTreeMap<_, _>, _) = std::mem::take(&mut self.held)
                .into_iter()
                .partition(|(_, it)| roles.contains(&it.0));
            self.held = rest;
            if self.unflushed && !due.is_empty() {
                self.flush()?;
            }
            for (offset, (role, bytes)) in due {
                match role {
                    Role::L2 => self.update(offset, bytes)?,
                    _ => self.layer().write_at(&bytes, offset)?,
                }
                self.unflushed |= role == Role::RefcountTable;
            }
        }
        Ok(())
    }

    fn raise_refcounts(&mut self) -> io::Result<()> {
        for (_, offset, new) in self.held_refcounts() {
            // Whatever their width, this leaves each count at least as high as it was and will be.
            let old = self.stored(offset)?;
            let both: Vec<_> = old.iter().zip(new).map(|(old, new)| old | new).collect();
            self.unflushed |= both != old;
            self.update(offset, both)?;
        }
        Ok(())
    }

    /// Step 4.
    pub(super) fn lower_refcounts(&mut self) -> io::Result<()> {
        let mut flushed = false;
        for (offset, (_, new)) in std::mem::take(&mut self.held) {
            if self.stored(offset)? != new {
                if !std::mem::replace(&mut flushed, true) {
                    self.flush()?;
                }
                self.update(offset, new)?;
            }
        }
        if self.known.len() * in_memory(self.header.cluster_len()) > MAX_HELD {
            self.known.clear();
        }
        Ok(())
    }

    /// The parts of the file that step 4 will free.
    pub(super) fn freed(&mut self) -> io::Result<Vec<Range<u64>>> {
        let (bits, len) = (self.header.refcount_bits, self.header.cluster_len());
        let is_free = |block: &[u8], entry: usize| match bits {
            8.. => block[entry * bits / 8..][..bits / 8]
                .iter()
                .all(|&it| it == 0),
            _ => (block[entry * bits / 8] >> (entry * bits % 8)) & ((1 << bits) - 1) == 0,
        };
        let mut freed: Vec<Range<u64>> = Vec::new();
        for (index, offset, new) in self.held_refcounts() {
            let (old, entries) = (self.stored(offset)?, 8 * new.len() / bits);
            let changed = difference(old, &new, 8);
            for entry in 8 * changed.start / bits..8 * changed.end / bits {
                if is_free(&new, entry) && !is_free(old, entry) {
                    let start = (index * entries as u64 + entry as u64) * len;
                    match freed.last_mut() {
                        Some(last) if last.end == start => last.end += len,
                        _ => freed.push(start..start + len),
                    }
                }
            }
        }
        // A damaged image's data may have pointed at a table, whose space is not ours to give away.
        freed
            .iter()
            .try_for_each(|it| self.check_data(it.clone()))?;
        Ok(freed)
    }

    /// The number, offset and content of each refcount block that is held back.
    fn held_refcounts(&self) -> Vec<(u64, u64, Vec<u8>)> {
        let blocks = self.held.iter().filter_map(|(&offset, it)| match it {
            (Role::Refcounts(index), bytes) => Some((*index, offset, bytes.clone())),
            _ => None,
        });
        blocks.collect()
    }

    /// What the file has for the table at `offset`.
    fn stored(&mut self, offset: u64) -> io::Result<&[u8]> {
        if !self.known.contains_key(&offset) {
            let mut table = vec![0; in_memory(self.header.cluster_len())];
            self.layer().read_at(&mut table, offset)?;
            self.known.insert(offset, table);
        }
        Ok(&self.known[&offset])
    }

    fn update(&mut self, offset: u64, table: Vec<u8>) -> io::Result<()> {
        let changed = difference(self.stored(offset)?, &table, PAGE_LEN);
        if !changed.is_empty() {
            let at = offset + changed.start as u64;
            self.layer().write_at(&table[changed], at)?;
            self.known.insert(offset, table);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unflushed = false;
        self.backing.gate.sync(&self.layer().file)
    }
}

/// From the first to the last piece of `grain` bytes in which two tables differ.
fn difference(old: &[u8], new: &[u8], grain: usize) -> Range<usize> {
    let differs = || {
        old.chunks(grain)
            .zip(new.chunks(grain))
            .map(|(a, b)| a != b)
    };
    let first = differs().position(|it| it).unwrap_or(0);
    let end = differs().rposition(|it| it).map_or(0, |last| last + 1);
    first * grain..new.len().min(end * grain)
}
