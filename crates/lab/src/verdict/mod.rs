//! For each mitigation: what it protects here, what it costs, and whether a deadline was met.

mod deadline;
mod effect;
mod expect;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use self::effect::Setting;
pub use self::effect::{Effect, OWN_PROCESSES, Protection};
pub use self::expect::Expectation;
use crate::reading::Histogram;
use crate::stats::ratio::CONFIDENCE;
use crate::stats::shift::{self, Quantile, Sample, Settings};
use crate::store::{self, Campaign, CaseState, Hardware, RunState, Store, StoredCase};

/// The tail is the last of these that has `BEYOND` samples above it on both sides.
const TAILS: [f64; 4] = [0.9, 0.99, 0.999, 0.9999];
const BEYOND: f64 = 10.0;

/// The answer of a campaign whose variants are mitigations.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// Its campaign's number.
    pub campaign: i64,
    /// The longest that a wake-up may take.
    pub deadline_us: Option<f64>,
    /// The chance that all intervals of one mitigation hold.
    pub confidence: f64,
    /// In the plan's order. A variant has one for each machine and setting in which its effect differs.
    pub mitigations: Vec<Mitigation>,
}

/// One variant on one machine.
#[derive(Clone, Debug, Serialize)]
pub struct Mitigation {
    /// Its name.
    pub variant: String,
    /// The variant that its costs are reckoned from, if one was measured.
    pub against: Option<String>,
    /// The machine's name.
    pub host: Option<String>,
    /// Its CPU's.
    pub cpu: Option<String>,
    /// Whether its figures say anything about hardware.
    pub hardware: Hardware,
    /// What it does.
    #[serde(flatten)]
    pub effect: Effect,
    /// Why it was not measured.
    pub reason: Option<String>,
    /// One for each case.
    pub costs: Vec<Cost>,
}

/// One case against its like under the other variant.
#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    /// The case's number.
    pub case: i64,
    /// Its workload.
    pub workload: String,
    /// Those of its parameters that have several values in that workload.
    pub parameters: BTreeMap<String, String>,
    /// Of its figures.
    pub unit: String,
    /// `b` is this variant's, and `a` the other's.
    pub median: Quantile,
    /// The same at the highest quantile that has samples enough.
    pub tail: Quantile,
    /// Its largest sample.
    pub max: f64,
    /// How many samples it has.
    pub samples: u64,
    /// How many at least came after the deadline. Null unless it is a test of latency.
    pub late: Option<f64>,
    /// How many at most did. It is more if the deadline lies among the overflows.
    pub late_at_most: Option<f64>,
}

/// A case, with what its runs found.
struct Measured<'a> {
    stored: &'a StoredCase,
    histograms: Vec<Histogram>,
    sample: Sample,
    unit: String,
    setting: Setting,
    hardware: Hardware,
}

impl Verdict {
    /// There is none unless the campaign's plan asks for one. `deadline_us` replaces the plan's.
    pub fn of(
        store: &Store,
        campaign: &Campaign,
        deadline_us: Option<f64>,
    ) -> Result<Option<Self>, store::Error> {
        if campaign.outline.verdict.is_none() {
            return Ok(None);
        }
        let planned = campaign
            .outline
            .values
            .get("deadline_us")
            .and_then(|it| it.parse().ok());
        let deadline_us = deadline_us.or(planned).filter(|it| *it > 0.0);
        let cases = store.cases(campaign.id)?;
        let mut measured = Vec::new();
        for case in &cases {
            measured.extend(Measured::read(store, case)?);
        }
        let mut groups: Vec<(Mitigation, Vec<_>)> = Vec::new();
        for own in &measured {
            let case = &own.stored.case;
            let wanted = campaign.outline.against(&case.variant);
            let other = measured.iter().find(|it| {
                let like = &it.stored.case;
                (&*like.variant, &like.workload, &like.parameters, &it.unit)
                    == (wanted, &case.workload, &case.parameters, &own.unit)
                    && like.variant != case.variant
            });
            let head = own.head(other);
            match groups.iter_mut().find(|it| it.0.is_like(&head)) {
                Some(group) => group.1.push((own, other)),
                None => groups.push((head, vec![(own, other)])),
            }
        }
        let mut mitigations = Vec::from_iter(groups.into_iter().map(|(mut mitigation, pairs)| {
            let confidence = 1.0 - (1.0 - CONFIDENCE) / pairs.len() as f64;
            let costs = pairs
                .iter()
                .map(|(own, other)| own.cost(*other, &cases, confidence, deadline_us));
            mitigation.costs = costs.collect();
            mitigation
        }));
        for case in cases.iter().filter(|it| it.reason.is_some()) {
            if mitigations.iter().all(|it| it.variant != case.case.variant) {
                mitigations.push(Mitigation::unmeasured(case));
            }
        }
        Ok(Some(Self {
            campaign: campaign.id,
            deadline_us,
            confidence: CONFIDENCE,
            mitigations,
        }))
    }

    /// That of the latest campaign that measured `cpu`, or else of the latest that measured any.
    pub fn latest(store: &Store, cpu: Option<&str>) -> Result<Option<Self>, store::Error> {
        let mut any = None;
        for campaign in store.campaigns_with_verdict()? {
            let verdict = store.snapshot(|| Self::of(store, &campaign, None))?;
            match verdict.filter(|it| it.mitigations.iter().any(|it| !it.costs.is_empty())) {
                Some(verdict) if verdict.is_of(cpu) => return Ok(Some(verdict)),
                other => any = any.or(other),
            }
        }
        Ok(any)
    }

    /// Whether it has figures from a real CPU of this name.
    pub fn is_of(&self, cpu: Option<&str>) -> bool {
        let mut real = self
            .mitigations
            .iter()
            .filter(|it| it.hardware == Hardware::Real);
        cpu.is_some() && real.any(|it| it.cpu.as_deref() == cpu)
    }
}

impl Mitigation {
    fn is_like(&self, other: &Self) -> bool {
        (
            &self.variant,
            &self.against,
            &self.host,
            self.hardware,
            &self.effect,
        ) == (
            &other.variant,
            &other.against,
            &other.host,
            other.hardware,
            &other.effect,
        )
    }

    fn unmeasured(case: &StoredCase) -> Self {
        Self {
            variant: case.case.variant.clone(),
            against: None,
            host: None,
            cpu: None,
            hardware: Hardware::Unknown,
            effect: Effect::default(),
            reason: case.reason.clone(),
            costs: Vec::new(),
        }
    }
}

impl<'a> Measured<'a> {
    fn read(store: &Store, stored: &'a StoredCase) -> Result<Option<Self>, store::Error> {
        if matches!(stored.state, CaseState::Failed | CaseState::Skipped) {
            return Ok(None);
        }
        let mut histograms = store.histograms(stored.id)?;
        let unit = histograms.last().and_then(|it| it.unit.clone());
        histograms.retain(|it| it.unit == unit);
        let last = store
            .runs(stored.id)?
            .into_iter()
            .rfind(|it| it.state == RunState::Ok);
        let Some((sample, run)) = Sample::new(&histograms).zip(last) else {
            return Ok(None);
        };
        let hosts = store.hosts(run.id)?;
        let facts = hosts
            .first()
            .and_then(|it| serde_json::from_str(&it.facts).ok());
        Ok(Some(Self {
            stored,
            histograms,
            sample,
            unit: unit.unwrap_or_default(),
            hardware: run.hardware,
            setting: Setting {
                facts: facts.unwrap_or_default(),
                notes: run.notes,
            },
        }))
    }

    fn head(&self, other: Option<&Self>) -> Mitigation {
        let facts = &self.setting.facts;
        Mitigation {
            against: other.map(|it| it.stored.case.variant.clone()),
            host: facts.hostname.get().cloned(),
            cpu: facts.processor.get().and_then(|it| it.name.clone()),
            hardware: other.map_or(self.hardware, |it| it.hardware.max(self.hardware)),
            effect: Effect::of(&self.setting, other.map(|it| &it.setting)),
            reason: None,
            ..Mitigation::unmeasured(self.stored)
        }
    }

    fn cost(
        &self,
        other: Option<&Self>,
        cases: &[StoredCase],
        confidence: f64,
        deadline_us: Option<f64>,
    ) -> Cost {
        let (case, ranks) = (&self.stored.case, self.sample.ranks());
        let base = &other.unwrap_or(self).sample;
        let fewest = ranks.samples().min(base.ranks().samples());
        let tail = TAILS
            .into_iter()
            .rfind(|q| fewest * (1.0 - q) >= BEYOND - 1e-6);
        let settings = Settings {
            quantiles: vec![0.5, tail.unwrap_or(TAILS[0])],
            confidence,
            ..Settings::default()
        };
        let mut points = shift::shift(base, &self.sample, &settings);
        for point in &mut points {
            if other.is_none() {
                (point.a, point.diff) = (None, None);
            }
            // Successive latencies are alike, so only repeats can tell a cost from chance.
            if other.is_none() || base.extent.runs.max(self.sample.extent.runs) == 1 {
                (point.low, point.high) = (None, None);
            }
        }
        let mut parameters = case.parameters.clone();
        parameters.retain(|name, _| {
            let alike = cases.iter().filter(|it| it.case.workload == case.workload);
            BTreeSet::from_iter(alike.map(|it| it.case.parameters.get(name))).len() > 1
        });
        let is_latency = (case.metric.as_ref()).is_some_and(|it| it.starts_with("latency_"));
        let late = deadline_us
            .filter(|_| is_latency)
            .and_then(|us| deadline::late(&self.histograms, &self.unit, us));
        Cost {
            case: self.stored.id,
            workload: case.workload.clone(),
            parameters,
            unit: self.unit.clone(),
            median: points[0],
            tail: points[1],
            max: self.sample.extent.max,
            samples: self.sample.extent.samples,
            late: late.map(|it| it.0),
            late_at_most: late.map(|it| it.1),
        }
    }
}
