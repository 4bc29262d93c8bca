//! A replayed attack makes the guard act on real processes, and all that it does is undone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};
use skvm_control::client;
use skvm_control::guard::{Kind, VmState};
use skvm_control::placement::{Constraint, Level};
use skvm_rig::daemon::Daemon;
use skvm_rig::guard::Guard;

use super::scene::{KSM, Scene, cache, expect_active, refusal};
use crate::stage::{FLOOD, SKVM, eventually, run, share, turn};

const HARSH: &str = "mode = 'reactive'\nresponses = ['separate-cores', 'unmerge', 'pause']";
const HARSH_RESPONSES: [&str; 3] = ["separate-cores", "unmerge", "pause"];

#[test]
fn a_spy_is_named_fenced_off_and_throttled_until_the_threat_has_passed() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    scene.write("hook", include_str!("hook.sh"));
    fs::set_permissions(scene.path("hook"), Permissions::from_mode(0o755)).unwrap();
    let keys = format!(
        "mode = 'reactive'\nthrottle_percent = 2\nhook = {:?}\n\
         responses = ['separate-caches', 'separate-cores', 'partition', 'unmerge', 'remap', 'throttle']",
        scene.path("hook")
    );
    let former = scene.affinities();
    let (guard, feed) = scene.attacked("run".as_ref(), &keys);
    scene.spy.write_at(FLOOD).unwrap();

    expect_active(&guard, &["separate-cores", "unmerge", "throttle"]);
    assert!(scene.are_apart());
    assert_eq!(scene.read(KSM), "2");
    eventually(|| (0.001..0.5).contains(&share(&scene.spy, 300)));
    assert!(refusal(&guard, "separate-caches").contains("the host has no"));
    assert!(refusal(&guard, "partition").contains("resctrl is not mounted"));
    assert!(refusal(&guard, "remap").contains("NUMA"));
    let status = run(&guard, &["guard", "status"]);
    let text = String::from_utf8_lossy(&status.stdout);
    assert_eq!(status.status.code(), Some(1));
    for words in [
        "\"spy\" may be spying",
        "suspect",
        "active: it runs for 2% of its time, by signals",
    ] {
        assert!(text.contains(words), "{text}");
    }

    feed.attack(false);
    let report = expect_active(&guard, &[]);
    assert_eq!((scene.affinities(), &scene.read(KSM)[..]), (former, "1"));
    eventually(|| share(&scene.spy, 50) > 1.5);
    assert_eq!(cache(&report).responses_taken["throttle"], 1);
    eventually(|| guard.log().contains("throttle for \"spy\" is over"));
    let calls = [
        "alarm spy",
        "response spy throttle",
        "alarm-over spy",
        "response-over spy throttle",
    ];
    eventually(|| {
        let log = scene.read("hook.log");
        let mut lines = log.lines();
        calls.iter().all(|call| lines.any(|it| it.trim() == *call))
    });
}

#[test]
fn by_default_an_alarm_changes_nothing() {
    let Some(scene) = Scene::new() else { return };
    let former = scene.affinities();
    let (guard, feed) = scene.attacked(
        "run".as_ref(),
        "responses = ['separate-cores', 'unmerge', 'pause']",
    );
    let is_accused = |it: &_| {
        cache(it)
            .vms
            .iter()
            .any(|it| it.name == "spy" && it.state == VmState::Suspect)
    };
    guard.wait_for(is_accused).unwrap();
    feed.attack(false);
    let report = guard
        .wait_for(|it| it.events.iter().any(|it| it.kind == Kind::AlarmOver))
        .unwrap();
    assert!(
        cache(&report).responses_taken.values().all(|&it| it == 0),
        "{report:?}"
    );
    assert_eq!((scene.affinities(), &scene.read(KSM)[..]), (former, "1"));
}

fn keepers(guard: &Guard) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", guard.pid()))
        .unwrap()
        .flatten();
    let children =
        String::from_iter(threads.flat_map(|it| fs::read_to_string(it.path().join("children"))));
    children
        .split_whitespace()
        .filter_map(|it| Pid::from_raw(it.parse().unwrap()))
        .collect()
}

#[test]
fn a_guard_that_is_ended_or_killed_with_or_without_its_keepers_leaves_nothing_behind() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    let former = scene.affinities();
    scene.spy.write_at(FLOOD).unwrap();
    for (signal, has_keepers) in [
        (Signal::TERM, true),
        (Signal::KILL, true),
        (Signal::KILL, false),
    ] {
        let (guard, _feed) = scene.attacked("run".as_ref(), HARSH);
        expect_active(&guard, &HARSH_RESPONSES);
        eventually(|| share(&scene.spy, 50) == 0.0);
        if !has_keepers {
            guard.signal(Signal::STOP).unwrap();
            keepers(&guard)
                .into_iter()
                .for_each(|it| kill_process(it, Signal::KILL).unwrap());
        }
        assert!(scene.are_apart() && scene.read(KSM) == "2");
        guard.signal(signal).unwrap();
        if !has_keepers {
            eventually(|| run(&guard, &["guard", "release"]).status.success());
        }
        eventually(|| {
            scene.affinities() == former && scene.read(KSM) == "1" && share(&scene.spy, 50) > 1.5
        });
    }
}

#[test]
fn separate_caches_are_enough_where_the_host_has_them() {
    let Some(scene) = Scene::new() else { return };
    for cpu in scene.cpus {
        scene.write(
            &format!("sys/devices/system/cpu/cpu{cpu}/cache/index0/shared_cpu_list"),
            &cpu.to_string(),
        );
    }
    let (guard, _feed) = scene.attacked("run".as_ref(), "mode = 'reactive'");
    let report = expect_active(&guard, &["separate-caches"]);
    assert!(scene.are_apart());
    assert_eq!(cache(&report).responses.len(), 1, "{report:?}");
}

#[test]
fn a_daemon_does_the_placing_and_a_killed_guard_takes_only_its_own_constraints_along() {
    let Some(scene) = Scene::new() else { return };
    let config = format!(
        "[cores]\nmax = 0\n[placement]\nscope = 'own'\n{}",
        scene.vms()
    );
    let daemon = Daemon::start(SKVM.as_ref(), &config).unwrap();
    let constraints = || {
        let held = daemon.status().unwrap().placement.constraints.into_iter();
        Vec::from_iter(held.map(|it| (it.constraint, it.guard_pid)))
    };
    let pids = [&scene.spy, &scene.db].map(|it| it.pid().to_string());
    let throttled = Constraint::Throttled {
        vm: pids[0].clone(),
    };
    let apart = Constraint::Apart {
        vms: pids,
        level: Level::Core,
    }
    .normalised();
    eventually(|| client::constrain(&daemon.control_socket(), throttled.clone()).is_ok());

    let (guard, _feed) = scene.attacked(&daemon.run_dir(), HARSH);
    expect_active(&guard, &HARSH_RESPONSES);
    let leases = [&apart, &throttled].map(|it| (it.clone(), Some(guard.pid())));
    eventually(|| leases.iter().all(|it| constraints().contains(it)));
    assert!(scene.are_apart());
    let refusal = client::lift(&daemon.control_socket(), apart).unwrap_err();
    assert!(refusal.to_string().contains("is a guard's"), "{refusal}");

    guard.signal(Signal::KILL).unwrap();
    eventually(|| constraints() == [(throttled.clone(), None)] && !scene.are_apart());
}
