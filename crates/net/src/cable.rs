//! What joins a NIC to the host, past any switch, for the length of one connection.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use skvm_iocore::{Lane, Vitals};

use crate::plug::Plug;
use crate::tap::tap_lanes;
use crate::xdp::{Keeper, OwnQueue};

/// A NIC's own way to the host. The default is none, as for a NIC on a switch.
#[derive(Default)]
pub struct Cable {
    pub(crate) lanes: Vec<Box<dyn Lane>>,
    keeper: Option<Keeper>,
}

impl Cable {
    /// A tap's `queues`, as [`tap_lanes`] takes them, on the `far_end` of the wire of `guest`.
    pub fn tap(queues: Vec<OwnedFd>, far_end: &Plug, guest: &Plug, vitals: &Arc<Vitals>) -> Self {
        Self {
            lanes: tap_lanes(queues, far_end, Some(guest), vitals),
            keeper: None,
        }
    }

    /// The same with a queue of a card. If that vanishes, `vitals` is told.
    pub fn xdp(
        queue: OwnQueue,
        far_end: &Plug,
        guest: &Plug,
        vitals: &Arc<Vitals>,
    ) -> io::Result<Self> {
        let (keeper, lane) = Keeper::start(queue, far_end, guest, vitals)?;
        Ok(Self {
            lanes: vec![lane],
            keeper: Some(keeper),
        })
    }

    /// Runs `change` on the guest's receive queues while the kernel has none of their buffers.
    pub(crate) fn without_loan<T>(&self, change: impl FnOnce() -> T) -> T {
        match &self.keeper {
            Some(keeper) => keeper.without_loan(change),
            None => change(),
        }
    }
}
