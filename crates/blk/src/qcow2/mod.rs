//! qcow2 images, as QEMU's `docs/interop/qcow2.txt` describes them.
//!
//! A lane looks each request up in the lock-free [`map`], and moves its data by io_uring as for a
//! raw image. What the map cannot answer goes by the lane's [`link`] to the image's [`service`]
//! thread. That alone reads and changes the [`chain`] of images, through the `imago` library, whose
//! [`store`] leaves the order of its writes to [`staging`].

mod backing;
mod chain;
mod header;
mod heap;
mod link;
mod map;
mod service;
mod staging;
mod store;

pub use backing::BackingError;
pub(crate) use backing::open_backing;
pub(crate) use header::Header;
pub use header::HeaderError;
pub use heap::scrub_heap;
pub(crate) use link::{Link, Route};
pub(crate) use map::Pin;
pub(crate) use service::Service;

/// The error for metadata that contradicts itself.
fn damaged(what: &'static str) -> std::io::Error {
    HeaderError::Damaged(what).into()
}
