//! Reloads that are refused whole, and those that must be forced.

use std::fs;
use std::os::unix::net::UnixListener;

use skvm_rig::front::feature::READ_ONLY;

use crate::host::Setup;
use crate::operator::net;
use crate::traffic::{Background, eventually, stream, write_and_verify};

#[test]
fn a_mistake_refuses_the_whole_config_and_other_commands_still_reach_the_daemon() {
    let host = Setup::new().nets(&["left", "right"]).start();
    let bystanders = Background::bystanders(&host);
    host.drop_in("a.toml", net("a", ""));
    host.drop_in("b.toml", net("b", "mtu = 12"));
    host.refuses("reload", &["skvm.toml.d/b.toml:4: mtu = 12"]);
    host.edit("name = 'left'", "name = 'left");
    host.refuses("reload", &["invalid TOML"]);
    assert!(host.says("status").contains("right"));
    assert_eq!(host.names(), ["left", "right"]);
    assert!(!host.socket("a").exists());
    bystanders.finish();
}

#[test]
fn a_socket_that_cannot_be_made_refuses_the_whole_config() {
    let host = Setup::new().nets(&["old", "left", "right"]).start();
    let bystanders = Background::bystanders(&host);
    host.edit(&net("old", ""), &(net("a", "") + &net("b", "")));
    let is_refused = |why| {
        host.refuses("reload --dry-run", &["b.sock", why]);
        host.refuses("reload", &["b.sock", why]);
        assert_eq!(host.names(), ["old", "left", "right"]);
        assert!(host.socket("old").exists() && !host.socket("a").exists());
    };
    fs::write(host.socket("b"), "precious").unwrap();
    is_refused("is not a socket");
    assert_eq!(fs::read(host.socket("b")).unwrap(), b"precious");
    fs::remove_file(host.socket("b")).unwrap();
    let listener = UnixListener::bind(host.socket("b")).unwrap();
    is_refused("another program");

    drop(listener);
    // A process that another test has forked may hold the listener for a moment.
    eventually("the stale socket was replaced", || {
        host.run("reload").status.success()
    });
    stream(&mut host.nic("a", 0), &mut host.nic("b", 0), 10);
    bystanders.finish();
}

#[test]
fn keys_that_take_a_restart_are_refused_by_name() {
    let host = Setup::with_cores(0, "poll_us = 200").start();
    host.drop_in("a.toml", net("a", ""));
    for (old, new, name) in [
        ("poll_us = 200", "poll_us = 10", "`cores.poll_us 200 -> 10`"),
        ("max = 0", "max = 1", "`cores.max 0 -> 1`"),
        ("[cores]", "[cores]\naim = 'latency'", "`cores.aim "),
        ("\"none\"", "'own'", "`placement.scope "),
        (
            "enabled = false",
            "listen = 0",
            "`metrics.enabled false -> true`",
        ),
        (
            "run_dir",
            "socket_group = 0\nrun_dir",
            "`socket_group unset -> 0`",
        ),
    ] {
        host.edit(old, new);
        host.refuses("reload --force", &[name, "restart it"]);
        host.refuses("reload --dry-run", &[name, "restart it"]);
        host.edit(new, old);
    }
    host.edit("max = 0", "max = 1");
    let output = host.run("reload --dry-run --json");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let keys = serde_json::json!([{"key": "cores.max", "from": 0, "to": 1}]);
    assert_eq!(output.status.code(), Some(2));
    assert_eq!(report["needs_restart"], keys);
    assert_eq!(report["changes"][0]["name"], "a");
    host.edit("max = 1", "max = 0");
    assert_eq!(host.changes("reload"), ["add net a"]);
}

#[test]
fn a_connected_device_is_removed_or_replaced_only_when_forced() {
    let host = Setup::new().nets(&["a", "b"]).cached_disk("d").start();
    let (mut a, mut b, mut d) = (host.nic("a", 0), host.nic("b", 0), host.disk("d", 0));
    host.edit(&net("a", ""), &net("c", ""));
    host.edit("name = 'd'", "name = 'd'\nread_only = true");
    for command in ["reload --dry-run", "reload"] {
        host.refuses(
            command,
            &["remove net a", "replace disk d", "read_only", "--force"],
        );
    }
    assert!(
        host.says("reload --dry-run --force")
            .contains("disconnects its VM")
    );
    assert_eq!(host.names(), ["a", "b", "d"]);
    stream(&mut a, &mut b, 10);
    write_and_verify(&mut d, 4);

    host.says("reload --force");
    assert!(a.connection.check().is_err() && d.connection.check().is_err());
    assert_ne!(host.disk("d", 0).connection.offered() & READ_ONLY, 0);
    stream(&mut host.nic("c", 0), &mut b, 10);
}

#[test]
fn another_file_is_applied_only_by_force_and_with_a_warning() {
    let host = Setup::new().start();
    let (old, new) = (host.config(), host.file("new.toml"));
    fs::write(&new, fs::read_to_string(&old).unwrap() + &net("a", "")).unwrap();
    let mut reload = std::process::Command::new(crate::host::SKVM);
    let refusal = reload
        .args(["reload", "--config"])
        .arg(new)
        .output()
        .unwrap();
    assert_eq!(refusal.status.code(), Some(2));
    assert_eq!(host.names(), [""; 0]);
    let output = reload.arg("--force").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("goes back to that"));
    assert_eq!(host.names(), ["a"]);
    assert_eq!(host.changes("reload"), ["remove net a"]);
}
