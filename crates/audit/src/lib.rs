//! Rules from a host's facts to findings: which tenant is exposed to which, and what cures it.
//!
//! [`audit`] is a pure function. It reads no file and no clock, so this host, a snapshot and
//! pasted files all go through the same rules.

#![forbid(unsafe_code)]

pub mod diff;
mod exposure;
mod finding;
mod fix;
mod placement;
pub mod report;
mod rules;
mod scene;
mod waivers;

use skvm_control::config::Audit;
use skvm_control::placement::Level;
use skvm_host::facts::Facts;
use skvm_host::mask::CpuMask;

pub use self::exposure::Channel;
use self::exposure::Exposure;
pub use self::finding::{Finding, Path, Rule, Severity, Status};
use self::placement::Proposal;
pub use self::report::Report;
use self::scene::Scene;

/// What the operator says besides the facts.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Tenants, waivers and the real-time CPUs.
    pub config: Audit,
    /// The day, as `2030-12-31`, by which waivers expire.
    pub today: String,
    /// Whether VMs that do not run are left out.
    pub running_only: bool,
    /// A tenant or a VM. The matrix and the findings are then only those that concern it.
    pub focus: Option<String>,
    /// Processes that a guard or a constraint keeps apart now. No proposal brings them together.
    pub apart: Vec<([u32; 2], Level)>,
    /// CPUs that a constraint keeps empty now. No proposal fills them.
    pub reserved: CpuMask,
}

/// [`Policy::focus`] names nobody. These are the tenants that there are.
#[derive(Debug)]
pub struct NoSuchTenant(pub Vec<String>);

/// Judges one host.
pub fn audit(facts: &Facts, policy: &Policy) -> Result<Report, NoSuchTenant> {
    let scene = Scene::new(facts, policy)?;
    let exposure = Exposure::new(&scene);
    let proposal = Proposal::new(&scene, &exposure);
    let verdicts = waivers::apply(&scene, rules::all(&scene, &exposure, &proposal));
    Ok(Report::new(&scene, &exposure, &proposal, verdicts))
}

/// What a host risks that does not defend against a vulnerability: how much, on which paths, and why.
pub fn threat(vulnerability: &str) -> Option<(Severity, &'static [Path], &'static str)> {
    rules::catalog::find(vulnerability).map(|it| (it.severity, it.paths, it.reason))
}
