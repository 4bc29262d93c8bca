//! The plots of cases that have samples, such as latencies.

use skvm_display::plot::Figure;

use super::Error;
use super::figures::labelled;
use crate::analysis::{Group, label};
use crate::compare::plots::{Series, latency};
use crate::reading::Histogram;
use crate::stats::shift::{Sample, Settings, shift};
use crate::store::{Hardware, Store};

/// The most variants in one plot: there are no more colours.
const MAX_VARIANTS: usize = 6;

/// The distribution of `runs`, as an `svg` element.
pub fn of_runs(
    title: &str,
    runs: &[Histogram],
    is_emulated: bool,
) -> Result<Option<String>, Error> {
    let figure = figure(labelled(title, is_emulated), &[("", None, runs)]);
    Ok(figure.map(|it| it.svg()).transpose()?)
}

/// Each variant's distribution, and its shift from the one that it is compared with, or else the first.
pub(super) fn of_group(store: &Store, group: &Group) -> Result<Option<Figure>, Error> {
    let results = Vec::from_iter(group.results.iter().filter(|it| it.has_histogram));
    let mut title = format!("{} {}", group.workload, label(&group.parameters))
        .trim_end()
        .to_owned();
    if results.len() > MAX_VARIANTS {
        title += &format!("; the first {MAX_VARIANTS} of {} variants", results.len());
    }
    let runs = results
        .iter()
        .take(MAX_VARIANTS)
        .map(|it| store.histograms(it.case));
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let sides = Vec::from_iter(
        results
            .iter()
            .zip(&runs)
            .map(|(it, runs)| (it.variant.as_str(), it.against.as_deref(), &runs[..])),
    );
    let is_emulated = results
        .iter()
        .any(|it| it.hardware == Some(Hardware::Emulated));
    Ok(figure(labelled(&title, is_emulated), &sides))
}

/// Each side has its name, and that of its base. There is none of samples in different units.
fn figure(title: String, sides: &[(&str, Option<&str>, &[Histogram])]) -> Option<Figure> {
    let mut units = sides
        .iter()
        .flat_map(|it| it.2)
        .map(|it| it.unit.as_deref());
    let unit = units.next().filter(|first| units.all(|it| it == *first))?;
    let samples = Vec::from_iter(
        sides
            .iter()
            .filter_map(|&(name, base, runs)| Some((name, base, Sample::new(runs)?))),
    );
    let (first, others) = samples.split_first()?;
    let mut settings = Settings::default();
    settings.confidence = 1.0 - (1.0 - settings.confidence) / others.len().max(1) as f64;
    let mut shifts = vec![(first.0.to_owned(), Vec::new())];
    shifts.extend(others.iter().map(|(name, base, sample)| {
        let base = samples
            .iter()
            .find(|it| Some(it.0) == *base)
            .unwrap_or(first);
        let name = match base.0 == first.0 {
            true => (*name).to_owned(),
            false => format!("{name} (shift from {})", base.0),
        };
        (name, shift(&base.2, sample, &settings))
    }));
    let series = samples
        .iter()
        .zip(&shifts)
        .map(|((.., sample), (name, shift))| Series {
            name,
            sample,
            shift,
        });
    let mut figure = latency(&title, unit.unwrap_or(""), &Vec::from_iter(series));
    if others.is_empty() {
        figure.rows.truncate(1);
    }
    Some(figure)
}
