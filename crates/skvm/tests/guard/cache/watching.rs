//! The real `perf_event_open` path, and what is said of a VM that no counter sees.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use skvm_control::guard::{Kind, VmState};
use skvm_guard::cache::recording::{Reader, Record};
use skvm_host::perf::CacheEvents;

use super::scene::{Scene, cache, expect_active, refusal};
use crate::stage::{eventually, run, turn};

#[test]
fn software_events_are_counted_and_recorded_but_clear_nobody() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    let file = scene.path("recording");
    // A thread's nanoseconds, and its page faults.
    let guard = scene.guard(&format!(
        "events = ['software/config=1/', 'software/config=2/']\nrecord = {file:?}"
    ));
    scene.spy.write_at(1).unwrap();
    let of = |report: &_, name| {
        cache(report)
            .vms
            .iter()
            .find(|it| it.name == name)
            .unwrap()
            .clone()
    };
    let report = guard
        .wait_for(|it| of(it, "spy").accesses > 100_000_000)
        .unwrap();
    assert!(of(&report, "db").accesses < 50_000_000, "{report:?}");
    assert_eq!(
        ["spy", "db"].map(|it| of(&report, it).state),
        [VmState::Unknown; 2]
    );
    assert_eq!(run(&guard, &["guard", "status"]).status.code(), Some(1));

    scene.spy.write_at(0).unwrap();
    let Scene { db, .. } = scene;
    drop(db);
    guard
        .wait_for(|it| cache(it).vms.len() == 1 && cache(it).absent == ["db"])
        .unwrap();
    guard.signal(Signal::TERM).unwrap();
    assert_eq!(file.metadata().unwrap().mode() & 0o077, 0);
    eventually(|| {
        let reader = Reader::new(
            BufReader::new(File::open(&file).unwrap()),
            Default::default(),
        )
        .unwrap();
        let batches = reader.flat_map(|it| match it.unwrap() {
            Record::Observe { batches, .. } => batches,
            _ => Vec::new(),
        });
        batches
            .flat_map(|it| it.1)
            .map(|it| it.accesses)
            .sum::<u64>()
            >= of(&report, "spy").accesses
    });
}

#[test]
fn a_host_without_counters_says_so_and_calls_no_vm_calm() {
    let (Err(_), Some(scene)) = (CacheEvents::find("/".as_ref()), Scene::new()) else {
        return eprintln!("SKIPPED: this needs a host without counters");
    };
    let guard = scene.guard("");
    let report = guard.wait_for(|it| cache(it).vms.len() == 2).unwrap();
    assert!(
        cache(&report)
            .vms
            .iter()
            .all(|it| it.state == VmState::Unknown)
    );
    assert_eq!(report.events[0].kind, Kind::CounterFault);
    let status = run(&guard, &["guard", "status"]);
    assert_eq!(status.status.code(), Some(1));
    assert!(
        status
            .stdout
            .starts_with(b"Cache guard (observe): no VM is watched: "),
        "{status:?}"
    );
}

#[test]
fn a_shield_needs_no_counters_and_a_hook_that_fails_stops_nothing() {
    let Some(scene) = Scene::new() else { return };
    scene.write("proc/meminfo", "MemAvailable: 10240 kB");
    let guard = scene.guard(
        "mode = 'proactive'\nresponses = ['separate-cores', 'unmerge']\nhook = '/bin/false'",
    );
    expect_active(&guard, &["separate-cores"]);
    assert!(scene.are_apart());
    assert!(refusal(&guard, "unmerge").contains("over half of the available memory"));
    let report = guard.wait_for(|it| cache(it).hook_failures >= 2).unwrap();
    assert_eq!(cache(&report).exposed, ["db"], "they still share a cache");
}

#[test]
fn the_report_of_a_guard_that_hangs_goes_stale() {
    let Some(scene) = Scene::new() else { return };
    let guard = scene.guard("");
    let has_hung = |it: &_| (cache(it).blindness.iter()).any(|it| it.contains("has hung"));
    let first = guard.wait_for(|it| cache(it).vms.len() == 2).unwrap();
    guard
        .wait_for(|it| it.renewed_seconds > first.renewed_seconds)
        .unwrap();
    guard.signal(Signal::STOP).unwrap();
    guard.wait_for(has_hung).unwrap();
    guard.signal(Signal::CONT).unwrap();
    guard.wait_for(|it| !has_hung(it)).unwrap();
}
