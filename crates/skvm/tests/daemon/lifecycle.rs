//! The daemon's two processes, their sockets, and how they start and end.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, getegid, kill_process, kill_process_group};
use skvm_control::status::State;
use skvm_rig::daemon::Daemon;
use skvm_rig::front::{Disk, Options};
use skvm_rig::tether::tether;

use crate::host::{Host, LAYOUTS, MODES, SKVM, Setup, scratch};
use crate::root::{is_root, run};
use crate::traffic::{eventually, stream, write_and_verify};
use crate::worker::{Worker, descriptors};

fn pid(raw: u32) -> Pid {
    Pid::from_raw(raw.try_into().unwrap()).unwrap()
}

/// A second `skvm serve` with the same config.
fn serve_again(host: &Host) -> Command {
    let mut command = Command::new(SKVM);
    command.args(["serve", "--config"]).arg(host.config());
    tether(&mut command, Signal::TERM).stderr(Stdio::piped());
    command
}

#[test]
fn a_signal_to_the_supervisor_or_its_group_ends_both_processes_cleanly() {
    for signal in [Signal::TERM, Signal::INT] {
        for kill in [kill_process, kill_process_group] {
            let mut host = Setup::new().net("a", "").cached_disk("d").start();
            host.stop().unwrap();
            let daemon = serve_again(&host).process_group(0).spawn().unwrap();
            eventually("it started", || host.status().is_ok());
            let worker = Worker::of(&host);
            let _guests = (host.nic("a", 0), host.disk("d", 0));
            kill(pid(daemon.id()), signal).unwrap();
            let output = daemon.wait_with_output().unwrap();
            assert_eq!(output.status.code(), Some(0), "{output:?}");
            assert!(worker.has_ended());
            for socket in [host.socket("a"), host.socket("d"), host.control_socket()] {
                assert!(!socket.exists(), "{socket:?}");
            }
        }
    }
}

#[test]
fn the_worker_ends_with_a_killed_supervisor_whose_stale_sockets_are_then_replaced() {
    let mut host = Setup::new().cached_disk("d").start();
    let worker = Worker::of(&host);
    let _guest = host.disk("d", 0);
    kill_process(pid(host.pid()), Signal::KILL).unwrap();
    host.stop().unwrap();
    eventually("the worker ended", || worker.has_ended());
    assert!(host.socket("d").exists());

    let mut second = serve_again(&host).spawn().unwrap();
    eventually("it started", || host.status().is_ok());
    write_and_verify(&mut host.disk("d", 0), 4);
    kill_process(Pid::from_child(&second), Signal::TERM).unwrap();
    assert!(second.wait().unwrap().success());
}

#[test]
fn the_supervisor_fails_when_its_worker_dies() {
    let mut daemon = Daemon::start(Path::new(SKVM), "").unwrap();
    kill_process(pid(daemon.status().unwrap().worker_pid), Signal::KILL).unwrap();
    eventually("the supervisor gave up", || {
        !daemon.control_socket().exists()
    });
    assert_eq!(daemon.stop().unwrap().code(), Some(3));
}

#[test]
fn a_second_daemon_is_refused_and_the_first_keeps_its_sockets_and_guests() {
    let host = Setup::new().nets(&["a", "b"]).start();
    let mut a = host.nic("a", 0);
    let second = serve_again(&host).output().unwrap();
    assert_eq!(second.status.code(), Some(2), "{second:?}");
    stream(&mut a, &mut host.nic("b", 0), 10);
    host.expect_counters("b", &[("protocol_errors", 0)]);
}

#[test]
fn a_socket_that_another_program_listens_on_and_a_plain_file_are_left_alone() {
    let mut host = Setup::new().net("a", "").start();
    host.stop().unwrap();
    let socket = host.socket("a");
    let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let refused = serve_again(&host).output().unwrap();
    assert_eq!(refused.status.code(), Some(2), "{refused:?}");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("a.sock"));
    drop(listener);

    fs::remove_file(&socket).unwrap();
    fs::write(&socket, "precious").unwrap();
    assert!(!serve_again(&host).output().unwrap().status.success());
    assert_eq!(fs::read(&socket).unwrap(), b"precious");
}

#[test]
fn sockets_are_for_the_owner_alone_unless_a_group_is_named() {
    let access = |path| {
        let socket = fs::metadata(path).unwrap();
        (socket.mode() & 0o777, socket.gid())
    };
    let ours = getegid().as_raw();
    let host = Setup::new().net("a", "").start();
    assert_eq!(access(host.socket("a")), (0o600, ours));
    assert_eq!(access(host.control_socket()), (0o600, ours));

    let group = format!("socket_group = '{}'", run("id -gn", &[]));
    let host = Setup::new().top_level(&group).net("a", "").start();
    assert_eq!(access(host.socket("a")), (0o660, ours));
    assert_eq!(access(host.control_socket()), (0o600, ours));
}

#[test]
fn an_absent_image_fails_only_its_disk_and_is_looked_for_at_each_connection() {
    let folder = scratch();
    let image = folder.path().join("late.raw");
    let host = Setup::new()
        .disk_at("late", &image, "")
        .disk("d", "")
        .start();
    host.expect_failure("late", "late.raw");
    assert!(host.log().contains("late.raw"));
    assert!(Disk::connect(&host.socket("late"), &Options::default()).is_err());
    write_and_verify(&mut host.disk("d", 0), 4);

    // Each connection opens the file that has the name then.
    for sectors in [64, 128] {
        let _ = fs::remove_file(&image);
        let file = fs::File::create(&image).unwrap();
        file.set_len(sectors * 512).unwrap();
        let mut disk = host.disk("late", 0);
        assert_eq!(disk.geometry().unwrap().sectors, sectors);
        write_and_verify(&mut disk, 4);
        assert_eq!(host.expect_state("late", State::Running).reason, None);
    }
}

#[test]
fn status_follows_a_device_through_its_states() {
    let host = Setup::new().cached_disk("d").start();
    let expect = |state, virtqueues| {
        let device = host.expect_state("d", state);
        assert_eq!((device.virtqueues, device.reason), (virtqueues, None));
    };
    expect(State::Waiting, 0);
    let mut disk = Disk::open(&host.socket("d"), &Options::default()).unwrap();
    expect(State::Connected, 0);
    disk.connection.start().unwrap();
    expect(State::Running, 1);
    disk.connection.stop().unwrap();
    expect(State::Connected, 0);
    drop(disk);
    expect(State::Waiting, 0);
    host.expect_counters("d", &[("connections", 1)]);
}

#[test]
fn no_thread_of_the_worker_has_any_privilege() {
    if !is_root() {
        return;
    }
    let host = Setup::new().disk("d", "").start();
    let mut disk = host.disk("d", 0);
    write_and_verify(&mut disk, 4);
    let worker = Worker::of(&host);
    assert_ne!(worker.pid, host.pid());
    let nobody = ["65534"; 4].join("\t");
    let none = "0".repeat(16);
    for (key, value) in [
        ("Uid", &nobody[..]),
        ("Gid", &nobody),
        ("Groups", ""),
        ("NoNewPrivs", "1"),
        ("CapPrm", &none),
        ("CapEff", &none),
        ("CapAmb", &none),
    ] {
        let mut values = worker.threads(key);
        values.dedup();
        assert_eq!(values, [value], "{key}");
    }
}

#[test]
fn a_hundred_connections_leak_no_descriptor_mapping_or_thread() {
    if !is_root() {
        return;
    }
    for (cores, layout) in MODES.into_iter().zip(LAYOUTS) {
        let host = Setup::with_cores(cores, "")
            .nets(&["a", "b"])
            .cached_disk("d")
            .start();
        let worker = Worker::of(&host);
        let visit = || {
            stream(&mut host.nic("a", layout), &mut host.nic("b", layout), 2);
            write_and_verify(&mut host.disk("d", layout), 2);
        };
        let holdings = || {
            let threads = worker.threads("Name").into_iter();
            // The kernel's helpers for io_uring come and go as they like.
            let threads = threads.filter(|name| !name.starts_with("iou-")).count();
            [descriptors(host.pid()), descriptors(worker.pid), threads]
        };
        visit();
        for name in ["a", "b", "d"] {
            host.expect_state(name, State::Waiting);
        }
        eventually("the daemon knew of this VM", || {
            !host.status().unwrap().placement.vms.is_empty()
        });
        let before = holdings();
        (0..100).for_each(|_| visit());
        eventually("all was given back", || {
            let mut now = holdings().into_iter().zip(before);
            worker.guest_mappings() == 0 && now.all(|(now, before)| now <= before)
        });
    }
}

/// QEMU takes a ring's position from its used index as soon as the socket closes.
#[test]
fn a_daemon_that_stops_completes_nothing_after_it_has_hung_up() {
    let mut host = Setup::new().disk("d", "").start();
    for _ in 0..10 {
        let mut disk = host.disk("d", 0);
        let mut block = 0;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(std::time::Duration::from_millis(10));
                host.restart().unwrap()
            });
            while disk.connection.check().is_ok() {
                if disk.connection.queues[0].ring.free() >= 128 {
                    block = (block + 1) % 64;
                    disk.submit(
                        0,
                        &skvm_rig::front::disk::Request::write(128 * block, &[1; 65536]),
                    )
                    .unwrap();
                }
                disk.try_complete().unwrap();
            }
            while disk.connection.queues[0].ring.take().unwrap().is_some() {}
        });
        assert!(!disk.connection.queues[0].ring.has_used());
    }
}

#[test]
fn a_worker_that_does_not_end_is_killed() {
    let mut host = Setup::new().start();
    let worker = pid(host.status().unwrap().worker_pid);
    rustix::process::kill_process(worker, rustix::process::Signal::STOP).unwrap();
    host.stop().unwrap();
    assert!(rustix::process::test_kill_process(worker).is_err());
    assert!(host.log().contains("is killed"));
}
