//! One queue of a card, whose socket may be replaced while its lane and its senders run.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use skvm_iocore::{Counter, lock, new_bell, ring_bell};
use skvm_xdp::{Rx, Tx};

use super::loan::Loan;

pub(super) struct Inlet {
    pub(super) rx: Rx,
    /// The guest's buffers, if the socket receives into those.
    pub(super) loan: Option<Loan>,
}

pub(super) struct Channel {
    pub(super) inlet: Mutex<Option<Inlet>>,
    pub(super) tx: Mutex<Option<Tx>>,
    /// Whether a sender has left frames in the socket, for the lane to send.
    pub(super) has_unsent: AtomicBool,
    /// The kernel's drops on earlier sockets.
    pub(super) past_drops: Counter,
    /// The lane's one source: an epoll set, since what is in it changes.
    pub(super) sources: OwnedFd,
    bell: OwnedFd,
}

impl Channel {
    pub(super) fn new() -> io::Result<Self> {
        let channel = Self {
            inlet: Mutex::default(),
            tx: Mutex::default(),
            has_unsent: AtomicBool::new(false),
            past_drops: Counter::default(),
            sources: epoll::create(CreateFlags::CLOEXEC)?,
            bell: new_bell()?,
        };
        channel.watch(&channel.bell)?;
        Ok(channel)
    }

    /// Wakes the lane on each edge of `source`.
    pub(super) fn watch(&self, source: impl AsFd) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::ET;
        Ok(epoll::add(
            &self.sources,
            source,
            EventData::new_u64(0),
            flags,
        )?)
    }

    pub(super) fn unwatch(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.sources, source);
    }

    pub(super) fn wake_lane(&self) {
        ring_bell(&self.bell);
    }

    /// Starts to use a socket that receives into its own chunks. It has no other.
    pub(super) fn open(&self, socket: (Rx, Tx)) -> io::Result<()> {
        self.watch(&socket.0)?;
        self.install(socket, None);
        Ok(())
    }

    /// Starts to use any socket, which is being watched already.
    pub(super) fn install(&self, (rx, tx): (Rx, Tx), loan: Option<Loan>) {
        *lock(&self.tx) = Some(tx);
        *lock(&self.inlet) = Some(Inlet { rx, loan });
        self.wake_lane();
    }

    /// Closes its socket, if it has one. That waits for the kernel, so no lock is held meanwhile.
    pub(super) fn close(&self) {
        let tx = lock(&self.tx).take();
        let inlet = lock(&self.inlet).take();
        if let Some(inlet) = &inlet {
            self.unwatch(&inlet.rx);
            self.past_drops.add(inlet.rx.drops());
        }
        drop((tx, inlet));
    }

    /// Looks at its socket, if it has one.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Inlet) -> T) -> Option<T> {
        lock(&self.inlet).as_ref().map(look)
    }
}
