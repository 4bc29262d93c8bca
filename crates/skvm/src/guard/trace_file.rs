//! The options that say how to read a file of cache counts, which `replay` and `calibrate` share.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::time::Duration;

use skvm_guard::cache::baseline::Baseline;
use skvm_guard::cache::recording::{Events, Options, Pattern, Reader};

use crate::audit::file::shown;
use crate::failure::Failure;
use crate::text::printable;

/// What to take from a file.
#[derive(clap::Args)]
#[command(next_help_heading = "Reading a file")]
pub(super) struct Selection {
    /// Take only the VMs of this name, in which * is any text; repeat it for more
    #[arg(long = "vm", value_name = "NAME", requires = "file")]
    pub vms: Vec<Pattern>,
    /// Add up the threads, CPUs or control groups of `perf stat` that match, as one VM
    #[arg(long = "sum", value_name = "VM=PATTERN", value_parser = group, requires = "file")]
    groups: Vec<(String, Pattern)>,
    /// Leave out the samples up to this time on the file's clock
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "file")]
    since: Option<Duration>,
    /// Leave out the samples after this time
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "file")]
    until: Option<Duration>,
    /// The event that counts accesses to the last-level cache [default: found by its name]
    #[arg(long, value_name = "EVENT", requires = "file")]
    accesses: Option<String>,
    /// The event that counts its misses
    #[arg(long, value_name = "EVENT", requires = "file")]
    misses: Option<String>,
    /// The event that counts instructions
    #[arg(long, value_name = "EVENT", requires = "file")]
    instructions: Option<String>,
}

impl Selection {
    /// Opens a file, or standard input for `-`.
    pub fn open(&self, path: &Path) -> Result<Reader, Failure> {
        let options = Options {
            events: Events {
                accesses: self.accesses.clone(),
                misses: self.misses.clone(),
                instructions: self.instructions.clone(),
            },
            groups: self.groups.clone(),
            vms: self.vms.clone(),
            from: self.since,
            until: self.until,
        };
        let reader = match path == Path::new("-") {
            true => Reader::new(BufReader::new(io::stdin()), options),
            false => {
                let file = File::open(path).map_err(|it| unusable(path, it))?;
                Reader::new(BufReader::new(file), options)
            }
        };
        reader.map_err(|it| unusable(path, it))
    }
}

pub(super) fn load_baseline(path: &Path) -> Result<Baseline, Failure> {
    Baseline::load(path).map_err(|it| unusable(path, it))
}

pub(super) fn unusable(path: &Path, why: impl Display) -> Failure {
    Failure::usage(format!("{}: {}", shown(path), printable(&why.to_string())))
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text
        .parse()
        .ok()
        .and_then(|it| Duration::try_from_secs_f64(it).ok());
    time.ok_or("give seconds, such as 2.5")
}

fn group(text: &str) -> Result<(String, Pattern), &'static str> {
    let parts = text.split_once('=').filter(|it| !it.0.is_empty());
    let (name, pattern) = parts.ok_or("give a name and a pattern, such as 'web=CPU */KVM-42*'")?;
    let Ok(pattern) = pattern.parse();
    Ok((name.to_owned(), pattern))
}
