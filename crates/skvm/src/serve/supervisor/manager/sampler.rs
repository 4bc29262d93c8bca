//! Turns the worker's board, the kernel's clocks and placement's view into samples.

use std::time::{Duration, Instant};

use skvm_control::positions::MAX_POSITIONS;
use skvm_control::sample::{Core, Queue, QueueId, Sample};
use skvm_host::cpu::Cpu;
use skvm_iocore::{Board, Gauge, Totals};

use super::clocks::{DeviceClocks, VcpuClocks};
use crate::serve::supervisor::placement::View;

struct Lane {
    id: QueueId,
    gauge: &'static Gauge,
    tenancy: u32,
    /// At the previous sample.
    totals: Totals,
}

pub(super) struct Sampler {
    board: Board,
    /// That of the board, when `lanes` was made.
    edition: u64,
    /// In rising order of id.
    lanes: Vec<Lane>,
    device_clocks: DeviceClocks,
    vcpu_clocks: VcpuClocks,
    /// That of the view whose vCPUs are followed.
    generation: Option<u64>,
    taken_at: Instant,
}

impl Sampler {
    /// For the process `worker`.
    pub(super) fn new(board: Board, worker: u32) -> Self {
        Self {
            board,
            edition: 0,
            lanes: Vec::new(),
            device_clocks: DeviceClocks::new(worker),
            vcpu_clocks: VcpuClocks::default(),
            generation: None,
            taken_at: Instant::now(),
        }
    }

    /// Replaces `sample` by the next one, of a host that polls on `cores`.
    pub(super) fn take(&mut self, sample: &mut Sample, cores: &[Cpu], view: &View) {
        if self.generation.replace(view.generation) != Some(view.generation) {
            self.vcpu_clocks.follow(&view.vcpu_threads);
        }
        self.follow_lanes();
        let now = Instant::now();
        sample.elapsed = now - std::mem::replace(&mut self.taken_at, now);
        sample.spare.clone_from(&view.spare);
        sample.cores.clear();
        sample.cores.extend(cores.iter().map(|&cpu| Core {
            cpu,
            node: view.node_of(cpu),
            busy: Duration::ZERO,
        }));
        sample.queues.clear();
        for lane in &mut self.lanes {
            let totals = lane.gauge.totals();
            let before = std::mem::replace(&mut lane.totals, totals);
            let rise = |count: fn(&Totals) -> u64| count(&totals).saturating_sub(count(&before));
            let Some(post) = lane.gauge.post() else {
                continue;
            };
            let core = sample.cores.iter_mut().find(|it| Some(it.cpu) == post.core);
            // A disk that is still draining on a core that has been removed is on its way already.
            let is_leaving = core.is_none() && post.core.is_some();
            let vm = view.device(lane.id.device);
            let queue = Queue {
                id: lane.id,
                core: post.core.filter(|_| !is_leaving),
                pinned: post.pinned || is_leaving,
                throttled: vm.throttled || rise(|it| it.holds) > 0,
                restrained: vm.throttled,
                node: vm.node,
                vm: vm.pid.and_then(|pid| self.vcpu_clocks.position(pid)),
                busy: Duration::from_nanos(rise(|it| it.busy_ns)),
                operations: rise(|it| it.operations),
                bytes: rise(|it| it.bytes),
                batches: rise(|it| it.batches),
                delay: Duration::from_nanos(rise(|it| it.delay_ns)),
                wakes: 0,
            };
            match core {
                Some(core) => core.busy = core.busy.saturating_add(queue.busy),
                None if is_leaving => {}
                None => self.device_clocks.note(post.thread, &queue),
            }
            sample.queues.push(queue);
        }
        self.device_clocks.correct(&mut sample.queues);
        sample.vcpus = self.vcpu_clocks.read(now, sample.elapsed, view.vcpu_cpus);
    }

    fn follow_lanes(&mut self) {
        let edition = self.board.edition();
        if std::mem::replace(&mut self.edition, edition) == edition {
            return;
        }
        let old = std::mem::take(&mut self.lanes);
        self.lanes
            .extend(self.board.gauges().iter().filter_map(|gauge| {
                let (device, index) = gauge.id();
                let (id, tenancy) = (QueueId { device, index }, gauge.tenancy());
                let known = old.binary_search_by_key(&id, |lane| lane.id).ok();
                let known = known
                    .map(|at| &old[at])
                    .filter(|it| std::ptr::eq(it.gauge, gauge) && it.tenancy == tenancy);
                let totals = known.map_or_else(Totals::default, |lane| lane.totals);
                ((device as usize) < MAX_POSITIONS).then_some(Lane {
                    id,
                    gauge,
                    tenancy,
                    totals,
                })
            }));
        self.lanes.sort_by_key(|lane| lane.id);
        self.lanes.dedup_by_key(|lane| lane.id);
    }
}
