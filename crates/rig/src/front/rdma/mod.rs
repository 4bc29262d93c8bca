//! A driver of the vRDMA device, written from `docs/rdma-device.md` and the InfiniBand specification.
//!
//! An [`Adapter`] gives commands and takes events. What it creates needs only the guest's memory from
//! then on, so each object may go to a thread of its own, and neither posting nor polling allocates
//! or locks.
//!
//! ```no_run
//! # use skvm_rig::front::{Options, Result, rdma::*};
//! # fn example(first: &std::path::Path, second: &std::path::Path) -> Result<()> {
//! let mut a = Adapter::connect(first, &Options::default(), Gid::v4(10, 0, 0, 1))?;
//! let mut b = Adapter::connect(second, &Options::default(), Gid::v4(10, 0, 0, 2))?;
//! let (mut near, _far) = connect(&mut a, &mut b, &Shape::default(), &Attributes::default())?;
//! let (from, to) = (a.region(4096, access::NONE)?, b.region(4096, access::ALL)?);
//! let done = near.run(&Request::write(&[from.whole()], to.remote(0)))?;
//! assert_eq!(done.status, Status::Success);
//! # Ok(()) }
//! ```

mod adapter;
mod area;
mod attributes;
pub mod command;
mod completion;
mod event;
mod gid;
mod pages;
mod queue_pair;
mod region;
mod request;
mod ring;
mod shared_queue;

pub use adapter::{Adapter, Identity};
pub use area::{Area, Route};
pub use attributes::{Attributes, Kind, Peer, Shape, State};
pub use completion::{Arming, Completion, CompletionQueue, Done, Status};
pub use event::Event;
pub use gid::Gid;
pub use pages::{PAGE, Pages, Spread};
pub use queue_pair::{Endpoint, QueuePair, connect};
pub use region::{Piece, Region, Remote, access};
pub use request::{Request, Slot, flag, opcode};
pub use ring::WorkRing;
pub use shared_queue::SharedQueue;
