//! The plots of an analysis: each variant against the baseline, and scaling with cores.

use std::collections::HashSet;

use skvm_display::plot::{Figure, Line, Panel, Role, Scale, Shape};

use super::sheet::{measure, varying, workloads};
use super::words::bases;
use crate::analysis::{Analysis, Curve, Group, Outcome, label};
use crate::stats::ratio::Estimate;
use crate::store::Hardware;

/// The most groups, and the most settings that were scaled, in a workload's plot.
const MAX_GROUPS: usize = 100;
const MAX_SETTINGS: usize = 20;
/// The most variants in one plot, and the most workloads in one picture.
const MAX_VARIANTS: usize = 8;
const MAX_WORKLOADS: usize = 16;

type Rows = Vec<(u32, Vec<Panel>)>;

/// All workloads in one picture, if any has a figure.
pub(super) fn whole(analysis: &Analysis) -> Option<Figure> {
    let all = workloads(&analysis.groups).count();
    let shown = workloads(&analysis.groups).take(MAX_WORKLOADS);
    let title = format!(
        "{}{}",
        analysis.campaign.name,
        cut(all, MAX_WORKLOADS, "workloads")
    );
    figure(
        title,
        &analysis.groups,
        shown.flat_map(|it| rows(analysis, it)).collect(),
    )
}

/// The plot of `groups`, which are of one workload.
pub(super) fn of_workload(analysis: &Analysis, groups: &[Group]) -> Option<Figure> {
    figure(
        analysis.campaign.name.clone(),
        groups,
        rows(analysis, groups),
    )
}

fn figure(title: String, groups: &[Group], rows: Rows) -> Option<Figure> {
    let has = |hardware| {
        groups
            .iter()
            .flat_map(|it| &it.results)
            .any(|it| it.hardware == Some(hardware))
    };
    let title = match (has(Hardware::Emulated), has(Hardware::Real)) {
        (true, true) => format!("{title} (partly emulated: that part says nothing about hardware)"),
        (is_emulated, _) => labelled(&title, is_emulated),
    };
    (!rows.is_empty()).then_some(Figure { title, rows })
}

/// A picture travels without its page, so its title carries the label.
pub(super) fn labelled(title: &str, is_emulated: bool) -> String {
    match is_emulated {
        true => format!("{title} (emulated: says nothing about hardware)"),
        false => title.to_owned(),
    }
}

fn cut(all: usize, most: usize, what: &str) -> String {
    match all > most {
        true => format!("; the first {most} of {all} {what}"),
        false => String::new(),
    }
}

fn rows(analysis: &Analysis, groups: &[Group]) -> Rows {
    let palette = Palette::of(analysis);
    let mut rows = Vec::from_iter(comparison(&palette, groups));
    rows.extend(scaling(analysis, &palette, groups));
    rows
}

/// A campaign's variants, so that each has one colour in all its plots.
struct Palette<'a> {
    baseline: &'a str,
    variants: Vec<&'a str>,
}

impl<'a> Palette<'a> {
    fn of(analysis: &'a Analysis) -> Self {
        let mut seen = HashSet::new();
        let all = analysis
            .groups
            .iter()
            .flat_map(|it| &it.results)
            .map(|it| it.variant.as_str());
        let (baseline, variants) = (
            &analysis.campaign.outline.baseline,
            all.filter(|it| seen.insert(*it)),
        );
        Self {
            baseline,
            variants: variants.collect(),
        }
    }

    fn line(
        &self,
        variant: &str,
        shape: Shape,
        points: impl Iterator<Item = (f64, Estimate)>,
    ) -> Line {
        let mut others = self.variants.iter().filter(|it| **it != self.baseline);
        // The darkest colour comes first, since most plans have only one other variant.
        let role = others
            .position(|it| *it == variant)
            .map_or(Role::Baseline, |at| Role::Other(at + 4));
        let mut line = Line {
            name: variant.to_owned(),
            role,
            shape,
            ..Line::default()
        };
        for (x, estimate) in points {
            line.points.push((x, estimate.value));
            line.intervals.extend(
                estimate
                    .low
                    .zip(estimate.high)
                    .map(|(low, high)| (x, low, high)),
            );
        }
        line
    }
}

/// A row for each group, with its ratios; or with its means, if the workload has no ratio.
fn comparison(palette: &Palette, all: &[Group]) -> Option<(u32, Vec<Panel>)> {
    let has_ratios = all
        .iter()
        .flat_map(|it| &it.results)
        .any(|it| it.comparison.is_some());
    let pick = |it: &Outcome| {
        if has_ratios {
            Some(it.comparison?.ratio)
        } else {
            it.mean
        }
    };
    let first = all
        .iter()
        .find(|it| it.results.iter().any(|it| pick(it).is_some()))?;
    let is_drawn = |it: &&Group| {
        (has_ratios || it.unit == first.unit) && it.results.iter().any(|it| pick(it).is_some())
    };
    let mut groups = Vec::from_iter(all.iter().filter(is_drawn));
    let mut title = format!("{}: {}", first.workload, measure(first));
    title += &cut(groups.len(), MAX_GROUPS, "rows");
    groups.truncate(MAX_GROUPS);
    let places = || (0u32..).map(f64::from).zip(&groups);
    let point =
        |group: &Group, variant: &str| pick(group.results.iter().find(|it| it.variant == variant)?);
    let mut variants = palette.variants.clone();
    variants.retain(|variant| groups.iter().any(|it| point(it, variant).is_some()));
    title += &cut(variants.len(), MAX_VARIANTS, "variants");
    variants.truncate(MAX_VARIANTS);
    let count = variants.len() as f64;
    let lines = (0u32..).zip(&variants).map(|(rank, variant)| {
        let aside = 0.7 * (f64::from(rank) - (count - 1.0) / 2.0) / count;
        let points = places().filter_map(|(x, group)| Some((x + aside, point(group, variant)?)));
        palette.line(variant, Shape::Points, points)
    });
    let names = varying(all);
    let name = |group: &Group| {
        label(
            names
                .iter()
                .filter_map(|it| group.parameters.get_key_value(*it)),
        )
    };
    let panel = Panel {
        title,
        x_label: match has_ratios {
            true => format!("times that of {}", bases(all)),
            false => first.unit.clone().unwrap_or_default(),
        },
        x_ticks: places().map(|(x, group)| (x, name(group))).collect(),
        x_scale: Scale::Fitted,
        y_scale: if has_ratios {
            Scale::Log
        } else {
            Scale::FromZero
        },
        is_sideways: true,
        level: has_ratios.then_some(1.0),
        lines: lines.collect(),
        ..Panel::default()
    };
    let height = 96 + groups.len() * (10 + 11 * variants.len());
    Some((height.try_into().ok()?, vec![panel]))
}

/// A panel for each setting of the other parameters, with a curve for each variant.
fn scaling(analysis: &Analysis, palette: &Palette, groups: &[Group]) -> Rows {
    let cases = HashSet::<_>::from_iter(groups.iter().flat_map(|it| &it.results).map(|it| it.case));
    let (mut settings, mut more) = (Vec::<Vec<&Curve>>::new(), HashSet::new());
    for curve in analysis
        .scaling
        .iter()
        .filter(|it| it.points.iter().any(|it| cases.contains(&it.case)))
    {
        match settings
            .iter()
            .position(|it| it[0].parameters == curve.parameters)
        {
            Some(at) => settings[at].push(curve),
            None if settings.len() < MAX_SETTINGS => settings.push(vec![curve]),
            None => _ = more.insert(&curve.parameters),
        }
    }
    let names = varying(groups);
    let described = groups
        .iter()
        .find(|it| it.unit.is_some())
        .unwrap_or(&groups[0]);
    let measure = format!(
        "{} in {}",
        described.metric.as_deref().unwrap_or(""),
        described.unit.as_deref().unwrap_or("")
    );
    let scale = analysis.campaign.outline.scale.as_deref().unwrap_or("");
    let left_out = cut(settings.len() + more.len(), MAX_SETTINGS, "settings");
    let panel = |curves: &Vec<&Curve>| {
        let lines = curves.iter().take(MAX_VARIANTS).map(|curve| {
            palette.line(
                &curve.variant,
                Shape::Dotted,
                curve.points.iter().map(|it| (it.cores, it.mean)),
            )
        });
        let mut cores = Vec::from_iter(curves.iter().flat_map(|it| &it.points).map(|it| it.cores));
        cores.sort_by(f64::total_cmp);
        cores.dedup();
        let setting = label(
            curves[0]
                .parameters
                .iter()
                .filter(|it| names.contains(&it.0)),
        );
        Panel {
            title: if setting.is_empty() {
                curves[0].workload.clone()
            } else {
                setting
            },
            x_label: format!("{measure}, by {scale}{left_out}"),
            x_ticks: cores
                .iter()
                .filter(|_| cores.len() <= 12)
                .map(|it| (*it, it.to_string()))
                .collect(),
            x_scale: Scale::Fitted,
            lines: lines.collect(),
            ..Panel::default()
        }
    };
    let row = |settings: &[Vec<&Curve>]| {
        let mut panels = Vec::from_iter(settings.iter().map(panel));
        panels.resize_with(2, Panel::default);
        (250, panels)
    };
    settings.chunks(2).map(row).collect()
}
