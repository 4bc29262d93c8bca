//! A link through the host's own RDMA device.
//!
//! The worker's sandbox has no room for libibverbs, so each link has a [`Relay`] in a process of its
//! own. The two share slots of memory. The worker fills them with sealed records, and the relay sends
//! each over a reliable-connected queue pair. It has no key, and sees nothing of a guest.

mod abi;
mod library;
mod port;
mod queue_pair;
mod relay;
mod slots;

pub use self::port::Wish;
pub use self::queue_pair::Endpoint;
pub use self::relay::{RELAY_SYSTEM_CALLS, Relay};
pub use self::slots::WorkerEnd;
pub(crate) use self::slots::stream;
