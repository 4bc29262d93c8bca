//! Looking things up by their numbers.

use std::collections::BTreeMap;

use rusqlite::{Params, Row, params};
use skvm_display::text::printable;

use super::stored::json;
use super::{Campaign, CampaignState, Error, RunHost, Store, StoredCase, StoredRun};
use crate::reading::{Histogram, Metric, Reading};

impl Store {
    /// All that `read` sees is from one moment, whatever others write meanwhile.
    pub fn snapshot<T, E: From<Error>>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let is_outermost = self.connection.is_autocommit();
        let _open = (is_outermost.then(|| self.connection.unchecked_transaction()))
            .transpose()
            .map_err(Error::Sql)?;
        read()
    }

    /// The campaign of that number.
    pub fn campaign(&self, id: i64) -> Result<Campaign, Error> {
        let found = self.campaigns_where("id = ?", [id])?.pop();
        found.ok_or_else(|| self.unknown(format!("campaign {id}")))
    }

    /// The campaign of that number, or else the latest of that name.
    pub fn find_campaign(&self, words: &str) -> Result<Campaign, Error> {
        let mut found = self.campaigns_where("id = ?", [words.parse::<i64>().ok()])?;
        if found.is_empty() {
            found = self.campaigns_where("name = ? ORDER BY id DESC LIMIT 1", [words])?;
        }
        (found.pop()).ok_or_else(|| self.unknown(format!("campaign `{}`", printable(words))))
    }

    /// The campaign that was begun last.
    pub fn latest_campaign(&self) -> Result<Campaign, Error> {
        let found = self
            .campaigns_where("1 ORDER BY id DESC LIMIT 1", [])?
            .pop();
        found.ok_or_else(|| self.unknown("campaign yet".to_owned()))
    }

    /// The campaigns with that digest, the latest first.
    pub fn campaigns_with_digest(&self, digest: &str) -> Result<Vec<Campaign>, Error> {
        self.campaigns_where("digest = ? ORDER BY id DESC", [digest])
    }

    /// The campaigns whose variants are mitigations, the latest first.
    pub fn campaigns_with_verdict(&self) -> Result<Vec<Campaign>, Error> {
        self.campaigns_where("outline ->> 'verdict' IS NOT NULL ORDER BY id DESC", [])
    }

    /// The text of a campaign's plan.
    pub fn source(&self, campaign: i64) -> Result<Option<String>, Error> {
        let sql = "SELECT source FROM campaigns WHERE id = ?";
        Ok(self
            .rows(sql, [campaign], |row| Ok(row.get(0)?))?
            .pop()
            .flatten())
    }

    /// A campaign's cases, in the order of its plan.
    pub fn cases(&self, campaign: i64) -> Result<Vec<StoredCase>, Error> {
        let sql = format!("{} WHERE campaign = ? ORDER BY id", StoredCase::SELECT);
        self.rows(&sql, [campaign], StoredCase::of)
    }

    /// The case of that number.
    pub fn case(&self, id: i64) -> Result<StoredCase, Error> {
        let sql = format!("{} WHERE id = ?", StoredCase::SELECT);
        let found = self.rows(&sql, [id], StoredCase::of)?.pop();
        found.ok_or_else(|| self.unknown(format!("case {id}")))
    }

    /// A case's runs in every state, the oldest first.
    pub fn runs(&self, case: i64) -> Result<Vec<StoredRun>, Error> {
        let sql = format!("{} WHERE \"case\" = ? ORDER BY id", StoredRun::SELECT);
        self.rows(&sql, [case], StoredRun::of)
    }

    /// The run of that number.
    pub fn run(&self, id: i64) -> Result<StoredRun, Error> {
        let sql = format!("{} WHERE id = ?", StoredRun::SELECT);
        let found = self.rows(&sql, [id], StoredRun::of)?.pop();
        found.ok_or_else(|| self.unknown(format!("run {id}")))
    }

    /// The number `metric` of each run of a case that counts and has it, the oldest first.
    pub fn values(&self, case: i64, metric: &str) -> Result<Vec<f64>, Error> {
        self.rows(
            "SELECT value FROM runs JOIN metrics ON run = id
             WHERE \"case\" = ? AND state = 'ok' AND name = ? AND typeof(value) != 'text'
             ORDER BY id",
            params![case, metric],
            |row| Ok(row.get(0)?),
        )
    }

    /// A run's figures, by name.
    pub fn metrics(&self, run: i64) -> Result<BTreeMap<String, Metric>, Error> {
        let sql = "SELECT name, value, unit FROM metrics WHERE run = ?";
        let metrics = self.rows(sql, [run], |row| {
            let (value, unit) = (row.get(1)?, row.get(2)?);
            Ok((row.get(0)?, Metric { value, unit }))
        })?;
        Ok(BTreeMap::from_iter(metrics))
    }

    /// A run's samples.
    pub fn histogram(&self, run: i64) -> Result<Option<Histogram>, Error> {
        let sql = "SELECT histogram FROM histograms WHERE run = ?";
        Ok(self.rows(sql, [run], |row| json(row, 0))?.pop())
    }

    /// The samples of each run of a case that counts and has some.
    pub fn histograms(&self, case: i64) -> Result<Vec<Histogram>, Error> {
        self.rows(
            "SELECT histogram FROM runs JOIN histograms ON run = id
             WHERE \"case\" = ? AND state = 'ok' ORDER BY id",
            [case],
            |row| json(row, 0),
        )
    }

    /// The same database, for a reader of many runs that shows one figure of each. A
    /// [`reading`](Self::reading) with no histogram then has only its headline, if it has that.
    #[must_use]
    pub fn headlines_only(mut self) -> Self {
        self.is_brief = true;
        self
    }

    /// All that a run measured. Its headline is the metric that its case is judged by.
    pub fn reading(&self, run: &StoredRun) -> Result<Reading, Error> {
        let sql = "SELECT metric, value, unit, histogram FROM cases
            LEFT JOIN metrics ON metrics.run = ?1 AND name = metric
            LEFT JOIN histograms ON histograms.run = ?1 WHERE id = ?2";
        let mut found = self.rows(sql, [run.id, run.case], |row| {
            let (headline, value, unit, histogram): (
                Option<String>,
                Option<_>,
                Option<_>,
                Option<String>,
            ) = row.try_into()?;
            let histogram: Option<Histogram> =
                histogram.map(|it| serde_json::from_str(&it)).transpose()?;
            let metrics = match (&headline, value.zip(unit)) {
                (Some(name), Some((value, unit))) if self.is_brief && histogram.is_none() => {
                    BTreeMap::from([(name.clone(), Metric { value, unit })])
                }
                _ => self.metrics(run.id)?,
            };
            Ok(Reading {
                tool: run.tool.clone(),
                metrics,
                headline,
                histogram,
                failure: run.reason.clone(),
                notes: run.notes.clone(),
            })
        })?;
        found
            .pop()
            .ok_or_else(|| self.unknown(format!("case {}", run.case)))
    }

    /// What a run's tool printed.
    pub fn output(&self, run: i64) -> Result<Vec<u8>, Error> {
        let sql = "SELECT bytes FROM outputs JOIN documents ON id = document WHERE run = ?";
        let found = self.rows(sql, [run], |row| Ok(row.get(0)?))?.pop();
        found.ok_or_else(|| self.unknown(format!("run {run}")))
    }

    /// The hosts that took part in a run, with their facts, by name.
    pub fn hosts(&self, run: i64) -> Result<Vec<RunHost>, Error> {
        self.rows(
            "SELECT name, role, kind, CAST(bytes AS TEXT) FROM hosts JOIN documents ON id = facts
             WHERE run = ? ORDER BY name",
            [run],
            |row| {
                let (name, role, kind, facts) = row.try_into()?;
                Ok(RunHost {
                    name,
                    role,
                    kind,
                    facts,
                })
            },
        )
    }

    /// A run's output, or a host's facts.
    pub fn document(&self, id: i64) -> Result<Vec<u8>, Error> {
        let sql = "SELECT bytes FROM documents WHERE id = ?";
        let found = self.rows(sql, [id], |row| Ok(row.get(0)?))?.pop();
        found.ok_or_else(|| self.unknown(format!("document {id}")))
    }

    pub(super) fn campaigns_where(
        &self,
        condition: &str,
        values: impl Params,
    ) -> Result<Vec<Campaign>, Error> {
        let read = |condition, id: i64| {
            self.rows(
                &format!("{} WHERE {condition}", Campaign::SELECT),
                [id],
                Campaign::of,
            )
        };
        let sql = format!("{} WHERE {condition}", Campaign::SELECT);
        let mut campaigns = self.rows(&sql, values, Campaign::of)?;
        for campaign in &mut campaigns {
            if campaign.state == CampaignState::Running && !self.is_held(campaign.id) {
                // Its process may have finished it since we looked.
                match read("id = ? AND state != 'running'", campaign.id)?.pop() {
                    Some(ended) => *campaign = ended,
                    None => campaign.state = CampaignState::Interrupted,
                }
                (campaign.seconds_left, campaign.activity) = (None, None);
            }
        }
        Ok(campaigns)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_and_then(values, read)?.collect()
    }

    fn unknown(&self, what: String) -> Error {
        Error::Unknown(self.path.clone(), what)
    }
}
