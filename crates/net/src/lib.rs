//! virtio-net, the switch and its uplinks.
//!
//! A lane (a guest's transmit queue, or a tap) gathers a batch of frames. The [`Switch`] checks
//! each and finds its ports, and the same thread then copies the frames straight into the
//! receivers' buffers. Section numbers are those of the virtio 1.2 specification.

#![forbid(unsafe_code)]

mod announce;
mod batch;
mod cable;
mod choice;
mod delivery;
mod direct;
mod flow;
mod frame;
mod nic;
mod offload;
mod outlet;
mod plug;
mod port;
mod receive;
mod software;
mod stations;
mod switch;
mod system_calls;
mod tap;
mod transmit;
mod xdp;

pub use cable::Cable;
pub use nic::{Nic, NicOptions};
pub use outlet::{Path, PathKind};
pub use plug::Plug;
pub use port::{Counters, Mac, Port, PortOptions};
pub use switch::Switch;
pub use system_calls::SYSTEM_CALLS;
pub use tap::tap_lanes;
pub use xdp::{OwnQueue, xdp_lanes};
