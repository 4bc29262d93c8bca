//! The live manager: I/O cores that follow the load, and what it says of them.

use std::thread::sleep;
use std::time::Duration;

use skvm_control::message::Place;
use skvm_control::status::{Decision, Manager};
use skvm_host::cpu;

use crate::host::{Host, Setup};
use crate::root::skip;
use crate::traffic::{Background, eventually, stream, write_and_verify};
use crate::worker::Worker;

/// A target that no sleeping thread can meet.
const IMPATIENT: &str = "aim = 'latency'\ntarget_delay_us = 1";

/// A daemon with no I/O core or one, if this machine has the CPUs.
fn start(keys: &str) -> Option<Host> {
    let enough = cpu::allowed().unwrap().len() >= 2;
    if !enough {
        skip("it needs two CPUs");
    }
    enough.then(|| {
        Setup::managed(0, 1, keys)
            .nets(&["a", "b"])
            .cached_disk("d")
            .start()
    })
}

/// Requests and answers, one at a time, so that each wakes a thread.
fn chatter(host: &Host) -> Background {
    let (mut a, mut b, mut disk) = (host.nic("a", 0), host.nic("b", 0), host.disk("d", 0));
    Background::repeat(move || {
        for _ in 0..20 {
            stream(&mut a, &mut b, 1);
            stream(&mut b, &mut a, 1);
        }
        write_and_verify(&mut disk, 1);
    })
}

fn manager(host: &Host) -> Manager {
    host.status().unwrap().manager
}

fn has_core(host: &Host) -> bool {
    !host.status().unwrap().io_cores.is_empty()
}

#[test]
fn load_brings_an_io_core_and_idleness_takes_it_away_under_either_aim() {
    for (keys, aim) in [("", "throughput"), (IMPATIENT, "latency")] {
        let Some(host) = start(keys) else { return };
        assert!(!has_core(&host));
        assert_eq!(manager(&host).aim, aim);

        let traffic = chatter(&host);
        eventually("a core was added", || {
            manager(&host).decision_counts["add-core"] > 0
        });
        let Decision {
            kind,
            action,
            reason,
            io_cores,
            ..
        } = manager(&host).decisions.remove(0);
        assert_eq!((&*kind, io_cores), ("add-core", 1));
        assert!(action.starts_with("add CPU "), "{action}");
        assert!(
            reason.contains(if keys.is_empty() { "threads" } else { "target" }),
            "{reason}"
        );
        traffic.expect_progress();
        traffic.pause();

        eventually("the core was given back", || !has_core(&host));
        eventually("that was told", || {
            manager(&host).decisions.last().unwrap().io_cores == 0
        });
        let worker = Worker::of(&host);
        let all = cpu::format_list(&cpu::allowed().unwrap());
        eventually("every thread had all CPUs again", || {
            worker
                .threads("Cpus_allowed_list")
                .iter()
                .all(|cpus| *cpus == all)
        });
        worker.expect_rest();
    }
}

#[test]
fn what_the_operator_has_placed_stays_where_it_is() {
    let Some(host) = start(IMPATIENT) else { return };
    host.move_device("b", Place::Thread).unwrap();
    let traffic = chatter(&host);
    // The core may be on trial, and gone again before the order comes.
    eventually("a device was pinned to the manager's core", || {
        let core = host.status().unwrap().io_cores.pop();
        core.is_some_and(|core| {
            let moved = host.move_device("a", Place::Core(core.cpu)).is_ok();
            sleep(Duration::from_millis(100));
            moved && host.device("a").unwrap().cpus == [core.cpu]
        })
    });
    assert_eq!(host.counter("b", "moves"), 1);
    traffic.pause();
    sleep(Duration::from_millis(700));
    assert!(has_core(&host));
    host.move_device("a", Place::Auto).unwrap();
    eventually("the core was given back", || !has_core(&host));
}

#[test]
fn a_devices_own_thread_is_charged_for_its_sleeping_and_waking_and_guests_are_measured() {
    let host = Setup::with_cores(0, "")
        .nets(&["a", "b"])
        .cached_disk("d")
        .start();
    let _traffic = chatter(&host);
    sleep(Duration::from_millis(1200));
    eventually("the kernel's times showed", || {
        let status = host.status().unwrap();
        let a = status.device("a").unwrap();
        let counted = a.rates["busy_ns"] / 1e9;
        counted > 0.0 && a.service.busy > 1.2 * counted && status.manager.vcpus.running > 0.0
    });
    let manager = manager(&host);
    assert!(manager.samples > 0 && manager.cpu_ns > 0 && manager.decisions.is_empty());
}

#[test]
fn the_minimum_holds_when_a_cores_cpu_is_reserved_and_none_is_spare() {
    let [first, second, ..] = cpu::allowed().unwrap()[..] else {
        return skip("it needs two CPUs");
    };
    let config = format!("[cores]\npool = [{first}, {second}]\nmin = 1\nmax = 1\n");
    let daemon = skvm_rig::daemon::Daemon::start(crate::host::SKVM.as_ref(), &config).unwrap();
    let cores = || {
        Vec::from_iter(
            daemon
                .status()
                .unwrap()
                .io_cores
                .iter()
                .map(|core| core.cpu),
        )
    };
    assert_eq!(cores(), [second]);
    let mut reserve = std::process::Command::new(crate::host::SKVM);
    reserve
        .args(["constrain", "reserve", &second.to_string(), "--config"])
        .arg(daemon.config());
    assert!(reserve.status().unwrap().success());
    eventually("the other CPU polled", || cores() == [first]);
}
