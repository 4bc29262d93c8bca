//! Synthetic front ends, which drive a vhost-user device as QEMU and a guest's driver would.
//!
//! They are written from the virtio and vhost-user specifications and share no code with the
//! back end, so a misreading of either shows up as a disagreement.
//!
//! From the bottom up: [`Memory`] is the guest's RAM, a [`Ring`] is the driver's side of a
//! virtqueue in it, a [`Queue`] adds notifications and buffers, a [`Connection`] hands all that to
//! a back end, and [`Nic`], [`Disk`] and [`rdma`] are the drivers. [`load`] trades their freedom
//! for speed.

mod chain;
mod connection;
mod dirty;
pub mod disk;
mod error;
pub mod feature;
pub mod frame;
pub mod load;
pub mod memory;
pub mod nic;
mod queue;
pub mod rdma;
pub mod ring;
pub mod vhost_net;
mod watchdog;
pub mod wire;

use std::time::Duration;

pub use chain::{Chain, Framing};
pub use connection::{Connection, Options, Wait};
pub use dirty::DirtyLog;
pub use disk::Disk;
pub use error::{Error, Result};
pub use memory::Memory;
pub use nic::Nic;
pub use queue::Queue;
pub use ring::Ring;

/// How long a back end may make no progress before it counts as stalled.
pub const PATIENCE: Duration = Duration::from_secs(20);
