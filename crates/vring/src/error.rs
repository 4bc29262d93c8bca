//! What can be wrong with a guest's memory or its rings.

use std::io;

use crate::chain::{MAX_INDIRECT, MAX_SEGMENTS};
use crate::memory::{MAX_BYTES, MAX_REGIONS, RegionSpec};

/// Why a memory region was refused.
#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    /// The region is empty, or runs past the end of an address space.
    #[error("the memory region {0} is empty or wraps around")]
    Range(RegionSpec),
    /// The file does not hold the whole region.
    #[error("the memory region {0} runs past the end of its file, which has {1} bytes")]
    ShortFile(RegionSpec, u64),
    /// A page fault in this file could wait for another program, for ever.
    #[error("the memory region {0} is on FUSE; put guest memory on memfd, tmpfs or hugetlbfs")]
    Fuse(RegionSpec),
    /// Two regions claim one guest address.
    #[error("the memory region {0} overlaps {1}")]
    Overlap(RegionSpec, RegionSpec),
    /// There are too many regions, or too many bytes.
    #[error("a guest is limited to {MAX_REGIONS} memory regions and {} TiB", MAX_BYTES >> 40)]
    TooMuch,
    /// The kernel would not map it.
    #[error("cannot map the memory region {0}: {1}")]
    Map(RegionSpec, io::Error),
}

/// How a virtqueue is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RingError {
    /// The queue's size is not allowed (2.7, 2.8.10.1).
    #[error("the queue size {0} is not from 1 to 32768, or for a split ring no power of two")]
    Size(u32),
    /// The position to resume from is not in the ring.
    #[error("the position {0:#x} is outside the ring")]
    Position(u32),
    /// Neither the front end nor a journal knows where a packed ring stands.
    #[error(
        "its position was lost while the daemon was away; reset the device in the guest \
         (unbind and bind its driver), and prefer split rings"
    )]
    Lost,
    /// A later version of skvm has left requests in its journal.
    #[error("its journal has the version {0}; start the newer skvm that wrote it, or restart the VM")]
    Journal(u8),
    /// A part of the ring is not in one region of shared memory.
    #[error("the ring at {0:#x} is outside the memory that the front end shares")]
    Unmapped(u64),
    /// A part of the ring is not aligned (2.7, 2.8.10.1).
    #[error("the ring at {0:#x} is misaligned")]
    Misaligned(u64),
    /// The driver offers more buffers than the ring holds.
    #[error("the available index jumped from {from} to {to}")]
    AvailIndex {
        /// The next index that we expected to serve.
        from: u16,
        /// The index that the driver published.
        to: u16,
    },
    /// A descriptor index is outside its table.
    #[error("the descriptor index {index} is outside a table of {size}")]
    Index {
        /// The index.
        index: u16,
        /// The number of descriptors in the table.
        size: u16,
    },
    /// A chain has more descriptors than its table has to give (2.7.5.3.1).
    #[error("a descriptor chain loops, or is longer than the {0} descriptors that it may use")]
    Overlong(u16),
    /// A chain covers 4 GiB or more (2.7.5.2), or is cut into too many pieces.
    #[error("a descriptor chain has 4 GiB or more, or over {MAX_SEGMENTS} pieces")]
    TooLarge,
    /// An indirect table points to another, or has a successor (2.7.5.3.1).
    #[error("an indirect descriptor is nested in a table, or chained to another descriptor")]
    NestedIndirect,
    /// An indirect table is empty, too long, or no whole number of descriptors.
    #[error("an indirect table of {0} bytes is not 1 to {MAX_INDIRECT} descriptors")]
    IndirectLen(u32),
    /// A readable buffer follows a writable one (2.7.4.2).
    #[error("a readable buffer follows a writable one")]
    Order,
    /// A buffer is not wholly in guest memory.
    #[error("a buffer of {len} bytes at {address:#x} is outside the guest's shared memory")]
    Outside {
        /// Its guest-physical address.
        address: u64,
        /// Its length.
        len: u32,
    },
}
