//! Both ring layouts with all their options, and how a ring starts and stops.

use std::thread::sleep;
use std::time::Duration;

use skvm_control::config::RingLayout;
use skvm_control::status::State;
use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::feature::*;
use skvm_rig::front::nic::ReceiveBuffers;
use skvm_rig::front::{Disk, Options, Wait};
use vhost::vhost_user::VhostUserFrontend;

use crate::host::{LAYOUTS, MODES, Setup};
use crate::traffic::{eventually, frame, stream, write_and_verify};

/// Every subset of `features`.
fn subsets(features: &[u64]) -> Vec<u64> {
    let double = |sets: Vec<u64>, &bit| sets.iter().flat_map(|&set| [set, set | bit]).collect();
    features.iter().fold(vec![0], double)
}

/// More chains than it takes for the ring's indices to wrap around.
fn past_the_wrap(features: u64) -> u64 {
    if features & PACKED == 0 { 66_000 } else { 2000 }
}

#[test]
fn frames_cross_every_kind_of_ring_past_its_wrap_around() {
    let host = Setup::new().nets(&["a", "b"]).start();
    for features in subsets(&[PACKED, INDIRECT, EVENT_IDX, IN_ORDER]) {
        println!("features {features:#x}");
        let mut buffers = ReceiveBuffers::default();
        buffers.framing.indirect = features & INDIRECT != 0;
        let mut a = host.nic("a", features);
        a.framing.indirect = buffers.framing.indirect;
        let mut b = host.nic_with("b", &Options::with(features), buffers);
        // Half the frames take one descriptor, and half take three.
        for cuts in [vec![], vec![12, 20]] {
            a.framing.readable = cuts;
            stream(&mut a, &mut b, past_the_wrap(features) / 2);
        }
        let layout = match features & PACKED {
            0 => RingLayout::Split,
            _ => RingLayout::Packed,
        };
        assert_eq!(host.device("a").unwrap().ring, Some(layout));
    }
}

#[test]
fn blocks_cross_every_kind_of_ring_past_its_wrap_around() {
    let host = Setup::new().cached_disk("d").start();
    for features in subsets(&[PACKED, INDIRECT, EVENT_IDX]) {
        println!("features {features:#x}");
        write_and_verify(&mut host.disk("d", features), past_the_wrap(features) / 2);
    }
}

#[test]
fn rings_of_any_allowed_size_work_and_layouts_mix() {
    let host = Setup::new().nets(&["a", "b"]).start();
    let mut b = host.nic("b", 0);
    let (split, packed) = ([1, 2, 1024, 32768], [1, 3, 255, 1000, 32768]);
    let split = split.map(|size| (0, size)).into_iter();
    for (layout, queue_size) in split.chain(packed.map(|size| (PACKED, size))) {
        println!("size {queue_size}, features {layout:#x}");
        let options = Options {
            queue_size,
            ..Options::with(layout | EVENT_IDX)
        };
        let mut a = host.nic_with("a", &options, ReceiveBuffers::default());
        stream(&mut a, &mut b, 1100);
        stream(&mut b, &mut a, 1100);
    }
}

#[test]
fn rings_stop_at_their_exact_position_resume_there_and_survive_a_reboot() {
    for cores in MODES {
        let setup = Setup::with_cores(cores, "");
        let host = setup.nets(&["a", "b"]).cached_disk("d").start();
        for layout in LAYOUTS {
            let (mut a, mut b) = (host.nic("a", layout), host.nic("b", 0));
            let mut disk = host.disk("d", layout);
            for round in 1..=6 {
                stream(&mut a, &mut b, 100);
                stream(&mut b, &mut a, 77);
                write_and_verify(&mut disk, 25);
                for connection in [&mut a.connection, &mut disk.connection] {
                    let ours: Vec<_> = connection.queues.iter().map(|q| q.ring.base()).collect();
                    assert_eq!(connection.stop().unwrap(), ours);
                    connection.start().unwrap();
                }
                if round == 5 {
                    a.reset().unwrap();
                    disk.reset().unwrap();
                }
            }
        }
    }
}

#[test]
fn stopping_a_busy_disk_neither_loses_nor_repeats_a_request() {
    let host = Setup::new().disk("d", "").start();
    for layout in LAYOUTS {
        let before = host.counter("d", "writes");
        let mut disk = host.disk("d", layout);
        for _ in 0..10 {
            for block in 0..64 {
                let write = Request::write(8 * block, &[1; 4096]);
                disk.submit(0, &write).unwrap();
            }
            let stopped_at = disk.connection.stop().unwrap();
            let done = std::iter::from_fn(|| disk.try_complete().unwrap()).count();
            assert_eq!(stopped_at, [disk.connection.queues[0].ring.base()]);
            disk.connection.start().unwrap();
            for _ in done..64 {
                assert_eq!(disk.complete().unwrap().status, Status::Ok);
            }
        }
        host.expect_counters("d", &[("writes", before + 640)]);
    }
}

#[test]
fn a_ring_is_examined_when_it_starts_though_no_kick_comes() {
    for cores in MODES {
        let host = Setup::with_cores(cores, "").cached_disk("d").start();
        for layout in LAYOUTS {
            let mut disk = Disk::open(&host.socket("d"), &Options::with(layout)).unwrap();
            disk.submit(0, &Request::read(0, 512)).unwrap();
            disk.connection.queues[0].kick.read().unwrap();
            disk.connection.start().unwrap();
            assert_eq!(disk.complete().unwrap().status, Status::Ok);
        }
    }
}

#[test]
fn a_kick_before_the_ring_is_enabled_is_neither_lost_nor_served_early() {
    for cores in MODES {
        let setup = Setup::with_cores(cores, "");
        let host = setup.nets(&["a", "b"]).cached_disk("d").start();
        let options = Options::default();
        let mut a = host.unstarted_nic("a", &options, ReceiveBuffers::default());
        let mut b = host.nic("b", 0);
        let mut disk = Disk::open(&host.socket("d"), &options).unwrap();
        for (connection, ring) in [(&a.connection, 1), (&disk.connection, 0)] {
            connection.share_memory().unwrap();
            connection.start_ring(ring).unwrap();
        }
        a.send(&frame("a", "b")).unwrap();
        disk.submit(0, &Request::read(0, 512)).unwrap();
        sleep(Duration::from_millis(50));
        b.expect_nothing();
        assert!(disk.try_complete().unwrap().is_none());

        a.connection.enable(1, true).unwrap();
        disk.connection.enable(0, true).unwrap();
        b.expect(&frame("a", "b"));
        assert_eq!(disk.complete().unwrap().status, Status::Ok);
    }
}

#[test]
fn without_protocol_features_rings_start_enabled_and_legacy_nics_work() {
    let host = Setup::new().nets(&["a", "b"]).cached_disk("d").start();
    let mut b = host.nic("b", 0);
    for features in [VERSION_1, 0, MERGEABLE, PROTOCOL_FEATURES] {
        let options = Options {
            features,
            ..Options::default()
        };
        let mut a = host.nic_with("a", &options, ReceiveBuffers::default());
        stream(&mut a, &mut b, 300);
        stream(&mut b, &mut a, 300);
        if features != MERGEABLE {
            write_and_verify(&mut host.disk_with("d", &options), 2);
        }
    }
}

#[test]
fn the_reset_message_stops_every_ring_and_the_device_starts_again() {
    let host = Setup::new().nets(&["a", "b"]).start();
    let (mut a, mut b) = (host.nic("a", PACKED), host.nic("b", 0));
    stream(&mut a, &mut b, 10);
    a.connection.ask(|front| front.reset_device()).unwrap();
    assert_eq!(host.expect_state("a", State::Connected).virtqueues, 0);
    a.reset().unwrap();
    stream(&mut a, &mut b, 10);
}

#[test]
fn a_polling_guest_gets_no_interrupt_and_a_polling_core_asks_for_no_kick() {
    let setup = Setup::with_cores(1, "poll_us = 10000000");
    let host = setup.nets(&["a", "b"]).start();
    for features in subsets(&[PACKED, EVENT_IDX]) {
        let options = Options {
            wait: Wait::Poll,
            ..Options::with(features)
        };
        let connect = |name| host.nic_with(name, &options, ReceiveBuffers::default());
        let (mut a, mut b) = (connect("a"), connect("b"));
        let mut notifications = || {
            stream(&mut a, &mut b, 500);
            let kicks = [a.connection.queues[1].kicks, b.connection.queues[0].kicks];
            (
                kicks,
                host.counter("a", "interrupts"),
                host.counter("b", "interrupts"),
            )
        };
        assert_eq!(notifications(), notifications(), "features {features:#x}");
    }
}

#[test]
fn a_receive_queue_never_asks_for_a_kick_even_when_its_thread_sleeps() {
    let host = Setup::with_cores(0, "").nets(&["a", "b"]).start();
    for features in subsets(&[PACKED, EVENT_IDX]) {
        let (mut a, mut b) = (host.nic("a", features), host.nic("b", features));
        let before = b.connection.queues[0].kicks;
        stream(&mut a, &mut b, 1000);
        assert_eq!(b.connection.queues[0].kicks, before);
        eventually("the sender's thread has slept, and needed a kick", || {
            stream(&mut a, &mut b, 1);
            a.connection.queues[1].kicks > 0
        });
    }
}
