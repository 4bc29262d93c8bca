//! Where a disk's clusters are: a cache that I/O cores read without a lock.
//!
//! The service thread alone writes it. It holds only what is in the file already, so a write that
//! follows it can be acknowledged at once.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::sleep;
use std::time::Duration;

use crate::layer::in_memory;

/// Each cluster has one slot that it can be in. All slots take 32 MiB, and cover 256 GiB in
/// clusters of 64 KiB. They are allocated by the page, as they are used.
const SLOT_BITS: u32 = 22;
const PAGE_BITS: u32 = 12;
/// An entry has, from its lowest bit: a kind, a layer, a cluster of that layer, and a tag, which is
/// the rest of its own cluster's number. No kind is 0, so that is an empty slot.
const LAYER_SHIFT: u32 = 3;
const CLUSTER_SHIFT: u32 = 8;
const TAG_SHIFT: u32 = 48;
/// The most entries that one look-up reads.
const MAX_RUN: u64 = 512;

/// Where some of a disk's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// Nowhere: they read as zeroes.
    Zero,
    /// Where io_uring cannot fetch them as they are: compressed, say.
    Indirect,
    /// At `offset` of a layer. They may be overwritten there if no snapshot or overlay shares them.
    Data {
        layer: u32,
        offset: u64,
        writable: bool,
    },
}

impl Place {
    /// The place `len` bytes on.
    #[inline]
    fn after(mut self, len: u64) -> Self {
        if let Self::Data { offset, .. } = &mut self {
            *offset += len;
        }
        self
    }
}

/// While this is held, no cluster that was looked up since it was taken is freed.
#[derive(Debug)]
#[must_use = "a pin that is not given back stalls the image"]
pub(crate) struct Pin(usize);

pub(super) struct Map {
    /// Of the chain's smallest clusters.
    cluster_bits: u32,
    pages: Box<[OnceLock<Box<[AtomicU64]>>]>,
    /// Which of `pins` counts the new ones.
    epoch: AtomicUsize,
    pins: [AtomicUsize; 2],
}

impl Map {
    pub(super) fn new(cluster_bits: u32) -> Self {
        let pages = 0..1 << (SLOT_BITS - PAGE_BITS);
        Self {
            cluster_bits,
            pages: pages.map(|_| OnceLock::new()).collect(),
            epoch: 0.into(),
            pins: Default::default(),
        }
    }

    pub(super) fn cluster_len(&self) -> u64 {
        1 << self.cluster_bits
    }

    /// The place of the first bytes of `range`, and how many of them are there.
    #[inline]
    pub(super) fn find(&self, range: Range<u64>) -> Option<(Place, u64)> {
        let first = range.start >> self.cluster_bits;
        let place = self.get(first)?;
        let mut run = 1;
        while (first + run) << self.cluster_bits < range.end
            && run < MAX_RUN
            && self.get(first + run) == Some(place.after(run << self.cluster_bits))
        {
            run += 1;
        }
        let end = range.end.min((first + run) << self.cluster_bits);
        let within = range.start - (first << self.cluster_bits);
        Some((place.after(within), end - range.start))
    }

    /// Notes that `range`, which starts on a cluster, is at `place`.
    pub(super) fn learn(&self, range: Range<u64>, place: Place) {
        for cluster in range.start >> self.cluster_bits..range.end >> self.cluster_bits {
            let place = place.after((cluster << self.cluster_bits) - range.start);
            let (page, slot) = position(cluster);
            let empty = || (0..1 << PAGE_BITS).map(|_| AtomicU64::new(0)).collect();
            let entry = self.encode(cluster, place).unwrap_or(0);
            self.pages[page].get_or_init(empty)[slot].store(entry, SeqCst);
        }
    }

    /// Forgets `range`, which is whole clusters.
    pub(super) fn forget(&self, range: Range<u64>) {
        for cluster in range.start >> self.cluster_bits..range.end >> self.cluster_bits {
            let (page, slot) = position(cluster);
            if let Some(page) = self.pages[page].get() {
                page[slot].store(0, SeqCst);
            }
        }
    }

    #[inline]
    pub(super) fn pin(&self) -> Pin {
        let epoch = self.epoch.load(SeqCst);
        self.pins[epoch].fetch_add(1, SeqCst);
        Pin(epoch)
    }

    #[inline]
    pub(super) fn unpin(&self, Pin(epoch): Pin) {
        self.pins[epoch].fetch_sub(1, SeqCst);
    }

    /// Waits until no transfer goes to a place that has been forgotten. A guest may discard a
    /// cluster while it writes to it, and that write must not land in the cluster's next use.
    pub(super) fn outlast_pins(&self) {
        // Both counts, since a lane may have read the epoch long before it counted its pin.
        for _ in 0..2 {
            let old = self.epoch.fetch_xor(1, SeqCst);
            let mut pause = Duration::from_micros(20);
            while self.pins[old].load(SeqCst) > 0 {
                sleep(pause);
                pause = (2 * pause).min(Duration::from_millis(20));
            }
        }
    }

    /// `None` if it does not fit.
    fn encode(&self, cluster: u64, place: Place) -> Option<u64> {
        let (kind, layer, offset) = match place {
            Place::Zero => (1, 0, 0),
            Place::Indirect => (2, 0, 0),
            Place::Data {
                layer,
                offset,
                writable,
            } => (3 + u64::from(writable), layer, offset),
        };
        let (tag, there) = (cluster >> SLOT_BITS, offset >> self.cluster_bits);
        (tag >> (u64::BITS - TAG_SHIFT) == 0 && there >> (TAG_SHIFT - CLUSTER_SHIFT) == 0).then(
            || tag << TAG_SHIFT | there << CLUSTER_SHIFT | u64::from(layer) << LAYER_SHIFT | kind,
        )
    }

    #[inline]
    fn get(&self, cluster: u64) -> Option<Place> {
        let (page, slot) = position(cluster);
        let entry = self.pages[page].get()?[slot].load(SeqCst);
        let bits = |from: u32, to: u32| (entry & ((1 << to) - 1)) >> from;
        match bits(0, LAYER_SHIFT) {
            _ if entry >> TAG_SHIFT != cluster >> SLOT_BITS => None,
            0 => None,
            1 => Some(Place::Zero),
            2 => Some(Place::Indirect),
            kind => Some(Place::Data {
                layer: bits(LAYER_SHIFT, CLUSTER_SHIFT).try_into().ok()?,
                offset: bits(CLUSTER_SHIFT, TAG_SHIFT) << self.cluster_bits,
                writable: kind == 4,
            }),
        }
    }
}

const _: () = assert!(crate::image::MAX_FILES <= 1 << (CLUSTER_SHIFT - LAYER_SHIFT));

/// The page of a cluster's slot, and its place in that.
#[inline]
fn position(cluster: u64) -> (usize, usize) {
    let slot = in_memory(cluster % (1 << SLOT_BITS));
    (slot >> PAGE_BITS, slot % (1 << PAGE_BITS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data(offset: u64) -> Place {
        Place::Data {
            layer: 31,
            offset,
            writable: true,
        }
    }

    #[test]
    fn a_run_ends_where_its_clusters_stop_being_adjacent_or_known() {
        let map = Map::new(9);
        map.learn(0..1024, data(4096));
        map.learn(1024..1800, data(512));
        assert_eq!(map.find(100..4096), Some((data(4196), 924)));
        assert_eq!(map.find(1024..4096), Some((data(512), 512)));
        assert_eq!(map.find(1536..4096), None);
        map.forget(512..1024);
        assert_eq!(map.find(0..4096), Some((data(4096), 512)));
    }

    #[test]
    fn clusters_that_share_a_slot_or_fit_in_none_are_never_mistaken() {
        let map = Map::new(9);
        let cluster = |number: u64| number << 9..(number + 1) << 9;
        map.learn(cluster(0), data(512));
        map.learn(cluster(1 << SLOT_BITS), Place::Zero);
        assert_eq!(map.find(cluster(0)), None);
        assert_eq!(map.find(cluster(1 << SLOT_BITS)), Some((Place::Zero, 512)));
        for (number, place) in [(1 << 38, data(512)), (0, data(1 << 49))] {
            map.learn(cluster(number), place);
            assert_eq!(
                (map.find(cluster(number)), map.find(cluster(0))),
                (None, None)
            );
        }
    }
}
