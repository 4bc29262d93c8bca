//! `--fail-on`: how much worse the second side may be.

use std::str::FromStr;

use serde::Serialize;
use skvm_display::text::{printable, some_of};

use super::{Error, Pair, words};
use crate::reading::Better;
use crate::stats::shift;

/// A threshold on one figure, as in `5%`, `p99.9=10%`, `max=20%` or `errors=+0%`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    figure: Figure,
    percent: f64,
    /// Given by a sign; otherwise the figure's own.
    better: Option<Better>,
}

#[derive(Clone, Debug, PartialEq)]
enum Figure {
    /// Whichever each case is judged by.
    Own,
    Metric(String),
    Quantile(f64),
    Max,
}

/// What the gates made of a comparison.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ruling {
    /// Whether there is no failure.
    pub passed: bool,
    /// Each regression, and each run that failed or is missing.
    pub failures: Vec<String>,
    /// Changes beyond a threshold that passed only because they are not clear.
    pub doubts: Vec<String>,
}

/// A figure's change, in its own unit.
struct Change {
    base: Option<f64>,
    diff: Option<f64>,
    interval: Option<(f64, f64)>,
    better: Option<Better>,
}

impl FromStr for Gate {
    type Err = String;

    fn from_str(words: &str) -> Result<Self, String> {
        let (name, threshold) = words.rsplit_once(['=', ':']).unwrap_or(("", words));
        let threshold = threshold.trim().trim_end_matches('%').trim();
        let percent = (threshold.replace(',', ".").parse::<f64>().ok())
            .filter(|it| it.is_finite())
            .ok_or("give a threshold in percent, as in 5%, p99.9=10%, max=20% or read_iops=5%")?;
        let name = name.trim();
        let figure = match name.to_lowercase().as_str() {
            "" => Figure::Own,
            "max" | "maximum" => Figure::Max,
            "median" => Figure::Quantile(0.5),
            other => match other
                .strip_prefix('p')
                .and_then(|it| format!("{it}e-2").parse().ok())
            {
                Some(q @ 1e-9..=0.999_999_999) => Figure::Quantile(q),
                Some(_) => return Err("a quantile lies between p0 and p100; or use max".into()),
                None => Figure::Metric(name.to_owned()),
            },
        };
        let better = match threshold.chars().next() {
            Some('+') => Some(Better::Lower),
            Some('-') => Some(Better::Higher),
            _ => None,
        };
        Ok(Self {
            figure,
            percent: percent.abs(),
            better,
        })
    }
}

impl Gate {
    pub(super) fn names(&self, metric: &str) -> bool {
        matches!(&self.figure, Figure::Metric(name) if name == metric)
    }

    pub(super) fn quantile(&self) -> Option<f64> {
        match self.figure {
            Figure::Quantile(q) => Some(q),
            _ => None,
        }
    }

    /// Adds what it finds in `pair` to `ruling`, and says whether `pair` has its figure.
    fn judge(&self, pair: &Pair, ruling: &mut Ruling) -> Result<bool, Error> {
        let figure = match (&self.figure, pair.case.metric.as_deref()) {
            // The samples of a list give its median an interval, which one run cannot.
            (Figure::Own, Some("value_p50")) if pair.samples.is_some() => Figure::Quantile(0.5),
            (Figure::Own, Some(name)) => Figure::Metric(name.to_owned()),
            (figure, _) => figure.clone(),
        };
        let subject = format!("{}: {}", pair.name, figure.name());
        let key = match &figure {
            Figure::Metric(name) => Some(name.clone()),
            _ => None,
        };
        let change = figure.change(pair);
        if pair.patchy.contains(&key) || (change.is_none() && self.figure == Figure::Own) {
            if pair.faults.is_empty() {
                ruling
                    .failures
                    .push(format!("{subject} is missing from a run"));
            }
            return Ok(true);
        }
        let Some(change) = change else {
            return Ok(false);
        };
        let better = self.better.or(change.better);
        let sign = match better.ok_or_else(|| Error::Direction(figure.name()))? {
            Better::Lower => 1.0,
            Better::Higher => -1.0,
        };
        let worse = change.interval.map(|(low, high)| [sign * low, sign * high]);
        let allowed = change.base.map_or(0.0, f64::abs) * (self.percent / 100.0 + 1e-12);
        let Some((base, diff)) = change.base.zip(change.diff) else {
            if !worse.is_some_and(|[a, b]| a.max(b) <= allowed) {
                let why = pair
                    .quantile_of(&figure)
                    .map_or(String::new(), words::limit);
                ruling
                    .failures
                    .push(format!("{subject} cannot be judged: {why}"));
            }
            return Ok(true);
        };
        if sign * diff > allowed {
            let size = match base {
                0.0 => "was zero, and is not".to_owned(),
                _ => format!("changed by {}", words::percent(diff / base.abs())),
            };
            let text = format!("{subject} {size}, past the threshold of {}%", self.percent);
            match worse.is_none_or(|[a, b]| a.min(b) > 0.0) {
                true => ruling.failures.push(text),
                false => ruling.doubts.push(text + ", but not clearly; add runs"),
            }
        }
        Ok(true)
    }
}

impl Pair {
    fn quantile_of(&self, figure: &Figure) -> Option<&shift::Quantile> {
        match *figure {
            Figure::Quantile(q) => self.quantile(q),
            _ => None,
        }
    }
}

impl Figure {
    fn name(&self) -> String {
        match self {
            Self::Own => "the main metric".to_owned(),
            Self::Metric(name) => printable(name),
            Self::Quantile(q) => shift::name(*q),
            Self::Max => "the maximum".to_owned(),
        }
    }

    fn change(&self, pair: &Pair) -> Option<Change> {
        // Samples of no known unit are taken for latencies.
        let of_samples = pair
            .unit
            .as_deref()
            .map_or(Some(Better::Lower), Better::of_unit);
        match self {
            Self::Own => None,
            Self::Metric(name) => {
                let metric = pair.metrics.iter().find(|it| it.name == *name)?;
                let diff = |ratio: f64| metric.a * (ratio - 1.0);
                let is_sample = metric.unit.is_empty() && words::is_of_samples(name);
                Some(Change {
                    base: Some(metric.a),
                    diff: Some(metric.b - metric.a),
                    interval: metric
                        .ratio
                        .and_then(|it| it.low.map(diff).zip(it.high.map(diff))),
                    better: metric.better.or(of_samples.filter(|_| is_sample)),
                })
            }
            Self::Quantile(q) => pair.quantile(*q).map(|point| Change {
                base: point.a,
                diff: point.diff,
                interval: point.low.zip(point.high),
                better: of_samples,
            }),
            Self::Max => {
                // A tool's summary has a maximum, though no samples.
                let Some(samples) = pair.samples else {
                    let metric = Self::Metric("latency_max".to_owned()).change(pair);
                    return metric.filter(|_| !pair.patchy.contains(&Some("latency_max".into())));
                };
                Some(Change {
                    base: Some(samples.a.max),
                    diff: Some(samples.b.max - samples.a.max),
                    interval: None,
                    better: of_samples,
                })
            }
        }
    }
}

pub(super) fn rule(gates: &[Gate], pairs: &[Pair]) -> Result<Ruling, Error> {
    let pairs = Vec::from_iter(pairs.iter().filter(|pair| !pair.skipped));
    let mut ruling = Ruling {
        passed: false,
        failures: Vec::new(),
        doubts: Vec::new(),
    };
    for pair in &pairs {
        let faults = pair.faults.iter().map(|it| format!("{}: {it}", pair.name));
        ruling.failures.extend(faults);
    }
    if pairs.is_empty() {
        ruling.failures.push("every case was skipped".to_owned());
    }
    let is_whole = ruling.failures.is_empty();
    for gate in gates {
        let mut is_known = false;
        for pair in &pairs {
            is_known |= gate.judge(pair, &mut ruling)?;
        }
        if is_whole && !is_known {
            let metrics = pairs.iter().flat_map(|pair| &pair.metrics);
            let names = Vec::from_iter(metrics.map(|it| printable(&it.name)));
            return Err(Error::NoFigure(gate.figure.name(), some_of(&names)));
        }
    }
    ruling.passed = ruling.failures.is_empty();
    Ok(ruling)
}
