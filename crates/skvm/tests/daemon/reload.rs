//! `skvm reload` and SIGHUP, while guests run.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use skvm_control::status::State;
use skvm_rig::front::frame::{BROADCAST, numbered};

use crate::host::{MODES, Setup, create_image, mac, mac_text};
use crate::operator::net;
use crate::root::isolate;
use crate::tap::tap;
use crate::traffic::{Background, eventually, frame, stream, write_and_verify};
use crate::worker::Worker;

#[test]
fn devices_come_change_and_go_while_others_lose_nothing() {
    for cores in MODES {
        let setup = Setup::with_cores(cores, "").nets(&["left", "right", "a"]);
        let host = setup.cached_disk("steady").start();
        let (mut left, mut right) = (host.nic("left", 0), host.nic("right", 0));
        let network = Background::repeat(move || {
            stream(&mut left, &mut right, 200);
            stream(&mut right, &mut left, 200);
        });
        let mut steady = host.disk("steady", 0);
        let storage = Background::repeat(move || write_and_verify(&mut steady, 32));
        let mut a = host.nic("a", 0);
        create_image(&host.file("d.raw"));
        let disk = "[[disk]]\nname = 'd'\npath = '../d.raw'\ndirect = false\n";

        for round in 0..8 {
            host.drop_in("vm.toml", net("b", "") + disk);
            assert_eq!(host.changes("reload"), ["add net b", "add disk d"]);
            let (mut b, mut d) = (host.nic("b", 0), host.disk("d", 0));
            stream(&mut a, &mut b, 20);
            write_and_verify(&mut d, 4);
            host.expect_counters("b", &[("rx_packets", 20), ("connections", 1)]);

            // The busy devices change too, in ways that their guests cannot see.
            for name in ["left", "steady"] {
                let line = format!("name = '{name}'\n");
                let [old, new] = [round, round + 1].map(|step| match step {
                    0 => line.clone(),
                    _ => format!("{line}weight = {}\n", 100 + step),
                });
                host.edit(&old, &new);
            }
            assert_eq!(host.changes("reload").len(), 2);
            stream(&mut b, &mut a, 20);

            drop((b, d));
            host.drop_in("vm.toml", "");
            assert_eq!(host.changes("reload"), ["remove net b", "remove disk d"]);
            assert!(!host.socket("b").exists() && !host.socket("d").exists());
            network.expect_progress();
            storage.expect_progress();
        }
        let frames = network.finish() * 200;
        storage.finish();
        for name in ["left", "right"] {
            host.expect_counters(name, &[("rx_packets", frames), ("connections", 1)]);
        }
        assert_eq!(host.says("reload"), "Nothing to change.\n");
    }
}

#[test]
fn vlans_addresses_and_switches_change_under_a_running_guest() {
    let host = Setup::new().net("a", "").start();
    host.drop_in("b.toml", net("b", ""));
    host.says("reload");
    let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
    let mut passes = |keys: &str, from: &str| {
        host.drop_in("b.toml", net("b", keys));
        host.says("reload");
        b.transmit(&frame(from, "a"));
        a.transmit(&frame("a", from));
        [a.arrived().len(), b.arrived().len()]
    };
    assert_eq!(passes("", "b"), [1, 1]);
    assert_eq!(passes("vlan = 10", "b"), [0, 0]);
    assert_eq!(passes("", "alias"), [0, 0]);
    let allowed = format!("allowed_macs = '{}'", mac_text("alias"));
    assert_eq!(passes(&allowed, "alias"), [1, 1]);
    assert_eq!(passes("switch = 'x'\n[[switch]]\nname = 'x'", "b"), [0, 0]);
    assert_eq!(passes("mac_filter = false", "stranger"), [1, 1]);
    host.expect_counters("b", &[("connections", 1), ("tx_packets", 6)]);
}

#[test]
fn what_a_switch_has_learned_outlasts_a_change_of_its_ports() {
    let host = Setup::new().nets(&["first", "a"]);
    let host = host
        .net("p", "mac_filter = false")
        .net("q", "mac_filter = false")
        .start();
    let [mut a, mut p, mut q] = ["a", "p", "q"].map(|name| host.nic(name, 0));
    p.transmit(&frame("nested", "a"));
    host.edit(&net("first", ""), "");
    assert_eq!(host.changes("reload"), ["remove net first"]);
    a.transmit(&frame("a", "nested"));
    p.expect(&frame("a", "nested"));
    q.expect_nothing();
}

#[test]
fn a_limit_is_set_and_lifted_under_a_running_guest() {
    for cores in MODES {
        let host = Setup::with_cores(cores, "").nets(&["a", "b"]).start();
        let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
        host.edit("name = 'a'", "name = 'a'\nmax_tx_packets_per_second = 1000");
        let changes = host.changes("reload");
        assert_eq!(
            changes,
            ["change net a (max_tx_packets_per_second unset -> 1000)"]
        );
        let start = Instant::now();
        stream(&mut a, &mut b, 250);
        assert!(start.elapsed() > Duration::from_millis(150));

        // After this frame it owes a quarter of an hour.
        host.edit(
            "max_tx_packets_per_second = 1000",
            "max_tx_bytes_per_second = 1",
        );
        host.says("reload");
        a.transmit(&numbered(mac("b"), mac("a"), 0, 1000));
        b.receive().unwrap();
        a.send(&frame("a", "b")).unwrap();
        host.edit("max_tx_bytes_per_second = 1", "");
        host.says("reload");
        b.expect(&frame("a", "b"));
        stream(&mut a, &mut b, 1000);
    }
}

#[test]
fn a_new_weight_reaches_the_nice_value_of_a_devices_own_thread() {
    let host = Setup::with_cores(0, "").net("a", "").start();
    let (_a, worker) = (host.nic("a", 0), Worker::of(&host));
    host.edit("name = 'a'", "name = 'a'\nweight = 33");
    host.says("reload");
    eventually("it was reniced", || worker.nice("io-a") == Some(5));
}

#[test]
fn an_uplink_is_added_exchanged_and_removed() {
    if !isolate() {
        return;
    }
    let taps = [tap("t0"), tap("t1")];
    let host = Setup::new().switch("default", "#").net("a", "").start();
    let mut a = host.nic("a", 0);
    let mut key = "#".to_owned();
    // The first tap can be opened again only if it was closed.
    for number in [0, 1, 0] {
        let old = std::mem::replace(&mut key, format!("uplink = 't{number}'"));
        host.edit(&old, &key);
        host.says("reload");
        a.transmit(&frame("a", "far"));
        taps[number].expect(&frame("a", "far"));
        taps[number].send(&frame("far", "a"));
        a.expect(&frame("far", "a"));
    }
    host.edit(&key, "");
    let changes = host.changes("reload");
    assert_eq!(changes, ["change switch default (uplink \"t0\" -> unset)"]);
    assert_eq!(host.status().unwrap().uplinks, []);
    a.transmit(&numbered(BROADCAST, mac("a"), 0, 60));
    host.expect_counters("a", &[("tx_dropped_no_route", 1)]);
}

#[test]
fn sighup_reloads_and_logs_a_refusal() {
    let host = Setup::new().net("a", "").start();
    let pid = Pid::from_raw(host.pid().try_into().unwrap()).unwrap();
    host.drop_in("b.toml", net("b", ""));
    kill_process(pid, Signal::HUP).unwrap();
    eventually("it was logged", || host.log().contains("config: add net b"));
    let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));

    host.drop_in("b.toml", "");
    kill_process(pid, Signal::HUP).unwrap();
    eventually("it was refused", || {
        host.log().contains("the old config stays")
    });
    stream(&mut a, &mut b, 10);
}

#[test]
fn a_dry_run_prints_the_changes_and_makes_none() {
    let host = Setup::new().nets(&["a", "b"]).cached_disk("d").start();
    host.edit(&net("a", ""), &net("c", ""));
    host.edit("name = 'b'", "name = 'b'\ntrunk = [10]");
    host.edit(
        "name = 'd'",
        "name = 'd'\nread_only = true\ndiscard = false",
    );
    let table = [
        "ACTION   KIND  NAME  DETAILS",
        "remove   net   a",
        "add      net   c",
        "change   net   b     trunk [] -> [10]",
        "replace  disk  d     discard true -> false, read_only false -> true",
    ];
    let table = table.join("\n");
    assert_eq!(
        host.says("reload --dry-run"),
        format!("{table}\n\nWould make 4 changes.\n")
    );
    assert_eq!(host.names(), ["a", "b", "d"]);
    assert!(host.socket("a").exists() && !host.socket("c").exists());
    assert_eq!(host.says("reload"), format!("{table}\n\nMade 4 changes.\n"));
    assert_eq!(host.names(), ["c", "b", "d"]);
}

#[test]
fn a_new_disk_whose_image_is_absent_is_added_with_a_warning() {
    let host = Setup::new().start();
    host.drop_in("d.toml", "[[disk]]\nname = 'd'\npath = 'd.raw'");
    let output = host.run("reload");
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("warning: d: the image"));
    host.expect_failure("d", "d.raw");
    create_image(&host.file("skvm.toml.d/d.raw"));
    host.expect_state("d", State::Waiting);
}

#[test]
fn placement_and_the_manager_follow_a_position_from_one_device_to_the_next() {
    let host = Setup::new().nets(&["a", "b"]).start();
    let devices = || {
        let vms = host.status().unwrap().placement.vms;
        vms.into_iter()
            .flat_map(|vm| vm.devices)
            .collect::<Vec<_>>()
    };
    let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
    stream(&mut a, &mut b, 100);
    host.wait_for("a", |it| it.service.batches > 0).unwrap();
    eventually("the VM was known", || devices() == ["a", "b"]);
    drop(a);
    host.edit(&net("a", ""), "");
    host.says("reload");
    host.drop_in("c.toml", net("c", ""));
    host.says("reload");
    assert_eq!(devices(), ["b"]);
    assert_eq!(host.device("c").unwrap().service.batches, 0);

    stream(&mut host.nic("c", 0), &mut b, 100);
    eventually("the VM had it", || devices() == ["c", "b"]);
    let mut c = host.nic("c", 0);
    stream(&mut c, &mut b, 100);
    host.wait_for("c", |it| it.service.batches > 0).unwrap();
    assert_eq!(host.device("b").unwrap().service.batches, 0);
}

#[test]
fn a_vm_that_a_reload_names_is_followed_until_it_is_no_longer_named() {
    let host = Setup::new().start();
    let is_followed = || {
        let vms = host.status().unwrap().placement.vms;
        vms.iter().any(|vm| vm.name == "us")
    };
    let pid = std::process::id();
    host.drop_in("vm.toml", format!("[[vm]]\nname = 'us'\npid = {pid}"));
    assert_eq!(host.changes("reload"), ["add vm us"]);
    eventually("it was followed", is_followed);
    fs::remove_file(host.file("skvm.toml.d/vm.toml")).unwrap();
    assert_eq!(host.changes("reload"), ["remove vm us"]);
    eventually("it was let go", || !is_followed());
}
