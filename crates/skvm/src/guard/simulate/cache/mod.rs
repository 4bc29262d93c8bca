//! `skvm guard simulate cache`: the cache guard against modelled spies and neighbours.

mod report;
mod traces;

use std::time::Duration;

use clap::value_parser;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator};
use skvm_guard::cache::model::{
    self, Defence, FIRST_UNTUNED_SEED, Geometry, KeyPlan, Policy, Scenario, Survey,
};

use self::report::{Detection, Keys, Report};
use self::traces::Trace;
use crate::failure::Failure;
use crate::output;
use crate::plot::PlotFile;

/// Try the cache guard on a modelled cache, with a toy victim, spies and benign neighbours
///
/// The guard's own detectors, map, noisifier and probe monitor run in the model, and see only what
/// they would see of hardware. The spies exist only there. It needs no guests and no privilege, and
/// one seed always gives the same figures.
#[derive(clap::Args)]
pub struct Command {
    /// The experiments to run
    #[arg(value_name = "PART", value_enum, default_values_t = [Part::Traces, Part::Keys])]
    parts: Vec<Part>,
    /// Runs of each case; one of `keys` has 25 attempts [default: 100 for spies, else 20]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    runs: Option<u32>,
    /// The first run's seed; the others count up from it
    #[arg(long, value_name = "N", default_value_t = FIRST_UNTUNED_SEED)]
    seed: u64,
    /// The modelled length of each run of `neighbours`
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// The length of the victim's key in `keys`
    #[arg(long, value_name = "N", default_value_t = KeyPlan::STANDARD.key_bits, value_parser = value_parser!(u32).range(128..=8192))]
    key_bits: u32,
    /// The signatures that the spy hears in each attempt
    #[arg(long, value_name = "N", default_value_t = KeyPlan::STANDARD.signatures, value_parser = value_parser!(u32).range(1..=200))]
    signatures: u32,
    /// In `keys`, the spy knows how many lines of noise each set gets, and leaves room for them
    #[arg(long)]
    adaptive: bool,
    /// The sets of the shared cache
    #[arg(long, value_name = "N", default_value_t = Geometry::PAPER.sets())]
    sets: u32,
    /// The lines in each set
    #[arg(long, value_name = "N", default_value_t = Geometry::PAPER.ways())]
    ways: u32,
    /// Draw the traces to this .svg or .png file; may be repeated
    #[arg(long, value_name = "FILE", value_parser = PlotFile::parse)]
    plot: Vec<PlotFile>,
    /// Print one JSON document instead of the tables
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// The counters of the victim and the spy: the SCAM paper's Figures 15 to 17
    Traces,
    /// Attempts on the victim's key under each defence: its Table 1
    Keys,
    /// How many spies of each kind the detectors and two naive thresholds catch
    Spies,
    /// Their false alarms on benign neighbours
    Neighbours,
    /// Both, for the probe monitor
    Probe,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let cache = Geometry::new(self.sets, self.ways).map_err(Failure::usage)?;
        let has = |part| self.parts.contains(&part);
        let traces = (has(Part::Traces) || !self.plot.is_empty()).then(|| {
            let traces = Trace::all(cache, self.seed);
            let figure = traces::figure(&traces);
            let saved = self.plot.iter().try_for_each(|file| figure.save(file));
            saved.map(|()| traces)
        });
        let traces = traces.transpose()?;
        let survey = (has(Part::Keys) || has(Part::Probe)).then(|| Survey::take(cache, self.seed));
        let survey = survey.transpose().map_err(Failure::failed)?;
        let survey = |part| survey.as_ref().filter(|_| has(part));
        let report = Report {
            schema: 1,
            cache,
            seed: self.seed,
            traces,
            keys: survey(Part::Keys).map(|it| self.keys(it)).transpose()?,
            spies: has(Part::Spies).then(|| self.detect(cache, &Scenario::SPIES, 100)),
            neighbours: has(Part::Neighbours).then(|| self.detect(cache, &Scenario::BENIGN, 20)),
            neighbour_seconds: self.seconds,
            probe: survey(Part::Probe).map(|it| self.probe(it)).transpose()?,
        };
        if self.json {
            output::print_json(&report)
        } else {
            output::print(report)
        }
    }

    /// On a terminal, a bar shows how many have been taken.
    fn seeds(&self, default_runs: u32) -> impl Iterator<Item = u64> {
        let runs = self.runs.unwrap_or(default_runs).into();
        let bar = ProgressBar::new(runs).with_finish(ProgressFinish::AndClear);
        (0..runs)
            .map(|run| self.seed.wrapping_add(run))
            .progress_with(bar)
    }

    fn keys(&self, survey: &Survey) -> Result<Keys, Failure> {
        let plan = KeyPlan {
            key_bits: self.key_bits,
            signatures: self.signatures,
            adaptive: self.adaptive,
        };
        let mut defences = Defence::TABLE.to_vec();
        // Against any other defence, the two spies are the same.
        defences.retain(|it| !self.adaptive || matches!(it, Defence::Noise { .. }));
        let rows = plan.run(survey, &defences, self.seeds(KeyPlan::TESTS));
        Ok(Keys {
            plan,
            sets_mapped: survey.mapped(),
            rows: rows.map_err(Failure::failed)?,
        })
    }

    fn detect(&self, cache: Geometry, scenarios: &[Scenario], runs: u32) -> Vec<Detection> {
        let length = Duration::from_secs(self.seconds);
        Vec::from_iter(scenarios.iter().flat_map(|&scenario| {
            let tallies = model::judge(Policy::ALL, cache, scenario, length, self.seeds(runs));
            let pairs = Policy::ALL.into_iter().zip(tallies);
            pairs.map(move |(policy, tally)| Detection::new(scenario, policy, tally))
        }))
    }

    fn probe(&self, survey: &Survey) -> Result<Vec<Detection>, Failure> {
        let scenarios = [Scenario::SPIES, Scenario::BENIGN].concat();
        let tallies = model::judge_by_probing(survey, &scenarios, self.seeds(20));
        let pairs = scenarios.into_iter().zip(tallies.map_err(Failure::failed)?);
        Ok(Vec::from_iter(pairs.map(|(scenario, tally)| {
            Detection::new(scenario, "probe", tally)
        })))
    }
}
