//! What the lab found each mitigation to cost, beside an audit.

use std::fmt;
use std::path::Path;

use serde::Serialize;
use skvm_audit::Report;
use skvm_lab::store::Store;
use skvm_lab::verdict::Verdict;

use super::text::wrapped;
use crate::failure::Failure;

/// The JSON of an audit.
#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    pub report: &'a Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mitigation_costs: Option<&'a Costs>,
}

#[derive(Serialize)]
pub struct Costs {
    /// Whether any of it is from a real CPU of the audited host's model.
    same_cpu: bool,
    #[serde(flatten)]
    verdict: Verdict,
}

impl Costs {
    pub fn read(database: &Path, report: &Report) -> Result<Self, Failure> {
        let cpu = report.host.cpu.as_deref();
        let verdict = Verdict::latest(&Store::open(database)?, cpu)?.ok_or_else(|| {
            Failure::usage(format!(
                "{} holds no costs of mitigations; measure them with `skvm lab run mitigation-cost`",
                database.display()
            ))
        })?;
        Ok(Self {
            same_cpu: verdict.is_of(cpu),
            verdict,
        })
    }

    pub fn title(&self) -> String {
        let caution = match self.same_cpu {
            true => "",
            false => " None of it was measured on this host's model of CPU.",
        };
        format!(
            "What mitigations cost, from the lab's campaign {}.{caution}",
            self.verdict.campaign
        )
    }

    pub fn html(&self) -> Result<String, Failure> {
        Ok(self.verdict.html()?)
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", wrapped(&self.title(), "", ""), self.verdict)
    }
}
