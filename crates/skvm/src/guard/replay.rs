//! `skvm guard replay`: the cache guard's detectors on a file.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use skvm_guard::cache::detect::{Detector, Doubt, Kind, Settings};
use skvm_guard::cache::recording::{Events, Format, Judgement, Outcome, Pattern, Record, Replay};

use super::trace_file::{self, Selection, unusable};
use crate::failure::Failure;
use crate::output;
use crate::table::Table;
use crate::text::{count, printable};

/// Look for a cache spy in a recording, or in the output of `perf stat -I`
///
/// Samples of up to 2 ms suit every rule. Samples of over 12 ms need a baseline, which `skvm guard
/// calibrate` writes. The exit status is 1 on an alarm, 0 on none, and 2 if no VM could be judged.
#[derive(clap::Args)]
pub struct Command {
    /// The file, or - for standard input
    file: PathBuf,
    /// `default`, or `paper` for the rule of the SCAM paper alone
    #[arg(long, value_name = "NAME", default_value_t)]
    detector: Kind,
    /// The normal loads of the host on which the file was made
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The VMs that may be victims [default: those that a recording marks, or else all]
    #[arg(long, value_name = "NAME")]
    protect: Vec<Pattern>,
    /// The paper's threshold: the intervals of 100 ms that must show its pattern
    #[arg(long, value_name = "N", default_value_t = Settings::default().score,
          value_parser = clap::value_parser!(u32).range(1..=10_000))]
    score: u32,
    /// The time in which that score must be reached [default: 0.2 for each point]
    #[arg(long, value_name = "SECONDS", value_parser = trace_file::seconds)]
    within: Option<Duration>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
struct Document {
    schema: u32,
    format: Format,
    detector: Kind,
    events: Events,
    #[serde(flatten)]
    outcome: Outcome,
    /// The VMs that the file itself calls attacks.
    labelled_attacks: Vec<String>,
    warnings: Vec<String>,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let document = self.replay()?;
        match self.json {
            true => output::print_json(&document)?,
            false => output::print(text(&document))?,
        }
        let Outcome { vms, alarms } = &document.outcome;
        if !alarms.is_empty() {
            return Err(Failure::found());
        }
        match vms.iter().map(|it| it.doubt).collect::<Option<Vec<_>>>() {
            Some(doubts) => Err(unusable(
                &self.file,
                nothing_judged(doubts.into_iter().max()),
            )),
            None => Ok(()),
        }
    }

    fn settings(&self) -> Result<Settings, Failure> {
        let usual = Settings::default();
        let within = self
            .within
            .unwrap_or(usual.within / usual.score * self.score);
        if within < Duration::from_millis(100) * self.score {
            return Err(Failure::usage(
                "no VM can reach that score, since it rises by 1 in 100 ms at most; raise --within",
            ));
        }
        if self.detector == Kind::Paper && self.baseline.is_some() {
            return Err(Failure::usage(
                "the paper's detector uses no baseline; leave out --baseline",
            ));
        }
        Ok(Settings {
            kind: self.detector,
            score: self.score,
            within,
            ..usual
        })
    }

    fn replay(&self) -> Result<Document, Failure> {
        let settings = self.settings()?;
        let baseline = self.baseline.as_deref().map(trace_file::load_baseline);
        let mut replay = Replay::new(Detector::new(settings, baseline.transpose()?));
        let mut reader = self.selection.open(&self.file)?;
        let format = reader.format();
        for record in &mut reader {
            let mut record = record.map_err(|it| unusable(&self.file, it))?;
            if let Record::Add {
                name, protected, ..
            } = &mut record
            {
                *protected = match self.protect.is_empty() {
                    true => *protected || format != Format::Recording,
                    false => self.protect.iter().any(|it| it.matches(name)),
                };
            }
            replay
                .take(&record)
                .map_err(|it| unusable(&self.file, it))?;
        }
        let (outcome, remarks) = (replay.finish(), reader.remarks());
        let is_unknown = |it: &&Pattern| !outcome.vms.iter().any(|vm| it.matches(&vm.name));
        if let Some(name) = self
            .selection
            .vms
            .iter()
            .chain(&self.protect)
            .find(is_unknown)
        {
            let why =
                format!("no VM goes by \"{name}\"; without --vm and --protect, all are listed");
            return Err(unusable(&self.file, why));
        }
        Ok(Document {
            schema: 1,
            format,
            detector: self.detector,
            events: remarks.events,
            outcome,
            labelled_attacks: remarks.attacks.into_iter().collect(),
            warnings: remarks.warnings,
        })
    }
}

fn nothing_judged(doubt: Option<Doubt>) -> String {
    let doubt = doubt.unwrap_or(Doubt::NoSamples);
    let cure = match doubt {
        Doubt::NoSamples => "record while the VMs run, and check --since and --until",
        Doubt::NoAccesses => "record a VM that runs, on a host with hardware counters",
        Doubt::TooFew => "record for longer: 2 s, and at least 20 samples",
        Doubt::TooCoarse => "record with `perf stat -I 1`, or use the default detector",
        Doubt::NoBaseline => {
            "learn one from benign load with `skvm guard calibrate FILE --baseline OUT` and give \
             it as --baseline, or record with `perf stat -I 1`"
        }
    };
    format!("nothing was judged: {doubt}; {cure}")
}

fn text(
    Document {
        outcome, warnings, ..
    }: &Document,
) -> String {
    let mut table = Table::new([
        "VM",
        "SAMPLES",
        "SAMPLE MS",
        "MISS RATIO",
        "JUDGED",
        "VERDICT",
    ]);
    for vm in &outcome.vms {
        let figure = |it: Option<f64>| it.map_or("-".to_owned(), |it| format!("{it:.3}"));
        let verdict = match (vm.verdict, vm.doubt) {
            (Judgement::Suspect, _) => "suspect".to_owned(),
            (_, Some(doubt)) => format!("not judged: {doubt}"),
            (_, None) => "no alarm".to_owned(),
        };
        table.row([
            &printable(&vm.name),
            &vm.samples,
            &figure(vm.sample_seconds.map(|it| it * 1e3)),
            &figure(vm.miss_ratio),
            &format!("{:.0}%", vm.judged_share * 100.0),
            &verdict,
        ]);
    }
    let mut lines = vec![table.to_string(), String::new()];
    for it in &outcome.alarms {
        let end = it
            .over_seconds
            .map_or("the end".to_owned(), |it| format!("{it:.1} s"));
        let start = it.alarm.raised.as_secs_f64();
        lines.push(printable(&format!(
            "From {start:.1} s to {end}: {}",
            it.alarm
        )));
    }
    lines.extend(warnings.iter().map(|it| format!("Warning: {it}.")));
    let judged = outcome.vms.iter().filter(|it| it.doubt.is_none()).count();
    let all = count(outcome.vms.len(), "VM");
    lines.push(match judged {
        0 => "No VM was judged.".to_owned(),
        _ => format!(
            "{}; {judged} of {all} judged.",
            count(outcome.alarms.len(), "alarm")
        ),
    });
    lines.join("\n")
}
