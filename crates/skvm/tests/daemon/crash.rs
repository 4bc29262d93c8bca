//! The daemon is killed, or stopped, and started again, while its guests go on.

use std::time::{Duration, Instant};

use skvm_control::status::State;
use skvm_rig::front::feature::{EVENT_IDX, FLUSH, IN_ORDER, INDIRECT, MERGEABLE, PACKED};
use skvm_rig::front::{Error, Options, wire};

use crate::host::{Host, LAYOUTS, Setup};
use crate::scribe::Scribe;
use crate::traffic::{frame, random, stream};

fn deep(features: u64) -> Options {
    Options {
        queue_size: 512,
        ..Options::with(features | FLUSH)
    }
}

/// Four disks at depth 128: both layouts, with and without indirect descriptors.
fn survive_kills(kills: usize) {
    let kinds = [
        0,
        PACKED,
        INDIRECT | EVENT_IDX,
        PACKED | INDIRECT | EVENT_IDX,
    ];
    let names = ["a", "b", "c", "d"];
    let setup = Setup::new().disk("a", "").disk("b", "");
    let mut host = setup.cached_disk("c").cached_disk("d").start();
    let scribes = std::iter::zip(names, kinds)
        .map(|(name, kind)| Scribe::start(host.disk_with(name, &deep(kind)), host.socket(name)));
    let scribes: Vec<_> = scribes.collect();
    for (round, pause) in random(1, kills, 8000).into_iter().enumerate() {
        // Now and then it is killed again while it recovers.
        if round % 4 != 3 {
            scribes.iter().for_each(Scribe::expect_progress);
        }
        std::thread::sleep(Duration::from_micros(pause));
        host.kill().unwrap();
        host.start_again().unwrap();
    }
    for scribe in scribes {
        let tally = scribe.finish();
        assert!(tally.reconnections >= kills / 2, "{tally:?}");
    }
}

#[test]
fn disks_at_depth_128_survive_500_kills() {
    survive_kills(500);
}

#[test]
fn sigterm_finishes_the_requests_in_flight_and_the_next_daemon_does_the_rest() {
    for layout in LAYOUTS {
        let mut host = Setup::new().disk("d", "").start();
        let scribe = Scribe::start(host.disk_with("d", &deep(layout)), host.socket("d"));
        for _ in 0..10 {
            scribe.expect_progress();
            host.restart().unwrap();
        }
        assert!(scribe.finish().reconnections >= 10);
    }
}

#[test]
fn nics_go_on_after_each_kill_and_receive_without_a_kick() {
    for features in [
        0,
        EVENT_IDX | MERGEABLE,
        PACKED,
        PACKED | IN_ORDER | MERGEABLE,
    ] {
        let mut host = Setup::new().nets(&["a", "b"]).start();
        let [mut a, mut b] = ["a", "b"].map(|name| host.nic(name, features));
        for count in random(2, 8, 700) {
            stream(&mut a, &mut b, count + 1);
            host.kill().unwrap();
            host.start_again().unwrap();
            // It is sent while nobody listens, and is not kicked for again.
            a.send(&frame("a", "b")).unwrap();
            b.connection.reconnect(&host.socket("b")).unwrap();
            a.connection.reconnect(&host.socket("a")).unwrap();
            b.expect(&frame("a", "b"));
            a.flush().unwrap();
            // The frames of the last batch may have been sent, and not yet given back.
            b.arrived();
        }
    }
}

fn lose_journals(host: &Host) {
    std::fs::remove_file(host.socket("a").with_extension("journal")).unwrap();
}

#[test]
fn a_packed_nic_whose_journal_is_gone_asks_for_a_reset_and_works_after_one() {
    let mut host = Setup::new().nets(&["a", "b"]).start();
    let [mut a, mut b] = ["a", "b"].map(|name| host.nic(name, PACKED));
    stream(&mut a, &mut b, 100);
    host.kill().unwrap();
    lose_journals(&host);
    host.start_again().unwrap();
    a.connection.reconnect(&host.socket("a")).unwrap();
    b.connection.reconnect(&host.socket("b")).unwrap();
    host.expect_failure("a", "reset the device in the guest");
    a.reset().unwrap();
    host.expect_state("a", State::Running);
    stream(&mut a, &mut b, 100);
}

#[test]
fn a_worker_whose_supervisor_is_killed_lets_go_of_its_guests() {
    let mut host = Setup::new().disk("d", "").start();
    let disk = host.disk_with("d", &deep(0));
    let supervisor = rustix::process::Pid::from_raw(host.pid().cast_signed()).unwrap();
    rustix::process::kill_process(supervisor, rustix::process::Signal::KILL).unwrap();
    let deadline = Instant::now() + skvm_rig::front::PATIENCE;
    while !matches!(disk.connection.check(), Err(Error::Disconnected)) {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(2));
    }
    let scribe = Scribe::start(disk, host.socket("d"));
    host.start_again().unwrap();
    scribe.expect_progress();
    assert_eq!(scribe.finish().reconnections, 1);
}

#[test]
fn a_front_end_that_leaves_journals_unread_is_disconnected() {
    let host = Setup::new().cached_disk("d").start();
    let socket = wire::connect(&host.socket("d")).unwrap();
    let shape = [0, 0, 128 << 16 | 1_u64].map(u64::to_ne_bytes);
    let request = wire::message(wire::Request::GET_INFLIGHT_FD, shape.as_flattened());
    wire::send(&socket, &request.repeat(2), &[]).unwrap();
    host.expect_failure("d", "does not read our replies");
}
