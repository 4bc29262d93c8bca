//! A front end's socket, with a real `Endpoint` at its other end.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use skvm_iocore::{Board, Connection, Device, Endpoint, Engine, Quota, Seat};
use vhost::vhost_user::message::FrontendReq;

/// What takes longer than this has stalled. Fuzzers often run at the lowest priority.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);
pub(crate) const VERSION: u32 = 1;
/// More than a back end takes.
pub(crate) const MAX_FDS: usize = 40;

/// An endpoint whose lanes run on a thread of its own.
pub(crate) fn endpoint() -> Arc<Endpoint> {
    static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| {
        let board = Board::map(Board::create(64).unwrap()).unwrap();
        Engine::start(Duration::ZERO, board).unwrap()
    });
    let seat = Seat::new("fuzz", 0, Quota::new(100, None, None), ENGINE.clone());
    Endpoint::new(seat.unwrap())
}

/// Little-endian words, as a payload.
pub(crate) fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(crate) fn frame(request: u32, flags: u32, payload: &[u8]) -> Vec<u8> {
    let header = [request, flags, payload.len().try_into().unwrap()].map(u32::to_le_bytes);
    [header.as_flattened(), payload].concat()
}

pub(crate) struct Reply {
    pub(crate) request: u32,
    pub(crate) payload: Vec<u8>,
    pub(crate) fd: Option<OwnedFd>,
}

pub(crate) struct Front {
    pub(crate) endpoint: Arc<Endpoint>,
    socket: UnixStream,
}

impl Front {
    pub(crate) fn connect(
        endpoint: Arc<Endpoint>,
        device: Box<dyn Device>,
        journal: Option<File>,
    ) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let connection = Connection {
            socket: theirs,
            maps: None,
            journal,
            keepsakes: std::sync::Arc::new(()),
            arrival: None,
        };
        endpoint.connect(connection, device).unwrap();
        Self { endpoint, socket }
    }

    /// Sends any bytes. It shows in the next [`reply`](Self::reply) if the back end has hung up.
    pub(crate) fn write(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
        let parts = [IoSlice::new(bytes)];
        match retry_on_intr(|| sendmsg(&self.socket, &parts, &mut control, SendFlags::NOSIGNAL)) {
            Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => {}
            Err(errno) => panic!("cannot send: {errno}"),
        }
    }

    pub(crate) fn send(&self, request: FrontendReq, payload: &[u64], fds: &[BorrowedFd<'_>]) {
        self.write(&frame(request.into(), VERSION, &words(payload)), fds);
    }

    /// The next reply, or `None` if the back end has hung up.
    pub(crate) fn reply(&self) -> Option<Reply> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut header = [[0; 4]; 3];
        let mut parts = [IoSliceMut::new(header.as_flattened_mut())];
        let flags = RecvFlags::CMSG_CLOEXEC;
        match retry_on_intr(|| recvmsg(&self.socket, &mut parts, &mut control, flags)) {
            Ok(got) if got.bytes > 0 => assert_eq!(got.bytes, 12, "a reply's header is cut"),
            Ok(_) | Err(Errno::CONNRESET) => return None,
            Err(errno) => panic!("the back end has stalled: {errno}"),
        }
        let fd = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        let [request, flags, len] = header.map(u32::from_le_bytes);
        assert_eq!(flags, VERSION | 4, "a reply's flags");
        let mut payload = vec![0; len as usize];
        (&self.socket).read_exact(&mut payload).unwrap();
        Some(Reply {
            request,
            payload,
            fd,
        })
    }

    /// Returns once the device is closed.
    pub(crate) fn hang_up(&self) {
        self.socket.shutdown(Shutdown::Both).unwrap();
        assert!(self.endpoint.vacate(), "the endpoint is still occupied");
    }
}
