//! Asks the supervisor for AF_XDP sockets, with the system calls `socketpair`, `sendmsg` and `recvmsg`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use skvm_control::channel;
use skvm_control::enclosure::out_of_descriptors;
use skvm_control::xdp::{Reply, Request};
use skvm_iocore::lock;
use skvm_xdp::{Blank, Broker, Extent};

/// The way to the supervisor. The lock keeps two requests' bytes apart.
static DESK: Mutex<Option<UnixStream>> = Mutex::new(None);

pub(super) fn set_desk(socket: Option<OwnedFd>) {
    *lock(&DESK) = socket.map(Into::into);
}

/// The right to sockets on one network device.
pub(super) struct Permit {
    link: OwnedFd,
    map: OwnedFd,
}

impl Permit {
    /// Takes the two descriptors that the supervisor has opened for the device.
    pub(super) fn take(fds: &mut impl Iterator<Item = OwnedFd>) -> io::Result<Self> {
        let (link, map) = fds.next().zip(fds.next()).ok_or_else(out_of_descriptors)?;
        Ok(Self { link, map })
    }

    fn ask(&self, request: &Request, more: &[BorrowedFd<'_>]) -> io::Result<(u32, Vec<OwnedFd>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let fds = [&[theirs.as_fd(), self.link.as_fd(), self.map.as_fd()], more].concat();
        let sent = channel::send(
            lock(&DESK).as_ref().ok_or(io::ErrorKind::NotConnected)?,
            request,
            &fds,
        );
        drop(theirs);
        let (reply, made): (Reply, _) = sent
            .and_then(|()| channel::receive(&ours))
            .map_err(io::Error::other)?;
        // Until the supervisor hangs up it may have a copy of a socket, which would outlive ours.
        let _ = channel::receive::<Reply>(&ours);
        Ok((reply.map_err(io::Error::from_raw_os_error)?, made))
    }
}

impl Broker for Permit {
    fn create(&self, guest: &[Extent<'_>]) -> io::Result<Blank> {
        let (extents, files): (_, Vec<_>) = guest
            .iter()
            .map(|it| ((it.offset, it.len), it.file))
            .unzip();
        let (mtu, made) = self.ask(&Request::Create(extents), &files)?;
        let [socket, chunks] = made.try_into().map_err(|_| out_of_descriptors())?;
        Ok(Blank {
            socket,
            chunks,
            mtu,
        })
    }

    fn bind(&self, socket: BorrowedFd<'_>, queue: u16) -> io::Result<()> {
        self.ask(&Request::Bind(queue), &[socket]).map(drop)
    }
}
