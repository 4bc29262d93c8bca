//! A comparison as rows of text, for the terminal and the page.

use std::collections::BTreeSet;
use std::fmt;

use skvm_display::number::quantity;
use skvm_display::table::align;
use skvm_display::text::{count, printable, wrap};

use super::words::{self, figure, shifted, signed};
use super::{Comparison, Pair, Ratio};
use crate::analysis::label;
use crate::stats::shift;

const WIDTH: usize = 100;

/// The first row is the header. A table with nothing to show has no row at all.
pub type Rows = Vec<Vec<String>>;

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Rows {
    let mut rows = Vec::from_iter(rows);
    if !rows.is_empty() {
        rows.insert(0, header.iter().map(|&it| it.to_owned()).collect());
    }
    rows
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".to_owned())
}

impl Ratio {
    /// Both means, the change, its interval and the verdict.
    fn cells(&self) -> Vec<String> {
        let amount = |value| match self.unit.as_str() {
            "count" => figure(value),
            unit => printable(&quantity(value, unit)),
        };
        let change = |ratio: f64| words::percent(ratio - 1.0);
        let ends = self.ratio.and_then(|it| it.low.zip(it.high));
        vec![
            printable(&self.name),
            amount(self.a),
            amount(self.b),
            or_dash(self.ratio.map(|it| change(it.value))),
            or_dash(ends.map(|(low, high)| format!("{} to {}", change(low), change(high)))),
            words::of_ratio(self).to_owned(),
        ]
    }
}

impl Pair {
    /// The shift function, with the maxima below it.
    pub fn quantile_rows(&self) -> Rows {
        let points = self.quantiles.iter().map(|point| {
            let ends = point
                .low
                .zip(point.high)
                .map(|(low, high)| format!("{} to {}", shifted(point, low), shifted(point, high)));
            vec![
                shift::name(point.q),
                or_dash(point.a.map(figure)),
                or_dash(point.b.map(figure)),
                or_dash(point.diff.map(|diff| shifted(point, diff))),
                or_dash(ends),
                words::of_quantile(point),
            ]
        });
        let maxima = self.samples.map(|it| {
            let (a, b) = (it.a.max, it.b.max);
            let verdict = if a == b { "equal" } else { "one sample each" };
            let cells = ["max", &figure(a), &figure(b), &signed(b - a), "-", verdict];
            cells.map(str::to_owned).to_vec()
        });
        let unit = self
            .unit
            .as_deref()
            .map(|it| format!(" ({})", printable(it)));
        let [a, b] = ["A", "B"].map(|side| format!("{side}{}", unit.as_deref().unwrap_or("")));
        let header = ["QUANTILE", &a, &b, "B - A", "INTERVAL", "B IS"];
        table(&header, points.chain(maxima))
    }

    /// The metrics, without those that the shift function shows better.
    pub fn metric_rows(&self) -> Rows {
        let is_shown_above = |name: &str| {
            let is_repeated = self.runs.a > 1 && self.runs.b > 1 && name.ends_with("_max");
            self.samples.is_some() && words::is_of_samples(name) && !is_repeated
        };
        let metrics = self.metrics.iter().filter(|it| !is_shown_above(&it.name));
        let header = ["METRIC", "A", "B", "CHANGE", "INTERVAL", "B IS"];
        table(&header, metrics.map(Ratio::cells))
    }
}

impl Comparison {
    /// Each case's own metric.
    pub fn case_rows(&self) -> Rows {
        let row = |pair: &Pair| {
            let cells = pair.headline().map(Ratio::cells).unwrap_or_else(|| {
                let why = if pair.skipped { "skipped" } else { "missing" };
                ["-", "-", "-", "-", "-", why].map(str::to_owned).to_vec()
            });
            [vec![pair.name.clone()], cells].concat()
        };
        let header = ["CASE", "METRIC", "A", "B", "CHANGE", "INTERVAL", "B IS"];
        table(&header, self.cases.iter().map(row))
    }

    /// What was compared, and how surely.
    pub fn heading(&self) -> Vec<String> {
        let runs = |of: fn(&Pair) -> usize| count(self.cases.iter().map(of).sum(), "run");
        let (confidence, seed) = (figure(100.0 * self.confidence), self.seed);
        let mut lines = vec![
            format!("A: {} ({})", self.a, runs(|it| it.runs.a)),
            format!("B: {} ({})", self.b, runs(|it| it.runs.b)),
            format!("Intervals: {confidence}%, corrected for their number; seed {seed}."),
        ];
        if !self.common.is_empty() {
            lines.insert(2, format!("All cases: {}", printable(&label(&self.common))));
        }
        lines
    }

    /// Each fault, and each note once.
    pub fn remarks(&self) -> Vec<String> {
        let run = self.cases.iter().filter(|pair| !pair.skipped);
        let faults =
            run.flat_map(|pair| pair.faults.iter().map(|it| format!("{}: {it}", pair.name)));
        let mut seen = BTreeSet::new();
        let notes = self.cases.iter().flat_map(|pair| &pair.notes);
        faults
            .chain(notes.filter(|it| seen.insert(*it)).cloned())
            .collect()
    }

    /// What the gates found.
    pub fn ruling(&self) -> Vec<String> {
        let Some(gate) = &self.gate else {
            return Vec::new();
        };
        let doubts = gate.doubts.iter().map(|it| format!("Doubt: {it}."));
        let failures = gate.failures.iter().map(|it| format!("FAIL: {it}."));
        let passed = gate
            .passed
            .then(|| "PASS: no clear regression past a threshold.".to_owned());
        doubts.chain(failures).chain(passed).collect()
    }
}

impl fmt::Display for Comparison {
    /// Writes no newline after the last line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = |texts: &[String], prefix: &str| {
            let wrapped = texts
                .iter()
                .map(|it| wrap(&format!("{prefix}{it}"), WIDTH).join("\n  "));
            Vec::from_iter(wrapped).join("\n")
        };
        let mut blocks = vec![self.heading().join("\n")];
        if let [pair] = &self.cases[..] {
            blocks.push(lines(&pair.findings, ""));
            blocks.extend([pair.quantile_rows(), pair.metric_rows()].map(|rows| align(&rows)));
        } else {
            blocks.push(align(&self.case_rows()));
            for pair in self.cases.iter().filter(|pair| pair.samples.is_some()) {
                blocks.push(format!("{}:\n{}", pair.name, lines(&pair.findings, "- ")));
            }
        }
        blocks.extend([lines(&self.remarks(), "Note: "), lines(&self.ruling(), "")]);
        blocks.retain(|block| !block.is_empty());
        f.write_str(&blocks.join("\n\n"))
    }
}
