//! Rebooting a remote machine into a variant.

mod refusals;

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use skvm_rig::guest::Spec;
use skvm_rig::guest::kernel::Kernel;
use skvm_rig::tether::tether;

use crate::bench::Bench;

const SSH: &str =
    "-F /dev/null -o UserKnownHostsFile=known_hosts -o HostKeyAlias=machine -i user_key -l root";

/// An emulated machine with GRUB and sshd, whose network is one port on loopback.
struct Machine {
    qemu: Child,
    port: String,
    bench: Bench,
}

impl Machine {
    fn start() -> Self {
        let bench = Bench::new("");
        let find = "PATH=$PATH:/usr/sbin:${XDG_CACHE_HOME:-$HOME/.cache}/skvm; command -v sshd";
        let sshd = Command::new("sh")
            .args(["-c", find])
            .output()
            .unwrap()
            .stdout;
        assert!(
            !sshd.is_empty(),
            "there is no sshd; run scripts/setup.sh test"
        );
        let settings = format!(
            "{}\n{}\n",
            bench.folder().display(),
            env!("CARGO_BIN_EXE_skvm")
        );
        let kernel = Kernel::of_package("linux-image-amd64").unwrap();
        let spec = Spec::new("machine")
            .kernel(kernel.clone())
            .kernel_arg("rdinit=/machine.sh")
            .file("/machine.sh", include_str!("init.sh"))
            .file("/settings", [settings.as_bytes(), &sshd].concat());
        let modules = ["9p", "9pnet_virtio", "overlay", "crc32c_generic", "ext4"];
        let image = modules
            .into_iter()
            .fold(spec, Spec::module)
            .image()
            .unwrap();
        let mut disk = Command::new("sh");
        disk.args(["-c", include_str!("disk.sh"), "sh"])
            .current_dir(bench.folder());
        disk.arg(&kernel.image)
            .arg(&kernel.release)
            .arg(image.initramfs());
        // It is usually booted without page-table isolation, which `default` must undo.
        assert!(
            disk.arg(format!("{} nopti", image.command_line))
                .status()
                .unwrap()
                .success()
        );

        let free = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(
            "-accel tcg -cpu Nehalem -m 768 -nodefaults -display none -serial file:console"
                .split(' '),
        )
        .args(["-drive", "file=disk,format=raw,if=virtio"])
        .args([
            "-virtfs",
            "local,path=/,mount_tag=root,readonly=on,security_model=none,multidevs=remap",
        ])
        .args([
            "-netdev",
            &format!("user,id=n,restrict=on,hostfwd=tcp:{free}-:22"),
        ])
        .args(["-device", "virtio-net-pci,netdev=n,romfile="]);
        let qemu = tether(
            qemu.current_dir(bench.folder()).stdin(Stdio::null()),
            Signal::KILL,
        );
        let port = free.port().to_string();
        let variables = "ansible_host=127.0.0.1 skvm_emulated=true skvm_boot_seconds=600";
        let line =
            format!("machine {variables} ansible_port={port} ansible_ssh_common_args='{SSH}'");
        bench.write("hosts.ini", format!("[target]\n{line}\n"));
        Self {
            qemu: qemu.spawn().unwrap(),
            port,
            bench,
        }
    }

    /// Its command line, and all that is in GRUB's folder, once it answers.
    fn state(&self) -> String {
        let script =
            "cd /boot/grub && cat /proc/cmdline custom.cfg && ls && grub-editenv grubenv list";
        let mut ssh = Command::new("ssh");
        ssh.args(SSH.split(' ')).current_dir(self.bench.folder());
        ssh.args([
            "-oBatchMode=yes",
            "-oConnectTimeout=10",
            "-p",
            &self.port,
            "127.0.0.1",
            script,
        ]);
        let start = Instant::now();
        loop {
            let output = ssh.output().unwrap();
            if output.status.success() {
                return String::from_utf8(output.stdout).unwrap();
            }
            assert!(
                start.elapsed().as_secs() < 300,
                "{output:?}\n{}",
                self.bench.read("console")
            );
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    fn boots(&self) -> usize {
        self.bench
            .read("console")
            .matches("Server listening on 0.0.0.0")
            .count()
    }

    fn command(&self, more: &str) -> Command {
        let words = "mitigation-cost --quick -i hosts.ini --json --set workload=system-call --set max_repeats=1";
        self.bench.command(
            &[],
            &Vec::from_iter(words.split(' ').chain(more.split(' '))),
        )
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

#[test]
#[ignore = "slow"]
fn a_remote_machine_boots_each_variant_once_and_ends_as_it_was_whatever_fails() {
    let machine = Machine::start();
    let (bench, before) = (&machine.bench, machine.state());

    Bench::finish(machine.command("--set variant=none")).with(3);
    assert!(bench.endings()[0].contains("needs --allow-reboot"));
    assert_eq!(machine.boots(), 1);

    // The lab is killed while the machine boots its first variant.
    let variants = "--allow-reboot --set variant=none,default";
    let running = bench.start(machine.command(variants));
    bench.until("down", || {
        bench.read("console").contains("reboot: Restarting system")
    });
    drop(running);
    assert!(machine.state().contains("skvm.lab="));
    let resumed = Bench::finish(machine.command(variants))
        .with(0)
        .saying("resumes");
    let default = &resumed.json()["verdict"]["mitigations"][1];
    let protects = default["protects"].as_array().unwrap();
    assert!(
        protects.iter().any(|it| it["name"] == "meltdown"),
        "{default}"
    );
    assert_eq!(default["hardware"], "emulated");
    assert_eq!(machine.state(), before);
    // That is 4 or 5, by which variant the resumed campaign took first.
    let boots = machine.boots();

    let custom = |setting| {
        machine.command(&format!(
            "--allow-reboot --set variant=custom --set {setting}"
        ))
    };
    for (setting, console) in [
        ("custom_args=rdinit=/missing", "Kernel panic"),
        ("custom_kernel=/boot/vmlinuz-broken", "error: "),
    ] {
        let seen = bench.read("console").len();
        Bench::finish(custom(setting))
            .with(1)
            .saying("came back as it usually boots");
        assert!(bench.read("console")[seen..].contains(console));
        assert_eq!(machine.state(), before);
    }
    Bench::finish(custom("custom_microcode=/boot/microcode.img")).with(0);
    assert_eq!((machine.state(), machine.boots()), (before, boots + 4));
}
