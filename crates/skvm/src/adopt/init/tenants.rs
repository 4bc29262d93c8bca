//! The `[[vm]]` tables of a new config: one word for each VM that every part knows it by, and its tenant.

use std::collections::{BTreeMap, BTreeSet};

use skvm_control::config;
use skvm_host::vm::{Manager, Vm};

/// `chosen` has the tenants from the command line. The tables of an `old` config stay, but for those.
pub(super) fn tables(
    vms: &[Vm],
    all: &[Vm],
    chosen: &[(Vm, String)],
    old: Vec<config::Vm>,
) -> Vec<config::Vm> {
    let mut namesakes = BTreeMap::<&str, usize>::new();
    all.iter()
        .for_each(|vm| *namesakes.entry(&vm.name).or_default() += 1);
    let mut taken = BTreeSet::from_iter(old.iter().map(|it| it.name.clone()));
    let (known, mut tables) = (old.len(), old);
    let further = chosen.iter().map(|it| &it.0).filter(|vm| !vms.contains(vm));
    for vm in vms.iter().chain(further).filter(|vm| !vm.template) {
        let tenant = chosen.iter().rfind(|it| it.0 == *vm).map(|it| it.1.clone());
        let is_its =
            |it: &&mut config::Vm| vm.is_called(&it.name) || it.pid.is_some() && it.pid == vm.pid;
        if let Some(table) = tables[..known].iter_mut().find(is_its) {
            table.tenant = tenant.or(table.tenant.take());
        } else if let Some(name) = word(vm, namesakes.get(&*vm.name) > Some(&1))
            && taken.insert(name.clone())
        {
            tables.push(config::Vm {
                name,
                tenant,
                pid: None,
            });
        }
    }
    tables
}

/// A Proxmox VM's owner can rename it, and QEMU need not have been given a name.
pub(super) fn word(vm: &Vm, has_namesake: bool) -> Option<String> {
    let is_made_up =
        vm.manager == Manager::Qemu && vm.pid.is_some_and(|pid| vm.name == format!("qemu-{pid}"));
    let name = (!has_namesake && !is_made_up).then(|| vm.name.clone());
    let words = [vm.id.map(|id| id.to_string()), name, vm.uuid.clone()];
    words.into_iter().flatten().find(|it| config::is_name(it))
}
