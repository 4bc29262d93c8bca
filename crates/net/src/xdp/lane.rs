//! The lane that reads one queue of a card.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use skvm_iocore::{Lane, Progress, Work, lock};
use skvm_vring::Reader;
use skvm_xdp::Rx;

use super::Card;
use super::channel::{Channel, Inlet};
use super::loan::Loan;
use crate::batch::{Batch, Scratch};
use crate::delivery::Delivery;
use crate::flow::Origin;
use crate::frame::Head;
use crate::offload::Offloads;
use crate::plug::{Plug, View};
use crate::port::Port;

/// How long to keep offering frames to a driver that takes none. They then wait for the next.
const SEND_PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct XdpLane {
    card: Arc<Card>,
    index: usize,
    plug: Plug,
    /// The NIC whose own queue this is.
    guest: Option<Plug>,
    view: View,
    scratch: Scratch,
    /// Since when frames have been left unsent.
    stalled: Option<Instant>,
}

impl XdpLane {
    pub(super) fn new(card: Arc<Card>, index: usize, plug: Plug, guest: Option<Plug>) -> Self {
        let scratch = Scratch::of(Origin::unsorted(index));
        Self {
            card,
            index,
            plug,
            guest,
            view: View::default(),
            scratch,
            stalled: None,
        }
    }

    fn channel(&self) -> &Channel {
        &self.card.channels[self.index]
    }

    fn send_rest(&mut self) {
        let since = self.stalled.take().unwrap_or_else(Instant::now);
        if self.channel().send_rest(&self.plug.port().counters) {
            match since.elapsed() < SEND_PATIENCE {
                true => self.stalled = Some(since),
                false => self.channel().has_unsent.store(false, Relaxed),
            }
        }
    }
}

/// Gives a batch of the frames in our own chunks to the switch, or to the queue's `owner`.
fn copy(rx: &mut Rx, plug: &Plug, owner: Option<&Port>, scratch: &mut Scratch) -> Work {
    if rx.landed().len() == 0 {
        return Work::default();
    }
    let mut batch = Batch::new(plug, 0, Offloads::NONE, scratch);
    while let Some(frame) = rx.frames(batch.taken()).next().filter(|_| !batch.is_full()) {
        let is_foreign =
            |owner: &&Port| Head::read(&mut frame.into()).is_some_and(|head| !owner.takes(&head));
        if let Some(owner) = owner.filter(is_foreign) {
            owner.counters.rx_dropped_foreign.add(1);
            batch.pass_over();
            continue;
        }
        batch.add(frame.into());
        batch.add_run(rx.frames(batch.taken()).map(Reader::from));
    }
    let (work, taken) = (batch.deliver(), batch.taken());
    drop(batch);
    rx.recycle(taken);
    work
}

/// Runs `work` on the receive queue whose buffers are lent, if it still runs.
fn with_queue<T>(guest: Option<&Plug>, work: impl FnOnce(&mut Delivery<'_>) -> T) -> Option<T> {
    let port = guest?.port();
    port.receiver().serve(Loan::QUEUE, port, work)
}

impl Lane for XdpLane {
    fn poll(&mut self, _: Work) -> Progress {
        if self.channel().has_unsent.load(Relaxed) {
            self.send_rest();
        }
        let owner = self.guest.as_ref().map(|guest| {
            let (table, at) = self.view.of(guest);
            &*table.ports[at]
        });
        let work = match &mut *lock(&self.card.channels[self.index].inlet) {
            None => Work::default(),
            Some(Inlet { rx, loan: None }) => copy(rx, &self.plug, owner, &mut self.scratch),
            Some(Inlet {
                rx,
                loan: Some(loan),
            }) => {
                let turn = |delivery: &mut Delivery<'_>| {
                    let owner = owner.unwrap_or(delivery.port);
                    let work = loan.collect(rx, delivery, owner, &self.card.direct_frames);
                    loan.extend(rx, delivery.ring);
                    work
                };
                with_queue(self.guest.as_ref(), turn).unwrap_or_default()
            }
        };
        match work.operations {
            0 => Progress::Idle,
            _ => Progress::Worked(work),
        }
    }

    fn sources(&self) -> Vec<RawFd> {
        vec![self.channel().sources.as_raw_fd()]
    }

    fn has_unsignalled_work(&mut self) -> bool {
        self.channel().has_unsent.load(Relaxed)
    }

    /// Each frame signals. But with no buffer on loan no frame can land, so the guest must kick.
    fn arm(&mut self) -> bool {
        match &mut *lock(&self.channel().inlet) {
            Some(Inlet {
                rx,
                loan: Some(loan),
            }) => {
                // Fetching more moves past the place that a kick was asked for, so it must be asked again.
                let has_fetched = with_queue(self.guest.as_ref(), |delivery| {
                    let _ = delivery.ring.enable_kicks();
                    loan.extend(rx, delivery.ring)
                });
                rx.wake_driver();
                return has_fetched == Some(true);
            }
            Some(Inlet { rx, loan: None }) => rx.wake_driver(),
            None => {}
        }
        false
    }

    fn disarm(&mut self) {
        if self.channel().inspect(|inlet| inlet.loan.is_some()) == Some(true) {
            with_queue(self.guest.as_ref(), |delivery| {
                delivery.ring.queue.disable_kicks()
            });
        }
    }
}
