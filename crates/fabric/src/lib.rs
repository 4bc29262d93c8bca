//! What carries vRDMA between hosts, below the level of messages.
//!
//! The supervisor proves to a peer that it has the [`Secret`]: by [`handshake::dial`], or at the
//! [`Gate`]. That gives a [`Session`], in which the two agree on a transport. The worker gets the
//! session's keys for data, and makes a [`Carrier`] of a TCP connection, or of the slots that a
//! [`verbs::Relay`] moves through an RDMA device.

mod carrier;
mod gate;
pub mod handshake;
mod record;
mod secret;
mod session;
mod system_calls;
pub mod verbs;

pub use carrier::Carrier;
pub use gate::{Gate, MAX_STRANGERS};
pub use secret::{Secret, SecretError};
pub use session::{Keys, Session, random};
pub use system_calls::SYSTEM_CALLS;
