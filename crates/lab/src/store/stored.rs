//! Campaigns, cases and runs as they are read back.

use rusqlite::Row;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;

use super::{CampaignState, Case, CaseState, Error, Hardware, Outline, RunState};
use crate::reading::Value;

/// One run of a plan, or one imported file.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Campaign {
    /// Its number.
    pub id: i64,
    /// What the user calls it.
    pub name: String,
    /// The plan's name; none for an import.
    pub plan: Option<String>,
    /// What an analysis needs.
    pub outline: Outline,
    /// It is running only while a living process holds it.
    pub state: CampaignState,
    /// In seconds since 1970.
    pub started: i64,
    /// The same.
    pub ended: Option<i64>,
    /// The share that is done.
    pub progress: f64,
    /// While it runs.
    pub seconds_left: Option<f64>,
    /// What it is doing, while it runs.
    pub activity: Option<String>,
}

impl Campaign {
    pub(super) const SELECT: &str = "SELECT id, name, plan, outline, state, started, ended, \
        progress, seconds_left, activity FROM campaigns";

    pub(super) fn of(row: &Row) -> Result<Self, Error> {
        Ok(Self {
            id: row.get(0)?,
            name: row.get(1)?,
            plan: row.get(2)?,
            outline: json(row, 3)?,
            state: row.get(4)?,
            started: row.get(5)?,
            ended: row.get(6)?,
            progress: row.get(7)?,
            seconds_left: row.get(8)?,
            activity: row.get(9)?,
        })
    }
}

/// A case, and how far it has come.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredCase {
    /// Its number.
    pub id: i64,
    /// Its campaign's.
    pub campaign: i64,
    /// What it measures.
    #[serde(flatten)]
    pub case: Case,
    /// How far it has come.
    pub state: CaseState,
    /// Why it failed or was skipped.
    pub reason: Option<String>,
}

impl StoredCase {
    pub(super) const SELECT: &str = "SELECT id, campaign, workload, parameters, variant, metric, \
        better, state, reason FROM cases";

    pub(super) fn of(row: &Row) -> Result<Self, Error> {
        Ok(Self {
            id: row.get(0)?,
            campaign: row.get(1)?,
            case: Case {
                workload: row.get(2)?,
                parameters: json(row, 3)?,
                variant: row.get(4)?,
                metric: row.get(5)?,
                better: row.get(6)?,
            },
            state: row.get(7)?,
            reason: row.get(8)?,
        })
    }
}

/// One measurement, without its figures.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoredRun {
    /// Its number.
    pub id: i64,
    /// Its case's.
    pub case: i64,
    /// In seconds since 1970.
    pub started: i64,
    /// How long it took.
    pub seconds: Option<f64>,
    /// Whether it counts.
    pub state: RunState,
    /// Why it failed.
    pub reason: Option<String>,
    /// Such as `fio`.
    pub tool: String,
    /// What it ran on.
    pub hardware: Hardware,
    /// The inventory's group that it ran on, and that group's machines.
    pub site: Option<String>,
    /// What a reader of its figures should know.
    pub notes: Vec<String>,
}

impl StoredRun {
    pub(super) const SELECT: &str = "SELECT id, \"case\", started, seconds, state, reason, tool, \
        hardware, site, notes FROM runs";

    pub(super) fn of(row: &Row) -> Result<Self, Error> {
        Ok(Self {
            id: row.get(0)?,
            case: row.get(1)?,
            started: row.get(2)?,
            seconds: row.get(3)?,
            state: row.get(4)?,
            reason: row.get(5)?,
            tool: row.get(6)?,
            hardware: row.get(7)?,
            site: row.get(8)?,
            notes: json(row, 9)?,
        })
    }
}

pub(super) fn json<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> Result<T, Error> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}

impl FromSql for Value {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Text(_) => String::column_result(value).map(Self::Text),
            ValueRef::Integer(_) | ValueRef::Real(_) => f64::column_result(value).map(Self::Number),
            _ => Err(FromSqlError::InvalidType),
        }
    }
}
