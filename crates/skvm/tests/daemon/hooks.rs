//! `skvm device add` and `remove`, as the hooks of libvirt and Proxmox use them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use crate::host::{Setup, create_image, mac_text};
use crate::operator::net;
use crate::traffic::{Background, stream, write_and_verify};

fn add(name: &str) -> String {
    format!("device add net {name} mac={}", mac_text(name))
}

#[test]
fn a_device_is_ready_when_add_returns_and_closed_when_remove_does() {
    let host = Setup::new().start();
    create_image(&host.file("d.raw"));
    let add = "device add disk d path=d.raw serial=1234 direct=false";
    assert_eq!(host.changes(add), ["add disk d"]);
    let mut disk = host.disk("d", 0);
    assert!(host.says("args d").contains("d.sock"));
    assert!(host.changes(add).is_empty());
    let limited = host.changes(&format!("{add} max_iops=10_000"));
    assert_eq!(limited, ["change disk d (max_iops unset -> 10000)"]);
    host.refuses(&format!("{add} read_only=true"), &["--force"]);
    host.refuses("device remove d", &["--force"]);
    write_and_verify(&mut disk, 4);

    assert_eq!(host.changes("device remove d --force"), ["remove disk d"]);
    let worker = host.status().unwrap().worker_pid;
    // Only root may look.
    let open = fs::read_dir(format!("/proc/{worker}/fd"))
        .into_iter()
        .flatten();
    let mut open = open
        .flatten()
        .filter_map(|fd| fs::read_link(fd.path()).ok());
    assert!(!open.any(|file| file.ends_with("d.raw")));
    assert!(disk.connection.check().is_err() && !host.socket("d").exists());
    assert!(host.changes("device remove d").is_empty());
    host.refuses("args d", &["no device"]);
}

#[test]
fn an_added_device_outlasts_a_reload_and_a_crash_and_a_removed_one_stays_away() {
    let mut host = Setup::new().net("a", "trunk = [10, 20]").start();
    host.says(&format!("{} trunk=10,20", add("b")));
    host.says(&add("c"));
    host.says("device remove c");
    assert!(host.changes("reload").is_empty());
    let pid = Pid::from_raw(host.pid().try_into().unwrap()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    host.restart().unwrap();
    assert_eq!(host.names(), ["a", "b"]);
    stream(&mut host.nic("a", 0), &mut host.nic("b", 0), 10);
    assert_eq!(host.changes("device remove b"), ["remove net b"]);
}

#[test]
fn a_hook_applies_no_edit_that_is_waiting_for_a_reload_even_a_broken_one() {
    let host = Setup::new().net("a", "").start();
    host.edit(&net("a", ""), &net("pending", ""));
    assert_eq!(host.changes(&add("b")), ["add net b"]);
    host.drop_in("half.toml", "[[net]]\nname =");
    assert_eq!(host.changes(&add("c")), ["add net c"]);
    assert_eq!(host.changes("device remove b"), ["remove net b"]);
    assert_eq!(host.names(), ["a", "c"]);
}

#[test]
fn many_hooks_and_reloads_run_at_once() {
    let host = Setup::new().nets(&["left", "right"]).start();
    let (bystanders, host) = (Background::bystanders(&host), &host);
    let added: usize = thread::scope(|scope| {
        let hook = |number| {
            scope.spawn(move || {
                host.says(&add(&format!("own{number}")));
                host.says(&add(&format!("brief{number}")));
                assert!(host.changes("reload").is_empty());
                host.says(&format!("device remove brief{number}"));
                host.changes(&add("shared")).len()
            })
        };
        let hooks: Vec<_> = (0..8).map(hook).collect();
        hooks.into_iter().map(|hook| hook.join().unwrap()).sum()
    });
    assert_eq!((added, host.names().len()), (1, 2 + 8 + 1));
    assert_eq!(fs::read_dir(host.file("run/added")).unwrap().count(), 9);
    bystanders.finish();
}

#[test]
fn a_bad_device_is_refused_and_leaves_nothing_behind() {
    let host = Setup::new().net("a", "").start();
    let b = add("b");
    for (command, why) in [
        ("device add net b".into(), "`mac` is missing"),
        (format!("{b} mtu=12"), "error: mtu = 12: expected"),
        (format!("{b} mut=1500"), "unknown key"),
        (format!("{b} switch=lan"), "no such switch"),
        (format!("{b} name=c"), "duplicate key"),
        (format!("{b} mtu"), "KEY=VALUE"),
        (format!("{b} ring=split\"\n[[disk]]"), "expected \"split\""),
        (
            format!("device add net b mac={}", mac_text("a")),
            "skvm.toml:",
        ),
        (add("../b"), "has a slash"),
        (format!("{} vlan=5", add("a")), "edit that file"),
        ("device remove a".into(), "edit that file"),
    ] {
        host.refuses(&command, &[why]);
    }
    assert!(host.changes(&add("a")).is_empty());
    assert!(host.changes("device remove ../../skvm").is_empty());
    assert_eq!(host.changes(&format!("{b} --dry-run")), ["add net b"]);
    assert!(host.config().exists() && !host.file("run/added").exists());

    // A device that could not be kept would be lost in a crash.
    File::create(host.file("run/added")).unwrap();
    assert_eq!(host.run(&b).status.code(), Some(3));
    assert_eq!(host.names(), ["a"]);
    assert!(!host.socket("b").exists());
}

#[test]
fn the_daemon_takes_no_added_device_that_another_user_could_have_written() {
    let host = Setup::new().start();
    host.says(&add("a"));
    let file = host.file("run/added/a.toml");
    fs::set_permissions(file, Permissions::from_mode(0o666)).unwrap();
    host.refuses("reload", &["a.toml", "another user"]);
}
