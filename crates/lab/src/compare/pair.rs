//! One case of one side against its like of the other.

use std::collections::BTreeSet;

use serde::Serialize;
use skvm_display::text::printable;

use super::side::Entry;
use super::{Error, Options, units, words};
use crate::reading::{Better, Reading};
use crate::stats::ratio::{self, Estimate};
use crate::stats::shift::{self, Extent, Quantile, Sample};
use crate::store::Case;

/// Two cases, compared.
#[derive(Serialize)]
pub struct Pair {
    /// In one line.
    pub name: String,
    /// What was measured. It has no variant if the sides' differ.
    #[serde(flatten)]
    pub case: Case,
    /// The unit of `quantiles` and `samples`, if one is known.
    pub unit: Option<String>,
    /// The shift function; empty unless both sides have samples.
    pub quantiles: Vec<Quantile>,
    /// How many samples each side has, and its largest.
    pub samples: Option<Both<Extent>>,
    /// Each number that both sides have, with the case's own first.
    pub metrics: Vec<Ratio>,
    /// How many runs count.
    pub runs: Both<usize>,
    /// The result in words.
    pub findings: Vec<String>,
    /// What failed or is missing.
    pub faults: Vec<String>,
    /// What was converted or assumed.
    pub notes: Vec<String>,
    /// Whether both sides skipped it.
    pub skipped: bool,
    /// Whether its figures are from an emulated guest.
    pub emulated: bool,
    #[serde(skip)]
    pub(super) distributions: Option<[Sample; 2]>,
    /// The figures that some runs have and others lack; samples have no name.
    #[serde(skip)]
    pub(super) patchy: BTreeSet<Option<String>>,
}

/// One thing of each side.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Both<T> {
    /// The first side's.
    pub a: T,
    /// The second side's.
    pub b: T,
}

/// One metric of both sides.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ratio {
    /// The metric's.
    pub name: String,
    /// Of `a` and `b`.
    pub unit: String,
    /// Which way it improves, if that is known.
    pub better: Option<Better>,
    /// The geometric mean of the first side's runs; the plain one if there is no `ratio`.
    pub a: f64,
    /// The same of the second side's.
    pub b: f64,
    /// `b / a`. There is none unless every run's figure is above zero.
    pub ratio: Option<Estimate>,
}

impl Pair {
    /// `options` has the confidence of this pair alone.
    pub(super) fn of(
        name: String,
        case: Case,
        mut sides: [Entry; 2],
        options: &Options,
    ) -> Result<Self, Error> {
        let readings = sides.each_mut().map(|side| &mut side.readings[..]);
        let mut notes = units::unify(readings, options.is_one_unit)?;
        let [a, b] = sides.each_ref().map(|side| &side.readings[..]);
        let histograms = [a, b].map(|runs| runs.iter().filter_map(|run| run.histogram.as_ref()));
        let unit = histograms[0].clone().find_map(|it| it.unit.clone());
        let [first, second] = histograms.map(Sample::new);
        // A case that one side lacks gives no figure, so nothing needs to be said of its figures.
        let is_compared = !a.is_empty() && !b.is_empty();
        if is_compared {
            notes.extend(words::unlike([a, b], [first.is_some(), second.is_some()]));
        }
        let distributions = first.zip(second).map(<[_; 2]>::from);
        let mut faults = Vec::new();
        for (letter, side) in ["A", "B"].into_iter().zip(&sides) {
            faults.extend(side.fault.iter().map(|why| format!("{letter}: {why}")));
            let own = side.readings.iter().filter(|_| is_compared);
            let own = BTreeSet::from_iter(own.flat_map(|run| &run.notes));
            notes.extend(
                own.into_iter()
                    .map(|it| format!("{letter}: {}", printable(it))),
            );
        }
        let mut pair = Self {
            name,
            unit: unit.filter(|it| !it.is_empty()),
            quantiles: (distributions.as_ref())
                .map(|[a, b]| shift::shift(a, b, &options.settings))
                .unwrap_or_default(),
            samples: distributions.as_ref().map(|[a, b]| Both {
                a: a.extent,
                b: b.extent,
            }),
            metrics: ratios(&case, [a, b], options),
            runs: Both {
                a: a.len(),
                b: b.len(),
            },
            findings: Vec::new(),
            faults,
            notes,
            skipped: sides.iter().all(|side| side.is_skipped),
            emulated: is_compared && sides.iter().any(|side| side.is_emulated),
            distributions,
            patchy: patchy(a.iter().chain(b)),
            case,
        };
        pair.findings = words::findings(&pair);
        pair.notes.extend(words::cautions(&pair));
        Ok(pair)
    }

    /// The metric that the case is judged by.
    pub fn headline(&self) -> Option<&Ratio> {
        (self.metrics.first()).filter(|it| Some(&it.name) == self.case.metric.as_ref())
    }

    /// The point of the shift function at `q`.
    pub fn quantile(&self, q: f64) -> Option<&Quantile> {
        self.quantiles.iter().find(|it| (it.q - q).abs() < 1e-12)
    }
}

fn ratios(case: &Case, sides: [&[Reading]; 2], options: &Options) -> Vec<Ratio> {
    let names = BTreeSet::from_iter(sides[0].iter().flat_map(|run| run.metrics.keys()));
    let mut shared = Vec::from_iter(names.into_iter().filter_map(|name| {
        let values = sides.map(|runs| Vec::from_iter(runs.iter().filter_map(|it| it.number(name))));
        let run = sides[1].iter().find(|run| run.number(name).is_some())?;
        (!values[0].is_empty()).then(|| (name, &run.metrics[name].unit, values))
    }));
    let is_own = |name: &String| Some(name) == case.metric.as_ref();
    shared.sort_by_key(|it| !is_own(it.0));
    // The metrics that were named beforehand share the risk of error, and the others share it again.
    let is_named = |name: &String| is_own(name) || options.gates.iter().any(|it| it.names(name));
    let named = shared.iter().filter(|it| is_named(it.0)).count();
    let others = shared.len() - named;
    let ratio = |(name, unit, [a, b]): (&String, &String, [Vec<f64>; 2])| {
        let family = if is_named(name) { named } else { others };
        let confidence = 1.0 - (1.0 - options.settings.confidence) / family as f64;
        let ratio = ratio::ratio(&a, &b, confidence);
        let mean = |runs: &[f64]| match ratio.and(ratio::mean(runs)) {
            Some(mean) if runs.iter().any(|it| *it != runs[0]) => mean.value,
            _ => runs.iter().sum::<f64>() / runs.len() as f64,
        };
        Ratio {
            name: name.clone(),
            unit: unit.clone(),
            better: case
                .better
                .filter(|_| is_own(name))
                .or(Better::of_unit(unit)),
            a: mean(&a),
            b: mean(&b),
            ratio,
        }
    };
    shared.into_iter().map(ratio).collect()
}

fn patchy<'a>(runs: impl Iterator<Item = &'a Reading>) -> BTreeSet<Option<String>> {
    let figures = runs.map(|run| {
        let names = run.metrics.keys().filter(|it| run.number(it).is_some());
        BTreeSet::from_iter(names.map(Some).chain(run.histogram.iter().map(|_| None)))
    });
    let figures = Vec::from_iter(figures);
    let all = BTreeSet::from_iter(figures.iter().flatten());
    let patchy = all
        .into_iter()
        .filter(|name| !figures.iter().all(|run| run.contains(name)));
    patchy.map(|name| name.cloned()).collect()
}
