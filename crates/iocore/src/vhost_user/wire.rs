//! Cuts a front end's byte stream into messages, without ever waiting for it.
//!
//! The `vhost` crate gives us the messages' types. Its request handler is not used: it waits
//! without limit for the rest of a message and for room to reply, and it refuses the
//! `SET_VRING_ENABLE` that QEMU sends before `SET_FEATURES`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use vhost::vhost_user::message::{
    BackendReq, FrontendReq, MAX_ATTACHED_FD_ENTRIES, MAX_MSG_SIZE, VhostUserHeaderFlag as Flag,
    VhostUserInflight,
};
use vm_memory::ByteValued;

use super::Error;

/// The request, the flags and the payload's length.
pub(super) const HEADER_LEN: usize = 12;
const VERSION: u32 = 1;
/// How long a front end may take over one message.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Message {
    pub(super) request: FrontendReq,
    pub(super) needs_reply: bool,
    pub(super) payload: Vec<u8>,
    pub(super) fds: Vec<OwnedFd>,
}

impl Message {
    /// The `T` at `offset` in the payload. Some front ends pad their payloads.
    pub(super) fn read<T: ByteValued + Default>(&self, offset: usize) -> Result<T, Error> {
        let bytes = self.payload.get(offset..offset + size_of::<T>());
        let mut value = T::default();
        value
            .as_mut_slice()
            .copy_from_slice(bytes.ok_or(Error::Malformed(self.request))?);
        Ok(value)
    }
}

pub(super) struct Wire {
    socket: Arc<UnixStream>,
    /// What has come of the current message.
    bytes: Vec<u8>,
    fds: Vec<OwnedFd>,
    deadline: Option<Instant>,
    /// Whether the connection ends with us.
    is_ours: bool,
}

impl Wire {
    pub(super) fn new(socket: Arc<UnixStream>) -> Self {
        Self {
            socket,
            bytes: Vec::new(),
            fds: Vec::new(),
            deadline: None,
            is_ours: true,
        }
    }

    pub(super) fn socket(&self) -> &UnixStream {
        &self.socket
    }

    /// When the message that has begun must be complete.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The next message, if all of it has come.
    pub(super) fn receive(&mut self) -> Result<Option<Message>, Error> {
        if self.fill(HEADER_LEN)? {
            let (words, _) = self.bytes.as_chunks();
            let [request, flags, len] = [0, 1, 2].map(|word| u32::from_ne_bytes(words[word]));
            if flags & !Flag::NEED_REPLY.bits() != VERSION || len as usize > MAX_MSG_SIZE {
                return Err(Error::Header { flags, len });
            }
            let request =
                FrontendReq::try_from(request).map_err(|_| Error::Unsupported(request))?;
            if self.fill(HEADER_LEN + len as usize)? {
                self.deadline = None;
                return Ok(Some(Message {
                    request,
                    needs_reply: flags != VERSION,
                    payload: std::mem::take(&mut self.bytes).split_off(HEADER_LEN),
                    fds: std::mem::take(&mut self.fds),
                }));
            }
        }
        match self.deadline {
            Some(deadline) if deadline <= Instant::now() => Err(Error::Silent),
            _ => Ok(None),
        }
    }

    /// Reads until the message has `len` bytes; false if the rest has not come yet.
    fn fill(&mut self, len: usize) -> Result<bool, Error> {
        while self.bytes.len() < len {
            let mut chunk = vec![0; len - self.bytes.len()];
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_ATTACHED_FD_ENTRIES))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
            let got = match recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut chunk)],
                &mut control,
                flags,
            ) {
                Ok(got) if got.bytes > 0 => got,
                Ok(_) | Err(Errno::CONNRESET) if self.bytes.is_empty() => {
                    return Err(Error::Closed);
                }
                Ok(_) | Err(Errno::CONNRESET) => return Err(Error::Cut),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
                Err(errno) => return Err(Error::Socket(errno.into())),
            };
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(fds) = message {
                    self.fds.extend(fds);
                }
            }
            if got.flags.contains(ReturnFlags::CTRUNC) || self.fds.len() > MAX_ATTACHED_FD_ENTRIES {
                return Err(Error::Descriptors);
            }
            self.bytes.extend(&chunk[..got.bytes]);
            self.deadline
                .get_or_insert_with(|| Instant::now() + PATIENCE);
        }
        Ok(true)
    }

    pub(super) fn reply(&self, request: FrontendReq, payload: &[u8]) -> Result<(), Error> {
        self.reply_with(request, payload, &[])
    }

    /// A front end waits for each reply, so a full socket means that it does not read them.
    pub(super) fn reply_with(
        &self,
        request: FrontendReq,
        payload: &[u8],
        fds: &[BorrowedFd<'_>],
    ) -> Result<(), Error> {
        let bytes = frame(request.into(), Flag::REPLY.bits(), payload);
        send(&self.socket, &bytes, fds, SendFlags::DONTWAIT).map_err(|errno| match errno {
            Errno::AGAIN => Error::Deaf,
            Errno::PIPE | Errno::CONNRESET => Error::Closed,
            _ => Error::Socket(errno.into()),
        })
    }

    pub(super) fn has_unread_replies(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes > 0
    }

    pub(super) fn set_ours(&mut self, is_ours: bool) {
        self.is_ours = is_ours;
    }

    /// Leaves the connection to whoever reads `prologue`, with what has come of the current message.
    pub(super) fn pass_on(&mut self, prologue: &UnixStream) {
        self.is_ours = false;
        if !self.bytes.is_empty() {
            let fds: Vec<_> = self.fds.iter().map(AsFd::as_fd).collect();
            // If the successor has gone, so has the connection.
            let _ = send(prologue, &self.bytes, &fds, SendFlags::empty());
        }
    }

    /// Makes the connection ours, and goes on with the message in which `prologue` ended.
    pub(super) fn take_over(&mut self, prologue: &mut Self) {
        self.is_ours = true;
        self.bytes = std::mem::take(&mut prologue.bytes);
        self.fds = std::mem::take(&mut prologue.fds);
        self.deadline = prologue.deadline;
    }
}

/// Sends a request as a front end would, to a process of our own.
pub(super) fn request(
    to: &UnixStream,
    request: FrontendReq,
    payload: &[u8],
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    Ok(send(
        to,
        &frame(request.into(), 0, payload),
        fds,
        SendFlags::empty(),
    )?)
}

/// The same for several that have no descriptors, so that the reader wakes once.
pub(super) fn requests(to: &UnixStream, all: &[(FrontendReq, Vec<u8>)]) -> io::Result<()> {
    let frames = all
        .iter()
        .map(|(request, payload)| frame((*request).into(), 0, payload));
    Ok(send(
        to,
        &Vec::from_iter(frames).concat(),
        &[],
        SendFlags::empty(),
    )?)
}

/// Sends a request of a back end's, which needs no reply; false if `to` does not take it at once.
pub(super) fn notify(to: &OwnedFd, request: BackendReq) -> bool {
    send(to, &frame(request.into(), 0, &[]), &[], SendFlags::DONTWAIT).is_ok()
}

/// The payload that describes a file of journals. QEMU counts its padding.
pub(super) fn inflight(shape: &VhostUserInflight) -> Vec<u8> {
    let sizes = u64::from(shape.num_queues) | u64::from(shape.queue_size) << 16;
    [shape.mmap_size, shape.mmap_offset, sizes]
        .map(u64::to_le_bytes)
        .concat()
}

fn frame(request: u32, flags: u32, payload: &[u8]) -> Vec<u8> {
    let len = u32::try_from(payload.len()).expect("a payload is at most as long as a request's");
    let header = [request, VERSION | flags, len].map(u32::to_ne_bytes);
    [header.as_flattened(), payload].concat()
}

/// A part of `bytes` counts as none.
fn send(
    to: impl AsFd,
    bytes: &[u8],
    fds: &[BorrowedFd<'_>],
    flags: SendFlags,
) -> Result<(), Errno> {
    let mut space =
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_ATTACHED_FD_ENTRIES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let (parts, flags) = ([IoSlice::new(bytes)], flags | SendFlags::NOSIGNAL);
    match rustix::io::retry_on_intr(|| sendmsg(&to, &parts, &mut control, flags))? {
        sent if sent == bytes.len() => Ok(()),
        _ => Err(Errno::AGAIN),
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if self.is_ours {
            let _ = self.socket.shutdown(Shutdown::Both);
        }
    }
}
