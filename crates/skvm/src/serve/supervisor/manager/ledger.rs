//! What the manager has seen and done, kept for `status`.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use skvm_control::config::Cores;
use skvm_control::positions::Positions;
use skvm_control::sample::{Aim, Change, Sample};
use skvm_control::status::{self, LATEST_DECISIONS, Service, Status, VcpuLoad};
use skvm_host::cpu;
use skvm_iocm::Kind;

/// How often the sums are noted. A mean is taken over one or two such intervals.
const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
struct DeviceSums {
    busy: Duration,
    delay: Duration,
    batches: u64,
}

/// All samples up to some moment, added up.
#[derive(Clone, Default)]
struct Sums {
    elapsed: Duration,
    run: Duration,
    wait: Duration,
    devices: Vec<DeviceSums>,
}

pub(in crate::serve::supervisor) struct Ledger {
    report: status::Manager,
    sums: Sums,
    /// The sums as they were last noted, the older first.
    noted: [Sums; 2],
}

impl Ledger {
    pub(in crate::serve::supervisor) fn new(cores: &Cores) -> Self {
        let (aim, target) = match cores.aim {
            Aim::Throughput => ("throughput", None),
            Aim::Latency(target) => ("latency", target.as_micros().try_into().ok()),
        };
        Self {
            report: status::Manager {
                aim: aim.to_owned(),
                target_delay_us: target,
                min: cores.min,
                max: cores.max,
                decision_counts: Kind::ALL
                    .iter()
                    .map(|kind| (kind.name().to_owned(), 0))
                    .collect(),
                ..status::Manager::default()
            },
            noted: Default::default(),
            sums: Sums::default(),
        }
    }

    /// Adds a sample. Now and then it asks for the `cpu_time` of the manager.
    pub(super) fn add(&mut self, sample: &Sample, cpu_time: impl FnOnce() -> Duration) {
        self.report.samples += 1;
        self.report.vcpus.cpus = sample.vcpus.cpus;
        let sums = &mut self.sums;
        sums.elapsed += sample.elapsed;
        sums.run = sums.run.saturating_add(sample.vcpus.total().run);
        sums.wait = sums.wait.saturating_add(sample.vcpus.total().wait);
        for queue in &sample.queues {
            let position = queue.id.device as usize;
            if sums.devices.len() <= position {
                sums.devices.resize(position + 1, DeviceSums::default());
            }
            let device = &mut sums.devices[position];
            device.busy = device.busy.saturating_add(queue.busy);
            device.delay = device.delay.saturating_add(queue.delay);
            device.batches = device.batches.saturating_add(queue.batches);
        }
        if sums.elapsed - self.noted[1].elapsed >= INTERVAL {
            self.noted.swap(0, 1);
            self.noted[1] = sums.clone();
            self.report.cpu_ns = nanos(cpu_time());
        }
    }

    /// Drops the sums of the devices at `positions`, which have gone.
    pub(in crate::serve::supervisor) fn forget(&mut self, positions: &[u32]) {
        for sums in self.noted.iter_mut().chain([&mut self.sums]) {
            for &position in positions {
                if let Some(device) = sums.devices.get_mut(position as usize) {
                    *device = DeviceSums::default();
                }
            }
        }
    }

    pub(super) fn add_decision(
        &mut self,
        kind: Kind,
        action: String,
        reason: String,
        io_cores: usize,
    ) {
        let report = &mut self.report;
        *report
            .decision_counts
            .entry(kind.name().to_owned())
            .or_default() += 1;
        if report.decisions.len() == LATEST_DECISIONS {
            report.decisions.remove(0);
        }
        report.decisions.push(status::Decision {
            time: rounded(
                SystemTime::UNIX_EPOCH
                    .elapsed()
                    .unwrap_or_default()
                    .as_secs_f64(),
            ),
            kind: kind.name().to_owned(),
            action,
            reason,
            io_cores,
        });
    }

    /// Notes that no more samples will come, so that the last means do not pass for the present.
    pub(super) fn fail(&mut self, why: String) {
        self.report.failure = Some(why);
        self.noted = [self.sums.clone(), self.sums.clone()];
    }

    /// Fills in what the worker's status leaves to the manager.
    pub(in crate::serve::supervisor) fn complete(
        &self,
        status: &mut Status,
        positions: &Positions,
    ) {
        let (now, then) = (&self.sums, &self.noted[0]);
        let span = (now.elapsed - then.elapsed).max(Duration::from_millis(1));
        let share = |now: Duration, then| rounded((now - then).div_duration_f64(span));
        status.manager = status::Manager {
            vcpus: VcpuLoad {
                running: share(now.run, then.run),
                waiting: share(now.wait, then.wait),
                ..self.report.vcpus
            },
            ..self.report.clone()
        };
        let vms = status.placement.vms.iter().filter(|vm| vm.throttled);
        let throttled: BTreeSet<_> = vms.flat_map(|vm| &vm.devices).collect();
        let devices = status.devices.iter_mut().map(|it| {
            let (position, throttled) = (
                positions.devices.get(&it.name),
                throttled.contains(&it.name),
            );
            (&mut it.service, &it.rates, position, throttled)
        });
        let uplinks = status.uplinks.iter_mut();
        let uplinks = uplinks.map(|it| {
            (
                &mut it.service,
                &it.rates,
                positions.uplinks.get(&it.switch),
                false,
            )
        });
        for (service, rates, position, throttled) in devices.chain(uplinks) {
            let [now, then] = [now, then].map(|sums| {
                let sums = position.and_then(|&it| sums.devices.get(it as usize));
                sums.copied().unwrap_or_default()
            });
            let (batches, delay) = (now.batches - then.batches, now.delay - then.delay);
            *service = Service {
                busy: share(now.busy, then.busy),
                delay_us: (batches > 0)
                    .then(|| rounded(delay.as_secs_f64() * 1e6 / batches as f64)),
                limited: rates.get("holds").is_some_and(|&rate| rate > 0.0),
                throttled,
                batches: now.batches,
                total_delay_ns: nanos(now.delay),
            };
        }
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

/// A change in a few words. `names` are the devices', by position.
pub(super) fn describe(change: &Change, names: &[String]) -> String {
    let Change { add, moves, remove } = change;
    let cores = [("add", add), ("remove", remove)]
        .into_iter()
        .filter(|(_, cpus)| !cpus.is_empty());
    let words: Vec<_> = cores
        .map(|(verb, cpus)| format!("{verb} CPU {}", cpu::format_list(cpus)))
        .collect();
    match moves.as_slice() {
        _ if !words.is_empty() => words.join(", "),
        [(queue, to)] => {
            let name = names.get(queue.device as usize).map_or("?", String::as_str);
            let place = to.map_or("its thread".to_owned(), |cpu| format!("CPU {cpu}"));
            format!("move {name} to {place}")
        }
        several => format!("move {} queues", several.len()),
    }
}
