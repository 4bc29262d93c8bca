//! What the figures were measured on, and with which settings.

use std::ffi::OsStr;
use std::process::Command;
use std::{fmt, fs};

use serde::Serialize;
use skvm_rig::dpdk::TESTPMD;

use crate::bench::Bench;
use crate::blk_peers::{FIO, STORAGE_DAEMON};
use crate::open_vswitch;

#[derive(Serialize)]
pub struct Machine {
    cpu: String,
    /// Whether the CPUs are a hypervisor's.
    virtual_machine: bool,
    kernel: String,
    /// Of the programs that are installed.
    versions: Vec<String>,
    back_cpu: usize,
    front_cpu: usize,
    huge_pages: bool,
    in_order: bool,
    rounds: u16,
    slice_ms: u64,
}

impl Machine {
    pub fn describe(bench: &Bench) -> Self {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let field = |name| {
            let line = cpuinfo.lines().find(|line| line.starts_with(name));
            line.and_then(|line| line.split_once(": "))
                .map_or("unknown", |(_, value)| value)
        };
        let versions = [
            version(&bench.skvm, &["--version"], "skvm "),
            version(TESTPMD, &["-v", "--help"], "DPDK "),
            version(
                STORAGE_DAEMON,
                &["--version"],
                "qemu-storage-daemon version ",
            ),
            version(
                open_vswitch::switch_program(),
                &["--version"],
                "Open vSwitch) ",
            )
            .map(|it| it.replace(')', "")),
            version(FIO, &["--version"], "fio-"),
        ];
        Self {
            cpu: format!(
                "{} (family {}, model {})",
                field("model name"),
                field("cpu family"),
                field("model\t")
            ),
            virtual_machine: field("flags").contains("hypervisor"),
            kernel: rustix::system::uname()
                .release()
                .to_string_lossy()
                .into_owned(),
            versions: versions.into_iter().flatten().collect(),
            back_cpu: bench.options.back_cpu,
            front_cpu: bench.options.front_cpu,
            huge_pages: bench.front().huge_pages,
            in_order: bench.options.in_order,
            rounds: bench.options.rounds,
            slice_ms: bench.options.slice,
        }
    }

    pub fn hardware(&self) -> String {
        let host = if self.virtual_machine {
            "in a virtual machine"
        } else {
            "on bare metal"
        };
        format!("{}, {host}; Linux {}", self.cpu, self.kernel)
    }
}

/// `label`, and the number that follows it in the program's output.
fn version(program: impl AsRef<OsStr>, args: &[&str], label: &str) -> Option<String> {
    let output = Command::new(program).args(args).output().ok()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat()).ok()?;
    let (_, rest) = text.split_once(label)?;
    let number = rest
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .next()?;
    Some(format!("{label}{number}"))
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            back_cpu,
            front_cpu,
            rounds,
            slice_ms,
            ..
        } = self;
        let pages = if self.huge_pages { "2 MiB" } else { "4 KiB" };
        let in_order = if self.in_order { "on" } else { "off" };
        writeln!(
            f,
            "- Real hardware, unless a row says emulated or modelled: {}.",
            self.hardware()
        )?;
        writeln!(f, "- Programs: {}.", self.versions.join(", "))?;
        writeln!(
            f,
            "- Back end on CPU {back_cpu}, front end on CPU {front_cpu}; NICs on {pages} pages, with in-order {in_order}."
        )?;
        writeln!(
            f,
            "- Medians of {rounds} pairs of {slice_ms} ms slices; in brackets, the quartiles of the pairs' ratios."
        )
    }
}
