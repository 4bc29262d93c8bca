//! Where frames for the host leave, and what can be said of that path.

use std::sync::{Arc, Mutex, Weak};

use skvm_iocore::lock;

use crate::choice::Choice;
use crate::flow::{self, Origin};
use crate::plug::Plug;
use crate::port::{Counters, Port, Sink, Trunk};

/// The means by which frames come from the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathKind {
    /// A tap or macvtap.
    Tap,
    /// AF_XDP, into memory of our own.
    Xdp,
    /// AF_XDP, into the guest's buffers.
    ZeroCopy,
}

/// How a port is joined to the host at this moment. Its counts start when it is opened.
#[derive(Clone, Debug)]
pub struct Path {
    /// By what means.
    pub kind: PathKind,
    /// How many of the host device's queues are open.
    pub queues: usize,
    /// Frames that the kernel put where the guest reads them.
    pub direct_frames: u64,
    /// Why zero-copy receive was asked for and is not in use.
    pub fallback: Option<String>,
    /// With AF_XDP, whether the card itself writes the frames, as the kernel reports it.
    pub kernel_zero_copy: Option<bool>,
    /// With AF_XDP, frames that the kernel dropped, as too long or for lack of a buffer.
    pub kernel_drops: Option<u64>,
}

/// Frames on their way out, with what a sink needs to send and count them.
pub(crate) struct Outgoing<'b, 'a> {
    /// The port that they leave by.
    pub(crate) port: &'b Port,
    pub(crate) sender: &'b Counters,
    pub(crate) frames: Choice<'b, 'a>,
}

/// An open device of the host's.
pub(crate) trait HostDevice: Send + Sync {
    /// How many queues it has; from 1 to 64.
    fn queues(&self) -> usize;

    /// Sends frames on one of them. `packet` is working memory.
    fn send(&self, queue: usize, outgoing: Outgoing<'_, '_>, packet: &mut Vec<u8>);

    fn path(&self) -> Path;
}

/// Leads to a device of the host's, for as long as its lanes have it open.
#[derive(Default)]
pub(crate) struct Outlet(Mutex<Option<Weak<dyn HostDevice>>>);

impl Outlet {
    fn device(&self) -> Option<Arc<dyn HostDevice>> {
        lock(&self.0).as_ref()?.upgrade()
    }

    /// Delivers `frames` to `port`, whose sink this is.
    #[inline(never)]
    pub(crate) fn deliver(
        &self,
        port: &Port,
        sender: &Counters,
        frames: Choice<'_, '_>,
        packet: &mut Vec<u8>,
        origin: Origin,
    ) {
        let Some(device) = self.device() else {
            return port.counters.rx_dropped_down.add(frames.len() as u64);
        };
        let mut send = |queue, frames| {
            let outgoing = Outgoing {
                port,
                sender,
                frames,
            };
            device.send(queue, outgoing, packet);
        };
        let queues = device.queues();
        if queues == 1 || matches!(port.trunk, Trunk::Transparent) {
            // A tap answers a flow on the queue that sent it, and so on the guest's same pair.
            send(origin.queue % queues, frames);
        } else {
            let all = u64::MAX >> (64 - queues);
            for (queue, frames) in frames.classes(|frame| flow::choose(frame, all)) {
                send(queue, frames);
            }
        }
    }
}

impl Plug {
    /// Sends the frames for this [`Port::tap`] to `device`, until that is dropped.
    pub(crate) fn lead_to(&self, device: &Arc<impl HostDevice + 'static>) {
        if let Sink::Host(outlet) = &*self.port().sink {
            *lock(&outlet.0) = Some(Arc::downgrade(device) as _);
        }
    }

    /// How this [`Port::tap`] is joined to the host, if it is.
    pub fn path(&self) -> Option<Path> {
        match &*self.port().sink {
            Sink::Host(outlet) => Some(outlet.device()?.path()),
            Sink::Guest(_) => None,
        }
    }
}
