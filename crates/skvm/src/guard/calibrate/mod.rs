//! `skvm guard calibrate`: what is normal on this host, for both guards.

mod functions;
mod lesson;
mod live;

use std::path::PathBuf;
use std::time::Duration;
use std::{panic, thread};

use serde::Serialize;
use skvm_control::config::Sources;

use self::lesson::{Learnt, Lesson};
use self::live::Counters;
use super::trace_file::Selection;
use crate::audit::file::{check_is_not_among, shown};
use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output;

/// Watch legal load: propose each function's limits, and learn the cache guard's baseline
///
/// Run the highest load that tenants may have meanwhile. The proposed rate is 1% above the highest
/// over any second. The baseline lists the ways in which the VMs used the cache; with FILE, it is
/// learnt from recordings or from `perf stat -I`, and no config is read. Nothing is throttled. The
/// exit status is 1 if a function has no proposal, no load was learnt, or a VM looked like a spy.
#[derive(clap::Args)]
pub struct Command {
    /// Files of benign load to learn from, instead of watching
    #[arg(requires = "baseline", conflicts_with_all = ["seconds", "record"])]
    file: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
    /// For how long to watch
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(2..))]
    seconds: u32,
    /// Where to write the baseline [default: the `baseline` of [guard.cache]]
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Keep the loads that the baseline has
    #[arg(long)]
    add: bool,
    /// Also write the cache counts to a recording, for `skvm guard replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
struct Document {
    schema: u32,
    functions: Vec<functions::Entry>,
    cache: Option<Learnt>,
}

impl Command {
    pub(super) fn run(self) -> Result<(), Failure> {
        let (functions, cache) = match self.file.is_empty() {
            true => self.watch()?,
            false => (Vec::new(), Some(self.read()?)),
        };
        let is_whole = functions.iter().all(|it| it.proposal.is_some())
            && cache.as_ref().is_none_or(Learnt::is_sound);
        if self.json {
            output::print_json(&Document {
                schema: 1,
                functions,
                cache,
            })?;
        } else {
            let parts = functions.iter().map(functions::Entry::text);
            output::print(Vec::from_iter(parts.chain(cache.map(|it| it.text()))).join("\n\n"))?;
        }
        is_whole.then_some(()).ok_or_else(Failure::found)
    }

    fn read(&self) -> Result<Learnt, Failure> {
        let mut lesson = Lesson::new(self.baseline.clone(), self.add)?;
        for path in &self.file {
            lesson.read(path, self.selection.open(path)?)?;
        }
        lesson.finish()
    }

    fn watch(&self) -> Result<(Vec<functions::Entry>, Option<Learnt>), Failure> {
        let sources = Sources::read(&self.config.path)?;
        let (guard, span) = (sources.guard()?, Duration::from_secs(self.seconds.into()));
        functions::check(&guard, span)?;
        let configured = guard.cache.as_ref().and_then(|it| it.baseline.clone());
        let baseline = self.baseline.clone().or(configured);
        let wants_cache = baseline.is_some() || self.record.is_some();
        if !wants_cache && guard.functions.is_empty() {
            return Err(Failure::usage(format!(
                "{} has nothing to guard or calibrate; add a [[guard.function]], or give --baseline \
                 for the cache guard",
                shown(&self.config.path)
            )));
        }
        if let Some(record) = &self.record {
            check_is_not_among(record, baseline.iter().chain([&self.config.path]))?;
        }
        let cache = wants_cache.then(|| {
            let lesson = Lesson::new(baseline, self.add)?;
            let settings = guard.cache.clone().unwrap_or_default();
            let counters =
                Counters::open(&settings, &sources.parse()?.vms, self.record.as_deref())?;
            Ok::<_, Failure>((lesson, counters))
        });
        let cache = cache.transpose()?;
        output::tell(format_args!("Watching for {} s.", self.seconds));
        thread::scope(|scope| {
            let functions = scope.spawn(|| functions::watch(&guard, span));
            let learnt = cache.map(|(mut lesson, counters)| {
                counters.teach(&mut lesson, span)?;
                lesson.finish()
            });
            let functions = functions
                .join()
                .unwrap_or_else(|it| panic::resume_unwind(it));
            Ok((functions, learnt.transpose()?))
        })
    }
}
