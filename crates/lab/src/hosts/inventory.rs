//! Real machines, from an Ansible inventory. Ansible itself reads that, so every form of it works.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use skvm_host::text::tidy;

use super::Machine;

/// A machine of the inventory.
#[derive(Clone, Debug, Default)]
pub struct Remote {
    /// Its name there.
    pub name: String,
    /// Its `skvm_role`, or else the groups that it is in.
    roles: BTreeSet<String>,
    variables: BTreeMap<String, Value>,
}

/// Machines that run a case together. Different sites share none, and run at the same time.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Its group; none without an inventory.
    pub name: Option<String>,
    /// By name.
    pub remotes: Vec<Remote>,
}

impl Site {
    /// Its group and its machines, which its runs are stored with.
    pub fn label(&self) -> Option<String> {
        let machine = |it: &Remote| match it.destination() {
            destination if destination == it.name => destination,
            destination => format!("{} at {destination}", it.name),
        };
        let machines: Vec<_> = self.remotes.iter().map(machine).collect();
        Some(format!("{}: {}", self.name.as_ref()?, machines.join(", ")))
    }

    /// The machine that stands for a host of the plan.
    pub fn remote(&self, machine: &Machine) -> Option<&Remote> {
        self.remotes
            .iter()
            .filter(|it| it.roles.contains(&machine.role))
            .nth(machine.rank)
    }
}

impl Remote {
    /// The first of these variables that it has.
    pub fn variable(&self, names: &[&str]) -> Option<String> {
        names
            .iter()
            .find_map(|name| match self.variables.get(*name)? {
                Value::String(text) => Some(text.clone()),
                Value::Null => None,
                other => Some(other.to_string()),
            })
    }

    /// Whether a variable says yes, in any of Ansible's ways.
    pub fn says(&self, name: &str) -> bool {
        self.variable(&[name])
            .is_some_and(|it| ["true", "yes", "on", "1"].contains(&&*it.to_lowercase()))
    }

    fn destination(&self) -> String {
        self.variable(&["ansible_host", "ansible_ssh_host"])
            .unwrap_or_else(|| self.name.clone())
    }

    /// Where the measured traffic goes.
    pub fn address(&self) -> String {
        self.variable(&["skvm_address"])
            .unwrap_or_else(|| self.destination())
    }

    /// Runs a shell there, and ends if the machine is silent for about `patience`.
    pub(super) fn shell(&self, patience: Duration) -> Result<Command, String> {
        let mut ssh = Command::new("ssh");
        // For each option the first value wins, so the user's come first.
        for name in ["ansible_ssh_common_args", "ansible_ssh_extra_args"] {
            let words = shlex::split(&self.variable(&[name]).unwrap_or_default());
            ssh.args(words.ok_or_else(|| format!("its {name} has a quote that is not closed"))?);
        }
        for (option, names) in [
            ("-p", ["ansible_port", "ansible_ssh_port"]),
            ("-l", ["ansible_user", "ansible_ssh_user"]),
            (
                "-i",
                ["ansible_ssh_private_key_file", "ansible_private_key_file"],
            ),
        ] {
            ssh.args(
                self.variable(&names)
                    .into_iter()
                    .flat_map(|value| [option.to_owned(), value]),
            );
        }
        let seconds = patience.as_secs();
        ssh.args([
            "-T",
            "-oBatchMode=yes",
            "-oControlPath=none",
            "-oServerAliveCountMax=3",
        ])
        .arg(format!("-oServerAliveInterval={}", (seconds / 4).max(1)))
        .arg(format!("-oConnectTimeout={}", seconds.max(2)))
        .args(["--", &self.destination()])
        .arg(if self.says("ansible_become") {
            "sudo -n sh"
        } else {
            "sh"
        });
        match ssh
            .get_args()
            .find(|word| word.to_string_lossy().contains("{{"))
        {
            Some(word) => Err(format!(
                "the inventory has a template, {}; write its value out",
                word.display()
            )),
            None => Ok(ssh),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    hosts: Vec<String>,
    children: Vec<String>,
    /// Only in `_meta`.
    hostvars: BTreeMap<String, BTreeMap<String, Value>>,
}

/// The sites of an inventory, for hosts of these `roles`: the `groups` that are asked for, or else
/// the smallest groups that have every role.
pub fn sites(
    inventory: &Path,
    groups: &[String],
    roles: &BTreeSet<&str>,
) -> Result<Vec<Site>, String> {
    let sites = list(inventory).and_then(|listing| divide(&listing, groups, roles));
    sites.map_err(|why| format!("{}: {why}", inventory.display()))
}

fn list(inventory: &Path) -> Result<BTreeMap<String, Group>, String> {
    let inventory = inventory
        .canonicalize()
        .map_err(|error| format!("{error}; name an Ansible inventory"))?;
    let mut ansible = Command::new("ansible-inventory");
    let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
    match without_mark(&inventory, scratch.path()) {
        // That option finds the `group_vars` and `host_vars` beside the original.
        Some(copy) => ansible
            .arg("--inventory")
            .arg(copy)
            .arg("--playbook-dir")
            .arg(inventory.with_file_name("")),
        None => ansible.arg("--inventory").arg(inventory),
    };
    let output = ansible
        .arg("--list")
        .envs([
            ("ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED", "true"),
            ("LC_ALL", "C.UTF-8"),
        ])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run ansible-inventory: {error}; install ansible-core"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!(
            "Ansible cannot read it: {}",
            complaint.split_whitespace().collect::<Vec<_>>().join(" ")
        ));
    }
    serde_json::from_slice(&output.stdout)
        .map_err(|error| format!("ansible-inventory printed no inventory: {error}"))
}

/// A copy of a file that starts with a byte-order mark, which Ansible takes for part of a name.
fn without_mark(inventory: &Path, folder: &Path) -> Option<PathBuf> {
    let bytes = fs::read(inventory)
        .ok()
        .filter(|it| it.first().is_some_and(|byte| !byte.is_ascii()))?;
    let copy = folder.join(inventory.file_name()?);
    fs::write(&copy, tidy(&bytes)).ok().map(|()| copy)
}

fn members<'a>(listing: &'a BTreeMap<String, Group>, group: &'a str) -> BTreeSet<&'a str> {
    let (mut hosts, mut seen, mut next) = (BTreeSet::new(), BTreeSet::new(), vec![group]);
    while let Some(name) = next.pop() {
        if let Some(group) = listing.get(name).filter(|_| seen.insert(name)) {
            hosts.extend(group.hosts.iter().map(String::as_str));
            next.extend(group.children.iter().map(String::as_str));
        }
    }
    hosts
}

fn divide(
    listing: &BTreeMap<String, Group>,
    asked: &[String],
    roles: &BTreeSet<&str>,
) -> Result<Vec<Site>, String> {
    let groups: BTreeMap<_, _> = listing
        .keys()
        .map(|name| (name.as_str(), members(listing, name)))
        .collect();
    let remote = |name: &str| {
        let variables = listing
            .get("_meta")
            .and_then(|meta| meta.hostvars.get(name))
            .cloned();
        let mut remote = Remote {
            name: name.to_owned(),
            variables: variables.unwrap_or_default(),
            ..Remote::default()
        };
        let own = remote.variable(&["skvm_role"]);
        let has = |role: &&&str| match &own {
            Some(own) => own.eq_ignore_ascii_case(role),
            None => groups.get(**role).is_some_and(|hosts| hosts.contains(name)),
        };
        remote.roles = roles.iter().filter(has).map(ToString::to_string).collect();
        Some(remote).filter(|it| !it.roles.is_empty())
    };
    let site = |group: &str| Site {
        name: Some(group.to_owned()),
        remotes: groups
            .get(group)
            .into_iter()
            .flatten()
            .filter_map(|name| remote(name))
            .collect(),
    };
    let covered = |site: &Site| {
        site.remotes
            .iter()
            .flat_map(|it| it.roles.clone())
            .collect::<BTreeSet<_>>()
    };
    let overlap = |a: &Site, b: &Site| {
        let is_shared = |it: &&Remote| b.remotes.iter().any(|other| other.name == it.name);
        a.remotes.iter().find(is_shared).map(|it| it.name.clone())
    };

    let mut candidates: Vec<_> = asked.iter().map(|group| site(group)).collect();
    let everything = site("all");
    if let Some(empty) = candidates
        .iter()
        .chain([&everything])
        .find(|it| it.remotes.is_empty())
    {
        return Err(format!(
            "the group `{}` has no host with one of the plan's roles ({}); set skvm_role on each, or put it in a group named after its role",
            empty.name.as_deref().unwrap_or_default(),
            Vec::from_iter(roles.iter().copied()).join(", ")
        ));
    }
    if asked.is_empty() {
        candidates = groups
            .keys()
            .filter(|name| !["all", "ungrouped"].contains(name))
            .map(|name| site(name))
            .collect();
        candidates.retain(|it| covered(it) == covered(&everything));
        candidates.sort_by_key(|it| it.remotes.len());
        candidates.push(everything);
    }
    let mut sites: Vec<Site> = Vec::new();
    for candidate in candidates {
        match sites.iter().find_map(|it| overlap(it, &candidate)) {
            None => sites.push(candidate),
            Some(host) if !asked.is_empty() => {
                return Err(format!(
                    "{host} is in two of the groups, which would disturb each other; choose groups that share no host"
                ));
            }
            Some(_) => {}
        }
    }
    sites.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sites)
}
