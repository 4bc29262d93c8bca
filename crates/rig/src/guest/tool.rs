//! The host's programs that the rig runs.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::error::{At, Error};

/// A program, and Debian's package of it.
#[derive(Clone, Copy)]
pub(super) struct Tool(pub(super) &'static str, pub(super) &'static str);

pub(super) const QEMU: Tool = Tool("qemu-system-x86_64", "qemu-system-x86");
pub(super) const BUSYBOX: Tool = Tool("busybox", "busybox-static");
pub(super) const LDD: Tool = Tool("ldd", "libc-bin");
pub(super) const MAKE: Tool = Tool("make", "make");
pub(super) const GCC: Tool = Tool("gcc", "gcc");
pub(super) const STRIP: Tool = Tool("strip", "binutils");
pub(super) const ZSTD: Tool = Tool("zstd", "zstd");

impl Tool {
    pub(super) fn path(self) -> Result<PathBuf, Error> {
        let Self(program, package) = self;
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
            .ok_or(Error::NotInstalled { program, package })
    }

    pub(super) fn command(self) -> Result<Command, Error> {
        self.path().map(Command::new)
    }
}

/// Fails, with the cure, unless the programs that every guest needs are installed.
pub fn check_tools() -> Result<(), Error> {
    QEMU.path().and(BUSYBOX.path()).map(drop)
}

/// The standard output of a command that must succeed.
pub(super) fn output(command: &mut Command) -> Result<Vec<u8>, Error> {
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output();
    let output = output.at(command.get_program())?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    Err(Error::Tool {
        command: format!("`{}`", words.join(" ")),
        complaint: String::from_utf8_lossy(&output.stderr).trim().to_owned(),
    })
}
