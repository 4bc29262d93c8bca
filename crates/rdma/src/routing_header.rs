//! The 40 bytes before a datagram, as RoCE v2 has them (annex A17.4.5.2 of the InfiniBand specification).

use crate::request::{Marking, Request};

pub(crate) const LEN: u32 = 40;
const UDP: u8 = 17;
/// The UDP header, two transport headers and the checksum.
const OVERHEAD: u32 = 8 + 12 + 8 + 4;
const DONT_FRAGMENT: u8 = 0x40;

/// A receiver finds the way back from this.
pub(crate) fn of(request: &Request, marking: Marking) -> [u8; LEN as usize] {
    let (from, to, mut header) = (request.from.gid, request.to.gid, [0; LEN as usize]);
    let udp_len = OVERHEAD + request.total.next_multiple_of(4);
    let half = |value: u32| u16::try_from(value).unwrap_or(u16::MAX).to_be_bytes();
    if let Some((from, to)) = from.to_ipv4_mapped().zip(to.to_ipv4_mapped()) {
        let ([high, low], ip) = (half(20 + udp_len), &mut header[20..]);
        let (class, hops) = (marking.traffic_class, marking.hop_limit);
        ip[..10].copy_from_slice(&[0x45, class, high, low, 0, 0, DONT_FRAGMENT, 0, hops, UDP]);
        ip[12..].copy_from_slice([from.octets(), to.octets()].as_flattened());
        let words = ip
            .chunks(2)
            .map(|it| u32::from(it[0]) << 8 | u32::from(it[1]));
        let sum = words.fold(0, |sum, word| (sum + word) % 0xffff);
        ip[10..12].copy_from_slice(&half((0xffff - sum) % 0xffff));
    } else {
        let first =
            6 << 28 | u32::from(marking.traffic_class) << 20 | marking.flow_label & 0xf_ffff;
        let [high, low] = half(udp_len);
        header[..4].copy_from_slice(&first.to_be_bytes());
        header[4..8].copy_from_slice(&[high, low, UDP, marking.hop_limit]);
        header[8..].copy_from_slice([from.octets(), to.octets()].as_flattened());
    }
    header
}
