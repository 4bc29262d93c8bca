//! Two files, runs, cases or campaigns, compared.

mod gate;
mod page;
mod pair;
pub mod plots;
mod side;
mod tables;
mod units;
mod words;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

pub use self::gate::{Gate, Ruling};
pub use self::pair::{Both, Pair, Ratio};
use self::side::Entry;
pub use self::side::Side;
pub use self::tables::Rows;
use crate::stats::shift::{Quantile, Settings};
use crate::store::{self, Case};

/// The version of the JSON.
const SCHEMA: u32 = 1;

/// Why two sides cannot be compared.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file, and what is wrong with it.
    #[error("{0}: {1}")]
    File(String, String),
    /// The database failed, or lacks what was named.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// A campaign, the variant that it lacks, and those that it has.
    #[error("{0} has no variant `{1}`; choose one of: {2}")]
    Variant(String, String, String),
    /// What each side holds.
    #[error("the two sides have nothing in common: {0}, and {1}; compare results of one kind")]
    Unlike(String, String),
    /// The unit that only some runs state.
    #[error("some figures are in {0}, and others state no unit; give theirs with --unit")]
    NoUnit(String),
    /// The factor between two sides that state no unit.
    #[error(
        "neither side states a unit, and one is {0} times the other; give both units, \
         as in --unit ns,us, or pass --unit same"
    )]
    Apart(String),
    /// Two units measure different things.
    #[error("{side} has its {figure} in {}, which cannot be converted to {}; compare results of one kind", units[0], units[1])]
    Units {
        /// The metric.
        figure: String,
        /// `A` or `B`.
        side: &'static str,
        /// That side's, and the one before.
        units: [String; 2],
    },
    /// A gate's figure, and those that there are.
    #[error("--fail-on names {0}, which no case has; they have {1}")]
    NoFigure(String, String),
    /// A gate's figure, which improves in no known direction.
    #[error(
        "whether a higher {0} is better is not known; write +5% to fail on a rise, or -5% on a fall"
    )]
    Direction(String),
}

/// How to compare.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The quantiles, the confidence and the seed.
    pub settings: Settings,
    /// What counts as a regression.
    pub gates: Vec<Gate>,
    /// Whether sides that state no unit have the same, however far apart they are.
    pub is_one_unit: bool,
}

/// B against A. `Display` gives its form for the terminal.
#[derive(Serialize)]
pub struct Comparison {
    schema: u32,
    /// The first side's name.
    pub a: String,
    /// The second side's.
    pub b: String,
    /// The chance that the intervals of one kind all hold, over all cases.
    pub confidence: f64,
    /// The bootstrap's.
    pub seed: u64,
    /// The unit of `quantiles`, if one is known.
    pub unit: Option<String>,
    /// Those of the only case; empty if there are several.
    pub quantiles: Vec<Quantile>,
    /// Each case of either side.
    pub cases: Vec<Pair>,
    /// There is none without a gate.
    pub gate: Option<Ruling>,
    /// The parameters that all of several cases have alike, which their names leave out.
    #[serde(skip)]
    common: BTreeMap<String, String>,
}

impl Comparison {
    /// Matches the sides' cases by workload, parameters and variant, and compares each pair.
    pub fn of(a: Side, b: Side, options: &Options) -> Result<Self, Error> {
        let unlike = Error::Unlike(a.contents(), b.contents());
        let names = (a.name.clone(), b.name.clone());
        let matches = matched(a, b);
        let shared = matches.iter().filter(|it| it.1.iter().all(Option::is_some));
        let measured = shared
            .clone()
            .filter(|it| it.1.iter().flatten().all(|it| !it.readings.is_empty()));
        let (shared, measured) = (shared.count(), measured.count());
        let mut each = options.clone();
        let settings = &mut each.settings;
        settings.confidence = 1.0 - (1.0 - settings.confidence) / measured.max(1) as f64;
        settings
            .quantiles
            .extend(options.gates.iter().filter_map(Gate::quantile));
        settings.quantiles.sort_by(f64::total_cmp);
        settings.quantiles.dedup();
        let missing = || Entry {
            fault: Some("it has no such case".to_owned()),
            ..Entry::default()
        };
        let common = common(&matches);
        let cases = (matches.into_iter())
            .map(|(case, sides)| {
                let mut own = case.clone();
                own.parameters.retain(|name, _| !common.contains_key(name));
                Pair::of(
                    side::label(&own),
                    case,
                    sides.map(|it| it.unwrap_or_else(missing)),
                    &each,
                )
            })
            .collect::<Result<Vec<_>, _>>()?;
        let only = cases.first().filter(|_| cases.len() == 1);
        let has_nothing = |pair: &Pair| {
            let has_figure = pair.metrics.iter().any(|it| it.unit != "count");
            pair.faults.is_empty()
                && pair.samples.is_none()
                && pair.headline().is_none()
                && !has_figure
        };
        if shared == 0 || only.is_some_and(has_nothing) {
            return Err(unlike);
        }
        let gate = (!options.gates.is_empty()).then(|| gate::rule(&options.gates, &cases));
        Ok(Self {
            schema: SCHEMA,
            a: names.0,
            b: names.1,
            confidence: options.settings.confidence,
            seed: options.settings.seed,
            unit: only.and_then(|pair| pair.unit.clone()),
            quantiles: only.map(|pair| pair.quantiles.clone()).unwrap_or_default(),
            gate: gate.transpose()?,
            cases,
            common,
        })
    }
}

fn common<T>(matches: &[(Case, T)]) -> BTreeMap<String, String> {
    let [first, _, ..] = matches else {
        return BTreeMap::new();
    };
    let mut common = first.0.parameters.clone();
    common.retain(|name, value| {
        matches
            .iter()
            .all(|it| it.0.parameters.get(name) == Some(value))
    });
    common
}

/// Two single cases match whatever they are, and so do two single variants.
fn matched(a: Side, b: Side) -> Vec<(Case, [Option<Entry>; 2])> {
    let is_single = a.entries.len() == 1 && b.entries.len() == 1;
    let is_by_variant = !(a.has_one_variant() && b.has_one_variant());
    let mut matches: Vec<(Case, [Option<Entry>; 2])> = Vec::new();
    let mut places = HashMap::new();
    for (side, entries) in [a.entries, b.entries].into_iter().enumerate() {
        for entry in entries {
            let mut case = entry.case.clone();
            if !is_by_variant {
                case.variant.clear();
            }
            let key = (!is_single).then(|| {
                (
                    case.workload.clone(),
                    case.parameters.clone(),
                    case.variant.clone(),
                )
            });
            let place = *places.entry(key).or_insert(matches.len());
            if place == matches.len() {
                matches.push((case, [None, None]));
            } else if (&case.workload, &case.parameters)
                != (&matches[place].0.workload, &matches[place].0.parameters)
            {
                let known = &mut matches[place].0;
                known
                    .parameters
                    .retain(|key, value| case.parameters.get(key) == Some(value));
                if known.workload != case.workload {
                    known.workload = format!("{} and {}", known.workload, case.workload);
                }
            }
            matches[place].1[side] = Some(entry);
        }
    }
    matches
}
