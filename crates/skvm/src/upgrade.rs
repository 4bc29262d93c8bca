//! `skvm upgrade`: replaces a running daemon's program, under its guests.

use std::env;
use std::path::{self, PathBuf};

use serde_json::json;
use skvm_control::client;

use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output::{self, Receipt};
use crate::text::{printable, some_of};

/// Hand the running daemon's guests to this version of skvm
///
/// The daemon keeps its process id, its sockets and the config that is in force. QEMU sees no
/// disconnection, and I/O pauses for some milliseconds. If the new program finds that it cannot
/// start, the old one goes on.
#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    config: ConfigFile,
    /// The path of the program to run, rather than this one
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    #[command(flatten)]
    receipt: Receipt,
}

impl Command {
    /// Returns once the old worker has ended.
    pub fn run(self) -> Result<(), Failure> {
        let program = self.program.map_or_else(env::current_exe, path::absolute);
        let (program, control) = (
            program.map_err(Failure::usage)?,
            self.config.control_socket()?,
        );
        let stranded = client::upgrade(&control, program.clone())?;
        if !stranded.is_empty() {
            output::tell(format_args!(
                "warning: {} could not be passed on, and must connect again; see the daemon's log",
                printable(&some_of(&stranded))
            ));
        }
        let version = client::status(&control)?.version;
        let program = program.to_string_lossy();
        self.receipt.give(
            json!({ "version": version, "program": program, "stranded_devices": stranded }),
            Some(format!("The daemon runs skvm {version}, from {program}.")),
        )
    }
}
