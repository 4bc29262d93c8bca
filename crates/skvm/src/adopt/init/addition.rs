//! `skvm init --add`: one more VM, in a drop-in file.

use std::fs;
use std::path::PathBuf;

use skvm_control::config::Config;
use skvm_host::vm::{Inventory, Vm};

use super::plan::Plan;
use super::{Command, document, tables, tenants};
use crate::failure::Failure;
use crate::text::printable;

impl Command {
    /// Returns the file and its text.
    pub(super) fn write_addition(
        &self,
        vms: &[Vm],
        inventory: &Inventory,
        chosen: &[(Vm, String)],
        plan: &Plan<'_>,
    ) -> Result<(Option<PathBuf>, String), Failure> {
        let [vm] = vms else {
            return Err(Failure::usage("--add takes one VM; run it for each"));
        };
        let word = tenants::word(vm, false).ok_or_else(|| {
            Failure::usage("the VM has no name or UUID to call its file by; give it one")
        })?;
        let known = self.config.load()?.vms;
        let tables = tables(vms, inventory, chosen, known.clone())?;
        if let Some((table, _)) = known.iter().zip(&tables).find(|(old, new)| old != new) {
            return Err(Failure::usage(printable(&format!(
                "the config has a [[vm]] for {}; set its tenant there, and leave out --tenant-of",
                table.name
            ))));
        }
        let text = document::addition(&inventory.vms, plan, &tables[known.len()..]);
        let mut file = self.config.path.clone().into_os_string();
        file.push(format!(".d/vm-{word}.toml"));
        let file = PathBuf::from(file);
        self.save(&file, &text)?;
        if let Err(why) = Config::load(&self.config.path) {
            fs::remove_file(&file).map_err(Failure::failed)?;
            return Err(Failure::usage(format!(
                "the VM does not fit the config, so it was not added: {why}"
            )));
        }
        Ok((Some(file), text))
    }
}
