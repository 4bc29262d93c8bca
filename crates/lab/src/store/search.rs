//! Lists that may be long, a page at a time.

use rusqlite::named_params;
use serde::{Deserialize, Serialize};

use super::{Campaign, Error, Store, StoredCase, StoredRun};

/// Which campaigns are wanted. An empty text lets all through. The last four must hold of one case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// A part of the name, in either letter case.
    pub name: String,
    /// The plan's name.
    pub plan: String,
    /// `running`, `interrupted` or `done`.
    pub state: String,
    /// A workload's name.
    pub workload: String,
    /// A variant's.
    pub variant: String,
    /// `NAME`, or `NAME=VALUE`.
    pub parameter: String,
    /// A tool's name.
    pub tool: String,
}

/// A campaign, with what it holds.
#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    /// The campaign.
    #[serde(flatten)]
    pub campaign: Campaign,
    /// How many cases it has.
    pub cases: u32,
    /// How many of them failed.
    pub failed: u32,
    /// How many were skipped.
    pub skipped: u32,
    /// How many runs they have, in any state.
    pub runs: u32,
}

impl Store {
    /// At most `limit` campaigns after the first `offset`, the latest first; and whether more follow.
    pub fn search(
        &self,
        filter: &Filter,
        offset: u32,
        limit: u32,
    ) -> Result<(Vec<Listed>, bool), Error> {
        let mut held = Vec::new();
        if !filter.state.is_empty() {
            let sql = "SELECT id FROM campaigns WHERE state = 'running'";
            held = self.rows(sql, [], |row| Ok(row.get(0)?))?;
            held.retain(|&id| self.is_held(id));
        }
        let mut found = self.campaigns_where(
            concat!(
                include_str!("search.sql"),
                "ORDER BY id DESC LIMIT :limit + 1 OFFSET :offset"
            ),
            named_params! {
                ":name": filter.name, ":plan": filter.plan, ":state": filter.state,
                ":workload": filter.workload, ":variant": filter.variant,
                ":parameter": filter.parameter, ":tool": filter.tool,
                ":held": serde_json::to_string(&held)?, ":limit": limit, ":offset": offset,
            },
        )?;
        let has_more = found.len() > limit as usize;
        found.truncate(limit as usize);
        let listed = found.into_iter().map(|campaign| {
            let counts = self.rows(
                "SELECT count(*), count(*) FILTER (WHERE state = 'failed'),
                     count(*) FILTER (WHERE state = 'skipped'),
                     ifnull(sum((SELECT count(*) FROM runs WHERE \"case\" = cases.id)), 0)
                 FROM cases WHERE campaign = ?",
                [campaign.id],
                |row| Ok(row.try_into()?),
            );
            let (cases, failed, skipped, runs) = counts?.pop().unwrap_or_default();
            Ok(Listed {
                campaign,
                cases,
                failed,
                skipped,
                runs,
            })
        });
        Ok((listed.collect::<Result<_, Error>>()?, has_more))
    }

    /// Every campaign's number, the oldest first.
    pub fn campaign_numbers(&self) -> Result<Vec<i64>, Error> {
        self.rows("SELECT id FROM campaigns ORDER BY id", [], |row| {
            Ok(row.get(0)?)
        })
    }

    /// At most `limit` cases that differ from `case` only in their variant.
    pub fn siblings(&self, case: &StoredCase, limit: u32) -> Result<Vec<StoredCase>, Error> {
        let sql = format!(
            "{} WHERE campaign = ? AND workload = ? AND parameters = ? AND id != ? ORDER BY id LIMIT ?",
            StoredCase::SELECT
        );
        let parameters = serde_json::to_string(&case.case.parameters)?;
        let values = (
            case.campaign,
            &case.case.workload,
            parameters,
            case.id,
            limit,
        );
        self.rows(&sql, values, StoredCase::of)
    }

    /// At most `limit` runs of a case after the first `offset`, the oldest first.
    pub fn some_runs(&self, case: i64, offset: u32, limit: u32) -> Result<Vec<StoredRun>, Error> {
        let sql = format!(
            "{} WHERE \"case\" = ? ORDER BY id LIMIT ? OFFSET ?",
            StoredRun::SELECT
        );
        self.rows(&sql, (case, limit, offset), StoredRun::of)
    }
}
