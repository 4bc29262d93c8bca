//! The noise of a real machine: its speed wanders, and no two jobs take the same time.

use fastrand::Rng;

/// How much of the slow drift is left after a gust: it lasts for about a hundred.
const PERSISTENCE: f64 = 0.99;
/// The slow drift, as a share of the fast noise.
const DRIFT: f64 = 0.5;
/// A job takes up to this share more or less than its mean.
const JITTER: f64 = 0.25;

pub(super) struct Weather {
    /// Used once a gust, so that runs with one seed meet the same speeds whatever they do.
    speeds: Rng,
    jobs: Rng,
    noise: f64,
    drift: f64,
    slowness: f64,
}

impl Weather {
    pub(super) fn new(seed: u64, noise: f64) -> Self {
        let mut speeds = Rng::with_seed(seed);
        Self {
            jobs: speeds.fork(),
            speeds,
            noise,
            drift: 0.0,
            slowness: 1.0,
        }
    }

    /// Starts the next gust.
    pub(super) fn change(&mut self) {
        let [slow, fast] = [(); 2].map(|()| normal(&mut self.speeds));
        self.drift = PERSISTENCE * self.drift + (1.0 - PERSISTENCE.powi(2)).sqrt() * slow;
        self.slowness = (self.noise * (fast + DRIFT * self.drift)).exp();
    }

    /// How long a job with this mean takes now.
    pub(super) fn stretch(&mut self, mean: f64) -> f64 {
        mean * self.slowness * (1.0 + JITTER * (2.0 * self.uniform() - 1.0))
    }

    /// The gap between two arrivals of a Poisson process.
    pub(super) fn gap(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.uniform()).ln()
    }

    fn uniform(&mut self) -> f64 {
        f64::from(self.jobs.u32(..)) / (f64::from(u32::MAX) + 1.0)
    }
}

/// Close enough to a standard normal deviate: the sum of twelve uniform ones.
fn normal(rng: &mut Rng) -> f64 {
    (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0
}
