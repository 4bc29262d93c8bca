//! The rows that judge the cache guard's default detector on a folder of real counter traces.
//!
//! A file's name starts with that of its host, up to the first `-`. A file that labels its series
//! speaks for itself; any other is benign if its name says so, and an attack otherwise. A host's
//! baseline is learnt from the first half of its benign traces. The second halves are scored, and
//! the attacks whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use serde::Deserialize;

use crate::Options;
use crate::bench::Bench;
use crate::figures::{Figures, Target};
use crate::row::Row;

const VARIABLE: &str = "SKVM_CACHE_TRACES";

#[derive(Clone, Copy)]
pub enum CacheTraces {
    Benign,
    Attacks,
}

/// What `skvm guard replay --json` prints.
#[derive(Deserialize)]
struct Replay {
    vms: Vec<Vm>,
    labelled_attacks: Vec<String>,
}

#[derive(Deserialize)]
struct Vm {
    name: String,
    verdict: String,
    last_seconds: Option<f64>,
}

struct Trace {
    path: PathBuf,
    /// Whether each VM is an attack.
    labels: BTreeMap<String, bool>,
    /// The middle of its benign series, in seconds, if it has any.
    half: Option<String>,
}

/// The folder of `--cache-traces`, or else that of [`VARIABLE`].
fn folder(options: &Options) -> Option<PathBuf> {
    let variable = env::var_os(VARIABLE).filter(|it| !it.is_empty());
    options.cache_traces.clone().or(variable.map(PathBuf::from))
}

/// Real traces are not part of the project, so these rows need a folder of them.
pub fn skip_without_folder(options: &Options, rows: &mut Vec<Row>) {
    let is_ours = |row: &Row| matches!(row, Row::CacheTraces(_));
    if !options.list && !options.calibrate && folder(options).is_none() && rows.iter().any(is_ours)
    {
        eprintln!("SKIPPED: the cache-traces rows need --cache-traces DIR or {VARIABLE}");
        rows.retain(|row| !is_ours(row));
    }
}

impl CacheTraces {
    pub fn name(self) -> &'static str {
        match self {
            Self::Benign => "cache-traces-benign",
            Self::Attacks => "cache-traces-attacks",
        }
    }

    pub fn work(self) -> &'static str {
        match self {
            Self::Benign => "Recorded on real hardware: benign traces with an alarm",
            Self::Attacks => "Recorded on real hardware: attacks caught",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Benign => "traces",
            Self::Attacks => "% of attacks",
        }
    }

    pub fn target(self) -> Target {
        match self {
            Self::Benign => Target::Under(1.0, self.unit()),
            // Five of seven.
            Self::Attacks => Target::Over(71.0, self.unit()),
        }
    }

    pub fn measure(self, bench: &Bench) -> io::Result<Figures> {
        let folder = folder(&bench.options);
        let folder = folder.ok_or_else(|| io::Error::other("give --cache-traces DIR"))?;
        let attacks = matches!(self, Self::Attacks);
        let mut verdicts = Vec::new();
        for traces in hosts(bench, &folder)?.values() {
            let scratch = tempfile::tempdir()?;
            let baseline = scratch.path().join("baseline.json");
            calibrate(bench, traces, &baseline)?;
            for trace in traces {
                verdicts.extend(trace.score(bench, &baseline, attacks)?);
            }
        }
        let count = |verdict: &str| verdicts.iter().filter(|it| *it == verdict).count();
        let (alarms, unjudged) = (count("suspect"), count("not-judged"));
        eprintln!(
            "{alarms} of {} raised an alarm; {unjudged} could not be judged",
            verdicts.len()
        );
        if unjudged == verdicts.len() {
            let why = format!("{} has no such trace that can be judged", folder.display());
            return Err(io::Error::other(why));
        }
        let skvm = match self {
            Self::Benign => alarms as f64,
            Self::Attacks => 100.0 * alarms as f64 / verdicts.len() as f64,
        };
        Ok(Figures::Cost { skvm, peer: None })
    }
}

fn hosts(bench: &Bench, folder: &Path) -> io::Result<BTreeMap<String, Vec<Trace>>> {
    let entries = fs::read_dir(folder)
        .map_err(|error| io::Error::other(format!("{}: {error}", folder.display())))?;
    let mut paths = entries
        .map(|it| Ok(it?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let Replay {
            vms,
            labelled_attacks,
        } = replay(bench, &path, |it| it)?;
        let is_attack = |vm: &Vm| match labelled_attacks.is_empty() {
            true => !name.contains("benign"),
            false => labelled_attacks.contains(&vm.name),
        };
        let ends = vms
            .iter()
            .filter(|it| !is_attack(it))
            .filter_map(|it| it.last_seconds);
        let host = name.split('-').next().unwrap_or_default();
        hosts.entry(host.to_owned()).or_default().push(Trace {
            path,
            labels: vms
                .iter()
                .map(|it| (it.name.clone(), is_attack(it)))
                .collect(),
            half: ends.reduce(f64::max).map(|it| (it / 2.0).to_string()),
        });
    }
    Ok(hosts)
}

/// `skvm` itself leaves out the series that a file labels as attacks.
fn calibrate(bench: &Bench, traces: &[Trace], baseline: &Path) -> io::Result<()> {
    for trace in traces {
        let Some(half) = &trace.half else { continue };
        let mut command = Command::new(&bench.skvm);
        command
            .args(["guard", "calibrate", "--until", half])
            .arg(&trace.path);
        command
            .arg("--baseline")
            .arg(baseline)
            .args(baseline.exists().then_some("--add"));
        let output = command.output()?;
        if !output.status.success() {
            let said = [output.stdout, output.stderr].concat();
            return Err(io::Error::other(String::from_utf8_lossy(&said).trim()));
        }
    }
    match traces.first().filter(|_| !baseline.exists()) {
        Some(trace) => Err(io::Error::other(format!(
            "the host of {} has no benign trace; add one with `benign` in its name",
            trace.path.display()
        ))),
        None => Ok(()),
    }
}

impl Trace {
    /// The verdicts on its attacks, or on the second half of its benign series.
    fn score(&self, bench: &Bench, baseline: &Path, attacks: bool) -> io::Result<Vec<String>> {
        let from = self.half.as_deref().filter(|_| !attacks).unwrap_or("0");
        let replay = replay(bench, &self.path, |it| {
            it.args(["--since", from, "--baseline"]).arg(baseline)
        })?;
        let scored = replay
            .vms
            .into_iter()
            .filter(|it| self.labels.get(&it.name) == Some(&attacks));
        let file = self.path.file_name().unwrap_or_default().display();
        let told = scored.inspect(|it| eprintln!("  {file}, {}: {}", it.name, it.verdict));
        Ok(told.map(|it| it.verdict).collect())
    }
}

fn replay(
    bench: &Bench,
    path: &Path,
    options: impl FnOnce(&mut Command) -> &mut Command,
) -> io::Result<Replay> {
    let mut command = Command::new(&bench.skvm);
    let output = options(command.args(["guard", "replay", "--json"]).arg(path)).output()?;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| io::Error::other(String::from_utf8_lossy(&output.stderr).trim()))
}
