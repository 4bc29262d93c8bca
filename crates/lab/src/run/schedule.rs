//! Which case runs next, and when a case has had runs enough. No clock, no system call.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::plan::Settings;
use crate::stats::ratio;

/// A case that is still to be measured.
pub struct Waiting<S> {
    /// Its place in the plan.
    pub case: usize,
    /// The cases of one point are compared with each other.
    pub point: usize,
    /// How many runs it has.
    pub runs: usize,
    /// What takes long to change, such as the guests that are booted.
    pub setting: S,
}

/// One more run for each case that is not ahead of its point, in random order.
///
/// A point's variants run back to back, so a drift of the machine touches them alike. Only where
/// that would take a boot each time do all the cases of one setting run together.
pub fn round<S: Ord>(waiting: &[Waiting<S>], dice: &mut Rng) -> Vec<usize> {
    let (mut points, mut settings) = (BTreeMap::new(), BTreeMap::new());
    for case in waiting {
        let point = points
            .entry(case.point)
            .or_insert_with(|| (dice.u64(..), case.runs));
        point.1 = point.1.min(case.runs);
        settings
            .entry(&case.setting)
            .or_insert_with(|| dice.u64(..));
    }
    let behind = waiting
        .iter()
        .filter(|case| case.runs == points[&case.point].1);
    let mut order: Vec<_> = behind
        .map(|it| {
            (
                settings[&it.setting],
                points[&it.point].0,
                dice.u64(..),
                it.case,
            )
        })
        .collect();
    order.sort_unstable();
    order.into_iter().map(|it| it.3).collect()
}

/// How many runs each of a point's cases will have had at the end, as far as their values show.
/// All get the same number, so that they stay interleaved.
pub fn repeats(point: &[&[f64]], settings: &Settings) -> usize {
    let (least, most) = (settings.min_repeats as usize, settings.max_repeats as usize);
    let wanted = |values: &&[f64]| {
        let precision = match ratio::mean(values).and_then(|mean| mean.precision()) {
            _ if values.len() < least || values.iter().all(|it| *it == values[0]) => {
                return least.max(values.len());
            }
            Some(precision) => 100.0 * precision,
            None => f64::INFINITY,
        };
        // An interval narrows with the root of the number of runs.
        let needed = values.len() as f64 * (precision / settings.precision_percent).powi(2);
        (values.len()..most)
            .find(|&runs| runs as f64 >= needed)
            .unwrap_or(most)
    };
    point.iter().map(wanted).max().unwrap_or(0).min(most)
}
