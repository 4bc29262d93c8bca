//! A full or failing disk reports errors or pauses, as its config says, and loses nothing silently.

use std::fs::{self, File};
use std::path::Path;

use skvm_control::status::{Device, State};
use skvm_rig::front::Disk;
use skvm_rig::front::disk::{Request, Status};
use skvm_rig::front::frame::pattern;

use crate::host::{Host, LAYOUTS, SKVM, Setup, create_image};
use crate::qcow2::images::Images;
use crate::root::{Undo, isolate, loop_device, mount, run};
use crate::traffic::eventually;

const PIECE: u32 = 64 << 10;

/// Mounts `small`, with an image `top` that has room for a few pieces until `ballast` goes.
fn nearly_full(images: &Images, format: &str) -> Undo {
    let small = mount(
        "-t tmpfs -o size=3m",
        Path::new("small"),
        images.path("small"),
    );
    images.img(&format!("create -f {format} small/top 8M"));
    fs::write(small.path.join("ballast"), vec![1; 2400 << 10]).unwrap();
    small
}

fn write(piece: u64) -> Request {
    Request::write(piece * 128, &pattern(piece, PIECE as usize))
}

#[track_caller]
fn holds(disk: &mut Disk, piece: u64) -> bool {
    disk.perform(&Request::read(piece * 128, PIECE)).unwrap() == write(piece).data
}

/// Waits until the disk has paused, and let go of its image.
#[track_caller]
fn expect_pause(host: &Host, words: &str) {
    let has_paused =
        |it: &Device| it.virtqueues == 0 && it.reason.as_ref().is_some_and(|it| it.contains(words));
    assert_eq!(host.wait_for("d", has_paused).unwrap().state, State::Paused);
}

fn resume(host: &Host) {
    run(
        &format!("{SKVM} device resume d --config"),
        &[&host.config()],
    );
}

#[test]
fn a_qcow2_image_on_a_full_file_system_fails_writes_stays_clean_and_recovers() {
    if !isolate() {
        return;
    }
    let images = Images::new();
    let small = nearly_full(&images, "qcow2");
    let keys = "format = 'qcow2'\non_error = 'report'";
    let setup = Setup::new().disk_at("d", &small.path.join("top"), keys);
    let host = setup.start();
    let mut disk = host.disk("d", 0);
    let fitted: Vec<_> = (0..24)
        .map(|it| disk.run(&write(it)).unwrap().status == Status::Ok)
        .collect();
    assert!(fitted[0] && !fitted[23]);
    assert!(host.log().contains("No space left"));
    disk.perform(&Request::flush()).unwrap();
    for (piece, &fitted) in (0..).zip(&fitted) {
        assert_eq!(holds(&mut disk, piece), fitted);
    }
    images.img("check -U small/top");
    fs::remove_file(small.path.join("ballast")).unwrap();
    disk.perform(&write(23)).unwrap();
    assert!(holds(&mut disk, 23) && holds(&mut disk, 0));
    disk.connection.stop().unwrap();
    images.img("check small/top");
}

#[test]
fn a_full_disk_pauses_until_it_has_room_and_is_resumed_and_its_guest_sees_no_error() {
    if !isolate() {
        return;
    }
    for (format, layout) in ["raw", "qcow2"]
        .into_iter()
        .flat_map(|it| LAYOUTS.map(|layout| (it, layout)))
    {
        let images = Images::new();
        let small = nearly_full(&images, format);
        let keys = format!("format = '{format}'\non_error = 'pause_when_full'");
        let host = Setup::new()
            .disk_at("d", &small.path.join("top"), &keys)
            .start();
        let mut disk = host.disk("d", layout);
        for piece in 0..24 {
            disk.submit(0, &write(piece)).unwrap();
        }
        expect_pause(&host, "No space left");
        // Too soon.
        resume(&host);
        expect_pause(&host, "No space left");
        assert!(host.counter("d", "writes") < 24);
        fs::remove_file(small.path.join("ballast")).unwrap();
        resume(&host);
        for _ in 0..24 {
            assert_eq!(disk.complete().unwrap().status, Status::Ok);
        }
        assert!((0..24).all(|piece| holds(&mut disk, piece)));
        host.expect_counters("d", &[("writes", 24), ("errors", 0)]);
        if format == "qcow2" {
            images.img("check -U small/top");
        }
    }
}

#[test]
fn only_pause_holds_other_errors_back_and_a_guests_own_mistake_never_pauses() {
    for policy in ["pause", "pause-when-full"] {
        let host = Setup::new()
            .disk("d", &format!("on_error = '{policy}'"))
            .start();
        let mut disk = host.disk("d", 0);
        let past_the_end = disk.run(&Request::read(1 << 40, 512));
        assert_eq!(past_the_end.unwrap().status, Status::IoError);
        File::create(host.image("d")).unwrap();
        disk.submit(0, &Request::read(0, 512)).unwrap();
        let mut expected = Status::IoError;
        if policy == "pause" {
            expect_pause(&host, "a request failed");
            assert!(disk.try_complete().unwrap().is_none());
            create_image(&host.image("d"));
            resume(&host);
            expected = Status::Ok;
        }
        assert_eq!(disk.complete().unwrap().status, expected);
    }
}

#[test]
fn writes_that_the_cache_has_lost_are_reported_whatever_the_policy() {
    if !isolate() {
        return;
    }
    for format in ["raw", "qcow2"] {
        // A thin device whose pool runs out: writes enter the cache, and are lost on their way down.
        let images = Images::new();
        let small = nearly_full(&images, format);
        let thin = File::options().write(true).open(small.path.join("top"));
        thin.unwrap().set_len(8 << 20).unwrap();
        let device = loop_device(&small.path.join("top"), 512);
        let keys = format!("format = '{format}'\ndirect = false\non_error = 'pause'");
        let mut host = Setup::new().disk_at("d", &device.path, &keys).start();
        let mut disk = host.disk("d", 0);
        // For qcow2, it is our own flush, ahead of the new mapping, that learns of the loss.
        let written = disk.run(&Request::write(0, &pattern(1, 1 << 20))).unwrap();
        assert_eq!(written.status == Status::Ok, format == "raw");
        for _ in 0..2 {
            assert_eq!(disk.run(&Request::flush()).unwrap().status, Status::IoError);
            fs::write(small.path.join("ballast"), []).unwrap();
            assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]);
        }
        // The next daemon opens the image anew, and the kernel tells it of no loss.
        host.restart().unwrap();
        disk.connection.reconnect(&host.socket("d")).unwrap();
        assert_eq!(disk.run(&Request::flush()).unwrap().status, Status::IoError);
        disk.connection.stop().unwrap();
        eventually("it was logged", || {
            host.log().contains("cannot flush the image")
        });
    }
}
