//! What is compared: files, or things from the database.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use skvm_display::text::{count, printable, some_of};

use super::Error;
use crate::import::{self, MAX_BYTES, MAX_RUNS};
use crate::reading::Reading;
use crate::store::{Case, CaseState, Hardware, RunState, Store, StoredCase, StoredRun};

/// One side of a comparison.
#[derive(Clone, Debug)]
pub struct Side {
    /// What to call it.
    pub name: String,
    pub(super) entries: Vec<Entry>,
}

/// One case of a side.
#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub case: Case,
    /// The runs that count.
    pub readings: Vec<Reading>,
    /// What failed, or is missing.
    pub fault: Option<String>,
    pub is_skipped: bool,
    pub is_emulated: bool,
}

impl Side {
    /// A file, or a folder whose files are repeats. It has a case for each tool.
    pub fn file(path: &Path) -> Result<Self, Error> {
        let refuse = |path: &Path, why: String| Error::File(shown(path), why);
        let mut paths = vec![path.to_owned()];
        if path.is_dir() {
            let listed = fs::read_dir(path).and_then(|folder| {
                let paths = folder.take(MAX_RUNS + 1).map(|it| Ok(it?.path()));
                paths.collect()
            });
            paths = listed.map_err(|error| refuse(path, error.to_string()))?;
            if paths.len() > MAX_RUNS {
                let why = format!("it holds more than {MAX_RUNS} files; compare fewer");
                return Err(refuse(path, why));
            }
            let is_hidden = |it: &Path| {
                it.file_name()
                    .is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
            };
            paths.retain(|it| !it.is_dir() && !is_hidden(it));
            paths.sort();
        }
        let mut readings = Vec::new();
        for path in &paths {
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
                .map_err(|error| refuse(path, format!("cannot read it: {error}")))?;
            readings.extend(import::read(&bytes).map_err(|it| refuse(path, it.to_string()))?);
        }
        match readings.is_empty() {
            true => Err(refuse(
                path,
                "it holds no file; put one in it for each run".into(),
            )),
            false => Ok(Self::readings(&shown(path), readings)),
        }
    }

    /// Runs that were read elsewhere. Those of one tool are repeats.
    pub fn readings(name: &str, readings: Vec<Reading>) -> Self {
        let mut tools = BTreeMap::<_, Vec<_>>::new();
        for reading in readings {
            tools.entry(reading.tool.clone()).or_default().push(reading);
        }
        let entries = tools.into_iter().map(|(workload, readings)| {
            let case = Case {
                workload,
                metric: readings.iter().find_map(|it| it.headline.clone()),
                ..Case::default()
            };
            Entry::new(case, readings)
        });
        Self {
            name: name.to_owned(),
            entries: entries.collect(),
        }
    }

    /// `run:N`, `case:N`, or a campaign's number or name, perhaps with `@VARIANT` after it.
    pub fn stored(store: &Store, words: &str) -> Result<Self, Error> {
        let number = |kind| words.strip_prefix(kind)?.parse().ok();
        store.snapshot(|| match (number("run:"), number("case:")) {
            (Some(id), _) => Self::run(store, id),
            (_, Some(id)) => Self::case(store, id),
            _ => {
                let words = words.strip_prefix("campaign:").unwrap_or(words);
                match (store.find_campaign(words), words.rsplit_once('@')) {
                    (Err(_), Some((campaign, variant))) => {
                        Self::campaign(store, store.find_campaign(campaign)?.id, Some(variant))
                    }
                    (found, _) => Self::campaign(store, found?.id, None),
                }
            }
        })
    }

    /// One stored run.
    pub fn run(store: &Store, id: i64) -> Result<Self, Error> {
        let run = store.run(id)?;
        let entry = Entry::of_runs(store, store.case(run.case)?.case, &[run])?;
        Ok(Self {
            name: format!("run {id}"),
            entries: vec![entry],
        })
    }

    /// The runs of one stored case.
    pub fn case(store: &Store, id: i64) -> Result<Self, Error> {
        let case = store.case(id)?;
        Ok(Self {
            name: format!("case {id}, {}", label(&case.case)),
            entries: vec![Entry::of_case(store, case)?],
        })
    }

    /// A campaign's cases, or those of one of its variants.
    pub fn campaign(store: &Store, id: i64, variant: Option<&str>) -> Result<Self, Error> {
        let mut name = format!("campaign {id}, {}", printable(&store.campaign(id)?.name));
        let mut cases = store.cases(id)?;
        if let Some(variant) = variant {
            let mut known = Vec::from_iter(cases.iter().map(|it| printable(&it.case.variant)));
            cases.retain(|it| it.case.variant == variant);
            if cases.is_empty() {
                known.sort();
                known.dedup();
                return Err(Error::Variant(name, printable(variant), known.join(", ")));
            }
            name += &format!("@{}", printable(variant));
        }
        let entries = cases.into_iter().map(|case| Entry::of_case(store, case));
        Ok(Self {
            name,
            entries: entries.collect::<Result<_, _>>()?,
        })
    }

    /// Gives `unit` to the runs that state none. If `is_strict`, none may state another.
    pub fn assume_unit(&mut self, unit: &str, is_strict: bool) -> Result<(), Error> {
        for reading in self.entries.iter_mut().flat_map(|it| &mut it.readings) {
            match import::assume_unit(reading, unit) {
                Err(import::Error::OtherUnit { .. }) if !is_strict => {}
                Err(error) => return Err(Error::File(self.name.clone(), error.to_string())),
                Ok(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn has_one_variant(&self) -> bool {
        (self.entries.windows(2)).all(|pair| pair[0].case.variant == pair[1].case.variant)
    }

    /// Its cases, for a message.
    pub(super) fn contents(&self) -> String {
        let labels = Vec::from_iter(self.entries.iter().map(|it| label(&it.case)));
        format!("{} has {}", self.name, some_of(&labels))
    }
}

impl Entry {
    fn new(case: Case, readings: Vec<Reading>) -> Self {
        let all = readings.len();
        let (readings, failed): (Vec<_>, Vec<_>) =
            readings.into_iter().partition(|it| it.failure.is_none());
        let why = failed.first().and_then(|it| it.failure.as_deref());
        let fault = match why.map(printable) {
            _ if all == 0 => Some("it has no run".to_owned()),
            Some(why) if all == 1 => Some(format!("its run failed: {why}")),
            Some(why) => Some(format!(
                "{} of {all} failed: {why}",
                count(failed.len(), "run")
            )),
            None => None,
        };
        Self {
            case,
            readings,
            fault,
            ..Self::default()
        }
    }

    fn of_runs(store: &Store, case: Case, runs: &[StoredRun]) -> Result<Self, Error> {
        let readings = runs.iter().map(|run| store.reading(run));
        Ok(Self {
            is_emulated: runs.iter().any(|run| run.hardware == Hardware::Emulated),
            ..Self::new(case, readings.collect::<Result<_, _>>()?)
        })
    }

    fn of_case(store: &Store, stored: StoredCase) -> Result<Self, Error> {
        let mut runs = store.runs(stored.id)?;
        runs.retain(|run| run.state != RunState::Superseded);
        let mut entry = Self::of_runs(store, stored.case, &runs)?;
        let reason = printable(stored.reason.as_deref().unwrap_or("no reason was stored"));
        match stored.state {
            CaseState::Done => {}
            CaseState::Pending => entry.fault = Some("it is not finished".to_owned()),
            CaseState::Failed => {
                entry.readings.clear();
                entry.fault = Some(format!("it failed: {reason}"));
            }
            CaseState::Skipped => {
                entry.is_skipped = true;
                entry.fault = Some(format!("it was skipped: {reason}"));
            }
        }
        Ok(entry)
    }
}

/// Such as `https cipher=aes128 cores=2 on`.
pub(super) fn label(case: &Case) -> String {
    let parameters = case
        .parameters
        .iter()
        .map(|(key, value)| format!(" {key}={value}"));
    let words = format!(
        "{}{} {}",
        case.workload,
        String::from_iter(parameters),
        case.variant
    );
    printable(words.trim())
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
