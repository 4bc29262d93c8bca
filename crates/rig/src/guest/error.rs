//! What can go wrong with a guest.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use skvm_control::{args, config};

/// Why a guest could not be built, booted or used.
#[derive(thiserror::Error)]
pub enum Error {
    /// A program of the host's is absent.
    #[error("{program} is not installed; on Debian or Ubuntu, run `apt-get install {package}`")]
    NotInstalled {
        /// The program.
        program: &'static str,
        /// Debian's package of it.
        package: &'static str,
    },
    /// A program of the host's failed.
    #[error("{command} failed: {complaint}")]
    Tool {
        /// What was run.
        command: String,
        /// Its standard error.
        complaint: String,
    },
    /// A file of the host's could not be used.
    #[error("cannot use {path}: {cause}")]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// An environment variable holds nonsense.
    #[error("{variable} is {value:?}; {cure}")]
    Environment {
        /// Its name.
        variable: &'static str,
        /// Its value.
        value: String,
        /// What it should be.
        cure: &'static str,
    },
    /// Every source of a kernel has been tried.
    #[error(
        "found no kernel for the guests: {0}; \
         set SKVM_KERNEL to a readable vmlinuz whose modules are installed"
    )]
    NoKernel(String),
    /// A kernel's headers are neither installed nor to be had.
    #[error(
        "found no headers of Linux {release}: {cause}; \
         if that kernel is too old for the mirror, remove ~/.cache/skvm"
    )]
    NoHeaders {
        /// The kernel's release.
        release: String,
        /// Why the download failed.
        cause: String,
    },
    /// The kernel lacks a module.
    #[error("Linux {release} has no module {module}; set SKVM_KERNEL to a kernel that has")]
    NoModule {
        /// The module.
        module: String,
        /// The kernel's release.
        release: String,
    },
    /// The config of the guest's devices is wrong.
    #[error(transparent)]
    Config(#[from] Box<config::Error>),
    /// The devices cannot be attached as asked.
    #[error(transparent)]
    Devices(#[from] args::Error),
    /// A guest did not do as it should.
    #[error("guest {name}: {what}\nthe end of its console:\n{console}")]
    Guest {
        /// The guest.
        name: String,
        /// What happened.
        what: String,
        /// The last lines from its kernel and from QEMU.
        console: String,
    },
}

/// As `Display`, so that a test's `unwrap` shows the console line by line.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Names the file that an I/O error is about.
pub(super) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|cause| Error::File {
            path: path.as_ref().to_owned(),
            cause,
        })
    }
}
