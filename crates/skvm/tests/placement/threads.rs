//! A process's threads, as `/proc` shows them.

use std::fs;

use skvm_host::cpu;
use skvm_host::mask::CpuMask;

pub fn mask(list: &str) -> CpuMask {
    list.parse().unwrap()
}

pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// The online CPUs of its affinity.
    pub cpus: CpuMask,
}

pub fn threads(pid: u32) -> Vec<Thread> {
    let online: CpuMask = cpu::online("/".as_ref()).unwrap()[..].into();
    let thread = |entry: fs::DirEntry| {
        let status = fs::read(entry.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let value = |key| status.lines().find_map(|line| line.strip_prefix(key));
        Some(Thread {
            tid: value("Pid:\t")?.parse().ok()?,
            name: value("Name:\t")?.to_owned(),
            cpus: mask(value("Cpus_allowed_list:\t")?) & online,
        })
    };
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    entries.flatten().filter_map(thread).collect()
}
