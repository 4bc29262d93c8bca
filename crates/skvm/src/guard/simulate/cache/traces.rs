//! The SCAM paper's Figures 15 to 17, from the model's counters.

use serde::Serialize;
use skvm_guard::cache::Sample;
use skvm_guard::cache::model::{Geometry, PERIOD, Scenario, Simulation, SpyKind};

use crate::plot::{Figure, Line, Panel, Role};

/// Samples before a trace, in which the cache warms up and the spy starts.
const SKIPPED: usize = 5000;
/// Two connections.
const SHOWN: usize = 1400;

/// One VM's counts in each sample.
#[derive(Serialize)]
pub struct Trace {
    /// The paper's number for it.
    pub figure: u8,
    pub title: &'static str,
    pub accesses: Vec<u64>,
    pub misses: Vec<u64>,
}

impl Trace {
    pub fn all(cache: Geometry, seed: u64) -> Vec<Self> {
        let trace = |figure, title, scenario| {
            // An even seed has the paper's client.
            let all = Simulation::in_cache(cache, scenario, seed & !1);
            let samples = all.skip(SKIPPED).take(SHOWN).map(|it| match scenario {
                Scenario::VictimAlone => it.victim,
                _ => it.neighbour,
            });
            let (accesses, misses) = samples.map(|it: Sample| (it.accesses, it.misses)).unzip();
            Self {
                figure,
                title,
                accesses,
                misses,
            }
        };
        vec![
            trace(15, "the server alone", Scenario::VictimAlone),
            trace(16, "the spy alone", Scenario::SpyAlone),
            trace(
                17,
                "the spy beside the server",
                Scenario::Spy(SpyKind::Paper),
            ),
        ]
    }

    fn panel(&self) -> Panel {
        let line = |name: &str, role, counts: &[u64]| {
            // Points within a flat stretch would only make the file larger.
            let bends = |at: usize| {
                at == 0 || counts[at - 1] != counts[at] || counts.get(at + 1) != Some(&counts[at])
            };
            let point = |at: usize| (1e3 * PERIOD.as_secs_f64() * at as f64, counts[at] as f64);
            Line {
                name: name.to_owned(),
                role,
                points: (0..counts.len())
                    .filter(|&at| bends(at))
                    .map(point)
                    .collect(),
                ..Line::default()
            }
        };
        Panel {
            title: format!("Figure {}: {}", self.figure, self.title),
            x_label: "ms".to_owned(),
            lines: vec![
                line("Accesses", Role::Other(4), &self.accesses),
                line("Misses", Role::Baseline, &self.misses),
            ],
            ..Panel::default()
        }
    }
}

pub fn figure(traces: &[Trace]) -> Figure {
    Figure {
        title: format!("Last-level cache counts in each {PERIOD:?}, modelled"),
        rows: traces.iter().map(|it| (230, vec![it.panel()])).collect(),
    }
}
