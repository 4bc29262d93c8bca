//! Whether the supervisor, the worker or the guard holds more as time goes on.

use std::thread::sleep;
use std::time::Duration;

use crate::holdings::{HOLDINGS, holdings};
use crate::host::Host;

const PROCESSES: [&str; 3] = ["supervisor", "worker", "guard"];
/// The first rounds fill caches and pools.
const WARM_UP: usize = 2;
/// A sample is the least of so many looks, since a survey or a request holds a descriptor for a moment.
const LOOKS: usize = 10;

type Held = [[usize; HOLDINGS.len()]; 3];

pub struct Growth {
    pids: [u32; 3],
    rounds: usize,
    /// Without an I/O core, and with one. A thread for each device takes more of everything.
    samples: [Vec<Held>; 2],
}

impl Growth {
    pub fn of(pids: [u32; 3]) -> Self {
        Self {
            pids,
            rounds: 0,
            samples: Default::default(),
        }
    }

    pub fn sample(&mut self, pids: [u32; 3], host: &Host) {
        assert_eq!(pids, self.pids, "a process has died unasked");
        let manager = || {
            let status = host.status().unwrap();
            (status.io_cores.len(), status.manager.decision_counts)
        };
        let (before, mut least) = (manager(), pids.map(holdings));
        for _ in 1..LOOKS {
            sleep(Duration::from_millis(30));
            let now = pids.map(holdings);
            for (least, &now) in least.as_flattened_mut().iter_mut().zip(now.as_flattened()) {
                *least = now.min(*least);
            }
        }
        println!("  held, with {} I/O cores: {least:?}", before.0);
        self.rounds += 1;
        if self.rounds > WARM_UP && manager() == before {
            self.samples[before.0].push(least);
        }
    }

    pub fn is_telling(&self) -> bool {
        self.samples.iter().any(|it| it.len() >= 4)
    }

    /// Throttles come and go, so the least of the last third is held against the most of the first.
    pub fn expect_none(&self) {
        for samples in self.samples.iter().filter(|it| it.len() >= 4) {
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
