//! Lets threads wait for each other, where it is not known beforehand how many there are, and any
//! may fall out.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::sync::lock;

/// A meeting point. It is complete when no [`Ticket`] is out.
#[derive(Clone, Default)]
pub struct Muster(Arc<(Mutex<usize>, Condvar)>);

/// A promise to come. Dropping it counts as having come.
pub struct Ticket(Muster);

impl Muster {
    /// Makes the others wait for one more.
    pub fn ticket(&self) -> Ticket {
        *lock(&self.0.0) += 1;
        Ticket(self.clone())
    }

    /// Waits until it is complete; false if that takes longer than `patience`.
    pub fn wait(&self, patience: Duration) -> bool {
        let (out, complete) = &*self.0;
        let waited = complete.wait_timeout_while(lock(out), patience, |out| *out > 0);
        waited.is_ok_and(|(_, outcome)| !outcome.timed_out())
    }
}

impl Ticket {
    /// Comes, and waits for the others, as [`Muster::wait`] does.
    pub fn meet(self, patience: Duration) -> bool {
        let muster = self.0.clone();
        drop(self);
        muster.wait(patience)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (out, complete) = &*self.0.0;
        let mut out = lock(out);
        *out -= 1;
        if *out == 0 {
            complete.notify_all();
        }
    }
}
