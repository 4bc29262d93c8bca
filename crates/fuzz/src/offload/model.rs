//! What a switch must make of a packet: who gets it, and in what form.

use skvm_net::{Mac, PortOptions};
use skvm_vring::has_feature;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_GUEST_ECN, VIRTIO_NET_F_GUEST_TSO4,
    VIRTIO_NET_F_GUEST_TSO6, VIRTIO_NET_F_HOST_ECN, VIRTIO_NET_F_HOST_TSO4, VIRTIO_NET_F_HOST_TSO6,
};

use super::finish::{is_tag, segments, with_checksum};

/// The features for checksums, both kinds of segmentation, and ECN.
pub(super) const SENDS: [u32; 4] = [
    VIRTIO_NET_F_CSUM,
    VIRTIO_NET_F_HOST_TSO4,
    VIRTIO_NET_F_HOST_TSO6,
    VIRTIO_NET_F_HOST_ECN,
];
pub(super) const TAKES: [u32; 4] = [
    VIRTIO_NET_F_GUEST_CSUM,
    VIRTIO_NET_F_GUEST_TSO4,
    VIRTIO_NET_F_GUEST_TSO6,
    VIRTIO_NET_F_GUEST_ECN,
];
const MAX_BODY_LEN: usize = 65_535 + 40;

/// A port. The host's has no options, and every feature.
pub(super) struct Port {
    pub(super) options: Option<PortOptions>,
    pub(super) features: u64,
    pub(super) header_len: usize,
    /// Whether it is one end of a wire, on which tags mean nothing.
    pub(super) is_wired: bool,
}

/// A packet as a receiver gets it, but for the header's hint and count of buffers, which are 0.
#[derive(PartialEq)]
pub(super) struct Packet {
    pub(super) header: [u8; 10],
    pub(super) frame: Vec<u8>,
}

/// A frame that its port has let in.
pub(super) struct Frame<'a> {
    addresses: &'a [u8],
    tag: u16,
    ethertype: u16,
    body: &'a [u8],
    /// The start and the offset of a checksum that is left to do.
    checksum: Option<(usize, usize)>,
    is_verified: bool,
    gso: u8,
    segment_len: usize,
}

impl Frame<'_> {
    fn is_within(&self, features: u64, bits: [u32; 4]) -> bool {
        let [ipv4, ipv6] = [1, 4].map(|kind| self.gso & 0x7f == kind);
        let any = self.checksum.is_some() || self.gso != 0;
        let mut needs = [any, ipv4, ipv6, self.gso >= 0x80].into_iter().zip(bits);
        needs.all(|(is_needed, bit)| !is_needed || has_feature(features, bit))
    }

    /// The MTU that it needs, at the least.
    fn packet_len(&self) -> usize {
        let headers = self.checksum.map_or(0, |(start, _)| start) + 20;
        match self.gso {
            0 => self.body.len(),
            _ => self.body.len().min(headers + self.segment_len),
        }
    }

    fn destination(&self) -> Mac {
        *self.addresses.first_chunk().unwrap()
    }
}

impl Port {
    fn mtu(&self) -> usize {
        self.options
            .as_ref()
            .map_or(MAX_BODY_LEN, |it| it.mtu.into())
    }

    fn vlan(&self) -> u16 {
        self.options.as_ref().and_then(|it| it.vlan).unwrap_or(0)
    }

    fn is_trunk_of(&self, vlan: u16) -> bool {
        self.options
            .as_ref()
            .is_none_or(|it| it.trunk.contains(&vlan))
    }

    fn is_in(&self, frame: &Frame<'_>) -> bool {
        self.vlan() == frame.tag & 0xfff || self.is_trunk_of(frame.tag & 0xfff)
    }

    fn owns(&self, mac: &[u8]) -> bool {
        self.options.as_ref().is_some_and(|it| it.macs[0] == mac)
    }

    fn filters(&self) -> bool {
        self.options.as_ref().is_some_and(|it| it.mac_filter)
    }

    /// `None` if the packet must be dropped.
    pub(super) fn admit<'a>(&self, packet: &'a [u8]) -> Option<Frame<'a>> {
        let (header, whole) = packet.split_at_checked(self.header_len)?;
        let word = |at: usize| Some(u16::from_be_bytes(*whole.get(at..)?.first_chunk()?));
        let (mut tag, link_len) = match word(12)? {
            0x8100 => (word(14)?, 18),
            _ => (0, 14),
        };
        let (ethertype, source) = (word(link_len - 2)?, &whole[6..12]);
        if source[0] & 1 != 0 || self.filters() && !self.owns(source) {
            return None;
        }
        match tag & 0xfff {
            _ if self.is_wired => {}
            _ if is_tag(ethertype) => return None,
            0 => tag |= self.vlan(),
            vlan => self.is_trunk_of(vlan).then_some(())?,
        }

        // The header of a driver without offloads means nothing.
        let header = if has_feature(self.features, SENDS[0]) {
            header
        } else {
            &[0; 10]
        };
        let field = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let (body, is_host) = (&whole[link_len..], self.options.is_none());
        let mut frame = Frame {
            addresses: &whole[..12],
            tag,
            ethertype,
            body,
            checksum: None,
            is_verified: is_host && header[0] & 3 == 2,
            gso: header[1],
            segment_len: field(4),
        };
        if header[0] & 1 != 0 {
            (field(6) + field(8) + 2 <= whole.len() && field(6) + 4 <= 0xffff).then_some(())?;
            frame.checksum = Some((field(6).checked_sub(link_len)?, field(8)));
        }
        let is_sound = frame.gso == 0
            || [1, 4].contains(&(frame.gso & 0x7f))
                && (is_host || frame.checksum.is_some())
                && body.len().max(1) <= 2048 * frame.segment_len;
        let fits = frame.packet_len() <= self.mtu() && body.len() <= MAX_BODY_LEN;
        (is_sound && fits && frame.is_within(self.features, SENDS)).then_some(frame)
    }

    /// The packets that `frame` becomes for this port.
    pub(super) fn deliver(&self, frame: &Frame<'_>) -> Vec<Packet> {
        let mut link = frame.addresses.to_vec();
        if if self.is_wired {
            frame.tag != 0
        } else {
            frame.tag & 0xfff != self.vlan()
        } {
            link.extend([0x8100, frame.tag].map(u16::to_be_bytes).as_flattened());
        }
        link.extend(frame.ethertype.to_be_bytes());
        let (mut header, start) = ([0; 10], frame.checksum.map(|(start, _)| start));
        let bodies = if frame.packet_len() > self.mtu() {
            Vec::new()
        } else if frame.is_within(self.features, TAKES) {
            let mut put = |at: usize, value: usize| {
                header[at..at + 2].copy_from_slice(&u16::try_from(value).unwrap().to_le_bytes());
            };
            put(4, if frame.gso == 0 { 0 } else { frame.segment_len });
            if let Some((start, offset)) = frame.checksum {
                put(6, link.len() + start);
                put(8, offset);
            }
            let is_verified = frame.is_verified && has_feature(self.features, TAKES[0]);
            header[0] = u8::from(start.is_some()) | u8::from(is_verified) << 1;
            header[1] = frame.gso;
            vec![frame.body.to_vec()]
        } else {
            let (body, ipv4) = (frame.body, frame.gso & 0x7f == 1);
            let mut bodies = match frame.checksum.filter(|_| frame.gso == 0) {
                Some((start, offset)) => vec![with_checksum(body, start, offset)],
                None => segments(body, frame.ethertype, ipv4, start, frame.segment_len)
                    .unwrap_or_default(),
            };
            bodies.retain(|body| body.len() <= self.mtu());
            bodies
        };
        let packet = |body: Vec<u8>| Packet {
            header,
            frame: [&link[..], &body].concat(),
        };
        bodies.into_iter().map(packet).collect()
    }
}

/// Whether a port gets a frame.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Never,
    /// That depends on what the switch has learned.
    Perhaps,
    Always,
}

pub(super) fn reach(ports: &[Port], from: usize, to: usize, frame: &Frame<'_>) -> Reach {
    let (port, destination) = (&ports[to], frame.destination());
    let is_owner = |port: &Port| port.owns(&destination) && port.is_in(frame);
    match destination {
        _ if to == from => Reach::Never,
        _ if port.is_wired => Reach::Always,
        _ if !port.is_in(frame) => Reach::Never,
        [1, 0x80, 0xc2, 0, 0, 0..=15] => Reach::Never,
        _ if destination[0] & 1 != 0 || is_owner(port) => Reach::Always,
        _ if port.filters() || ports.iter().any(is_owner) => Reach::Never,
        _ => Reach::Perhaps,
    }
}
