//! The engine: vhost-user connections, poll loops and hand-over.
//!
//! An [`Endpoint`] speaks vhost-user for one [`Device`]. The device turns each ring that starts
//! into a [`Lane`], and the endpoint's [`Seat`] hands the lane to a [`Poller`]: one of the
//! [`Engine`]'s I/O cores, or a thread of the device's own.

mod board;
mod call;
mod clock;
mod counter;
mod device;
mod endpoint;
mod engine;
mod lane;
mod muster;
mod poller;
mod quota;
mod ring;
mod seat;
mod sync;
mod system_calls;
mod vhost_user;
mod vitals;
#[cfg_attr(skvm_loom, path = "waiter_model.rs")]
pub mod waiter;

pub use board::{Board, Gauge, Post, Totals};
pub use clock::burn;
pub use counter::Counter;
pub use device::{Device, Fault};
pub use endpoint::{Connection, Endpoint, Outcome, Report};
pub use engine::{CoreReport, Engine};
pub use lane::{Lane, Progress, Work};
pub use muster::{Muster, Ticket};
pub use poller::{Account, Helpers, Placed, Poller, Tuning};
pub use quota::Quota;
pub use ring::Ring;
pub use seat::{Home, MoveError, Seat};
pub use skvm_vring::Layout;
pub use sync::{lock, new_bell, ring_bell};
pub use system_calls::SYSTEM_CALLS;
pub use vhost_user::handover::{self, Arrival, Departure, Lockstep};
pub use vhost_user::peer_id;
pub use vitals::{Pause, Vitals};
