//! `skvm manpages`: the command line's definition, as manual pages.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap_mangen::Man;

use crate::failure::Failure;

/// Write a manual page for each command into a folder
///
/// The Debian package installs these already.
///
/// Example: skvm manpages /usr/local/share/man/man1
#[derive(clap::Args)]
pub struct Command {
    /// Where the pages go; it is made if it is absent
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

impl Command {
    /// Writes the pages for the command line `skvm`.
    pub fn run(self, skvm: clap::Command) -> Result<(), Failure> {
        let mut skvm = skvm.disable_help_subcommand(true);
        skvm.build();
        fs::create_dir_all(&self.folder)
            .and_then(|()| write_pages(&skvm, &self.folder))
            .map_err(|error| {
                Failure::failed(format_args!(
                    "cannot write to {}: {error}; name a folder that this user may write",
                    self.folder.display()
                ))
            })
    }
}

fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    // The last lines of the help are in the ending, under headings of their own.
    let man = Man::new(command.clone().after_help(None::<&str>))
        .title(name.to_uppercase())
        // A date would make two builds differ, and an empty one shifts the fields that follow.
        .date(" ")
        .source(concat!("skvm ", env!("CARGO_PKG_VERSION")))
        .manual("skvm manual");
    let mut page = Vec::new();
    man.render(&mut page)?;
    page.extend(include_bytes!("manpages.roff"));
    fs::write(folder.join(man.get_filename()), page)?;
    (command.get_subcommands())
        .filter(|it| !it.is_hide_set())
        .try_for_each(|it| write_pages(it, folder))
}
