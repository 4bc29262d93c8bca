//! Placement on an emulated host, which has what the real one may lack or must be spared: SMT,
//! NUMA, vhost-net, and CPUs and cpusets to change at will.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use skvm_control::placement::report::Standing::{Met, Unmet, Waiting};
use skvm_host::mask::CpuMask;

use crate::host::{Host, SKVM, Setup};
use crate::observe::{affinities, expect, mask, taskset, threads};
use crate::qemu::Qemu;
use crate::role::{Actor, cue, on_eight_cpus};
use crate::traffic::Background;
use crate::vhost_net;

pub const ALL: &str = "[placement]\nscope = 'all'\n";
const NICS: [&str; 3] = ["left", "right", "web"];

/// One boot serves them all.
#[test]
fn on_a_host_with_eight_cpus() {
    on_eight_cpus(|| {
        if cue().is_some() {
            vhost_net::flood(&["tap0", "tap1"]);
        }
        let vms = ["web", "db"].map(|name| Qemu::start(name, mask("0-7"), None));
        vms_leave_three_io_cores_and_return_after_a_crash(&vms);
        two_vms_are_kept_apart(&vms);
        apart_is_met_only_while_it_holds(&vms);
        a_denied_move_is_logged_once(&vms);
        vhost_net_workers_get_cores_of_their_own(&vms);

        io_goes_on_through_cpusets_hot_unplug_and_an_exit(vms);
    });
}

fn serve(io_cores: usize, tables: &str) -> Host {
    Setup::with_cores(io_cores, &format!("{ALL}{tables}"))
        .nets(&NICS)
        .start()
}

#[track_caller]
pub fn expect_on(vms: &[Qemu], cpus: CpuMask) {
    for vm in vms {
        expect(|| affinities(vm.pid()), [cpus]);
    }
}

pub fn set_online(cpu: impl std::fmt::Display, online: bool) {
    let file = format!("/sys/devices/system/cpu/cpu{cpu}/online");
    fs::write(file, u8::from(online).to_string()).unwrap();
}

fn vms_leave_three_io_cores_and_return_after_a_crash(vms: &[Qemu; 2]) {
    let mut host = serve(3, "");
    assert_eq!(host.io_cores(), mask("5-7"));
    expect_on(vms, mask("0-4"));
    // The sibling of an I/O core comes first, and one CPU is never offered.
    assert_eq!(host.spare(), [4, 3, 2, 1]);
    host.stop().unwrap();
    expect_on(vms, mask("0-7"));

    let mut host = serve(3, "");
    kill_process(
        Pid::from_raw(host.pid().cast_signed()).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    host.stop().unwrap();
    expect_on(vms, mask("0-4"));
    let config = fs::read_to_string(host.config())
        .unwrap()
        .replace("= 3\n", "= 0\n");
    fs::write(host.config(), config).unwrap();
    let mut again = Command::new(SKVM);
    let _again = Actor::spawn(again.args(["serve", "--config"]).arg(host.config()));
    expect_on(vms, mask("0-7"));
}

fn two_vms_are_kept_apart(vms @ [web, db]: &[Qemu; 2]) {
    let host = serve(1, "");
    host.constrain("apart web db");
    assert_eq!(
        [db, web].map(|vm| affinities(vm.pid())),
        [[mask("0-1,4-5")], [mask("2-3,6")]]
    );
    host.constrain("apart db web --lift");
    host.constrain("apart web db --cache");
    assert_eq!(
        [db, web].map(|vm| affinities(vm.pid())),
        [[mask("0-3")], [mask("4-6")]]
    );
    host.constrain("apart web db --cache --lift");

    taskset(web.vcpu(0).0, mask("2"));
    taskset(db.vcpu(0).0, mask("3"));
    host.expect_refusal("apart web db", "both pinned to the physical core of CPU 3");
    assert_eq!(host.spare(), [6, 5, 4, 1, 0]);
    for vm in vms {
        taskset(vm.vcpu(0).0, mask("0-7"));
    }

    // A guest that is bound to a node draws the next I/O cores there, and shares that node.
    let near = Qemu::start("near", mask("0-3"), Some(&host.socket("web")));
    expect(|| host.vm(near.pid()).and_then(|vm| vm.node), Some(0));
    assert_eq!(host.spare(), [3, 2, 1, 6, 5, 4]);
}

fn apart_is_met_only_while_it_holds([web, _]: &[Qemu; 2]) {
    // A shell passes for a QEMU by its script's name, at a fraction of the cost.
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("qemu-system-sh");
    fs::write(&script, "#!/bin/sh\nread line\n").unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let mail = || {
        Actor::spawn(
            Command::new(&script)
                .args(["-name", "mail"])
                .stdin(Stdio::piped()),
        )
    };
    let first = mail();
    let mut host = serve(0, "");
    host.constrain(&format!("apart {} mail", web.pid()));
    drop(first);
    expect(|| host.standings(), [Waiting]);

    host.restart().unwrap();
    assert_eq!(host.standings(), [Waiting]);
    let second = mail();
    expect(|| host.standings(), [Met]);
    assert!(!affinities(second.pid())[0].meets(affinities(web.pid())[0]));

    let namesakes = [(); 16].map(|()| mail());
    expect(|| host.standings(), [Unmet]);
    assert_eq!(host.logged("more than 16 pairs"), 1);
    drop(namesakes);
    host.constrain("apart mail web --lift");
}

fn a_denied_move_is_logged_once(vms: &[Qemu; 2]) {
    // Without this, root may not move a process that has more capabilities than itself.
    let deprived = thread::spawn(|| {
        remove_capability_from_bounding_set(CapabilitySet::SYS_NICE).unwrap();
        serve(2, "")
    });
    let host = deprived.join().unwrap();
    let traffic = Background::bystanders(&host);
    host.expect_refusal("apart web db", "CAP_SYS_NICE");
    host.constrain("throttled web");
    traffic.finish();
    expect_on(vms, mask("0-7"));
    assert_eq!(
        host.vm(vms[0].pid()).unwrap().shared_io_cores,
        mask("6-7").to_vec()
    );
    let line = format!(
        "(pid {}) cannot be kept off the I/O cores: sched_setaffinity",
        vms[0].pid()
    );
    assert_eq!(host.logged(&line), 1);
}

/// The affinities of the vhost workers of `owner`, which are its threads only since Linux 6.4.
fn workers(owner: u32) -> Vec<CpuMask> {
    let names: Vec<_> = (threads(owner).iter())
        .map(|it| format!("vhost-{}", it.tid))
        .collect();
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_worker = |pid: &u32| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm"));
        name.is_ok_and(|name| name.starts_with("vhost-"))
    };
    let threads = pids.filter(is_worker).chain([owner]).flat_map(threads);
    threads
        .filter(|it| names.contains(&it.name))
        .map(|it| it.cpus)
        .collect()
}

fn vhost_net_workers_get_cores_of_their_own(vms: &[Qemu; 2]) {
    let flooder = Actor::start("flood", mask("0-7"));
    let netdev = ["-netdev", "tap,id=n,vhost=on,script=no,downscript=no"];
    let idle = Qemu::start_with("idle", mask("0-7"), &netdev);
    let named = format!(
        "vhost_cores = 2\n[[vm]]\nname = 'flooder'\npid = {}",
        flooder.pid()
    );
    let mut host = serve(2, &named);
    expect(|| workers(flooder.pid()), [mask("4-5"); 2]);
    expect(|| workers(idle.pid()), [mask("4-5")]);
    expect_on(vms, mask("0-3"));
    assert_eq!(
        (host.io_cores(), host.spare()),
        (mask("6-7"), vec![3, 2, 1])
    );

    drop(flooder);
    expect_on(vms, mask("0-5"));
    assert_eq!(workers(idle.pid()), [mask("0-5")]);
    host.stop().unwrap();
    assert_eq!(workers(idle.pid()), [mask("0-7")]);
}

fn io_goes_on_through_cpusets_hot_unplug_and_an_exit([web, db]: [Qemu; 2]) {
    let mut host = serve(2, "");
    let traffic = Background::bystanders(&host);
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpuset").unwrap();
    fs::create_dir("/sys/fs/cgroup/db").unwrap();
    let set = |file, value: &str| fs::write(format!("/sys/fs/cgroup/db/{file}"), value).unwrap();
    set("cpuset.cpus", "4-7");
    set("cgroup.procs", &db.pid().to_string());
    expect(
        || host.vm(db.pid()).unwrap().cpuset,
        Some(mask("4-7").to_vec()),
    );
    expect(|| affinities(db.pid()), [mask("4-5")]);
    assert_eq!(host.logged("confined to CPU 4-7 by a cpuset"), 1);

    // A CPU that goes is no pin, and is used again when it comes back.
    set_online(2, false);
    expect(|| host.logged("CPU 2 has gone offline"), 1);
    host.constrain("reserve 1");
    assert_eq!(affinities(web.pid()), [mask("0,3-5")]);
    set_online(2, true);
    expect(|| affinities(web.pid()), [mask("0,2-5")]);
    assert_eq!(host.logged("pinned"), 0);
    traffic.expect_progress();

    // The daemon next hears of these threads when it goes to move them.
    let exited = format!("VM web (pid {}) has exited", web.pid());
    drop(web);
    host.constrain("reserve 1 --lift");

    set_online(7, false);
    expect(
        || host.io_cores().len() == 2 && !host.io_cores().meets(mask("7")),
        true,
    );
    assert_eq!(host.logged("CPU 7 has gone offline"), 1);
    expect(|| host.logged(&exited), 1);
    traffic.finish();
    assert_eq!(host.logged("WARN"), 1);
    set_online(7, true);
    host.stop().unwrap();
    assert_eq!(host.logged("offline"), 2);
    set("cpuset.cpus", "0-7");
    expect(|| affinities(db.pid()), [mask("0-7")]);
}
