//! The hook for libvirt and Proxmox, called as they call it.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::SOURCE;
use crate::deb::succeed;
use crate::root::{isolate, run};

/// The lines that `skvm init` writes for a NIC on a bridge, and for one on a macvtap.
const SCRIPT: &str = "\
ip tuntap add dev tap100i0 mode tap
ip link set dev tap100i0 address fe:24:11:00:00:01 master br0 up
ip link add link card name sk1 address 52:54:00:00:00:01 type macvtap mode bridge
echo this must not reach libvirt
";

#[test]
fn the_hook_makes_a_vms_taps_and_deletes_only_those() {
    if !isolate() {
        return;
    }
    run("ip link add br0 type bridge", &[]);
    run("ip link add card type veth peer name cable", &[]);
    run("ip tuntap add dev lasting mode tap", &[]);
    // For this thread alone.
    run("mount -t tmpfs etc /etc", &[]);
    fs::create_dir_all("/etc/skvm/prepare").unwrap();
    fs::write("/etc/skvm/prepare/my vm.sh", SCRIPT).unwrap();
    fs::write("/etc/skvm/prepare/broken.sh", "false\ntrue").unwrap();

    let hook = |vm: &str, stage: &str| {
        let mut hook = Command::new(format!("{SOURCE}/packaging/vm-hook"));
        hook.args([vm, stage]);
        hook
    };
    let present =
        || ["tap100i0", "sk1", "lasting"].map(|it| Path::new("/sys/class/net").join(it).exists());
    for (before, after) in [("prepare", "release"), ("pre-start", "post-stop")] {
        succeed(&mut hook("another", before));
        assert_eq!(present(), [false, false, true]);
        // The second time, the taps of the first are in the way.
        for _ in 0..2 {
            let output = hook("my vm", before).output().unwrap();
            assert!(
                output.status.success() && output.stdout.is_empty(),
                "{output:?}"
            );
        }
        succeed(&mut hook("my vm", "started"));
        assert_eq!(present(), [true; 3]);
        succeed(&mut hook("my vm", after));
        assert_eq!(present(), [false, false, true]);
        assert!(!hook("broken", before).status().unwrap().success());
    }
}
