//! The two layouts of a virtqueue, behind one type.

use virtio_bindings::virtio_config::VIRTIO_F_RING_PACKED;

use crate::error::RingError;
use crate::has_feature;
use crate::memory::GuestMemory;
use crate::packed::Packed;
use crate::queue::QueueSpec;
use crate::split::Split;

/// How a virtqueue is laid out in guest memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Section 2.7.
    Split,
    /// Section 2.8.
    Packed,
}

impl Layout {
    /// The layout of a device whose driver has accepted `features`.
    pub fn of(features: u64) -> Self {
        match has_feature(features, VIRTIO_F_RING_PACKED) {
            true => Self::Packed,
            false => Self::Split,
        }
    }

    /// The [`position`](crate::Queue::position) of a ring that has never run.
    pub fn start(self) -> u32 {
        match self {
            Self::Split => 0,
            Self::Packed => 0x8000_8000,
        }
    }
}

pub(crate) enum Ring {
    Split(Split),
    Packed(Packed),
}

impl Ring {
    pub(crate) fn new(
        memory: &GuestMemory,
        spec: &QueueSpec,
        position: u32,
    ) -> Result<Self, RingError> {
        Ok(match Layout::of(spec.features) {
            Layout::Split => Self::Split(Split::new(memory, spec, position)?),
            Layout::Packed => Self::Packed(Packed::new(memory, spec, position)?),
        })
    }
}

macro_rules! either {
    ($layouts:expr, $ring:ident => $body:expr) => {
        match $layouts {
            $crate::layout::Ring::Split($ring) => $body,
            $crate::layout::Ring::Packed($ring) => $body,
        }
    };
}
pub(crate) use either;
