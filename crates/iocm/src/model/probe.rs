//! Samples of the modelled host, with the flaws of those that the daemon takes.

use std::time::Duration;

use skvm_control::sample::{Core, Queue, QueueId, Sample, Spare, Vcpus, Vm, vcpu_readings};
use skvm_host::cpu::Cpu;

use super::engine::Tally;
use super::fairness::KERNEL_TICK;
use super::machine::{Machine, Role};
use super::scheduler::{State, Thread, ThreadId};

/// The counts at the previous sample.
pub(super) struct Probe {
    time: f64,
    cores: Vec<f64>,
    /// With the slices of each one's own thread.
    queues: Vec<(Tally, u64)>,
    vcpus: Vec<Reading>,
    next_vcpu: usize,
}

/// The last look at a vCPU's clock.
#[derive(Clone, Copy, Default)]
struct Reading {
    /// When it was taken, and when the one before it was.
    at: f64,
    since: f64,
    /// The run time and the wait, and their shares of the time between the two.
    times: [f64; 2],
    shares: [f64; 2],
}

impl Probe {
    pub(super) fn new(machine: &Machine) -> Self {
        Self {
            time: 0.0,
            cores: vec![0.0; machine.roles.len()],
            queues: vec![Default::default(); machine.vms.len()],
            vcpus: vec![Reading::default(); machine.vms.len()],
            next_vcpu: 0,
        }
    }

    pub(super) fn sample(&mut self, machine: &mut Machine) -> Sample {
        let (mut cores, mut spare) = (Vec::new(), Vec::new());
        for (index, (role, seen)) in machine.roles.iter().zip(&mut self.cores).enumerate() {
            let (cpu, node) = (Cpu(index), 0);
            if let Role::Io(core) = role {
                let busy = rise(seen, core.busy);
                cores.push(Core { cpu, node, busy });
            } else {
                *seen = 0.0;
                spare.push(Spare { cpu, node });
            }
        }
        // Cores are taken from the top, and the last CPU stays with the vCPUs.
        spare.reverse();
        spare.pop();
        Sample {
            vcpus: self.vcpus(machine),
            elapsed: rise(&mut self.time, machine.now),
            cores,
            spare,
            queues: (0..)
                .zip(&mut self.queues)
                .map(|(device, seen)| queue(machine, device, seen))
                .collect(),
        }
    }

    fn vcpus(&mut self, machine: &mut Machine) -> Vcpus {
        for _ in 0..vcpu_readings(self.vcpus.len()) {
            let (id, last) = (ThreadId::Vcpu(self.next_vcpu), self.vcpus[self.next_vcpu]);
            let seen = [visible_run(machine, id), machine.thread(id).wait];
            let times = [0, 1].map(|it| seen[it].max(last.times[it]));
            self.vcpus[self.next_vcpu] = Reading {
                at: machine.now,
                since: last.at,
                times,
                shares: [0, 1].map(|it| (times[it] - last.times[it]) / (machine.now - last.at)),
            };
            self.next_vcpu = (self.next_vcpu + 1) % self.vcpus.len();
        }
        let oldest = self
            .vcpus
            .iter()
            .map(|it| it.since)
            .fold(self.time, f64::min);
        let vm = |it: &Reading| {
            let [run, wait] = it
                .shares
                .map(|share| duration(share * (machine.now - self.time)));
            Vm { run, wait }
        };
        Vcpus {
            cpus: machine.shared_cpus(),
            age: duration(self.time - oldest),
            vms: self.vcpus.iter().map(vm).collect(),
        }
    }
}

fn queue(machine: &mut Machine, device: u32, (seen, seen_slices): &mut (Tally, u64)) -> Queue {
    let vm = device as usize;
    let Thread {
        run: on_thread,
        slices,
        ..
    } = *machine.thread(ThreadId::Device(vm));
    let ring = &machine.vms[vm].ring;
    let count = |seen: &mut u64, now| now - std::mem::replace(seen, now);
    Queue {
        id: QueueId { device, index: 0 },
        core: ring.core.map(Cpu),
        pinned: false,
        throttled: false,
        restrained: false,
        node: None,
        vm: Some(device),
        busy: rise(&mut seen.busy, ring.tally.busy + on_thread),
        operations: count(&mut seen.operations, ring.tally.operations),
        bytes: count(&mut seen.bytes, ring.tally.bytes),
        batches: count(&mut seen.batches, ring.tally.batches),
        delay: rise(&mut seen.delay, ring.tally.delay),
        wakes: count(seen_slices, slices),
    }
}

/// A thread's run time up to its last context switch, or the kernel's last tick.
fn visible_run(machine: &mut Machine, id: ThreadId) -> f64 {
    let tick = (machine.now / KERNEL_TICK).floor() * KERNEL_TICK;
    let thread = machine.thread(id);
    let (run, since) = (thread.run, thread.since);
    match thread.state {
        State::Running(cpu) => run + tick.max(since) - machine.scheduler.slice_start(cpu),
        State::Asleep | State::Ready => run,
    }
}

fn rise(seen: &mut f64, now: f64) -> Duration {
    let rise = (now - *seen).max(0.0);
    *seen += rise;
    duration(rise)
}

fn duration(nanoseconds: f64) -> Duration {
    Duration::from_secs_f64(nanoseconds / 1e9)
}
