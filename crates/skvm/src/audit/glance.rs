//! This host's open findings, as briefly as `status` and `top` show them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use skvm_audit::{Report, Severity, Status};

use super::input;
use crate::table::Table;
use crate::text::{count, printable};

/// How many findings are named.
const MAX_LISTED: usize = 32;

/// The `audit` of `skvm status --json`.
#[derive(Clone, Default, Serialize)]
pub struct Glance {
    /// Why there was no audit. The counts are then absent, rather than zero.
    pub failure: Option<String>,
    /// How many are open, as `skvm audit` counts.
    pub finding_count: Option<usize>,
    /// The same by severity.
    pub severities: Option<BTreeMap<&'static str, usize>>,
    /// The gravest.
    pub findings: Vec<Entry>,
}

#[derive(Clone, Serialize)]
pub struct Entry {
    id: String,
    severity: Severity,
    status: Status,
    subject: String,
}

impl Glance {
    /// Audits this host now, with the tenants and waivers of `config`.
    pub fn take(config: &Path) -> Self {
        input::audit_quietly(config).map_or_else(
            |why| Self {
                failure: Some(why.to_string()),
                ..Self::default()
            },
            Self::of,
        )
    }

    fn of(report: Report) -> Self {
        let tally =
            |&severity: &Severity| (severity.name(), report.count(|it| it.severity == severity));
        let severities = Severity::ALL.iter().map(tally).collect();
        let findings = report
            .findings
            .into_iter()
            .take(MAX_LISTED)
            .map(|it| Entry {
                id: it.id,
                severity: it.severity,
                status: it.status,
                subject: it.subject,
            });
        Self {
            failure: None,
            finding_count: Some(report.finding_count),
            severities: Some(severities),
            findings: findings.collect(),
        }
    }

    /// Whether `skvm audit` would fail.
    pub fn is_grave(&self) -> bool {
        self.failure.is_some() || self.findings.iter().any(|it| it.severity >= Severity::High)
    }

    /// `Audit: 3 findings (2 high, 1 low)`.
    pub fn headline(&self) -> String {
        let (Some(total), Some(severities)) = (self.finding_count, &self.severities) else {
            return "Audit: failed".to_owned();
        };
        let parts = Severity::ALL
            .iter()
            .rev()
            .map(|it| (severities[it.name()], it));
        let parts = parts
            .filter(|it| it.0 > 0)
            .map(|(count, severity)| format!("{count} {severity}"));
        match total {
            0 => "Audit: no findings".to_owned(),
            _ => format!(
                "Audit: {} ({})",
                count(total, "finding"),
                Vec::from_iter(parts).join(", ")
            ),
        }
    }

    /// A table of at most `most` findings; empty if there are none.
    pub fn text(&self, most: usize) -> String {
        if let Some(why) = &self.failure {
            return printable(&format!("The audit failed: {why}"));
        }
        if self.findings.is_empty() {
            return String::new();
        }
        let mut table = Table::new(["FINDING", "SEVERITY", "STATUS", "SUBJECT"]);
        for it in self.findings.iter().take(most) {
            table.row([&it.id, &it.severity, &it.status, &printable(&it.subject)]);
        }
        format!("{table}\n`skvm audit` has them all, with their fixes.")
    }
}
