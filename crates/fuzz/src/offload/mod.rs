//! The fuzzer `offload`: any virtio-net header and frame, from a guest or a tap, through the switch
//! and the software offloads.
//!
//! Each packet that comes out must be one that the model expects at that port, byte for byte and
//! in order. One may be missing only for want of a buffer, and must then have been counted.

mod finish;
mod model;
mod network;
mod packet;
mod receive;

use std::cell::RefCell;

use skvm_iocore::{Progress, Work};
use skvm_net::Counters;

use self::model::{Packet, Reach};
pub(crate) use self::network::NIC;
use self::network::{Network, Station};
pub(crate) use self::packet::{MACS, choose as packet};
use crate::guest::Guest;
use crate::input::Input;

const MAX_BATCHES: usize = 12;
/// A batch takes no more packets after so many bytes, so that the tap's socket never fills.
const BATCH_BYTES: usize = 64 << 10;

pub(crate) fn run(input: &mut Input<'_>) {
    thread_local!(static GUEST: RefCell<Guest> = RefCell::new(Guest::new()));
    GUEST.with_borrow_mut(|guest| {
        guest.reset();
        let mut network = Network::choose(guest, input);
        for _ in 0..MAX_BATCHES {
            if input.is_empty() {
                break;
            }
            batch(&mut network, guest, input);
        }
    });
}

fn batch(network: &mut Network, guest: &mut Guest, input: &mut Input<'_>) {
    let from = input.below(network.ports.len());
    let (count, len): (usize, usize) = (
        input.pick(&[4, 0, 1, 48]),
        input.pick(&[1536, 12, 100, 4096, 66_000]),
    );
    let framing = input.bytes(3);
    for (at, station) in network.stations.iter_mut().enumerate() {
        if let (Station::Guest(_, queues), true) = (station, at != from) {
            let count = count.min(72_000 / len);
            queues
                .iter_mut()
                .for_each(|it| it.post(guest, count, len, framing));
        }
    }
    let sent = send(network, from, guest, input);

    let counters: Vec<_> = network.plugs.iter().map(|plug| plug.counters()).collect();
    let tally = |it: &Counters| {
        let dropped = it.rx_dropped_full.get() + it.rx_dropped_oversize.get();
        [it.rx_packets.get(), dropped]
    };
    let before: Vec<_> = counters.iter().map(|it| tally(it)).collect();
    let mut taken = 0;
    while let Progress::Worked(work) = network.lanes[from].poll(Work::UNLIMITED) {
        taken += work.operations;
    }
    assert_eq!(
        taken,
        sent.len() as u64,
        "the packets taken from the sender"
    );
    assert!(!guest.lender.vitals().is_broken());

    let ports = &network.ports;
    let frames: Vec<_> = sent.iter().filter_map(|it| ports[from].admit(it)).collect();
    for (to, (port, station)) in ports.iter().zip(&mut network.stations).enumerate() {
        let mut expected: Vec<(Packet, Reach)> = Vec::new();
        for frame in &frames {
            let reach = model::reach(ports, from, to, frame);
            if reach != Reach::Never {
                expected.extend(port.deliver(frame).into_iter().map(|it| (it, reach)));
            }
        }
        let longest = expected.iter().map(|(it, _)| it.frame.len()).max();
        let (mut lacks_room, mut received) = (false, Vec::new());
        match station {
            Station::Host(tap) => received.push(tap.take()),
            Station::Guest(transmit, queues) => {
                transmit.accept(&mut guest.ram);
                for queue in queues {
                    received.push(queue.take(&mut guest.ram, port.is_wired));
                    lacks_room |= queue.may_lack_room(longest.unwrap_or(0));
                }
            }
        }
        let [packets, dropped] = [0, 1].map(|at| tally(&counters[to])[at] - before[to][at]);
        assert_eq!(
            packets,
            received.iter().flatten().count() as u64,
            "rx_packets"
        );
        for queue in received {
            strike_off(&mut expected, queue, port.header_len);
        }
        let missing = expected.iter().filter(|it| it.1 == Reach::Always).count() as u64;
        assert!(
            missing == 0 || lacks_room,
            "port {to} misses {missing} packets"
        );
        assert!(
            missing <= dropped,
            "port {to} lost {missing} packets, and counted {dropped}"
        );
    }
    guest.ram.check("guest memory");
}

/// Gives the port `from` some packets, and returns them.
fn send(
    network: &mut Network,
    from: usize,
    guest: &mut Guest,
    input: &mut Input<'_>,
) -> Vec<Vec<u8>> {
    let model::Port {
        header_len,
        is_wired,
        ..
    } = network.ports[from];
    let mut sent = Vec::new();
    for _ in 0..=input.below(4) {
        let mut packet = packet(input, MACS[from], header_len);
        // Any shorter buffer stops the device.
        packet.resize(packet.len().max(header_len), 0);
        // A wire drops a tag that is all zeroes, unless the kernel reads straight into the guest.
        if is_wired && from == 1 && packet[header_len..].get(12..16) == Some(&[0x81, 0, 0, 0][..]) {
            packet[header_len + 15] = 1;
        }
        // A run of one flow takes the fast path.
        for _ in 0..input.pick(&[1, 1, 3, 40]) {
            if sent
                .iter()
                .map(|it: &Vec<u8>| it.len() + 1024)
                .sum::<usize>()
                > BATCH_BYTES
            {
                return sent;
            }
            let is_sent = match &mut network.stations[from] {
                Station::Host(tap) => tap.send(&packet),
                Station::Guest(transmit, _) => guest
                    .filled(&packet, input)
                    .and_then(|buffers| transmit.offer(&mut guest.ram, &buffers, &[]))
                    .is_some(),
            };
            sent.extend(is_sent.then(|| packet.clone()));
            if packet.len() > header_len && input.flag() {
                packet.push(input.u8());
            }
        }
    }
    sent
}

/// Takes the packets of one queue out of `expected`, where they must be in the same order.
fn strike_off(expected: &mut Vec<(Packet, Reach)>, received: Vec<Vec<u8>>, header_len: usize) {
    let mut at = 0;
    for bytes in received {
        let mut packet = Packet {
            header: *bytes.first_chunk().unwrap(),
            frame: bytes[header_len..].to_vec(),
        };
        let hint = [2, 3].map(|at| std::mem::take(&mut packet.header[at]));
        assert!(
            usize::from(u16::from_le_bytes(hint)) <= packet.frame.len(),
            "the hint"
        );
        let Some(skipped) = expected[at..].iter().position(|it| it.0 == packet) else {
            let start = &bytes[..bytes.len().min(128)];
            panic!(
                "a packet of {} bytes should not have come: {start:02x?}",
                bytes.len()
            );
        };
        at += skipped;
        expected.remove(at);
    }
}
