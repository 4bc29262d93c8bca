//! The kernel's scheduler, with one run queue for all the CPUs that are not I/O cores.
//!
//! A thread that wakes gets an idle CPU if there is one. Otherwise [`Fairness`] says who runs.

use super::fairness::{Claim, Fairness};
use super::machine::{Machine, Role, Timer};

/// A running thread looks for a waiting one this often.
pub(super) const QUANTUM: f64 = 25e3;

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
    /// How often it was given a CPU.
    pub(super) slices: u64,
    /// What is left of its job.
    left: f64,
    claim: Claim,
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
    ready: Vec<(Claim, ThreadId)>,
    idle: Vec<usize>,
    pub(super) fairness: Fairness,
}

impl Scheduler {
    pub(super) fn new(cpus: usize, shared: usize, vms: usize) -> Self {
        Self {
            threads: vec![Thread::default(); 2 * vms],
            slices: vec![Slice::default(); cpus],
            ready: Vec::new(),
            idle: (0..shared).collect(),
            fairness: Fairness::new(cpus),
        }
    }

    pub(super) fn thread(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.threads[match id {
            ThreadId::Vcpu(vm) => 2 * vm,
            ThreadId::Device(vm) => 2 * vm + 1,
        }]
    }

    /// The place in `ready` of the thread that is to run next.
    fn best(&self, now: f64) -> Option<usize> {
        self.fairness.pick(self.ready.iter().map(|it| &it.0), now)
    }

    /// When the slice that `cpu` runs began.
    pub(super) fn slice_start(&self, cpu: usize) -> f64 {
        self.slices[cpu].start
    }
}

impl Machine {
    /// Makes a sleeping thread runnable.
    pub(super) fn wake(&mut self, id: ThreadId) {
        let (now, is_alone) = (self.now, !self.scheduler.idle.is_empty());
        let Thread { claim, cpu, .. } = *self.thread(id);
        let claim = self.scheduler.fairness.join(claim, is_alone, now);
        self.thread(id).claim = claim;
        self.enqueue(id);
        if is_alone {
            return;
        }
        // The thread on its last CPU stays for its slice, unless it is no longer eligible.
        let slices = &self.scheduler.slices;
        let mut cpus = (cpu..slices.len()).chain(0..cpu);
        let Some((cpu, running)) = cpus.find_map(|cpu| Some((cpu, slices[cpu].thread?))) else {
            return;
        };
        let running = self.thread(running).claim;
        let scheduler = &mut self.scheduler;
        scheduler.slices[cpu].is_claimed |= !scheduler.fairness.is_eligible(&running, now)
            && scheduler.fairness.is_eligible(&claim, now)
            && scheduler.best(now) == Some(scheduler.ready.len() - 1);
    }

    /// Changes the scheduler's view of a thread.
    fn rank(&mut self, id: ThreadId, change: fn(&mut Fairness, Claim, f64) -> Claim) {
        let claim = self.thread(id).claim;
        self.thread(id).claim = change(&mut self.scheduler.fairness, claim, self.now);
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
            self.rank(id, Fairness::stop);
            self.rank(id, Fairness::leave);
            self.thread(id).state = State::Asleep;
            return self.pick(cpu);
        }
        let (now, time_slice) = (self.now, self.scheduler.fairness.time_slice);
        let is_over = self.thread(id).claim.renew(time_slice, now);
        let is_claimed = std::mem::take(&mut self.scheduler.slices[cpu].is_claimed);
        if (is_over || is_claimed) && !self.scheduler.ready.is_empty() {
            self.rank(id, Fairness::stop);
            self.enqueue(id);
            self.pick(cpu);
        } else {
            self.start_slice(cpu, id, now);
        }
    }

    /// Takes `cpu` away from the scheduler.
    pub(super) fn withdraw(&mut self, cpu: usize) {
        self.scheduler.idle.retain(|&idle| idle != cpu);
        let slice = &mut self.scheduler.slices[cpu];
        slice.length = (self.now - slice.start).clamp(0.0, slice.length);
        if let Some(id) = self.account(cpu) {
            self.rank(id, Fairness::stop);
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
        Some(id)
    }

    fn enqueue(&mut self, id: ThreadId) {
        let now = self.now;
        let thread = self.thread(id);
        (thread.state, thread.since) = (State::Ready, now);
        let entry = (thread.claim, id);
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
        if let Some(at) = self.scheduler.best(self.now) {
            let (_, id) = self.scheduler.ready.swap_remove(at);
            return self.dispatch(cpu, id, self.now);
        }
        self.scheduler.slices[cpu].thread = None;
        self.scheduler.idle.push(cpu);
        self.set(Timer::Cpu(cpu), f64::INFINITY);
    }

    fn dispatch(&mut self, cpu: usize, id: ThreadId, start: f64) {
        let switch = self.coarse(self.costs.assumed.switch_ns);
        let (now, grain) = (self.now, self.grain);
        let is_cold = self.scheduler.slices[cpu].previous.replace(id) != Some(id);
        self.rank(id, Fairness::start);
        let thread = self.thread(id);
        thread.wait += (start - thread.since).max(0.0);
        (thread.state, thread.since, thread.cpu) = (State::Running(cpu), start, cpu);
        thread.slices += u64::from(is_cold || start > now) * u64::from(grain);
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
