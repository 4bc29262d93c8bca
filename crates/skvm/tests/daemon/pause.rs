//! `skvm device pause`, `resume` and `refresh`.

use std::fs::{self, File};
use std::process::Command;

use skvm_control::status::State;
use skvm_rig::front::Options;
use skvm_rig::front::disk::{Request, SECTOR, Status};
use skvm_rig::front::feature::{FLUSH, INDIRECT};

use crate::host::{Host, IMAGE_LEN, LAYOUTS, SKVM, Setup};
use crate::scribe::Scribe;
use crate::traffic::{frame, stream};

#[track_caller]
fn skvm(host: &Host, words: &str) {
    let mut command = Command::new(SKVM);
    let output = command
        .args(words.split(' '))
        .arg("--config")
        .arg(host.config())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn is_locked(host: &Host) -> bool {
    let mut reader = Command::new("qemu-io");
    !reader
        .args(["-f", "raw", "-c", "read 0 512"])
        .arg(host.image("d"))
        .output()
        .unwrap()
        .status
        .success()
}

#[test]
fn a_paused_disk_stands_still_and_is_unlocked_and_then_goes_on() {
    for layout in LAYOUTS {
        let host = Setup::new().cached_disk("d").start();
        let options = Options::with(layout | INDIRECT | FLUSH);
        let scribe = Scribe::start(host.disk_with("d", &options), host.socket("d"));
        for _ in 0..5 {
            scribe.expect_progress();
            assert!(is_locked(&host));
            skvm(&host, "device pause d");
            let (snapshot, writes) = (
                fs::read(host.image("d")).unwrap(),
                host.counter("d", "writes"),
            );
            skvm(&host, "device pause d");
            assert!(!is_locked(&host));
            assert_eq!(host.device("d").unwrap().state, State::Paused);
            assert!(fs::read(host.image("d")).unwrap() == snapshot);
            assert_eq!(host.counter("d", "writes"), writes);
            skvm(&host, "device resume d");
        }
        assert_eq!(scribe.finish().reconnections, 0);
    }
}

#[test]
fn a_pause_holds_through_a_reload_for_a_guest_that_comes_later_and_for_a_nic() {
    let host = Setup::new().nets(&["a", "b"]).cached_disk("d").start();
    skvm(&host, "device pause d");
    let config = fs::read_to_string(host.config()).unwrap();
    fs::write(
        host.config(),
        config.replace("direct = false", "direct = false\nserial = 'new'"),
    )
    .unwrap();
    skvm(&host, "reload");
    let (mut a, mut b, mut disk) = (host.nic("a", 0), host.nic("b", 0), host.disk("d", 0));
    skvm(&host, "device pause d a");
    disk.submit(0, &Request::read(0, 512)).unwrap();
    a.send(&frame("a", "b")).unwrap();
    for name in ["a", "d"] {
        assert_eq!(host.device(name).unwrap().virtqueues, 0);
        skvm(&host, &format!("device resume {name}"));
    }
    assert_eq!(disk.complete().unwrap().status, Status::Ok);
    b.expect(&frame("a", "b"));
    stream(&mut b, &mut a, 10);
}

#[test]
fn a_grown_disk_is_announced_and_can_be_used_to_its_end() {
    let host = Setup::new().cached_disk("d").start();
    let mut disk = host.disk("d", 0);
    assert_eq!(disk.geometry().unwrap().sectors, IMAGE_LEN / SECTOR);
    disk.connection.listen_for_notices().unwrap();
    let image = File::options().write(true).open(host.image("d")).unwrap();
    let ways: [&[&str]; 3] = [
        &["device refresh d"],
        &["reload"],
        &["device pause d", "device resume d"],
    ];
    for (len, commands) in (2..).map(|times| times * IMAGE_LEN).zip(ways) {
        let last = Request::write(len / SECTOR - 1, &[7; 512]);
        assert_eq!(disk.run(&last).unwrap().status, Status::IoError);
        image.set_len(len).unwrap();
        commands.iter().for_each(|words| skvm(&host, words));
        disk.connection.await_config_change().unwrap();
        assert_eq!(disk.geometry().unwrap().sectors, len / SECTOR);
        disk.perform(&last).unwrap();
    }
}
