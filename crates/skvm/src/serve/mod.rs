//! `skvm serve`: a supervisor that opens things, and a worker that serves guests with them.

mod relay;
mod scribe;
mod supervisor;
mod worker;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{io, process};

use skvm_blk::DiskOptions;
use skvm_control::config::{Disk, Format, MAX_QUEUES, OnError, Share, Sources};
use skvm_control::sandbox::Seccomp;
use skvm_iocore::Quota;

pub use self::relay::relay;
pub use self::scribe::transcribe;
pub use self::worker::work;
use crate::config_file::ConfigFile;
use crate::failure::Failure;

/// How long requests in flight have to finish when the daemon stops, or their device goes.
const DRAIN: Duration = Duration::from_secs(10);
/// How often free memory is returned.
const TIDYING: Duration = Duration::from_secs(10);

/// Serve the config's NICs, disks and RDMA adapters, in the foreground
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
    /// Take over from the program that this process ran before; `skvm upgrade` brings that about
    #[arg(long, hide = true)]
    inherit: bool,
}

impl Command {
    /// Serves until told to stop.
    pub fn run(self) -> Result<(), Failure> {
        if self.inherit {
            start_logging();
            return supervisor::succeed();
        }
        Seccomp::from_environment().map_err(Failure::usage)?;
        let sources = Sources::read_to_serve(&self.config.path)?;
        let config = sources.parse()?;
        start_logging();
        supervisor::supervise(sources, config, self.record.as_deref(), &mut None)
    }
}

/// Says whether this program can serve the will on standard input.
pub fn consent() -> Result<(), Failure> {
    supervisor::read_will(io::stdin())?.sources.parse()?;
    crate::output::print(skvm_control::upgrade::CONSENT)
}

/// The program that runs, even if a package has replaced its file.
pub const OWN_PROGRAM: &str = "/proc/self/exe";

/// A command that runs this very program.
fn own_command(subcommand: &str) -> process::Command {
    let mut command = process::Command::new(OWN_PROGRAM);
    command.arg0("skvm").arg(subcommand).current_dir("/");
    crate::service_manager::withhold(&mut command);
    command
}

/// Gives the process its proper name, which it lacks if it was started through `/proc`.
fn take_name() {
    let _ = rustix::thread::set_name(c"skvm");
}

/// Returns free memory to the kernel from now on. Threads come and go, and the C library would keep
/// the most that each of their heaps has ever held.
fn start_tidying() -> io::Result<()> {
    let tidy = || loop {
        std::thread::sleep(TIDYING);
        skvm_host::process::trim_heap();
    };
    let thread = std::thread::Builder::new().name("tidy".into());
    thread.spawn(tidy).map(drop)
}

/// Sends the log to standard error.
pub fn start_logging() {
    take_name();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        // Its report of a closed stderr would go to stderr, and panic.
        .log_internal_errors(false)
        .init();
}

fn disk_options(disk: &Disk) -> DiskOptions {
    let format = |format| match format {
        Format::Raw => skvm_blk::Format::Raw,
        Format::Qcow2 => skvm_blk::Format::Qcow2,
    };
    DiskOptions {
        name: disk.name.clone(),
        format: disk.format.map(format),
        allowed_backing: disk.allowed_backing.clone(),
        direct: disk.direct,
        on_error: match disk.on_error {
            OnError::Report => skvm_blk::OnError::Report,
            OnError::Pause => skvm_blk::OnError::Pause,
            OnError::PauseWhenFull => skvm_blk::OnError::PauseWhenFull,
        },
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
