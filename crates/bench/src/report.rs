//! The results, as Markdown or JSON.

use std::process::ExitCode;
use std::{fmt, io};

use serde::Serialize;

use crate::figures::{Figures, Target};
use crate::machine::Machine;
use crate::pairs::Comparison;
use crate::row::Row;

/// The version of the JSON document.
const SCHEMA: u32 = 1;
const COLUMNS: [&str; 8] = [
    "Row",
    "Work",
    "skvm",
    "Peer",
    "Ratio",
    "Cycles a frame, skvm / peer",
    "Target",
    "Result",
];

#[derive(Serialize)]
pub struct Report {
    schema: u32,
    machine: Machine,
    rows: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    work: String,
    unit: &'static str,
    peer: Option<&'static str>,
    figures: Option<Figures>,
    target: Option<String>,
    result: Verdict,
    error: Option<String>,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    /// Against another build there is no target.
    Compared,
    Met,
    Missed,
    Failed,
}

impl Report {
    pub fn new(machine: Machine) -> Self {
        Self {
            schema: SCHEMA,
            machine,
            rows: Vec::new(),
        }
    }

    /// With `two_builds`, the peer of each rate was another skvm.
    pub fn add(&mut self, row: Row, outcome: io::Result<Figures>, two_builds: bool) {
        let heading = row.heading();
        let target = heading.target.filter(|target| {
            !two_builds
                || matches!(target, Target::Under(..) | Target::Over(..))
                || matches!(row, Row::Live(_) | Row::Crowd(_))
        });
        self.rows.push(Line {
            name: heading.name,
            work: heading.work,
            unit: heading.unit,
            peer: match target {
                None if two_builds
                    && !matches!(row, Row::Switch(_) | Row::RoundTrip(_) | Row::Taps(_)) =>
                {
                    Some("other skvm")
                }
                _ => heading.peer,
            },
            target: target.map(|target| target.to_string()),
            result: match (&outcome, target) {
                (Err(_), _) => Verdict::Failed,
                (Ok(_), None) => Verdict::Compared,
                (Ok(figures), Some(target)) if target.is_met(figures) => Verdict::Met,
                _ => Verdict::Missed,
            },
            error: outcome.as_ref().err().map(ToString::to_string),
            figures: outcome.ok(),
        });
    }

    pub fn exit_code(&self) -> ExitCode {
        match self.rows.iter().map(|line| line.result).max() {
            Some(Verdict::Failed) => ExitCode::from(3),
            Some(Verdict::Missed) => ExitCode::from(1),
            _ => ExitCode::SUCCESS,
        }
    }
}

impl Line {
    fn cells(&self) -> [String; COLUMNS.len()] {
        let unit = self.unit;
        let peer = |figure| {
            format!(
                "{}: {}",
                self.peer.unwrap_or_default(),
                amount(figure, unit)
            )
        };
        let [ours, theirs, rate, cycles] = match &self.figures {
            None => Default::default(),
            Some(Figures::Cost { skvm, peer: theirs }) => {
                [Some(amount(*skvm, unit)), theirs.map(peer), None, None]
            }
            Some(Figures::Race { rate, cycles }) => [
                Some(amount(rate.skvm, unit)),
                Some(peer(rate.peer)),
                Some(ratio(rate)),
                cycles
                    .as_ref()
                    .map(|it| format!("{:.0} / {:.0}: {}", it.skvm, it.peer, ratio(it))),
            ],
        }
        .map(Option::unwrap_or_default);
        let result = match self.result {
            Verdict::Compared => "",
            Verdict::Met => "met",
            Verdict::Missed => "**missed**",
            Verdict::Failed => "**failed**",
        };
        let target = self.target.clone().unwrap_or_default();
        [
            self.name.clone(),
            self.work.clone(),
            ours,
            theirs,
            rate,
            cycles,
            target,
            result.to_owned(),
        ]
    }
}

fn amount(value: f64, unit: &str) -> String {
    match value {
        1e3.. if matches!(unit, "ns" | "µs" | "ms") => format!("{value:.0} {unit}"),
        1e6.. => format!("{:.2}M {unit}", value / 1e6),
        1e3.. => format!("{:.1}k {unit}", value / 1e3),
        1.0.. => format!("{value:.1} {unit}"),
        _ => format!("{value:.3} {unit}"),
    }
}

fn ratio(comparison: &Comparison) -> String {
    let [low, high] = comparison.quartiles;
    format!("{:.2}× ({low:.2}–{high:.2})", comparison.ratio)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} |", COLUMNS.join(" | "))?;
        writeln!(f, "|{}", "---|".repeat(COLUMNS.len()))?;
        for line in &self.rows {
            writeln!(f, "| {} |", line.cells().join(" | "))?;
        }
        write!(f, "\n{}", self.machine)
    }
}
