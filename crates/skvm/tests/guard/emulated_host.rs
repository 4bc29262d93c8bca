//! An emulated host with an IOMMU and an SR-IOV device, whose nested KVM guests own its virtual functions.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::Value;
use skvm_rig::guest::{Guest, Spec};

use crate::machine::installed;
use crate::stage::{SKVM, turn};

const DEVICES: [&str; 6] = [
    "intel-iommu,intremap=on,caching-mode=on",
    "pcie-root-port,id=rp,slot=1",
    "nvme-subsys,id=s",
    "nvme,bus=rp,serial=x,subsys=s,sriov_max_vfs=2,sriov_vq_flexible=4,sriov_vi_flexible=2",
    "virtio-serial-pci",
    "virtserialport,chardev=trace",
];
const LIMIT: f64 = 500.0;

fn firmware(folder: &Path) -> Vec<u8> {
    fs::write(folder.join("firmware.s"), include_str!("firmware.s")).unwrap();
    let script = "as --32 firmware.s && objcopy -O binary a.out firmware";
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
    fs::read(folder.join("firmware")).unwrap()
}

/// Passes the trace of the device's writes on to the host within, and keeps a copy.
fn relay(fifo: &Path, socket: &Path) -> Arc<Mutex<Vec<String>>> {
    mkfifoat(CWD, fifo, Mode::RWXU).unwrap();
    let (listener, fifo) = (UnixListener::bind(socket).unwrap(), fifo.to_owned());
    let (lines, (sender, backlog)) = (Arc::<Mutex<Vec<_>>>::default(), std::sync::mpsc::channel());
    let kept = lines.clone();
    thread::spawn(move || {
        let all = BufReader::new(File::open(fifo).unwrap())
            .lines()
            .map_while(Result::ok);
        for line in all.filter(|it| it.ends_with("'nvme'")) {
            let _ = sender.send(format!("{line}\n"));
            kept.lock().unwrap().push(line);
        }
    });
    thread::spawn(move || {
        let mut port = listener.accept().unwrap().0;
        backlog
            .iter()
            .try_for_each(|line: String| port.write_all(line.as_bytes()))
    });
    lines
}

fn set_pace(host: &mut Guest, vm: &str, cycles: u32) {
    let bytes = String::from_iter(cycles.to_le_bytes().map(|it| format!("\\{it:03o}")));
    host.check(&format!(
        "printf '{bytes}' | dd of=/tmp/{vm}.ram bs=4 seek=1024 conv=notrunc"
    ))
    .unwrap();
}

#[track_caller]
fn wait_for(host: &mut Guest, is_it: impl Fn(&Value) -> bool) -> Value {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let text = host
            .check("sleep 0.3; cat /tmp/run/guard/status.json || echo null")
            .unwrap();
        match serde_json::from_str(&text) {
            Ok(report) if is_it(&report) => return report,
            _ => assert!(
                Instant::now() < deadline,
                "{text}\n{:?}",
                host.check("cat /tmp/guard.log")
            ),
        }
    }
}

#[test]
fn the_guard_finds_the_vm_that_floods_holds_it_spares_its_neighbour_and_lets_go() {
    let (_turn, scratch) = (turn(), tempfile::tempdir().unwrap());
    let [fifo, socket] = ["trace", "port"].map(|it| scratch.path().join(it));
    let lines = relay(&fifo, &socket);
    let modules = ["kvm-amd", "vfio_iommu_type1", "vfio-pci", "virtio_console"];
    let spec = modules.into_iter().fold(Spec::new("host"), Spec::module);
    let mut host = spec
        .vcpus(2)
        .memory_mib(1024)
        .kernel_arg("intel_iommu=on")
        .program(installed("qemu-system-x86_64"))
        .program(SKVM)
        .file("/firmware", firmware(scratch.path()))
        .file("/bin/populate", include_str!("emulated_host.sh"))
        .file("/bin/replug", include_str!("replug.sh"))
        .qemu_args([
            "-trace",
            &format!("memory_region_ops_write,file={}", fifo.display()),
        ])
        .qemu_args([
            "-chardev",
            &format!("socket,id=trace,path={}", socket.display()),
        ])
        .qemu_args(DEVICES.into_iter().flat_map(|it| ["-device", it]))
        .start()
        .unwrap();
    host.set_patience(Duration::from_secs(300));
    host.check("populate").unwrap();
    let bars = [1, 2].map(|vf| {
        let resource = host
            .check(&format!(
                "head -c 18 /sys/bus/pci/devices/0000:01:00.{vf}/resource"
            ))
            .unwrap();
        format!(
            " addr {:#x} ",
            u64::from_str_radix(&resource.trim()[2..], 16).unwrap() + 0xc
        )
    });
    let rates = || {
        let start = lines.lock().unwrap().len();
        thread::sleep(Duration::from_secs(4));
        let lines = lines.lock().unwrap();
        bars.each_ref()
            .map(|bar| lines[start..].iter().filter(|it| it.contains(bar)).count() as f64 / 4.0)
    };
    let state = |report: &Value| report["functions"][0]["state"].clone();
    wait_for(&mut host, |it| state(it) == "calm");

    set_pace(&mut host, "neighbour", 15_000_000);
    set_pace(&mut host, "flooder", 600_000);
    let report = wait_for(&mut host, |it| state(it) == "throttled");
    let held = &report["functions"][0];
    assert_eq!([&held["vm"], &held["means"]], ["flooder", "quota"]);
    let [flooder, neighbour] = rates();
    eprintln!(
        "held to {flooder} writes a second, beside {neighbour}; {}",
        report["events"][0]["text"]
    );
    let warden =
        "cd $(dirname $(grep -l warden /proc/[0-9]*/task/*/comm)); grep Cpus_allowed_list status";
    assert_eq!(
        host.check(&format!("set +e; {warden}"))
            .unwrap()
            .rsplit('\t')
            .next(),
        Some("1")
    );
    assert!(flooder > 0.0 && flooder < 1.5 * LIMIT && neighbour > 0.0);

    set_pace(&mut host, "flooder", 0);
    let report = wait_for(&mut host, |it| state(it) == "calm");
    assert_eq!(report["functions"][1]["floods"], 0);
    let quotas = host.check("cat /sys/fs/cgroup/*/cpu.max").unwrap();
    assert_eq!(Vec::from_iter(quotas.lines()), ["max 100000"; 3]);

    host.check("echo 'i40e 0000:01:00.0: TX driver issue detected on VF 1' >/dev/kmsg")
        .unwrap();
    wait_for(&mut host, |report| {
        let last = report["events"].as_array().and_then(|it| it.last());
        last.is_some_and(|it| it["kind"] == "malicious-driver" && it["function"] == "0000:01:00.2")
    });

    // The function is unplugged, and plugged into a VM that had none.
    host.check("replug flooder heir 0000:01:00.1").unwrap();
    set_pace(&mut host, "heir", 600_000);
    let report = wait_for(&mut host, |it| state(it) == "throttled");
    assert_eq!(report["functions"][0]["vm"], "heir");
}
