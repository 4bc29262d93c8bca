//! Reads about other processes without being held up by one of them.
//!
//! A read of `cmdline` takes the process's memory lock, and one of `stat` waits for its `exec` to
//! end. A process that is stuck, as on a dead file server, may hold either for ever.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use rustix::time::{ClockId, clock_gettime};

/// How long the threads may make no progress before their answers are left for later.
const PATIENCE: Duration = Duration::from_secs(1);
/// The most threads. Each stuck process keeps one.
const MAX_THREADS: usize = 256;

/// One question, which is put to processes by threads that can be left behind.
pub(crate) struct Inquiry<T>(Arc<Shared<T>>);

struct Shared<T> {
    question: Box<dyn Fn(u32) -> Option<T> + Send + Sync>,
    desk: Mutex<Desk<T>>,
    thread_ended: Condvar,
}

struct Desk<T> {
    queued: BTreeSet<u32>,
    /// Those that a thread is reading.
    open: BTreeSet<u32>,
    answers: Vec<T>,
    threads: usize,
    cpu_time: Duration,
}

impl<T: Send + 'static> Inquiry<T> {
    pub fn new(question: impl Fn(u32) -> Option<T> + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared {
            question: Box::new(question),
            desk: Mutex::new(Desk {
                queued: BTreeSet::new(),
                open: BTreeSet::new(),
                answers: Vec::new(),
                threads: 0,
                cpu_time: Duration::ZERO,
            }),
            thread_ended: Condvar::new(),
        }))
    }

    /// The answers for `pids`, and any that earlier calls gave up on. A process that is still
    /// stuck is neither asked nor waited for again.
    pub fn ask(&mut self, pids: impl IntoIterator<Item = u32>) -> Vec<T> {
        let mut desk = self.0.desk();
        let stuck = desk.open.clone();
        (desk.queued).extend(pids.into_iter().filter(|pid| !stuck.contains(pid)));
        let is_busy = |desk: &mut Desk<T>| !(desk.queued.is_empty() && desk.open.is_subset(&stuck));
        let mut more = 1;
        while is_busy(&mut desk) {
            for _ in 0..more.min(desk.queued.len()).min(MAX_THREADS - desk.threads) {
                let shared = self.0.clone();
                let thread = thread::Builder::new().name("inquiry".into());
                desk.threads += usize::from(thread.spawn(move || shared.work()).is_ok());
            }
            let before = (desk.queued.len(), desk.open.len());
            let waited = (self.0.thread_ended).wait_timeout_while(desk, PATIENCE, is_busy);
            desk = waited.unwrap_or_else(PoisonError::into_inner).0;
            if before == (desk.queued.len(), desk.open.len()) {
                break;
            }
            // So that many stuck processes take little longer than one.
            more = MAX_THREADS.min(more * 4);
        }
        mem::take(&mut desk.answers)
    }

    /// The processes whose answers are outstanding.
    pub fn unanswered(&self) -> BTreeSet<u32> {
        let desk = self.0.desk();
        &desk.open | &desk.queued
    }

    /// The CPU time of its threads so far.
    pub fn cpu_time(&self) -> Duration {
        self.0.desk().cpu_time
    }
}

impl<T> Shared<T> {
    fn desk(&self) -> MutexGuard<'_, Desk<T>> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let mut desk = self.desk();
        while let Some(pid) = desk.queued.pop_first() {
            desk.open.insert(pid);
            drop(desk);
            let answer = (self.question)(pid);
            desk = self.desk();
            desk.open.remove(&pid);
            desk.answers.extend(answer);
        }
        desk.threads -= 1;
        desk.cpu_time +=
            Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        self.thread_ended.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_process_hides_no_other_keeps_one_thread_and_may_answer_late() {
        let gate = Arc::new(Mutex::new(()));
        let closed = gate.lock().unwrap();
        let theirs = gate.clone();
        let mut inquiry = Inquiry::new(move |pid| {
            if pid == 2 {
                drop(theirs.lock());
            }
            Some(pid)
        });
        assert_eq!(inquiry.ask(1..=3), [1, 3]);
        assert_eq!(inquiry.ask([2, 4]), [4]);
        assert_eq!(inquiry.unanswered(), [2].into());
        assert_eq!(inquiry.0.desk().threads, 1);
        drop(closed);
        while !inquiry.unanswered().is_empty() {
            thread::yield_now();
        }
        assert_eq!(inquiry.ask([]), [2]);
    }
}
