//! `skvm lab plans`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use skvm_display::table::Table;
use skvm_display::text::printable;
use skvm_lab::plan;

use super::Options;
use crate::failure::Failure;
use crate::output;

/// List the plans that are built in, or copy one to change it
#[derive(Args)]
pub struct Command {
    /// List this folder's plans too; with --copy, write there [default: .]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Write this built-in plan and its files out
    #[arg(long, value_name = "PLAN")]
    copy: Option<String>,
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        let folder = self.dir.as_deref();
        if let Some(name) = &self.copy {
            let files = plan::copy_out(name, folder.unwrap_or(Path::new(".")));
            let files =
                files.map_err(|error| Failure::usage(format!("cannot copy {name}: {error}")))?;
            return match options.json {
                true => output::print_json(&json!({"schema": 1, "files": files})),
                false => files
                    .iter()
                    .try_for_each(|file| output::print(file.display())),
            };
        }
        let plans = plan::catalog(folder).map_err(|error| {
            Failure::usage(format!(
                "cannot list {}: {error}; name a folder of plans",
                folder.unwrap_or(Path::new("")).display()
            ))
        })?;
        if options.json {
            return output::print_json(&json!({"schema": 1, "plans": plans}));
        }
        let mut table = Table::new(["PLAN", "FROM", "TITLE"]);
        for plan in &plans {
            let from = plan
                .path
                .as_ref()
                .map_or("built in".into(), |path| path.to_string_lossy());
            let title = plan
                .error
                .as_ref()
                .map_or(plan.title.clone(), |why| format!("error: {why}"));
            table.row([
                &printable(&plan.name),
                &printable(&from),
                &printable(&title),
            ]);
        }
        output::print(table)
    }
}
