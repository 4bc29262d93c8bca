//! An imported file as a campaign.

use std::collections::BTreeMap;

use super::{Error, assume_unit, read, read_as, text_of};
use crate::reading::{Better, Reading, Value};
use crate::store::{
    self, CampaignState, Case, CaseState, Hardware, NewCampaign, NewRun, Outline, Store,
};

/// Metrics that say which of a tool's tests a run was.
const KINDS: [&str; 2] = ["benchmark", "protocol"];

/// A file that has been read, and can be stored.
pub struct File {
    /// Its runs, in order for each tool.
    pub readings: Vec<Reading>,
    bytes: Vec<u8>,
    digest: String,
}

/// Where a file is in the database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Its campaign's number.
    pub campaign: i64,
    /// Its campaign's name, which is the earlier one if it was there already.
    pub name: String,
    /// Whether it was not there already.
    pub is_new: bool,
}

impl File {
    /// Reads `bytes`: in `format` if one is given, and with `unit` for samples that state none.
    pub fn read(bytes: Vec<u8>, format: Option<&str>, unit: Option<&str>) -> Result<Self, Error> {
        let mut readings = format.map_or_else(|| read(&bytes), |it| read_as(it, &bytes))?;
        // What an editor may change on saving does not make it another file. What is read from it does.
        let text = text_of(&bytes)?;
        let mut identity: Vec<_> = text
            .lines()
            .map(str::trim_end)
            .filter(|it| !it.is_empty())
            .collect();
        let mut assumed = None;
        for reading in &mut readings {
            if let Some(unit) = unit
                && assume_unit(reading, unit)?
            {
                assumed = Some(unit);
            }
        }
        identity.extend(readings.iter().map(|it| it.tool.as_str()).chain(assumed));
        let digest = store::digest(identity.join("\n").as_bytes());
        Ok(Self {
            readings,
            bytes,
            digest,
        })
    }

    /// Stores all of it in one transaction, unless it is there already.
    pub fn store(&self, store: &mut Store, name: &str) -> Result<Stored, store::Error> {
        let cases = self.cases();
        let mut tools: Vec<_> = cases.iter().map(|it| it.0.workload.as_str()).collect();
        tools.dedup();
        let campaign = NewCampaign {
            name: name.to_owned(),
            plan: None,
            digest: self.digest.clone(),
            outline: Outline {
                title: format!("Imported from {}", tools.join(" and ")),
                ..Outline::default()
            },
        };
        store.write(|writer| {
            if let Some((campaign, name)) = writer.find_import(&self.digest)? {
                return Ok(Stored {
                    campaign,
                    name,
                    is_new: false,
                });
            }
            let id = writer.add_campaign(&campaign)?;
            let mut first = None;
            for (case, readings) in &cases {
                let case = writer.add_case(id, case)?;
                for reading in readings {
                    let run = writer.add_run(
                        case,
                        &NewRun {
                            reading: (*reading).clone(),
                            output: if first.is_none() {
                                self.bytes.clone()
                            } else {
                                Vec::new()
                            },
                            seconds: None,
                            hardware: Hardware::Unknown,
                            site: None,
                            hosts: Vec::new(),
                        },
                    )?;
                    writer.share_output(*first.get_or_insert(run), run)?;
                }
                match readings.iter().all(|it| it.failure.is_some()) {
                    true => {
                        writer.set_case(case, CaseState::Failed, readings[0].failure.as_deref())?
                    }
                    false => writer.set_case(case, CaseState::Done, None)?,
                }
            }
            writer.set_campaign(id, CampaignState::Done)?;
            Ok(Stored {
                campaign: id,
                name: name.to_owned(),
                is_new: true,
            })
        })
    }

    /// A tool's runs are repeats of one case, unless they plainly measure different things.
    fn cases(&self) -> Vec<(Case, Vec<&Reading>)> {
        let mut cases = Vec::new();
        for readings in self.readings.chunk_by(|a, b| a.tool == b.tool) {
            // A run that failed early does not say what it was.
            let usual = readings
                .iter()
                .find(|it| it.headline.is_some())
                .unwrap_or(&readings[0]);
            let mut tests = BTreeMap::<_, Vec<_>>::new();
            for reading in readings {
                let model = if reading.headline.is_some() {
                    reading
                } else {
                    usual
                };
                tests
                    .entry((kind(model), &model.headline))
                    .or_default()
                    .push(reading);
            }
            let several = tests.len() > 1;
            for ((kind, headline), readings) in tests {
                let unit = readings
                    .iter()
                    .find_map(|it| it.metrics.get(headline.as_ref()?))
                    .map(|it| &*it.unit);
                let test = kind.or(headline.as_deref()).filter(|_| several);
                let is_latency = headline.as_ref().is_some_and(|it| it.contains("latency"));
                let case = Case {
                    workload: usual.tool.clone(),
                    parameters: test
                        .iter()
                        .map(|it| ("test".to_owned(), (*it).to_owned()))
                        .collect(),
                    variant: String::new(),
                    metric: headline.clone(),
                    better: unit
                        .and_then(Better::of_unit)
                        .or(is_latency.then_some(Better::Lower)),
                };
                cases.push((case, readings));
            }
        }
        cases
    }
}

fn kind(reading: &Reading) -> Option<&str> {
    KINDS
        .iter()
        .find_map(|name| match &reading.metrics.get(*name)?.value {
            Value::Text(text) => Some(text.as_str()),
            Value::Number(_) => None,
        })
}
