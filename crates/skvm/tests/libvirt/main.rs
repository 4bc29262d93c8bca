//! A guest that libvirt starts from the XML that `skvm args --libvirt` prints.

mod adopt;
mod instance;

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use skvm_control::config::RingLayout;
use skvm_rig::daemon::Daemon;
use skvm_rig::guest::checks::{self, Payload};
use skvm_rig::guest::{Accel, Image, Spec};

use crate::instance::Libvirt;

const SKVM: &str = env!("CARGO_BIN_EXE_skvm");

/// A domain that boots `image`, merged with what `skvm args` prints.
fn domain(daemon: &Daemon, image: &Image) -> String {
    let emulated = Accel::detect().unwrap() == Accel::Emulated;
    let mut args = Command::new(SKVM);
    args.args(["args", "--libvirt", "web1", "web1-root", "--config"]);
    args.arg(daemon.config())
        .args(emulated.then_some("--emulated"));
    let printed = args.output().unwrap();
    assert!(printed.status.success(), "{printed:?}");

    let own_devices = format!(
        include_str!("devices.xml"),
        console = image.console().display(),
        shell = image.shell_socket().display(),
    );
    format!(
        include_str!("domain.xml"),
        kind = if emulated { "qemu" } else { "kvm" },
        kernel = image.kernel.display(),
        initramfs = image.initramfs().display(),
        command_line = image.command_line,
        from_skvm = String::from_utf8_lossy(&printed.stdout).replace("<devices>", &own_devices),
    )
}

#[test]
fn libvirt_starts_a_working_guest_from_the_printed_xml() {
    start_and_check("");
}

#[test]
#[ignore = "slow: make test-full"]
fn libvirt_starts_a_guest_that_listens_for_its_nic() {
    start_and_check("connect = 'web1.qemu'");
}

/// The guest's NIC has these further `keys`.
fn start_and_check(keys: &str) {
    let disk = tempfile::NamedTempFile::new().unwrap();
    disk.as_file().set_len(4 << 20).unwrap();
    let config = format!(
        include_str!("skvm.toml.in"),
        image = disk.path(),
        keys = keys
    );
    let daemon = Daemon::start(Path::new(SKVM), &config).unwrap();
    let mut peer = Spec::new("peer")
        .devices(daemon.config(), &["peer"])
        .start()
        .unwrap();

    let image = Spec::new("web1").image().unwrap();
    let libvirt = Libvirt::start();
    libvirt.create(&domain(&daemon, &image));
    let mut guest = image.into_shell().unwrap();

    let addresses = [1, 2].map(|host| Ipv4Addr::new(10, 0, 0, host));
    checks::set_address(&mut guest, "eth0", addresses[0]).unwrap();
    checks::set_address(&mut peer, "eth0", addresses[1]).unwrap();
    let payload = Payload::new(&mut guest, 4).unwrap();
    checks::stream(&payload, &mut guest, &mut peer, addresses[1]).unwrap();
    checks::write_disk(&mut guest, "/dev/vda").unwrap();
    checks::read_disk(&payload, &mut guest, "/dev/vda").unwrap();

    let nic = guest.check("cd /sys/class/net/eth0; cat address mtu");
    assert_eq!(nic.unwrap(), "52:54:00:00:00:01\n9000");
    assert_eq!(
        daemon.device("web1").unwrap().ring,
        Some(RingLayout::Packed)
    );
    // Feature 2, CTRL_GUEST_OFFLOADS, would let the guest turn offloads off behind our back.
    let feature = guest.check("cut -c 3 /sys/class/net/eth0/device/features");
    assert_eq!(feature.unwrap(), "0");
}
