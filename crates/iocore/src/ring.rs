//! A running virtqueue, with its kick, its call and its device's health.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use skvm_vring::{HeldChain, Queue};

use crate::call::Call;
use crate::device::Fault;
use crate::vitals::{Trouble, Vitals};

/// What a device is given when one of its virtqueues starts.
pub struct Ring {
    /// The virtqueue.
    pub queue: Queue,
    pub(crate) index: usize,
    pub(crate) kick: Arc<OwnedFd>,
    pub(crate) call: Arc<Call>,
    pub(crate) vitals: Arc<Vitals>,
}

impl Ring {
    /// Its number among the device's virtqueues.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The eventfd that the guest kicks.
    pub fn kick(&self) -> RawFd {
        self.kick.as_raw_fd()
    }

    /// The same, for a device that keeps the ring and watches for kicks itself.
    pub fn kick_source(&self) -> BorrowedFd<'_> {
        self.kick.as_fd()
    }

    /// [`Queue::fetch`], but a broken ring stops the device, and a stopped device yields nothing.
    #[inline]
    pub fn fetch(&mut self, want: usize) -> usize {
        if self.vitals.is_halted() {
            return 0;
        }
        self.queue.fetch(want).unwrap_or_else(|error| {
            self.fail(error);
            0
        })
    }

    /// Stops the device until the guest resets it, because of what the guest put in this ring.
    #[cold]
    pub fn fail(&self, why: impl Into<Fault>) {
        self.vitals.raise(Trouble::Ring(self.index, why.into()));
    }

    /// Pauses the device, because `held` cannot be served now. That request is offered again when
    /// the device is resumed.
    #[cold]
    pub fn suspend(&mut self, held: &mut HeldChain, why: impl Into<Fault>) {
        self.queue.abandon(held);
        self.vitals.stall(why.into().to_string());
    }

    /// Whether the device has been stopped.
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.vitals.is_broken()
    }

    /// [`Queue::enable_kicks`], but a stopped device never has work.
    pub fn enable_kicks(&mut self) -> bool {
        !self.vitals.is_halted() && self.queue.enable_kicks()
    }

    /// Publishes the batch, and interrupts the guest once if it wants that.
    #[inline]
    pub fn finish_batch(&mut self) {
        if let Some(call) = self.publish() {
            call.signal();
        }
    }

    /// Publishes the batch, and returns the interrupt that is due, for a caller that has
    /// a lock to release first.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> Option<Arc<Call>> {
        self.queue.publish();
        self.queue.needs_call().then(|| self.call.clone())
    }
}
