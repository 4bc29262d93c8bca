//! Makes packets that are nearly right: a virtio-net header, and a frame that fits it.

use skvm_net::Mac;

use crate::input::Input;
use crate::ram::noise;

/// The addresses of the guests, and then two that no config names.
pub(crate) const MACS: [Mac; 4] = [
    [2, 0, 0, 0, 0, 1],
    [2, 0, 0, 0, 0, 2],
    [2, 0, 0, 0, 0, 3],
    [2, 0, 0, 0, 0, 4],
];
pub(super) const VLANS: [u16; 3] = [10, 20, 4094];

/// A packet from `source`, with a header of `header_len` bytes.
pub(crate) fn choose(input: &mut Input<'_>, source: Mac, header_len: usize) -> Vec<u8> {
    let [first, second, third, fourth] = MACS;
    let (broadcast, link_local) = ([0xff; 6], [1, 0x80, 0xc2, 0, 0, 2]);
    let destination = input.pick(&[second, first, broadcast, third, fourth, link_local]);
    let source = if input.rarely() {
        input.pick(&MACS)
    } else {
        source
    };
    let mut frame = [destination, source].concat();
    for _ in 0..input.pick(&[0, 0, 0, 0, 1, 1, 1, 2]) {
        let kind: u16 = input.pick(&[0x8100, 0x8100, 0x88a8, 0x9100]);
        let tag = input.pick(&[VLANS[0], VLANS[1], VLANS[2], 0, 0xe000, 0xa000 | VLANS[0]]);
        frame.extend([kind, tag].map(u16::to_be_bytes).as_flattened());
    }

    let (family, is_tcp) = (input.below(3), input.below(4) != 3);
    let (protocol, words) = (if is_tcp { 6 } else { 17 }, input.pick(&[0_u8, 1, 10]));
    let options = usize::from(words);
    match family {
        0 => frame.extend([0x88, 0xb5]),
        1 => {
            frame.extend([
                8,
                0,
                0x45 + words,
                0,
                0,
                0,
                0xff,
                0xfe,
                0x40,
                0,
                64,
                protocol,
            ]);
            frame.extend(noise(input.u8(), 10 + 4 * options));
        }
        _ => {
            let next = if options == 0 { protocol } else { 60 };
            frame.extend([0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, next, 64]);
            frame.extend(noise(input.u8(), 32 + 16 * options));
        }
    }
    let transport = frame.len();
    let words = input.pick(&[5_u8, 8, 15]);
    frame.extend([
        0,
        1,
        0,
        2,
        0xff,
        0xff,
        0xff,
        0xf0,
        0,
        0,
        0,
        0,
        words << 4,
        input.u8(),
    ]);
    let payload = match input.below(16) {
        0..8 => input.below(256),
        8..14 => 1400 + input.below(128),
        14 => input.u16().into(),
        _ => 65_400 + input.below(256),
    };
    frame.extend_from_slice(noise(input.u8(), 4 * usize::from(words) - 14 + payload));

    let gso = if family == 2 { 4 } else { 1 };
    let asks: [[u8; 2]; _] = [[0, 0], [1, 0], [1, gso], [1, gso | 0x80], [2, 0], [2, gso]];
    let mut packet = input.pick(&asks).to_vec();
    let segment_len = input.pick(&[1400, 536, 48, 1]);
    for word in [
        transport + 20,
        segment_len,
        transport,
        if is_tcp { 16 } else { 6 },
    ] {
        packet.extend(&input.mostly(word as u64).to_le_bytes()[..2]);
    }
    packet.resize(header_len, 0);
    packet.append(&mut frame);
    for _ in 0..input.pick(&[0, 0, 0, 1, 2, 4]) {
        let at = input.below(packet.len().min(256));
        packet[at] = input.u8();
    }
    if input.rarely() {
        packet.truncate(input.u8().into());
    }
    packet
}
