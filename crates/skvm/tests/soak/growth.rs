//! Whether the supervisor, the worker or the guard holds more as time goes on.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use skvm_control::guard::{ResponseState, State};
use skvm_rig::guard::Guard;

use crate::holdings::{HOLDINGS, holdings};
use crate::host::Host;

const PROCESSES: [&str; 3] = ["supervisor", "worker", "guard"];
/// The first rounds fill caches and pools.
const WARM_UP: usize = 2;
/// A sample is the least of so many looks, since a survey or a request holds a descriptor for a moment.
const LOOKS: usize = 10;

type Held = [[usize; HOLDINGS.len()]; 3];

/// Only like is held against like: a thread for each device takes more than an I/O core, and each
/// throttle takes a thread and a pipe for as long as it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Posture {
    io_cores: usize,
    responses: usize,
    is_function_held: bool,
}

impl Posture {
    fn of(host: &Host, guard: &Guard) -> Self {
        let report = guard.wait_for(|_| true).unwrap();
        let responses = report.cache.iter().flat_map(|it| &it.responses);
        Self {
            io_cores: host.status().unwrap().io_cores.len(),
            responses: responses
                .filter(|it| it.state == ResponseState::Active)
                .count(),
            is_function_held: report.functions[0].state == State::Throttled,
        }
    }
}

pub struct Growth {
    pids: [u32; 3],
    rounds: usize,
    samples: BTreeMap<Posture, Vec<Held>>,
}

impl Growth {
    pub fn of(pids: [u32; 3]) -> Self {
        Self {
            pids,
            rounds: 0,
            samples: BTreeMap::new(),
        }
    }

    pub fn sample(&mut self, pids: [u32; 3], host: &Host, guard: &Guard) {
        assert_eq!(pids, self.pids, "a process has died unasked");
        let state = || {
            let decisions = host.status().unwrap().manager.decision_counts;
            (Posture::of(host, guard), decisions)
        };
        let (before, mut least) = (state(), pids.map(holdings));
        for _ in 1..LOOKS {
            sleep(Duration::from_millis(30));
            let now = pids.map(holdings);
            for (least, &now) in least.as_flattened_mut().iter_mut().zip(now.as_flattened()) {
                *least = now.min(*least);
            }
        }
        println!("  held, in {:?}: {least:?}", before.0);
        self.rounds += 1;
        if self.rounds > WARM_UP && state() == before {
            self.samples.entry(before.0).or_default().push(least);
        }
    }

    pub fn is_telling(&self) -> bool {
        self.samples.values().any(|it| it.len() >= 4)
    }

    /// The least of the last third is held against the most of the first.
    pub fn expect_none(&self) {
        for samples in self.samples.values().filter(|it| it.len() >= 4) {
            let third = samples.len().div_ceil(3);
            for (process, name) in PROCESSES.iter().enumerate() {
                for (at, (what, leeway)) in HOLDINGS.iter().enumerate() {
                    let series = Vec::from_iter(samples.iter().map(|it| it[process][at]));
                    let early = series.iter().take(third).max().unwrap();
                    let late = series.iter().rev().take(third).min().unwrap();
                    println!("the {name}'s {what}: at most {early} early, at least {late} late");
                    assert!(
                        *late <= early + leeway,
                        "the {name}'s {what} rose: {series:?}"
                    );
                }
            }
        }
    }
}
