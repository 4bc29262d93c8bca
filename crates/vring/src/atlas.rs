//! A guest's memory as the files behind it, so that the kernel can be given it to write frames to.

use std::cmp::Reverse;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use crate::memory::{GuestMemory, Region};

/// What a region's mapping shows.
#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) file: OwnedFd,
    pub(crate) offset: u64,
    /// The size of the file's pages.
    pub(crate) page: usize,
}

/// A guest's regions, laid end to end. Those with the largest pages come first, so each starts
/// on a boundary of its own pages.
pub struct Atlas(Vec<Arc<Region>>);

impl Atlas {
    pub(crate) fn of(memory: &GuestMemory) -> Self {
        let mut regions = memory.regions.clone();
        regions.sort_by_key(|region| Reverse(region.source.page));
        Self(regions)
    }

    /// Each region's file, where it starts in that, and its length; in whole pages.
    pub fn files(&self) -> impl Iterator<Item = (BorrowedFd<'_>, u64, usize)> {
        self.0
            .iter()
            .map(|it| (it.source.file.as_fd(), it.source.offset, it.mapping_len))
    }

    /// How far into the atlas the byte is that this process has at `address`.
    #[inline]
    pub fn locate(&self, address: usize) -> Option<u64> {
        let mut start = 0;
        for region in &self.0 {
            let offset = address.wrapping_sub(region.mapping.addr());
            if offset < region.mapping_len {
                return Some((start + offset) as u64);
            }
            start += region.mapping_len;
        }
        None
    }
}
