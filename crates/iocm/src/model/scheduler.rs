//! The kernel's scheduler, with one run queue for all the CPUs that are not I/O cores.
//!
//! It is EEVDF, as Linux has it since 6.12. A thread is *eligible* while it has had no more CPU time
//! than the mean of the runnable ones, and of those the one whose slice ends first runs. Sleep earns
//! no credit, so a thread that wakes often does not always get a CPU at once.

use super::machine::{Machine, Role, Timer};

/// A running thread looks for a waiting one this often.
pub(super) const QUANTUM: f64 = 25e3;
/// Linux's `base_slice_ns`, which it multiplies by up to four on hosts with more CPUs.
const BASE_SLICE: f64 = 0.7e6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ThreadId {
    Vcpu(usize),
    /// The own thread of that VM's device.
    Device(usize),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Asleep,
    Ready,
    Running(usize),
}

#[derive(Clone, Default)]
pub(super) struct Thread {
    pub(super) state: State,
    /// When its state began.
    pub(super) since: f64,
    /// Overhead that it must work off before its next job, or before it sleeps.
    pub(super) debt: f64,
    pub(super) run: f64,
    pub(super) wait: f64,
    /// What is left of its job.
    left: f64,
    /// The CPU time by which the scheduler ranks it.
    rank: f64,
    /// The rank at which its time slice ends.
    deadline: f64,
    /// The CPU time that it was owed when it went to sleep.
    lag: f64,
    /// Where it last ran.
    cpu: usize,
}

#[derive(Clone, Default)]
struct Slice {
    /// Whether a thread that has woken is to have this CPU.
    is_claimed: bool,
    thread: Option<ThreadId>,
    previous: Option<ThreadId>,
    start: f64,
    length: f64,
}

pub(super) struct Scheduler {
    threads: Vec<Thread>,
    slices: Vec<Slice>,
    /// With their ranks and deadlines.
    ready: Vec<(f64, f64, ThreadId)>,
    idle: Vec<usize>,
    time_slice: f64,
    /// How many threads are ready or running, and their mean rank.
    runnable: f64,
    mean_rank: f64,
}

impl Scheduler {
    pub(super) fn new(cpus: usize, shared: usize, vms: usize) -> Self {
        Self {
            threads: vec![Thread::default(); 2 * vms],
            slices: vec![Slice::default(); cpus],
            ready: Vec::new(),
            idle: (0..shared).collect(),
            time_slice: BASE_SLICE * f64::from(1 + cpus.clamp(1, 8).ilog2()),
            runnable: 0.0,
            mean_rank: 0.0,
        }
    }

    pub(super) fn thread(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.threads[match id {
            ThreadId::Vcpu(vm) => 2 * vm,
            ThreadId::Device(vm) => 2 * vm + 1,
        }]
    }

    /// The place in `ready` of the eligible thread with the earliest deadline, if any is eligible,
    /// and otherwise of that with the least rank.
    fn best(&self) -> Option<usize> {
        let key = |at: &usize| match self.ready[*at] {
            (rank, deadline, _) if rank <= self.mean_rank => (false, deadline),
            (rank, ..) => (true, rank),
        };
        (0..self.ready.len()).min_by(|a, b| {
            let (a, b) = (key(a), key(b));
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
        })
    }

    /// When the slice that `cpu` runs began.
    pub(super) fn slice_start(&self, cpu: usize) -> f64 {
        self.slices[cpu].start
    }
}

impl Machine {
    /// Makes a sleeping thread runnable.
    pub(super) fn wake(&mut self, id: ThreadId) {
        let Scheduler {
            mean_rank,
            time_slice,
            ..
        } = self.scheduler;
        let thread = self.thread(id);
        // A debt shrinks while others run, and a credit stays as it is.
        thread.rank = if thread.lag > 0.0 {
            mean_rank - thread.lag
        } else {
            thread.rank.max(mean_rank)
        };
        thread.deadline = thread.rank + time_slice;
        let (rank, cpu) = (thread.rank, thread.cpu);
        self.scheduler.runnable += 1.0;
        self.scheduler.mean_rank += (rank - mean_rank) / self.scheduler.runnable;
        self.enqueue(id);

        // A running thread keeps its CPU for its slice, unless it is no longer eligible.
        let slices = &self.scheduler.slices;
        let mut cpus = (cpu..slices.len()).chain(0..cpu);
        if let Some((cpu, running)) = cpus.find_map(|cpu| Some((cpu, slices[cpu].thread?)))
            && self
                .scheduler
                .best()
                .is_some_and(|at| self.scheduler.ready[at].2 == id)
            && rank <= self.scheduler.mean_rank
            && self.thread(running).rank > self.scheduler.mean_rank
        {
            self.scheduler.slices[cpu].is_claimed = true;
        }
    }

    fn fall_asleep(&mut self, id: ThreadId) {
        let Scheduler {
            mean_rank,
            time_slice,
            ..
        } = self.scheduler;
        let thread = self.thread(id);
        let lag = mean_rank - thread.rank;
        (thread.state, thread.lag) = (State::Asleep, lag.min(2.0 * time_slice));
        self.scheduler.runnable -= 1.0;
        if self.scheduler.runnable > 0.0 {
            self.scheduler.mean_rank += lag / self.scheduler.runnable;
        }
    }

    /// Ends the job of a thread that spins, as soon as it runs.
    pub(super) fn cut_short(&mut self, id: ThreadId) {
        self.thread(id).left = 0.0;
        if let State::Running(cpu) = self.thread(id).state {
            let slice = &mut self.scheduler.slices[cpu];
            slice.length = (self.now - slice.start).max(0.0);
            let end = slice.start + slice.length;
            self.set(Timer::Cpu(cpu), end.max(self.now));
        }
    }

    pub(super) fn end_slice(&mut self, cpu: usize) {
        let id = self.account(cpu).expect("an idle CPU has no timer");
        if self.thread(id).left <= 0.0 && !self.next_job(id) {
            self.fall_asleep(id);
            return self.pick(cpu);
        }
        let time_slice = self.scheduler.time_slice;
        let thread = self.thread(id);
        let is_over = thread.rank >= thread.deadline;
        if is_over {
            thread.deadline = thread.rank + time_slice;
        }
        let is_claimed = std::mem::take(&mut self.scheduler.slices[cpu].is_claimed);
        if (is_over || is_claimed) && !self.scheduler.ready.is_empty() {
            self.pick(cpu);
            self.enqueue(id);
        } else {
            self.start_slice(cpu, id, self.now);
        }
    }

    /// Takes `cpu` away from the scheduler.
    pub(super) fn withdraw(&mut self, cpu: usize) {
        self.scheduler.idle.retain(|&idle| idle != cpu);
        let slice = &mut self.scheduler.slices[cpu];
        slice.length = (self.now - slice.start).clamp(0.0, slice.length);
        if let Some(id) = self.account(cpu) {
            self.enqueue(id);
        }
        self.scheduler.slices[cpu] = Slice::default();
    }

    /// Gives `cpu` to the scheduler.
    pub(super) fn share(&mut self, cpu: usize) {
        self.roles[cpu] = Role::Shared;
        self.pick(cpu);
    }

    /// Ends a thread's job and gives it the next. False if it has none.
    fn next_job(&mut self, id: ThreadId) -> bool {
        let job = match id {
            ThreadId::Vcpu(vm) => self.step_guest(vm),
            ThreadId::Device(vm) => self.step_device(vm),
        };
        let thread = self.thread(id);
        thread.left = job.unwrap_or(0.0) + std::mem::take(&mut thread.debt);
        thread.left > 0.0
    }

    fn account(&mut self, cpu: usize) -> Option<ThreadId> {
        let Slice { thread, length, .. } = self.scheduler.slices[cpu];
        let id = thread?;
        let thread = self.thread(id);
        thread.left -= length;
        thread.run += length;
        thread.rank += length;
        self.scheduler.mean_rank += length / self.scheduler.runnable;
        Some(id)
    }

    fn enqueue(&mut self, id: ThreadId) {
        let now = self.now;
        let thread = self.thread(id);
        (thread.state, thread.since) = (State::Ready, now);
        let entry = (thread.rank, thread.deadline, id);
        let Scheduler {
            ready,
            idle,
            slices,
            ..
        } = &mut self.scheduler;
        if idle.is_empty() {
            return ready.push(entry);
        }
        let warm = idle
            .iter()
            .position(|&cpu| slices[cpu].previous == Some(id));
        let cpu = idle.remove(warm.unwrap_or(0));
        let latency = self.coarse(self.costs.measured.wake_latency_ns);
        self.dispatch(cpu, id, now + latency);
    }

    fn pick(&mut self, cpu: usize) {
        self.scheduler.slices[cpu].is_claimed = false;
        if let Some(at) = self.scheduler.best() {
            let (.., id) = self.scheduler.ready.swap_remove(at);
            return self.dispatch(cpu, id, self.now);
        }
        self.scheduler.slices[cpu].thread = None;
        self.scheduler.idle.push(cpu);
        self.set(Timer::Cpu(cpu), f64::INFINITY);
    }

    fn dispatch(&mut self, cpu: usize, id: ThreadId, start: f64) {
        let switch = self.coarse(self.costs.assumed.switch_ns);
        let is_cold = self.scheduler.slices[cpu].previous.replace(id) != Some(id);
        let thread = self.thread(id);
        thread.wait += (start - thread.since).max(0.0);
        (thread.state, thread.since, thread.cpu) = (State::Running(cpu), start, cpu);
        if is_cold {
            thread.left = thread.left.max(0.0) + switch;
        }
        self.start_slice(cpu, id, start);
    }

    fn start_slice(&mut self, cpu: usize, id: ThreadId, start: f64) {
        let quantum = self.coarse(QUANTUM);
        let length = self.thread(id).left.clamp(0.0, quantum);
        let slice = &mut self.scheduler.slices[cpu];
        (slice.thread, slice.start, slice.length) = (Some(id), start, length);
        self.set(Timer::Cpu(cpu), start + length);
    }
}
