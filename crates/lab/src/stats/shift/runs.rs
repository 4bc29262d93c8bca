//! How much a quantile differs from one set of runs to the next, by resampling whole runs.

use fastrand::Rng;
use statrs::statistics::Statistics;

use super::ranks::Ranks;

/// Enough for a standard error to 5%.
const RESAMPLES: usize = 200;
/// More runs than this are resampled in this many batches of neighbours.
const MAX_BATCHES: usize = 50;

/// Runs, apart and together.
pub struct Runs {
    pub pooled: Ranks,
    /// Empty for a single run.
    batches: Vec<Ranks>,
}

/// A quantile on a scale without ties, where each bin's samples are spread evenly below its value.
/// Runs that agree on the bin still differ there, which shows how near the next bin is.
#[derive(Clone, Copy)]
pub struct Spread {
    value: f64,
    untied: f64,
    resolution: f64,
    /// The standard error of `untied`.
    pub error: f64,
}

impl Runs {
    pub fn new(mut runs: Vec<Ranks>) -> Self {
        let pool = |runs: &[Ranks]| Ranks::new(runs.iter().flat_map(Ranks::bins));
        let (pooled, batches) = match runs.len() {
            0 | 1 => (runs.pop().unwrap_or_default(), runs),
            2..=MAX_BATCHES => (pool(&runs), runs),
            count => {
                let edge = |batch| batch * count / MAX_BATCHES;
                let batches = (0..MAX_BATCHES).map(|it| pool(&runs[edge(it)..edge(it + 1)]));
                (pool(&runs), batches.collect())
            }
        };
        Self { pooled, batches }
    }

    /// How many independent parts there are to resample.
    pub fn parts(&self) -> f64 {
        self.batches.len().max(1) as f64
    }

    pub fn spread(&self, q: f64, random: &mut Rng) -> Spread {
        let rank = q * self.pooled.samples();
        let resolution = self.pooled.resolution(rank);
        let untied = |parts: &[(&Ranks, f64)]| self.untied(parts, q, resolution);
        let mut spread = Spread {
            value: self.pooled.at(rank),
            untied: untied(&[(&self.pooled, 1.0)]),
            resolution,
            error: 0.0,
        };
        if !self.batches.is_empty() {
            let parts = self.parts();
            let resampled = (0..RESAMPLES).map(|_| untied(&self.resample(random)));
            let pooled = resampled.variance() * parts / (parts - 1.0);
            // No resample is worse than the worst run seen, but the next run may be. So a tail
            // that comes from one or two runs is known no better than one or two runs tell.
            let apart = self.batches.iter().map(|run| untied(&[(run, 1.0)]));
            let apart = apart.variance() / self.runs_in_tail(q, spread.value);
            spread.error = pooled.max(apart).abs().sqrt();
        }
        spread
    }

    /// Kish's effective number of runs that the samples from `value` outwards come from.
    fn runs_in_tail(&self, q: f64, value: f64) -> f64 {
        let shares = self.batches.iter().map(|run| match q < 0.5 {
            true => run.at_most(value),
            false => run.samples() - run.at_most(value.next_down()),
        });
        let squares: f64 = shares.clone().map(|it| it * it).sum();
        (shares.sum::<f64>().powi(2) / squares).max(1.0)
    }

    /// The runs that were drawn, and how often each.
    fn resample(&self, random: &mut Rng) -> Vec<(&Ranks, f64)> {
        let mut drawn: Vec<_> = self.batches.iter().map(|run| (run, 0.0)).collect();
        for _ in 0..drawn.len() {
            drawn[random.usize(..self.batches.len())].1 += 1.0;
        }
        drawn.retain(|run| run.1 > 0.0);
        drawn
    }

    fn untied(&self, parts: &[(&Ranks, f64)], q: f64, resolution: f64) -> f64 {
        let at_most = |value: f64| parts.iter().map(|it| it.1 * it.0.at_most(value)).sum();
        let rank = q * at_most(f64::INFINITY);
        let values = self.pooled.values();
        let value = values[values.partition_point(|&it| at_most(it) < rank)];
        let (below, through): (f64, f64) = (at_most(value.next_down()), at_most(value));
        value - resolution * (through - rank) / (through - below)
    }
}

impl Spread {
    /// The value of the bin that lies `distance` from the estimate.
    pub fn at(&self, distance: f64) -> f64 {
        let place = self.untied + distance;
        match self.resolution {
            0.0 => place,
            width => self.value + width * ((place - self.value) / width).ceil(),
        }
    }
}
