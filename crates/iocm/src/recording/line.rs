//! One sample and its decision, as nested arrays.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skvm_control::sample::{Change, Core, Queue, QueueId, Sample, Spare, Vcpus, Vm};
use skvm_host::cpu::Cpu;

use super::Taken;
use crate::{Decision, Kind};

const PINNED: u8 = 1;
const THROTTLED: u8 = 2;
const RESTRAINED: u8 = 4;

/// Times are in nanoseconds.
#[derive(Serialize, Deserialize)]
pub(super) struct Line(
    u64,
    Vec<CoreRow>,
    Vec<(Cpu, u32)>,
    (usize, u64, Vec<[u64; 2]>),
    Vec<QueueRow>,
    Option<DecisionRow>,
);

type CoreRow = (Cpu, u32, u64);
type DecisionRow = (
    Kind,
    Vec<Cpu>,
    Vec<(u32, u32, Option<Cpu>)>,
    Vec<Cpu>,
    String,
);

/// A silent queue, as most are, has no counts.
#[derive(Serialize, Deserialize)]
struct QueueRow(
    u32,
    u32,
    Option<Cpu>,
    u8,
    Option<u32>,
    Option<u32>,
    #[serde(default, skip_serializing_if = "is_silent")] [u64; 6],
);

fn is_silent(counts: &[u64; 6]) -> bool {
    *counts == [0; 6]
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Line {
    pub(super) fn new(sample: &Sample, decision: Option<&Decision>) -> Self {
        let queue = |it: &Queue| {
            let flags = u8::from(it.pinned) * PINNED
                + u8::from(it.throttled) * THROTTLED
                + u8::from(it.restrained) * RESTRAINED;
            let [busy, delay] = [it.busy, it.delay].map(nanoseconds);
            let counts = [busy, it.operations, it.bytes, it.batches, delay, it.wakes];
            let QueueId { device, index } = it.id;
            QueueRow(device, index, it.core, flags, it.node, it.vm, counts)
        };
        let decision = decision.map(|it| {
            let Change { add, moves, remove } = it.change.clone();
            let moves = moves.into_iter().map(|(id, to)| (id.device, id.index, to));
            (it.kind, add, moves.collect(), remove, it.reason.to_string())
        });
        let Vcpus { cpus, age, vms } = &sample.vcpus;
        let vms = vms.iter().map(|it| [it.run, it.wait].map(nanoseconds));
        let cores = sample
            .cores
            .iter()
            .map(|it| (it.cpu, it.node, nanoseconds(it.busy)));
        Self(
            nanoseconds(sample.elapsed),
            cores.collect(),
            sample.spare.iter().map(|it| (it.cpu, it.node)).collect(),
            (*cpus, nanoseconds(*age), vms.collect()),
            sample.queues.iter().map(queue).collect(),
            decision,
        )
    }

    pub(super) fn cpus(&self) -> usize {
        self.1.len() + self.2.len()
    }

    pub(super) fn unpack(self) -> (Sample, Option<Taken>) {
        let Self(elapsed, cores, spare, (cpus, age, vms), queues, decision) = self;
        let time = Duration::from_nanos;
        let queue = |QueueRow(device, index, core, flags, node, vm, counts)| {
            let [busy, operations, bytes, batches, delay, wakes] = counts;
            Queue {
                id: QueueId { device, index },
                core,
                pinned: flags & PINNED != 0,
                throttled: flags & THROTTLED != 0,
                restrained: flags & RESTRAINED != 0,
                node,
                vm,
                busy: time(busy),
                operations,
                bytes,
                batches,
                delay: time(delay),
                wakes,
            }
        };
        let core = |(cpu, node, busy)| Core {
            cpu,
            node,
            busy: time(busy),
        };
        let vm = |[run, wait]: [u64; 2]| Vm {
            run: time(run),
            wait: time(wait),
        };
        let sample = Sample {
            elapsed: time(elapsed),
            cores: cores.into_iter().map(core).collect(),
            spare: spare
                .into_iter()
                .map(|(cpu, node)| Spare { cpu, node })
                .collect(),
            vcpus: Vcpus {
                cpus,
                age: time(age),
                vms: vms.into_iter().map(vm).collect(),
            },
            queues: queues.into_iter().map(queue).collect(),
        };
        let taken = decision.map(|(kind, add, moves, remove, reason)| {
            let moves = moves.into_iter();
            let moves = moves
                .map(|(device, index, to)| (QueueId { device, index }, to))
                .collect();
            Taken {
                kind,
                change: Change { add, moves, remove },
                reason,
            }
        });
        (sample, taken)
    }
}
