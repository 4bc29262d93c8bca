//! Whether a host's facts show that a variant is in force.

use std::collections::BTreeMap;

use skvm_host::facts::{CommandLine, Facts};
use skvm_host::mitigation::State;

/// What a plan expects of a host in one case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expectation {
    /// What it was to be booted with.
    pub kernel_args: String,
    /// The file of the kernel that it was to boot.
    pub kernel: Option<String>,
    /// `smt`, `isolated` or a vulnerability's name, and `on` or `off`; or `microcode` and a revision.
    pub states: BTreeMap<String, String>,
}

impl Expectation {
    /// Says what the facts contradict, or leave open.
    pub fn confirm(&self, facts: &Facts) -> Result<(), String> {
        let (wanted, found) = (
            CommandLine::parse(&self.kernel_args),
            facts.kernel.command_line.get(),
        );
        for word in &wanted.0 {
            let name = word.split('=').next().unwrap_or(word);
            if found.and_then(|it| it.get(name)) != wanted.get(name) {
                return Err(format!("its command line lacks {word}"));
            }
        }
        let release = facts
            .kernel
            .release
            .get()
            .map_or("an unknown kernel", String::as_str);
        // A file by another name, such as bzImage, does not say what it holds.
        let named = self
            .kernel
            .as_deref()
            .and_then(|it| it.rsplit_once("/vmlinuz-"));
        if let Some((_, wanted)) = named.filter(|it| it.1 != release) {
            return Err(format!("it runs {release}, not {wanted}"));
        }
        (self.states.iter()).try_for_each(|(name, wanted)| confirm(name, wanted, facts))
    }
}

fn confirm(name: &str, wanted: &str, facts: &Facts) -> Result<(), String> {
    if name == "microcode" {
        return match facts.processor.get().and_then(|it| it.microcode.as_deref()) {
            Some(found) if found.eq_ignore_ascii_case(wanted) => Ok(()),
            found => Err(format!(
                "its microcode is {}, not {wanted}",
                found.unwrap_or("unknown")
            )),
        };
    }
    let is_on = match wanted {
        "on" | "off" => wanted == "on",
        _ => {
            return Err(format!(
                "expect.{name} is {wanted:?}; make it on, off or empty"
            ));
        }
    };
    let (holds, evidence) = match name {
        "smt" => {
            let control = facts.smt.control.get().map_or("nothing", String::as_str);
            (facts.smt.active.get() == Some(&is_on), control)
        }
        "isolated" => {
            let (isolated, realtime) = (facts.realtime.isolated.get(), &facts.realtime);
            match isolated.filter(|it| !it.is_empty()) {
                None => (!is_on, "no CPU is isolated"),
                Some(cpus) => match realtime.default_interrupt_cpus.get() {
                    Some(others) if !others.meets(*cpus) => (is_on, "some CPUs are isolated"),
                    _ => (false, "interrupts may go to the isolated CPUs"),
                },
            }
        }
        _ => {
            let mut entries = facts.vulnerabilities.get().into_iter().flatten();
            let entry = (entries.find(|it| it.name == name))
                .ok_or_else(|| format!("its kernel says nothing of {name}"))?;
            let holds = match entry.state() {
                // The verdict reports a variant that this leaves with nothing to change.
                State::NotAffected => true,
                // Arm's CSV2 is built into the CPU, and cannot be turned off.
                State::Mitigated | State::Partial => is_on || entry.says("CSV2, but not BHB"),
                State::Vulnerable => !is_on,
                State::Unknown => false,
            };
            (holds, entry.status.get().map_or("nothing", String::as_str))
        }
    };
    match holds {
        true => Ok(()),
        false => Err(format!(
            "{name} should be {wanted}, but the kernel says: {evidence}"
        )),
    }
}
