//! Takes paths, ports and other processes away, as far as the kernel can.

use std::io;

use ::landlock::{
    ABI, Access, AccessFs, AccessNet, LandlockStatus, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};

/// The newest version of Landlock whose rights we know.
const NEWEST: ABI = ABI::V10;

/// What is closed, and from which version on.
const CLOSED: [(&str, ABI); 6] = [
    ("files", ABI::V1),
    ("tcp", ABI::V4),
    ("signals", ABI::V6),
    ("abstract_sockets", ABI::V6),
    ("named_sockets", ABI::V9),
    ("udp", ABI::V10),
];

/// Leaves this thread, and those that it starts, only the right to list `folder`. Descriptors that
/// are open, or are handed in later, work as before. Returns what this kernel has closed.
pub fn restrict(folder: &str) -> io::Result<Vec<&'static str>> {
    let folder = PathFd::new(folder).ok();
    let status = enforce(folder.as_ref()).map_err(io::Error::other)?;
    // The rule is tied to an inode, and /proc makes a new one for a folder that has left the cache.
    std::mem::forget(folder);
    let LandlockStatus::Available { effective_abi, .. } = status else {
        return Ok(Vec::new());
    };
    let known = CLOSED.iter().filter(|(_, since)| *since <= effective_abi);
    Ok(known.map(|&(what, _)| what).collect())
}

fn enforce(folder: Option<&PathFd>) -> Result<LandlockStatus, RulesetError> {
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .handle_access(AccessNet::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?;
    if let Some(folder) = folder {
        rules = rules.add_rule(PathBeneath::new(folder, AccessFs::ReadDir))?;
    }
    Ok(rules.restrict_self()?.landlock)
}
