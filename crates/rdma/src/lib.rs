//! The vRDMA device, and the links between hosts.

mod transport;

pub use transport::{MAX_MESSAGE_LEN, Transport};
