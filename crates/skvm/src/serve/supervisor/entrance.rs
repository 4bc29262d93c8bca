//! How front ends reach one device: by a socket of ours, or by one of theirs.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use rustix::event::epoll::{self, EventData, EventFlags};

/// Each device admits one front end at a time, and then listens again.
const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

/// It outlasts a change of its device, unless that changes its socket.
pub(super) struct Entrance {
    /// Its device's, which is also its token in the main loop.
    pub position: u32,
    pub socket: PathBuf,
    /// `None` if the front end listens. It does not block.
    pub listener: Option<UnixListener>,
    /// Held while a front end is admitted, and while the device is replaced or removed. So no
    /// front end gets an image of the old config, nor comes in unseen by a reload.
    pub gate: Mutex<()>,
    /// Whether the dialer has reached the front end, and that is still being admitted.
    pub is_dialled: AtomicBool,
}

impl Entrance {
    pub fn new(position: u32, socket: PathBuf, listener: Option<UnixListener>) -> Self {
        Self {
            position,
            socket,
            listener,
            gate: Mutex::default(),
            is_dialled: AtomicBool::new(false),
        }
    }

    /// Has `epoll` report its next front end.
    pub fn watch(&self, epoll: &OwnedFd) -> io::Result<()> {
        let add = |listener| Ok(epoll::add(epoll, listener, self.token(), ONCE)?);
        self.listener.as_ref().map_or(Ok(()), add)
    }

    /// The same after one has been reported, unless it is no longer watched.
    pub fn listen_again(&self, epoll: &OwnedFd) {
        if let Some(listener) = &self.listener {
            let _ = epoll::modify(epoll, listener, self.token(), ONCE);
        }
    }

    pub fn unwatch(&self, epoll: &OwnedFd) {
        if let Some(listener) = &self.listener {
            let _ = epoll::delete(epoll, listener);
        }
    }

    pub fn accept(&self) -> Option<UnixStream> {
        Some(self.listener.as_ref()?.accept().ok()?.0)
    }

    fn token(&self) -> EventData {
        EventData::new_u64(self.position.into())
    }
}
