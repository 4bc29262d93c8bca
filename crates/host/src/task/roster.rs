//! What each thread of a VM's process is for.

use std::collections::BTreeMap;
use std::io;

use super::Process;

/// The most threads of one process that are followed. QEMU has one for each vCPU, and some dozens more.
pub const MAX_THREADS: usize = 2048;
/// The most threads whose names are read in one refresh.
const MAX_READS: usize = 256;
/// A thread's name is read again at every so many refreshes.
const REREAD: u32 = 32;

/// What a thread of a VM does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It runs guest code.
    Vcpu,
    /// It is a worker of the kernel's vhost-net.
    Vhost,
    /// Anything else: QEMU's main loop, its I/O threads.
    Other,
}

/// The threads of one process. A refresh costs little more than listing them.
#[derive(Debug, Default)]
pub struct Roster {
    /// The role of each, or none if the kernel lets nobody move it; and how often it was read.
    known: BTreeMap<u32, (Option<Role>, u32)>,
    round: u32,
    is_partial: bool,
}

impl Roster {
    /// Whether the last refresh left threads out, because there were too many.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// The threads that `process` has now, in rising order of id; after a burst of new ones, some
    /// come only with a later call. QEMU names its vCPU threads only with `debug-threads=on`, so
    /// where none is named all count as vCPUs.
    pub fn refresh(&mut self, process: &Process) -> io::Result<Vec<(u32, Role)>> {
        let tids = process.threads(MAX_THREADS)?;
        self.known.retain(|tid, _| tids.binary_search(tid).is_ok());
        self.is_partial = tids.len() == MAX_THREADS || tids.len() - self.known.len() > MAX_READS;
        self.round = self.round.wrapping_add(1);
        let reads = |tid: &u32| self.known.get(tid).map_or(0, |&(_, reads)| reads);
        // A thread names itself only after it has started, so one look is not enough.
        let is_due = |tid: &u32| reads(tid) < 2 || tid % REREAD == self.round % REREAD;
        let mut due: Vec<_> = tids.into_iter().filter(is_due).collect();
        due.sort_by_key(reads);
        for tid in due.into_iter().take(MAX_READS) {
            let Ok(stat) = process.stat(tid) else {
                continue;
            };
            let role = match stat.vhost_owner() {
                Some(_) => Role::Vhost,
                None if stat.is_vcpu() => Role::Vcpu,
                None => Role::Other,
            };
            let known = self.known.entry(tid).or_default();
            *known = (stat.is_movable().then_some(role), (known.1 + 1).min(2));
        }

        let named = self.known.values().any(|it| it.0 == Some(Role::Vcpu));
        let threads = self
            .known
            .iter()
            .filter_map(|(&tid, &(role, _))| match role? {
                Role::Other if !named => Some((tid, Role::Vcpu)),
                role => Some((tid, role)),
            });
        Ok(threads.collect())
    }
}
