//! Guests that die, pause or reboot, and a daemon that is reloaded, restarted or upgraded.

use std::fs;
use std::time::Duration;

use rustix::io::Errno;
use serde_json::json;
use skvm_control::status::State as DeviceState;
use skvm_rig::front::feature::PACKED;
use skvm_rig::front::rdma::{Adapter, Event, Request, State, Status, command};
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::{Error, Options};

use crate::adapters::{
    expect, expect_events, expect_nothing, gid, hosts, impatient, linger, options, pair, pair_with,
};
use crate::canary::Canary;
use crate::commands::expect_errno;
use crate::conversation::Conversation;
use crate::flood::Flood;
use crate::host::{Host, MODES, SKVM, Setup};
use crate::root::is_root;
use crate::traffic::eventually;
use crate::worker::{Worker, descriptors};

#[track_caller]
fn expect_empty(host: &Host, name: &str) {
    eventually("all was freed", || {
        let it = host.rdma_status(name);
        it["queue_pairs"] == 0 && it["memory_regions"] == 0 && it["addresses"] == json!([])
    });
}

#[test]
fn when_the_receiver_dies_in_mid_transfer_the_sender_gets_errors() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        let (mut idle, _) = pair(&mut a, &mut b);
        idle.receive(1, &[]).unwrap();
        let mut flood = Flood::between(&mut a, &mut b);
        flood.begin();
        drop(b);
        assert_eq!(flood.failure(), Status::RetryExceeded);
        expect(&mut idle.received, 1, Status::Flushed);
        expect_events(
            &mut a,
            &[Event::Fatal(idle.number), Event::Fatal(flood.near.number)],
        );
        flood.expect_end();
        expect_empty(&host, "b");
        Conversation::between(&mut a, &mut host.adapter("b")).round();
    }
}

#[test]
fn when_the_sender_dies_in_mid_message_the_receive_is_flushed() {
    for host in hosts(&["a", "b", "c"]) {
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| host.adapter(name));
        let mut other = Conversation::between(&mut c, &mut b);
        let mut flood = Flood::between(&mut a, &mut b);
        for id in 1..=15 {
            flood.far.receive(id, &[flood.to.whole()]).unwrap();
            flood
                .near
                .post(&Request::send(&[flood.from.whole()]))
                .unwrap();
        }
        flood.expect_progress();
        drop(a);
        expect_events(&mut b, &[Event::Fatal(flood.far.number)]);
        let ends = [(); 15].map(|()| flood.far.received.wait().unwrap());
        assert!(ends.iter().map(|it| it.id).eq(1..=15));
        assert_eq!(ends[14].status, Status::Flushed);
        flood.expect_end();
        expect_empty(&host, "a");
        other.round();
    }
}

#[test]
fn guests_that_die_at_work_leave_no_mapping_or_descriptor() {
    for host in hosts(&["a", "b"]).filter(|_| is_root()) {
        let (worker, mut b) = (Worker::of(&host), host.adapter("b"));
        let mut visit = || {
            let mut a = Adapter::connect(&host.socket("a"), &Options::default(), gid("a")).unwrap();
            let mut conversation = Conversation::between(&mut a, &mut b);
            conversation.round();
            conversation.begin();
            drop(a);
            host.expect_state("a", DeviceState::Waiting);
        };
        visit();
        let before = descriptors(worker.pid);
        (0..15).for_each(|_| visit());
        // The survivor has destroyed none of its queue pairs.
        eventually("only the survivor was left", || {
            worker.guest_mappings() == 1 && descriptors(worker.pid) <= before
        });
    }
}

#[test]
fn a_paused_guest_is_left_alone_and_then_goes_on() {
    for host in hosts(&["a", "b"]) {
        let mut adapters = ["a", "b"].map(|name| host.adapter(name));
        let [a, b] = &mut adapters;
        let mut conversation = Conversation::between(a, b);
        for round in 0..6 {
            let paused = &mut adapters[round % 2];
            // Now before the requests are posted, and now in their midst.
            (round < 4).then(|| conversation.begin());
            paused.connection.stop().unwrap();
            (round >= 4).then(|| conversation.begin());
            let canary = Canary::over(paused);
            linger();
            assert_eq!(canary.changed_pages(paused).next(), None);
            paused.connection.start().unwrap();
            conversation.end();
            expect_events(paused, &[]);
        }
    }
}

#[test]
fn a_pause_keeps_the_session_wherever_a_packed_ring_stands() {
    let host = Setup::new().rdmas(&["a"]).start();
    let options = Options {
        queue_size: 4,
        features: Options::with(PACKED).features,
        ..options("a")
    };
    let mut a = Adapter::connect(&host.socket("a"), &options, gid("a")).unwrap();
    // A packed ring is back at its start after two laps.
    for _ in 0..5 {
        a.connection.stop().unwrap();
        a.connection.start().unwrap();
        a.ping().unwrap();
    }
    for commands in 0..5 {
        a.begin().unwrap();
        (0..commands).for_each(|_| a.ping().unwrap());
        a.reset().unwrap();
        expect_errno(a.ping(), Errno::STALE);
    }
}

#[test]
fn a_pause_keeps_the_session_when_a_split_rings_index_has_wrapped() {
    let host = Setup::new().rdmas(&["a"]).start();
    let mut a = host.adapter("a");
    let ping = a.memory().allocate(256);
    a.memory().write(ping, &command::PING.to_le_bytes());
    let mut left = (1 << 16) - host.counter("a", "commands");
    while left > 0 {
        let (queue, count) = (&mut a.connection.queues[0], left.min(8));
        for _ in 0..count {
            let buffers = [Buffer::readable(ping, 8), Buffer::writable(ping + 128, 128)];
            queue.ring.add(&buffers).unwrap();
        }
        queue.notify().unwrap();
        for _ in 0..count {
            a.connection.wait(0..1).unwrap();
            a.connection.queues[0].ring.take().unwrap();
        }
        left -= count;
    }
    assert_eq!(a.connection.stop().unwrap()[0], 0);
    a.connection.start().unwrap();
    a.ping().unwrap();
    a.reset().unwrap();
    expect_errno(a.ping(), Errno::STALE);
}

#[test]
fn a_peer_that_stays_paused_exceeds_the_retries_and_one_that_dies_meanwhile_is_told_of() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        let (mut near, mut far) = pair_with(&mut a, &mut b, &impatient());
        far.receive(1, &[]).unwrap();
        b.connection.stop().unwrap();
        assert_eq!(
            near.run(&Request::send(&[])).unwrap().status,
            Status::RetryExceeded
        );
        drop(a);
        expect_empty(&host, "a");
        expect_nothing(&mut far.received);
        b.connection.start().unwrap();
        expect(&mut far.received, 1, Status::Flushed);
        expect_events(&mut b, &[Event::Fatal(far.number)]);
    }
}

#[test]
fn a_reboot_or_a_new_driver_frees_everything_and_fails_the_peers() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        for reboots in [true, false] {
            let mut flood = Flood::between(&mut a, &mut b);
            flood.begin();
            if reboots {
                b.reset().unwrap();
                flood.expect_end();
                expect_errno(b.ping(), Errno::STALE);
                expect_empty(&host, "b");
            }
            b.begin().unwrap();
            flood.expect_end();
            assert_eq!(flood.failure(), Status::RetryExceeded);
            expect_events(&mut a, &[Event::Fatal(flood.near.number)]);
            expect_errno(b.state(&flood.far), Errno::INVAL);
            expect_errno(b.deregister(&flood.to), Errno::INVAL);
            let mut conversation = Conversation::between(&mut a, &mut b);
            conversation.round();
            a.close(&conversation.near).unwrap();
        }
    }
}

#[test]
fn after_a_restart_crash_or_upgrade_drivers_are_told_and_begin_again() {
    for mut host in hosts(&["a", "b"]) {
        let mut adapters = ["a", "b"].map(|name| host.adapter(name));
        for way in ["restart", "crash", "upgrade"] {
            println!("{way}");
            let [a, b] = &mut adapters;
            let mut flood = Flood::between(a, b);
            flood.begin();
            match way {
                "restart" => host.restart().unwrap(),
                "crash" => host.kill().and_then(|()| host.start_again()).unwrap(),
                _ => assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]),
            }
            for (adapter, name) in adapters.iter_mut().zip(["a", "b"]) {
                if way != "upgrade" {
                    adapter.connection.reconnect(&host.socket(name)).unwrap();
                }
                // The old daemon may have told it of its peer's end.
                while adapter.event().unwrap() != Event::NoSession {}
                expect_errno(adapter.ping(), Errno::STALE);
                adapter.begin().unwrap();
            }
            flood.expect_end();
            let [a, b] = &mut adapters;
            Conversation::between(a, b).round();
        }
    }
}

#[test]
fn devices_come_and_go_in_a_reload_while_others_lose_nothing() {
    for cores in MODES {
        let host = Setup::with_cores(cores, "")
            .rdmas(&["left", "right", "a"])
            .start();
        let traffic =
            Conversation::in_background(&host, ["left", "right"], Duration::from_millis(1));
        let mut a = host.adapter("a");
        host.drop_in("vm.toml", "[[rdma]]\nname = 'b'\n");
        assert_eq!(host.changes("reload"), ["add rdma b"]);
        let mut b = host.adapter("b");
        let mut conversation = Conversation::between(&mut a, &mut b);
        conversation.round();

        host.edit(
            "name = 'left'\n",
            "name = 'left'\nweight = 200\nmax_operations_per_second = 90000\n",
        );
        assert_eq!(host.changes("reload").len(), 1);
        traffic.expect_progress();

        // A guest must not stay in a network that the config has taken it out of.
        host.drop_in("vm.toml", "[[rdma]]\nname = 'b'\nnetwork = 'blue'\n");
        host.refuses("reload", &["b", "network"]);
        conversation.round();

        fs::remove_file(host.file("skvm.toml.d/vm.toml")).unwrap();
        assert_eq!(host.changes("reload --force"), ["remove rdma b"]);
        expect_events(&mut a, &[Event::Fatal(conversation.near.number)]);
        assert_eq!(a.state(&conversation.near).unwrap(), State::Error);
        assert!(matches!(b.ping(), Err(Error::Disconnected)));
        traffic.finish();
    }
}

#[test]
fn a_receive_stays_in_its_ring_until_it_is_completed_so_that_a_driver_can_flush_it() {
    let host = Setup::new()
        .rdma("a", "max_bytes_per_second = 1")
        .rdma("b", "")
        .start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let mut flood = Flood::between(&mut a, &mut b);
    flood.far.receive(1, &[flood.to.whole()]).unwrap();
    flood
        .near
        .post(&Request::send(&[flood.from.whole()]))
        .unwrap();
    eventually("it began", || host.counter("b", "rx_bytes") > 0);
    assert_eq!(flood.far.receives().used(), 1);
    b.modify(&flood.far, State::Error).unwrap();
    expect(&mut flood.far.received, 1, Status::Flushed);
    assert_eq!(flood.far.receives().used(), 0);
    expect_nothing(&mut flood.far.received);
}
