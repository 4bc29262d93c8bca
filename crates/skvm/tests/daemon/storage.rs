//! Disks on storage that loses power, fails or stalls, and on block devices.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::Duration;

use skvm_control::message::Place;
use skvm_rig::front::disk::{Request, SECTOR, Status};
use skvm_rig::front::feature::WRITE_ZEROES;
use skvm_rig::front::frame::pattern;
use skvm_rig::front::{Framing, Options};

use crate::disk::{ALL_REQUESTS, use_every_request};
use crate::host::{IMAGE_LEN, Setup, create_image, scratch};
use crate::memory::HOT_PLUG;
use crate::root::{freeze, isolate, loop_device, mount, run};
use crate::traffic::{eventually, stream, write_and_verify, write_and_verify_framed};
use crate::volume::Volume;
use crate::worker::Worker;

#[test]
fn a_write_survives_a_power_cut_once_it_is_flushed_and_not_before() {
    if !isolate() {
        return;
    }
    for keys in ["direct = false", "direct = true"] {
        let volume = Volume::new();
        let host = Setup::new().disk_at("d", &volume.image(), keys).start();
        let mut disk = host.disk("d", ALL_REQUESTS);
        let data = pattern(1, 1 << 16);
        disk.perform(&Request::write(0, &data)).unwrap();
        assert!(!volume.after_power_cut().starts_with(&data), "{keys}");
        disk.perform(&Request::flush()).unwrap();
        assert!(volume.after_power_cut().starts_with(&data), "{keys}");

        disk.perform(&Request::write_zeroes(0, 128, 1)).unwrap();
        disk.perform(&Request::flush()).unwrap();
        assert!(
            volume.after_power_cut().starts_with(&[0; 1 << 16]),
            "{keys}"
        );
    }
}

#[test]
fn so_does_a_write_to_a_qcow2_image() {
    if !isolate() {
        return;
    }
    let volume = Volume::new();
    run(
        "qemu-img create -q -f qcow2",
        &[&volume.image(), "4M".as_ref()],
    );
    let keys = "format = 'qcow2'\ndirect = false";
    let host = Setup::new().disk_at("d", &volume.image(), keys).start();
    let mut disk = host.disk("d", 0);
    let survives = || {
        volume
            .after_power_cut()
            .chunks(4096)
            .any(|it| it == [2; 4096])
    };
    // The first makes the cluster, which takes a flush of its own.
    for byte in [1, 2] {
        disk.perform(&Request::write(0, &[byte; 4096])).unwrap();
    }
    assert!(!survives());
    disk.perform(&Request::flush()).unwrap();
    assert!(survives());
}

#[test]
fn for_a_driver_that_cannot_flush_every_write_survives_a_power_cut() {
    if !isolate() {
        return;
    }
    for keys in ["direct = false", "direct = true"] {
        let volume = Volume::new();
        let host = Setup::new().disk_at("d", &volume.image(), keys).start();
        let options = Options::with(WRITE_ZEROES);
        let mut disk = host.disk_with("d", &options);
        let data = pattern(1, 1 << 16);
        disk.perform(&Request::write(0, &data)).unwrap();
        assert!(volume.after_power_cut().starts_with(&data), "{keys}");
        disk.perform(&Request::write_zeroes(0, 128, 0)).unwrap();
        assert!(
            volume.after_power_cut().starts_with(&[0; 1 << 16]),
            "{keys}"
        );
    }
}

#[test]
fn a_flush_that_fails_is_not_acknowledged_nor_is_a_later_one() {
    if !isolate() {
        return;
    }
    // A thin device whose pool runs out: writes enter the cache, and are lost on their way down.
    let folder = scratch();
    let pool = mount(
        "-t tmpfs -o size=64k",
        Path::new("pool"),
        folder.path().join("pool"),
    );
    create_image(&pool.path.join("thin"));
    let device = loop_device(&pool.path.join("thin"), 512);
    let host = Setup::new()
        .disk_at("d", &device.path, "direct = false")
        .start();
    let mut disk = host.disk("d", 0);
    disk.perform(&Request::write(0, &pattern(1, 1 << 20)))
        .unwrap();
    // Linux reports the loss once, but a second flush does not bring the data back.
    for _ in 0..2 {
        assert_eq!(disk.run(&Request::flush()).unwrap().status, Status::IoError);
    }
    host.expect_counters("d", &[("errors", 2)]);
}

#[test]
fn a_write_that_only_partly_fits_on_a_full_file_system_fails() {
    if !isolate() {
        return;
    }
    let folder = scratch();
    let small = mount(
        "-t tmpfs -o size=64k",
        Path::new("small"),
        folder.path().join("small"),
    );
    create_image(&small.path.join("image"));
    let host = Setup::new()
        .disk_at("d", &small.path.join("image"), "on_error = 'report'")
        .start();
    let mut disk = host.disk("d", WRITE_ZEROES);
    let write = Request::write(0, &pattern(1, 1 << 17));
    assert_eq!(disk.run(&write).unwrap().status, Status::IoError);
    // tmpfs cannot clear a range in place, so this takes the daemon's other way.
    disk.perform(&Request::write_zeroes(0, 8, 0)).unwrap();
    assert_eq!(disk.perform(&Request::read(0, 4096)).unwrap(), [0; 4096]);
}

#[test]
fn a_block_device_serves_every_request() {
    if !isolate() {
        return;
    }
    for (block_size, direct) in [(512, true), (512, false), (4096, true)] {
        let folder = scratch();
        let file = folder.path().join("backing");
        create_image(&file);
        let device = loop_device(&file, block_size);
        let keys = format!("direct = {direct}\ndiscard = true\nblock_size = {block_size}");
        let host = Setup::new().disk_at("d", &device.path, &keys).start();
        let mut disk = host.disk("d", ALL_REQUESTS);
        assert_eq!(disk.geometry().unwrap().sectors, IMAGE_LEN / SECTOR);
        let expected = use_every_request(&mut disk);
        assert!(fs::read(&file).unwrap().starts_with(&expected));
        for skew in [1, 512] {
            write_and_verify_framed(&mut disk, 4, |disk, request| Framing {
                skew,
                ..disk.usual_framing(request)
            });
        }
    }
}

#[test]
fn a_stalled_disk_holds_up_no_other_device_on_its_core() {
    if !isolate() {
        return;
    }
    for keys in ["direct = false", "direct = true"] {
        let volume = Volume::new();
        let setup = Setup::new().nets(&["a", "b"]).disk("other", "");
        let host = setup.disk_at("slow", &volume.image(), keys).start();
        let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
        let (mut slow, mut other) = (host.disk("slow", ALL_REQUESTS), host.disk("other", 0));
        let frozen = freeze(&volume.mount);
        for block in 0..60 {
            slow.submit(0, &Request::write(8 * block, &[5; 4096]))
                .unwrap();
        }
        slow.submit(0, &Request::write_zeroes(1024, 8, 0)).unwrap();
        stream(&mut a, &mut b, 1000);
        write_and_verify(&mut other, 10);
        other.perform(&Request::flush()).unwrap();
        Worker::of(&host).expect_rest();
        assert!(slow.try_complete().unwrap().is_none());
        drop(frozen);
        for _ in 0..61 {
            assert_eq!(slow.complete().unwrap().status, Status::Ok);
        }
    }
}

#[test]
fn moving_a_stalled_disk_or_reconnecting_to_it_holds_up_no_other_device() {
    if !isolate() {
        return;
    }
    let volume = Volume::new();
    let setup = Setup::new().nets(&["a", "b"]);
    let host = setup.disk_at("slow", &volume.image(), "").start();
    let others_are_served = || {
        // Time for the daemon to get stuck, if it is going to.
        thread::sleep(Duration::from_millis(50));
        host.move_device("a", Place::Thread).unwrap();
        host.move_device("a", Place::Auto).unwrap();
        stream(&mut host.nic("a", 0), &mut host.nic("b", 0), 10);
        assert_eq!(host.counter("slow", "writes"), 0);
    };
    let mut slow = host.disk("slow", 0);
    thread::scope(|scope| {
        let frozen = freeze(&volume.mount);
        slow.submit(0, &Request::write(0, &[5; 4096])).unwrap();
        slow.perform(&Request::serial()).unwrap();
        scope.spawn(|| host.move_device("slow", Place::Thread).unwrap());
        others_are_served();
        drop(slow);
        let successor = scope.spawn(|| host.disk("slow", 0).perform(&Request::read(0, 4096)));
        others_are_served();
        drop(frozen);
        // The new guest must not be served until the old one's write can no longer land.
        assert_eq!(successor.join().unwrap().unwrap(), [5; 4096]);
    });
}

#[test]
fn unplugged_memory_stays_mapped_until_its_last_request_ends() {
    if !isolate() {
        return;
    }
    let volume = Volume::new();
    let host = Setup::new()
        .disk_at("d", &volume.image(), "direct = false")
        .start();
    let worker = Worker::of(&host);
    let mut disk = host.disk("d", 0);
    let region = disk.connection.add_region(HOT_PLUG, 1 << 20).unwrap();
    let there = Framing {
        at: Some(HOT_PLUG),
        ..Framing::default()
    };
    let data = pattern(1, 1 << 16);
    let frozen = freeze(&volume.mount);
    disk.submit_framed(0, &Request::write(0, &data), &there)
        .unwrap();
    // Once this has overtaken the write, the daemon holds that.
    disk.perform(&Request::serial()).unwrap();
    disk.connection.remove_region(&region).unwrap();
    assert_eq!(worker.guest_mappings(), 2);
    drop(frozen);
    assert_eq!(disk.complete().unwrap().status, Status::Ok);
    assert!(disk.perform(&Request::read(0, 1 << 16)).unwrap() == data);
    eventually("the region was unmapped", || worker.guest_mappings() == 1);
}
