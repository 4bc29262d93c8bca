//! The file from which the next daemon restores affinities, if this one cannot.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skvm_host::mask::CpuMask;

use super::store::Store;
use super::thread::Narrowing;

const VERSION: u32 = 1;

/// One process.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub pid: u32,
    /// In clock ticks since the boot.
    pub started: u64,
    /// The own affinity of each thread that someone else has given one.
    pub threads: BTreeMap<u32, CpuMask>,
    /// What its threads may have from us. One that has anything else is left alone.
    pub narrowings: Vec<Narrowing>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    processes: Vec<Entry>,
}

pub(super) struct Journal {
    store: Store<Contents>,
    /// What the file holds. There is no file while it has no process.
    written: Vec<Entry>,
}

impl Journal {
    /// It starts with what the last daemon left in it.
    pub fn open(run_dir: &Path) -> Self {
        let store = Store::<Contents>::new(run_dir.join("affinities.json"), VERSION);
        let left = store.load().unwrap_or_else(|why| {
            tracing::warn!(
                "cannot restore the affinities of {why}, and VMs that it lists count as pinned \
                 until `taskset` frees them"
            );
            None
        });
        let written = match left {
            Some(left) if left.is_of_this_boot => left.contents.processes,
            _ => {
                let _ = store.save(None);
                Vec::new()
            }
        };
        Self { store, written }
    }

    pub fn path(&self) -> &Path {
        self.store.path()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.written
    }

    /// Makes the file hold `processes`.
    pub fn write(&mut self, processes: Vec<Entry>) -> io::Result<()> {
        if processes != self.written {
            let contents = Contents { processes };
            self.store
                .save((!contents.processes.is_empty()).then_some(&contents))?;
            self.written = contents.processes;
        }
        Ok(())
    }
}
