//! The `[placement]` table.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Error;
use super::parse::DEFAULT_RUN_DIR;
use super::table::{Table, Value};

const DEFAULT_VHOST_CORES: u16 = 4;

/// Whose threads the daemon moves, and where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Which VMs.
    pub scope: Scope,
    /// The most cores for the workers of the kernel's vhost-net.
    pub vhost_cores: usize,
}

/// The VMs whose threads a daemon may move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Its own, and every other QEMU on the host.
    All,
    /// Those that connect to its sockets, and those that its config names.
    Own,
    /// None. Its own VMs are still measured.
    #[default]
    None,
}

pub(super) fn read(table: Table<'_>, run_dir: &Path) -> Result<Placement, Error> {
    // Only one daemon at a time can have the default folder, so by default only one reaches for
    // VMs that may be another's.
    let default = if run_dir == Path::new(DEFAULT_RUN_DIR) {
        Scope::All
    } else {
        Scope::Own
    };
    let vhost_cores = table.read("vhost_cores", |value| value.number(0..=u16::MAX))?;
    Ok(Placement {
        scope: table.read("scope", scope)?.unwrap_or(default),
        vhost_cores: vhost_cores.unwrap_or(DEFAULT_VHOST_CORES).into(),
    })
}

fn scope(value: Value<'_>) -> Result<Scope, Error> {
    match value.word().as_str() {
        "all" => Ok(Scope::All),
        "own" => Ok(Scope::Own),
        "none" => Ok(Scope::None),
        _ => Err(value.expected("\"all\", \"own\" or \"none\"")),
    }
}
