//! The live manager: it takes a sample, asks the policy, and has placement and the worker act.

mod clocks;
mod cores;
mod ledger;
pub(in crate::serve) mod recorder;
mod sampler;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::time::{ClockId, clock_gettime};
use skvm_control::config::Config;
use skvm_control::sample::{Change, IDLE, SLOW_TICK, Sample, TICK};
use skvm_host::cpu::{self, Cpu};
use skvm_iocm::{Kind, Memory, Settings, decide};
use skvm_iocore::{Board, lock};

pub(super) use self::ledger::Ledger;
use self::recorder::Recorder;
use self::sampler::Sampler;
use super::Supervisor;
use super::containment::{contain, tripwire};

/// How long a CPU is left alone after an I/O core could not start on it.
const SHUN: Duration = Duration::from_secs(60);

pub(super) struct Manager {
    supervisor: Arc<Supervisor>,
    settings: Settings,
    /// Of devices and uplinks, by position.
    names: Arc<[String]>,
    sampler: Sampler,
    recorder: Option<Recorder>,
    cores: Vec<Cpu>,
    /// Where the threads that do not poll were last put.
    helper_cpus: Vec<Cpu>,
    /// The CPUs on which an I/O core could not start, each with when that last was.
    shunned: BTreeMap<Cpu, Instant>,
    /// Whether the policy is still asked.
    is_steering: bool,
}

/// The manager's thread. Dropping this ends it, and completes the recording.
pub(super) struct Running {
    stop: Arc<AtomicBool>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Manager {
    /// Starts the fewest I/O cores that `config` allows, in the process `worker`.
    pub(super) fn new(
        supervisor: Arc<Supervisor>,
        config: &Config,
        board: Board,
        worker: u32,
        recording: Option<File>,
    ) -> io::Result<Self> {
        let (min, max, aim) = (config.cores.min, config.cores.max, config.cores.aim);
        let (settings, names) = (
            Settings { min, max, aim },
            supervisor.running().names.clone(),
        );
        let add = supervisor.placement.choose_io_cores(min);
        let mut manager = Self {
            sampler: Sampler::new(board, worker),
            recorder: recording
                .map(|file| Recorder::start(file, &settings, &names))
                .transpose()?,
            supervisor,
            settings,
            names,
            cores: Vec::new(),
            helper_cpus: Vec::new(),
            shunned: BTreeMap::new(),
            is_steering: true,
        };
        match manager.apply(&Change {
            add,
            ..Change::default()
        }) {
            Ok(()) => Ok(manager),
            Err((_, why)) => Err(io::Error::other(why)),
        }
    }

    /// How devices are served at first, in words.
    pub(super) fn plan(&self) -> String {
        let Settings { min, max, .. } = self.settings;
        match self.cores.as_slice() {
            _ if min < max => format!("with {min} to {max} I/O cores, as the load needs"),
            [] => "with a thread for each".to_owned(),
            cpus => format!("with I/O cores on CPU {}", cpu::format_list(cpus)),
        }
    }

    pub(super) fn spawn(self) -> io::Result<Running> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("manager".into());
        let thread = Some(thread.spawn(move || self.run(&stopped))?);
        Ok(Running { stop, thread })
    }

    fn run(mut self, stop: &AtomicBool) {
        if let Err(why) = contain(|| self.steer(stop)) {
            tracing::error!("the manager has stopped, and keeps the fewest I/O cores: {why}");
            lock(&self.supervisor.ledger).fail(why);
            // Without this thread, no I/O core would make way for a pin or a constraint.
            if let Err(why) = contain(|| self.stand_by(stop)) {
                self.supervisor.placement.abandon(why);
            }
        }
        if let Some(recorder) = self.recorder {
            recorder.finish();
        }
    }

    /// Gives back all the I/O cores that the config allows, and then only follows placement.
    fn stand_by(&mut self, stop: &AtomicBool) {
        self.is_steering = false;
        if let Some(recorder) = &mut self.recorder {
            recorder.close();
        }
        let remove: Vec<_> = self.cores.iter().copied().skip(self.settings.min).collect();
        if !remove.is_empty() {
            let change = Change {
                remove,
                ..Change::default()
            };
            self.carry_out(Kind::RemoveCore, &change, "the manager has stopped");
        }
        while !stop.load(Relaxed) {
            self.follow_placement();
            thread::sleep(SLOW_TICK);
        }
    }

    fn steer(&mut self, stop: &AtomicBool) {
        let (mut sample, mut memory) = (Sample::default(), Memory::default());
        let mut quiet = Duration::ZERO;
        let cpu_time = || {
            clock_gettime(ClockId::ThreadCPUTime)
                .try_into()
                .unwrap_or_default()
        };
        loop {
            let Settings { min, max, .. } = self.settings;
            let is_settled = min == max && max < 2 || quiet >= IDLE && self.cores.len() == min;
            thread::sleep(if is_settled { SLOW_TICK } else { TICK });
            if stop.load(Relaxed) {
                break;
            }

            self.follow_placement();
            self.follow_names();
            let view = self.supervisor.placement.view();
            self.sampler.take(&mut sample, &self.cores, &view);
            let is_shunned = |cpu| self.shunned.get(&cpu).is_some_and(|at| at.elapsed() < SHUN);
            sample.spare.retain(|spare| !is_shunned(spare.cpu));
            lock(&self.supervisor.ledger).add(&sample, cpu_time);
            let is_quiet = sample.queues.iter().all(|queue| queue.operations == 0);
            quiet = if is_quiet {
                quiet + sample.elapsed
            } else {
                Duration::ZERO
            };

            tripwire("manager");
            let decision = decide(&self.settings, &mut memory, &sample);
            if let Some(recorder) = &mut self.recorder {
                recorder.record(&sample, decision.as_ref());
            }
            if let Some(decision) = decision {
                self.carry_out(
                    decision.kind,
                    &decision.change,
                    &decision.reason.to_string(),
                );
            }
        }
    }

    /// Takes note of the devices that have come and gone.
    fn follow_names(&mut self) {
        let names = self.supervisor.running().names.clone();
        if let Some(recorder) = &mut self.recorder
            && !Arc::ptr_eq(&names, &self.names)
        {
            recorder.rename(&self.names, &names);
        }
        self.names = names;
    }
}

impl Running {
    /// Tells it to take no further step. This does not wait.
    pub(super) fn halt(&self) {
        self.stop.store(true, Relaxed);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.halt();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
