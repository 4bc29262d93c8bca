//! The VMs that are audited, and whose they are.

use std::collections::{BTreeMap, BTreeSet};

use skvm_control::placement::Level;
use skvm_host::facts::{Facts, Guest, Origin};
use skvm_host::vm::Manager;

use crate::{Channel, NoSuchTenant, Policy};

pub(crate) struct Scene<'a> {
    pub facts: &'a Facts,
    pub policy: &'a Policy,
    pub vms: Vec<Member<'a>>,
    pub tenants: Vec<Tenant>,
    /// The tenant that the report is narrowed to.
    pub focus: Option<usize>,
    /// `[[vm]]` tables that name a tenant, and no VM that was found, or several.
    pub strangers: Vec<&'a str>,
}

pub(crate) struct Member<'a> {
    pub guest: &'a Guest,
    /// Its name, and what tells it from others of that name.
    pub label: String,
    pub tenant: usize,
}

pub(crate) struct Tenant {
    pub name: String,
    pub vms: Vec<usize>,
}

impl<'a> Scene<'a> {
    pub fn new(facts: &'a Facts, policy: &'a Policy) -> Result<Self, NoSuchTenant> {
        let (owners, strangers) = owners(&facts.guests, policy);
        let (guests, owners): (Vec<_>, Vec<_>) = (facts.guests.iter().zip(owners))
            .filter(|(it, _)| !it.template && (it.pid.is_some() || !policy.running_only))
            .unzip();
        let mut scene = Self {
            facts,
            policy,
            vms: Vec::new(),
            tenants: Vec::new(),
            focus: None,
            strangers,
        };
        let mut taken = owners.iter().flatten().map(|it| it.to_string()).collect();
        let mut named = BTreeMap::new();
        for ((&guest, label), owner) in guests.iter().zip(labels(&guests)).zip(owners) {
            let next = scene.tenants.len();
            let tenant = owner.map_or(next, |name| *named.entry(name).or_insert(next));
            if tenant == next {
                // A VM does not join a tenant by having its name.
                let name = owner.map_or_else(|| claim(&mut taken, &label, "VM"), str::to_owned);
                let vms = Vec::new();
                scene.tenants.push(Tenant { name, vms });
            }
            scene.tenants[tenant].vms.push(scene.vms.len());
            scene.vms.push(Member {
                guest,
                label,
                tenant,
            });
        }
        let focus = policy.focus.as_deref().map(|word| scene.find(word));
        scene.focus = focus.transpose()?;
        Ok(scene)
    }

    fn find(&self, word: &str) -> Result<usize, NoSuchTenant> {
        let names = || self.tenants.iter().map(|it| &it.name);
        let of_vm = || Some(self.vms[self.called(word)?].tenant);
        let found = names().position(|it| it == word).or_else(of_vm);
        found.ok_or_else(|| NoSuchTenant(names().cloned().collect()))
    }

    /// The VM that `word` stands for.
    pub fn called(&self, word: &str) -> Option<usize> {
        let labelled = || self.vms.iter().position(|it| it.label == word);
        called(self.vms.iter().map(|it| it.guest), word).or_else(labelled)
    }

    /// The VMs of [`Policy::apart`], and what they must not share.
    pub fn separated(&self) -> Vec<([usize; 2], Channel)> {
        let vms = self.vms.iter().enumerate();
        let by_pid = BTreeMap::from_iter(vms.filter_map(|(at, it)| Some((it.guest.pid?, at))));
        let pairs = self.policy.apart.iter().filter_map(|([a, b], level)| {
            let channel = match level {
                Level::Core => Channel::Core,
                Level::Cache => Channel::LastLevelCache,
            };
            Some(([*by_pid.get(a)?, *by_pid.get(b)?], channel))
        });
        pairs.collect()
    }

    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.vms.iter().map(|it| it.label.as_str())
    }

    /// Whether the operator chose the inputs, so that what they lack is no fault of the host.
    pub fn is_pasted(&self) -> bool {
        self.facts.origin == Origin::Files
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        let processor = self.facts.processor.get();
        processor.is_some_and(|it| it.flags.contains(flag))
    }

    pub fn vendor(&self) -> Vendor {
        let processor = self.facts.processor.get();
        let architecture = processor.and_then(|it| it.architecture.as_deref());
        match processor.and_then(|it| it.vendor.as_deref()) {
            Some("GenuineIntel") => Vendor::Intel,
            Some("AuthenticAMD" | "HygonGenuine") => Vendor::Amd,
            None if architecture.is_none_or(|it| it.contains("86")) => Vendor::Unknown,
            _ => Vendor::Other,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vendor {
    Intel,
    Amd,
    Other,
    Unknown,
}

/// The tenant of each of `guests`, and the names in the config that match none of them, or several.
fn owners<'a>(guests: &[Guest], policy: &'a Policy) -> (Vec<Option<&'a str>>, Vec<&'a str>) {
    let (mut owners, mut strangers) = (vec![None; guests.len()], Vec::new());
    for vm in &policy.config.vms {
        let Some(tenant) = vm.tenant.as_deref().filter(|it| !it.trim().is_empty()) else {
            continue;
        };
        let by_pid = vm
            .pid
            .and_then(|pid| guests.iter().position(|it| it.pid == Some(pid)));
        match by_pid.or_else(|| called(guests.iter(), &vm.name)) {
            Some(guest) => owners[guest] = Some(tenant),
            None => strangers.push(vm.name.as_str()),
        }
    }
    (owners, strangers)
}

/// The one of `guests` that has `word` for its UUID, or else its Proxmox id, or else its name.
/// Any user can define or start a VM under any name, so the host's own come first. A Proxmox VM's
/// owner can rename it, so a word that fits two equally well stands for neither.
fn called<'a>(guests: impl Iterator<Item = &'a Guest>, word: &str) -> Option<usize> {
    let id = word.parse().ok();
    let rank = |guest: &Guest| {
        let fits = [
            guest.uuid.iter().any(|it| it.eq_ignore_ascii_case(word)),
            id.is_some() && guest.id == id,
            guest.name == word,
        ];
        let fit = fits.iter().position(|&it| it)?;
        Some((
            guest.manager == Manager::Qemu,
            guest.session_user.is_some(),
            fit,
        ))
    };
    let mut found = Vec::from_iter(
        guests
            .enumerate()
            .filter_map(|(at, it)| Some((rank(it)?, at))),
    );
    found.sort_unstable();
    match found[..] {
        [(best, _), (next, _), ..] if best == next => None,
        _ => found.first().map(|&(_, at)| at),
    }
}

fn labels(guests: &[&Guest]) -> Vec<String> {
    let mut uses = BTreeMap::<_, usize>::new();
    for guest in guests {
        *uses.entry(&guest.name).or_default() += 1;
    }
    let mut taken = BTreeSet::new();
    let label = |guest: &&Guest| {
        let name = &guest.name;
        let label = match (guest.id, guest.pid) {
            _ if uses[name] == 1 => name.clone(),
            (Some(id), _) => format!("{name} ({id})"),
            (_, Some(pid)) => format!("{name} (pid {pid})"),
            _ => format!("{name} ({})", guest.source),
        };
        claim(&mut taken, &label, "again")
    };
    guests.iter().map(label).collect()
}

/// `name`, with `mark` after it if that is taken.
fn claim(taken: &mut BTreeSet<String>, name: &str, mark: &str) -> String {
    let mut free = name.to_owned();
    if taken.contains(&free) {
        free = format!("{name} ({mark})");
    }
    let mut number = taken.len();
    while !taken.insert(free.clone()) {
        free = format!("{name} ({mark} {number})");
        number += 1;
    }
    free
}
