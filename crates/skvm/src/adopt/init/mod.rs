//! `skvm init`: a first config, from the host as it is.

mod addition;
mod cores;
mod document;
mod plan;
mod tap;
mod tenants;

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use serde_json::json;
use skvm_control::config::{self, Audit, Config, Sources};
use skvm_host::vm::{Inventory, Vm};
use tempfile::NamedTempFile;

use self::plan::{Outcome, Plan};
use super::findings::{ACCEPTABLE, HostFacts};
use super::{Host, warn_of_unread};
use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output;
use crate::text::{count, printable};

/// The version of the JSON document.
const SCHEMA: u32 = 1;

/// Write one commented config for this host and its VMs: devices, tenants, guards and audit
///
/// It reads the host's CPUs, and the VMs that libvirt or Proxmox define or that QEMU runs. Each
/// NIC gets a tap of its own, with the commands that make that tap and put it where the NIC is
/// now. A device whose move would lose something is left out, with the reason; `skvm check VM`
/// says more. No VM and no network device is changed.
#[derive(clap::Args)]
pub struct Command {
    /// Only these VMs, each by its name, UUID, Proxmox id, process id or file
    #[arg(value_name = "VM")]
    vms: Vec<String>,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    host: Host,
    /// Print the config, and write no file
    #[arg(long, conflicts_with_all = ["force", "path"])]
    stdout: bool,
    /// Replace an existing config, unless that would drop a device; it is kept as FILE.old, FILE.old2 and so on
    #[arg(long)]
    force: bool,
    /// Leave the config as it is, and give this VM a drop-in file beside it
    #[arg(long, requires = "vms", conflicts_with_all = ["force", "stdout"])]
    add: bool,
    /// Take devices in despite these losses, as `skvm check` names them
    #[arg(long, value_name = "LOSS", value_delimiter = ',', value_parser = PossibleValuesParser::new(ACCEPTABLE))]
    accept: Vec<String>,
    /// Say who owns a VM; repeat it for more. With --force, the old config's tenants stay
    #[arg(long, value_name = "VM=TENANT", value_parser = ownership)]
    tenant_of: Vec<(String, String)>,
    /// Print one JSON document, with the config's text and what became of each device
    #[arg(long)]
    json: bool,
}

fn ownership(text: &str) -> Result<(String, String), &'static str> {
    match text
        .rsplit_once('=')
        .map(|(vm, tenant)| (vm, tenant.trim()))
    {
        None | Some(("", _) | (_, "")) => Err("expected VM=TENANT, such as web1=acme"),
        Some((vm, tenant)) => Ok((vm.to_owned(), tenant.to_owned())),
    }
}

impl Command {
    /// Writes or prints the config.
    pub fn run(self) -> Result<(), Failure> {
        let inventory = self.host.inventory()?;
        let mut vms: Vec<Vm> = Vec::new();
        for word in &self.vms {
            let vm = self.host.find(&inventory, word)?;
            if !vms.contains(&vm) {
                vms.push(vm);
            }
        }
        if self.vms.is_empty() {
            warn_of_unread(&inventory);
            vms.clone_from(&inventory.vms);
        }
        let plan = Plan::new(&vms, &HostFacts::read(&self.host.root), &self.accept);
        let mut chosen = Vec::new();
        for (word, tenant) in &self.tenant_of {
            chosen.push((self.host.find(&inventory, word)?, tenant.clone()));
        }
        let (path, text) = match self.add {
            true => self.write_addition(&vms, &inventory, &chosen, &plan)?,
            false => self.write_whole(&vms, &inventory, &chosen, &plan)?,
        };
        let path = path.as_ref();
        summarise(&plan, path);
        if self.json {
            let path = path.map(|path| path.to_string_lossy());
            let devices: Vec<_> = plan.devices().collect();
            output::print_json(
                &json!({ "schema": SCHEMA, "path": path, "config": text, "devices": devices }),
            )
        } else if self.stdout {
            output::print(text.trim_end())
        } else {
            Ok(())
        }
    }

    /// Returns the file, if one is written, and its text.
    fn write_whole(
        &self,
        vms: &[Vm],
        inventory: &Inventory,
        chosen: &[(Vm, String)],
        plan: &Plan<'_>,
    ) -> Result<(Option<PathBuf>, String), Failure> {
        let old = self.old()?;
        let known = old.as_ref().map(|it| it.vms.clone()).unwrap_or_default();
        let mut tables = tables(vms, inventory, chosen, known)?;
        let path = (!self.stdout).then(|| self.config.path.clone());
        // A VM has one table in all the files.
        let elsewhere = path.as_deref().map(drop_in_vms).unwrap_or_default();
        tables.retain(|it| it.tenant.is_some() || !elsewhere.contains(&it.name));
        let text = document::write(&self.host.root, &inventory.vms, plan, &tables);
        let config = prove(&text)?;
        if let Some(path) = &path {
            if let Some(old) = &old {
                refuse_to_drop_devices(path, old, &config)?;
            }
            self.save(path, &text)?;
        }
        Ok((path, text))
    }

    /// The config that is to be replaced. One that does not load may still hold devices and tenants.
    fn old(&self) -> Result<Option<Config>, Failure> {
        let path = &self.config.path;
        let old = (self.force && path.is_file()).then(|| Config::load_alone(path));
        old.transpose().map_err(|why| {
            Failure::usage(format!(
                "{why}; mend the old config or move it away, so that none of its devices is lost"
            ))
        })
    }

    /// The file appears whole or not at all.
    fn save(&self, path: &Path, text: &str) -> Result<(), Failure> {
        let shown = printable(&path.to_string_lossy());
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::AlreadyExists if self.add => {
                Failure::usage(format!("{shown} exists; edit it, or remove it first"))
            }
            io::ErrorKind::AlreadyExists if !self.force => Failure::usage(format!(
                "{shown} exists; add --force to replace it, --add for one more VM, or --stdout to see the new one"
            )),
            _ => Failure::failed(format!(
                "cannot write {shown}: {error}; name another file with --config, or use --stdout"
            )),
        };
        // Through a link, as an editor would.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let path = path.map_err(failed)?;
        let old = path.metadata().ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let why =
                format!("{shown} is no regular file; name one with --config, or use --stdout");
            return Err(Failure::usage(why));
        }
        let folder = path.parent().unwrap_or(&path);
        let write = || {
            fs::create_dir_all(folder)?;
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            let mode = old.as_ref().map(fs::Metadata::permissions);
            file.as_file()
                .set_permissions(mode.unwrap_or(Permissions::from_mode(0o644)))?;
            file.as_file().sync_all()?;
            if self.force && old.is_some() {
                keep(&path)?;
                file.persist(&path)?;
            } else {
                file.persist_noclobber(&path)?;
            }
            Ok(())
        };
        write().map_err(failed)
    }
}

/// The `[[vm]]` tables: those that are `known`, and then the new.
fn tables(
    vms: &[Vm],
    inventory: &Inventory,
    chosen: &[(Vm, String)],
    known: Vec<config::Vm>,
) -> Result<Vec<config::Vm>, Failure> {
    let tables = tenants::tables(vms, &inventory.vms, chosen, known);
    let has_table = |vm: &Vm| {
        tables
            .iter()
            .any(|it| vm.is_called(&it.name) || it.pid.is_some() && it.pid == vm.pid)
    };
    match chosen.iter().find(|it| !has_table(&it.0)) {
        None => Ok(tables),
        Some((vm, _)) => Err(Failure::usage(printable(&format!(
            "{} is a template, or has no name or UUID of its own, so it can have no tenant",
            super::title(vm)
        )))),
    }
}

/// The names of the `[[vm]]` tables in the drop-in files of `path`.
fn drop_in_vms(path: &Path) -> Vec<String> {
    let files = Sources::drop_in_paths(path).unwrap_or_default();
    let files = files.into_iter().filter(|it| it.is_file());
    let vms = files
        .filter_map(|it| Audit::load(&it).ok())
        .flat_map(|it| it.vms);
    vms.map(|it| it.name).collect()
}

/// Copies the config that is about to be replaced to a name that no file has.
fn keep(path: &Path) -> io::Result<()> {
    for number in 1u32.. {
        let mut name = path.as_os_str().to_owned();
        name.push(if number == 1 {
            ".old".to_owned()
        } else {
            format!(".old{number}")
        });
        let name = PathBuf::from(name);
        if name.symlink_metadata().is_err() {
            fs::copy(path, &name)?;
            let name = printable(&name.to_string_lossy());
            output::tell(format_args!("The old config is kept as {name}."));
            break;
        }
    }
    Ok(())
}

/// A device that has moved to skvm shows in its VM no more, so only the config at `path` knows it.
fn refuse_to_drop_devices(path: &Path, old: &Config, new: &Config) -> Result<(), Failure> {
    let names = |config: &Config| -> Vec<String> {
        config.devices().map(|it| it.name().to_owned()).collect()
    };
    let (mut dropped, kept) = (names(old), names(new));
    dropped.retain(|name| !kept.contains(name));
    if dropped.is_empty() {
        return Ok(());
    }
    Err(Failure::usage(printable(&format!(
        "the new config lacks {}; copy what is new from `skvm init --stdout` into {}, or move that file away first",
        dropped.join(", "),
        path.display()
    ))))
}

/// Has the daemon's own loader read `text`.
fn prove(text: &str) -> Result<Config, Failure> {
    let attempt = || -> Result<Config, Box<dyn std::error::Error>> {
        let mut file = NamedTempFile::new()?;
        file.write_all(text.as_bytes())?;
        Ok(Config::load_alone(file.path())?)
    };
    attempt().map_err(|why| {
        Failure::failed(format!(
            "the new config did not load, so it was not written: {why}"
        ))
    })
}

fn summarise(plan: &Plan<'_>, path: Option<&PathBuf>) {
    let tell = |line: String| output::tell(printable(&line));
    let (mut nics, mut disks, mut needs_taps) = (0, 0, false);
    for device in plan.devices() {
        match &device.outcome {
            Outcome::Net { commands, .. } => {
                nics += 1;
                needs_taps |= !commands.is_empty();
            }
            Outcome::Disk { .. } => disks += 1,
            Outcome::LeftOut { reasons } => {
                let ids = Vec::from_iter(reasons.iter().map(|it| it.id)).join(", ");
                tell(format!("left out: {} of {} ({ids})", device.id, device.vm));
            }
            Outcome::Stays => {}
        }
    }
    for entry in plan.vms.iter().filter(|entry| entry.moves()) {
        for loss in entry.memory.losses() {
            tell(format!(
                "warning: the memory of {}: {}",
                entry.vm.name, loss.what
            ));
        }
    }
    let what = format!(
        "{} and {} of {}",
        count(nics, "NIC"),
        count(disks, "disk"),
        count(plan.vms.len(), "VM")
    );
    tell(match path {
        Some(path) => format!("Wrote {}, with {what}.", path.display()),
        None => format!("The config has {what}."),
    });
    if needs_taps {
        tell("Its comments say how to make the taps, and how to move each VM.".to_owned());
    }
}
