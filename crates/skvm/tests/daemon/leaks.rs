//! Nothing grows in either process, however many front ends and devices come and go.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use skvm_control::client;
use skvm_control::config::{Addition, DeviceKind};
use skvm_control::message::Edit;
use skvm_control::reload::Mode;
use skvm_rig::front::{Options, PATIENCE};

use crate::holdings::{HOLDINGS, holdings};
use crate::host::{Host, MODES, Setup, create_image, mac_text};
use crate::root::is_root;
use crate::traffic::{stream, write_and_verify};

/// Fails if `count` rounds leave the supervisor or the worker holding more than before.
fn expect_no_growth(host: &Host, count: usize, mut round: impl FnMut(usize)) {
    let status = host.status().unwrap();
    let pids = [status.supervisor_pid, status.worker_pid];
    (0..100).for_each(&mut round);
    // Placement takes up to a second to learn of this process, and the manager to see the lanes.
    sleep(Duration::from_millis(1200));
    let before = pids.map(holdings);
    (100..100 + count).for_each(round);
    let deadline = Instant::now() + PATIENCE;
    loop {
        let after = pids.map(holdings);
        let has_grown = |(process, at): (usize, usize)| {
            after[process][at] > before[process][at] + HOLDINGS[at].1
        };
        let mut all = (0..2).flat_map(|process| (0..5).map(move |at| (process, at)));
        let Some((_, at)) = all.find(|&it| has_grown(it)) else {
            return;
        };
        let what = HOLDINGS[at].0;
        assert!(
            Instant::now() < deadline,
            "{what} rose: {before:?} to {after:?}"
        );
        sleep(Duration::from_millis(10));
    }
}

/// Has a NIC and a disk connect, work, and hang up.
fn visit(host: &Host, peer: &mut crate::host::Guest, nic: &str, disk: &str) {
    let options = Options {
        queue_size: 16,
        ..Options::default()
    };
    stream(
        &mut host.nic_with(nic, &options, Default::default()),
        peer,
        2,
    );
    write_and_verify(&mut host.disk_with(disk, &options), 1);
}

fn connect_often(cores: usize, count: usize) {
    let setup = Setup::with_cores(cores, "").nets(&["peer", "a"]);
    let host = setup.disk("d", "direct = false").start();
    let mut peer = host.nic("peer", 0);
    expect_no_growth(&host, count, |_| visit(&host, &mut peer, "a", "d"));
    host.expect_counters("a", &[("connections", 100 + count as u64)]);
}

fn add_and_remove_often(cores: usize, count: usize) {
    let host = Setup::with_cores(cores, "").net("peer", "").start();
    let (mut peer, image) = (host.nic("peer", 0), host.image("d"));
    create_image(&image);
    let change = |edit| {
        let report = client::change(&host.control_socket(), edit, Mode::default());
        assert_eq!(report.unwrap().changes.len(), 1);
    };
    let add = |kind, name: &str, key: &str, value| {
        let (name, keys) = (name.to_owned(), vec![(key.to_owned(), value)]);
        change(Edit::Add(Addition { kind, name, keys }));
    };
    expect_no_growth(&host, count, |round| {
        let [nic, disk] = ["nic", "disk"].map(|kind| format!("{kind}{round}"));
        add(DeviceKind::Net, &nic, "mac", mac_text(&nic));
        add(DeviceKind::Disk, &disk, "path", image.display().to_string());
        visit(&host, &mut peer, &nic, &disk);
        for name in [nic, disk] {
            // A process that another test has forked may hold the socket for a moment.
            let mode = Mode {
                force: true,
                ..Mode::default()
            };
            client::change(&host.control_socket(), Edit::Remove(name), mode).unwrap();
        }
    });
    assert_eq!(host.names(), ["peer"]);
    assert_eq!(fs::read_dir(host.file("run/added")).unwrap().count(), 0);
}

#[test]
fn a_thousand_connects_leak_nothing() {
    if is_root() {
        connect_often(0, 1000);
    }
}

#[test]
fn a_thousand_devices_that_come_and_go_leak_nothing() {
    if is_root() {
        add_and_remove_often(1, 500);
    }
}

#[test]
#[ignore = "slow: make test-full"]
fn ten_thousand_connects_and_devices_leak_nothing_in_either_mode() {
    for cores in MODES.into_iter().filter(|_| is_root()) {
        connect_often(cores, 10_000);
        add_and_remove_often(cores, 5000);
    }
}
