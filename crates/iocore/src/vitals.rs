//! What all the threads that work for one device tell each other.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};

use crate::counters;
use crate::device::Fault;
use crate::sync::{lock, new_bell, ring_bell};

counters! {
    /// The counters that every kind of device has.
    Counters {
        /// Rings that the guest broke.
        faults,
        /// Connections ended because the front end misbehaved.
        protocol_errors,
        /// Front ends that connected.
        connections,
        /// Front ends that were turned away, because another was connected.
        turned_away,
        /// Interrupts sent to the guest.
        interrupts,
        /// Times that the device was moved to other threads.
        moves,
    }
}

/// Trouble that an I/O thread has met, and leaves to the connection's thread to log and handle.
pub(crate) enum Trouble {
    /// The guest broke this ring.
    Ring(usize, Fault),
    /// What the device stands on has failed.
    Host(Fault),
}

/// Why a device's requests wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pause {
    /// The operator wants it so. This outlasts the connection.
    Asked,
    /// A request failed, for this reason, and is to be tried again.
    Stalled(String),
}

const BROKEN: u8 = 1;
const PAUSED: u8 = 2;

/// One device's health and statistics. It outlives connections.
pub struct Vitals {
    /// Why it is not served: [`BROKEN`] and [`PAUSED`].
    halted: AtomicU8,
    pause: Mutex<Option<Pause>>,
    /// Set from a stall until the connection's thread has stopped the rings.
    stalled: AtomicBool,
    trouble: Mutex<Option<Trouble>>,
    /// Wakes the connection's thread.
    pub(crate) bell: Arc<OwnedFd>,
    pub(crate) counters: Counters,
}

impl Vitals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            halted: AtomicU8::new(0),
            pause: Mutex::new(None),
            stalled: AtomicBool::new(false),
            trouble: Mutex::new(None),
            bell: Arc::new(new_bell()?),
            counters: Counters::default(),
        })
    }

    /// Whether the device must not be served until it is reset.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.halted.load(Relaxed) & BROKEN != 0
    }

    /// Whether it is broken or paused.
    #[inline]
    pub(crate) fn is_halted(&self) -> bool {
        self.halted.load(Relaxed) != 0
    }

    /// Why it is paused, if it is.
    pub fn pause(&self) -> Option<Pause> {
        lock(&self.pause).clone()
    }

    /// Changes whether and why it is paused.
    pub(crate) fn change_pause(&self, change: impl FnOnce(&mut Option<Pause>)) {
        let mut pause = lock(&self.pause);
        change(&mut pause);
        match *pause {
            Some(_) => self.halted.fetch_or(PAUSED, Relaxed),
            None => self.halted.fetch_and(!PAUSED, Relaxed),
        };
    }

    #[cold]
    pub(crate) fn stall(&self, why: String) {
        self.change_pause(|pause| {
            pause.get_or_insert(Pause::Stalled(why));
            self.stalled.store(true, Relaxed);
        });
        ring_bell(&self.bell);
    }

    pub(crate) fn take_stall(&self) -> bool {
        self.stalled.swap(false, Relaxed)
    }

    /// Reports that what the device stands on has gone. Its front end is disconnected,
    /// so that it is opened afresh when the front end comes back.
    pub fn lose(&self, why: impl Into<Fault>) {
        self.raise(Trouble::Host(why.into()));
    }

    /// Stops the device. Of several broken rings, the first is reported.
    #[cold]
    pub(crate) fn raise(&self, trouble: Trouble) {
        let mut pending = lock(&self.trouble);
        if self.halted.fetch_or(BROKEN, Relaxed) & BROKEN == 0
            || !matches!(trouble, Trouble::Ring(..))
        {
            *pending = Some(trouble);
            ring_bell(&self.bell);
        }
    }

    pub(crate) fn take_trouble(&self) -> Option<Trouble> {
        lock(&self.trouble).take()
    }

    /// To be called only while no ring runs.
    pub(crate) fn mend(&self) {
        self.halted.fetch_and(!BROKEN, Relaxed);
    }
}
