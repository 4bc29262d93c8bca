//! Checksums and TCP segmentation, for a receiver that takes neither. It works on our own copy.

use crate::frame::{
    ETHERTYPE_IPV4, ETHERTYPE_IPV6, Frame, IPV4_HEADER_LEN, IPV6_HEADER_LEN, PROTOCOL_TCP, is_tag,
};
use crate::offload::{Offload, Offloads, TCP_HEADER_LEN};
use crate::port::Counters;

/// The longest run of tags, IP and TCP headers that we segment behind.
const MAX_HEADERS_LEN: usize = 256;
const TCP_FIN: u8 = 0x01;
const TCP_PSH: u8 = 0x08;
const TCP_CWR: u8 = 0x80;

/// Copies the body of `frame` to `packet`, and [`finish`]es it there, for a receiver with `counters`.
pub(crate) fn finish_copy(
    frame: &Frame<'_>,
    packet: &mut Vec<u8>,
    counters: &Counters,
    send: impl FnMut(&[u8]) -> bool,
) -> Option<usize> {
    match frame.offload.segment_len {
        0 => counters.rx_software_checksums.add(1),
        _ => counters.rx_software_segmentations.add(1),
    }
    if packet.len() < frame.body.len() {
        packet.resize(frame.body.len(), 0);
    }
    let len = { frame.body }.read(packet);
    finish(
        &mut packet[..len],
        frame.head.ethertype(),
        &frame.offload,
        send,
    )
}

/// Does what `offload` left undone to `body`, which is all of a frame after its `ethertype`.
/// Each finished packet goes to `send`, until that returns false. Returns how many packets were
/// never offered, or `None` if the frame is not what its header said.
pub(crate) fn finish(
    body: &mut [u8],
    ethertype: u16,
    offload: &Offload,
    mut send: impl FnMut(&[u8]) -> bool,
) -> Option<usize> {
    if offload.segment_len != 0 {
        return segment(
            body,
            &Headers::find(body, ethertype, offload)?,
            offload.segment_len,
            send,
        );
    }
    if offload.needs.contains(Offloads::CHECKSUM) {
        let summed = &mut body[offload.checksum_start.into()..];
        // The field holds the sum of the pseudo-header. To UDP, zero would mean "no checksum".
        let checksum = match !fold(sum(summed)) {
            0 => 0xffff,
            checksum => checksum,
        };
        put(summed, offload.checksum_offset.into(), checksum);
    }
    send(body);
    Some(0)
}

/// Where the headers of a TCP packet are.
struct Headers {
    ipv4: bool,
    ip: usize,
    tcp: usize,
    end: usize,
}

impl Headers {
    fn find(body: &[u8], mut ethertype: u16, offload: &Offload) -> Option<Self> {
        let mut ip = 0;
        while is_tag(ethertype) && ip < MAX_HEADERS_LEN {
            ethertype = get(body.get(ip..ip + 4)?, 2);
            ip += 4;
        }
        let ipv4 = offload.needs.contains(Offloads::TSO4);
        let stated = offload
            .needs
            .contains(Offloads::CHECKSUM)
            .then_some(usize::from(offload.checksum_start));
        let tcp = if ipv4 {
            let header = body.get(ip..ip + IPV4_HEADER_LEN)?;
            let len = usize::from(header[0] & 0xf) * 4;
            let sound =
                ethertype == ETHERTYPE_IPV4 && len >= IPV4_HEADER_LEN && header[9] == PROTOCOL_TCP;
            (sound && stated.is_none_or(|start| start == ip + len)).then_some(ip + len)?
        } else {
            let header = body.get(ip..ip + IPV6_HEADER_LEN)?;
            let plain = (header[6] == PROTOCOL_TCP).then_some(ip + IPV6_HEADER_LEN);
            // Behind extension headers, only the sender's word says where TCP starts.
            let tcp = plain.or(stated)?;
            (ethertype == ETHERTYPE_IPV6 && tcp >= ip + IPV6_HEADER_LEN).then_some(tcp)?
        };
        let end = tcp + usize::from(body.get(tcp + 12)? >> 4) * 4;
        let sound = (tcp + TCP_HEADER_LEN..=body.len().min(MAX_HEADERS_LEN)).contains(&end);
        sound.then_some(Self { ipv4, ip, tcp, end })
    }
}

/// Cuts a TCP packet up where it lies: each segment's headers overwrite the end of the payload
/// that has just been sent.
fn segment(
    body: &mut [u8],
    at: &Headers,
    segment_len: u16,
    mut send: impl FnMut(&[u8]) -> bool,
) -> Option<usize> {
    let mut original = [0; MAX_HEADERS_LEN];
    let original = &mut original[..at.end];
    original.copy_from_slice(&body[..at.end]);
    let sequence = u32::from_be_bytes(original[at.tcp + 4..at.tcp + 8].try_into().ok()?);
    let step = usize::from(segment_len);
    let count = (body.len() - at.end).div_ceil(step).max(1);

    for number in 0..count {
        let done = number * step;
        let end = body.len().min(done + at.end + step);
        let packet = &mut body[done..end];
        packet[..at.end].copy_from_slice(original);
        let (ip, tcp) = packet[at.ip..].split_at_mut(at.tcp - at.ip);
        let ip_len = u16::try_from(ip.len() + tcp.len()).ok()?;
        let addresses = if at.ipv4 {
            put(ip, 2, ip_len);
            put(ip, 4, get(ip, 4).wrapping_add(u16::try_from(number).ok()?));
            put(ip, 10, 0);
            put(ip, 10, !fold(sum(ip)));
            sum(&ip[12..IPV4_HEADER_LEN])
        } else {
            put(ip, 4, ip_len - u16::try_from(IPV6_HEADER_LEN).ok()?);
            sum(&ip[8..IPV6_HEADER_LEN])
        };
        tcp[4..8].copy_from_slice(
            &sequence
                .wrapping_add(u32::try_from(done).ok()?)
                .to_be_bytes(),
        );
        if number > 0 {
            tcp[13] &= !TCP_CWR;
        }
        if number + 1 < count {
            tcp[13] &= !(TCP_FIN | TCP_PSH);
        }
        put(tcp, 16, 0);
        let [high, low] = u16::try_from(tcp.len()).ok()?.to_be_bytes();
        put(
            tcp,
            16,
            !fold(addresses + sum(&[0, PROTOCOL_TCP, high, low]) + sum(tcp)),
        );
        if !send(packet) {
            return Some(count - number - 1);
        }
    }
    Some(0)
}

fn get(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn put(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// The Internet checksum's sum, not yet folded. It may be taken in any byte order and word size
/// (RFC 1071, section 2); this form is one that the compiler turns into vector instructions.
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let value = |word: &[u8; 4]| u64::from(u32::from_le_bytes(*word));
    words.iter().map(value).sum::<u64>() + value(&last)
}

fn fold(mut sum: u64) -> u16 {
    loop {
        match u16::try_from(sum) {
            Ok(folded) => return folded.swap_bytes(),
            Err(_) => sum = (sum & 0xffff) + (sum >> 16),
        }
    }
}
