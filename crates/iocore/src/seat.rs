//! Which threads serve one device's lanes, and the move to others.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use skvm_host::cpu::Cpu;

use crate::board::{Gauge, Post, Totals};
use crate::engine::{Engine, Thread};
use crate::lane::Lane;
use crate::poller::{Account, Placed};
use crate::quota::Quota;
use crate::sync::lock;
use crate::vitals::Vitals;

/// Where the operator wants a device's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// Where the manager puts them. Each starts on the I/O core with the fewest lanes;
    /// with no I/O cores, on a thread of the device's own.
    Auto,
    /// On a thread of the device's own.
    Thread,
    /// On the I/O core of this CPU, for as long as there is one.
    Core(Cpu),
}

/// Why a device was not moved.
#[derive(Debug, thiserror::Error)]
pub enum MoveError {
    /// The CPU runs no I/O core.
    #[error("CPU {0} is not an I/O core; `skvm status` lists those that are")]
    NoCore(Cpu),
    /// The new thread could not take it, so it stays where it was.
    #[error("cannot hand the device to its new thread: {0}")]
    Thread(#[from] io::Error),
}

struct Sitting {
    placed: Placed,
    thread: Arc<Thread>,
    gauge: &'static Gauge,
}

struct Lanes {
    home: Home,
    sitting: BTreeMap<u32, Sitting>,
    /// Runs only while it has a lane.
    own_thread: Weak<Thread>,
    /// What its lanes are charged to.
    quota: Arc<Quota>,
}

/// The lanes of one device, each under a key of the caller's.
pub struct Seat {
    name: String,
    position: u32,
    /// What the next rearrangement puts in force.
    next_quota: Mutex<Option<Quota>>,
    engine: Arc<Engine>,
    vitals: Arc<Vitals>,
    lanes: Mutex<Lanes>,
    /// One for each key ever used. Apart from `lanes`, so that a report never waits for a slow
    /// disk to drain.
    gauges: Mutex<BTreeMap<u32, &'static Gauge>>,
}

impl Seat {
    /// A seat with no lanes yet, for the device `name`. The manager knows it by its `position`.
    pub fn new(name: &str, position: u32, quota: Quota, engine: Arc<Engine>) -> io::Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            position,
            next_quota: Mutex::default(),
            engine,
            vitals: Arc::new(Vitals::new()?),
            lanes: Mutex::new(Lanes {
                home: Home::Auto,
                sitting: BTreeMap::new(),
                own_thread: Weak::new(),
                quota: Arc::new(quota),
            }),
            gauges: Mutex::default(),
        })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the manager knows the device by.
    pub fn position(&self) -> u32 {
        self.position
    }

    /// Gives the device another weight and other limits, from the next
    /// [`rearrange`](Self::rearrange) on. This never waits.
    pub fn set_quota(&self, quota: Quota) {
        *lock(&self.next_quota) = Some(quota);
    }

    /// The device's health and statistics.
    pub fn vitals(&self) -> &Arc<Vitals> {
        &self.vitals
    }

    /// The I/O cores that have a lane of the device, in rising order.
    pub fn cpus(&self) -> Vec<Cpu> {
        let gauges = lock(&self.gauges);
        let mut cpus: Vec<_> = gauges.values().filter_map(|it| it.post()?.core).collect();
        cpus.sort_unstable();
        cpus.dedup();
        cpus
    }

    /// The counters that every kind of device has.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut counters = self.vitals.counters.read();
        let gauges = lock(&self.gauges);
        let sum = |count: fn(Totals) -> u64| gauges.values().map(|it| count(it.totals())).sum();
        counters.extend([
            ("busy_ns", sum(|it| it.busy_ns)),
            ("holds", sum(|it| it.holds)),
        ]);
        counters
    }

    /// Starts to serve `lane`, under a `key` that is not in use.
    pub fn add(&self, key: u32, lane: Box<dyn Lane>) -> io::Result<()> {
        let gauge = match lock(&self.gauges).entry(key) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(self.engine.board.claim(self.position, key)?),
        };
        let lanes = &mut *lock(&self.lanes);
        let thread = self.choose(lanes, lanes.home)?;
        self.place(lanes, key, lane, thread, gauge)
            .map_err(|(_, error)| error)
    }

    /// Takes the lane `key` back, once it has drained.
    pub fn remove(&self, key: u32) -> Option<Box<dyn Lane>> {
        let mut lanes = lock(&self.lanes);
        let sitting = lanes.sitting.remove(&key)?;
        let lane = sitting.placed.recall();
        sitting.gauge.set_post(None);
        Some(lane)
    }

    /// Runs `visitor` on the lane `key`, if there is one, between two of its polls.
    pub(crate) fn visit<T: Send + 'static>(
        &self,
        key: u32,
        visitor: impl FnOnce(&mut dyn Lane) -> T + Send + 'static,
    ) -> Option<T> {
        Some(lock(&self.lanes).sitting.get(&key)?.placed.visit(visitor))
    }

    /// The operator's move: each lane goes to `home`, where later lanes go too.
    pub fn move_to(&self, home: Home) -> Result<(), MoveError> {
        if let Home::Core(cpu) = home
            && self.engine.core(cpu).is_none()
        {
            return Err(MoveError::NoCore(cpu));
        }
        let lanes = &mut *lock(&self.lanes);
        lanes.home = home;
        self.relocate(lanes, |_, _| Some(home))?;
        self.vitals.counters.moves.add(1);
        Ok(())
    }

    /// False if it is sure that no lane is on a removed core, or bound for one. This never waits.
    pub fn may_be_stranded(&self) -> bool {
        self.lanes.try_lock().map_or(true, |lanes| {
            matches!(lanes.home, Home::Core(_))
                || lanes.sitting.values().any(|it| it.thread.is_retired())
        })
    }

    /// The manager's move: each lane named in `moves` goes to that I/O core or to the device's own
    /// thread, unless the operator has placed the device. Any lane on a removed core leaves it.
    pub fn rearrange(&self, moves: &BTreeMap<u32, Option<Cpu>>) -> io::Result<()> {
        let lanes = &mut *lock(&self.lanes);
        if matches!(lanes.home, Home::Core(cpu) if self.engine.core(cpu).is_none()) {
            lanes.home = Home::Auto;
        }
        // A lane takes up a new quota, and an own thread its nice value, only as it is placed.
        let next_quota = lock(&self.next_quota).take();
        let is_retuned = next_quota.is_some();
        if let Some(quota) = next_quota {
            (lanes.quota, lanes.own_thread) = (Arc::new(quota), Weak::new());
        }
        let (home, mut moved) = (lanes.home, false);
        let outcome = self.relocate(lanes, |key, thread| {
            let to = match moves.get(&key).filter(|_| home == Home::Auto) {
                Some(to) if *to != thread.core => Some(to.map_or(Home::Thread, Home::Core)),
                _ => thread.is_retired().then_some(home),
            };
            moved |= to.is_some();
            to.or(is_retuned.then(|| thread.core.map_or(Home::Thread, Home::Core)))
        });
        self.vitals.counters.moves.add(moved.into());
        outcome
    }

    /// Moves each lane for which `destination` names one. A lane has left its old thread before it
    /// reaches the new one, so no request is served twice or out of turn.
    fn relocate(
        &self,
        lanes: &mut Lanes,
        mut destination: impl FnMut(u32, &Thread) -> Option<Home>,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        for (key, sitting) in std::mem::take(&mut lanes.sitting) {
            let to = destination(key, &sitting.thread).map(|to| self.choose(lanes, to));
            let new = match to {
                Some(Ok(new)) => new,
                stays => {
                    outcome = outcome.and(stays.transpose().map(drop));
                    lanes.sitting.insert(key, sitting);
                    continue;
                }
            };
            let Sitting {
                placed,
                thread: old,
                gauge,
            } = sitting;
            if let Err((lane, error)) = self.place(lanes, key, placed.recall(), new, gauge) {
                outcome = Err(error);
                if let Err((_, error)) = self.place(lanes, key, lane, old, gauge) {
                    gauge.set_post(None);
                    self.vitals.lose(format!("no thread can serve it: {error}"));
                }
            }
        }
        outcome
    }

    /// The thread for a lane that is bound for `home`. A core that has gone counts as `Auto`.
    fn choose(&self, lanes: &mut Lanes, home: Home) -> io::Result<Arc<Thread>> {
        let core = match home {
            Home::Auto => self.engine.emptiest_core(),
            Home::Thread => None,
            Home::Core(cpu) => self
                .engine
                .core(cpu)
                .or_else(|| self.engine.emptiest_core()),
        };
        if let Some(thread) = core.or_else(|| lanes.own_thread.upgrade()) {
            return Ok(thread);
        }
        let thread = self.engine.own_thread(&self.name, lanes.quota.nice())?;
        lanes.own_thread = Arc::downgrade(&thread);
        Ok(thread)
    }

    fn place(
        &self,
        lanes: &mut Lanes,
        key: u32,
        lane: Box<dyn Lane>,
        thread: Arc<Thread>,
        gauge: &'static Gauge,
    ) -> Result<(), (Box<dyn Lane>, io::Error)> {
        let quota = lanes.quota.clone();
        let placed = thread.poller.adopt(lane, Account { gauge, quota })?;
        gauge.set_post(Some(Post {
            thread: thread.id,
            core: thread.core,
            pinned: lanes.home != Home::Auto,
        }));
        lanes.sitting.insert(
            key,
            Sitting {
                placed,
                thread,
                gauge,
            },
        );
        Ok(())
    }
}

impl Drop for Seat {
    /// Its lanes have all been removed.
    fn drop(&mut self) {
        for gauge in lock(&self.gauges).values() {
            self.engine.board.release(gauge);
        }
    }
}
