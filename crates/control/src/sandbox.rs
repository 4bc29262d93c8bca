//! The `sandbox` of `skvm status --json`: what confines the worker on this host.

use serde::{Deserialize, Serialize};

/// The guards that are in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    /// The id of the worker's user.
    pub uid: u32,
    /// What becomes of a system call that is not on the allow-list.
    pub seccomp: Seccomp,
    /// How many such calls have been refused. Any is a bug or an attack.
    pub refused_calls: u64,
    /// What Landlock has closed: `files`, `tcp`, `signals`, `abstract_sockets`, `named_sockets` and
    /// `udp`, as far as the kernel can.
    pub landlock: Vec<String>,
    /// Whether the worker is unable to make an io_uring, and has only restricted ones.
    pub io_uring_from_supervisor: bool,
}

/// The values of `SKVM_SECCOMP`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seccomp {
    /// It fails, and the daemon's log names it.
    Enforce,
    /// It is carried out, and the kernel's audit log names it.
    Log,
    /// There is no filter.
    #[default]
    Off,
}

impl Seccomp {
    /// What this process's environment asks for.
    pub fn from_environment() -> Result<Self, String> {
        let value = std::env::var_os("SKVM_SECCOMP").unwrap_or_default();
        match value.to_string_lossy().trim().to_lowercase().as_str() {
            "" | "enforce" => Ok(Self::Enforce),
            "log" => Ok(Self::Log),
            "off" => Ok(Self::Off),
            _ => Err(format!(
                "SKVM_SECCOMP is {value:?}; unset it, or set it to enforce, log or off"
            )),
        }
    }
}
