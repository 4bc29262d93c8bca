//! Finds QEMU processes, and the kernel threads that work for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::time::Duration;

use super::{Inquiry, Label, Process, numbered_entries};

/// Linux's `PID_MAX_LIMIT`.
const MAX_PROCESSES: usize = 1 << 22;
/// A process is looked at again at every so many rounds, since it may have become another program.
const REVISIT: u32 = 64;

/// A process of interest.
#[derive(Debug)]
pub enum Find {
    /// A QEMU that has a guest.
    Qemu(Process, Label),
    /// A vhost worker that is a kernel thread, as all were before Linux 6.4.
    Vhost {
        /// The worker.
        worker: Process,
        /// The thread that it was made for.
        owner: u32,
    },
}

/// The host's processes. A round costs little more than listing them.
pub struct Census {
    inquiry: Inquiry<Find>,
    /// How often each has been looked at.
    looks: BTreeMap<u32, u32>,
    round: u32,
}

impl Default for Census {
    fn default() -> Self {
        Self {
            inquiry: Inquiry::new(examine),
            looks: BTreeMap::new(),
            round: 0,
        }
    }
}

impl Census {
    /// What is of interest among the new processes, and among some of the older ones. So the same
    /// one is found again from time to time.
    pub fn take(&mut self) -> io::Result<Vec<Find>> {
        let pids = numbered_entries(&File::open("/proc")?, MAX_PROCESSES)?;
        self.looks.retain(|pid, _| pids.binary_search(pid).is_ok());
        self.round = self.round.wrapping_add(1);
        let mut due = Vec::new();
        for pid in pids {
            let looks = self.looks.entry(pid).or_default();
            // The first look may fall between a fork and its exec.
            if *looks < 2 || pid % REVISIT == self.round % REVISIT {
                *looks = (*looks + 1).min(2);
                due.push(pid);
            }
        }
        Ok(self.of(due))
    }

    /// Has the next census look at every process again.
    pub fn start_over(&mut self) {
        self.looks.clear();
    }

    /// What is of interest among `pids`, and among those that were stuck and no longer are.
    pub fn of(&mut self, pids: Vec<u32>) -> Vec<Find> {
        self.inquiry.ask(pids)
    }

    /// The processes that could not be looked at, because they are stuck.
    pub fn stuck(&self) -> BTreeSet<u32> {
        self.inquiry.unanswered()
    }

    /// The CPU time that it has used so far on other threads than the caller's.
    pub fn cpu_time(&self) -> Duration {
        self.inquiry.cpu_time()
    }
}

fn examine(pid: u32) -> Option<Find> {
    let process = Process::open(pid).ok()?;
    let stat = process.stat(pid).ok()?;
    if stat.is_kernel() {
        let (owner, worker) = (stat.vhost_owner()?, process);
        return Some(Find::Vhost { worker, owner });
    }
    process.label().map(|label| Find::Qemu(process, label))
}
