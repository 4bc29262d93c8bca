//! Samples of the modelled host, with the flaws of those that the daemon takes.

use std::time::Duration;

use skvm_control::sample::{Core, Queue, QueueId, READINGS, Sample, Spare, Vcpus};
use skvm_host::cpu::Cpu;

use super::engine::Tally;
use super::fairness::KERNEL_TICK;
use super::machine::{Machine, Role};
use super::scheduler::{State, ThreadId};

/// The counts at the previous sample.
pub(super) struct Probe {
    time: f64,
    cores: Vec<f64>,
    queues: Vec<Tally>,
    /// Each vCPU's run time and wait.
    vcpus: Vec<[f64; 2]>,
    next_vcpu: usize,
}

impl Probe {
    pub(super) fn new(machine: &Machine) -> Self {
        Self {
            time: 0.0,
            cores: vec![0.0; machine.roles.len()],
            queues: vec![Tally::default(); machine.vms.len()],
            vcpus: vec![[0.0; 2]; machine.vms.len()],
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
            elapsed: rise(&mut self.time, machine.now),
            cores,
            spare,
            vcpus: self.vcpus(machine),
            queues: (0..)
                .zip(&mut self.queues)
                .map(|(device, seen)| queue(machine, device, seen))
                .collect(),
        }
    }

    fn vcpus(&mut self, machine: &mut Machine) -> Vcpus {
        let mut vcpus = Vcpus {
            cpus: machine.shared_cpus(),
            ..Vcpus::default()
        };
        for _ in 0..self.vcpus.len().min(READINGS) {
            let vm = self.next_vcpu;
            self.next_vcpu = (vm + 1) % self.vcpus.len();
            let [run, wait] = &mut self.vcpus[vm];
            vcpus.run += rise(run, visible_run(machine, ThreadId::Vcpu(vm)));
            vcpus.wait += rise(wait, machine.thread(ThreadId::Vcpu(vm)).wait);
        }
        vcpus
    }
}

fn queue(machine: &mut Machine, device: u32, seen: &mut Tally) -> Queue {
    let vm = device as usize;
    let on_thread = machine.thread(ThreadId::Device(vm)).run;
    let ring = &machine.vms[vm].ring;
    let count = |seen: &mut u64, now| now - std::mem::replace(seen, now);
    Queue {
        id: QueueId { device, index: 0 },
        core: ring.core.map(Cpu),
        pinned: false,
        throttled: false,
        node: None,
        busy: rise(&mut seen.busy, ring.tally.busy + on_thread),
        operations: count(&mut seen.operations, ring.tally.operations),
        bytes: count(&mut seen.bytes, ring.tally.bytes),
        batches: count(&mut seen.batches, ring.tally.batches),
        delay: rise(&mut seen.delay, ring.tally.delay),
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
    Duration::from_secs_f64(rise / 1e9)
}
