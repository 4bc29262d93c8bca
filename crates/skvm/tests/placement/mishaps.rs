//! A stuck process, and a bug of the daemon's own, stop no I/O and strand no VM.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use skvm_control::placement::report::Standing;
use skvm_host::mask::CpuMask;
use skvm_rig::front::nic::ReceiveBuffers;
use skvm_rig::front::{Nic, Options};
use tempfile::TempDir;

use crate::host::{Guest, Host, SKVM, Setup};
use crate::observe::{affinities, expect, threads};
use crate::qemu::Qemu;
use crate::role::{Actor, cue};
use crate::root::{isolate, run};
use crate::this_host::{OWN, all, placed};
use crate::traffic::stream;

#[test]
fn a_stuck_process_holds_up_neither_the_start_nor_other_vms_nor_a_reserved_cpu() {
    if !isolate() {
        return;
    }
    let name = format!("stuck-{}", std::process::id());
    let stuck = Qemu::start(&name, all(), None);
    // Reading a pipe without a writer blocks, as reading the real file would.
    let folder = TempDir::new().unwrap();
    let (pipe, line) = (
        folder.path().join("pipe"),
        format!("/proc/{}/cmdline", stuck.pid()),
    );
    run("mkfifo", &[&pipe]);
    run("mount --bind", &[&pipe, line.as_ref()]);

    let setup = Setup::with_cores(0, &format!("{OWN}[[vm]]\nname = '{name}'"));
    let mut host = setup.nets(&["a"]).start();
    let cpu = all().iter().next().unwrap();
    let rest = all() - CpuMask::of(cpu);
    host.constrain(&format!("reserve {cpu}"));
    let _qemu = placed(&host, rest);
    assert_eq!(host.logged(&format!("process {} is stuck", stuck.pid())), 1);

    // This daemon has the reserve from its start, and its stuck thread is where the survey ran.
    host.restart().unwrap();
    let mut awake = threads(host.pid());
    awake.retain(|it| it.name != "cpuset-probe");
    assert_eq!(awake.iter().filter(|it| it.name == "placement").count(), 1);
    assert!(awake.iter().all(|it| it.cpus == rest));

    let mut writer = fs::File::options().write(true).open(pipe).unwrap();
    write!(writer, "qemu\0-name\0{name}\0").unwrap();
    drop(writer);
    expect(|| affinities(stuck.pid()), [rest]);
}

#[test]
fn surveys_stay_off_a_reserved_cpu() {
    let host = Setup::with_cores(0, OWN).nets(&["a"]).start();
    let cpu = all().iter().next().unwrap();
    host.constrain(&format!("reserve {cpu}"));
    let surveyor = threads(host.pid())
        .into_iter()
        .find(|it| it.name == "placement");
    let (tid, daemon) = (
        surveyor.unwrap().tid,
        skvm_host::task::Process::open(host.pid()).unwrap(),
    );
    thread::scope(|scope| {
        // Each arrival brings a survey.
        let arrivals =
            scope.spawn(|| (0..3).for_each(|_| drop(placed(&host, all() - CpuMask::of(cpu)))));
        while !arrivals.is_finished() {
            assert!(!daemon.affinity(tid).unwrap().contains(cpu));
        }
    });
}

/// Checks every frame. It needs a process of its own, since it is a VM and so is moved.
fn chatter(run_dir: &Path) -> ! {
    let [mut left, mut right] = ["left", "right"].map(|name| {
        let socket = run_dir.join(format!("{name}.sock"));
        let nic = Nic::open(&socket, &Options::with(0), ReceiveBuffers::default());
        let mut guest = Guest::new(name, nic.unwrap());
        guest.start().unwrap();
        guest
    });
    loop {
        stream(&mut left, &mut right, 10);
        stream(&mut right, &mut left, 10);
        thread::sleep(Duration::from_millis(1));
    }
}

fn scrape(host: &Host) -> String {
    let log = host.log();
    let address = log
        .split_once("http://")
        .unwrap()
        .1
        .split_once('/')
        .unwrap()
        .0;
    let (mut socket, mut text) = (TcpStream::connect(address).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    socket.read_to_string(&mut text).unwrap();
    text
}

/// A daemon with a VM, and the folder of its tripwires. [`load`] earns it an I/O core.
fn wired() -> (Host, Qemu, TempDir) {
    if let Some(run_dir) = cue() {
        chatter(run_dir.as_ref());
    }
    let wires = TempDir::new().unwrap();
    let mut skvm = Command::new(SKVM);
    skvm.env("SKVM_TRIPWIRES", wires.path());
    // No sleeping thread meets this target.
    let setup = Setup::managed(
        0,
        1,
        &format!("aim = 'latency'\ntarget_delay_us = 1\n{OWN}[metrics]\nlisten = '127.0.0.1:0'"),
    );
    let host = setup.nets(&["a", "left", "right"]).start_with(skvm);
    let qemu = placed(&host, all());
    (host, qemu, wires)
}

fn load(host: &Host) -> Actor {
    let socket = host.socket("a");
    Actor::start(socket.parent().unwrap().to_str().unwrap(), all())
}

fn expect_traffic(host: &Host) {
    let sent = host.counter("left", "tx_packets");
    expect(|| host.counter("left", "tx_packets") > sent + 100, true);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has tripwires")]
fn a_vm_that_exits_in_mid_decision_gives_one_line_and_the_decision_is_carried_out() {
    let (host, qemu, wires) = wired();
    let wire = wires.path().join("decision");
    fs::write(&wire, "").unwrap();
    let traffic = load(&host);
    // The core has started and the VM's new CPUs are chosen, but it has not been given them.
    expect(|| fs::read_to_string(&wire).unwrap(), "held".to_owned());
    assert_eq!(affinities(qemu.pid()), [all()]);
    let name = format!("VM web (pid {})", qemu.pid());
    drop(qemu);
    fs::remove_file(&wire).unwrap();

    expect(|| host.logged(&format!("{name} has exited")), 1);
    expect(|| host.io_cores().len(), 1);
    expect(
        || affinities(traffic.pid()) == [all() - host.io_cores()],
        true,
    );
    expect_traffic(&host);
    let log = host.log();
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    assert_eq!(host.logged(&format!("{name} has exited")), 1);
}

/// A daemon whose load has earned it an I/O core, which its VM has left, and whose part called
/// `name` then panics.
fn trip(name: &str) -> (Host, Qemu, TempDir) {
    let (host, qemu, wires) = wired();
    host.constrain("throttled web");
    let _traffic = load(&host);
    expect(|| affinities(qemu.pid()) != [all()], true);

    fs::write(wires.path().join(name), "").unwrap();
    expect(|| host.logged("has stopped"), 1);
    expect(
        || (affinities(qemu.pid()), host.io_cores()),
        (vec![all()], CpuMask::NONE),
    );
    expect_traffic(&host);
    assert!(scrape(&host).contains(&format!("\nskvm_{name}_up 0\n")));
    assert_eq!(host.logged("panicked"), 1, "{}", host.log());
    (host, qemu, wires)
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has tripwires")]
fn after_a_panic_of_the_manager_its_cores_are_given_back_and_constraints_still_hold() {
    let (mut host, qemu, _wires) = trip("manager");
    assert!(host.status().unwrap().manager.failure.is_some());
    assert!(
        host.skvm("status")
            .1
            .contains("The manager has stopped: it panicked at")
    );
    let cpu = all().iter().next().unwrap();
    host.constrain(&format!("reserve {cpu}"));
    assert_eq!(host.standings(), [Standing::Met; 2]);
    assert!(host.stop().unwrap().success());
    assert_eq!(affinities(qemu.pid()), [all()]);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build has tripwires")]
fn after_a_panic_of_placement_vms_have_their_cpus_back_and_no_constraint_is_met() {
    let (mut host, _qemu, _wires) = trip("placement");
    assert!(host.placement().failure.is_some());
    assert!(
        host.skvm("status")
            .1
            .contains("Placement has stopped: it panicked at")
    );
    assert_eq!(host.standings(), [Standing::Unmet]);
    assert_eq!(host.skvm("constrain throttled web").0, 3);
    assert!(host.stop().unwrap().success());
}
