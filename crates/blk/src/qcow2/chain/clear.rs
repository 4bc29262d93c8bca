//! Discards and zeroes.

use std::io;
use std::ops::Range;

use imago::Mapping;

use super::{Chain, with_cure};
use crate::qcow2::map::Place;

impl Chain {
    /// Makes `range` read as zeroes, and with `unmap` frees its whole clusters.
    pub(in crate::qcow2) fn zero(&mut self, range: Range<u64>, unmap: bool) -> io::Result<()> {
        let cleared = self.clear_clusters(range.clone(), unmap)?;
        for Range { start: mut at, end } in [range.start..cleared.start, cleared.end..range.end] {
            while at < end {
                let (place, len) = self.locate(at..end)?;
                let block = u64::from(self.backing.options.block_size);
                // Whole blocks, so that no write of a lane's is read and written back.
                at = match place {
                    Place::Zero if len >= block => at + len / block * block,
                    _ => {
                        let next = (at + len).next_multiple_of(block);
                        self.write(at..next, |bytes| bytes.fill(0))?;
                        next
                    }
                };
            }
        }
        Ok(())
    }

    /// Frees the whole clusters of `range`.
    pub(in crate::qcow2) fn discard(&mut self, range: Range<u64>) -> io::Result<()> {
        self.clear_clusters(range, true).map(drop)
    }

    /// Zeroes what it can of `range` by changing only metadata, and says which part that was.
    fn clear_clusters(&mut self, range: Range<u64>, unmap: bool) -> io::Result<Range<u64>> {
        let (len, has_zeroes) = (self.header.cluster_len(), self.header.has_zero_clusters);
        let grain = len.max(self.backing.options.block_size.into());
        let start = range.start.next_multiple_of(grain);
        let end = if range.end == self.size() {
            range.end
        } else {
            range.end / grain * grain
        };
        if start >= end || !(has_zeroes || unmap && self.header.backing.is_none()) {
            return Ok(range.start..range.start);
        }
        // One L2 table at a time: making the next one's may take a cluster that this one has freed.
        let mut at = start;
        while at < end {
            let part = at..end.min((at + 1).next_multiple_of(len * len / 8));
            at = part.end;
            let Some(is_ours) = self.inspect(part.clone())? else {
                continue;
            };
            self.prepare(part.clone(), !is_ours)?;
            let (offset, len) = (part.start, part.end - part.start);
            match (has_zeroes, unmap) {
                (true, true) => self.access.discard_to_zero(offset, len),
                (true, false) => self.access.write_zeroes(offset, len),
                (false, _) => self.access.discard_to_backing(offset, len),
            }?;
        }
        Ok(start..end)
    }

    /// For a `range` within one L2 table: `None` if there is nothing to clear, or else whether that
    /// table is sure to exist and to be shared with no snapshot.
    fn inspect(&self, range: Range<u64>) -> io::Result<Option<bool>> {
        let (mut at, mut found) = (range.start, None);
        while at < range.end && found != Some(true) {
            let (mapping, len) = self
                .access
                .get_mapping(at, range.end - at)
                .map_err(with_cure)?;
            found = match mapping {
                Mapping::Zero {
                    explicit: false, ..
                } => found,
                other => Some(matches!(other, Mapping::Raw { writable: true, .. })),
            };
            at += len.max(1);
        }
        Ok(found)
    }
}
