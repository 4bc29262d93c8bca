//! Whether the supervisor, the worker or the guard holds more as time goes on.

use crate::holdings::{HOLDINGS, holdings};

const PROCESSES: [&str; 3] = ["supervisor", "worker", "guard"];
/// The first rounds fill caches and pools.
const WARM_UP: usize = 2;

pub struct Growth {
    pids: [u32; 3],
    samples: Vec<[[usize; HOLDINGS.len()]; 3]>,
}

impl Growth {
    pub fn of(pids: [u32; 3]) -> Self {
        Self {
            pids,
            samples: Vec::new(),
        }
    }

    pub fn sample(&mut self, pids: [u32; 3]) {
        assert_eq!(pids, self.pids, "a process has died unasked");
        self.samples.push(pids.map(holdings));
        println!("  held: {:?}", self.samples.last().unwrap());
    }

    pub fn is_telling(&self) -> bool {
        self.samples.len() >= WARM_UP + 4
    }

    /// Connections and throttles come and go, so the least of the last third is held against the most of the first.
    pub fn expect_none(&self) {
        let samples = &self.samples[WARM_UP..];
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
