//! The bootstrap interval of the difference between two sides' quantiles.
//!
//! Resampling the Harrell-Davis estimate itself fails on ties: it lies between two bins, and the
//! true quantile is in one. So each draw here is a quantile that the data could have come from.
//! The number of samples below the true quantile is binomial, whatever their distribution, so a
//! resample of any size costs one rank to draw and to look up.

use fastrand::Rng;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::Sample;
use super::runs::{Runs, Spread};

/// How many draws lie beyond each end of an interval, if `MAX_DRAWS` allows.
const BEYOND: f64 = 10.0;
const MAX_DRAWS: f64 = 200_000.0;

/// The draws of one comparison.
pub struct Bootstrap {
    random: Rng,
    /// The chance that the truth lies beyond one end of one interval.
    tail: f64,
    /// For each draw, a standard normal deviate for each side.
    deviates: Vec<[f64; 2]>,
}

/// One side's quantile, with the overflows at their least or at their most.
struct Bound<'a> {
    runs: &'a Runs,
    spread: Spread,
}

impl Bootstrap {
    pub fn new(tail: f64, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // Box and Muller's transform.
        let draw = |_| {
            let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
            let (sin, cos) = (std::f64::consts::TAU * random.f64()).sin_cos();
            [radius * sin, radius * cos]
        };
        let deviates = (0..whole((BEYOND / tail).min(MAX_DRAWS)))
            .map(draw)
            .collect();
        Self {
            random,
            tail,
            deviates,
        }
    }

    /// With fewer samples, the quantile may well lie beyond all of them.
    pub fn samples_needed(&self, q: f64) -> f64 {
        ((self.tail / 2.0).ln() / q.max(1.0 - q).ln()).ceil()
    }

    /// The least and the most that `b`'s quantile may exceed `a`'s by.
    pub fn interval(&mut self, a: &Sample, b: &Sample, q: f64) -> [f64; 2] {
        let [[a_least, a_most], [b_least, b_most]] = [a, b].map(|side| {
            let least = Bound::new(&side.least, q, &mut self.random);
            let most = match &side.most {
                Some(most) => Bound::new(most, q, &mut self.random),
                None => Bound { ..least },
            };
            [least, most]
        });
        [
            0.0 - self.most_excess(&a_most, &b_least, q),
            self.most_excess(&b_most, &a_least, q),
        ]
    }

    /// The most that the quantile of `upper` may exceed that of `lower` by.
    fn most_excess(&self, upper: &Bound, lower: &Bound, q: f64) -> f64 {
        let [upper_error, lower_error] = self.errors([upper, lower]);
        let excess = |&[up, down]: &[f64; 2]| {
            // The true quantile lies between two samples. Each side takes the less favourable.
            let mut high = upper.runs.pooled.at(upper.rank(q, up) + 1.0);
            let mut low = lower.runs.pooled.at(lower.rank(q, down));
            if upper_error + lower_error > 0.0 {
                high = high.max(upper.spread.at(up * upper_error));
                low = low.min(lower.spread.at(down * lower_error));
            }
            high - low
        };
        let mut draws: Vec<_> = self.deviates.iter().map(excess).collect();
        let beyond = whole(self.tail * (draws.len() + 1) as f64).saturating_sub(1);
        *draws
            .select_nth_unstable_by(beyond, |a, b| b.total_cmp(a))
            .1
    }

    /// Each side's standard error between runs. A few runs give only a rough one, so it is widened
    /// as Student's t is wider than the normal, with Welch's degrees of freedom.
    fn errors(&self, sides: [&Bound; 2]) -> [f64; 2] {
        let [(a, a_parts), (b, b_parts)] = sides.map(|it| (it.spread.error, it.runs.parts()));
        // A single run is taken to vary as one run of the other side does.
        let (errors, freedom) = match (a_parts > 1.0, b_parts > 1.0) {
            (true, false) => ([a, a * a_parts.sqrt()], a_parts - 1.0),
            (false, true) => ([b * b_parts.sqrt(), b], b_parts - 1.0),
            _ => {
                let share = (a / a.hypot(b)).powi(2);
                let parts =
                    share.powi(2) / (a_parts - 1.0) + (1.0 - share).powi(2) / (b_parts - 1.0);
                ([a, b], 1.0 / parts)
            }
        };
        // Where no run differs from another, the degrees of freedom are not a number.
        let widening = StudentsT::new(0.0, 1.0, freedom).map_or(0.0, |student| {
            student.inverse_cdf(self.tail) / Normal::standard().inverse_cdf(self.tail)
        });
        errors.map(|error| error * widening)
    }
}

impl<'a> Bound<'a> {
    fn new(runs: &'a Runs, q: f64, random: &mut Rng) -> Self {
        let spread = runs.spread(q, random);
        Self { runs, spread }
    }

    /// The binomial count of samples below the quantile, for a normal deviate (Cornish and Fisher).
    fn rank(&self, q: f64, deviate: f64) -> f64 {
        let mean = self.runs.pooled.samples() * q;
        let skew = (1.0 - 2.0 * q) * (deviate * deviate - 1.0) / 6.0;
        (mean + (mean * (1.0 - q)).sqrt() * deviate + skew).round()
    }
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)] // At most `MAX_DRAWS`.
fn whole(number: f64) -> usize {
    number as usize
}
