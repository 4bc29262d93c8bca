//! While a guest migrates, each page that the daemon changes is in the dirty log.

use std::collections::BTreeSet;

use skvm_rig::front::disk::Request;
use skvm_rig::front::feature::{EVENT_IDX, FLUSH, IN_ORDER, INDIRECT, LOG_ALL, MERGEABLE};
use skvm_rig::front::memory::{Backing, START};
use skvm_rig::front::nic::ReceiveBuffers;
use skvm_rig::front::{Connection, DirtyLog, Disk, Memory, Options, wire};

use crate::host::{LAYOUTS, Setup, mac};
use crate::traffic::{frame, udp};

/// Not a multiple of eight pages, so that regions meet within a byte of the log.
const REGION: u64 = 259 * DirtyLog::PAGE;
const REGIONS: u64 = 6;

fn small(features: u64) -> Options {
    Options {
        queue_size: 64,
        memory: Some(Memory::with_regions(REGIONS, REGION, Backing::Shared).unwrap()),
        ..Options::with(features)
    }
}

fn snapshot(connection: &Connection) -> Vec<u8> {
    let mut bytes = vec![0; usize::try_from(REGIONS * REGION).unwrap()];
    connection.memory().read(START, &mut bytes);
    bytes
}

/// The device is stopped, and the driver has done nothing since `before`.
#[track_caller]
fn expect_logged(connection: &Connection, before: &[u8], log: &DirtyLog, least: usize) {
    let (now, marked) = (snapshot(connection), log.take().unwrap());
    let pages = (START..)
        .step_by(4096)
        .zip(before.chunks(4096).zip(now.chunks(4096)));
    let changed: BTreeSet<_> = pages
        .filter(|(_, (a, b))| a != b)
        .map(|(at, _)| at)
        .collect();
    assert!(changed.len() >= least, "only {changed:x?} changed");
    let missed: Vec<_> = changed.difference(&marked).collect();
    assert!(
        missed.is_empty(),
        "{missed:x?} changed, and were not logged"
    );
    assert!(
        marked.len() <= changed.len() + 8,
        "{marked:x?} for {changed:x?}"
    );
}

fn begin(connection: &mut Connection) -> DirtyLog {
    let log = DirtyLog::share(connection).unwrap();
    DirtyLog::switch(connection, true).unwrap();
    log
}

#[test]
fn disk_reads_statuses_and_rings_are_logged_until_the_migration_ends() {
    for features in LAYOUTS
        .into_iter()
        .flat_map(|it| [it, it | INDIRECT | EVENT_IDX])
    {
        let host = Setup::new().disk("d", "").start();
        let mut disk = host.disk_with("d", &small(features | FLUSH));
        disk.perform(&Request::write(0, &vec![0x5a; 1 << 19]))
            .unwrap();
        let log = begin(&mut disk.connection);
        let mut expected = 0;
        for logging in [true, false] {
            disk.connection.stop().unwrap();
            for len in [512, 4096, 70 << 10, 200 << 10, 300 << 10] {
                disk.submit(0, &Request::read(0, len)).unwrap();
            }
            disk.submit(0, &Request::serial()).unwrap();
            log.take().unwrap();
            let before = snapshot(&disk.connection);
            disk.connection.start().unwrap();
            expected += 5;
            host.expect_counters("d", &[("reads", expected)]);
            disk.connection.stop().unwrap();
            match logging {
                true => expect_logged(&disk.connection, &before, &log, 140),
                false => assert_eq!(log.take().unwrap(), BTreeSet::new()),
            }
            while disk.try_complete().unwrap().is_some() {}
            DirtyLog::switch(&mut disk.connection, false).unwrap();
        }
    }
}

#[test]
fn received_frames_and_both_rings_are_logged_from_the_moment_that_is_asked_for() {
    for features in LAYOUTS
        .into_iter()
        .flat_map(|it| [it, it | MERGEABLE | IN_ORDER])
    {
        let host = Setup::new().nets(&["a", "b"]).start();
        let mut a = host.nic("a", 0);
        let mut b = host.nic_with("b", &small(features), ReceiveBuffers::default());
        let log = begin(&mut b.connection);
        let before = snapshot(&b.connection);
        for len in (0..20).map(|step| 1400 - 60 * step) {
            a.transmit(&udp("a", "b", len).to_frame());
        }
        b.connection.stop().unwrap();
        expect_logged(&b.connection, &before, &log, 8);

        b.send(&frame("b", "a")).unwrap();
        let before = snapshot(&b.connection);
        b.connection.start().unwrap();
        a.expect(&frame("b", "a"));
        b.connection.stop().unwrap();
        expect_logged(&b.connection, &before, &log, 1);
    }
}

#[test]
fn what_was_marked_before_a_new_log_came_is_in_that_too() {
    let host = Setup::new().nets(&["a", "b"]).start();
    let mut a = host.nic("a", 0);
    let mut b = host.nic_with("b", &small(0), ReceiveBuffers::default());
    begin(&mut b.connection);
    // On `cont`, QEMU starts the rings first, and never reads its old log again.
    b.connection.stop().unwrap();
    let before = snapshot(&b.connection);
    b.connection.start().unwrap();
    (0..20).for_each(|_| a.transmit(&udp("a", "b", 1400).to_frame()));
    let log = DirtyLog::share(&b.connection).unwrap();
    b.connection.stop().unwrap();
    expect_logged(&b.connection, &before, &log, 8);
}

#[test]
fn a_device_that_starts_in_mid_migration_waits_for_its_log() {
    let host = Setup::new().cached_disk("d").start();
    let mut disk = Disk::connect(&host.socket("d"), &small(LOG_ALL)).unwrap();
    disk.submit(0, &Request::read(0, 8192)).unwrap();
    assert_eq!(host.device("d").unwrap().virtqueues, 0);
    let before = snapshot(&disk.connection);
    let log = DirtyLog::share(&disk.connection).unwrap();
    host.expect_counters("d", &[("reads", 1)]);
    disk.connection.stop().unwrap();
    expect_logged(&disk.connection, &before, &log, 2);
}

#[test]
fn a_guest_that_has_arrived_is_announced_but_only_under_its_own_address() {
    let host = Setup::new().nets(&["a", "b"]).start();
    let (a, mut b) = (host.nic("a", 0), host.nic("b", 0));
    for claimed in [mac("b"), mac("a")] {
        let message = wire::message(wire::Request::SEND_RARP, &[&claimed[..], &[0; 2]].concat());
        wire::send(a.connection.stream(), &message, &[]).unwrap();
    }
    let rarp = b.receive().unwrap().frame;
    assert_eq!(
        rarp[..14],
        [&[0xff; 6][..], &mac("a"), &[0x80, 0x35]].concat()
    );
    assert_eq!(
        (rarp.len(), &rarp[20..28]),
        (60, &[&[0, 3][..], &mac("a")].concat()[..])
    );
    b.expect_nothing();
}
