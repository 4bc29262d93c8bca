//! What a worker asks of its supervisor: AF_XDP sockets, which only that may make.
//!
//! Each [`Request`] comes with a socket for its [`Reply`], and then the link and the map of our
//! XDP program on a network device. Those are the worker's right to that device, and to no other.

use serde::{Deserialize, Serialize};

/// One thing for the supervisor to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Make a socket on guest memory: an offset and a length for each further descriptor.
    /// The reply has the device's MTU, and comes with the socket and the file of its own chunks.
    Create(Vec<(u64, usize)>),
    /// Bind the socket that is the further descriptor to this queue.
    Bind(u16),
}

/// A number if the request has one to give, or else the `errno` of its failure.
pub type Reply = Result<u32, i32>;
