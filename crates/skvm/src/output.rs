//! Standard output and standard error. Unlike `println!`, nothing here panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::failure::Failure;

/// Writes a command's result, and a newline. A reader that has left, as `head` does, is no failure.
pub fn print(text: impl Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::failed(format!(
            "cannot write to standard output: {error}"
        ))),
        _ => Ok(()),
    }
}

/// Writes a command's result as one JSON document.
pub fn print_json(document: &impl Serialize) -> Result<(), Failure> {
    print(serde_json::to_string_pretty(document).map_err(Failure::failed)?)
}

/// Writes a line for the operator to standard error, if that is still open.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// The `--json` of a command that gives an order, and otherwise has little or nothing to say.
#[derive(clap::Args)]
pub struct Receipt {
    /// Say what was done in one JSON document
    #[arg(long)]
    json: bool,
}

impl Receipt {
    const SCHEMA: u32 = 1;

    /// Prints the object `facts` if that was asked for, and otherwise any `words`.
    pub fn give(&self, mut facts: Value, words: Option<String>) -> Result<(), Failure> {
        facts["schema"] = Self::SCHEMA.into();
        match self.json {
            true => print_json(&facts),
            false => words.map_or(Ok(()), print),
        }
    }
}
