//! Changes to the database.

use ring::digest::SHA256;
use rusqlite::types::Assign;
use rusqlite::{ToSql, Transaction, TransactionBehavior, params};

use super::{CampaignState, Case, CaseState, Error, NewCampaign, NewRun, RunState, Store};
use crate::reading::{Better, Value};

/// SHA-256 in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&SHA256, bytes);
    (digest.as_ref().iter().map(|byte| format!("{byte:02x}"))).collect()
}

/// One transaction.
pub struct Writer<'a>(pub(super) Transaction<'a>);

impl Store {
    /// Stores all that `change` does, or none of it.
    pub fn write<T>(
        &mut self,
        change: impl FnOnce(&Writer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let behavior = TransactionBehavior::Immediate;
        let writer = Writer(self.connection.transaction_with_behavior(behavior)?);
        let result = change(&writer)?;
        writer.0.commit()?;
        Ok(result)
    }
}

impl Writer<'_> {
    fn insert(&self, sql: &str, values: &[&dyn ToSql]) -> Result<i64, Error> {
        self.0.prepare_cached(sql)?.execute(values)?;
        Ok(self.0.last_insert_rowid())
    }

    /// Adds a campaign that is running, and gives its number.
    pub fn add_campaign(&self, campaign: &NewCampaign) -> Result<i64, Error> {
        let (plan, source) = campaign.plan.clone().unzip();
        let outline = serde_json::to_string(&campaign.outline)?;
        self.insert(
            "INSERT INTO campaigns (name, plan, source, digest, outline, state, started)
             VALUES (?, ?, ?, ?, ?, 'running', unixepoch())",
            params![campaign.name, plan, source, campaign.digest, outline],
        )
    }

    /// Notes that a campaign was taken up again, or has ended.
    pub fn set_campaign(&self, campaign: i64, state: CampaignState) -> Result<(), Error> {
        self.0.execute(
            "UPDATE campaigns SET state = ?2, seconds_left = NULL, activity = NULL,
                 ended = iif(?2 = 'running', NULL, unixepoch()),
                 progress = iif(?2 = 'done', 1, progress)
             WHERE id = ?1",
            params![campaign, state],
        )?;
        Ok(())
    }

    /// Notes the share of a campaign that is done, the time left, and what it is doing.
    pub fn set_progress(
        &self,
        campaign: i64,
        share: f64,
        seconds_left: f64,
        activity: &str,
    ) -> Result<(), Error> {
        self.0.execute(
            "UPDATE campaigns SET progress = ?2, seconds_left = ?3, activity = ?4 WHERE id = ?1",
            params![campaign, share, seconds_left, activity],
        )?;
        Ok(())
    }

    /// Adds a case that is pending, and gives its number.
    pub fn add_case(&self, campaign: i64, case: &Case) -> Result<i64, Error> {
        let parameters = serde_json::to_string(&case.parameters)?;
        self.insert(
            "INSERT INTO cases (campaign, workload, parameters, variant, metric, better, state)
             VALUES (?, ?, ?, ?, ?, ?, 'pending')",
            params![
                campaign,
                case.workload,
                parameters,
                case.variant,
                case.metric,
                case.better
            ],
        )
    }

    /// Notes how a case has ended, and why.
    pub fn set_case(&self, case: i64, state: CaseState, reason: Option<&str>) -> Result<(), Error> {
        self.0
            .prepare_cached("UPDATE cases SET state = ?2, reason = ?3 WHERE id = ?1")?
            .execute(params![case, state, reason])?;
        Ok(())
    }

    /// Notes what a case is judged by, which its first run may be needed to tell.
    pub fn set_metric(&self, case: i64, metric: &str, better: Option<Better>) -> Result<(), Error> {
        let sql = "UPDATE cases SET metric = ?2, better = ?3 WHERE id = ?1";
        self.0.execute(sql, params![case, metric, better])?;
        Ok(())
    }

    /// Makes a case pending, and its runs so far count no more.
    pub fn begin_again(&self, case: i64) -> Result<(), Error> {
        let sql = "UPDATE runs SET state = 'superseded' WHERE \"case\" = ? AND state = 'ok'";
        self.0.execute(sql, [case])?;
        self.set_case(case, CaseState::Pending, None)
    }

    /// Adds a run to a case, and gives its number.
    pub fn add_run(&self, case: i64, run: &NewRun) -> Result<i64, Error> {
        let reading = &run.reading;
        let state = reading
            .failure
            .as_ref()
            .map_or(RunState::Ok, |_| RunState::Failed);
        let notes = serde_json::to_string(&reading.notes)?;
        let id = self.insert(
            "INSERT INTO runs (\"case\", started, seconds, state, reason, tool, hardware, site, notes)
             VALUES (?1, unixepoch() - CAST(ifnull(?2, 0) AS INTEGER), ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            params![case, run.seconds, state, reading.failure, reading.tool, run.hardware, run.site, notes],
        )?;
        for (name, metric) in &reading.metrics {
            self.insert(
                "INSERT INTO metrics VALUES (?, ?, ?, ?)",
                params![id, name, metric.value, metric.unit],
            )?;
        }
        if let Some(histogram) = &reading.histogram {
            let json = serde_json::to_string(histogram)?;
            self.insert("INSERT INTO histograms VALUES (?, ?)", params![id, json])?;
        }
        let output = self.document(&run.output)?;
        self.insert("INSERT INTO outputs VALUES (?, ?)", params![id, output])?;
        for host in &run.hosts {
            let facts = self.document(host.facts.as_bytes())?;
            self.insert(
                "INSERT INTO hosts VALUES (?, ?, ?, ?, ?)",
                params![id, host.name, host.role, host.kind, facts],
            )?;
        }
        Ok(id)
    }

    fn document(&self, bytes: &[u8]) -> Result<i64, Error> {
        let digest = digest(bytes);
        self.insert(
            "INSERT OR IGNORE INTO documents (digest, bytes) VALUES (?, ?)",
            params![digest, bytes],
        )?;
        let mut find = self
            .0
            .prepare_cached("SELECT id FROM documents WHERE digest = ?")?;
        Ok(find.query_row([digest], |row| row.get(0))?)
    }
}

impl ToSql for Value {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Number(number) => number.to_sql(place),
            Self::Text(text) => text.to_sql(place),
        }
    }
}
