//! Makes sure that an acknowledged flush is durable, even after a failure.
//!
//! Linux reports a failed write-back to one `fdatasync` only, and forgets the data; the next call
//! succeeds. So an image has one flush in flight at a time, across all its queues, and after one has
//! failed, so do all later ones, for as long as that guest's front end lives.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use skvm_iocore::{lock, ring_bell};

/// What a queue that wants to flush may do.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Flush, and then call [`Gate::leave`].
    Go,
    /// Ask again when the bell rings.
    Wait,
    /// Fail the flush.
    Lost,
}

#[derive(Default)]
struct State {
    busy: bool,
    lost: bool,
    waiting: Vec<Arc<OwnedFd>>,
}

#[derive(Default)]
pub(crate) struct Gate(Mutex<State>, Option<LossRecord>);

/// Where a loss is noted for the next daemon, which opens the image anew and would hear of none.
///
/// Its file is empty, or has [`RECORD`] and then the front end's process id, as 64 bits in little-endian.
pub struct LossRecord {
    /// A file that outlives the daemon.
    pub file: File,
    /// The front end's process.
    pub owner: u64,
}

/// The last byte is the format's version.
const RECORD: &[u8; 8] = b"skvmlos\x01";

impl LossRecord {
    fn text(&self) -> Vec<u8> {
        [*RECORD, self.owner.to_le_bytes()].concat()
    }

    fn is_written(&self) -> bool {
        let mut found = [0; 16];
        self.file.read_exact_at(&mut found, 0).is_ok() && found[..] == self.text()
    }
}

impl Gate {
    pub(crate) fn new(record: Option<LossRecord>) -> Self {
        let lost = record.as_ref().is_some_and(LossRecord::is_written);
        Self(
            Mutex::new(State {
                lost,
                ..State::default()
            }),
            record,
        )
    }

    pub(crate) fn enter(&self, bell: &Arc<OwnedFd>) -> Turn {
        let mut state = lock(&self.0);
        if state.lost {
            return Turn::Lost;
        }
        // Queues take turns, so that one which flushes all the time starves no other.
        let place = state
            .waiting
            .iter()
            .position(|other| Arc::ptr_eq(other, bell));
        if state.busy || place.unwrap_or(state.waiting.len()) > 0 {
            if place.is_none() {
                state.waiting.push(bell.clone());
            }
            return Turn::Wait;
        }
        place.map(|first| state.waiting.remove(first));
        state.busy = true;
        Turn::Go
    }

    pub(crate) fn leave(&self, durable: bool) {
        let mut state = lock(&self.0);
        state.busy = false;
        match durable {
            true => state.waiting.iter().take(1).for_each(ring_bell),
            false => self.note_loss(&mut state),
        }
    }

    pub(crate) fn is_lost(&self) -> bool {
        lock(&self.0).lost
    }

    pub(crate) fn lose(&self) {
        self.note_loss(&mut lock(&self.0));
    }

    fn note_loss(&self, state: &mut State) {
        if let (false, Some(record)) = (std::mem::replace(&mut state.lost, true), &self.1) {
            let _ = record.file.write_all_at(&record.text(), 0);
        }
        state.waiting.iter().for_each(ring_bell);
    }

    /// Fails if a flush ever has.
    pub(crate) fn check(&self) -> io::Result<()> {
        match self.is_lost() {
            true => Err(io::Error::other(
                "an earlier flush failed, and writes may be lost",
            )),
            false => Ok(()),
        }
    }

    /// Flushes, and waits for that. The caller must be the only one who flushes `image` now.
    pub(crate) fn sync(&self, image: &File) -> io::Result<()> {
        image.sync_data().inspect_err(|_| self.lose())?;
        self.check()
    }
}

#[cfg(test)]
mod tests {
    use skvm_iocore::new_bell;

    use super::*;

    #[test]
    fn queues_flush_in_turn_and_a_failure_is_never_forgotten() {
        let gate = Gate::default();
        let [a, b] = [(); 2].map(|()| Arc::new(new_bell().unwrap()));
        let rang = |bell| rustix::io::read(bell, &mut [0; 8]).is_ok();
        assert_eq!(gate.enter(&a), Turn::Go);
        assert_eq!(gate.enter(&b), Turn::Wait);
        gate.leave(true);
        assert!(rang(&b));
        assert_eq!(gate.enter(&a), Turn::Wait);
        assert_eq!(gate.enter(&b), Turn::Go);
        gate.leave(false);
        assert!(rang(&a));
        assert_eq!(gate.enter(&a), Turn::Lost);
        assert_eq!(gate.enter(&b), Turn::Lost);
    }
}
