//! An experiment's results as plots.

use skvm_iocm::experiment::{Experiment, Plan, Point, Report, Run};
use skvm_iocm::model::{Rates, Step, Trace};

use super::tables::fixed_shares;
use crate::plot::{Figure, Line, Panel, Role};

/// The points of a line over time, for each phase.
const POINTS_IN_A_PHASE: f64 = 30.0;

pub(super) fn experiment(plan: &Plan, report: &Report) -> Figure {
    let runs = &report.runs;
    let swept = |x_label| {
        let hosts = runs.chunk_by(|a, b| a.cpus == b.cpus);
        let (rates, shares) = hosts.map(|runs| sweep(runs, x_label)).unzip();
        vec![(330, rates), (270, shares)]
    };
    let (what, rows) = match report.experiment {
        Experiment::Sizes => ("streams of messages", swept("message size")),
        Experiment::Cycles => ("work on each message of 2 KiB", swept("cycles a message")),
        Experiment::Pages => ("web pages", swept("page size")),
        Experiment::Changing => {
            let (rates, cores) = runs.iter().filter_map(course).unzip();
            ("a changing load", vec![(340, rates), (190, cores)])
        }
        Experiment::Random => ("random loads", vec![(420, vec![ranking(runs)])]),
    };
    let title = format!(
        "The manager and each fixed split: {what} ({} VMs, modelled)",
        plan.vms
    );
    Figure { title, rows }
}

/// The manager's line, which `points` gives for `None`, and that of each of `splits` fixed ones.
fn lines(splits: usize, points: impl Fn(Option<usize>) -> Vec<(f64, f64)>) -> Vec<Line> {
    let line = |split| {
        let (name, role) = match split {
            None => ("manager".to_owned(), Role::Subject),
            Some(0) => (
                "baseline: a thread for each device".to_owned(),
                Role::Baseline,
            ),
            Some(1) => ("1 I/O core".to_owned(), Role::Other(0)),
            Some(cores) => (format!("{cores} I/O cores"), Role::Other(cores - 1)),
        };
        Line {
            name,
            role,
            points: points(split),
            ..Line::default()
        }
    };
    [None]
        .into_iter()
        .chain((0..splits).map(Some))
        .map(line)
        .collect()
}

fn sweep(runs: &[Run], x_label: &str) -> (Panel, Panel) {
    let points = || {
        (0..)
            .map(f64::from)
            .zip(runs.iter().map(|run| &run.phases[0]))
    };
    let panel = |what, value: fn(&Point, Rates) -> f64| Panel {
        title: format!("{} CPUs: {what}", runs[0].cpus),
        x_label: x_label.to_owned(),
        x_ticks: points().map(|(x, point)| (x, point.name.clone())).collect(),
        lines: lines(runs[0].overall.len(), |split| {
            let rates = |point: &Point| split.map_or(point.manager, |split| point.fixed[split]);
            points()
                .map(|(x, point)| (x, value(point, rates(point))))
                .collect()
        }),
        ..Panel::default()
    };
    (
        panel("frames a second", |_, rates| rates.operations_per_second),
        panel("% of the best fixed split", |point, rates| {
            100.0 * rates.work / point.fixed[point.best].work
        }),
    )
}

fn course(run: &Run) -> Option<(Panel, Panel)> {
    let (managed, fixed) = run.traces.as_ref()?;
    let length = run.phases.first()?.seconds;
    let middles = (0..).map(|phase| (f64::from(phase) + 0.5) * length);
    let rates = Panel {
        title: format!("{} CPUs: frames a second", run.cpus),
        x_label: "cycles of work on each message".to_owned(),
        x_ticks: middles
            .zip(run.phases.iter().map(|it| it.name.clone()))
            .collect(),
        lines: lines(fixed.len(), |split| {
            averages(
                split.map_or(managed, |split| &fixed[split]),
                length / POINTS_IN_A_PHASE,
            )
        }),
        ..Panel::default()
    };
    let (mut steps, mut start) = (Vec::new(), 0.0);
    for stay in managed.steps.chunk_by(|a, b| a.io_cores == b.io_cores) {
        let (cores, end) = (
            stay[0].io_cores as f64,
            stay[stay.len() - 1].end.as_secs_f64(),
        );
        steps.extend([(start, cores), (end, cores)]);
        start = end;
    }
    let cores = Panel {
        title: "The manager's I/O cores; each spike is a brief trial".to_owned(),
        x_label: "seconds".to_owned(),
        is_whole: true,
        lines: lines(0, |_| steps.clone()),
        ..Panel::default()
    };
    Some((rates, cores))
}

/// The mean rate in each `period` of seconds.
fn averages(trace: &Trace, period: f64) -> Vec<(f64, f64)> {
    let number = |step: &Step| (step.end.as_secs_f64() / period).floor();
    let periods = trace.steps.chunk_by(|a, b| number(a) == number(b));
    let average = |steps: &[_]| {
        let sum: f64 = steps
            .iter()
            .map(|it: &Step| it.rates.operations_per_second)
            .sum();
        ((number(&steps[0]) + 0.5) * period, sum / steps.len() as f64)
    };
    periods.map(average).collect()
}

fn ranking(runs: &[Run]) -> Panel {
    let splits = runs.iter().map(|run| run.overall.len()).min().unwrap_or(0);
    Panel {
        title: "Work, in % of that load's best fixed split".to_owned(),
        x_label: "loads, each line from its worst to its best".to_owned(),
        lines: lines(splits, |split| {
            let share =
                |run: &Run| split.map_or(Some(run.over_best()), |it| fixed_shares(run).nth(it));
            let mut shares: Vec<_> = runs.iter().filter_map(share).map(|it| 100.0 * it).collect();
            shares.sort_by(f64::total_cmp);
            (1..).map(f64::from).zip(shares).collect()
        }),
        ..Panel::default()
    }
}
