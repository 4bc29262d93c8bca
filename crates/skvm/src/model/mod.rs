//! `skvm model`: the manager against a modelled host, or a recording.

mod figures;
mod replay;
mod tables;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};
use clap::value_parser;
use indicatif::ProgressBar;
use serde::Serialize;
use skvm_control::sample::Aim;
use skvm_iocm::Settings;
use skvm_iocm::experiment::{self, Experiment, Plan, Report};
use skvm_iocm::model::Costs;
use skvm_iocm::recording::Writer;

use crate::failure::Failure;
use crate::output;
use crate::plot::PlotFile;

/// The version of the JSON documents.
const SCHEMA: u32 = 1;
/// The largest costs file, in bytes.
const LARGEST_COSTS: u64 = 64 << 10;

/// Run the I/O core manager against a modelled host, or replay a recording
///
/// The manager is the code that `skvm serve` runs, and sees only what it would see there. It
/// competes with the baseline of a thread for each device, and with every fixed number of I/O
/// cores. All figures are modelled, from the measured costs of skvm and assumed costs of KVM.
///
/// The experiments: `sizes` sends messages of 64 B to 16 KiB; `cycles` has skvm burn 0 to 35,000
/// cycles on each message of 2 KiB; `pages` serves web pages of 64 B to 1 MiB; `changing` goes
/// through seven of the `cycles` loads in one run; `random` draws uneven loads that change.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Command {
    #[command(subcommand)]
    replay: Option<Subcommand>,
    /// What to run
    #[arg(default_value = "changing", value_parser = ExperimentName, ignore_case = true)]
    experiment: Experiment,
    /// The CPUs of each modelled host
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "8,16", value_parser = value_parser!(u16).range(1..=256))]
    cpus: Vec<u16>,
    /// The VMs on each host, with one vCPU each
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = value_parser!(u16).range(1..=1000))]
    vms: u16,
    /// The manager's fewest I/O cores
    #[arg(long, value_name = "N", default_value_t = 0)]
    min: u8,
    /// Its most I/O cores, and the largest fixed split
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(..=32))]
    max: u8,
    /// Have it aim at this mean queueing delay, in microseconds, instead of throughput
    #[arg(long, value_name = "MICROSECONDS", value_parser = value_parser!(u32).range(1..))]
    target_delay_us: Option<u32>,
    /// How long a steady load lasts, in modelled seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u16).range(1..=600))]
    seconds: u16,
    /// The number of random loads
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u16).range(1..=10_000))]
    loads: u16,
    /// The seed of the noise, and of the first random load
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Costs from `skvm-bench --calibrate`, in place of those built in
    #[arg(long, value_name = "FILE")]
    costs: Option<PathBuf>,
    /// Record what the manager sees in the first run to this new file, for `skvm model replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Replay(replay::Command),
}

#[derive(clap::Args)]
struct Outputs {
    /// Write a plot to this .svg or .png file; may be repeated
    #[arg(long, value_name = "FILE", value_parser = PlotFile::parse)]
    plot: Vec<PlotFile>,
    /// Print one JSON document instead of tables
    #[arg(long)]
    json: bool,
}

/// Parses the name of an experiment. Whoever names a file there means to replay it.
#[derive(Clone)]
struct ExperimentName;

impl TypedValueParser for ExperimentName {
    type Value = Experiment;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Experiment, clap::Error> {
        let names = PossibleValuesParser::new(Experiment::ALL.map(Experiment::name));
        let name = names
            .parse_ref(command, argument, value)
            .map_err(|mut error| {
                let path = Path::new(value);
                if path.exists() || path.extension().is_some() || path.components().count() > 1 {
                    let tip = "to replay a recording, run `skvm model replay FILE`";
                    error.insert(
                        ContextKind::Suggested,
                        ContextValue::StyledStrs(vec![tip.into()]),
                    );
                }
                error
            })?;
        let is_named = |experiment: &Experiment| experiment.name().eq_ignore_ascii_case(&name);
        let experiment = Experiment::ALL.into_iter().find(is_named);
        Ok(experiment.expect("clap has checked the name"))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let names = Experiment::ALL.into_iter().map(Experiment::name);
        Some(Box::new(names.map(PossibleValue::new)))
    }
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    vms: usize,
    seed: u64,
    settings: Settings,
    costs: &'a Costs,
    #[serde(flatten)]
    report: &'a Report,
}

impl Command {
    /// Runs the experiment or the replay, and reports it.
    pub fn run(self) -> Result<(), Failure> {
        if let Some(Subcommand::Replay(replay)) = self.replay {
            return replay.run();
        }
        let plan = self.plan()?;
        if let Some(path) = &self.record {
            record(&plan, path).map_err(|error| cannot_record(path, &error))?;
        }
        let bar = ProgressBar::new(plan.scenarios().len() as u64);
        let report = plan.run(|| {
            bar.inc(1);
            true
        });
        bar.finish_and_clear();
        if self.outputs.json {
            output::print_json(&Document {
                schema: SCHEMA,
                vms: plan.vms,
                seed: plan.seed,
                settings: plan.settings,
                costs: &plan.costs,
                report: &report,
            })?;
        } else {
            output::print(tables::experiment(&plan, &report))?;
        }
        let figure = figures::experiment(&plan, &report);
        self.outputs
            .plot
            .iter()
            .try_for_each(|file| Ok(figure.save(file)?))
    }

    fn plan(&self) -> Result<Plan, Failure> {
        let (min, max) = (self.min, self.max);
        if min > max {
            return Err(Failure::usage(format!(
                "--min {min} is above --max {max}; raise --max"
            )));
        }
        if let Some(cpus) = self.cpus.iter().find(|&&cpus| cpus <= min.into()) {
            let why = format!("--min {min} leaves none of {cpus} CPUs to the vCPUs; lower it");
            return Err(Failure::usage(why));
        }
        let latency = |us: u32| Aim::Latency(Duration::from_micros(us.into()));
        let mut cpus: Vec<_> = self.cpus.iter().map(|&cpus| cpus.into()).collect();
        cpus.sort_unstable();
        cpus.dedup();
        Ok(Plan {
            experiment: self.experiment,
            cpus,
            vms: self.vms.into(),
            length: Duration::from_secs(self.seconds.into()),
            seed: self.seed,
            loads: self.loads.into(),
            settings: Settings {
                min: min.into(),
                max: max.into(),
                aim: self.target_delay_us.map_or(Aim::Throughput, latency),
            },
            costs: self
                .costs
                .as_deref()
                .map_or_else(|| Ok(Costs::default()), read_costs)?,
        })
    }
}

fn read_costs(path: &Path) -> Result<Costs, Failure> {
    let refuse = |why: &dyn std::fmt::Display| {
        Failure::usage(format!("cannot use the costs in {}: {why}", path.display()))
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_COSTS + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error))?;
    if bytes.len() as u64 > LARGEST_COSTS {
        return Err(refuse(&"it is over 64 KiB, so it is not a costs file"));
    }
    let text = String::from_utf8(bytes).map_err(|_| refuse(&"it is not UTF-8; save it as that"))?;
    Costs::parse(&text).map_err(|error| refuse(&error))
}

fn cannot_record(path: &Path, error: &io::Error) -> Failure {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::usage(format!(
            "{path} exists; name a new file, or replay that one with `skvm model replay {path}`"
        )),
        _ => Failure::failed(format!("cannot write {path}: {error}")),
    }
}

fn record(plan: &Plan, path: &Path) -> io::Result<()> {
    let names: Vec<_> = (1..=plan.vms).map(|vm| format!("vm{vm}")).collect();
    let mut writer = Writer::new(File::create_new(path)?, &plan.settings, &names)?;
    let mut written = Ok(());
    experiment::manage(
        &plan.scenarios()[0],
        &plan.costs,
        &plan.settings,
        |sample, decision| {
            if written.is_ok() {
                written = writer.record(sample, decision);
            }
        },
    );
    written.and_then(|()| writer.flush())
}
