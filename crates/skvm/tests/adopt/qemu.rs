//! A QEMU that runs is found, and its devices then work under skvm, in a network namespace.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use skvm_rig::daemon::Daemon;
use skvm_rig::guest::kernel::Kernel;
use skvm_rig::guest::{Spec, checks};
use skvm_rig::tether::tether;

use crate::host::{Host, SKVM, commands, report, verdicts};
use crate::root::{self, run};

#[test]
fn a_running_qemus_nic_and_disk_move_to_skvm_as_the_config_says() {
    // No mirror can be reached from the namespace.
    Kernel::find().unwrap();
    if !root::isolate() {
        return;
    }
    let files = Host::empty();
    files.write(
        "root.img",
        [b"adopted\n".as_slice(), &[0; (1 << 20) - 8]].concat(),
    );
    run(
        "qemu-img create -f qcow2",
        &[&files.path("data.img"), Path::new("1M")],
    );
    run("ip link add br0 up type bridge", &[]);
    run("ip address add 10.0.0.1/24 dev br0", &[]);

    let name = format!("adopt{}", std::process::id());
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(["-name", &name]).current_dir(files.path(""));
    qemu.args(include_str!("qemu.args").split_whitespace());
    let mut qemu = tether(&mut qemu, Signal::KILL).spawn().unwrap();
    let is_up = || {
        let fds = std::fs::read_dir(format!("/proc/{}/fd", qemu.id())).unwrap();
        let open = fds.filter_map(|fd| fd.ok()?.path().read_link().ok());
        open.filter(|it| it.ends_with("data.img") || it.ends_with("tun"))
            .count()
            == 2
    };
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while !is_up() {
        assert!(std::time::Instant::now() < deadline, "QEMU did not start");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    run("ip link set tap0 master br0 up", &[]);

    let checked = report(
        &Command::new(SKVM)
            .args(["check", "--json", &name])
            .output()
            .unwrap(),
    );
    let printed = Command::new(SKVM)
        .args(["init", "--stdout", &name])
        .output()
        .unwrap();
    qemu.kill().unwrap();
    qemu.wait().unwrap();
    assert_eq!(checked["vm"]["pid"], qemu.id());
    assert_eq!(
        verdicts(&checked)[..3],
        ["net0 ready", "disk0 ready", "disk1 ready"]
    );

    let config = String::from_utf8(printed.stdout).unwrap();
    for command in commands(&config) {
        run(command, &[]);
    }
    assert!(
        config.contains("format = \"qcow2\"\non_error = \"pause\"\n"),
        "{config}"
    );
    let daemon = Daemon::start(SKVM.as_ref(), &config).unwrap();
    let devices = [format!("{name}-net0"), format!("{name}-disk0")];
    let spec = Spec::new("moved").devices(daemon.config(), &[&devices[0], &devices[1]]);
    let mut guest = spec.start().unwrap();
    checks::set_address(&mut guest, "eth0", Ipv4Addr::new(10, 0, 0, 2)).unwrap();
    checks::ping(&mut guest, Ipv4Addr::new(10, 0, 0, 1), 3, 1400).unwrap();
    let seen =
        guest.check("cat /sys/class/net/eth0/address /sys/block/vda/serial; head -n 1 /dev/vda");
    assert_eq!(seen.unwrap(), "52:54:00:00:00:07\nROOTadopted");
}
