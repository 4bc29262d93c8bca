//! virtio-blk on io_uring. Section numbers are those of the virtio 1.2 specification.

mod command;
mod disk;
mod flush;
mod image;
mod lane;
mod layer;
mod lock;
mod mark;
mod open;
mod options;
mod qcow2;
mod request;
mod restricted;
mod stand_in;
mod system_calls;
mod uring;

pub use disk::{Counters, Disk};
pub use flush::LossRecord;
pub use image::{Image, MAX_FILES};
pub use open::ImageError;
pub use options::{DiskOptions, Format, OnError};
pub use qcow2::scrub_heap;
pub use qcow2::{BackingError, HeaderError};
pub use restricted::{serve_rings, trespass_on_rings};
pub use stand_in::StandIn;
pub use system_calls::SYSTEM_CALLS;
