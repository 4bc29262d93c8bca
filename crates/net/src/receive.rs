//! A guest's receive queues, which senders fill on their own threads.
//!
//! A frame for which there is no buffer is dropped, and counted on the receiver's port.
//! So a sender never waits for a receiver, and a receive queue never needs a kick.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use skvm_iocore::{Ring, lock};

use crate::choice::Choice;
use crate::delivery::Delivery;
use crate::flow::{self, Origin};
use crate::port::{Counters, Port};

/// On a cache line of its own, since different cores may fill different queues.
#[repr(align(64))]
#[derive(Default)]
struct Slot(Mutex<Option<Ring>>);

/// A guest's receive queues.
pub(crate) struct Receiver {
    slots: Box<[Slot]>,
    /// One bit for each queue that runs.
    running: AtomicU64,
}

impl Receiver {
    pub(crate) fn new(queues: usize) -> Self {
        Self {
            slots: (0..queues).map(|_| Slot::default()).collect(),
            running: AtomicU64::new(0),
        }
    }

    pub(crate) fn queues(&self) -> usize {
        self.slots.len()
    }

    /// Whether any queue runs.
    #[inline(always)]
    pub(crate) fn is_running(&self) -> bool {
        self.running.load(Relaxed) != 0
    }

    pub(crate) fn start(&self, queue: usize, mut ring: Ring) {
        ring.queue.disable_kicks();
        *lock(&self.slots[queue].0) = Some(ring);
        self.running.fetch_or(1 << queue, Relaxed);
    }

    pub(crate) fn visit(&self, queue: usize, visitor: &mut dyn FnMut(&mut Ring)) {
        lock(&self.slots[queue].0).as_mut().map(visitor);
    }

    pub(crate) fn stop(&self, queue: usize) -> Option<Ring> {
        self.running.fetch_and(!(1 << queue), Relaxed);
        lock(&self.slots[queue].0).take()
    }

    /// One bit for each queue that runs.
    #[inline(always)]
    pub(crate) fn running(&self) -> u64 {
        self.running.load(Relaxed)
    }

    /// Delivers `frames` to `port`, whose sink this is.
    #[inline]
    pub(crate) fn deliver(
        &self,
        port: &Port,
        sender: &Counters,
        frames: Choice<'_, '_>,
        packet: &mut Vec<u8>,
        origin: Origin,
    ) {
        let running = self.running();
        let mut fill = |queue, frames| self.fill(queue, port, sender, frames, packet);
        if running.count_ones() <= 1 {
            // With none running, queue 0 is as good as any to find stopped.
            fill(running.trailing_zeros() as usize % 64, frames);
        } else if let Some(queue) = origin.follow(running) {
            fill(queue, frames);
        } else {
            for (queue, frames) in frames.classes(|frame| flow::choose(frame, running)) {
                fill(queue, frames);
            }
        }
    }

    fn fill(
        &self,
        queue: usize,
        port: &Port,
        sender: &Counters,
        frames: Choice<'_, '_>,
        packet: &mut Vec<u8>,
    ) {
        let served = self.serve(queue, port, |delivery| {
            delivery.put_all(frames, sender, packet)
        });
        if served.is_none() {
            port.counters.rx_dropped_down.add(frames.len() as u64);
        }
    }

    /// Lets `work` deliver a batch into `queue` of `port`, and publishes it. `None` if the queue
    /// does not run.
    #[inline(always)]
    pub(crate) fn serve<T>(
        &self,
        queue: usize,
        port: &Port,
        work: impl FnOnce(&mut Delivery<'_>) -> T,
    ) -> Option<T> {
        let mut slot = lock(&self.slots[queue].0);
        let ring = slot.as_mut().filter(|ring| !ring.is_broken())?;
        let mut delivery = Delivery::new(ring, port);
        let outcome = work(&mut delivery);
        // Counted first: a guest that has seen a frame must find it in the counters.
        delivery.close();
        let call = ring.publish();
        drop(slot);
        if let Some(call) = call {
            call.signal();
        }
        Some(outcome)
    }
}
