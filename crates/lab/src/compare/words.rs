//! A comparison in sentences.

use skvm_display::number::{quantity, rounded};
use skvm_display::text::printable;

use super::{Both, Pair, Ratio};
use crate::reading::{Better, Reading};
use crate::stats::shift::{self, Extent, Limit, Quantile};

/// From here on, a time is easier to read in a larger unit.
const LONG: f64 = 1e5;

/// A figure with three digits, and no zeros after the point that add nothing.
pub fn figure(value: f64) -> String {
    let digits = rounded(value);
    match digits.contains('.') && !digits.contains('e') {
        true => digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned(),
        false => digits,
    }
}

/// The same, always with a sign unless it is zero.
pub fn signed(value: f64) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, figure(value))
}

/// A share as a change: `+12.5%`.
pub fn percent(share: f64) -> String {
    // Only what fell to nothing fell by 100%.
    let least = if share > -1.0 { -99.9 } else { f64::MIN };
    format!("{}%", signed(((share * 1e3).round() / 10.0).max(least)))
}

/// A point's difference, or an end of its interval, without digits far below its values' own.
pub fn shifted(point: &Quantile, diff: f64) -> String {
    let size = point.a.or(point.b).map_or(0.0, f64::abs);
    let step = 10f64.powf(size.log10().floor() - 4.0);
    signed(if step > 0.0 {
        (diff / step).round() * step
    } else {
        diff
    })
}

/// Whether an importer works this metric out from the samples.
pub fn is_of_samples(metric: &str) -> bool {
    let last = metric
        .strip_prefix("latency_")
        .or(metric.strip_prefix("value_"))
        .or(metric.strip_prefix("time_"));
    let is_quantile = |it: &str| {
        it.strip_prefix('p')
            .is_some_and(|it| it.parse::<f64>().is_ok())
    };
    last.is_some_and(|it| it == "max" || is_quantile(it))
}

pub fn limit(point: &Quantile) -> String {
    match point.limit {
        Some(Limit::TooFewSamples) => format!("too few samples (needs {})", point.samples_needed),
        Some(Limit::AmongOverflows) => "among the overflows".to_owned(),
        None => String::new(),
    }
}

pub fn of_quantile(point: &Quantile) -> String {
    let verdict = match point.low.zip(point.high) {
        None => return limit(point),
        Some((low, _)) if low > 0.0 => "higher",
        Some((_, high)) if high < 0.0 => "lower",
        Some((0.0, 0.0)) => "equal",
        Some(_) => "no clear difference",
    };
    match point.limit {
        Some(_) => format!("{}; {verdict}", limit(point)),
        None => verdict.to_owned(),
    }
}

pub fn of_ratio(metric: &Ratio) -> &'static str {
    match (metric.ratio.filter(|it| it.low.is_some()), metric.better) {
        _ if metric.a == metric.b => "equal",
        (None, _) => "no interval",
        (Some(ratio), _) if !ratio.excludes(1.0) => "no clear difference",
        (_, None) if metric.b > metric.a => "higher",
        (_, None) => "lower",
        (_, Some(better)) if (better == Better::Higher) == (metric.b > metric.a) => "better",
        _ => "worse",
    }
}

pub fn findings(pair: &Pair) -> Vec<String> {
    let mut findings = Vec::new();
    if let Some(samples) = pair.samples {
        let unit = pair.unit.as_deref().map_or(String::new(), printable);
        let amount = |value: f64| match value >= LONG && ["ns", "us"].contains(&&*unit) {
            true => quantity(value, &unit),
            false => format!("{} {unit}", figure(value)).trim_end().to_owned(),
        };
        findings.extend(pair.quantile(0.5).map(|it| medians(it, amount)));
        findings.push(maxima(samples, amount));
        findings.extend(shape(&pair.quantiles, samples));
    }
    let is_told = |it: &Ratio| pair.samples.is_some() && is_of_samples(&it.name);
    if let Some(metric) = pair.headline().filter(|it| !is_told(it)) {
        let name = printable(&metric.name);
        let change = metric.ratio.map_or("changed".to_owned(), |ratio| {
            format!("changed by {}", percent(ratio.value - 1.0))
        });
        findings.push(match of_ratio(metric) {
            "equal" => format!("{name} is equal on both sides."),
            "no interval" => format!("{name} {change}; whether by chance cannot be told."),
            "no clear difference" => format!("There is no clear difference in {name}."),
            verdict => format!("{name} {change}: B is {verdict}."),
        });
    }
    findings
}

fn medians(point: &Quantile, amount: impl Fn(f64) -> String) -> String {
    let Some((a, b)) = point.a.zip(point.b) else {
        return format!("The medians cannot be compared: {}.", limit(point));
    };
    let both = format!("{} in A and {} in B", amount(a), amount(b));
    match point.low {
        _ if a == b => format!("The medians are equal: {}.", amount(a)),
        _ if point.is_clear() => format!("The medians differ: {both}{}.", change(a, b)),
        Some(_) => format!("The medians show no clear difference: {both}."),
        None => format!("The medians are {both}, from too few samples to tell them apart."),
    }
}

fn maxima(samples: Both<Extent>, amount: impl Fn(f64) -> String) -> String {
    let (a, b) = (samples.a.max, samples.b.max);
    match a == b {
        true => format!("The maxima are equal: {}.", amount(a)),
        false => format!(
            "The maxima are not equal: {} in A and {} in B{}.",
            amount(a),
            amount(b),
            change(a, b)
        ),
    }
}

fn change(a: f64, b: f64) -> String {
    match a > 0.0 {
        true => format!(" ({})", percent(b / a - 1.0)),
        false => String::new(),
    }
}

/// Where B differs, and whether the shift grows with the latency.
fn shape(points: &[Quantile], samples: Both<Extent>) -> Option<String> {
    let judged = Vec::from_iter(
        points
            .iter()
            .filter_map(|it| Some((it.q, it.low?, it.high?))),
    );
    let (first, last) = (judged.first()?, judged.last()?);
    let clause = |word: &str, holds: fn(f64, f64) -> bool| {
        let found = judged.iter().filter(|it| holds(it.1, it.2));
        let names = Vec::from_iter(found.map(|it| shift::name(it.0)));
        match names.len() {
            0 => None,
            count if count == judged.len() && count > 2 => {
                Some(format!("{word} from {} to {}", names[0], names[count - 1]))
            }
            _ => Some(format!("{word} at {}", names.join(", "))),
        }
    };
    let clauses = [
        clause("higher", |low, _| low > 0.0),
        clause("lower", |_, high| high < 0.0),
    ];
    let clauses = Vec::from_iter(clauses.into_iter().flatten());
    let grows =
        judged.iter().all(|it| it.2 >= 0.0) && last.1 > first.2 && samples.b.max >= samples.a.max;
    Some(match (clauses.is_empty(), grows) {
        (true, _) => "There is no clear difference at any quantile.".to_owned(),
        (_, true) => format!(
            "B is {}. The shift grows towards the tail.",
            clauses.join("; and ")
        ),
        _ => format!("B is {}.", clauses.join("; and ")),
    })
}

/// Where two sides that have runs were not measured alike.
pub fn unlike(sides: [&[Reading]; 2], has_samples: [bool; 2]) -> Vec<String> {
    let [a, b] = sides.map(|runs| printable(&runs[0].tool));
    let tools = (a != b)
        .then(|| format!("A is from {a} and B from {b}, which may not measure the same thing."));
    let is_summary = |at: usize| {
        let is_latency = sides[at][0].headline.as_deref() == Some("latency_max");
        !has_samples[at] && (is_latency || has_samples[1 - at])
    };
    let summaries = (0..2).zip(["A", "B"]).filter(|it| is_summary(it.0));
    let summaries = summaries.map(|(_, side)| format!("{side} has no histogram, so quantiles cannot be compared; cyclictest writes one with -h."));
    tools.into_iter().chain(summaries).collect()
}

/// What limits the trust in a pair's figures.
pub fn cautions(pair: &Pair) -> Vec<String> {
    let mut cautions = Vec::new();
    if pair.emulated {
        cautions.push("An emulated guest took part: these figures say nothing about hardware.");
    }
    match pair.samples.map(|it| (it.a, it.b)) {
        Some((a, b)) => {
            cautions.extend(match (a.runs, b.runs) {
                (1, 1) => Some(
                    "With one run a side, samples are taken as independent. If neighbours are \
                     alike, or runs differ, the intervals are too narrow; repeat the runs.",
                ),
                (1, _) | (_, 1) => Some("The single run is taken to vary as the other side's do."),
                _ => None,
            });
            if a.samples.max(b.samples) / 2 > a.samples.min(b.samples) {
                cautions
                    .push("One side has over twice the samples, which tends to raise its maximum.");
            }
        }
        None if pair.runs.a.min(pair.runs.b) == 1 => {
            cautions.push("An interval needs two runs a side; name a folder that holds several.");
        }
        None => {}
    }
    cautions.into_iter().map(str::to_owned).collect()
}
