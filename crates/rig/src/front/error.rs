//! What can go wrong between a front end and its back end.

use std::io;
use std::path::PathBuf;

use super::PATIENCE;

/// The result of driving a device.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a device could not be driven.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing listens on the socket.
    #[error("cannot connect to {0}: {1}; start the back end first")]
    Connect(PathBuf, io::Error),
    /// A system call of the front end's own failed.
    #[error("the front end failed: {0}")]
    Io(#[from] io::Error),
    /// A message was refused, or got no answer.
    #[error("the back end refused a message or hung up: {0}; its log says why")]
    Refused(#[from] vhost::Error),
    /// These feature bits were asked for, and are not on offer.
    #[error("the back end does not offer the features {0:#x}")]
    NotOffered(u64),
    /// The back end closed the socket.
    #[error("the back end hung up; its log says why")]
    Disconnected,
    /// The back end signalled this queue's error descriptor.
    #[error("the back end gave up on queue {0}; reset the device")]
    Broken(usize),
    /// No buffer came back, or no interrupt said so.
    #[error("the back end did nothing for {PATIENCE:?}")]
    Stalled,
    /// A chain was posted to a queue that has no room for it.
    #[error("the queue has no room for {0} descriptors; take used buffers first")]
    Full(usize),
    /// An RDMA device answered the command with this number with an error.
    #[error("the device answered command {0} with: {1}")]
    Command(u64, rustix::io::Errno),
    /// The back end's answer breaks the specification, or holds other data than it should.
    #[error("wrong answer from the back end: {0}")]
    Wrong(String),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}
