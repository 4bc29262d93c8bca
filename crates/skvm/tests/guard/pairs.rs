//! The manager, the two guards and the audit's proposal all move or throttle vCPUs. No two undo each other.
//!
//! The policy's and the proposal's own tests have the cases that take more CPUs.

use std::fs;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;
use skvm_control::guard::State;
use skvm_control::placement::report::Standing;
use skvm_host::cpu::{self, Cpu};
use skvm_host::mask::CpuMask;
use skvm_host::task::Process;
use skvm_rig::daemon::Daemon;
use skvm_rig::guard::Guard;

use crate::cache::scene::{Scene, cache, expect_active, refusal};
use crate::qemu::Qemu;
use crate::stage::{FLOOD, SKVM, eventually, reach, run, share, tenant, turn};

const SEPARATE: &str = "mode = 'reactive'\nresponses = ['separate-cores', 'pause']";

fn serve(cores: &str, rest: &str) -> Daemon {
    let config = format!("[cores]\n{cores}\n[placement]\nscope = 'own'\n{rest}");
    Daemon::start(SKVM.as_ref(), &config).unwrap()
}

fn polled(daemon: &Daemon) -> Vec<Cpu> {
    daemon
        .status()
        .unwrap()
        .io_cores
        .iter()
        .map(|it| it.cpu)
        .collect()
}

/// For how long the VMs could meet, in the 3 s from the start of `event`.
fn exposure(scene: &Scene, event: impl FnOnce() + Send) -> Duration {
    let (start, mut exposed) = (Instant::now(), Duration::ZERO);
    thread::scope(|scope| {
        scope.spawn(event);
        while start.elapsed() < Duration::from_secs(3) {
            let (looked, are_apart) = (Instant::now(), scene.are_apart());
            sleep(Duration::from_millis(1));
            exposed += looked.elapsed() * u32::from(!are_apart);
        }
    });
    println!("exposed for {exposed:?}");
    exposed
}

#[test]
fn a_separation_binds_the_manager_and_outlasts_its_io_cores_and_its_death() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    let pool = cpu::format_list(&scene.cpus);
    let mut daemon = serve(&format!("pool = '{pool}'\nmin = 0"), &scene.vms());
    let (guard, _feed) = scene.attacked(&daemon.run_dir(), SEPARATE);
    expect_active(&guard, &["separate-cores", "pause"]);
    if cpu::allowed().unwrap().len() == 2 {
        eventually(|| daemon.status().unwrap().placement.candidate_cpus.is_empty());
    }

    assert_eq!(exposure(&scene, || daemon.kill().unwrap()), Duration::ZERO);

    // Even an I/O core that the config demands pushes neither VM to the other.
    let config = fs::read_to_string(daemon.config()).unwrap();
    fs::write(daemon.config(), config.replace("min = 0", "min = 1")).unwrap();
    // A guard that waited for its next review, every 2 s, would be late for one of these.
    let soon = Duration::from_millis(800);
    assert!(exposure(&scene, || daemon.start_again().unwrap()) < soon);
    assert!(polled(&daemon).len() == 1 && scene.are_apart());
    let constraints = daemon.status().unwrap().placement.constraints;
    assert!(constraints.len() == 2 && constraints.iter().all(|it| it.state == Standing::Met));
    assert!(exposure(&scene, || _ = daemon.stop().unwrap()) < soon);
    expect_active(&guard, &["separate-cores", "pause"]);
}

#[test]
fn the_cpu_of_the_noise_is_never_an_io_core() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    let ([low, top], pool) = (scene.cpus, cpu::format_list(&scene.cpus));
    let keys = format!(
        "mode = 'reactive'\nresponses = ['noise']\nspare_cpus = {top}\nlevel = 'l1'\nnoise_percent = 10"
    );
    let daemon = serve(
        &format!("pool = '{pool}'\nmin = 1"),
        &format!("[guard.cache]\n{keys}"),
    );
    assert_eq!(polled(&daemon), [low]);
    assert_eq!(daemon.status().unwrap().placement.candidate_cpus, []);

    // This one has not heard of the guard's CPU, and gives it up for the noise.
    let daemon = serve(&format!("pool = '{pool}'\nmin = 1"), "");
    assert_eq!(polled(&daemon), [top]);
    let noise = scene.attacked(&daemon.run_dir(), &keys);
    eventually(|| polled(&daemon) == [low]);
    drop(noise);

    // And this one cannot do without it.
    let daemon = serve(&format!("pool = '{top}'\nmin = 1"), "");
    let (guard, _feed) = scene.attacked(&daemon.run_dir(), &keys);
    assert!(refusal(&guard, "noise").contains(&format!("may poll on CPU {top}")));
    assert_eq!(
        cache(&guard.wait_for(|_| true).unwrap()).responses_taken["noise"],
        0
    );

    let config = format!("[cores]\npool = '{pool}'\nmin = 2\n[guard.cache]\n{keys}");
    let refused = Daemon::start(SKVM.as_ref(), &config)
        .err()
        .unwrap()
        .to_string();
    assert!(
        refused.contains("beside the guard's `spare_cpus`"),
        "{refused}"
    );
}

#[test]
fn a_reload_takes_a_new_guards_table_and_says_that_the_guard_has_not() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    let daemon = serve("min = 0", "");
    let (_guard, _feed) = scene.attacked(&daemon.run_dir(), SEPARATE);
    let reload = || {
        let mut command = Command::new(SKVM);
        let output = command
            .args(["reload", "-c"])
            .arg(daemon.config())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let config = fs::read_to_string(daemon.config()).unwrap();
    let table = format!("\n[guard.cache]\nspare_cpus = {}\n", scene.cpus[1]);
    fs::write(daemon.config(), config + &table).unwrap();
    assert!(reload().contains("only as it starts; restart it"));
    assert_eq!(reload(), "");
}

#[test]
fn neither_guard_lets_go_of_a_vm_that_the_other_holds() {
    let (_turn, Some(scene)) = (turn(), Scene::new()) else {
        return;
    };
    let keys = format!(
        "mode = 'reactive'\nresponses = ['throttle']\nthrottle_percent = 50\n\
         [[guard.function]]\nname = 'vf'\nvm = 'spy'\ncounter = {{ file = {:?} }}",
        scene.spy.file()
    );
    let (guard, feed) = scene.attacked("run".as_ref(), &keys);
    let is_halted = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", scene.spy.pid())).unwrap();
        stat.contains(") T ")
    };
    expect_active(&guard, &["throttle"]);
    scene.spy.write_at(FLOOD).unwrap();
    reach(&guard, 0, State::Throttled);
    scene.spy.write_at(0).unwrap();
    reach(&guard, 0, State::Calm);
    eventually(|| !is_halted());
    eventually(is_halted);

    scene.spy.write_at(FLOOD).unwrap();
    reach(&guard, 0, State::Throttled);
    feed.attack(false);
    expect_active(&guard, &[]);
    eventually(|| (0.2..1.2).contains(&share(&scene.spy, 300)));
    reach(&guard, 0, State::Throttled);
}

#[test]
fn a_pin_does_not_end_a_throttle_nor_the_throttles_end_a_pin() {
    let (_turn, tenant) = (turn(), tenant("a"));
    let guard = crate::stage::guard(&tenant.config(""));
    tenant.write_at(FLOOD).unwrap();
    reach(&guard, 0, State::Throttled);
    // As the proposal's commands do it.
    let pin = CpuMask::of(cpu::allowed().unwrap()[0]);
    let taskset = Command::new("taskset")
        .args(["-apc", &pin.to_string(), &tenant.pid().to_string()])
        .output();
    assert!(taskset.unwrap().status.success());
    eventually(|| (0.2..1.2).contains(&share(&tenant, 300)));
    assert_eq!(reach(&guard, 0, State::Throttled).floods, 1);
    tenant.write_at(0).unwrap();
    reach(&guard, 0, State::Calm);
    assert_eq!(
        Process::open(tenant.pid())
            .unwrap()
            .affinity(tenant.pid())
            .unwrap(),
        pin
    );
}

#[test]
fn the_audit_knows_whom_the_guard_keeps_apart_with_or_without_a_daemon() {
    let (_turn, Some(_two_cpus)) = (turn(), Scene::new()) else {
        return;
    };
    let all = CpuMask::from(&cpu::allowed().unwrap()[..]);
    let vms = ["pair-db", "pair-web"].map(|name| (name, Qemu::start(name, all, None)));
    let tables = String::from_iter(
        vms.iter()
            .map(|(name, qemu)| format!("[[vm]]\nname = '{name}'\npid = {}\n", qemu.pid())),
    );
    let is_noted = |guard: &Guard| {
        let report: Value =
            serde_json::from_slice(&run(guard, &["audit", "--json"]).stdout).unwrap();
        report["notes"]
            .to_string()
            .contains("keeps pair-db and pair-web apart now")
    };
    let keys =
        "[guard.cache]\nscope = 'listed'\nprotect = ['pair-db']\nresponses = ['separate-cores']";
    let mut daemon = serve("max = 0", &tables);
    let start = |mode| {
        let config = format!("{tables}{keys}\nmode = '{mode}'\n");
        Guard::start_in(&daemon.run_dir(), Command::new(SKVM), &[], &config).unwrap()
    };
    let bystander = start("observe");
    assert!(!is_noted(&bystander));
    eventually(|| {
        run(&bystander, &["constrain", "apart", "pair-db", "pair-web"])
            .status
            .success()
    });
    assert!(is_noted(&bystander));
    assert!(
        run(
            &bystander,
            &["constrain", "apart", "pair-db", "pair-web", "--lift"]
        )
        .status
        .success()
    );
    drop(bystander);

    let guard = start("proactive");
    daemon.stop().unwrap();
    expect_active(&guard, &["separate-cores"]);
    assert!(is_noted(&guard));
}
