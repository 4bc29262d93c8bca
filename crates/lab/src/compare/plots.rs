//! Plots of latencies, and of ratios.

use skvm_display::plot::{Figure, Line, Marker, Panel, Role, Scale, Shape};

use super::words::figure;
use super::{Comparison, Pair, Ratio};
use crate::stats::shift::{self, Quantile, Ranks, Sample};

/// The most bars of a histogram, and the most for each square root of its samples.
const BARS: f64 = 400.0;
const BARS_PER_ROOT: f64 = 2.0;
/// Values that span this factor are spread by their logarithms.
const WIDE: f64 = 100.0;
/// The most rows of a plot of ratios.
const MAX_RATIOS: usize = 200;

/// One distribution of a plot.
pub struct Series<'a> {
    /// For the legend.
    pub name: &'a str,
    /// Its runs.
    pub sample: &'a Sample,
    /// Its shift function against another series. The first has none.
    pub shift: &'a [Quantile],
}

/// Overlaid histograms with their maxima, the tails, and the shift functions. The first series is
/// the baseline. `unit` may be empty.
pub fn latency(title: &str, unit: &str, series: &[Series]) -> Figure {
    let unit = if unit.is_empty() {
        "no stated unit"
    } else {
        unit
    };
    let (edges, x_scale) = edges(series);
    let samples = series.iter().map(|it| it.sample.ranks().samples());
    let floor = 0.2 / samples.fold(1.0, f64::max);
    let panel = |title: &str, points: &dyn Fn(&Ranks) -> Vec<(f64, f64)>| Panel {
        title: title.to_owned(),
        x_label: format!("Value ({unit})"),
        x_scale,
        y_scale: Scale::Log,
        lines: lines(series, Shape::Steps, |it| points(it.sample.ranks())),
        markers: series.iter().zip(roles()).map(maximum).collect(),
        ..Panel::default()
    };
    let distributions = vec![
        panel("Histogram: the share of samples in each bar", &|it| {
            bars(it, &edges, floor)
        }),
        panel("Tail: the share of samples at or above a value", &|it| {
            tail(it, &edges)
        }),
    ];
    let shifts = vec![
        shifts(format!("Shift at the deciles ({unit})"), series, |q| {
            q <= 0.9
        }),
        shifts(format!("Shift in the tail ({unit})"), series, |q| q >= 0.9),
    ];
    Figure {
        title: title.to_owned(),
        rows: vec![(340, distributions), (280, shifts)],
    }
}

fn roles() -> impl Iterator<Item = Role> {
    // The darker blue comes first, for the usual comparison of two.
    std::iter::once(Role::Baseline).chain((4..).map(Role::Other))
}

fn lines(
    series: &[Series],
    shape: Shape,
    points: impl Fn(&Series) -> Vec<(f64, f64)>,
) -> Vec<Line> {
    let line = |(series, role): (&Series, Role)| Line {
        name: match series.sample.extent.overflows {
            0 | 1 => series.name.to_owned(),
            count => format!("{} ({count} overflows, drawn at its limit)", series.name),
        },
        role,
        points: points(series),
        shape,
        ..Line::default()
    };
    series.iter().zip(roles()).map(line).collect()
}

fn maximum((series, role): (&Series, Role)) -> Marker {
    let x = series.sample.extent.max;
    let label = format!("max {}", figure(x));
    Marker { x, label, role }
}

/// Where the bars begin, and where the last ends. Each is a whole number of the tools' bins wide.
fn edges(series: &[Series]) -> (Vec<f64>, Scale) {
    let all = Ranks::new(series.iter().flat_map(|it| it.sample.ranks().bins()));
    let values = Vec::from_iter(all.bins().map(|bin| bin.0));
    let (Some(&least), Some(&most)) = (values.first(), values.last()) else {
        return (Vec::new(), Scale::Fitted);
    };
    let gaps = values.windows(2).map(|pair| pair[1] - pair[0]);
    let bin = gaps.reduce(f64::min).unwrap_or(1.0);
    let bars = (BARS_PER_ROOT * all.samples().sqrt()).min(BARS);
    // Zero has no place on a logarithmic axis, so it joins the first bar.
    let first = values.iter().copied().find(|it| *it > 0.0).unwrap_or(most);
    let is_wide = least >= 0.0 && most > WIDE * first;
    let mut edges = vec![if is_wide { first } else { least }];
    while let Some(&edge) = edges.last().filter(|it| **it <= most) {
        let width = match is_wide {
            true => edge * ((most / first).powf(3.0 / bars) - 1.0),
            false => (most - least) / bars,
        };
        let width = if width < 1e6 * bin {
            (width / bin).ceil().max(1.0) * bin
        } else {
            width
        };
        edges.push((edge + width).max(edge.next_up()));
    }
    (edges, if is_wide { Scale::Log } else { Scale::Fitted })
}

/// The share of samples from each edge on.
fn beyond(ranks: &Ranks, edges: &[f64]) -> Vec<f64> {
    let below = |at: usize| match at {
        0 => 0.0,
        // An edge is a sum of widths, which may have rounded to just above a bin.
        _ => ranks.at_most(edges[at] - 1e-6 * (edges[at] - edges[at - 1])),
    };
    let all = ranks.samples();
    (0..edges.len()).map(|at| (all - below(at)) / all).collect()
}

/// From the first bar to the last. An empty one is drawn at `floor`, since zero has no logarithm.
fn bars(ranks: &Ranks, edges: &[f64], floor: f64) -> Vec<(f64, f64)> {
    let beyond = beyond(ranks, edges);
    let filled = (1..edges.len()).filter(|&at| beyond[at] < 1.0 && beyond[at - 1] > 0.0);
    let bars = filled.flat_map(|at| {
        let share = (beyond[at - 1] - beyond[at]).max(floor);
        let rise = (beyond[at - 1] == 1.0).then_some((edges[at - 1], floor));
        let fall = (beyond[at] == 0.0).then_some((edges[at], floor));
        [rise, Some((edges[at - 1], share)), fall]
    });
    bars.flatten().collect()
}

fn tail(ranks: &Ranks, edges: &[f64]) -> Vec<(f64, f64)> {
    let shares = edges.iter().copied().zip(beyond(ranks, edges));
    shares.filter(|it| it.1 > 0.0).collect()
}

fn shifts(title: String, series: &[Series], is_shown: fn(f64) -> bool) -> Panel {
    let of_one = series.iter().map(|it| it.shift).find(|it| !it.is_empty());
    let shown = Vec::from_iter(
        of_one
            .into_iter()
            .flatten()
            .map(|it| it.q)
            .filter(|it| is_shown(*it)),
    );
    let mut lines = lines(series, Shape::Dotted, |_| Vec::new());
    for (at, (line, one)) in lines.iter_mut().zip(series).enumerate() {
        // Side by side, so that their intervals do not cover each other.
        let offset = 0.4 * (at as f64 / series.len() as f64 - 0.5);
        for (place, point) in one.shift.iter().filter(|it| is_shown(it.q)).enumerate() {
            let x = place as f64 + offset;
            line.points.extend(point.diff.map(|diff| (x, diff)));
            (line.intervals).extend(point.low.zip(point.high).map(|(low, high)| (x, low, high)));
        }
    }
    Panel {
        title,
        x_label: "Quantile. Bars are intervals; what has too few samples is left out".to_owned(),
        x_ticks: (0..)
            .map(f64::from)
            .zip(shown.into_iter().map(shift::name))
            .collect(),
        x_scale: Scale::Fitted,
        y_scale: Scale::FromZero,
        level: Some(0.0),
        lines,
        ..Panel::default()
    }
}

impl Pair {
    /// The plots of its samples, if it has any. `names` are those of the two sides.
    pub fn figure(&self, names: [&str; 2]) -> Option<Figure> {
        let [a, b] = self.distributions.as_ref()?;
        let names = [format!("A: {}", names[0]), format!("B: {}", names[1])];
        let series = [(&names[0], a, &[][..]), (&names[1], b, &self.quantiles[..])];
        let series = series.map(|(name, sample, shift)| Series {
            name,
            sample,
            shift,
        });
        let caution = if self.emulated {
            " (emulated: says nothing about hardware)"
        } else {
            ""
        };
        let title = format!("{}: B against A{caution}", self.name);
        Some(latency(
            &title,
            self.unit.as_deref().unwrap_or_default(),
            &series,
        ))
    }
}

impl Comparison {
    /// The samples of a single case. Otherwise, the ratio of each case or metric.
    pub fn figure(&self) -> Figure {
        let rows: Vec<(&str, &Ratio)> = match &self.cases[..] {
            [pair] => match pair.figure([&self.a, &self.b]) {
                Some(figure) => return figure,
                None => pair.metrics.iter().map(|it| (&*it.name, it)).collect(),
            },
            pairs => pairs
                .iter()
                .filter_map(|it| Some((&*it.name, it.headline()?)))
                .collect(),
        };
        let ratios = rows
            .into_iter()
            .filter_map(|(name, it)| Some((name, it.ratio?)));
        let mut panel = Panel {
            title: "B over A, with intervals".to_owned(),
            x_scale: Scale::Fitted,
            y_scale: Scale::Log,
            is_sideways: true,
            level: Some(1.0),
            ..Panel::default()
        };
        let mut line = Line {
            role: Role::Other(4),
            shape: Shape::Points,
            ..Line::default()
        };
        let mut height = 120;
        for (x, (name, ratio)) in (0..).map(f64::from).zip(ratios).take(MAX_RATIOS) {
            panel.x_ticks.push((x, name.to_owned()));
            line.points.push((x, ratio.value));
            (line.intervals).extend(ratio.low.zip(ratio.high).map(|(low, high)| (x, low, high)));
            height += 24;
        }
        panel.lines.push(line);
        let is_emulated = self.cases.iter().any(|pair| pair.emulated);
        let caution = if is_emulated {
            "Emulated, so not about hardware. "
        } else {
            ""
        };
        Figure {
            title: format!("{caution}A: {}; B: {}", self.a, self.b),
            rows: vec![(height, vec![panel])],
        }
    }
}
