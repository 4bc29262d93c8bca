//! Taps and macvtaps, as a switch's uplink and as a NIC's own, in a network of the test's own.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use skvm_control::status::{State, Uplink};
use skvm_rig::front::feature::{CSUM, MERGEABLE, RECEIVE_OFFLOADS, SEND_OFFLOADS};
use skvm_rig::front::frame::{BROADCAST, Packet, VLAN_TAG, numbered, tagged};
use skvm_rig::front::{Nic, Options, PATIENCE};

use crate::host::{Guest, Host, MODES, Setup, mac, mac_text};
use crate::packet_socket::PacketSocket;
use crate::root::{isolate, run};
use crate::traffic::{eventually, frame, over_ipv6, segments, stream, tcp, udp};
use crate::worker::Worker;

pub fn ip(words: &str) {
    run(&format!("ip {words}"), &[]);
}

/// Makes a tap, and returns the host's end of it.
pub fn tap(name: &str) -> PacketSocket {
    tap_with(name, "")
}

/// The same, with more words for `ip tuntap add`.
pub fn tap_with(name: &str, words: &str) -> PacketSocket {
    ip(&format!("tuntap add {name} mode tap{words}"));
    // Without a queue in front of it, a tap carries frames from the moment it is opened.
    ip(&format!(
        "link set {name} mtu 9000 address {} up",
        mac_text("host")
    ));
    run(&format!("tc qdisc replace dev {name} root noqueue"), &[]);
    PacketSocket::on(name)
}

/// Makes a macvtap on one end of a cable, and returns the other end.
pub fn macvtap(name: &str, mode: &str, station: &str) -> PacketSocket {
    // `/dev/tapN` is named by the index and is seen from all namespaces, so each needs its own.
    static MADE: AtomicU32 = AtomicU32::new(0);
    let index = 1_000_000 + 16 * std::process::id() + MADE.fetch_add(1, Relaxed);
    ip(&format!(
        "link add {name}-low mtu 9000 type veth peer name {name}-far mtu 9000"
    ));
    let identity = format!("name {name} index {index} address {}", mac_text(station));
    ip(&format!(
        "link add link {name}-low {identity} type macvtap mode {mode}"
    ));
    for end in ["-far", "-low", ""] {
        ip(&format!("link set {name}{end} up"));
    }
    eventually("the cable was up", || {
        run(&format!("ip link show {name}-far"), &[]).contains("state UP")
    });
    PacketSocket::on(&format!("{name}-far"))
}

pub fn uplink(host: &Host) -> Uplink {
    host.status().unwrap().uplinks.remove(0)
}

/// So many frames, of all sizes up to `longest`, pass both ways.
pub fn converse(guest: &mut Guest, outside: &PacketSocket, count: u64, longest: usize) {
    let lens = [60, 61, 1000, longest.min(1514), longest];
    for (number, len) in (0..count).zip(lens.into_iter().cycle()) {
        let out = numbered(mac("far"), guest.mac, number, len);
        guest.send(&out).unwrap();
        outside.expect(&out);
        let back = numbered(guest.mac, mac("far"), number, len);
        outside.send(&back);
        guest.expect(&back);
    }
}

#[test]
fn guests_reach_the_outside_through_taps_and_macvtaps_in_either_role() {
    for cores in MODES {
        if !isolate() {
            return;
        }
        let outsides = [
            ("a", tap("t0")),
            ("b", tap("t1")),
            ("c", macvtap("m0", "passthru", "lower")),
            ("d", macvtap("m1", "bridge", "d")),
        ];
        let host = Setup::with_cores(cores, "")
            .switch("default", "uplink = 't0'")
            .switch("other", "uplink = 'm0'")
            .net("a", "")
            .net("b", "tap = 't1'")
            .net("c", "switch = 'other'")
            .net("d", "tap = 'm1'")
            .start();
        for (name, outside) in &outsides {
            println!("NIC {name}");
            converse(&mut host.nic(name, MERGEABLE), outside, 300, 9014);
        }
        eventually("the uplink counted its frames", || {
            let counters = uplink(&host).counters;
            [counters["tx_packets"], counters["rx_packets"]] == [300, 300]
        });
    }
}

#[test]
fn the_uplink_carries_vlans_tagged_and_no_frame_between_guests() {
    if !isolate() {
        return;
    }
    let outside = tap("t0");
    let setup = Setup::new()
        .switch("default", "uplink = 't0'")
        .nets(&["a", "b"]);
    let host = setup.net("ten", "vlan = 10").start();
    let [mut a, mut b, mut ten] = ["a", "b", "ten"].map(|name| host.nic(name, 0));
    stream(&mut a, &mut b, 10);
    a.transmit(&frame("stranger", "far"));
    ten.transmit(&frame("ten", "far"));
    outside.expect(&tagged(&frame("ten", "far"), VLAN_TAG, 10));
    let all = numbered(BROADCAST, a.mac, 0, 100);
    a.transmit(&all);
    outside.expect(&all);
    b.expect(&all);

    let all = numbered(BROADCAST, mac("far"), 0, 100);
    outside.send(&frame("far", "stranger"));
    outside.send(&frame("far", "ten"));
    outside.send(&tagged(&frame("far", "a"), VLAN_TAG, 10));
    outside.send(&tagged(&all, VLAN_TAG, 20));
    outside.send(&tagged(&all, VLAN_TAG, 10));
    outside.send(&all);
    for guest in [&mut ten, &mut a, &mut b] {
        guest.expect(&all);
    }
    for guest in [&mut ten, &mut a, &mut b] {
        guest.expect_nothing();
    }
}

#[test]
fn a_nic_with_its_own_tap_is_not_switched_but_still_filtered() {
    if !isolate() {
        return;
    }
    let outside = tap("t0");
    let host = Setup::new().net("a", "tap = 't0'").net("b", "").start();
    let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
    a.transmit(&frame("stranger", "far"));
    for out in [frame("a", "b"), tagged(&frame("a", "far"), VLAN_TAG, 77)] {
        a.transmit(&out);
        outside.expect(&out);
    }
    let back = tagged(&frame("far", "a"), VLAN_TAG, 77);
    outside.send(&back);
    a.expect(&back);
    b.expect_nothing();
    host.expect_counters("a", &[("tx_dropped_spoofed", 1)]);
}

#[test]
fn the_hosts_own_network_stack_and_a_guest_accept_each_others_checksums() {
    if !isolate() {
        return;
    }
    let _outside = tap("t0");
    ip("address add 192.0.2.2/24 dev t0");
    ip(&format!(
        "neighbour add 192.0.2.1 lladdr {} dev t0",
        mac_text("a")
    ));
    let host = Setup::new()
        .switch("default", "uplink = 't0'")
        .net("a", "")
        .start();
    let mut a = host.nic("a", CSUM);
    let packet = udp("a", "host", 1001);
    let socket = UdpSocket::bind(packet.destination).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    for (header, frame) in [
        (Default::default(), packet.to_frame()),
        packet.offloaded(None),
    ] {
        a.send_on(0, header, &frame).unwrap();
        let mut payload = [0; 2000];
        let len =
            rustix::io::retry_on_intr(|| rustix::io::read(&socket, &mut payload[..])).unwrap();
        assert_eq!(payload[..len], packet.payload);
    }
    socket.send_to(&packet.payload, packet.source).unwrap();
    let answer = Packet::check(&a.receive().unwrap().frame).unwrap();
    assert_eq!(answer.payload, packet.payload);
}

#[test]
fn unsegmented_tcp_crosses_a_tap_both_ways() {
    if !isolate() {
        return;
    }
    let outsides = [("a", tap("t0")), ("b", tap("t1"))];
    let setup = Setup::new().switch("default", "uplink = 't0'").net("a", "");
    let host = setup.net("b", "tap = 't1'").start();
    for (name, outside) in &outsides {
        for family in [std::convert::identity, over_ipv6] {
            let mut guest = host.nic(name, SEND_OFFLOADS);
            let (header, frame) = family(tcp(name, "far", 30_000)).offloaded(Some(1400));
            guest.send_on(0, header, &frame).unwrap();
            let (seen, arrived) = outside.receive();
            assert_eq!((seen.gso_type, seen.gso_size), (header.gso_type, 1400));
            assert_eq!(arrived, frame);

            let back = family(tcp("far", name, 30_000));
            let (header, frame) = back.offloaded(Some(1400));
            outside.send_offloaded(header, &frame);
            for segment in segments(&back, 1400) {
                guest.expect(&segment.to_frame());
            }
            drop(guest);
            let mut guest = host.nic(name, MERGEABLE | RECEIVE_OFFLOADS);
            outside.send_offloaded(header, &frame);
            guest.expect(&frame);
        }
    }
}

#[test]
fn an_uplink_may_appear_late_vanish_and_come_back() {
    if !isolate() {
        return;
    }
    let host = Setup::new()
        .switch("default", "uplink = 't0'")
        .nets(&["a", "b"])
        .start();
    let (mut a, mut b) = (host.nic("a", MERGEABLE), host.nic("b", 0));
    for _ in 0..2 {
        eventually("the uplink failed", || uplink(&host).state == State::Failed);
        assert!(uplink(&host).reason.unwrap().contains("t0"));
        a.transmit(&frame("a", "far"));
        stream(&mut a, &mut b, 10);
        Worker::of(&host).expect_rest();

        let outside = tap("t0");
        eventually("the uplink ran", || uplink(&host).state == State::Running);
        converse(&mut a, &outside, 300, 9014);
        ip("link delete t0");
    }
}

#[test]
fn a_nics_own_tap_may_appear_late_or_vanish_and_fails_only_that_nic() {
    if !isolate() {
        return;
    }
    let host = Setup::new()
        .net("a", "tap = 't0'")
        .nets(&["b", "c"])
        .start();
    host.expect_failure("a", "t0");
    assert!(Nic::connect(&host.socket("a"), &Options::default()).is_err());
    assert!(
        !run("ip link show", &[]).contains("t0"),
        "the daemon made a tap"
    );
    for _ in 0..2 {
        let outside = tap("t0");
        let mut a = host.nic("a", MERGEABLE);
        converse(&mut a, &outside, 300, 9014);
        ip("link delete t0");
        host.expect_failure("a", "tap");
        Worker::of(&host).expect_rest();
        stream(&mut host.nic("b", 0), &mut host.nic("c", 0), 10);
    }
}

#[test]
fn frames_from_a_tap_for_a_nic_that_is_down_or_full_are_counted_and_cause_no_spinning() {
    for cores in MODES {
        if !isolate() {
            return;
        }
        let outsides = [("a", tap("t0")), ("b", tap("t1"))];
        let setup = Setup::with_cores(cores, "").switch("default", "uplink = 't0'");
        let host = setup.net("a", "").net("b", "tap = 't1'").start();
        let _guests = outsides.each_ref().map(|(name, outside)| {
            let flood = |count| (0..count).for_each(|_| outside.send(&frame("far", name)));
            let mut guest = host.nic(name, 0);
            flood(300);
            host.expect_counters(name, &[("rx_packets", 256), ("rx_dropped_full", 44)]);
            guest.connection.stop().unwrap();
            flood(50);
            host.expect_counters(name, &[("rx_dropped_down", 50)]);
            guest
        });
        Worker::of(&host).expect_rest();
    }
}
