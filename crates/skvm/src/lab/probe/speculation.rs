//! Linux's speculation control for one process and its children.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{
    SpeculationFeature, SpeculationFeatureControl as Control, SpeculationFeatureState as State,
    control_speculative_feature, speculative_feature_state,
};
use skvm_lab::verdict::OWN_PROCESSES;

use super::skip;
use crate::failure::Failure;
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Feature {
    /// Loads that pass earlier stores (SSBD)
    StoreBypass,
    /// Branch predictions from other processes (STIBP and IBPB)
    IndirectBranch,
}

impl Feature {
    fn kind(self) -> SpeculationFeature {
        match self {
            Self::StoreBypass => SpeculationFeature::SpeculativeStoreBypass,
            Self::IndirectBranch => SpeculationFeature::IndirectBranchSpeculation,
        }
    }

    /// Its entry among the kernel's vulnerabilities.
    fn entry(self) -> &'static str {
        match self {
            Self::StoreBypass => "spec_store_bypass",
            Self::IndirectBranch => "spectre_v2",
        }
    }

    fn state(self) -> Option<State> {
        speculative_feature_state(self.kind()).ok().flatten()
    }

    /// Becomes `program`, unless that would run no differently.
    pub fn protect(self, program: &[OsString]) -> Result<(), Failure> {
        let idle = match self.state() {
            None => Some("the kernel has no such control"),
            Some(state) if state.is_empty() => Some("it is not affected"),
            Some(state) if !state.contains(State::ENABLE) => Some("the defence is on already"),
            Some(state) if !state.contains(State::PRCTL) => {
                Some("the kernel or the microcode does not offer the defence")
            }
            Some(_) => None,
        };
        if let Some(why) = idle {
            skip(format_args!(
                "protecting a process from {} changes nothing on this CPU: {why}",
                self.entry()
            ));
        }
        control_speculative_feature(self.kind(), Control::DISABLE)
            .map_err(|error| Failure::failed(format!("cannot turn speculation off: {error}")))?;
        let error = Command::new(&program[0]).args(&program[1..]).exec();
        Err(Failure::usage(format!(
            "cannot run {}: {error}",
            program[0].display()
        )))
    }

    pub fn confirm(self) -> Result<(), Failure> {
        match self.state() {
            Some(state) if state.intersects(State::DISABLE | State::FORCE_DISABLE) => {
                output::print(format_args!("note: {OWN_PROCESSES}{}", self.entry()))
            }
            _ => Err(Failure::failed(format!(
                "this process is not protected from {}",
                self.entry()
            ))),
        }
    }
}
