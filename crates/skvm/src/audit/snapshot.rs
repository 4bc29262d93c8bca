//! `skvm audit snapshot`: a host's facts, in a small archive.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use serde_json::json;
use skvm_control::config::Audit;
use skvm_host::snapshot;

use super::{file, input};
use crate::calendar;
use crate::failure::Failure;
use crate::output;
use crate::text::{count, printable};

/// Write a small archive from which this host can be audited elsewhere
///
/// It holds the facts that the audit reads, with the names of the host, its VMs and their tenants.
/// It holds no password, key or disk path. Read it with `skvm audit --root`, or compare two with
/// `skvm audit diff`. Root sees more than other users do.
#[derive(clap::Args)]
pub(super) struct Command {
    /// The archive; `-` is standard output [default: skvm-snapshot-DATE-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take it of a folder that holds another host's etc, proc and sys
    #[arg(long, value_name = "PATH")]
    root: Option<PathBuf>,
    /// The config whose tenants and waivers go with it [default: that host's, if any]
    #[arg(short = 'c', long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Say what was written in one JSON document
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let path = self.output.unwrap_or_else(|| {
            let moment = calendar::moment(calendar::now()).replace(['-', ':'], "");
            format!("skvm-snapshot-{}.tar.gz", moment.replace(' ', "-")).into()
        });
        if file::is_stdout(&path) && (self.json || io::stdout().is_terminal()) {
            return Err(Failure::usage(
                "the archive cannot go to a terminal, or with --json; name a file with --output",
            ));
        }
        file::check_is_not_among(&path, self.root.iter().chain(&self.config))?;
        // The archive gets what is read from its tree, so the config is read from another.
        let root = self.root.as_deref();
        let config = input::config(self.config.as_deref(), Some(&input::open(root)?))?;
        let toml = (config != Audit::default()).then(|| config.to_toml());
        let extra = Vec::from_iter(toml.iter().map(|it| (input::CONFIG, it.as_bytes())));
        let (archive, facts) = snapshot::take(input::open(root)?, &extra)
            .map_err(|problem| Failure::failed(printable(&problem.to_string())))?;
        file::replace(&path, &archive)?;
        for problem in &facts.problems {
            output::tell(printable(&format!("warning: {problem}")));
        }
        if self.json {
            output::print_json(&json!({
                "schema": skvm_audit::report::SCHEMA,
                "path": path.to_string_lossy(),
                "bytes": archive.len(),
                "vm_count": facts.guests.len(),
            }))
        } else if file::is_stdout(&path) {
            Ok(())
        } else {
            let (kib, vms) = (
                archive.len().div_ceil(1024),
                count(facts.guests.len(), "VM"),
            );
            output::print(format_args!(
                "Wrote {} ({kib} KiB, {vms}).",
                file::shown(&path)
            ))
        }
    }
}
