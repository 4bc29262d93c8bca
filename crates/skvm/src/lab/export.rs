//! `skvm lab export`.

use std::io::{self, BufWriter, ErrorKind};
use std::path::PathBuf;

use clap::Args;
use skvm_lab::report::{self, export};

use super::Options;
use crate::failure::Failure;
use crate::output;
use crate::text::count;

/// Print every stored run, as CSV or JSON
///
/// The CSV has a row for each metric of each run. Runs that failed are among them: only those count
/// whose `state` is `ok` and whose `case_state` is not `failed`.
#[derive(Args)]
pub struct Command {
    /// The campaigns' numbers or names [default: all]
    campaigns: Vec<String>,
    /// Also write each tool's own output, and each host's facts, into this folder
    #[arg(long, value_name = "DIR")]
    raw: Option<PathBuf>,
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        let store = options.open()?;
        let named = self
            .campaigns
            .iter()
            .map(|it| Ok(store.find_campaign(it)?.id));
        let campaigns = match self.campaigns.is_empty() {
            true => store.campaign_numbers()?,
            false => named.collect::<Result<_, Failure>>()?,
        };
        if let Some(folder) = &self.raw {
            let runs = count(export::raw(&store, &campaigns, folder)?, "run");
            output::tell(format_args!(
                "Wrote the files of {runs} to {}",
                folder.display()
            ));
        }
        let out = BufWriter::new(io::stdout().lock());
        let written = match options.json {
            true => export::json(&store, &campaigns, out),
            false => export::csv(&store, &campaigns, out),
        };
        match written {
            Err(report::Error::Stream(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            other => Ok(other?),
        }
    }
}
