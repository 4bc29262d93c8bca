//! What a campaign's runs say: means, ratios, costs and scaling, and all that in words.

mod findings;
mod group;
mod hosts;
mod scaling;
mod subset;
mod unmeasured;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use skvm_display::text::{count, printable};

pub use self::findings::{Finding, FindingKind};
pub use self::group::{Comparison, Difference, Group, HostCpu, Outcome};
pub use self::hosts::HostBrief;
pub use self::scaling::{Curve, CurvePoint};
pub use self::subset::label;
pub use self::unmeasured::Unmeasured;
use crate::reading::Value;
use crate::stats::ratio::CONFIDENCE;
use crate::store::{self, Campaign, CaseState, Hardware, Series, Store, StoredCase};
use crate::verdict::Verdict;

/// The most cases whose metrics' names are looked up.
const NAMED_CASES: usize = 500;

/// Why a campaign could not be analysed as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be read.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// None of its runs has that metric.
    #[error("no run of this campaign has a number `{}`; choose one of: {}", printable(.0), printable(&.1.join(", ")))]
    Metric(String, Vec<String>),
}

/// All that a report says. Its JSON is that of `skvm lab report`, and its `Display` the table.
#[derive(Clone, Debug, Serialize)]
pub struct Analysis {
    /// The version of this JSON.
    pub schema: u32,
    /// What was analysed.
    pub campaign: Campaign,
    /// The least telling that any run which counts was measured on.
    pub hardware: Option<Hardware>,
    /// That of every interval.
    pub confidence: f64,
    /// How much it holds.
    pub counts: Counts,
    /// The answers, in words.
    pub findings: Vec<Finding>,
    /// What each mitigation protects and costs, if the variants are mitigations.
    pub verdict: Option<Verdict>,
    /// The figures, by workload and then in the plan's order.
    pub groups: Vec<Group>,
    /// How they grow with cores.
    pub scaling: Vec<Curve>,
    /// The cases that failed or were skipped, by their reason.
    pub unmeasured: Vec<Unmeasured>,
    /// What it ran on.
    pub hosts: Vec<HostBrief>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    /// The metrics that it can be analysed by.
    pub metrics: Vec<String>,
}

/// How much a campaign holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    /// Cases that have their runs.
    pub done: usize,
    /// Cases that need more.
    pub pending: usize,
    /// Cases that failed.
    pub failed: usize,
    /// Cases that were skipped.
    pub skipped: usize,
    /// Runs that count.
    pub runs: usize,
    /// Comparisons with the baseline that were tested, and so corrected for.
    pub comparisons: usize,
}

impl Analysis {
    /// Judges each case by the metric that its plan names.
    pub fn of(store: &Store, campaign: i64) -> Result<Self, store::Error> {
        store.snapshot(|| Self::read(store, campaign, None))
    }

    /// Judges every case by `metric`, if one is given.
    pub fn by_metric(store: &Store, campaign: i64, metric: Option<&str>) -> Result<Self, Error> {
        let analysis = store.snapshot(|| Self::read(store, campaign, metric))?;
        match metric {
            Some(metric) if analysis.groups.iter().all(|it| it.unit.is_none()) => {
                Err(Error::Metric(metric.to_owned(), analysis.metrics))
            }
            _ => Ok(analysis),
        }
    }

    fn read(store: &Store, id: i64, metric: Option<&str>) -> Result<Self, store::Error> {
        let campaign = store.campaign(id)?;
        let cases = store.cases(id)?;
        let mut counts = Counts::default();
        let mut measured = Vec::new();
        for case in &cases {
            *match case.state {
                CaseState::Done => &mut counts.done,
                CaseState::Pending => &mut counts.pending,
                CaseState::Failed => &mut counts.failed,
                CaseState::Skipped => &mut counts.skipped,
            } += 1;
            let series = match case.state {
                CaseState::Failed | CaseState::Skipped => Series::default(),
                _ => store.series(case.id, metric.or(case.case.metric.as_deref()))?,
            };
            counts.runs += series.runs;
            measured.push((case, series));
        }
        let (hosts, metrics) = (
            hosts::briefs(store, &measured)?,
            metric_names(store, &measured)?,
        );
        let hardware = measured.iter().filter_map(|it| it.1.hardware).max();
        let mut groups = group::all(&measured, &campaign.outline, metric);
        counts.comparisons = group::correct(&mut groups);
        let scale = campaign.outline.scale.as_deref();
        let scaling = scale.map_or(Vec::new(), |scale| scaling::curves(&groups, scale));
        Ok(Self {
            schema: 1,
            hardware,
            confidence: CONFIDENCE,
            findings: findings::all(&groups, &scaling, counts.comparisons),
            verdict: Verdict::of(store, &campaign, None)?,
            unmeasured: unmeasured::all(&cases),
            notes: notes(&measured, &groups),
            campaign,
            counts,
            groups,
            scaling,
            hosts,
            metrics,
        })
    }
}

/// A case, with the figures of its runs that count.
type Measured<'a> = (&'a StoredCase, Series);

fn metric_names(store: &Store, measured: &[Measured]) -> Result<Vec<String>, store::Error> {
    let runs = Vec::from_iter(measured.iter().filter_map(|it| it.1.last_run));
    let mut names = BTreeSet::new();
    for &run in runs.iter().step_by(runs.len().div_ceil(NAMED_CASES).max(1)) {
        let metrics = store.metrics(run)?.into_iter();
        names.extend(
            metrics
                .filter(|it| matches!(it.1.value, Value::Number(_)))
                .map(|it| it.0),
        );
    }
    Ok(Vec::from_iter(names))
}

/// Those that most runs have come first.
fn notes(measured: &[Measured], groups: &[Group]) -> Vec<String> {
    let mut notes = Vec::from_iter(BTreeSet::from_iter(groups.iter().filter_map(Group::caveat)));
    let mut tallies = BTreeMap::<_, usize>::new();
    for (_, series) in measured {
        for (is_note, texts) in [(false, &series.failures), (true, &series.notes)] {
            for (text, runs) in texts {
                *tallies.entry((is_note, text)).or_default() += runs;
            }
        }
    }
    let mut tallies = Vec::from_iter(tallies);
    tallies.sort_by_key(|&((is_note, _), runs)| (is_note, usize::MAX - runs));
    notes.extend(
        tallies
            .into_iter()
            .map(|((is_note, text), runs)| match is_note {
                true => format!("{}: {text}", count(runs, "run")),
                false => format!("Left out, {} that failed: {text}", count(runs, "run")),
            }),
    );
    notes
}
