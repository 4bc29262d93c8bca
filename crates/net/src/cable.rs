//! What joins a NIC to the host, past any switch, for the length of one connection.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use skvm_iocore::{Lane, Vitals};

use crate::switch::Plug;
use crate::tap::tap_lanes;

/// A NIC's own way to the host. The default is none, as for a NIC on a switch.
#[derive(Default)]
pub struct Cable {
    pub(crate) lanes: Vec<Box<dyn Lane>>,
}

impl Cable {
    /// A tap's `queues`, as [`tap_lanes`] takes them, on the `far_end` of the wire of `guest`.
    pub fn tap(queues: Vec<OwnedFd>, far_end: &Plug, guest: &Plug, vitals: &Arc<Vitals>) -> Self {
        Self {
            lanes: tap_lanes(queues, far_end, Some(guest), vitals),
        }
    }
}
