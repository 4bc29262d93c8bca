//! Guest memory, and split and packed virtqueues: the only code that touches a guest's memory.
//!
//! A guest may change its memory at any instant, so no reference into it is ever made.
//! A value is read once, checked, and then used from our copy. Every walk is bounded.
//! Section numbers are those of the virtio 1.2 specification.

mod atlas;
mod buffer;
mod chain;
mod copy;
mod dirty;
mod divert;
mod error;
mod int;
mod journal;
mod layout;
mod memory;
mod packed;
mod queue;
mod recovery;
mod sigbus;
mod span;
mod split;
mod system_calls;
pub mod word;

pub use atlas::Atlas;
pub use buffer::{Reader, Segment, Writer};
pub use chain::{Chain, HeldChain, MAX_INDIRECT};
pub use dirty::DirtyLog;
pub use divert::read_diverted;
pub use error::{MemoryError, RingError};
pub use int::Int;
pub use journal::{Journal, JournalFile};
pub use layout::Layout;
pub use memory::{GuestMemory, MAX_REGIONS, Region, RegionSpec};
pub use queue::{MAX_STAGED, Queue, QueueSpec};
pub use recovery::{Keeper, recover};
pub use span::{Span, Update};
pub use system_calls::SYSTEM_CALLS;
pub use vm_memory::GuestAddress;

/// Whether the feature numbered `bit` is among `features`.
#[inline]
pub const fn has_feature(features: u64, bit: u32) -> bool {
    features & (1 << bit) != 0
}

/// The feature word with the features numbered `bits`.
pub fn feature_word(bits: &[u32]) -> u64 {
    bits.iter().fold(0, |word, bit| word | 1 << bit)
}
