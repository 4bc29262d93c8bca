//! A real QEMU that never starts its guest: all the threads of a VM, at little cost.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};
use skvm_host::mask::CpuMask;
use skvm_rig::tether::tether;
use tempfile::NamedTempFile;

use crate::threads::threads;

pub const QEMU: &str = "qemu-system-x86_64";

/// It has two vCPUs, and room for more. Dropping it kills it.
pub struct Qemu {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Qemu {
    /// Starts it on `cpus`, connected to `socket` if there is one.
    pub fn start(name: &str, cpus: CpuMask, socket: Option<&Path>) -> Self {
        let connect = socket.map(|it| format!("socket,id=device,path={}", it.display()));
        let arguments = connect.iter().flat_map(|chardev| ["-chardev", chardev]);
        Self::start_with(name, cpus, &arguments.collect::<Vec<_>>())
    }

    pub fn start_with(name: &str, cpus: CpuMask, arguments: &[&str]) -> Self {
        // With this for its firmware, it needs none of its data files.
        let bios = NamedTempFile::new().unwrap();
        File::set_len(bios.as_file(), 64 << 10).unwrap();
        let mut qemu = Command::new("taskset");
        qemu.args([
            "-c",
            &cpus.to_string(),
            QEMU,
            "-S",
            "-nodefaults",
            "-no-user-config",
        ])
        .args(["-name", &format!("guest={name},debug-threads=on")])
        .args([
            "-accel",
            "tcg,thread=multi,tb-size=8",
            "-smp",
            "2,maxcpus=4",
            "-m",
            "8",
        ])
        .args([
            "-global",
            "apic.vapic=off",
            "-display",
            "none",
            "-qmp",
            "stdio",
        ])
        .args(arguments)
        .arg("-bios")
        .arg(bios.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
        let mut child = tether(&mut qemu, Signal::KILL).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut qemu = Self { child, replies };
        qemu.qmp("qmp_capabilities", json!({}));
        qemu
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The id of the thread of a vCPU, and its affinity.
    pub fn vcpu(&self, number: usize) -> (u32, CpuMask) {
        let name = format!("CPU {number}/TCG");
        let thread = threads(self.pid()).into_iter().find(|it| it.name == name);
        thread.map(|thread| (thread.tid, thread.cpus)).unwrap()
    }

    /// Hot-plugs a vCPU.
    pub fn add_vcpu(&mut self) {
        let slots = self.qmp("query-hotpluggable-cpus", json!({}));
        let mut slots = slots.as_array().unwrap().iter();
        let slot = slots.rfind(|slot| slot.get("qom-path").is_none()).unwrap();
        let mut device = slot["props"].clone();
        device["driver"] = slot["type"].clone();
        self.qmp("device_add", device);
    }

    fn qmp(&mut self, command: &str, arguments: Value) -> Value {
        let request = json!({"execute": command, "arguments": arguments});
        writeln!(self.child.stdin.as_mut().unwrap(), "{request}").unwrap();
        for line in (&mut self.replies).lines() {
            let mut reply: Value = serde_json::from_str(&line.unwrap()).unwrap();
            assert!(reply.get("error").is_none(), "{reply}");
            if let Some(value) = reply.get_mut("return") {
                return value.take();
            }
        }
        panic!("{QEMU} has ended; `make test` installs it");
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
