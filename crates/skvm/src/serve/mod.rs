//! `skvm serve`: a supervisor that opens things, and a worker that serves guests with them.

mod scribe;
mod supervisor;
mod worker;

use std::path::PathBuf;

use skvm_blk::DiskOptions;
use skvm_control::config::{Disk, MAX_QUEUES, Share, Sources};
use skvm_iocore::Quota;

pub use self::scribe::transcribe;
pub use self::worker::work;
use crate::config_file::ConfigFile;
use crate::failure::Failure;

/// Serve the config's NICs and disks, in the foreground
///
/// Each device listens on run_dir/NAME.sock for one front end at a time. A manager keeps between
/// cores.min and cores.max polling I/O cores, as the load needs. With none, each device has a
/// thread that sleeps until its guest kicks it. Events are logged to standard error. SIGTERM or
/// Ctrl-C lets the requests in flight finish, restores the VMs' affinities, and removes the sockets.
/// SIGHUP reloads the config, as `skvm reload` does.
#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    config: ConfigFile,
    /// Write the manager's samples and decisions to this new file, for `skvm model`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
}

impl Command {
    /// Serves until told to stop.
    pub fn run(self) -> Result<(), Failure> {
        let sources = Sources::read_to_serve(&self.config.path)?;
        let config = sources.parse()?;
        start_logging();
        supervisor::supervise(sources, config, self.record.as_deref())
    }
}

fn start_logging() {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        // Its report of a closed stderr would go to stderr, and panic.
        .log_internal_errors(false)
        .init();
}

fn disk_options(disk: &Disk) -> DiskOptions {
    DiskOptions {
        read_only: disk.read_only,
        block_size: disk.block_size,
        discard: disk.discard,
        serial: disk.serial.clone(),
        queues: disk.queues.unwrap_or(MAX_QUEUES),
    }
}

fn quota(share: Share) -> Quota {
    Quota::new(share.weight, share.operations, share.bytes)
}
