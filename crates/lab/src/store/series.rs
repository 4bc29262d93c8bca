//! All that an analysis needs of one case's runs, read in few statements, since there may be very many.

use std::collections::BTreeMap;

use rusqlite::params;

use super::{Error, Hardware, RunState, Store};

/// One metric of a case, over its runs.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// The runs that count and have the metric, the oldest first.
    pub samples: Vec<Sample>,
    /// Each unit that the metric came in.
    pub units: Vec<String>,
    /// How many runs count, with the metric or without.
    pub runs: usize,
    /// The last of those.
    pub last_run: Option<i64>,
    /// Whether that has a histogram.
    pub has_histogram: bool,
    /// The least telling that any of them ran on.
    pub hardware: Option<Hardware>,
    /// The inventory's group that the last ran on.
    pub site: Option<String>,
    /// The hosts of the last.
    pub hosts: Vec<SeriesHost>,
    /// Their notes, and how many runs have each.
    pub notes: BTreeMap<String, usize>,
    /// Why the other runs failed, and how many did so.
    pub failures: BTreeMap<String, usize>,
}

/// One run's figure.
#[derive(Clone, Debug)]
pub struct Sample {
    run: i64,
    /// The metric.
    pub value: f64,
    /// How long the run took.
    pub seconds: Option<f64>,
    /// The cores that its guests took from the machine below, with QEMU and the I/O cores.
    pub host_cpu: Option<f64>,
}

/// A host of a case.
#[derive(Clone, Debug)]
pub struct SeriesHost {
    /// Its name in the plan.
    pub name: String,
    /// Such as `server` or `client`.
    pub role: String,
    /// Such as `namespace`.
    pub kind: String,
    /// The document that holds its facts.
    pub facts: i64,
    /// How many cores it could use.
    pub limit: Option<f64>,
    /// How many were busy, for each sample.
    pub busy: Vec<Option<f64>>,
}

impl Store {
    /// The figures of a case.
    pub fn series(&self, case: i64, metric: Option<&str>) -> Result<Series, Error> {
        let mut series = Series::default();
        let mut notes = BTreeMap::<String, usize>::new();
        self.rows(
            "SELECT id, state, reason, hardware, notes, seconds, value, unit
             FROM runs LEFT JOIN metrics ON run = id AND name = ?2 AND typeof(value) != 'text'
             WHERE \"case\" = ?1 ORDER BY id",
            params![case, metric],
            |row| {
                let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
                match row.get(1)? {
                    RunState::Ok => series.runs += 1,
                    RunState::Superseded => return Ok(()),
                    RunState::Failed => {
                        let reason: Option<String> = row.get(2)?;
                        *series
                            .failures
                            .entry(reason.unwrap_or_default())
                            .or_default() += 1;
                        return Ok(());
                    }
                }
                let run = row.get(0)?;
                series.last_run = Some(run);
                series.hardware = series.hardware.max(Some(row.get(3)?));
                if text(4)? != "[]" {
                    *notes.entry(row.get(4)?).or_default() += 1;
                }
                if let Some(value) = row.get(6)? {
                    let (seconds, unit) = (row.get(5)?, text(7)?);
                    series.samples.push(Sample {
                        run,
                        value,
                        seconds,
                        host_cpu: None,
                    });
                    if series.units.iter().all(|it| it != unit) {
                        series.units.push(unit.to_owned());
                    }
                }
                Ok(())
            },
        )?;
        for (list, runs) in notes {
            for note in serde_json::from_str::<Vec<String>>(&list)? {
                *series.notes.entry(note).or_default() += runs;
            }
        }
        if let Some(last) = series.last_run {
            let sql = "SELECT site, EXISTS (SELECT 1 FROM histograms WHERE run = ?1)
                FROM runs WHERE id = ?1";
            let found = self.rows(sql, [last], |row| Ok(row.try_into()?))?.pop();
            (series.site, series.has_histogram) = found.unwrap_or_default();
            series.hosts = self.series_hosts(case, last, &series.samples)?;
        }
        if series.hosts.iter().any(|it| it.kind == "guest") {
            let sql = "SELECT run, CAST(value AS REAL) FROM runs CROSS JOIN metrics ON run = id
                WHERE \"case\" = ? AND name = 'host_cpu'";
            for (run, cores) in self.rows(sql, [case], |row| Ok(row.try_into()?))? {
                if let Ok(at) = series.samples.binary_search_by_key(&run, |it| it.run) {
                    series.samples[at].host_cpu = cores;
                }
            }
        }
        Ok(series)
    }

    fn series_hosts(
        &self,
        case: i64,
        last: i64,
        samples: &[Sample],
    ) -> Result<Vec<SeriesHost>, Error> {
        let mut hosts = self.rows(
            "SELECT h.name, role, kind, facts, CAST(value AS REAL) FROM hosts h
             LEFT JOIN metrics m ON m.run = h.run AND m.name = 'cpu_limit[' || h.name || ']'
             WHERE h.run = ? ORDER BY h.name",
            [last],
            |row| {
                let (name, role, kind, facts, limit) = row.try_into()?;
                let busy = vec![None; samples.len()];
                Ok(SeriesHost {
                    name,
                    role,
                    kind,
                    facts,
                    limit,
                    busy,
                })
            },
        )?;
        if hosts.is_empty() {
            return Ok(hosts);
        }
        // The names that begin with `cpu[` lie together in the index.
        self.rows(
            "SELECT run, name, CAST(value AS REAL) FROM runs CROSS JOIN metrics ON run = id
             WHERE \"case\" = ? AND name > 'cpu[' AND name < 'cpu\\'",
            [case],
            |row| {
                let name = row.get_ref(1)?.as_str().map_err(rusqlite::Error::from)?;
                let name = name
                    .strip_prefix("cpu[")
                    .and_then(|it| it.strip_suffix(']'));
                let host = hosts.iter_mut().find(|it| Some(it.name.as_str()) == name);
                let sample = samples.binary_search_by_key(&row.get(0)?, |it| it.run);
                if let (Some(host), Ok(sample)) = (host, sample) {
                    host.busy[sample] = row.get(2)?;
                }
                Ok(())
            },
        )?;
        Ok(hosts)
    }
}
