//! Taps with several queues, and frames that are read straight into a guest's buffers.

use std::collections::BTreeSet;

use skvm_control::status::{Path, PathKind};
use skvm_rig::front::feature::{MERGEABLE, NET_MQ, RECEIVE_OFFLOADS, VERSION_1};
use skvm_rig::front::frame::{BROADCAST, VLAN_TAG, numbered, tagged};
use skvm_rig::front::nic::{Header, ReceiveBuffers};
use skvm_rig::front::{Framing, Options};

use crate::host::{Guest, Host, LAYOUTS, Setup, mac};
use crate::packet_socket::PacketSocket;
use crate::root::isolate;
use crate::tap::{macvtap, tap, tap_with};
use crate::traffic::{segments, tcp, udp};
use crate::worker::Worker;

const FLOWS: u16 = 64;

fn path(host: &Host, name: &str) -> Path {
    host.device(name).unwrap().path.unwrap()
}

fn with_pairs(host: &Host, name: &str, queues: usize) -> Guest {
    let options = Options {
        queues,
        ..Options::with(NET_MQ)
    };
    host.nic_with(name, &options, ReceiveBuffers::default())
}

/// Sends two frames of each of many flows, and returns the pairs that they arrive on.
fn spread(guest: &mut Guest, name: &str, outside: &PacketSocket) -> BTreeSet<usize> {
    let pair_of = |flow| {
        let mut packet = udp("far", name, 100);
        packet.source.1 += flow;
        let pairs = [(); 2].map(|()| {
            outside.send(&packet.to_frame());
            let received = guest.receive().unwrap();
            assert_eq!(received.frame, packet.to_frame());
            received.pair
        });
        assert_eq!(pairs[0], pairs[1], "a flow has changed its queue");
        pairs[0]
    };
    (0..FLOWS).map(pair_of).collect()
}

#[test]
fn each_queue_of_a_tap_or_macvtap_feeds_a_pair_that_the_guest_has_enabled() {
    if !isolate() {
        return;
    }
    let outsides = [
        ("a", tap_with("t0", " multi_queue")),
        ("b", macvtap("m0", "bridge", "b")),
    ];
    let host = Setup::new()
        .net("a", "tap = 't0'\nqueues = 4")
        .net("b", "tap = 'm0'\nqueues = 4")
        .start();
    for (name, outside) in &outsides {
        let mut guest = with_pairs(&host, name, 4);
        assert_eq!(spread(&mut guest, name, outside), [0, 1, 2, 3].into());
        for pair in [1, 3] {
            guest.connection.enable(2 * pair, false).unwrap();
        }
        assert_eq!(spread(&mut guest, name, outside), [0, 2].into());
        let path = path(&host, name);
        assert_eq!((path.kind, path.queues), (PathKind::Tap, 4));
        // The last frame is counted just after the guest has it.
        assert!(path.direct_frames >= 4 * u64::from(FLOWS) - 1, "{path:?}");

        guest.connection.stop().unwrap();
        for flow in 0..FLOWS {
            let mut packet = udp("far", name, 100);
            packet.source.1 += flow;
            outside.send(&packet.to_frame());
        }
        host.expect_counters(name, &[("rx_dropped_down", FLOWS.into())]);
        Worker::of(&host).expect_rest();
    }
}

#[test]
fn a_tap_answers_on_the_pair_that_the_guest_sent_on() {
    if !isolate() {
        return;
    }
    let outside = tap_with("t0", " multi_queue");
    let host = Setup::new().net("a", "tap = 't0'\nqueues = 4").start();
    let mut guest = with_pairs(&host, "a", 4);
    let (out, mut back) = (udp("a", "far", 100), udp("far", "a", 100));
    (back.source, back.destination) = (out.destination, out.source);
    for pair in [3, 0, 2, 1] {
        guest
            .send_on(pair, Header::default(), &out.to_frame())
            .unwrap();
        guest.flush().unwrap();
        outside.expect(&out.to_frame());
        outside.send(&back.to_frame());
        assert_eq!(guest.receive().unwrap().pair, pair);
    }
}

#[test]
fn flows_still_spread_from_a_tap_with_one_queue_and_from_an_uplink_with_several() {
    if !isolate() {
        return;
    }
    let outsides = [("a", tap("t0")), ("b", tap_with("t1", " multi_queue"))];
    let host = Setup::new()
        .switch("default", "uplink = 't1'\nuplink_queues = 3")
        .net("a", "tap = 't0'\nqueues = 4")
        .net("b", "queues = 4")
        .start();
    for (name, outside) in &outsides {
        let mut guest = with_pairs(&host, name, 4);
        assert_eq!(spread(&mut guest, name, outside), [0, 1, 2, 3].into());
        for flow in 0..FLOWS {
            let mut packet = udp(name, "far", 100);
            packet.source.1 += flow;
            guest.send(&packet.to_frame()).unwrap();
            outside.expect(&packet.to_frame());
        }
    }
    assert_eq!(
        host.status().unwrap().uplinks[0]
            .path
            .as_ref()
            .unwrap()
            .queues,
        3
    );
}

#[test]
fn frames_of_any_size_are_read_into_buffers_of_any_shape() {
    if !isolate() {
        return;
    }
    let outside = tap("t0");
    let host = Setup::new().net("a", "tap = 't0'").start();
    let cut = |len, writable: &[u32]| ReceiveBuffers {
        len,
        framing: Framing {
            writable: writable.to_vec(),
            indirect: true,
            ..Framing::default()
        },
    };
    let shapes = [
        (MERGEABLE, ReceiveBuffers::of(1536)),
        (MERGEABLE, ReceiveBuffers::of(300)),
        (MERGEABLE, cut(1000, &[5, 7, 1, 20])),
        (0, cut(66_000, &[12, 4080, 4096, 4096])),
    ];
    for (layout, (merging, buffers)) in LAYOUTS.into_iter().cycle().zip(shapes) {
        let mut options = Options::with(layout | merging | RECEIVE_OFFLOADS);
        if merging == 0 {
            // A legacy driver's header is shorter than the tap's.
            options.features &= !(VERSION_1 | layout);
        }
        let mut guest = host.nic_with("a", &options, buffers);
        for (number, len) in (0..).zip([60, 9014, 61, 1514, 9014, 60]) {
            let frame = numbered(guest.mac, mac("far"), number, len);
            for frame in [tagged(&frame[..len - 4], VLAN_TAG, 5), frame] {
                outside.send(&frame);
                guest.expect(&frame);
            }
        }
        for _ in 0..3 {
            let (header, frame) = tcp("far", "a", 65_000).offloaded(Some(1400));
            outside.send_offloaded(header, &frame);
            let received = guest.receive().unwrap();
            let seen = received.header;
            assert_eq!((seen.gso_size, seen.csum_start), (1400, header.csum_start));
            assert!(received.frame == frame);
        }
        host.wait_for("a", |nic| {
            nic.path.as_ref().is_some_and(|it| it.direct_frames == 15)
        })
        .unwrap();
    }
}

#[test]
fn a_frame_that_needs_a_filter_or_software_offload_takes_the_copying_path_in_its_turn() {
    if !isolate() {
        return;
    }
    let outside = tap("t0");
    let host = Setup::new().net("a", "tap = 't0'\nmtu = 2000").start();
    let mut guest = host.nic("a", 0);
    let plain = |number, len| numbered(mac("a"), mac("far"), number, len);
    let long = tcp("far", "a", 20_000);
    let (header, unsegmented) = long.offloaded(Some(1400));
    outside.send(&plain(0, 1514));
    outside.send_offloaded(header, &unsegmented);
    // Over the MTU, over the guest's buffer, and from a group.
    outside.send(&plain(1, 2015));
    outside.send(&plain(2, 1600));
    outside.send(&numbered(mac("a"), BROADCAST, 3, 100));
    outside.send(&plain(4, 1514));
    guest.expect(&plain(0, 1514));
    for segment in segments(&long, 1400) {
        guest.expect(&segment.to_frame());
    }
    guest.expect(&plain(4, 1514));
    host.expect_counters(
        "a",
        &[("rx_dropped_oversize", 2), ("rx_software_segmentations", 1)],
    );
}
