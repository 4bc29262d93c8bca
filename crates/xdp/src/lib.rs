//! AF_XDP sockets, and the XDP program that feeds them (Linux's `networking/af_xdp.rst`).
//!
//! The work is split by privilege. A [`Steering`] attaches the program, and makes and binds
//! sockets. A process without any privilege asks for that through a [`Broker`], and then moves
//! frames through a socket's [`Rx`] and [`Tx`]. That side makes only these system calls: `mmap`,
//! `munmap`, `getsockopt`, `sendto`, `recvfrom` and `close`.

mod area;
mod bpf;
mod mapping;
mod ring;
mod socket;
mod steering;
mod system_calls;

pub use area::{Extent, HEADROOM, MAX_EXTENTS, MAX_GUEST_LEN, MAX_MTU};
pub use socket::{Blank, Broker, Landed, Rx, Sent, Tx, Unbound};
pub use steering::{MAX_QUEUES, Steering};
pub use system_calls::SYSTEM_CALLS;
