//! AF_XDP, as a switch's uplink and as a NIC's own queue. A veth pair stands for the card and its
//! cable, so the kernel is in copy mode.

use std::fs::File;
use std::os::fd::AsFd;

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{
    LinkNameSpaceType, UnshareFlags, gettid, move_into_link_name_space, unshare_unsafe,
};
use skvm_control::status::{Path, PathKind, State};
use skvm_rig::front::feature::{MERGEABLE, SEND_OFFLOADS};
use skvm_rig::front::frame::{BROADCAST, VLAN_TAG, numbered, tagged};
use skvm_rig::front::nic::Header;
use skvm_rig::front::{Nic, Options};

use crate::host::{Host, MODES, Setup, mac};
use crate::packet_socket::PacketSocket;
use crate::root::{isolate, run};
use crate::tap::{converse, ip, uplink};
use crate::traffic::{eventually, frame, over_ipv6, segments, stream, tcp, udp};
use crate::worker::{Worker, descriptors};

const UPLINK: &str = "uplink = 'x0'\nuplink_type = 'xdp'";

/// Makes the card `name`, and returns the other end of its cable, which is in a namespace of its own.
pub fn card(name: &str, queues: u16, mtu: u16) -> PacketSocket {
    let home = File::open("/proc/thread-self/ns/net").unwrap();
    let (name, here) = (name.to_owned(), gettid().as_raw_nonzero());
    let far_side = move || {
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        let shape = format!("mtu {mtu} numtxqueues {queues} numrxqueues {queues}");
        ip(&format!(
            "link add far {shape} type veth peer name {name} {shape} netns {here}"
        ));
        ip("link set far up");
        let away = File::open("/proc/thread-self/ns/net").unwrap();
        let enter = |space: &File| {
            move_into_link_name_space(space.as_fd(), Some(LinkNameSpaceType::Network)).unwrap()
        };
        enter(&home);
        ip(&format!("link set {name} up"));
        enter(&away);
        eventually("the cable was up", || {
            run("ip link show far", &[]).contains("state UP")
        });
        PacketSocket::on("far")
    };
    std::thread::spawn(far_side).join().unwrap()
}

/// Waits until the path of the NIC `name` is as `wanted`.
#[track_caller]
pub fn path(host: &Host, name: &str, wanted: impl Fn(&Path) -> bool) -> Path {
    let nic = host.wait_for(name, |nic| {
        nic.path
            .as_ref()
            .is_some_and(|it| it.queues > 0 && wanted(it))
    });
    nic.unwrap().path.unwrap()
}

fn has_program(card: &str) -> bool {
    run(&format!("ip link show {card}"), &[]).contains("prog/xdp")
}

#[test]
fn guests_reach_the_outside_through_a_card_in_either_role() {
    for (cores, mtu) in MODES.into_iter().zip([1500, 3000]) {
        if !isolate() {
            return;
        }
        let outsides = [("a", card("x0", 1, mtu)), ("b", card("x1", 1, mtu))];
        let setup = Setup::with_cores(cores, "").switch("default", UPLINK);
        let host = setup.net("a", "").net("b", "xdp = 'x1'").start();
        let _guests = outsides.each_ref().map(|(name, outside)| {
            let mut guest = host.nic(name, MERGEABLE);
            converse(&mut guest, outside, 1100, usize::from(mtu) + 14);
            guest.transmit(&numbered(mac("far"), guest.mac, 0, usize::from(mtu) + 15));
            host.expect_counters(name, &[("tx_dropped_oversize", 1)]);
            // What pads it is not left from an earlier frame.
            let short = numbered(mac("far"), guest.mac, 0, 22);
            guest.transmit(&short);
            outside.expect(&[short, vec![0; 38]].concat());
            guest
        });
        for path in [uplink(&host).path.unwrap(), path(&host, "b", |_| true)] {
            let seen = (
                path.kind,
                path.queues,
                path.kernel_zero_copy,
                path.kernel_drops,
                path.fallback,
            );
            assert_eq!(seen, (PathKind::Xdp, 1, Some(false), Some(0), None));
        }
        Worker::of(&host).expect_rest();
    }
}

#[test]
fn frames_leave_by_a_card_with_their_offloads_finished_and_their_vlans_tagged() {
    if !isolate() {
        return;
    }
    let outside = card("x0", 1, 1500);
    let host = Setup::new()
        .switch("default", UPLINK)
        .net("a", "")
        .net("ten", "vlan = 10")
        .start();
    let (mut a, mut ten) = (host.nic("a", SEND_OFFLOADS), host.nic("ten", 0));
    for family in [std::convert::identity, over_ipv6] {
        let packet = family(udp("a", "far", 1001));
        let (header, frame) = packet.offloaded(None);
        a.send_on(0, header, &frame).unwrap();
        assert_eq!(outside.receive(), (Header::default(), packet.to_frame()));
        let packet = family(tcp("a", "far", 60_000));
        let (header, frame) = packet.offloaded(Some(1400));
        a.send_on(0, header, &frame).unwrap();
        for segment in segments(&packet, 1400) {
            outside.expect(&segment.to_frame());
        }
    }
    ten.transmit(&frame("ten", "far"));
    outside.expect(&tagged(&frame("ten", "far"), VLAN_TAG, 10));
    let all = numbered(BROADCAST, mac("far"), 0, 100);
    outside.send(&tagged(&all, VLAN_TAG, 10));
    ten.expect(&all);
    a.expect_nothing();
}

#[test]
fn an_uplink_takes_every_queue_of_its_card_and_nics_one_each() {
    if !isolate() {
        return;
    }
    let (wide, shared) = (card("x0", 4, 1500), card("x1", 2, 1500));
    let host = Setup::new()
        .switch("default", UPLINK)
        .net("a", "")
        .net("b", "xdp = 'x1'")
        .net("c", "xdp = 'x1'\nxdp_queue = 1")
        .net("d", "xdp = 'x1'\nxdp_queue = 2")
        .start();
    assert_eq!(uplink(&host).path.unwrap().queues, 4);
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| host.nic(name, 0));
    let flow = |from, to, number| {
        let mut packet = udp(from, to, 100);
        packet.source.1 += number;
        packet.to_frame()
    };
    for number in 0..64 {
        wide.send(&flow("far", "a", number));
        a.expect(&flow("far", "a", number));
        a.send(&flow("a", "far", number)).unwrap();
        wide.expect(&flow("a", "far", number));
        shared.send(&flow("far", "b", number));
    }
    // A veth has no filters, and spreads the flows over its queues.
    let mut counts = [0; 2];
    eventually("each frame reached one queue", || {
        counts = [
            counts[0] + b.arrived().len() as u64,
            host.counter("c", "rx_dropped_foreign"),
        ];
        counts[0] + counts[1] == 64
    });
    c.expect_nothing();
    assert!(!counts.contains(&0), "{counts:?}");
    assert!(Nic::connect(&host.socket("d"), &Options::default()).is_err());
    host.expect_failure("d", "x1 has no queue 2");
}

#[test]
fn a_card_may_appear_late_go_down_vanish_and_come_back() {
    if !isolate() {
        return;
    }
    let setup = Setup::new().switch("default", UPLINK).nets(&["a", "b"]);
    let host = setup.net("c", "xdp = 'x1'").start();
    let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
    host.expect_failure("c", "x1");
    for _ in 0..2 {
        eventually("the uplink failed", || uplink(&host).state == State::Failed);
        assert!(uplink(&host).reason.unwrap().contains("x0"));
        a.transmit(&frame("a", "far"));
        stream(&mut a, &mut b, 10);

        let outsides = [card("x0", 1, 1500), card("x1", 1, 1500)];
        eventually("the uplink ran", || uplink(&host).state == State::Running);
        let mut c = host.nic("c", 0);
        converse(&mut a, &outsides[0], 10, 1514);
        converse(&mut c, &outsides[1], 10, 1514);

        ip("link set x0 down");
        let down = || uplink(&host).counters["rx_dropped_down"];
        let before = down();
        (0..600).for_each(|_| a.transmit(&frame("a", "far")));
        assert!(down() > before);
        Worker::of(&host).expect_rest();
        ip("link delete x0");
        ip("link delete x1");
        host.expect_failure("c", "x1 has gone");
    }
}

#[test]
fn frames_from_a_card_for_a_nic_that_is_down_or_full_are_counted_and_reconnecting_leaks_nothing() {
    if !isolate() {
        return;
    }
    let outside = card("x0", 1, 1500);
    let host = Setup::new().net("a", "xdp = 'x0'").start();
    let flood = |count| (0..count).for_each(|_| outside.send(&frame("far", "a")));
    let mut guest = host.nic("a", 0);
    flood(300);
    host.expect_counters("a", &[("rx_packets", 256), ("rx_dropped_full", 44)]);
    guest.connection.stop().unwrap();
    flood(50);
    host.expect_counters("a", &[("rx_dropped_down", 50)]);
    Worker::of(&host).expect_rest();
    drop(guest);

    let pids = [host.pid(), host.status().unwrap().worker_pid];
    let open = || {
        host.expect_state("a", State::Waiting);
        pids.map(descriptors)
    };
    let before = open();
    for _ in 0..5 {
        let mut guest = host.nic("a", 0);
        path(&host, "a", |_| true);
        converse(&mut guest, &outside, 1, 1514);
    }
    eventually("all was closed", || {
        open()
            .iter()
            .zip(before)
            .all(|(&now, before)| now <= before)
    });
}

#[test]
fn the_program_goes_with_a_daemon_that_is_killed_and_is_not_taken_from_one_that_lives() {
    if !isolate() {
        return;
    }
    let outside = card("x0", 1, 1500);
    let start = || Setup::new().switch("default", UPLINK).net("a", "").start();
    let (first, second) = (start(), start());
    assert!(has_program("x0"));
    assert!(uplink(&second).reason.unwrap().contains("it has another"));
    converse(&mut first.nic("a", 0), &outside, 1, 1514);
    let kill = |host: &Host| {
        kill_process(
            Pid::from_raw(host.pid().cast_signed()).unwrap(),
            Signal::KILL,
        )
        .unwrap();
    };
    kill(&first);
    eventually("the second took over", || {
        uplink(&second).state == State::Running
    });
    converse(&mut second.nic("a", 0), &outside, 1, 1514);
    kill(&second);
    eventually("the program had gone", || !has_program("x0"));
}

#[test]
fn a_reload_takes_a_card_and_gives_it_back_to_the_host() {
    if !isolate() {
        return;
    }
    let outside = card("x0", 1, 1500);
    let host = Setup::new().switch("default", "#").net("a", "").start();
    let mut a = host.nic("a", 0);
    for _ in 0..2 {
        host.edit("#", UPLINK);
        assert!(host.says("reload").contains("uplink_type"));
        converse(&mut a, &outside, 1, 1514);
        host.edit(UPLINK, "#");
        host.says("reload");
        eventually("the program had gone", || !has_program("x0"));
    }
}
