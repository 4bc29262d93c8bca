//! An image and its backing files, opened with `imago`: look-ups, and changes up to a commit.

mod clear;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use imago::io_buffers::IoBuffer;
use imago::qcow2::Qcow2;
use imago::raw::Raw;
use imago::{FormatAccess, Mapping};

use super::header::{Header, HeaderError};
use super::map::{Map, Place};
use super::staging::Staging;
use super::store::{Pen, Store};
use crate::command::SECTOR_LEN;
use crate::disk::Backing;
use crate::layer::{PAGE_LEN, in_memory};

/// The most that goes through our own buffer at a time: the largest cluster.
const CHUNK_LEN: u64 = 2 << 20;
/// How many clusters enter the map together.
const SURVEY: u64 = 512;

/// Dropping it gives up what has not been committed. After a failed change, it must be dropped.
pub(super) struct Chain {
    access: FormatAccess<Store>,
    header: Header,
    pen: Pen,
    backing: Arc<Backing>,
    map: Arc<Map>,
    /// The parts of the disk that may have moved since the last commit.
    touched: Vec<Range<u64>>,
}

impl Chain {
    pub(super) fn open(backing: &Arc<Backing>, map: &Arc<Map>) -> io::Result<Self> {
        let (image, pen) = (&backing.image, Pen::default());
        let (mut below, mut top) = (None, None);
        for (index, layer) in image.layers.iter().enumerate().rev() {
            layer.measure()?;
            let first = image.headers.get(index);
            let store = Store {
                index: index.try_into().map_err(io::Error::other)?,
                layer: layer.clone(),
                cluster_len: first.map(Header::cluster_len),
                pen: if index == 0 {
                    pen.clone()
                } else {
                    Pen::default()
                },
                helper: Default::default(),
            };
            let Some(first) = first else {
                below = Some(FormatAccess::new(Raw::open_image(store, false)?));
                continue;
            };
            let writable = index == 0 && !backing.options.read_only;
            let header = Header::read(layer, writable)?;
            if (&header.backing, header.cluster_bits) != (&first.backing, first.cluster_bits) {
                return Err(HeaderError::Changed.into());
            }
            let mut qcow2 = Qcow2::open_image(store, writable).map_err(with_cure)?;
            qcow2.set_backing(below.take());
            (below, top) = (Some(FormatAccess::new(qcow2)), Some(header));
        }
        let (access, header) = below.zip(top).ok_or(io::ErrorKind::InvalidInput)?;
        if !backing.options.read_only {
            pen.set(Some(Staging::new(backing.clone(), header.clone())?));
        }
        Ok(Self {
            access,
            header,
            pen,
            backing: backing.clone(),
            map: map.clone(),
            touched: Vec::new(),
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.header.size
    }

    /// The place of the first bytes of `range`, and how many of them are there.
    pub(super) fn locate(&self, range: Range<u64>) -> io::Result<(Place, u64)> {
        let found = self
            .access
            .get_mapping(range.start, range.end - range.start);
        let (mapping, len) = found.map_err(with_cure)?;
        let (store, offset, writable) = match mapping {
            _ if len == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            Mapping::Raw {
                storage,
                offset,
                writable,
                ..
            } => (storage, offset, writable),
            Mapping::Zero { .. } => return Ok((Place::Zero, len)),
            _ => return Ok((Place::Indirect, len)),
        };
        store.check_reaches((offset + len).next_multiple_of(store.cluster_len.unwrap_or(1)))?;
        store
            .pen
            .with(|it| it.check_data(offset..offset + len))
            .transpose()?;
        // A file may end anywhere, but a transfer must be whole sectors.
        let grain = self
            .backing
            .image
            .direct
            .map_or(SECTOR_LEN, |it| it.len as u64);
        let present = len.min(store.layer.len().saturating_sub(offset));
        let layer = store.index;
        Ok(match present - present % grain {
            whole if whole > 0 && offset.is_multiple_of(grain) => (
                Place::Data {
                    layer,
                    offset,
                    writable,
                },
                whole,
            ),
            _ => (Place::Indirect, len),
        })
    }

    /// Puts the clusters around `offset` into the map, unless its own is there.
    pub(super) fn survey(&self, offset: u64) {
        if self.map.find(offset..offset + 1).is_none() {
            let len = SURVEY * self.map.cluster_len();
            self.publish(offset / len * len..(offset / len + 1) * len);
        }
    }

    /// Puts `range`, which is whole clusters, into the map. Damage is left for a request to find.
    fn publish(&self, range: Range<u64>) {
        let (mut at, end) = (range.start, range.end.min(self.size()));
        while at < end
            && let Ok((place, len)) = self.locate(at..end)
        {
            self.map.learn(at..at + len, place);
            at = (at + len).next_multiple_of(self.map.cluster_len());
        }
    }

    /// Reads the first of `len` bytes at `offset`, wherever they are.
    pub(super) fn read(&self, offset: u64, len: u64, take: impl FnOnce(&[u8])) -> io::Result<()> {
        // A short backing file's last bytes must not leave the request off a block's boundary.
        let block = u64::from(self.backing.options.block_size);
        let end = (offset + len.min(CHUNK_LEN)).next_multiple_of(block);
        let mut buffer = vec![0; in_memory(end - offset)];
        self.access.read(&mut buffer[..], offset)?;
        take(&buffer);
        Ok(())
    }

    /// Writes `range`, piece by piece as `fill` gives it.
    pub(super) fn write(
        &mut self,
        range: Range<u64>,
        mut fill: impl FnMut(&mut [u8]),
    ) -> io::Result<()> {
        let mut at = range.start;
        while at < range.end {
            let end = range.end.min((at + 1).next_multiple_of(CHUNK_LEN));
            self.prepare(at..end, true)?;
            // The new clusters' other bytes are copied or zeroed here. They are linked only below.
            let mapping = self.access.prepare_data_mapping(at, end - at, true);
            let mapping = mapping.map_err(with_cure)?;
            let mut buffer = IoBuffer::new(in_memory(mapping.length()), PAGE_LEN)?;
            let bytes = buffer.as_mut().into_slice();
            fill(bytes);
            self.pen
                .write(|staging| staging.write_data(bytes, mapping.offset()))?;
            at += mapping.length();
            self.access.commit_data_mapping(mapping)?;
        }
        Ok(())
    }

    /// Comes before each change of `range`.
    fn prepare(&mut self, range: Range<u64>, allocates: bool) -> io::Result<()> {
        let (may_have_freed, is_crowded) = self.pen.write(|staging| {
            let may_have_freed = allocates && std::mem::take(&mut staging.may_have_freed);
            Ok((may_have_freed, staging.is_crowded()))
        })?;
        let mut is_due = is_crowded;
        // The file still points to a cluster that has been freed, and a lane may be using it.
        if may_have_freed {
            self.access.flush()?;
            is_due |= !self.pen.write(Staging::freed)?.is_empty();
        }
        if is_due {
            self.commit()?;
        }
        let len = self.header.cluster_len();
        self.touched
            .push(range.start / len * len..range.end.next_multiple_of(len));
        Ok(())
    }

    /// Brings all changes into the file, and then into the map.
    pub(super) fn commit(&mut self) -> io::Result<()> {
        self.access.flush()?;
        let freed = self.pen.write(|staging| {
            staging.may_have_freed = false;
            let freed = staging.freed()?;
            staging.link().map(|()| freed)
        })?;
        for range in std::mem::take(&mut self.touched) {
            self.map.forget(range.clone());
            if range.end - range.start <= CHUNK_LEN {
                self.publish(range);
            }
        }
        if !freed.is_empty() {
            self.map.outlast_pins();
        }
        self.pen.write(Staging::lower_refcounts)?;
        for range in freed.iter().filter(|_| self.backing.options.discard) {
            self.backing
                .image
                .top()
                .punch(range.start, range.end - range.start);
        }
        Ok(())
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        self.pen.set(None);
        // A commit may have got half-way.
        for range in self.touched.drain(..) {
            self.map.forget(range);
        }
    }
}

/// Tells the operator what to do about `imago`'s own complaints.
fn with_cure(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::InvalidData => io::Error::other(format!(
            "a qcow2 file is damaged: {error}; run `qemu-img check`"
        )),
        _ => error,
    }
}
