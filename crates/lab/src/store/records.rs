//! What the database holds.

use std::collections::BTreeMap;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Serialize};

use crate::reading::{Better, Reading};

/// An enum that is stored as a word.
macro_rules! words {
    ($name:ident { $($variant:ident = $word:literal),+ }) => {
        impl $name {
            /// Its name in the database and in JSON.
            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl ToSql for $name {
            fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
                self.word().to_sql(place)
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                match value.as_str()? {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(FromSqlError::InvalidType),
                }
            }
        }
    };
}

words!(Better { Higher = "higher", Lower = "lower" });
words!(CampaignState { Running = "running", Interrupted = "interrupted", Done = "done" });
words!(CaseState { Pending = "pending", Done = "done", Failed = "failed", Skipped = "skipped" });
words!(RunState { Ok = "ok", Failed = "failed", Superseded = "superseded" });
words!(Hardware { Real = "real", Emulated = "emulated", Unknown = "unknown" });

/// How far a campaign has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CampaignState {
    /// A process took it up. Whether that still lives, `Store::is_held` says.
    Running,
    /// It has cases left, and can be resumed.
    Interrupted,
    /// Each case is done, failed or skipped.
    Done,
}

/// How far a case has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CaseState {
    /// It needs more runs.
    Pending,
    /// It has its runs.
    Done,
    /// Its answers were wrong, or its runs failed. None of its figures counts.
    Failed,
    /// Its hosts cannot run it.
    Skipped,
}

/// Whether a run counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunState {
    /// It does.
    Ok,
    /// It went wrong.
    Failed,
    /// Its case was begun again on other hosts.
    Superseded,
}

/// What a figure was measured on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hardware {
    /// Real CPUs, with or without a hypervisor.
    Real,
    /// An imported file does not say.
    Unknown,
    /// An emulated guest took part, so it says nothing about hardware.
    Emulated,
}

/// What an analysis must know of a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// One line about the plan.
    pub title: String,
    /// The variant that the others are compared with.
    pub baseline: String,
    /// The parameter that counts cores, if there is one.
    pub scale: Option<String>,
    /// Whether this is the plan's quick form.
    pub quick: bool,
    /// The plan's constants, after `--set`.
    pub values: BTreeMap<String, String>,
    /// If its variants are mitigations: those that are set against another than the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<BTreeMap<String, String>>,
}

impl Outline {
    /// The variant that `variant` is compared with.
    pub fn against(&self, variant: &str) -> &str {
        let own = self.verdict.as_ref().and_then(|it| it.get(variant));
        own.unwrap_or(&self.baseline)
    }
}

/// A campaign that is yet to be stored.
#[derive(Clone, Debug, Default)]
pub struct NewCampaign {
    /// What the user calls it. Several may have one name.
    pub name: String,
    /// The plan's name and text; none for an import.
    pub plan: Option<(String, String)>,
    /// Of all that decides what it measures.
    pub digest: String,
    /// What an analysis needs.
    pub outline: Outline,
}

/// One workload, with one value of each parameter, under one variant.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Case {
    /// The workload's name.
    pub workload: String,
    /// By name.
    pub parameters: BTreeMap<String, String>,
    /// The variant's name.
    pub variant: String,
    /// The metric that it is judged by.
    pub metric: Option<String>,
    /// Which way that improves.
    pub better: Option<Better>,
}

/// A measurement that is yet to be stored.
///
/// The runner adds two metrics for each host, in the unit `cores`: `cpu[HOST]` is how many were
/// busy on average, and `cpu_limit[HOST]` how many the host could use.
#[derive(Clone, Debug)]
pub struct NewRun {
    /// It has failed if this has a `failure`.
    pub reading: Reading,
    /// What the tool printed.
    pub output: Vec<u8>,
    /// How long it took.
    pub seconds: Option<f64>,
    /// What it ran on.
    pub hardware: Hardware,
    /// The inventory's group that it ran on, and that group's machines.
    pub site: Option<String>,
    /// The hosts that took part.
    pub hosts: Vec<RunHost>,
}

/// A host as it was during a run.
#[derive(Clone, Debug, PartialEq)]
pub struct RunHost {
    /// Its name in the plan.
    pub name: String,
    /// Such as `server`, `proxy` or `client`.
    pub role: String,
    /// `namespace`, `local`, `guest` or `ssh`.
    pub kind: String,
    /// The audit's `Facts`, as JSON.
    pub facts: String,
}

impl RunHost {
    /// Its facts as a document of their own, which has a version.
    pub fn facts_document(&self) -> String {
        format!(r#"{{"schema":1,"facts":{}}}"#, self.facts)
    }
}
