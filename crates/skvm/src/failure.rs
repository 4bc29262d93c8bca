//! How a command fails, and the exit status that says so.

use std::fmt::{self, Display};
use std::process::ExitCode;

use skvm_control::{client, config};

/// Why a command gave up.
#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// The command worked, and has reported what it found: exit status 1.
    pub fn found() -> Self {
        Self {
            status: 1,
            message: String::new(),
        }
    }

    /// Whether there is anything left to tell the operator.
    pub fn is_error(&self) -> bool {
        self.status > 1
    }

    /// The command line or the input is wrong: exit status 2.
    pub fn usage(why: impl Display) -> Self {
        Self {
            status: 2,
            message: why.to_string(),
        }
    }

    /// The request was sound, but could not be carried out: exit status 3.
    pub fn failed(why: impl Display) -> Self {
        Self {
            status: 3,
            message: why.to_string(),
        }
    }

    /// The status to exit with.
    pub fn exit_code(&self) -> ExitCode {
        self.status.into()
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<crate::plot::Error> for Failure {
    fn from(error: crate::plot::Error) -> Self {
        Self::failed(error)
    }
}

impl From<config::Error> for Failure {
    fn from(error: config::Error) -> Self {
        match error {
            config::Error::Cpus(_) => Self::failed(error),
            _ => Self::usage(error),
        }
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Refused(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
