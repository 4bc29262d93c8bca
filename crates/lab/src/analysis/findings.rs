//! The figures, put into sentences.

use std::collections::BTreeMap;

use serde::Serialize;
use skvm_display::number::rounded;

use super::subset::{phrase, traits};
use super::{Comparison, Curve, Difference, Group, Outcome};
use crate::store::{CaseState, Hardware};

/// One thing that a campaign shows.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What sort of thing.
    pub kind: FindingKind,
    /// The workload that it is about.
    pub workload: String,
    /// The variant.
    pub variant: String,
    /// A sentence.
    pub text: String,
    /// The cases that show it.
    pub cases: Vec<i64>,
}

/// In the order in which they are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    /// A variant is worse than the baseline, even after the correction.
    Worse,
    /// It is better.
    Better,
    /// It differs, and nothing says which way is better.
    Different,
    /// It differs by its own interval, but not after the correction.
    Doubtful,
    /// Its interval holds 1.
    NoClearDifference,
    /// It or the baseline has one run, so there is no interval.
    TooFewRuns,
    /// It takes more CPU for the same work.
    Costlier,
    /// It takes less.
    Cheaper,
    /// More cores bring little.
    StopsScaling,
    /// The client was the bottleneck.
    ClientBound,
}

/// One variant's results in one workload.
struct Column<'a> {
    results: Vec<(&'a Group, &'a Outcome)>,
}

pub(super) fn all(groups: &[Group], curves: &[Curve], comparisons: usize) -> Vec<Finding> {
    let mut findings = Vec::new();
    for groups in groups.chunk_by(|a, b| a.workload == b.workload) {
        let mut columns = BTreeMap::<_, Vec<_>>::new();
        for group in groups {
            for result in group
                .results
                .iter()
                .filter(|it| it.state == CaseState::Done)
            {
                columns
                    .entry(&result.variant)
                    .or_default()
                    .push((group, result));
            }
        }
        for results in columns.into_values() {
            let column = Column { results };
            findings.extend(column.differences(comparisons));
            findings.extend(column.costs());
            findings.extend(column.bottleneck());
        }
    }
    findings.extend(plateaus(curves));
    findings.sort_by_key(|it| it.kind);
    findings
}

/// The places of `items`, by the key of each that has one.
fn sorted<T, K: Ord>(items: &[T], key: impl Fn(&T) -> Option<K>) -> BTreeMap<K, Vec<usize>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (at, item) in items.iter().enumerate() {
        if let Some(key) = key(item) {
            places.entry(key).or_default().push(at);
        }
    }
    places
}

impl Column<'_> {
    fn differences(&self, comparisons: usize) -> Vec<Finding> {
        let kinds = sorted(&self.results, |(group, result)| {
            let it = result.comparison.filter(|_| group.has_final_base(result))?;
            Some((it.difference, it.survives))
        });
        let findings = kinds.into_iter().map(|((difference, survives), chosen)| {
            let (group, baseline) = (self.results[chosen[0]].0, self.against(&chosen));
            let (metric, place) = (group.metric.as_deref().unwrap_or(""), self.place(&chosen));
            let picked = Vec::from_iter(chosen.iter().filter_map(|&at| self.results[at].1.comparison));
            let times = times(&picked);
            let word = difference.map_or("", |it| group.word(it));
            let (kind, text) = match difference {
                None => (
                    FindingKind::TooFewRuns,
                    format!("has {times} the {metric} of {baseline}{place}, but one run cannot show a difference"),
                ),
                Some(Difference::Unclear) => {
                    let reach = span(picked.iter().flat_map(|it| [it.ratio.low, it.ratio.high]).flatten());
                    let text = format!("shows {word} from {baseline}{place}: its {metric} could be {reach} times as high");
                    (FindingKind::NoClearDifference, text)
                }
                Some(_) if !survives => (
                    FindingKind::Doubtful,
                    format!(
                        "may be {word} than {baseline}{place}, with {times} its {metric}, but among \
                         {comparisons} comparisons that could be chance"
                    ),
                ),
                Some(difference) => {
                    let kind = match difference {
                        Difference::Better => FindingKind::Better,
                        Difference::Worse => FindingKind::Worse,
                        _ => FindingKind::Different,
                    };
                    (kind, format!("is {word} than {baseline}{place}, with {times} its {metric}"))
                }
            };
            self.finding(kind, &chosen, &text)
        });
        findings.collect()
    }

    fn costs(&self) -> Vec<Finding> {
        let kinds = sorted(&self.results, |it| {
            it.1.cost_comparison.filter(|it| it.survives)?.difference
        });
        let findings = kinds.into_iter().map(|(difference, chosen)| {
            let (kind, word) = match difference {
                Difference::Better => (FindingKind::Cheaper, "less"),
                _ => (FindingKind::Costlier, "more"),
            };
            let picked = Vec::from_iter(
                chosen
                    .iter()
                    .filter_map(|&at| self.results[at].1.cost_comparison),
            );
            let (baseline, place, times) =
                (self.against(&chosen), self.place(&chosen), times(&picked));
            let text = format!(
                "takes {word} CPU than {baseline} for the same work{place}: {times} as much"
            );
            self.finding(kind, &chosen, &text)
        });
        findings.collect()
    }

    fn bottleneck(&self) -> Option<Finding> {
        let (_, chosen) =
            sorted(&self.results, |it| it.1.client_bound.then_some(())).pop_first()?;
        let text = format!(
            "was held back by the client{}, which had no CPU to spare; give the client more cores",
            self.place(&chosen)
        );
        Some(self.finding(FindingKind::ClientBound, &chosen, &text))
    }

    /// A variant is set against the same other in all its cases.
    fn against(&self, chosen: &[usize]) -> &str {
        self.results[chosen[0]].1.against.as_deref().unwrap_or("")
    }

    fn place(&self, chosen: &[usize]) -> String {
        let all = Vec::from_iter(self.results.iter().map(|it| traits(&it.0.parameters)));
        phrase(&all, chosen, "case")
    }

    fn finding(&self, kind: FindingKind, chosen: &[usize], text: &str) -> Finding {
        let (group, result) = self.results[0];
        let chosen = || chosen.iter().map(|&at| self.results[at]);
        // A comparison is no better than its baseline.
        let hardware = chosen()
            .flat_map(|it| [it.1.hardware, it.0.base_of(it.1).and_then(|it| it.hardware)])
            .max();
        let cases = chosen().map(|it| it.1.case).collect();
        Finding::new(
            kind,
            &group.workload,
            &result.variant,
            text,
            hardware.flatten(),
            cases,
        )
    }
}

fn plateaus(curves: &[Curve]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut columns = BTreeMap::<_, Vec<_>>::new();
    for curve in curves {
        columns
            .entry((&curve.workload, &curve.variant))
            .or_default()
            .push(curve);
    }
    for ((workload, variant), curves) in columns {
        let all = Vec::from_iter(curves.iter().map(|it| traits(&it.parameters)));
        // Positive numbers are in the order of their bits.
        let kinds = sorted(&curves, |it| {
            Some((it.stops_at?.to_bits(), it.falls, it.client_bound))
        });
        for ((cores, falls, client_bound), chosen) in kinds {
            let (cores, place) = (f64::from_bits(cores), phrase(&all, &chosen, "setting"));
            let chosen = || chosen.iter().map(|&at| curves[at]);
            let noun = if cores == 1.0 { "core" } else { "cores" };
            let mut text = format!("stops scaling at {cores} {noun}{place}");
            if falls {
                text += ", and does worse with more";
            }
            if client_bound {
                text += "; the client had no CPU to spare, so the limit may be its own";
            }
            if chosen().any(|it| it.spans_sites) {
                text += "; these cases ran on different groups of hosts";
            }
            let points = chosen()
                .flat_map(|it| &it.points)
                .filter(|it| it.cores >= cores);
            let (cases, hardware) = (
                points.map(|it| it.case),
                chosen().filter_map(|it| it.hardware).max(),
            );
            let kind = FindingKind::StopsScaling;
            findings.push(Finding::new(
                kind,
                workload,
                variant,
                &text,
                hardware,
                cases.collect(),
            ));
        }
    }
    findings
}

impl Finding {
    /// `text` is what the sentence says of the variant.
    fn new(
        kind: FindingKind,
        workload: &str,
        variant: &str,
        text: &str,
        hardware: Option<Hardware>,
        cases: Vec<i64>,
    ) -> Self {
        let subject = if variant.is_empty() { "it" } else { variant };
        let label = if hardware == Some(Hardware::Emulated) {
            " (emulated)"
        } else {
            ""
        };
        Self {
            kind,
            workload: workload.to_owned(),
            variant: variant.to_owned(),
            text: format!("{workload}{label}: {subject} {text}."),
            cases,
        }
    }
}

/// As `1.50 to 2.10 times`.
fn times(comparisons: &[Comparison]) -> String {
    format!(
        "{} times",
        span(comparisons.iter().map(|it| it.ratio.value))
    )
}

fn span(values: impl Iterator<Item = f64>) -> String {
    let ends = (f64::INFINITY, 0.0);
    let (least, most) = values.fold(ends, |(least, most), it| (it.min(least), it.max(most)));
    match (rounded(least), rounded(most)) {
        (least, most) if least == most => least,
        (least, most) => format!("{least} to {most}"),
    }
}
