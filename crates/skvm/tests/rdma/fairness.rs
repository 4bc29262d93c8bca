//! A device's share of its I/O core, its limits, and what the manager sees of it.

use std::time::{Duration, Instant};

use skvm_control::message::Place;
use skvm_control::status::Device;
use skvm_host::cpu;
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{Attributes, Request, Shape, State, Status};

use crate::adapters::{expect, hosts, linger, pair, pair_with};
use crate::conversation::Conversation;
use crate::flood::{self, Flood};
use crate::host::{MODES, Setup};
use crate::root::skip;
use crate::traffic::{eventually, stream};
use crate::worker::Worker;

#[test]
fn a_large_transfer_holds_up_neither_a_nic_nor_its_own_devices_other_work() {
    let host = Setup::new()
        .rdmas(&["a", "b"])
        .nets(&["left", "right"])
        .start();
    let (mut left, mut right) = (host.nic("left", 0), host.nic("right", 0));
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let (mut near, _far) = pair(&mut a, &mut b);
    let mut flood = Flood::between(&mut a, &mut b);
    flood.begin();
    // A device that finished each write before it gave way would allow at most 15 of these.
    for _ in 0..20 {
        stream(&mut left, &mut right, 1);
        near.run(&Request::write(&[], Default::default())).unwrap();
        a.ping().unwrap();
        b.ping().unwrap();
    }
    flood.expect_progress();
    b.modify(&flood.far, State::Error).unwrap();
    // The turns are counted a little later than the bytes.
    let has_short_turns = |it: &Device| it.counters["tx_bytes"] <= it.service.batches * (256 << 10);
    host.wait_for("a", has_short_turns).unwrap();
}

#[test]
fn devices_that_compete_for_an_io_core_share_it_by_weight() {
    let host = Setup::new()
        .rdma("heavy", "weight = 300")
        .rdmas(&["light", "sink"])
        .start();
    let [mut heavy, mut light, mut sink] =
        ["heavy", "light", "sink"].map(|name| host.adapter(name));
    let mut floods = [&mut heavy, &mut light].map(|it| Flood::between(it, &mut sink));
    floods.iter_mut().for_each(Flood::begin);
    let sent = || {
        let status = host.status().unwrap();
        ["heavy", "light"].map(|name| status.device(name).unwrap().counters["tx_bytes"])
    };
    let before = sent();
    eventually("both have sent", || {
        sent()[1] > before[1] + u64::from(flood::LEN)
    });
    let after = sent();
    let ratio = (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64;
    assert!((2.0..4.5).contains(&ratio), "{ratio}");
}

#[test]
fn a_limited_device_is_slowed_and_loses_nothing() {
    for cores in MODES {
        let setup =
            Setup::with_cores(cores, "").rdma("operations", "max_operations_per_second = 2000");
        let host = setup
            .rdma("bytes", "max_bytes_per_second = 10_000_000")
            .rdma("b", "")
            .start();
        let mut b = host.adapter("b");
        // Each takes 0.2 s, less the 50 ms that a device may have saved up, and its last turn.
        for (name, count, len) in [("operations", 400, 1), ("bytes", 1, 2_000_000)] {
            let mut a = host.adapter(name);
            let (mut near, _far) = pair(&mut a, &mut b);
            let [from, to] = [&mut a, &mut b].map(|it| it.region(len, ALL).unwrap());
            let start = Instant::now();
            for _ in 0..count {
                near.post(&Request::write(&[from.whole()], to.remote(0)))
                    .unwrap();
                expect(&mut near.sent, 0, Status::Success);
            }
            assert!(start.elapsed() > Duration::from_millis(120), "{name}");
            assert!(from.bytes() == to.bytes() && host.counter(name, "holds") > 0);
        }
    }
}

#[test]
fn a_send_that_is_turned_away_does_not_use_up_the_limit_of_bytes() {
    let host = Setup::new()
        .rdma("a", "max_bytes_per_second = 1000")
        .rdma("b", "")
        .start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let with = Attributes {
        rnr_retries: 6,
        ..Attributes::default()
    };
    let (mut near, _far) = pair_with(&mut a, &mut b, &with);
    let data = [a.region(60_000, ALL).unwrap().whole()];
    // If each try were paid for, that would outlast our patience.
    assert_eq!(
        near.run(&Request::send(&data)).unwrap().status,
        Status::RnrRetryExceeded
    );
}

#[test]
fn flushes_count_against_the_limit_of_operations() {
    let host = Setup::new()
        .rdma("a", "max_operations_per_second = 2000")
        .start();
    let mut a = host.adapter("a");
    let shape = Shape {
        slots: 512,
        ..Shape::default()
    };
    let mut endpoint = a.endpoint(&shape).unwrap();
    (0..500).for_each(|id| endpoint.receive(id, &[]).unwrap());
    let start = Instant::now();
    a.modify(&endpoint, State::Error).unwrap();
    for id in 0..500 {
        expect(&mut endpoint.received, id, Status::Flushed);
    }
    assert!(start.elapsed() > Duration::from_millis(120));
}

#[test]
fn queue_pairs_that_are_idle_have_failed_or_wait_keep_no_thread_awake() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        let mut idle = Conversation::between(&mut a, &mut b);
        idle.round();
        let with = Attributes {
            rnr_timer: 26,
            ..Attributes::default()
        };
        let (mut waiting, _far) = pair_with(&mut a, &mut b, &with);
        waiting.post(&Request::send(&[])).unwrap();
        let (failed, _) = pair(&mut a, &mut b);
        a.modify(&failed, State::Error).unwrap();
        Worker::of(&host).expect_rest();
        let kicks = a.area.kicks();
        idle.round();
        assert!(a.area.kicks() > kicks);
    }
}

#[test]
fn a_device_that_is_polled_wants_no_kicks() {
    let host = Setup::new().rdmas(&["a", "b"]).start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let mut conversation = Conversation::between(&mut a, &mut b);
    let mut flood = Flood::between(&mut a, &mut b);
    flood.begin();
    let kicks = a.area.kicks();
    (0..3).for_each(|_| conversation.round());
    assert_eq!(a.area.kicks(), kicks);
}

#[test]
fn devices_move_between_threads_under_traffic_and_lose_nothing() {
    let host = Setup::new().rdmas(&["a", "b"]).start();
    let core = Place::Core(host.status().unwrap().io_cores[0].cpu);
    let traffic = Conversation::in_background(&host, ["a", "b"], Duration::ZERO);
    for _ in 0..10 {
        for (name, to) in [
            ("a", Place::Thread),
            ("b", Place::Thread),
            ("a", core),
            ("b", core),
        ] {
            host.move_device(name, to).unwrap();
            traffic.expect_progress();
        }
    }
    traffic.finish();
    assert!(host.counter("a", "moves") >= 20);
}

#[test]
fn a_retry_that_is_due_survives_a_move() {
    let host = Setup::new().rdmas(&["a", "b"]).start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let with = Attributes {
        rnr_timer: 24,
        ..Attributes::default()
    };
    let (mut near, mut far) = pair_with(&mut a, &mut b, &with);
    for to in [Place::Thread, Place::Auto] {
        near.post(&Request::send(&[])).unwrap();
        linger();
        host.move_device("a", to).unwrap();
        far.receive(1, &[]).unwrap();
        expect(&mut near.sent, 0, Status::Success);
    }
}

#[test]
fn the_manager_counts_its_work_and_gives_it_an_io_core() {
    if cpu::allowed().unwrap().len() < 2 {
        return skip("it needs two CPUs");
    }
    // A target that no sleeping thread can meet.
    let setup = Setup::managed(0, 1, "aim = 'latency'\ntarget_delay_us = 1");
    let host = setup.rdmas(&["a", "b"]).start();
    let traffic = Conversation::in_background(&host, ["a", "b"], Duration::ZERO);
    eventually("a core was added", || {
        host.status().unwrap().manager.decision_counts["add-core"] > 0
    });
    let is_counted = |it: &Device| it.service.busy > 0.0 && it.rates["tx_bytes"] > 0.0;
    host.wait_for("a", is_counted).unwrap();
    traffic.expect_progress();
    traffic.pause();
    eventually("the core was given back", || {
        host.status().unwrap().io_cores.is_empty()
    });
}
