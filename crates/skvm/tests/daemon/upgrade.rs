//! `skvm upgrade`: the daemon becomes another program, and its front ends notice nothing.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output};

use skvm_control::client;
use skvm_control::status::State;
use skvm_rig::front::disk::Request;
use skvm_rig::front::feature::{FLUSH, IN_ORDER, INDIRECT, MERGEABLE, PACKED};
use skvm_rig::front::frame::numbered;
use skvm_rig::front::{DirtyLog, Options, wire};

use crate::host::{Host, MODES, SKVM, Setup, mac, scratch};
use crate::root::isolate;
use crate::scribe::Scribe;
use crate::traffic::{Background, frame, stream, write_and_verify};
use crate::worker::descriptors;
use crate::{tap, xdp};

fn upgrade_by(host: &Host, program: &Path, more: &[&Path]) -> Output {
    let mut command = Command::new(program);
    command.args(["upgrade", "--config"]).arg(host.config());
    command.args(more).output().unwrap()
}

#[track_caller]
fn upgrade(host: &Host) {
    assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]);
}

#[test]
fn no_frame_or_request_is_lost_or_reordered_over_many_upgrades() {
    for cores in MODES {
        let setup = Setup::with_cores(cores, "").nets(&["a", "b"]);
        let host = setup.disk("split", "").cached_disk("packed").start();
        let scribes =
            [("split", INDIRECT), ("packed", INDIRECT | PACKED)].map(|(name, features)| {
                Scribe::start(
                    host.disk_with(name, &Options::with(features | FLUSH)),
                    host.socket(name),
                )
            });
        let (mut a, mut b) = (
            host.nic("a", 0),
            host.nic("b", PACKED | IN_ORDER | MERGEABLE),
        );
        let frames = Background::repeat(move || {
            stream(&mut a, &mut b, 300);
            stream(&mut b, &mut a, 300);
        });
        let mut held = Vec::new();
        for _ in 0..20 {
            let old = host.status().unwrap().worker_pid;
            upgrade(&host);
            assert!(!Path::new(&format!("/proc/{old}")).exists());
            frames.expect_progress();
            scribes.iter().for_each(Scribe::expect_progress);
            held.push(descriptors(host.pid()));
        }
        frames.finish();
        for scribe in scribes {
            assert_eq!(scribe.finish().reconnections, 0);
        }
        // One leaked in each upgrade would make a difference of 15.
        let [first, last] = [&held[..5], &held[15..]].map(|it| *it.iter().min().unwrap());
        assert!(last < first + 8, "{held:?}");
    }
}

#[test]
fn the_new_file_runs_under_the_old_process_id_with_the_config_that_was_in_force() {
    let mut host = Setup::new()
        .nets(&["a", "b", "later"])
        .cached_disk("d")
        .start();
    let (mut a, mut b, mut disk) = (host.nic("a", 0), host.nic("b", 0), host.disk("d", 0));
    client::pause(&host.control_socket(), "d").unwrap();
    let config = fs::read_to_string(host.config()).unwrap();
    fs::write(host.config(), config.replace("'later'", "'renamed'")).unwrap();
    let folder = scratch();
    let program = folder.path().join("skvm");
    fs::hard_link(SKVM, &program).unwrap();

    let output = upgrade_by(&host, &program, &[]);
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        output.stdout,
        format!(
            "The daemon runs skvm {version}, from {}.\n",
            program.display()
        )
        .as_bytes(),
        "{output:?}"
    );
    let status = host.status().unwrap();
    assert_eq!(
        (status.supervisor_pid, status.io_cores.len()),
        (host.pid(), 1)
    );
    for pid in [status.supervisor_pid, status.worker_pid] {
        assert_eq!(fs::read_link(format!("/proc/{pid}/exe")).unwrap(), program);
        assert_eq!(
            fs::read_to_string(format!("/proc/{pid}/comm")).unwrap(),
            "skvm\n"
        );
    }
    stream(&mut a, &mut b, 10);
    stream(&mut a, &mut host.nic("later", 0), 10);
    assert_eq!(host.device("d").unwrap().state, State::Paused);
    client::resume(&host.control_socket(), "d").unwrap();
    write_and_verify(&mut disk, 10);

    // A package has replaced the file that runs.
    fs::remove_file(&program).unwrap();
    upgrade(&host);
    write_and_verify(&mut disk, 10);
    assert!(host.stop().unwrap().success());
    assert!(!host.socket("a").exists() && !host.control_socket().exists());
}

#[test]
fn a_program_that_cannot_take_over_leaves_the_old_one_serving() {
    let host = Setup::new().cached_disk("d").start();
    let mut disk = host.disk("d", 0);
    let folder = scratch();
    let script = |name: &str, body: &str| {
        // Through another process, or one that a test forks meanwhile would hold it open for writing.
        let path = folder.path().join(name);
        let write = ["-c", "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$0\""];
        Command::new("sh")
            .args(write)
            .arg(&path)
            .arg(body)
            .status()
            .unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path
    };
    let vanishes = format!("rm \"$0\"; exec {SKVM} \"$@\"");
    for (program, code, words) in [
        (folder.path().join("absent"), 2, "No such file"),
        (script("silent", "true"), 2, "it is not skvm"),
        (
            script("older", "echo 'error: unknown key'; exit 2"),
            2,
            "nothing has changed: unknown key",
        ),
        (script("vanishes", &vanishes), 3, "the old version goes on"),
    ] {
        let output = upgrade_by(&host, SKVM.as_ref(), &["--program".as_ref(), &program]);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{complaint}");
        assert!(complaint.contains(words), "{complaint}");
        write_and_verify(&mut disk, 10);
    }
}

#[test]
fn an_upgrade_keeps_a_half_sent_message_a_stopped_ring_and_a_dirty_log() {
    let host = Setup::new().nets(&["a", "b"]).cached_disk("d").start();
    let (mut a, mut b, mut disk) = (host.nic("a", PACKED), host.nic("b", 0), host.disk("d", 0));
    stream(&mut a, &mut b, 77);
    let positions = a.connection.stop().unwrap();
    let log = DirtyLog::share(&disk.connection).unwrap();
    DirtyLog::switch(&mut disk.connection, true).unwrap();
    let rarp = wire::message(wire::Request::SEND_RARP, &[&b.mac[..], &[0; 2]].concat());
    wire::send(b.connection.stream(), &rarp[..15], &[]).unwrap();

    upgrade(&host);
    assert_eq!(a.connection.stop().unwrap(), positions);
    a.connection.start().unwrap();
    wire::send(b.connection.stream(), &rarp[15..], &[]).unwrap();
    assert_eq!(a.receive().unwrap().frame[6..12], b.mac);
    a.transmit(&frame("a", "b"));
    b.expect(&frame("a", "b"));
    log.take().unwrap();
    disk.perform(&Request::read(0, 64 << 10)).unwrap();
    assert!(log.take().unwrap().len() >= 16);
}

#[test]
fn a_crash_after_an_upgrade_is_survived_too() {
    let mut host = Setup::new().disk("d", "").start();
    let options = Options::with(INDIRECT | PACKED | FLUSH);
    let scribe = Scribe::start(host.disk_with("d", &options), host.socket("d"));
    for _ in 0..5 {
        scribe.expect_progress();
        upgrade(&host);
        scribe.expect_progress();
        host.kill().unwrap();
        host.start_again().unwrap();
    }
    assert!(scribe.finish().reconnections >= 5);
}

#[test]
fn taps_lose_no_frame_in_an_upgrade_and_cards_are_served_again() {
    if !isolate() {
        return;
    }
    let outsides = [
        tap::tap("t0"),
        tap::tap("t1"),
        xdp::card("x0", 1, 1500),
        xdp::card("x1", 1, 1500),
    ];
    let host = Setup::new()
        .switch("default", "uplink = 't0'")
        .switch("other", "uplink = 'x0'\nuplink_type = 'xdp'")
        .net("a", "")
        .net("b", "tap = 't1'")
        .net("c", "switch = 'other'")
        .net("d", "xdp = 'x1'")
        .start();
    let mut talks = std::iter::zip(["a", "b", "c", "d"], outsides).map(|(name, outside)| {
        let (mut guest, mut number) = (host.nic(name, MERGEABLE), 0);
        move || {
            number += 1;
            let out = numbered(mac("far"), guest.mac, number, 100);
            let back = numbered(guest.mac, mac("far"), number, 100);
            guest.send(&out).unwrap();
            outside.send(&back);
            outside.expect(&out);
            guest.expect(&back);
        }
    });
    let taps: Vec<_> = talks.by_ref().take(2).map(Background::repeat).collect();
    let mut cards: Vec<_> = talks.collect();
    for _ in 0..10 {
        upgrade(&host);
        taps.iter().for_each(Background::expect_progress);
        xdp::path(&host, "d", |_| true);
        cards.iter_mut().for_each(|talk| talk());
    }
    taps.into_iter().for_each(|tap| assert!(tap.finish() > 10));
}
