//! A guest that breaks a ring loses that device until it resets it, and nobody else notices.

use std::time::{Duration, Instant};

use skvm_control::status::State;
use skvm_rig::front::feature::{INDIRECT as MAY_BE_INDIRECT, MERGEABLE, PACKED};
use skvm_rig::front::nic::ReceiveBuffers;
use skvm_rig::front::{Connection, Options};

use crate::host::{Host, LAYOUTS, Setup};
use crate::traffic::{Background, eventually, frame, stream, write_and_verify};
use crate::traps::{Case, ON_BOTH_LAYOUTS, ON_SPLIT_RINGS, Target, spring};
use crate::worker::Worker;

/// Breaks the device twice, and checks all that must follow but for the recovery.
fn break_twice(host: &Host, name: &str, connection: &mut Connection, target: Target, case: &Case) {
    let began = Instant::now();
    for faults in 1..=2 {
        connection.reset().unwrap();
        connection.start().unwrap();
        spring(host, name, connection, target, case);
        host.expect_failure(name, case.1);
        host.expect_counters(name, &[("faults", faults), ("protocol_errors", 0)]);
    }
    let lines = || {
        let about_it = |line: &&str| line.contains(&format!(" {name}: the guest broke"));
        host.log().lines().filter(about_it).count()
    };
    eventually("the fault was logged", || lines() > 0);
    assert!(lines() == 1 || began.elapsed() > Duration::from_secs(10));
}

fn survive_every_case(target: Target, cores: usize) {
    let on_both = LAYOUTS.map(|layout| ON_BOTH_LAYOUTS.iter().map(move |case| (layout, case)));
    let on_split = ON_SPLIT_RINGS.iter().map(|case| (0, case));
    // Each has a device of its own, because the log's limit is for each device.
    let cases = on_both
        .into_iter()
        .flatten()
        .chain(on_split)
        .map(|(layout, case)| {
            let prefix = if layout == PACKED { "packed" } else { "split" };
            (format!("{prefix}-{}", case.0), layout, case)
        });
    let cases: Vec<_> = cases.collect();
    let setup = Setup::with_cores(cores, "").nets(&["left", "right", "peer"]);
    let add = |setup: Setup, (name, ..): &(String, _, _)| match target {
        Target::Disk => setup.cached_disk(name),
        _ => setup.net(name, ""),
    };
    let host = cases.iter().fold(setup, add).start();
    let bystanders = Background::bystanders(&host);
    for (name, layout, case) in &cases {
        println!("{name}");
        if target == Target::Disk {
            let mut disk = host.disk(name, layout | MAY_BE_INDIRECT);
            break_twice(&host, name, &mut disk.connection, target, case);
            bystanders.expect_progress();
            disk.reset().unwrap();
            write_and_verify(&mut disk, 4);
            host.expect_state(name, State::Running);
        } else {
            let options = Options::with(layout | MAY_BE_INDIRECT | MERGEABLE);
            let mut nic = host.nic_with(name, &options, ReceiveBuffers::default());
            break_twice(&host, name, &mut nic.connection, target, case);
            bystanders.expect_progress();
            nic.reset().unwrap();
            let mut peer = host.nic("peer", 0);
            stream(&mut nic, &mut peer, 4);
            stream(&mut peer, &mut nic, 4);
            host.expect_state(name, State::Running);
        }
    }
    bystanders.finish();
    for name in ["left", "right", "peer"] {
        host.expect_counters(name, &[("faults", 0)]);
    }
}

#[test]
fn a_broken_transmit_ring_stops_only_its_nic_until_a_reset() {
    survive_every_case(Target::Transmit, 1);
}

#[test]
fn a_broken_receive_ring_stops_only_its_nic_until_a_reset() {
    survive_every_case(Target::Receive, 1);
}

#[test]
fn a_broken_request_ring_stops_only_its_disk_until_a_reset() {
    survive_every_case(Target::Disk, 1);
}

#[test]
fn broken_rings_are_survived_on_threads_too() {
    for target in [Target::Transmit, Target::Receive, Target::Disk] {
        survive_every_case(target, 0);
    }
}

#[test]
fn a_broken_nic_neither_sends_nor_receives_nor_spins_and_a_new_connection_cures_it() {
    let host = Setup::new().nets(&["a", "peer"]).start();
    let (mut a, mut peer) = (host.nic("a", 0), host.nic("peer", 0));
    spring(
        &host,
        "a",
        &mut a.connection,
        Target::Transmit,
        &ON_SPLIT_RINGS[0],
    );
    host.expect_failure("a", "loops");
    a.send(&frame("a", "peer")).unwrap();
    a.connection.queues[1].kick.write(1).unwrap();
    peer.transmit(&frame("peer", "a"));
    Worker::of(&host).expect_rest();
    a.expect_nothing();
    peer.expect_nothing();
    host.expect_counters("a", &[("faults", 1), ("rx_dropped_down", 1)]);
    drop(a);
    stream(&mut host.nic("a", 0), &mut peer, 10);
}
