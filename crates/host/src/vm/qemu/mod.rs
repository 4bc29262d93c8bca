//! QEMU processes, by their command lines. Devices that were plugged in later are not seen.

mod disk;
mod nic;
mod tuning;

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::files::Files;
use super::properties::{Properties, bytes};
use super::{Error, MAX_FILE_LEN, Memory, Vm};
use crate::task::Inquiry;
use crate::tree::Folder;

const DEFAULT_MEMORY: u64 = 128 << 20;
/// Each device is looked for among all the others.
const MAX_EXTRA_ARGUMENTS: usize = 1024;
/// The same for a process, which any user can start. This is room for over 256 disks.
const MAX_ARGUMENTS: usize = 4096;
const MAX_ARGUMENTS_LEN: usize = 256 << 10;

/// The VMs, and the processes that could not be looked at.
pub(super) fn running(files: &Files<'_>) -> (Vec<Vm>, BTreeSet<u32>) {
    let proc = files.path("proc");
    let folders = files.list(&proc, "");
    let pids = (folders.iter()).filter_map(|it| it.file_name()?.to_str()?.parse().ok());
    let root = Folder::open(&files.path("")).ok();
    let mut inquiry = Inquiry::new(move |pid| Some((pid, arguments(root.as_ref()?, pid)?)));
    let (sound, oversized): (Vec<_>, Vec<_>) =
        (inquiry.ask(pids).into_iter()).partition(|(_, line)| {
            line.len() <= MAX_ARGUMENTS_LEN && line.matches('\0').count() <= MAX_ARGUMENTS
        });
    let mut stuck = inquiry.unanswered();
    let mut vms: Vec<_> = sound
        .into_iter()
        .filter_map(|(pid, line)| process(files, pid, &line))
        .collect();
    vms.sort_by_key(|vm| vm.pid);
    for pid in &stuck {
        let file = files.path(format!("proc/{pid}/cmdline"));
        files.note(Error::new(
            &file,
            "the process is stuck; try again when it has recovered",
        ));
    }
    for (pid, _) in oversized {
        let kib = MAX_ARGUMENTS_LEN >> 10;
        let why = format!("over {MAX_ARGUMENTS} arguments, or over {kib} KiB of them");
        files.note(Error::new(&files.path(format!("proc/{pid}/cmdline")), why));
        stuck.insert(pid);
    }
    (vms, stuck)
}

/// What follows the program's name, if that is QEMU's. A process may end at any moment, so what
/// cannot be read is no error.
fn arguments(root: &Folder, pid: u32) -> Option<String> {
    let file = format!("proc/{pid}/cmdline");
    let (file, mut line) = (root.file_or_pipe(file.as_ref()).ok()?, Vec::new());
    file.take(MAX_FILE_LEN as u64).read_to_end(&mut line).ok()?;
    let line = String::from_utf8_lossy(&line);
    let (program, arguments) = line.split_once('\0').unwrap_or((&line, ""));
    let program = program.rsplit('/').next()?;
    (program.starts_with("qemu-system-") || matches!(program, "qemu-kvm" | "kvm"))
        .then(|| arguments.to_owned())
}

fn process(files: &Files<'_>, pid: u32, arguments: &str) -> Option<Vm> {
    let folder = &files.path(format!("proc/{pid}"));
    let source = folder.join("cmdline");
    let arguments = &arguments.split_terminator('\0').collect::<Vec<_>>();
    let line = CommandLine::new(files, Some(folder), arguments);
    // That is how managers ask QEMU what it can do.
    if line.machine().get("type") == Some("none") {
        return None;
    }
    let mut vm = line.vm();
    if vm.name.is_empty() {
        vm.name = format!("qemu-{pid}");
    }
    // The owner of the folder would be root for any process that makes itself undumpable.
    let status = files.small(&folder.join("status")).unwrap_or_default();
    let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    let uid = uids.and_then(|uids| uids.split_whitespace().next()?.parse().ok());
    Some(Vm {
        pid: Some(pid),
        owner: Some(uid.unwrap_or(folder.metadata().ok()?.uid())),
        source,
        ..vm
    })
}

/// The VM that `arguments` describe, for the process with the folder `process` if there is one.
pub(super) fn parse(files: &Files<'_>, process: Option<&Path>, arguments: &[&str]) -> Vm {
    CommandLine::new(files, process, arguments).vm()
}

/// The same for the extra `arguments` in a definition.
pub(super) fn parse_extra(files: &Files<'_>, arguments: &[&str]) -> Result<Vm, String> {
    match arguments.len() {
        ..=MAX_EXTRA_ARGUMENTS => Ok(parse(files, None, arguments)),
        _ => Err(format!(
            "over {MAX_EXTRA_ARGUMENTS} extra arguments for QEMU"
        )),
    }
}

struct CommandLine<'a> {
    files: &'a Files<'a>,
    process: Option<&'a Path>,
    /// Each without its dashes, and with the word after it.
    options: Vec<(&'a str, &'a str)>,
}

impl<'a> CommandLine<'a> {
    fn new(files: &'a Files<'a>, process: Option<&'a Path>, words: &[&'a str]) -> Self {
        let values = words.iter().skip(1).chain(&[""]);
        let options = words.iter().zip(values).filter_map(|(word, &value)| {
            Some((word.strip_prefix('-')?.trim_start_matches('-'), value))
        });
        Self {
            files,
            process,
            options: options.collect(),
        }
    }

    fn values(&self, option: &str) -> impl Iterator<Item = &'a str> {
        let given = self.options.iter().filter(move |(name, _)| *name == option);
        given.map(|&(_, value)| value)
    }

    /// Each use of `option`, as a list whose first key may be left `implied`.
    fn lists(&self, option: &str, implied: &str) -> impl Iterator<Item = Properties> {
        self.values(option)
            .map(move |value| Properties::parse(value, implied))
    }

    /// All uses of `option`, which QEMU adds up.
    fn merged(&self, option: &str, implied: &str) -> Properties {
        Properties(self.lists(option, implied).flat_map(|it| it.0).collect())
    }

    fn by_id(&self, option: &str, implied: &str, id: Option<&str>) -> Option<Properties> {
        let id = id?;
        self.lists(option, implied)
            .find(|it| it.get("id") == Some(id))
    }

    fn machine(&self) -> Properties {
        Properties([self.merged("machine", "type").0, self.merged("M", "type").0].concat())
    }

    /// The path of the socket that `device` names with `chardev=`.
    fn socket(&self, device: &Properties) -> String {
        let chardev = self.by_id("chardev", "backend", device.get("chardev"));
        let chardev = chardev.unwrap_or_default();
        chardev.get("path").unwrap_or_default().to_owned()
    }

    fn vm(&self) -> Vm {
        let name = self.merged("name", "guest");
        Vm {
            name: name.get("guest").unwrap_or_default().to_owned(),
            uuid: self.values("uuid").last().map(str::to_ascii_lowercase),
            vcpus: self.vcpus(),
            memory: self.memory(),
            nics: self.nics(),
            disks: self.disks(),
            host_devices: self.host_devices(),
            tuning: self.tuning(),
            emulated: self.is_emulated(),
            ..Vm::default()
        }
    }

    /// QEMU takes the first accelerator that works, and its emulator always does.
    fn is_emulated(&self) -> bool {
        let first = self.lists("accel", "accel").next();
        let first = first.unwrap_or_else(|| self.machine());
        first.get("accel").is_some_and(|it| it.starts_with("tcg"))
    }

    fn vcpus(&self) -> u32 {
        let smp = self.merged("smp", "cpus");
        let levels = ["sockets", "dies", "clusters", "cores", "threads"].into_iter();
        let product = levels
            .filter_map(|it| smp.number(it))
            .fold(1, u32::saturating_mul);
        smp.number("cpus")
            .or(smp.number("maxcpus"))
            .unwrap_or(product)
    }

    fn memory_backends(&self) -> Vec<Properties> {
        let machine = self.machine();
        let nodes: Vec<_> = self.lists("numa", "type").collect();
        let ids = nodes.iter().filter_map(|node| node.get("memdev"));
        let ids = ids.chain(machine.get("memory-backend"));
        ids.filter_map(|id| self.by_id("object", "qom-type", Some(id)))
            .collect()
    }

    fn memory(&self) -> Memory {
        let size = |list: &Properties, unit| {
            let text = list.get("size")?;
            match text.find(|c: char| c.is_ascii_alphabetic()) {
                Some(letter) => bytes(&text[..letter], &text[letter..]),
                None => bytes(text, unit),
            }
        };
        let machine = self.machine();
        let backends = self.memory_backends();
        let all =
            |has: &dyn Fn(&Properties) -> bool| !backends.is_empty() && backends.iter().all(has);
        let is_memfd = |it: &Properties| it.get("qom-type") == Some("memory-backend-memfd");
        let is_huge = |path: &str| path.contains("huge");
        let mut protections = ["confidential-guest-support", "memory-encryption"].into_iter();
        Memory {
            private_nodes: false,
            bytes: size(&self.merged("m", "size"), "M")
                .or_else(|| size(backends.first()?, "B"))
                .unwrap_or(DEFAULT_MEMORY),
            shared: all(&|it| it.flag("share").unwrap_or(is_memfd(it))),
            huge_pages: self.values("mem-path").any(is_huge)
                || all(&|it| it.is_on("hugetlb") || it.get("mem-path").is_some_and(is_huge)),
            no_merging: machine.flag("mem-merge") == Some(false)
                || all(&|it| it.flag("merge") == Some(false)),
            encrypted: protections.any(|key| machine.get(key).is_some()),
        }
    }
}
