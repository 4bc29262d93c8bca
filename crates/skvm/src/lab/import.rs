//! `skvm lab import`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use serde::Serialize;
use skvm_display::number::quantity;
use skvm_display::table::Table;
use skvm_display::text::{count, printable};
use skvm_lab::import::{self, File, Stored};
use skvm_lab::reading::{Metric, Reading};

use super::Options;
use crate::failure::Failure;
use crate::output::{print, print_json};

const SCHEMA: u32 = 1;
/// The most runs of one file that the table shows.
const MOST_ROWS: usize = 20;

/// Store the output of benchmarks that you have run yourself
///
/// Each file becomes a campaign, to compare and report like any other. The tool is recognised by
/// the file's content. A file that is there already is not stored again. A file that is cut short
/// or unknown is refused, with exit status 2, and the others are stored.
#[derive(Args)]
pub struct Command {
    /// A tool's output, or one number a line; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The campaign's name [default: the file's]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Read only this tool's output
    #[arg(long, value_name = "TOOL", value_parser = PossibleValuesParser::new(import::FORMATS))]
    format: Option<String>,
    /// The unit of samples whose file states none
    #[arg(long, value_parser = PossibleValuesParser::new(import::UNITS))]
    unit: Option<String>,
}

struct Imported {
    file: String,
    stored: Stored,
    readings: Vec<Reading>,
}

#[derive(Serialize)]
struct Report<'a> {
    schema: u32,
    runs: Vec<Run<'a>>,
    refused: &'a [Refusal],
}

#[derive(Serialize)]
struct Run<'a> {
    file: &'a str,
    campaign: i64,
    name: &'a str,
    new: bool,
    tool: &'a str,
    headline: Option<&'a str>,
    failure: Option<&'a str>,
    notes: &'a [String],
    metrics: BTreeMap<String, &'a Metric>,
}

#[derive(Serialize)]
struct Refusal {
    file: String,
    reason: String,
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        let (mut store, mut imported, mut refused) = (None, Vec::new(), Vec::new());
        for path in &self.files {
            let (file, name) = match path.as_os_str() == "-" {
                true => ("standard input".into(), "stdin".into()),
                false => (
                    path.to_string_lossy(),
                    path.file_name().unwrap_or_default().to_string_lossy(),
                ),
            };
            let file = file.into_owned();
            match self.read(path) {
                Ok(read) => {
                    // No database is made for files that are all refused.
                    let store = match &mut store {
                        Some(store) => store,
                        none => none.insert(options.create()?),
                    };
                    let stored = read.store(store, self.name.as_deref().unwrap_or(&name))?;
                    imported.push(Imported {
                        file,
                        stored,
                        readings: read.readings,
                    });
                }
                Err(reason) => refused.push(Refusal { file, reason }),
            }
        }
        if options.json {
            let runs = imported.iter().flat_map(Imported::runs).collect();
            print_json(&Report {
                schema: SCHEMA,
                runs,
                refused: &refused,
            })?;
        } else if !imported.is_empty() {
            let parts: Vec<_> = imported.iter().map(Imported::text).collect();
            print(parts.join("\n\n"))?;
        }
        let reasons = refused
            .iter()
            .map(|it| format!("{}: {}", printable(&it.file), printable(&it.reason)));
        match refused.is_empty() {
            true => Ok(()),
            false => Err(Failure::usage(reasons.collect::<Vec<_>>().join("\n"))),
        }
    }

    fn read(&self, path: &Path) -> Result<File, String> {
        let source: io::Result<Box<dyn Read>> = match path.as_os_str() == "-" {
            true => Ok(Box::new(io::stdin())),
            false if path.is_dir() => return Err("it is a folder; name the files in it".to_owned()),
            false => fs::File::open(path).map(|it| Box::new(it) as _),
        };
        // One byte more shows that it is too large, however long it goes on.
        let mut bytes = Vec::new();
        source
            .and_then(|it| {
                it.take(import::MAX_BYTES as u64 + 1)
                    .read_to_end(&mut bytes)
            })
            .map_err(|error| format!("{error}; check its name, and that you may read it"))?;
        File::read(bytes, self.format.as_deref(), self.unit.as_deref()).map_err(|it| it.to_string())
    }
}

impl Imported {
    /// Each run, with its place among its tool's if there are several.
    fn numbered(&self) -> impl Iterator<Item = (Option<usize>, &Reading)> {
        let tools = self.readings.chunk_by(|a, b| a.tool == b.tool);
        tools.flat_map(|runs| {
            (1..)
                .zip(runs)
                .map(move |(place, it)| ((runs.len() > 1).then_some(place), it))
        })
    }

    fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.numbered().map(|(place, reading)| {
            let mut metrics: BTreeMap<_, _> = reading
                .metrics
                .iter()
                .map(|(name, it)| (name.clone(), it))
                .collect();
            // So that the metrics of all of a file's runs fit into one table.
            let own = reading
                .metrics
                .iter()
                .filter(|it| !import::TOTALS.contains(&it.0.as_str()));
            metrics.extend(own.filter_map(|(name, it)| Some((format!("{name}[{}]", place?), it))));
            Run {
                file: &self.file,
                campaign: self.stored.campaign,
                name: &self.stored.name,
                new: self.stored.is_new,
                tool: &reading.tool,
                headline: reading.headline.as_deref(),
                failure: reading.failure.as_deref(),
                notes: &reading.notes,
                metrics,
            }
        })
    }

    fn text(&self) -> String {
        let Stored {
            campaign,
            name,
            is_new,
        } = &self.stored;
        let (file, name) = (printable(&self.file), printable(name));
        if !is_new {
            return format!("{file} is stored already, as campaign {campaign}, {name}.");
        }
        let mut table = Table::new(["RUN", "TOOL", "METRIC", "RESULT"]);
        let mut notes = Vec::new();
        for (index, (place, reading)) in self.numbered().enumerate() {
            let headline = reading.headline.as_deref();
            let figure = headline
                .and_then(|it| Some(quantity(reading.number(it)?, &reading.metrics[it].unit)));
            let result = match &reading.failure {
                Some(why) => format!("failed: {why}"),
                None => figure.unwrap_or_else(|| count(reading.metrics.len(), "metric")),
            };
            if index < MOST_ROWS {
                table.row([
                    &place.unwrap_or(1),
                    &reading.tool,
                    &printable(headline.unwrap_or("-")),
                    &printable(&result),
                ]);
                notes.extend(reading.notes.iter().map(|note| match place {
                    Some(place) => format!("\nNote on run {place}: {}.", printable(note)),
                    None => format!("\nNote: {}.", printable(note)),
                }));
            }
        }
        let more = self
            .readings
            .len()
            .checked_sub(MOST_ROWS)
            .filter(|it| *it > 0);
        let more = more
            .map(|it| format!("\nand {it} more; --json has all"))
            .unwrap_or_default();
        format!(
            "Stored {file} as campaign {campaign}, {name}.\n{table}{more}{}",
            notes.concat()
        )
    }
}
