//! Checksums and TCP segmentation, the slow and plain way.

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn set(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

pub(super) fn is_tag(ethertype: u16) -> bool {
    [0x8100, 0x88a8, 0x9100].contains(&ethertype)
}

/// RFC 1071.
fn checksum(bytes: &[u8]) -> u16 {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let last = odd.first().map_or(0, |&byte| u32::from(byte) << 8);
    let add = |sum: u32, pair: &[u8; 2]| sum.wrapping_add(u16::from_be_bytes(*pair).into());
    let sum = pairs.iter().fold(last, add);
    let sum = (sum >> 16) + (sum & 0xffff);
    !u16::try_from((sum >> 16) + (sum & 0xffff)).unwrap()
}

/// `body` with the checksum of all from `start` on stored `offset` after that (5.1.6.2).
pub(super) fn with_checksum(body: &[u8], start: usize, offset: usize) -> Vec<u8> {
    let (mut body, sum) = (body.to_vec(), checksum(&body[start..]));
    set(
        &mut body,
        start + offset,
        if sum == 0 { 0xffff } else { sum },
    );
    body
}

/// Where the IP header, the TCP header and the payload start, if this is TCP at all.
fn headers(
    body: &[u8],
    mut ethertype: u16,
    ipv4: bool,
    start: Option<usize>,
) -> Option<[usize; 3]> {
    let mut ip = 0;
    while is_tag(ethertype) {
        (ethertype, ip) = (word(body, ip + 2)?, ip + 4);
    }
    let tcp = match (ethertype, ipv4) {
        (0x0800, true) if *body.get(ip + 9)? == 6 => Some(ip + 4 * usize::from(body[ip] & 15))
            .filter(|&tcp| tcp >= ip + 20 && start.unwrap_or(tcp) == tcp)?,
        (0x86dd, false) if *body.get(ip + 6)? == 6 => ip + 40,
        (0x86dd, false) => start.filter(|&tcp| tcp >= ip + 40)?,
        _ => return None,
    };
    let payload = tcp + 4 * usize::from(body.get(tcp + 12)? >> 4);
    (payload >= tcp + 20 && payload <= body.len().min(256)).then_some([ip, tcp, payload])
}

/// The segments that `body` stands for; none if it is not what its header says.
pub(super) fn segments(
    body: &[u8],
    ethertype: u16,
    ipv4: bool,
    start: Option<usize>,
    size: usize,
) -> Option<Vec<Vec<u8>>> {
    let [ip, tcp, payload] = headers(body, ethertype, ipv4, start)?;
    let (headers, payload) = body.split_at(payload);
    let mut parts: Vec<_> = payload.chunks(size).collect();
    parts.resize(parts.len().max(1), &[]);
    let mut segments = Vec::new();
    for (number, part) in (0_u16..).zip(&parts) {
        let mut packet = [headers, *part].concat();
        let ip_len = u16::try_from(packet.len() - ip).ok()?;
        let addresses = if ipv4 {
            set(&mut packet, ip + 2, ip_len);
            set(
                &mut packet,
                ip + 4,
                word(headers, ip + 4)?.wrapping_add(number),
            );
            set(&mut packet, ip + 10, 0);
            let sum = checksum(&packet[ip..tcp]);
            set(&mut packet, ip + 10, sum);
            &headers[ip + 12..ip + 20]
        } else {
            set(&mut packet, ip + 4, ip_len - 40);
            &headers[ip + 8..ip + 40]
        };
        let sequence = u32::from_be_bytes(*headers[tcp + 4..].first_chunk()?);
        let sequence = sequence.wrapping_add(u32::from(number) * u32::try_from(size).ok()?);
        packet[tcp + 4..tcp + 8].copy_from_slice(&sequence.to_be_bytes());
        // CWR is for the first alone; FIN and PSH are for the last.
        packet[tcp + 13] &= if number == 0 { 0xff } else { !0x80 };
        packet[tcp + 13] &= if usize::from(number) + 1 == parts.len() {
            0xff
        } else {
            !0x09
        };
        set(&mut packet, tcp + 16, 0);
        let len = u16::try_from(packet.len() - tcp).ok()?.to_be_bytes();
        let sum = checksum(&[addresses, &[0, 6], &len, &packet[tcp..]].concat());
        set(&mut packet, tcp + 16, sum);
        segments.push(packet);
    }
    Some(segments)
}
