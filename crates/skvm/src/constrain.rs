//! `skvm constrain`: demands on where a running daemon lets VMs run.

use serde_json::json;
use skvm_control::client;
use skvm_control::placement::{Constraint, Level};
use skvm_host::cpu::Cpu;

use crate::config_file::ConfigFile;
use crate::failure::Failure;
use crate::output::Receipt;

/// Keep two VMs apart, reserve a CPU, or mark a VM as throttled
///
/// A constraint holds until it is lifted, through restarts of the daemon. One that cannot be met is
/// refused with the cause, and changes nothing. Give a VM by its name or its process id; `skvm
/// placement` lists both, and the constraints.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Let the vCPUs of two VMs share no physical core
    Apart {
        #[command(flatten)]
        options: Options,
        /// One VM
        vm: String,
        /// The other
        other: String,
        /// Let them share no last-level cache either
        #[arg(long)]
        cache: bool,
    },
    /// Keep VMs and the daemon's own threads off a CPU
    Reserve {
        #[command(flatten)]
        options: Options,
        /// The CPU's number
        cpu: usize,
    },
    /// Tell the manager that something else holds a VM back, so that it adds no I/O core for it
    Throttled {
        #[command(flatten)]
        options: Options,
        /// The VM
        vm: String,
    },
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    config: ConfigFile,
    /// Lift this constraint
    #[arg(long)]
    lift: bool,
    #[command(flatten)]
    receipt: Receipt,
}

impl Command {
    /// Returns once the constraint is met.
    pub fn run(self) -> Result<(), Failure> {
        let (options, constraint) = match self {
            Self::Apart {
                options,
                vm,
                other,
                cache,
            } => {
                let level = if cache { Level::Cache } else { Level::Core };
                let vms = [vm, other];
                (options, Constraint::Apart { vms, level })
            }
            Self::Reserve { options, cpu } => (options, Constraint::Reserve { cpu: Cpu(cpu) }),
            Self::Throttled { options, vm } => (options, Constraint::Throttled { vm }),
        };
        let order = if options.lift {
            client::lift
        } else {
            client::constrain
        };
        let action = if options.lift { "lift" } else { "set" };
        let facts = json!({ "action": action, "constraint": constraint });
        order(&options.config.control_socket()?, constraint)?;
        options.receipt.give(facts, None)
    }
}
