//! The `skvm` command.

mod adopt;
mod args;
mod audit;
mod completions;
mod config_file;
mod constrain;
#[cfg(test)]
mod conventions;
mod demo;
mod device;
mod exposition;
mod failure;
mod guard;
mod kcore;
mod lab;
mod manpages;
mod model;
mod output;
mod placement;
mod reload;
mod serve;
mod service_manager;
mod status;
mod top;
mod upgrade;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use skvm_display::{calendar, plot, table, text};

/// Makes a stock QEMU/KVM host faster and safer
///
/// skvm serves guests' network, disks and RDMA from shared polling I/O cores. List the devices in a
/// config file, run `skvm serve`, and start each VM with what `skvm args` prints. `skvm status` shows
/// how they are doing.
///
/// `skvm audit` says which tenant can reach which, and `skvm guard` contains one that attacks another.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "Exit status: 0 done, 1 found something, 2 bad usage or input, 3 failed."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(adopt::init::Command),
    Check(adopt::check::Command),
    Serve(serve::Command),
    Reload(reload::Command),
    Upgrade(upgrade::Command),
    Demo(demo::Command),
    Args(args::Command),
    Status(status::Command),
    Top(top::Command),
    #[command(subcommand)]
    Device(device::Command),
    Placement(placement::Command),
    Model(model::Command),
    Audit(audit::Command),
    #[command(subcommand)]
    Constrain(constrain::Command),
    #[command(subcommand)]
    Guard(guard::Command),
    Lab(lab::Command),
    #[command(subcommand)]
    Kcore(kcore::Command),
    Completions(completions::Command),
    Manpages(manpages::Command),
    /// The half of `serve` that has no privilege; `serve` starts it
    #[command(hide = true)]
    Worker,
    /// Writes the file of `serve --record`; `serve` starts it
    #[command(hide = true)]
    Scribe,
    /// Takes one link to another host through an RDMA device; `serve` starts it
    #[command(hide = true)]
    Relay,
    /// Says whether this program could take a daemon over; that daemon asks
    #[command(hide = true)]
    Heir,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Init(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Worker => serve::work(),
        Command::Scribe => serve::transcribe(),
        Command::Relay => serve::relay(),
        Command::Reload(command) => command.run(),
        Command::Upgrade(command) => command.run(),
        Command::Heir => serve::consent(),
        Command::Demo(command) => command.run(),
        Command::Args(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Top(command) => command.run(),
        Command::Device(command) => command.run(),
        Command::Placement(command) => command.run(),
        Command::Model(command) => command.run(),
        Command::Audit(command) => command.run(),
        Command::Constrain(command) => command.run(),
        Command::Guard(command) => command.run(),
        Command::Lab(command) => command.run(),
        Command::Kcore(command) => command.run(),
        Command::Completions(command) => command.run(&Cli::command()),
        Command::Manpages(command) => command.run(Cli::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if failure.is_error() {
                output::tell(format_args!("error: {failure}"));
            }
            failure.exit_code()
        }
    }
}
