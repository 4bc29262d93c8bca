//! skvm's engine: rings, the I/O cores that poll them, and the devices' own threads.

use skvm_control::sample::Change;

use super::Stream;
use super::machine::{Machine, Role, Timer};
use super::scheduler::{State, ThreadId};

/// The most frames that the engine takes from a queue in one turn.
pub(super) const BATCH: u32 = 32;
/// How far a queue's time on an I/O core may be ahead of another's, or behind it.
const SLACK: f64 = 20e3;

/// A queue's counts since the start.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    /// On I/O cores.
    pub(super) busy: f64,
    pub(super) operations: u64,
    pub(super) bytes: u64,
    pub(super) batches: u64,
    pub(super) delay: f64,
}

#[derive(Default)]
pub(super) struct Ring {
    /// Its I/O core.
    pub(super) core: Option<usize>,
    pub(super) tally: Tally,
    /// Frames that are published and not yet taken.
    pending: u32,
    /// The frames of the turn under way.
    taken: u32,
    /// Whether that turn is on its own thread.
    taken_by_thread: bool,
    moving: bool,
    waiting_since: f64,
    worked: f64,
    /// The time that it has had of its I/O core. Idleness earns no credit.
    virtual_time: f64,
}

impl Ring {
    fn is_ready(&self) -> bool {
        self.pending > 0 && self.taken == 0 && !self.moving
    }
}

#[derive(Default)]
pub(super) struct IoCore {
    pub(super) busy: f64,
    queues: Vec<usize>,
    /// Where in `queues` the round goes on.
    next: usize,
    /// The least virtual time of the queues that last had work.
    floor: f64,
    /// The VM that has its turn, and the turn's length.
    turn: Option<(usize, f64)>,
    /// When it ran out of work; `None` while its timer is set.
    idle_since: Option<f64>,
}

impl IoCore {
    /// One that has been there from the start, and waits for work.
    pub(super) fn idle() -> Self {
        Self {
            idle_since: Some(0.0),
            ..Self::default()
        }
    }
}

impl Machine {
    /// Adds frames to a guest's ring. True if the guest must kick.
    pub(super) fn publish(&mut self, vm: usize, frames: u32) -> bool {
        let spell = self.spell();
        let ring = &mut self.vms[vm].ring;
        let was_silent = ring.pending == 0 && ring.taken == 0;
        if ring.pending == 0 {
            ring.waiting_since = self.now;
        }
        ring.pending += frames;
        let kicks_are_on = match ring.core {
            Some(_) => self.now - ring.worked >= spell,
            None => self.thread(ThreadId::Device(vm)).state == State::Asleep,
        };
        self.attend(vm);
        was_silent && kicks_are_on
    }

    /// Ends the turn of a device's own thread, and returns the length of its next.
    pub(super) fn step_device(&mut self, vm: usize) -> Option<f64> {
        if std::mem::take(&mut self.vms[vm].ring.taken_by_thread) {
            self.thread(ThreadId::Device(vm)).debt += self.end_turn(vm);
        }
        let ring = &mut self.vms[vm].ring;
        ring.taken_by_thread = ring.core.is_none() && ring.is_ready();
        ring.taken_by_thread.then(|| self.start_turn(vm))
    }

    /// Ends an I/O core's turn, and starts that of the next queue that has work and is not ahead.
    pub(super) fn poll(&mut self, cpu: usize) {
        let (free, slack) = (self.now + self.end_core_turn(cpu), self.coarse(SLACK));
        let Role::Io(core) = &mut self.roles[cpu] else {
            return;
        };
        let count = core.queues.len();
        let round = (core.next..count).chain(0..core.next.min(count));
        let rings = round.map(|at| (at, &self.vms[core.queues[at]].ring));
        let mut ready = rings.filter(|(_, ring)| ring.is_ready());
        let times = ready.clone().map(|(_, ring)| ring.virtual_time);
        let floor = core.floor.max(times.fold(f64::INFINITY, f64::min));
        let Some((at, _)) = ready.find(|(_, ring)| ring.virtual_time <= floor + slack) else {
            core.idle_since = Some(free);
            return self.set(Timer::Cpu(cpu), f64::INFINITY);
        };
        (core.next, core.floor) = (at + 1, floor);
        let vm = core.queues[at];
        let length = self.start_turn(vm);
        let ring = &mut self.vms[vm].ring;
        ring.virtual_time = ring.virtual_time.max(floor - slack) + length;
        if let Role::Io(core) = &mut self.roles[cpu] {
            core.turn = Some((vm, length));
        }
        self.set(Timer::Cpu(cpu), free + length);
    }

    /// Carries out as much of `change` as is possible. The vCPUs keep at least one CPU.
    pub(super) fn apply(&mut self, change: &Change) {
        let done = self.now + self.costs.assumed.core_change_ns;
        for cpu in change.add.iter().map(|cpu| cpu.0) {
            if self.shared_cpus() > 1 && matches!(self.roles.get(cpu), Some(Role::Shared)) {
                self.withdraw(cpu);
                self.roles[cpu] = Role::Io(IoCore::default());
                self.set(Timer::Cpu(cpu), done);
            }
        }
        for &(queue, to) in &change.moves {
            let (vm, to) = (queue.device as usize, to.map(|cpu| cpu.0));
            if vm < self.vms.len() && to.is_none_or(|cpu| self.is_io_core(cpu)) {
                self.start_move(vm, to);
            }
        }
        for cpu in change.remove.iter().map(|cpu| cpu.0) {
            if self.is_io_core(cpu) {
                self.end_core_turn(cpu);
                self.roles[cpu] = Role::Returning;
                self.set(Timer::Cpu(cpu), done);
            }
        }
        for vm in 0..self.vms.len() {
            let core = self.vms[vm].ring.core;
            if core.is_some_and(|cpu| !self.is_io_core(cpu)) {
                self.start_move(vm, self.emptiest_core());
            }
        }
    }

    /// Ends a move.
    pub(super) fn arrive(&mut self, vm: usize) {
        self.vms[vm].ring.moving = false;
        self.attend(vm);
    }

    pub(super) fn seat(&mut self, vm: usize, to: Option<usize>) {
        let from = std::mem::replace(&mut self.vms[vm].ring.core, to);
        self.vms[vm].ring.virtual_time = 0.0;
        if let Some(Role::Io(core)) = from.map(|cpu| &mut self.roles[cpu]) {
            core.queues.retain(|&other| other != vm);
        }
        if let Some(Role::Io(core)) = to.map(|cpu| &mut self.roles[cpu]) {
            core.queues.push(vm);
        }
    }

    pub(super) fn io_cores(&self) -> impl Iterator<Item = (usize, &IoCore)> {
        let roles = self.roles.iter().enumerate();
        roles.filter_map(|(cpu, role)| match role {
            Role::Io(core) => Some((cpu, core)),
            Role::Shared | Role::Returning => None,
        })
    }

    pub(super) fn emptiest_core(&self) -> Option<usize> {
        let emptiest = self.io_cores().min_by_key(|(_, core)| core.queues.len());
        emptiest.map(|(cpu, _)| cpu)
    }

    pub(super) fn shared_cpus(&self) -> usize {
        self.roles.len() - self.io_cores().count()
    }

    pub(super) fn frame_cost(&self, stream: &Stream) -> f64 {
        let costs = &self.costs.measured;
        costs.packet_ns + costs.byte_ns * f64::from(stream.frame_bytes) + stream.burn_ns
    }

    fn is_io_core(&self, cpu: usize) -> bool {
        matches!(self.roles.get(cpu), Some(Role::Io(_)))
    }

    fn spell(&self) -> f64 {
        self.coarse(1e9 * self.host.spell.as_secs_f64())
    }

    fn start_move(&mut self, vm: usize, to: Option<usize>) {
        if self.vms[vm].ring.core != to {
            self.seat(vm, to);
            self.vms[vm].ring.moving = true;
            self.set(Timer::Moved(vm), self.now + self.costs.measured.move_ns);
        }
    }

    /// Makes sure that the thread which owns a queue will look at it.
    fn attend(&mut self, vm: usize) {
        let ring = &self.vms[vm].ring;
        if !ring.is_ready() {
            return;
        }
        let Some(cpu) = ring.core else {
            let id = ThreadId::Device(vm);
            if self.thread(id).state == State::Asleep {
                self.thread(id).debt += self.coarse(self.costs.measured.sleep_ns);
                self.wake(id);
            }
            return;
        };
        let (spell, latency) = (self.spell(), self.costs.measured.wake_latency_ns);
        let Role::Io(core) = &mut self.roles[cpu] else {
            return;
        };
        if let Some(since) = core.idle_since.take() {
            let start = match self.now - since >= spell {
                true => self.now + self.coarse(latency),
                false => self.now.max(since),
            };
            self.set(Timer::Cpu(cpu), start);
        }
    }

    fn start_turn(&mut self, vm: usize) -> f64 {
        let each = self.frame_cost(&self.vms[vm].driver.stream);
        let ring = &mut self.vms[vm].ring;
        ring.taken = ring.pending.min(BATCH);
        ring.pending -= ring.taken;
        ring.tally.delay += self.now - ring.waiting_since.max(ring.worked);
        let length = self.costs.measured.batch_ns + each * f64::from(ring.taken);
        self.weather.stretch(self.coarse(length))
    }

    /// Returns the time that the guest's interrupt takes.
    fn end_turn(&mut self, vm: usize) -> f64 {
        let (grain, bytes) = (self.grain, self.vms[vm].driver.stream.frame_bytes);
        let ring = &mut self.vms[vm].ring;
        let frames = std::mem::take(&mut ring.taken);
        let operations = u64::from(frames) * u64::from(grain);
        ring.worked = self.now;
        ring.tally.operations += operations;
        ring.tally.bytes += operations * u64::from(bytes);
        ring.tally.batches += u64::from(grain);
        // It may have moved during this turn.
        self.attend(vm);
        match self.complete(vm, frames) {
            true => self.coarse(self.costs.measured.interrupt_ns),
            false => 0.0,
        }
    }

    fn end_core_turn(&mut self, cpu: usize) -> f64 {
        let Role::Io(core) = &mut self.roles[cpu] else {
            return 0.0;
        };
        let Some((vm, length)) = core.turn.take() else {
            return 0.0;
        };
        let interrupt = self.end_turn(vm);
        self.vms[vm].ring.tally.busy += length + interrupt;
        if let Role::Io(core) = &mut self.roles[cpu] {
            core.busy += length + interrupt;
        }
        interrupt
    }
}
