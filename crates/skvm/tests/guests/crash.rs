//! The daemon dies, or is upgraded, under guests that write checksummed blocks and stream TCP.

use std::thread::sleep;
use std::time::Duration;

use skvm_control::config::RingLayout::{self, Split};

use crate::host::{self, Mode};
use crate::pair::{BOTH_LAYOUTS, DISKS, NICS, Pair};
use crate::soak::Soak;

fn kill_under_load(layouts: [RingLayout; 2], kills: u32) {
    let mut pair = Pair::boot(Mode::PollingCore, layouts);
    let soak = Soak::start(&mut pair);
    let mut rng = fastrand::Rng::with_seed(kills.into());
    for _ in 0..kills {
        for side in [0, 1] {
            soak.wait_for_disk(&pair, side);
        }
        sleep(Duration::from_millis(rng.u64(..600)));
        pair.daemon.kill().unwrap();
        pair.daemon.start_again().unwrap();
    }
    soak.finish(&mut pair);
    for side in [0, 1] {
        pair.verify(side);
        let errors = pair.guests[side].run("dmesg | grep -i -e 'I/O error' -e 'is not a head'");
        assert_eq!(errors.unwrap().text, "");
    }
}

#[test]
fn guests_lose_nothing_when_the_daemon_is_killed_20_times() {
    kill_under_load([Split; 2], 20);
}

#[test]
fn a_guest_with_packed_rings_goes_on_after_kills() {
    kill_under_load(BOTH_LAYOUTS, 4);
}

#[test]
fn a_guest_waits_for_an_image_that_is_absent_when_the_daemon_comes_back() {
    let images = host::Images::new();
    let mut daemon = host::serve(Mode::PollingCore, &images.disk("d", 4, ""));
    let mut guest = host::guest(&daemon, &["d"]).start().unwrap();
    guest.check("test -b /dev/vda").unwrap();
    daemon.kill().unwrap();
    std::fs::rename(images.path("d"), images.path("away")).unwrap();
    daemon.start_again().unwrap();
    daemon
        .wait_for("d", |it| {
            it.counters["connections"] > 0 && it.reason.is_some()
        })
        .unwrap();
    guest
        .check("echo late | dd of=/dev/vda conv=sync oflag=direct status=none & sleep 0.3")
        .unwrap();
    std::fs::rename(images.path("away"), images.path("d")).unwrap();
    daemon
        .wait_for("d", |it| it.counters["writes"] == 1)
        .unwrap();
    for command in ["stop", "cont"] {
        guest.qmp(command, serde_json::json!({})).unwrap();
    }
    assert_eq!(guest.check("head -n 1 /dev/vda").unwrap().trim(), "late");
}

#[test]
fn qemu_notices_no_upgrade_and_a_guest_hears_that_its_disk_has_grown() {
    let mut pair = Pair::boot(Mode::PollingCore, BOTH_LAYOUTS);
    let soak = Soak::start(&mut pair);
    let link_changes = |pair: &mut Pair| {
        let count = "cat /sys/class/net/eth0/carrier_changes";
        pair.guests
            .each_mut()
            .map(|guest| guest.check(count).unwrap())
    };
    let before = link_changes(&mut pair);
    for side in [0, 1, 0, 1, 0] {
        soak.wait_for_progress(&pair, side);
        let stranded = pair.daemon.upgrade(env!("CARGO_BIN_EXE_skvm").as_ref());
        assert_eq!(stranded.unwrap(), [""; 0]);
    }
    soak.finish(&mut pair);
    assert_eq!(link_changes(&mut pair), before);
    for name in NICS.into_iter().chain(DISKS) {
        assert_eq!(host::counter(&pair.daemon, name, "connections"), 1);
    }

    let image = std::fs::File::options()
        .write(true)
        .open(pair.images.path(DISKS[0]));
    image.unwrap().set_len(6 << 20).unwrap();
    skvm_control::client::refresh(&pair.daemon.control_socket(), DISKS[0]).unwrap();
    let guest = &mut pair.guests[0];
    guest
        .check("until [ $(cat /sys/block/vda/size) = 12288 ]; do sleep 0.1; done")
        .unwrap();
    guest
        .check("dd if=/tmp/payload of=/dev/vda bs=1M seek=5 oflag=direct status=none")
        .unwrap();
}
