//! `skvm audit diff`: what a new kernel or placement did.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use skvm_audit::Report;
use skvm_audit::diff::Diff;
use skvm_audit::report::SCHEMA;
use skvm_host::text::decode;

use super::input::{Input, Options};
use super::{Level, file, text};
use crate::failure::Failure;
use crate::output;
use crate::text::printable;

/// A report on 1,000 VMs has about 3 MB.
const MAX_REPORT_LEN: u64 = 64 << 20;

/// Show what changed between two audits
///
/// Each side is a snapshot, a folder for --root (`/` is this host, now), a kept output of `skvm
/// audit --json`, or one file for --from. The exit status is 1 if a finding is new or worse.
#[derive(clap::Args)]
pub(super) struct Command {
    /// The earlier state
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The later one
    #[arg(value_name = "B")]
    after: PathBuf,
    #[command(flatten)]
    options: Options,
    /// Exit with 1 if a finding that is this grave, or graver, is new or worse
    #[arg(
        long,
        value_name = "SEVERITY",
        default_value = "low",
        ignore_case = true
    )]
    fail_on: Level,
    /// Do not fail on findings that are unknown
    #[arg(long)]
    allow_unknown: bool,
    /// Cut no list short
    #[arg(long)]
    all: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let (before, after) = (self.report(&self.before)?, self.report(&self.after)?);
        let owners = BTreeMap::from_iter(before.vms.iter().map(|it| (&it.name, &it.tenant)));
        let owners_after = BTreeMap::from_iter(after.vms.iter().map(|it| (&it.name, &it.tenant)));
        if (owners.iter()).any(|(vm, tenant)| owners_after.get(vm).is_some_and(|it| it != tenant)) {
            output::tell(
                "warning: VMs have other tenants on each side, which alone changes findings; to judge both alike, pass --config",
            );
        }
        let diff = Diff::new(&before, &after);
        match self.json {
            true => output::print_json(&diff)?,
            false => output::print(text::diff(&diff, self.all))?,
        }
        match diff.regresses(self.fail_on.threshold(self.allow_unknown)) {
            true => Err(Failure::found()),
            false => Ok(()),
        }
    }

    fn report(&self, path: &Path) -> Result<Report, Failure> {
        let refuse =
            |why: String| Failure::usage(format!("{}: {}", file::shown(path), printable(&why)));
        let mut input = Input {
            options: self.options.clone(),
            ..Input::default()
        };
        let mut bytes = Vec::new();
        if !path.is_dir() {
            let read =
                File::open(path).and_then(|it| it.take(MAX_REPORT_LEN + 1).read_to_end(&mut bytes));
            if read.map_err(|error| refuse(error.to_string()))? as u64 > MAX_REPORT_LEN {
                return Err(refuse(format!(
                    "it is larger than {} MiB",
                    MAX_REPORT_LEN >> 20
                )));
            }
        }
        let (text, _) = decode(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim_start();
        // `lscpu --json` starts alike.
        if text.starts_with('{') && text.contains("\"schema\"") {
            return kept(text).map_err(refuse);
        }
        if !path.is_dir() && !path.is_file() {
            return Err(refuse(
                "only a JSON report can come through a pipe; save it to a file".to_owned(),
            ));
        }
        let is_archive = bytes.starts_with(b"\x1f\x8b") || bytes.get(257..262) == Some(b"ustar");
        match path.is_dir() || is_archive {
            true => input.root = Some(path.to_owned()),
            false => input.from.push(path.to_owned()),
        }
        let outcome = input.audit(None)?;
        outcome.check_inputs().map(|()| outcome.report)
    }
}

fn kept(text: &str) -> Result<Report, String> {
    #[derive(Deserialize)]
    struct Head {
        schema: u32,
    }
    let wrong = |error| format!("it is no output of `skvm audit --json`: {error}");
    match serde_json::from_str::<Head>(text).map_err(wrong)?.schema {
        SCHEMA => serde_json::from_str(text).map_err(wrong),
        other => Err(format!(
            "it has schema {other}, and this skvm reads {SCHEMA}; use the skvm that wrote it"
        )),
    }
}
