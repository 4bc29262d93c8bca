//! `skvm guard simulate sriov`: the SR-IOV guard's controller against a modelled link.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use skvm_control::config::default_burst;
use skvm_guard::pcie::model::{self, LIMIT, Outcome, WORKLOADS, Workload};
use skvm_guard::pcie::{Controller, Limit, Stance};

use super::percent;
use crate::failure::Failure;
use crate::output;
use crate::plot::{Figure, Line, Panel, PlotFile, Role};
use crate::table::Table;

/// The slices that are tried, in microseconds, and the share that each workload should keep.
const SWEEP: [u32; 6] = [100, 200, 500, 1000, 2000, 5000];
const GOAL: f64 = 0.97;

/// Try the SR-IOV guard on a modelled link, with a flood and the workloads beside it
///
/// The model has the link and the workloads of Richter et al. It is fitted on their baseline and
/// their attack, and the real controller then defends it. It needs no guests and no privilege.
#[derive(clap::Args)]
pub struct Command {
    /// The length of a slice
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 500, value_parser = clap::value_parser!(u32).range(100..=50_000))]
    slice_us: u32,
    /// Count with the Verilated monitor that `make hw-simulator` builds [default: exact counts]
    #[arg(long, value_name = "PROGRAM")]
    monitor: Option<PathBuf>,
    /// Draw it to this .svg or .png file; may be repeated
    #[arg(long, value_name = "FILE", value_parser = PlotFile::parse)]
    plot: Vec<PlotFile>,
    /// Print one JSON document instead of the tables
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    schema: u32,
    /// `monitor` or `exact`.
    counter: &'static str,
    slice_us: u32,
    workloads: &'static [Workload],
    attacked: Outcome,
    defended: Outcome,
    sweep: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    slice_us: u32,
    worst_share: f64,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let run = |slice_us: u32, is_defended: bool| {
            let slice = Duration::from_micros(slice_us.into());
            let mut controller = Controller::new(Limit {
                rate: LIMIT.into(),
                burst: default_burst(LIMIT).into(),
            });
            let policy = |step| {
                if is_defended {
                    controller.decide(step, slice)
                } else {
                    Stance::Calm
                }
            };
            model::run(slice, self.monitor.as_deref(), policy).map_err(|error| {
                Failure::usage(format!("--monitor cannot be used: {error}; give the path that `make hw-simulator` prints"))
            })
        };
        let point = |slice_us| {
            let worst_share = run(slice_us, true)?.shares.into_iter().fold(1.0, f64::min);
            Ok(Point {
                slice_us,
                worst_share,
            })
        };
        let report = Report {
            schema: 1,
            counter: if self.monitor.is_some() {
                "monitor"
            } else {
                "exact"
            },
            slice_us: self.slice_us,
            workloads: &WORKLOADS,
            attacked: run(self.slice_us, false)?,
            defended: run(self.slice_us, true)?,
            sweep: SWEEP
                .into_iter()
                .map(point)
                .collect::<Result<_, Failure>>()?,
        };
        self.plot
            .iter()
            .try_for_each(|file| report.figure().save(file))?;
        if self.json {
            output::print_json(&report)
        } else {
            output::print(report)
        }
    }
}

fn size(workload: &Workload) -> String {
    match workload.bytes {
        bytes @ ..1024 => format!("{bytes} B"),
        bytes => format!("{} KiB", bytes / 1024),
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Modelled: each workload's share of its baseline, with slices of {} µs and {} counts.\n",
            self.slice_us, self.counter
        )?;
        let mut table = Table::new(["WORKLOAD", "SIZE", "ATTACKED", "DEFENDED", "THE PAPER'S"]);
        for (at, workload) in WORKLOADS.iter().enumerate() {
            let shares = [
                self.attacked.shares[at],
                self.defended.shares[at],
                workload.paper_defended,
            ]
            .map(percent);
            table.row([
                &workload.program,
                &size(workload),
                &shares[0],
                &shares[1],
                &shares[2],
            ]);
        }
        let rates =
            [&self.attacked, &self.defended].map(|it| it.writes_per_second / f64::from(LIMIT));
        let reaction = 1e3 * self.defended.reaction_seconds.unwrap_or(f64::INFINITY);
        writeln!(
            f,
            "{table}\n\nThe attacker goes from {:.2}× its limit to {:.2}×, and is first halted after {reaction:.1} ms.",
            rates[0], rates[1]
        )?;
        let points = Vec::from_iter(
            self.sweep
                .iter()
                .map(|it| format!("{} µs {}", it.slice_us, percent(it.worst_share))),
        );
        writeln!(f, "The worst share, by slice: {}.", points.join(", "))?;
        match self.sweep.iter().rfind(|it| it.worst_share > GOAL) {
            Some(point) => write!(
                f,
                "Slices of {} µs bring all above {}.",
                point.slice_us,
                percent(GOAL)
            ),
            None => write!(f, "None of these brings all above {}.", percent(GOAL)),
        }
    }
}

impl Report {
    fn figure(&self) -> Figure {
        let panel = |programs: &[&str]| {
            let chosen = Vec::from_iter(
                (0..WORKLOADS.len()).filter(|&at| programs.contains(&WORKLOADS[at].program)),
            );
            let places = || (0u8..).map(f64::from).zip(&chosen);
            // Each workload is a level stretch.
            let line = |name: &str, role, share: &dyn Fn(usize) -> f64| {
                let stretch = |(x, &at): (f64, &usize)| Line {
                    name: name.to_owned(),
                    role,
                    points: vec![(x + 0.15, 100.0 * share(at)), (x + 0.85, 100.0 * share(at))],
                    ..Line::default()
                };
                Vec::from_iter(places().map(stretch))
            };
            let lines = [
                line("Defended, predicted", Role::Subject, &|at| {
                    self.defended.shares[at]
                }),
                line("Baseline", Role::Other(0), &|_| 1.0),
                line("Attacked", Role::Baseline, &|at| self.attacked.shares[at]),
                line("Defended, in the paper", Role::Other(1), &|at| {
                    WORKLOADS[at].paper_defended
                }),
            ];
            let name = |it: &Workload| {
                format!("{} {}", it.program.trim_start_matches("netperf "), size(it))
            };
            Panel {
                title: format!("{}: % of the baseline", programs.join(" and ")),
                x_ticks: places()
                    .map(|(x, &at)| (x + 0.5, name(&WORKLOADS[at])))
                    .collect(),
                lines: lines.into_iter().flatten().collect(),
                ..Panel::default()
            }
        };
        Figure {
            title: format!(
                "A neighbour of a flooding VM, modelled, with slices of {} µs",
                self.slice_us
            ),
            rows: [["memcached", "Apache"], ["netperf UDP", "netperf TCP"]]
                .iter()
                .map(|it| (300, vec![panel(it)]))
                .collect(),
        }
    }
}
