//! Which host is audited, and under which config.

use std::path::{Path, PathBuf};

use skvm_audit::{NoSuchTenant, Policy, Report};
use skvm_control::config::Audit;
use skvm_host::cpu::{self, Cpu};
use skvm_host::facts::{Facts, Problem, Reading};
use skvm_host::mask::CpuMask;
use skvm_host::tree::Tree;

use super::constraints;
use crate::calendar;
use crate::failure::Failure;
use crate::output;
use crate::text::{printable, some_of};

/// Where a host keeps its config.
pub(super) const CONFIG: &str = "/etc/skvm/skvm.toml";
/// Time and memory grow with the square of the VMs.
const MAX_VMS: usize = 4096;
/// Linux has about 20 entries, and a finding about one names every VM.
const MAX_ENTRIES: usize = 256;

#[derive(Default, clap::Args)]
pub(super) struct Input {
    /// Audit a snapshot, packed or not, or a folder that holds another host's etc, proc and sys
    #[arg(long, value_name = "PATH", conflicts_with = "from")]
    pub root: Option<PathBuf>,
    /// Audit only these: output of lscpu, a grep of the vulnerabilities, domain XML, Proxmox configs
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub from: Vec<PathBuf>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Clone, Default, clap::Args)]
pub(super) struct Options {
    /// The config with tenants and waivers [default: that host's /etc/skvm/skvm.toml, if any]
    #[arg(short = 'c', long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also check that these CPUs are fit for real-time work, such as 2-3
    #[arg(long, value_name = "CPUS", value_parser = cpu_list)]
    realtime: Option<CpuList>,
    /// Leave out the VMs that do not run
    #[arg(long)]
    running: bool,
}

#[derive(Clone)]
struct CpuList(Vec<Cpu>);

fn cpu_list(text: &str) -> Result<CpuList, String> {
    match cpu::parse_list(text) {
        Ok(cpus) if cpus.is_empty() => Err("name at least one CPU, such as 2-3".to_owned()),
        parsed => parsed.map(CpuList).map_err(|error| error.to_string()),
    }
}

pub(super) struct Outcome {
    pub report: Report,
    /// Those of the files that the operator named which were of no use.
    broken: Vec<Problem>,
}

impl Outcome {
    /// To be called last, so that one broken file does not cost the report on the others.
    pub fn check_inputs(&self) -> Result<(), Failure> {
        match self.broken.is_empty() {
            true => Ok(()),
            false => Err(refusal(&self.broken)),
        }
    }
}

fn refusal(problems: &[Problem]) -> Failure {
    let lines = problems.iter().map(|it| printable(&it.to_string()));
    Failure::usage(Vec::from_iter(lines).join("\nerror: "))
}

impl Input {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.root
            .iter()
            .chain(&self.from)
            .chain(&self.options.config)
    }

    pub fn audit(&self, focus: Option<String>) -> Result<Outcome, Failure> {
        if self.options.running && !self.from.is_empty() {
            return Err(Failure::usage(
                "pasted files do not say which VMs run; leave --running out, or use a snapshot",
            ));
        }
        let named = self.options.config.as_deref();
        let (facts, mut config) = if self.from.is_empty() {
            let tree = open(self.root.as_deref())?;
            let config = config(named, Some(&tree))?;
            (Facts::read(&tree), config)
        } else {
            (Facts::from_files(&self.from), config(named, None)?)
        };
        if facts.is_empty() && !self.from.is_empty() && !facts.problems.is_empty() {
            return Err(refusal(&facts.problems));
        }
        if let Some(CpuList(cpus)) = &self.options.realtime {
            config.realtime_cpus.clone_from(cpus);
        }
        check_size(&facts)?;
        check_realtime(&facts, &config.realtime_cpus)?;
        let mut policy = Policy {
            config,
            today: calendar::day(calendar::now()),
            running_only: self.options.running,
            focus,
            ..Policy::default()
        };
        if self.root.as_ref().is_none_or(|it| it == Path::new("/")) && self.from.is_empty() {
            constraints::heed(named.unwrap_or(CONFIG.as_ref()), &mut policy);
        }
        let report = skvm_audit::audit(&facts, &policy).map_err(|NoSuchTenant(names)| {
            let word = policy.focus.as_deref().unwrap_or_default();
            let names = if names.is_empty() {
                "none".to_owned()
            } else {
                some_of(&names)
            };
            Failure::usage(printable(&format!(
                "no tenant or VM is called \"{word}\"; the tenants are {names}"
            )))
        })?;
        let broken = if self.from.is_empty() {
            Vec::new()
        } else {
            facts.problems
        };
        Ok(Outcome { report, broken })
    }
}

pub(super) fn open(root: Option<&Path>) -> Result<Tree, Failure> {
    Tree::open(root.unwrap_or(Path::new("/"))).map_err(|problem| refusal(&[problem]))
}

/// The config that was `named`, or else that of the host `tree`: never this host's for another.
pub(super) fn config(named: Option<&Path>, tree: Option<&Tree>) -> Result<Audit, Failure> {
    let tree = match (named, tree) {
        (Some(path), _) => return Ok(Audit::load(path)?),
        (None, None) => return Ok(Audit::default()),
        (None, Some(tree)) => tree,
    };
    let mut drop_ins = tree
        .list(&format!("{CONFIG}.d"))
        .into_value()
        .unwrap_or_default();
    drop_ins.retain(|it| it.to_ascii_lowercase().ends_with(".toml") && !it.starts_with(['.', '#']));
    drop_ins.sort();
    let drop_ins = drop_ins.iter().map(|name| format!("{CONFIG}.d/{name}"));
    let mut files = Vec::new();
    for path in [CONFIG.to_owned()].into_iter().chain(drop_ins) {
        match tree.text(&path).reading {
            Reading::Known(text) => files.push((path, text)),
            Reading::Absent => {}
            // Without tenants and waivers there are more findings, not fewer.
            Reading::Unread(why) => output::tell(printable(&format!(
                "warning: {path}: {why}; going on without its tenants and waivers"
            ))),
        }
    }
    Ok(Audit::parse(&files)?)
}

fn check_size(facts: &Facts) -> Result<(), Failure> {
    let entries = facts.vulnerabilities.get().map_or(0, Vec::len);
    let sizes = [
        (facts.guests.len(), MAX_VMS, "VMs"),
        (entries, MAX_ENTRIES, "vulnerabilities"),
    ];
    match sizes.into_iter().find(|(len, most, _)| len > most) {
        None => Ok(()),
        Some((len, most, what)) => Err(Failure::usage(format!(
            "there are {len} {what}, and an audit takes at most {most}; give a part to --from"
        ))),
    }
}

fn check_realtime(facts: &Facts, cpus: &[Cpu]) -> Result<(), Failure> {
    let layout = facts.layout.get().filter(|it| !it.cpus.is_empty());
    let online = layout.map_or(CpuMask::ALL, |it| it.online());
    let list = cpu::format_list(&online.to_vec());
    if let Some(cpu) = cpus.iter().find(|&&cpu| !online.contains(cpu)) {
        return Err(Failure::usage(format!(
            "the real-time CPU {cpu} is not online; choose among {list}"
        )));
    }
    if CpuMask::from(cpus).covers(online) {
        return Err(Failure::usage(format!(
            "the real-time CPUs are all of {list}; leave one for the host's own work"
        )));
    }
    Ok(())
}

/// Audits this host under the config at `path`. Nothing is printed, and no daemon is asked.
pub(super) fn audit_quietly(path: &Path) -> Result<Report, Failure> {
    let policy = Policy {
        config: Audit::load(path)?,
        today: calendar::day(calendar::now()),
        ..Policy::default()
    };
    let facts = Facts::read(&open(None)?);
    check_size(&facts)?;
    check_realtime(&facts, &policy.config.realtime_cpus)?;
    Ok(skvm_audit::audit(&facts, &policy).expect("without a focus, no tenant can be missing"))
}
