//! Versioned messages, with file descriptors, over a Unix stream socket.
//!
//! A message is its [`VERSION`] and its length, each 32 bits and little-endian,
//! then that many bytes of JSON. Descriptors travel with the first byte.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The version of the messages that this build speaks.
pub const VERSION: u32 = 1;
/// The longest message, in bytes.
pub const MAX_LEN: u32 = 16 << 20;
/// The most descriptors in one message: room for a tap of the most queues, and what comes with it.
pub const MAX_FDS: usize = 128;

/// Why a message did not get through.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The other side has gone.
    #[error("the other side closed the connection")]
    Closed,
    /// The other side speaks another version.
    #[error("the other side speaks version {0}, and this program {VERSION}; use the same skvm")]
    Version(u32),
    /// The message is over [`MAX_LEN`] or [`MAX_FDS`].
    #[error("a message is limited to {MAX_LEN} bytes and {MAX_FDS} descriptors")]
    TooLarge,
    /// The message is not what was expected.
    #[error("malformed message: {0}")]
    Malformed(#[from] serde_json::Error),
    /// The socket failed, or timed out.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Sends `message`, and copies of `fds`.
pub fn send<T: Serialize>(
    mut socket: &UnixStream,
    message: &T,
    fds: &[BorrowedFd<'_>],
) -> Result<(), Error> {
    let body = serde_json::to_vec(message)?;
    let len = u32::try_from(body.len()).map_err(|_| Error::TooLarge)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if len > MAX_LEN || !(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds))) {
        return Err(Error::TooLarge);
    }
    let bytes = [&VERSION.to_le_bytes(), &len.to_le_bytes(), &body[..]].concat();
    let parts = [IoSlice::new(&bytes)];
    let sent = retry_on_intr(|| sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL))
        .map_err(io::Error::from)?;
    Ok(socket.write_all(&bytes[sent..])?)
}

/// Waits for one message, and the descriptors that came with it.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> Result<(T, Vec<OwnedFd>), Error> {
    let mut header = [[0; 4]; 2];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut parts = [IoSliceMut::new(header.as_flattened_mut())];
    let got = retry_on_intr(|| recvmsg(socket, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC))
        .map_err(io::Error::from)?
        .bytes;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    if got == 0 {
        return Err(Error::Closed);
    }
    socket.read_exact(&mut header.as_flattened_mut()[got..])?;
    let [version, len] = header.map(u32::from_le_bytes);
    if version != VERSION {
        return Err(Error::Version(version));
    }
    if len > MAX_LEN {
        return Err(Error::TooLarge);
    }
    let mut body = Vec::new();
    socket.take(len.into()).read_to_end(&mut body)?;
    Ok((serde_json::from_slice(&body)?, fds))
}
