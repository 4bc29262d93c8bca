//! `skvm completions`: the command line's definition, as a script for a shell.

use clap::ValueEnum;

use crate::failure::Failure;
use crate::output;

/// Print a script that completes skvm's commands and options in a shell
///
/// The Debian package installs these already.
///
/// Example: skvm completions bash > /etc/bash_completion.d/skvm
#[derive(clap::Args)]
pub struct Command {
    /// The shell to write for
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Command {
    /// Prints the script for the command line `skvm`.
    pub fn run(self, skvm: &clap::Command) -> Result<(), Failure> {
        let shell = match self.shell {
            Shell::Bash => clap_complete::Shell::Bash,
            Shell::Zsh => clap_complete::Shell::Zsh,
            Shell::Fish => clap_complete::Shell::Fish,
        };
        // The generators would offer hidden commands too.
        let commands = skvm.get_subcommands().filter(|it| !it.is_hide_set());
        let mut public = clap::Command::new("skvm")
            .version(env!("CARGO_PKG_VERSION"))
            .subcommands(commands.cloned());
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public, "skvm", &mut script);
        output::print(String::from_utf8_lossy(&script).trim_end())
    }
}
