//! Moving a host's existing VMs to skvm: `skvm check` and `skvm init`.

pub mod check;
mod findings;
pub mod init;

use std::fs;
use std::path::{Path, PathBuf};

use skvm_host::vm::{Inventory, Manager, Vm};

use crate::failure::Failure;
use crate::output;
use crate::text::{printable, some_of};

/// The host to look at.
#[derive(clap::Args)]
struct Host {
    /// Read the host's files below this folder, such as a copy of another host's
    #[arg(long, value_name = "PATH", default_value = "/")]
    root: PathBuf,
}

impl Host {
    fn inventory(&self) -> Result<Inventory, Failure> {
        if !self.root.is_dir() {
            let root = printable(&self.root.to_string_lossy());
            return Err(Failure::usage(format!(
                "--root {root}: no such folder; name the one that holds the host's etc, run and sys"
            )));
        }
        Ok(Inventory::read(&self.root))
    }

    /// The VM whose name, number, UUID, process id or file is `word`.
    fn find(&self, inventory: &Inventory, word: &str) -> Result<Vm, Failure> {
        let refuse = |why: String| Failure::usage(printable(&why));
        let vms = || inventory.vms.iter();
        let mut called: Vec<_> = vms().filter(|vm| vm.is_called(word)).collect();
        // Last, so that what a name or a Proxmox id means does not depend on what is running.
        if let (true, Ok(pid)) = (called.is_empty(), word.parse()) {
            called.extend(vms().filter(|vm| vm.pid == Some(pid)));
        }
        let file = Path::new(word);
        match called.as_slice() {
            // Anyone can start a QEMU that is named after a file.
            _ if word.contains('/') && file.exists() => {}
            [] if file.exists() => {}
            [vm] => return Ok(Vm::clone(vm)),
            [] => {
                warn_of_unread(inventory);
                let names: Vec<_> = vms().map(|vm| vm.name.clone()).collect();
                return Err(refuse(match names.as_slice() {
                    [] => format!("no VM or file is called \"{word}\", and this host has no VMs"),
                    _ => format!(
                        "no VM or file is called \"{word}\"; this host has {}",
                        some_of(&names)
                    ),
                }));
            }
            several => {
                let files = several.iter().map(|vm| vm.source.display().to_string());
                let files = some_of(&files.collect::<Vec<_>>());
                return Err(refuse(format!(
                    "several VMs are called \"{word}\"; give the UUID, the Proxmox id, the process id or one of {files}"
                )));
            }
        }
        // Of a VM that was found on the host, more is known than its file says.
        let real = fs::canonicalize(file).ok();
        match vms().find(|vm| real.is_some() && fs::canonicalize(&vm.source).ok() == real) {
            Some(vm) => Ok(vm.clone()),
            None => Vm::from_file(&self.root, file).map_err(|error| refuse(error.to_string())),
        }
    }
}

fn warn_of_unread(inventory: &Inventory) {
    for error in &inventory.unread {
        let error = printable(&error.to_string());
        output::tell(format_args!("warning: a VM may be missing: {error}"));
    }
}

/// `web1 (libvirt, running)`.
fn title(vm: &Vm) -> String {
    let id = vm.id.map(|id| format!(" {id}")).unwrap_or_default();
    let state = match (vm.pid, vm.manager) {
        (Some(pid), Manager::Qemu) => format!("process {pid}"),
        (Some(_), _) => "running".to_owned(),
        (None, _) => "not running".to_owned(),
    };
    format!("{} ({}{id}, {state})", printable(&vm.name), vm.manager)
}
