//! Who is owed CPU time: the rules of EEVDF, in Linux's `kernel/sched/fair.c` since 6.12.
//!
//! A thread is *eligible* while it has had no more CPU time than the mean of the runnable ones, and
//! of those the one whose slice ends first runs. Sleep earns no credit, so a thread that wakes often
//! does not always get a CPU at once.

/// Linux's `base_slice_ns`, which it multiplies by up to four on hosts with more CPUs.
const BASE_SLICE: f64 = 0.7e6;
/// The period of the kernel's timer, at 250 Hz.
pub(super) const KERNEL_TICK: f64 = 4e6;

/// One thread's standing.
#[derive(Clone, Copy, Default)]
pub(super) struct Claim {
    /// Its virtual run time, up to `running_since`.
    rank: f64,
    running_since: Option<f64>,
    /// The rank at which its time slice ends.
    deadline: f64,
    /// The CPU time that it was owed when it went to sleep.
    lag: f64,
}

impl Claim {
    fn rank(&self, now: f64) -> f64 {
        self.rank + self.running_since.map_or(0.0, |since| now - since)
    }

    /// If its slice is used up, gives it a new one and returns true.
    pub(super) fn renew(&mut self, time_slice: f64, now: f64) -> bool {
        let is_over = self.rank(now) >= self.deadline;
        if is_over {
            self.deadline = self.rank(now) + time_slice;
        }
        is_over
    }
}

pub(super) struct Fairness {
    exact_slice: f64,
    pub(super) time_slice: f64,
    runnable: f64,
    running: f64,
    /// The mean rank of the runnable threads at the time `updated`, and its rise since.
    mean: f64,
    updated: f64,
    slope: f64,
}

impl Fairness {
    pub(super) fn new(cpus: usize) -> Self {
        let exact_slice = BASE_SLICE * f64::from(1 + cpus.clamp(1, 8).ilog2());
        Self {
            exact_slice,
            time_slice: exact_slice,
            runnable: 0.0,
            running: 0.0,
            mean: 0.0,
            updated: 0.0,
            slope: 0.0,
        }
    }

    /// Coarse jobs in slices of the true length are cut short too often. Slices that grew as much as
    /// the jobs would span several samples. Halfway between, the work is nearest to an exact run's.
    pub(super) fn set_grain(&mut self, grain: u32) {
        self.time_slice = self.exact_slice * f64::from(grain).sqrt();
    }

    /// A thread wakes, as in `place_entity`. One that has a CPU to itself loses its lag.
    pub(super) fn join(&mut self, claim: Claim, is_alone: bool, now: f64) -> Claim {
        let (mean, others) = (self.mean(now), self.runnable);
        let lag = if is_alone || others == 0.0 {
            0.0
        } else if claim.lag > 0.0 {
            // Its own weight moves the mean, so it is placed further off.
            claim.lag * (others + 1.0) / others
        } else {
            // A delayed dequeue: a debt shrinks while others run, but never becomes a credit.
            (mean - claim.rank).clamp(claim.lag, 0.0)
        };
        self.count(1.0, 0.0, now);
        self.mean -= lag / self.runnable;
        Claim {
            rank: mean - lag,
            deadline: mean - lag + self.time_slice,
            ..Claim::default()
        }
    }

    /// A thread that has stopped goes to sleep, as in `update_entity_lag`.
    pub(super) fn leave(&mut self, claim: Claim, now: f64) -> Claim {
        let (lag, limit) = (self.mean(now) - claim.rank, self.time_slice + KERNEL_TICK);
        self.count(-1.0, 0.0, now);
        self.mean += lag / self.runnable.max(1.0);
        Claim {
            lag: lag.clamp(-limit, limit),
            ..claim
        }
    }

    /// A thread gets a CPU.
    pub(super) fn start(&mut self, claim: Claim, now: f64) -> Claim {
        self.count(0.0, 1.0, now);
        Claim {
            running_since: Some(now),
            ..claim
        }
    }

    /// A thread loses its CPU.
    pub(super) fn stop(&mut self, claim: Claim, now: f64) -> Claim {
        self.count(0.0, -1.0, now);
        Claim {
            rank: claim.rank(now),
            running_since: None,
            ..claim
        }
    }

    pub(super) fn is_eligible(&self, claim: &Claim, now: f64) -> bool {
        // The nanosecond keeps rounding from deciding for a thread that was placed at the mean.
        claim.rank(now) <= self.mean(now) + 1.0
    }

    /// Which of the `waiting` threads runs next, as in `pick_eevdf`. All the eligible ones may be
    /// on other CPUs, and then it is the one with the least rank.
    pub(super) fn pick<'a>(
        &self,
        waiting: impl Iterator<Item = &'a Claim>,
        now: f64,
    ) -> Option<usize> {
        let keys = waiting.map(|claim| match self.is_eligible(claim, now) {
            true => (false, claim.deadline),
            false => (true, claim.rank),
        });
        let first = |best: (usize, _), next: (usize, _)| if next.1 < best.1 { next } else { best };
        keys.enumerate().reduce(first).map(|(at, _)| at)
    }

    fn mean(&self, now: f64) -> f64 {
        self.mean + self.slope * (now - self.updated)
    }

    fn count(&mut self, runnable: f64, running: f64, now: f64) {
        (self.mean, self.updated) = (self.mean(now), now);
        self.runnable += runnable;
        self.running += running;
        self.slope = self.running / self.runnable.max(1.0);
    }
}
