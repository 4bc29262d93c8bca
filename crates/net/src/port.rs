//! A port: what may enter the switch through it, and where frames for it go.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use skvm_iocore::counters;
use skvm_vring::Reader;

use crate::frame::{ETHERTYPE_VLAN, Frame, Head, MAX_BODY_LEN, VLAN_MASK, is_tag};
use crate::outlet::Outlet;
use crate::receive::Receiver;

/// An Ethernet address.
pub type Mac = [u8; 6];

/// An address as a number, in the form of [`Head::source`].
pub(crate) fn number([a, b, c, d, e, f]: Mac) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}

/// Whether an address names a group: multicast or broadcast.
#[inline(always)]
pub(crate) fn is_group(address: u64) -> bool {
    address & 1 != 0
}

counters! {
    /// One port's counters, from its guest's side: `tx` is what the guest sent.
    Counters {
        /// Frames taken from the guest, dropped ones too.
        tx_packets,
        /// Their bytes.
        tx_bytes,
        /// Frames from a source address that is not the guest's.
        tx_dropped_spoofed,
        /// Frames for a VLAN that the port is not in.
        tx_dropped_vlan,
        /// Frames without a whole Ethernet header, or whose offload fields are wrong.
        tx_dropped_malformed,
        /// Frames over the port's MTU.
        tx_dropped_oversize,
        /// Frames that no port was there for.
        tx_dropped_no_route,
        /// Frames given to the guest.
        rx_packets,
        /// Their bytes.
        rx_bytes,
        /// Frames for which the guest had posted no buffer.
        rx_dropped_full,
        /// Frames that came while no receive queue ran.
        rx_dropped_down,
        /// Frames over the port's MTU, or too long for the guest's buffer.
        rx_dropped_oversize,
        /// Frames for another station, on a card's queue that is the guest's own.
        rx_dropped_foreign,
        /// Frames that we checksummed, since the guest takes no such offload.
        rx_software_checksums,
        /// Frames that we cut into segments, likewise.
        rx_software_segmentations,
    }
}

/// Why a frame does not leave the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Spoofed,
    Vlan,
    Malformed,
    Oversize,
    NoRoute,
}

impl Counters {
    #[cold]
    pub(crate) fn refuse(&self, why: Refusal) {
        match why {
            Refusal::Spoofed => &self.tx_dropped_spoofed,
            Refusal::Vlan => &self.tx_dropped_vlan,
            Refusal::Malformed => &self.tx_dropped_malformed,
            Refusal::Oversize => &self.tx_dropped_oversize,
            Refusal::NoRoute => &self.tx_dropped_no_route,
        }
        .add(1);
    }
}

/// What the operator has allowed a guest's port.
#[derive(Clone, Debug)]
pub struct PortOptions {
    /// The addresses that are its own.
    pub macs: Vec<Mac>,
    /// Whether it may send from those only.
    pub mac_filter: bool,
    /// The longest IP packet, either way.
    pub mtu: u16,
    /// The VLAN of its untagged frames; `None` for the switch's untagged network.
    pub vlan: Option<u16>,
    /// The VLANs that it sends and receives tagged.
    pub trunk: Vec<u16>,
    /// How many receive queues it has at most; from 1 to 64.
    pub queues: u16,
}

pub(crate) enum Sink {
    Guest(Receiver),
    Host(Outlet),
}

/// Which tags a port takes.
#[derive(Clone)]
pub(crate) enum Trunk {
    /// These VLANs, in rising order.
    Only(Vec<u16>),
    /// Every VLAN.
    All,
    /// Tags mean nothing to us, and pass as they are.
    Transparent,
}

/// A port of a switch: a guest's NIC, or a tap of the host's.
#[derive(Clone)]
pub struct Port {
    /// No other port has had it.
    pub(crate) id: usize,
    /// In rising order.
    pub(crate) macs: Vec<u64>,
    pub(crate) mac_filter: bool,
    pub(crate) mtu: usize,
    /// The VLAN of its untagged frames. VLAN 0 is the switch's untagged network.
    pub(crate) vlan: u16,
    pub(crate) trunk: Trunk,
    pub(crate) sink: Arc<Sink>,
    pub(crate) counters: Arc<Counters>,
}

fn new_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Port {
    /// A guest's port.
    pub fn guest(options: PortOptions) -> Self {
        let mut macs: Vec<u64> = options.macs.into_iter().map(number).collect();
        let mut trunk = options.trunk;
        macs.sort_unstable();
        trunk.sort_unstable();
        Self {
            id: new_id(),
            macs,
            mac_filter: options.mac_filter,
            mtu: options.mtu.into(),
            vlan: options.vlan.unwrap_or(0),
            trunk: Trunk::Only(trunk),
            sink: Sink::Guest(Receiver::new(options.queues.into())).into(),
            counters: Arc::default(),
        }
    }

    /// The port of a tap or a card, behind which any address and any VLAN may be.
    pub fn tap() -> Self {
        Self {
            id: new_id(),
            macs: Vec::new(),
            mac_filter: false,
            mtu: MAX_BODY_LEN,
            vlan: 0,
            trunk: Trunk::All,
            sink: Sink::Host(Outlet::default()).into(),
            counters: Arc::default(),
        }
    }

    /// The receive queues of a guest's port.
    pub(crate) fn receiver(&self) -> &Receiver {
        match &*self.sink {
            Sink::Guest(receiver) => receiver,
            Sink::Host(_) => unreachable!("a NIC is plugged into a guest's port"),
        }
    }

    /// Checks a frame's source and VLAN as it enters. A tag is taken off `body`, and `head` gets
    /// the type behind it. Returns the frame's [`tag`](Frame::tag).
    #[inline]
    pub(crate) fn admit(&self, head: &mut Head, body: &mut Reader<'_>) -> Result<u16, Refusal> {
        let source = head.source();
        if is_group(source) || self.mac_filter && self.macs.binary_search(&source).is_err() {
            return Err(Refusal::Spoofed);
        }
        let mut tag = 0;
        if head.ethertype() == ETHERTYPE_VLAN {
            tag = head.take_tag(body).ok_or(Refusal::Malformed)?;
        }
        match (&self.trunk, tag & VLAN_MASK) {
            (Trunk::Transparent, _) => Ok(tag),
            // Wherever the frame's own tag is taken off, a second would let it hop VLANs.
            _ if is_tag(head.ethertype()) => Err(Refusal::Vlan),
            (_, 0) => Ok(tag | self.vlan),
            (Trunk::Only(vlans), vlan) if vlans.binary_search(&vlan).is_err() => Err(Refusal::Vlan),
            _ => Ok(tag),
        }
    }

    /// Whether a frame that a card has chosen for it may reach it.
    #[inline]
    pub(crate) fn takes(&self, head: &Head) -> bool {
        let destination = head.destination();
        !self.mac_filter || is_group(destination) || self.macs.binary_search(&destination).is_ok()
    }

    /// Whether it is a guest's that takes no frames here: it is off or paused, has no driver, or
    /// runs on another host.
    #[inline]
    pub(crate) fn is_away(&self) -> bool {
        matches!(&*self.sink, Sink::Guest(receiver) if !receiver.is_running())
    }

    /// Whether frames of `vlan` may leave through it.
    #[inline]
    pub(crate) fn is_in(&self, vlan: u16) -> bool {
        match &self.trunk {
            Trunk::Only(vlans) => vlan == self.vlan || vlans.binary_search(&vlan).is_ok(),
            Trunk::All | Trunk::Transparent => true,
        }
    }

    /// Tells whether a frame leaves through it with a tag.
    #[inline(always)]
    pub(crate) fn tagging(&self) -> impl Fn(&Frame<'_>) -> bool + use<> {
        let (mask, untagged) = match self.trunk {
            Trunk::Transparent => (u16::MAX, 0),
            _ => (VLAN_MASK, self.vlan),
        };
        move |frame| frame.tag & mask != untagged
    }
}
