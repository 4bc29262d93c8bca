//! The VMs that run on this host, as they come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use skvm_control::config;
use skvm_host::task::{Census, Find, Label, Process};

/// The most VMs that are followed.
const MAX_VMS: usize = 4096;

/// A VM's process id, and when that started. No other VM of this boot has the same.
pub type Identity = (u32, u64);

/// A running VM.
#[derive(Clone, Debug)]
pub struct Vm {
    /// Its name on QEMU's command line, or else in the config. Others may have the same.
    pub name: String,
    /// Who owns it. Without one, it trusts no other VM.
    pub tenant: Option<String>,
    /// Whether a spy on it is to be stopped.
    pub is_protected: bool,
    /// Its process.
    pub process: Arc<Process>,
    /// The words of `protect` that name it.
    protected_as: Vec<String>,
}

/// The QEMUs of this host, and the processes that the config names.
pub struct Roll {
    listed: Vec<config::Vm>,
    protect: Vec<String>,
    census: Option<Census>,
    vms: BTreeMap<Identity, Vm>,
}

impl Roll {
    /// With an empty `protect`, all are protected.
    pub fn new(listed: &[config::Vm], protect: &[String]) -> Self {
        let mut roll = Self {
            listed: listed.to_vec(),
            protect: protect.to_vec(),
            census: Some(Census::default()),
            vms: BTreeMap::new(),
        };
        for vm in listed {
            match vm.pid.map(Process::open) {
                Some(Ok(process)) => roll.enter(process, Some(vm.clone()), &Label::default()),
                Some(Err(error)) => {
                    tracing::warn!(
                        "cache: {:?} is not watched; check its `pid`: {error}",
                        vm.name
                    );
                }
                None => {}
            }
        }
        roll
    }

    /// Has it look for no QEMU besides the processes that the config names.
    #[must_use]
    pub fn only_listed(self) -> Self {
        Self {
            census: None,
            ..self
        }
    }

    /// Those that ran at the last call.
    pub fn vms(&self) -> &BTreeMap<Identity, Vm> {
        &self.vms
    }

    /// The VMs to protect that did not.
    pub fn absent(&self) -> Vec<String> {
        let is_absent =
            |word: &&String| self.vms.values().all(|vm| !vm.protected_as.contains(word));
        self.protect.iter().filter(is_absent).cloned().collect()
    }

    /// Looks again. That costs little more than listing the host's processes.
    pub fn call(&mut self) {
        let finds = self.census.as_mut().and_then(|it| it.take().ok());
        for find in finds.unwrap_or_default() {
            if let Find::Qemu(process, label) = find {
                // As in the audit, a VM that takes another's name keeps its own tenant.
                let listed = self.listed.iter().filter(|it| it.pid.is_none());
                let listed = listed.filter(|it| label.is_called(&it.name));
                let listed = listed
                    .min_by_key(|it| !label.is_identified_by(&it.name))
                    .cloned();
                self.enter(process, listed, &label);
            }
        }
        self.vms.retain(|_, vm| vm.process.threads(2).is_ok());
    }

    fn enter(&mut self, process: Process, listed: Option<config::Vm>, label: &Label) {
        if self.vms.len() == MAX_VMS {
            return;
        }
        let (name, tenant) = listed.map_or((None, None), |it| (Some(it.name), it.tenant));
        let name = label
            .name
            .clone()
            .or(name)
            .unwrap_or_else(|| format!("process {}", process.pid()));
        let is_named = |word: &&String| **word == name || label.is_called(word);
        let protected_as = Vec::from_iter(self.protect.iter().filter(is_named).cloned());
        let is_protected = self.protect.is_empty() || !protected_as.is_empty();
        self.vms.entry(process.identity()).or_insert(Vm {
            name,
            tenant,
            is_protected,
            protected_as,
            process: Arc::new(process),
        });
    }
}
