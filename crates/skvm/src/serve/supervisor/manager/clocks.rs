//! What the kernel says of threads' times. Each reading is a system call, so a tick takes only a
//! few, in turn, and the other threads are taken to go on as they did.

use std::time::{Duration, Instant};

use skvm_control::sample::{Queue, READINGS, Vcpus, Vm, vcpu_readings};
use skvm_host::task::{ThreadClock, ThreadTime};

/// A thread's clock, and what it last showed.
struct Watch {
    clock: ThreadClock,
    shown: ThreadTime,
}

impl Watch {
    fn open(pid: u32, tid: u32) -> Option<Self> {
        let clock = ThreadClock::open(pid, tid).ok()?;
        let shown = clock.read().ok()?;
        Some(Self { clock, shown })
    }

    /// What it has gained since the last reading.
    fn lap(&mut self) -> ThreadTime {
        // A thread that has ended gains nothing.
        let now = self.clock.read().unwrap_or(self.shown);
        let before = std::mem::replace(&mut self.shown, now);
        ThreadTime {
            run: now.run.saturating_sub(before.run),
            wait: now.wait.saturating_sub(before.wait),
            slices: now.slices.saturating_sub(before.slices),
        }
    }
}

struct Vcpu {
    id: (u32, u32),
    watch: Option<Watch>,
    /// Its last two readings.
    since: Instant,
    read_at: Instant,
    /// The shares of the time between them in which it ran, and waited.
    shares: [f64; 2],
}

/// The clocks of all vCPU threads.
#[derive(Default)]
pub(super) struct VcpuClocks {
    /// In rising order of id.
    threads: Vec<Vcpu>,
    /// Their processes, in the same order.
    pids: Vec<u32>,
    next: usize,
}

impl VcpuClocks {
    /// Follows the threads `ids`, which rise, from now on.
    pub(super) fn follow(&mut self, ids: &[(u32, u32)]) {
        let mut known = std::mem::take(&mut self.threads).into_iter().peekable();
        for &id in ids {
            while known.next_if(|thread| thread.id < id).is_some() {}
            let thread = known.next_if(|thread| thread.id == id);
            self.threads.push(thread.unwrap_or_else(|| Vcpu {
                id,
                watch: Watch::open(id.0, id.1),
                since: Instant::now(),
                read_at: Instant::now(),
                shares: [0.0; 2],
            }));
        }
        self.pids = ids.iter().map(|id| id.0).collect();
        self.pids.dedup();
    }

    /// Where the VM of the process `pid` is among those that [`Self::read`] returns.
    pub(super) fn position(&self, pid: u32) -> Option<u32> {
        self.pids.binary_search(&pid).ok()?.try_into().ok()
    }

    /// Their times in the `elapsed` up to `now`, on `cpus` CPUs.
    pub(super) fn read(&mut self, now: Instant, elapsed: Duration, cpus: usize) -> Vcpus {
        for _ in 0..vcpu_readings(self.threads.len()) {
            self.next = (self.next + 1) % self.threads.len();
            let thread = &mut self.threads[self.next];
            let span = now.saturating_duration_since(thread.read_at);
            if let Some(watch) = thread
                .watch
                .as_mut()
                .filter(|_| span >= elapsed / 2 && !span.is_zero())
            {
                let lap = watch.lap();
                thread.shares = [lap.run, lap.wait].map(|time| time.div_duration_f64(span));
                thread.since = std::mem::replace(&mut thread.read_at, now);
            }
        }
        let vm = |threads: &[Vcpu]| {
            let sum = |which: usize| threads.iter().map(|it| it.shares[which]).sum();
            let [run, wait] = [0, 1].map(|which| scale(elapsed, sum(which)));
            Vm { run, wait }
        };
        let watched = self.threads.iter().filter(|it| it.watch.is_some());
        let oldest = watched.map(|it| it.since).min().unwrap_or(now);
        let vms = self.threads.chunk_by(|a, b| a.id.0 == b.id.0);
        Vcpus {
            cpus,
            age: now
                .saturating_duration_since(oldest)
                .saturating_sub(elapsed),
            vms: vms.map(vm).collect(),
        }
    }
}

fn scale(time: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or_default()
}

/// A device's own thread. It cannot time its own going to sleep, waking, or waiting for a CPU.
#[derive(Default)]
struct OwnThread {
    id: u32,
    watch: Option<Watch>,
    /// Whether it has had a queue in this tick.
    is_noted: bool,
    /// What it has counted since its clock was last read.
    busy: Duration,
    batches: u64,
    /// Its CPU time for each second that it counted; `None` until that is known.
    markup: Option<f64>,
    /// Its wait for a CPU, for each batch.
    wait: Duration,
    /// How often it got one, and for how many batches; `None` until that is known.
    wakes: Option<[u64; 2]>,
}

/// The clocks of the devices' own threads, by the device's position.
pub(super) struct DeviceClocks {
    worker: u32,
    threads: Vec<OwnThread>,
    next: usize,
}

impl DeviceClocks {
    pub(super) fn new(worker: u32) -> Self {
        Self {
            worker,
            threads: Vec::new(),
            next: 0,
        }
    }

    /// Notes what the thread `id` has counted for `queue`.
    pub(super) fn note(&mut self, id: u32, queue: &Queue) {
        let position = queue.id.device as usize;
        if self.threads.len() <= position {
            self.threads.resize_with(position + 1, OwnThread::default);
        }
        let thread = &mut self.threads[position];
        if thread.id != id {
            (thread.id, thread.watch) = (id, None);
        }
        thread.is_noted = true;
        thread.busy = thread.busy.saturating_add(queue.busy);
        thread.batches = thread.batches.saturating_add(queue.batches);
    }

    /// Corrects the times of those of `queues` that were noted.
    pub(super) fn correct(&mut self, queues: &mut [Queue]) {
        for thread in &mut self.threads {
            if !std::mem::take(&mut thread.is_noted) {
                (thread.watch, thread.batches) = (None, 0);
            }
        }
        let (first, count) = (self.next, self.threads.len());
        let mut readings = 0..READINGS;
        for at in (first..count).chain(0..first) {
            let thread = &mut self.threads[at];
            if thread.busy.is_zero() || thread.batches == 0 {
                continue;
            }
            if readings.next().is_none() {
                self.next = at;
                break;
            }
            let (busy, batches) = (
                std::mem::take(&mut thread.busy),
                std::mem::take(&mut thread.batches),
            );
            match thread.watch.as_mut().map(Watch::lap) {
                Some(ThreadTime { run, wait, slices }) => {
                    thread.wakes = Some([slices, batches]);
                    thread.markup = Some(run.div_duration_f64(busy));
                    thread.wait = scale(wait, (batches as f64).recip());
                }
                None => thread.watch = Watch::open(self.worker, thread.id),
            }
        }
        for queue in queues
            .iter_mut()
            .filter(|it| it.core.is_none() && !it.busy.is_zero())
        {
            let Some(thread) = self.threads.get(queue.id.device as usize) else {
                continue;
            };
            queue.busy = scale(queue.busy, thread.markup.unwrap_or(1.0));
            let [wakes, batches] = thread.wakes.unwrap_or([1, 1]);
            let all = queue.batches.saturating_mul(wakes);
            queue.wakes = all.saturating_add(batches / 2) / batches;
            queue.delay = queue
                .delay
                .saturating_add(scale(thread.wait, queue.batches as f64));
        }
    }
}

#[cfg(test)]
mod tests {
    use skvm_control::sample::TICK;

    use super::*;

    #[test]
    fn a_sample_says_how_old_its_oldest_reading_is() {
        let (pid, tid) = (std::process::id(), rustix::thread::gettid());
        let id = (pid, tid.as_raw_pid().try_into().unwrap());
        // With three rounds' worth, the oldest were read two ticks ago, and three before that.
        for (threads, ticks) in [(READINGS, 0), (3 * READINGS, 4)] {
            let mut clocks = VcpuClocks::default();
            clocks.follow(&vec![id; threads]);
            let start = Instant::now();
            let samples = (1..10).map(|tick| clocks.read(start + tick * TICK, TICK, 2));
            let vcpus = samples.collect::<Vec<_>>().pop().unwrap();
            assert_eq!((vcpus.age, vcpus.vms.len()), (ticks * TICK, 1));
            assert_eq!(
                [pid, pid + 1].map(|it| clocks.position(it)),
                [Some(0), None]
            );
        }
    }
}
