//! Makes sure that an acknowledged flush is durable, even after a failure.
//!
//! Linux reports a failed write-back to one `fdatasync` only, and forgets the data; the next call
//! succeeds. So an image has one flush in flight at a time, across all its queues, and after one has
//! failed, so do all later ones, until the image is opened again.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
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
pub(crate) struct Gate(Mutex<State>);

impl Gate {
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
        state.lost |= !durable;
        let woken = if durable { 1 } else { usize::MAX };
        state.waiting.iter().take(woken).for_each(ring_bell);
    }

    pub(crate) fn is_lost(&self) -> bool {
        lock(&self.0).lost
    }

    pub(crate) fn lose(&self) {
        let mut state = lock(&self.0);
        state.lost = true;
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
