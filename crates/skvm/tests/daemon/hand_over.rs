//! An image passes between daemons, hosts and QEMU's tools whenever its disk's rings stop.

use std::fs::{self, File};

use rustix::process::{
    Pid, PidfdFlags, PidfdGetfdFlags, Signal, kill_process, pidfd_getfd, pidfd_open,
};
use skvm_control::client;
use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::feature::{FLUSH, INDIRECT};
use skvm_rig::front::frame::pattern;
use skvm_rig::front::{Disk, Options};

use crate::host::{IMAGE_LEN, SKVM, Setup};
use crate::qcow2::images::Images;
use crate::root::{is_root, isolate, loop_device};
use crate::scribe::Scribe;
use crate::traffic::eventually;
use crate::worker::Worker;

#[test]
fn a_destination_that_connected_early_sees_all_that_the_source_wrote() {
    if !isolate() {
        return;
    }
    for format in ["raw", "qcow2"] {
        let images = Images::new();
        let shared = images.path("shared");
        images.img(&format!("create -f {format} shared 4M"));
        File::options()
            .write(true)
            .open(&shared)
            .unwrap()
            .set_len(IMAGE_LEN)
            .unwrap();
        // Two hosts' views of one LUN, each with a page cache of its own.
        let views = [(); 2].map(|()| loop_device(&shared, 512));
        let keys = format!("format = '{format}'\ndirect = false");
        let hosts = views
            .each_ref()
            .map(|it| Setup::new().disk_at("d", &it.path, &keys).start());
        let mut disks = hosts
            .each_ref()
            .map(|it| Disk::open(&it.socket("d"), &Options::with(FLUSH)).unwrap());
        let mut expected = vec![0; 1 << 20];
        for turn in 0..4 {
            let disk = &mut disks[turn % 2];
            disk.connection.start().unwrap();
            assert!(
                disk.perform(&Request::read(0, 1 << 20)).unwrap() == expected,
                "{format}, turn {turn}"
            );
            let data = pattern(turn as u64, (turn + 1) << 17);
            disk.perform(&Request::write(0, &data)).unwrap();
            expected[..data.len()].copy_from_slice(&data);
            disk.connection.stop().unwrap();
            // Now this cache has all of the image, and is about to go stale.
            fs::read(&views[turn % 2].path).unwrap();
        }
    }
}

#[test]
fn an_image_is_not_written_until_its_lock_is_had() {
    let images = Images::chain("cluster_size=64k");
    let (source, destination) = (images.serve(""), images.serve(""));
    let mut running = source.disk("d", 0);
    let before = fs::read(images.path("top")).unwrap();
    let mut waiting = destination.disk("d", 0);
    waiting.submit(0, &Request::write(8, &[2; 512])).unwrap();
    destination.expect_failure("d", "lock");
    assert!(fs::read(images.path("top")).unwrap() == before);
    running.perform(&Request::write(0, &[1; 512])).unwrap();
    running.connection.stop().unwrap();
    assert_eq!(waiting.complete().unwrap().status, Status::Ok);
    assert_eq!(waiting.perform(&Request::read(0, 512)).unwrap(), [1; 512]);
    waiting.connection.stop().unwrap();
    images.img("check top");
}

#[test]
fn qemu_img_can_snapshot_write_and_grow_an_image_while_its_rings_are_stopped() {
    let images = Images::chain("cluster_size=64k");
    let host = images.serve("");
    let mut disk = host.disk("d", 0);
    disk.perform(&Request::write(0, &[1; 512])).unwrap();
    // Backing files are shared with readers only.
    assert!(images.can("check middle") && !images.can("snapshot -c no middle"));
    assert!(!images.can("snapshot -c paused top"));
    disk.connection.stop().unwrap();
    images.img("snapshot -c now middle");
    images.img("snapshot -c paused top");
    images.img("resize top 2G");
    images.io("top", &["write -P 3 512k 512"]);
    disk.connection.start().unwrap();
    assert_eq!(disk.geometry().unwrap().sectors, 4 << 20);
    assert_eq!(disk.perform(&Request::read(1024, 512)).unwrap(), [3; 512]);
    for sector in [0, 3 << 20] {
        disk.perform(&Request::write(sector, &[2; 512])).unwrap();
    }
    disk.connection.stop().unwrap();
    images.img("check top");
    images.io("top", &["read -P 2 0 512", "read -P 2 1536M 512"]);
    images.img("snapshot -a paused top");
    images.io("top", &["read -P 1 0 512"]);

    // The files that are open are no longer the image's chain.
    fs::copy(images.path("middle"), images.path("other")).unwrap();
    images.img("rebase -u -b other -F qcow2 top");
    disk.connection.start().unwrap();
    host.expect_failure("d", "another backing file");
    assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]);
    host.expect_failure("d", "another backing file");
    images.img("check top");
}

#[test]
fn a_busy_overlay_passes_through_upgrades_and_snapshots_and_stays_clean() {
    let images = Images::new();
    images.img("create -f qcow2 base 2M");
    images.img("create -f qcow2 -o cluster_size=8k -b base -F qcow2 top");
    let host = images.serve("");
    let scribe = Scribe::start(host.disk("d", INDIRECT), host.socket("d"));
    for round in 0..5 {
        // After each snapshot, every write needs a new cluster again.
        client::pause(&host.control_socket(), "d").unwrap();
        images.img(&format!("snapshot -c round{round} top"));
        client::resume(&host.control_socket(), "d").unwrap();
        assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]);
        assert!(!images.can("snapshot -c no top") && !images.can("snapshot -c no base"));
        scribe.expect_progress();
    }
    assert_eq!(scribe.finish().reconnections, 0);
    images.img("check -U top");
}

#[test]
fn a_read_only_disk_waits_until_a_killed_daemon_has_let_go_of_its_image() {
    if !is_root() {
        return;
    }
    let setup = Setup::new().disk("d", "read_only = true");
    let mut host = setup.start();
    let _guest = host.disk("d", 0);
    // We keep its file open, as an io_uring does whose read is still with the device.
    let worker = Worker::of(&host);
    let pid = Pid::from_raw(worker.pid.try_into().unwrap()).unwrap();
    let mut open = fs::read_dir(format!("/proc/{}/fd", worker.pid))
        .unwrap()
        .flatten();
    let image = open.find(|it| fs::read_link(it.path()).is_ok_and(|it| it == host.image("d")));
    let number = image
        .unwrap()
        .file_name()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    let process = pidfd_open(pid, PidfdFlags::empty()).unwrap();
    let lingering = pidfd_getfd(process, number, PidfdGetfdFlags::empty()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    eventually("the worker ended", || worker.has_ended());

    host.restart().unwrap();
    let mut disk = host.disk("d", 0);
    disk.submit(0, &Request::read(0, 512)).unwrap();
    host.expect_failure("d", "earlier daemon");
    assert!(disk.try_complete().unwrap().is_none());
    drop(lingering);
    assert_eq!(disk.complete().unwrap().status, Status::Ok);
}
