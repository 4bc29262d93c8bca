//! `skvm model replay`: a recording, through the same policy that decided on it.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use serde::Serialize;
use skvm_control::sample::{Change, Sample};
use skvm_host::cpu;
use skvm_iocm::recording::{self, Header, Reader};
use skvm_iocm::{Kind, Memory, decide};

use super::{Outputs, SCHEMA};
use crate::failure::Failure;
use crate::output;
use crate::plot::{Figure, Line, Panel, Role};
use crate::table::Table;
use crate::text::printable;

/// The most decisions that are listed; later ones are only counted.
const MOST_LISTED: usize = 10_000;
/// A plot has up to this many points on a line, however long the recording is.
const MOST_POINTS: usize = 600;

/// Run a recording through the manager again, and list its decisions
///
/// `skvm serve --record FILE` writes a recording. The exit status is 1 if this skvm decides
/// otherwise than the one that recorded it. The samples after such a difference are those of a
/// host that went the recorded way, so only the first difference is meaningful.
#[derive(clap::Args)]
pub struct Command {
    /// The recording
    file: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Serialize)]
struct Replay {
    schema: u32,
    #[serde(flatten)]
    header: Header,
    samples: u64,
    seconds: f64,
    cut_short: bool,
    /// The samples on which the replay decided otherwise than the recording.
    differences: u64,
    first_difference: Option<Difference>,
    decision_count: u64,
    /// The first [`MOST_LISTED`] of the replay's.
    decisions: Vec<Entry>,
    #[serde(skip)]
    course: Course,
}

#[derive(Clone, Serialize)]
struct Entry {
    /// The name that the first queue to move had then, made printable.
    #[serde(skip)]
    device: Option<String>,
    seconds: f64,
    kind: Kind,
    change: Change,
    reason: String,
}

#[derive(Serialize)]
struct Difference {
    seconds: f64,
    recorded: Option<Entry>,
    replayed: Option<Entry>,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let name = self.file.display().to_string();
        let replay = self
            .replay()
            .map_err(|error| Failure::usage(format!("cannot replay {name}: {error}")))?;
        if self.outputs.json {
            output::print_json(&replay)?;
        } else {
            output::print(replay.text())?;
        }
        let figure = replay.course.figure(&name);
        self.outputs
            .plot
            .iter()
            .try_for_each(|file| figure.save(file))?;
        match replay.differences {
            0 => Ok(()),
            _ => Err(Failure::found()),
        }
    }

    fn replay(&self) -> Result<Replay, recording::Error> {
        let mut reader = Reader::new(BufReader::new(File::open(&self.file)?))?;
        let mut replay = Replay {
            schema: SCHEMA,
            header: reader.header().clone(),
            samples: 0,
            seconds: 0.0,
            cut_short: false,
            differences: 0,
            first_difference: None,
            decision_count: 0,
            decisions: Vec::new(),
            course: Course::default(),
        };
        let mut memory = Memory::default();
        while let Some((sample, taken)) = reader.read()? {
            replay.samples += 1;
            replay.seconds += sample.elapsed.as_secs_f64();
            replay.course.add(&sample);
            let seconds = replay.seconds;
            let entry = |kind, change: Change, reason| Entry {
                seconds,
                device: (change.moves.first())
                    .and_then(|(id, _)| reader.name(id.device))
                    .map(printable),
                kind,
                change,
                reason,
            };
            let recorded = taken.map(|it| entry(it.kind, it.change, it.reason));
            let replayed = decide(&replay.header.settings, &mut memory, &sample)
                .map(|it| entry(it.kind, it.change, it.reason.to_string()));
            replay.decision_count += u64::from(replayed.is_some());
            if replay.decisions.len() < MOST_LISTED {
                replay.decisions.extend(replayed.clone());
            }
            // A reason may be worded anew without being another decision.
            let [was, is] =
                [&recorded, &replayed].map(|it| it.as_ref().map(|it| (it.kind, &it.change)));
            if was != is {
                replay.differences += 1;
                replay.first_difference.get_or_insert(Difference {
                    seconds,
                    recorded,
                    replayed,
                });
            }
        }
        replay.cut_short = reader.is_cut_short();
        Ok(replay)
    }
}

impl Replay {
    fn text(&self) -> String {
        let mut table = Table::new(["SECONDS", "DECISION", "CHANGE", "REASON"]);
        for entry in &self.decisions {
            let seconds = format!("{:.2}", entry.seconds);
            table.row([
                &seconds,
                &entry.kind.name(),
                &entry.describe(),
                &entry.reason,
            ]);
        }
        let mut lines = Vec::new();
        if !self.decisions.is_empty() {
            lines.push(format!("{table}\n"));
        }
        let Self {
            samples,
            seconds,
            decision_count,
            ..
        } = self;
        lines.push(format!(
            "Samples: {samples}, over {seconds:.1} s. Decisions: {decision_count}."
        ));
        if self.decision_count > self.decisions.len() as u64 {
            lines.push(format!("Only the first {MOST_LISTED} are listed."));
        }
        if self.cut_short {
            lines.push("The last line was cut short, and is left out.".to_owned());
        }
        lines.push(match &self.first_difference {
            None => "The replay matches the recording.".to_owned(),
            Some(first) => {
                let [recorded, replayed] = [&first.recorded, &first.replayed].map(|it| match it {
                    Some(it) => format!("{} {} ({})", it.kind.name(), it.describe(), printable(&it.reason)),
                    None => "no change".to_owned(),
                });
                let (count, seconds) = (self.differences, first.seconds);
let [old, new] = [&self.header.skvm, env!("CARGO_PKG_VERSION")].map(printable);
                format!(
                    "Samples on which the replay differs: {count}. The first is at {seconds:.2} s:\n  \
                     skvm {old} recorded: {recorded}\n  skvm {new} replayed: {replayed}"
                )
            }
        });
        lines.join("\n")
    }
}

impl Entry {
    /// Its change, in a few words.
    fn describe(&self) -> String {
        let (change, mut parts) = (&self.change, Vec::new());
        for (sign, cpus) in [('+', &change.add), ('-', &change.remove)] {
            let mut cpus = cpus.clone();
            cpus.sort_unstable();
            if !cpus.is_empty() {
                parts.push(format!("{sign}CPU {}", cpu::format_list(&cpus)));
            }
        }
        if parts.is_empty() {
            parts.push(match &change.moves[..] {
                [(_, Some(to))] => {
                    let name = self.device.as_deref().unwrap_or("a queue");
                    format!("{name} to CPU {to}")
                }
                moves => format!("moves {} queues", moves.len()),
            });
        }
        parts.join(", ")
    }
}

/// The recording in stretches of time, which grow so that their number stays bounded.
#[derive(Default)]
struct Course {
    /// Sums of seconds, operations, and seconds of I/O cores, of I/O, and of vCPUs that run and wait.
    stretches: Vec<[f64; 6]>,
    /// The seconds after which a stretch is full.
    length: f64,
}

impl Course {
    fn add(&mut self, sample: &Sample) {
        let seconds = sample.elapsed.as_secs_f64();
        let sums = [
            seconds,
            sample.queues.iter().map(|it| it.operations as f64).sum(),
            seconds * sample.cores.len() as f64,
            sample.queues.iter().map(|it| it.busy.as_secs_f64()).sum(),
            sample.vcpus.total().run.as_secs_f64(),
            sample.vcpus.total().wait.as_secs_f64(),
        ];
        let join = |a: [f64; 6], b: [f64; 6]| std::array::from_fn(|at| a[at] + b[at]);
        match self.stretches.last_mut() {
            Some(last) if last[0] <= self.length => *last = join(*last, sums),
            _ => self.stretches.push(sums),
        }
        if self.stretches.len() > MOST_POINTS {
            let pairs = self.stretches.chunks(2);
            self.stretches = pairs
                .filter_map(|pair| pair.iter().copied().reduce(join))
                .collect();
            let seconds: f64 = self.stretches.iter().map(|it| it[0]).sum();
            self.length = seconds / self.stretches.len() as f64;
        }
    }

    fn figure(&self, file: &str) -> Figure {
        let line = |name: &str, role, sum: usize| {
            let mut end = 0.0;
            let point = |stretch: &[f64; 6]| {
                end += stretch[0];
                (end, stretch[sum] / stretch[0])
            };
            let points = self
                .stretches
                .iter()
                .filter(|it| it[0] > 0.0)
                .map(point)
                .collect();
            Line {
                name: name.to_owned(),
                role,
                points,
                ..Line::default()
            }
        };
        let panel = |title: &str, lines| Panel {
            title: title.to_owned(),
            x_label: "seconds".to_owned(),
            lines,
            ..Panel::default()
        };
        let rate = vec![line("frames and requests", Role::Other(4), 1)];
        let cpus = vec![
            line("I/O cores", Role::Subject, 2),
            line("busy with I/O", Role::Baseline, 3),
            line("vCPUs that run", Role::Other(1), 4),
            line("vCPUs that wait", Role::Other(2), 5),
        ];
        Figure {
            title: format!("The recording {file}"),
            rows: vec![
                (280, vec![panel("Frames and requests a second", rate)]),
                (300, vec![panel("CPUs", cpus)]),
            ],
        }
    }
}
