//! How often all intervals of one comparison hold the truth, in seeded simulation.

use fastrand::Rng;
use skvm_lab::reading::Histogram;
use skvm_lab::stats::shift::{QUANTILES, Ranks, Sample, Settings, shift};
use statrs::distribution::{ContinuousCDF, Normal};
use statrs::statistics::Statistics;

use super::histogram;

/// Latencies with Pareto's tail. Each run has a level of its own, which is log-normal.
#[derive(Clone, Copy)]
struct Source {
    least: f64,
    /// The smaller, the heavier the tail. Up to 2 there is no variance.
    shape: f64,
    is_tied: bool,
    /// The deviation of the logarithm of a run's level.
    drift: f64,
    runs: usize,
    samples: usize,
}

const TIED: Source = Source {
    least: 4.0,
    shape: 4.0,
    is_tied: true,
    drift: 0.0,
    runs: 1,
    samples: 1000,
};
const HEAVY: Source = Source {
    shape: 1.2,
    is_tied: false,
    ..TIED
};
const DRIFTING: Source = Source {
    drift: 0.1,
    runs: 3,
    samples: 400,
    ..TIED
};

impl Source {
    fn run(&self, random: &mut Rng) -> Histogram {
        let level = self.level(random.f64());
        let draw = |_| self.tie(level * (1.0 - random.f64()).powf(-1.0 / self.shape));
        let mut samples: Vec<_> = (0..self.samples).map(draw).collect();
        samples.sort_by(f64::total_cmp);
        let bins = samples.chunk_by(|a, b| a == b);
        histogram(&bins.map(|it| (it[0], it.len() as u64)).collect::<Vec<_>>())
    }

    fn level(&self, chance: f64) -> f64 {
        self.least * (self.drift * Normal::standard().inverse_cdf(chance)).exp()
    }

    fn tie(&self, value: f64) -> f64 {
        if self.is_tied { value.floor() } else { value }
    }

    /// The quantiles of endless runs together, by bisection.
    fn truth(&self) -> [f64; 12] {
        let levels = (0..2000).map(|it| self.level((f64::from(it) + 0.5) / 2000.0));
        let levels: Vec<_> = levels.collect();
        let beyond = |value: f64| {
            let shares = levels
                .iter()
                .map(|it| (it / value).powf(self.shape).min(1.0));
            shares.sum::<f64>() / 2000.0
        };
        QUANTILES.map(|q| {
            let halve = |[low, high]: [f64; 2], _| match low.midpoint(high) {
                middle if beyond(middle) > 1.0 - q => [middle, high],
                middle => [low, middle],
            };
            self.tie((0..40).fold([0.0, 1e5], halve)[1])
        })
    }
}

type Intervals = Vec<Option<(f64, f64)>>;

fn ours(runs: &[Vec<Histogram>; 2], random: &mut Rng) -> Intervals {
    let [a, b] = runs.each_ref().map(|runs| Sample::new(runs).unwrap());
    let settings = Settings {
        seed: random.u64(..),
        ..Settings::default()
    };
    let points = shift(&a, &b, &settings);
    points.iter().map(|it| it.low.zip(it.high)).collect()
}

/// The textbook's: the estimate, with its standard error over resamples of single samples, and the
/// same correction. It is spared the quantiles that have too few samples.
fn naive(runs: &[Vec<Histogram>; 2], random: &mut Rng) -> Intervals {
    let quantiles = |samples: &[f64]| {
        let ranks = Ranks::new(samples.iter().map(|&it| (it, 1.0)));
        QUANTILES.map(|q| ranks.harrell_davis(q).unwrap())
    };
    let [(a, a_error, samples), (b, b_error, _)] = runs.each_ref().map(|runs| {
        let bins = runs.iter().flat_map(|run| &run.bins);
        let all: Vec<_> = bins.flat_map(|it| (0..it.1).map(|_| it.0)).collect();
        let mut resample = |_| {
            let drawn = all.iter().map(|_| all[random.usize(..all.len())]);
            quantiles(&drawn.collect::<Vec<_>>())
        };
        let resamples: Vec<_> = (0..40).map(&mut resample).collect();
        let error: [f64; 12] =
            std::array::from_fn(|at| resamples.iter().map(|it| it[at]).std_dev());
        (quantiles(&all), error, all.len() as f64)
    });
    let critical = Normal::standard().inverse_cdf(1.0 - 0.05 / 24.0);
    let interval = |at: usize| {
        let (diff, reach) = (
            b[at] - a[at],
            critical * a_error[at].hypot(b_error[at]) + 1e-6,
        );
        (samples * (1.0 - QUANTILES[at]) >= 7.0).then_some((diff - reach, diff + reach))
    };
    (0..12).map(interval).collect()
}

/// The shares of trials in which every interval held the truth, and in which the median's left out zero.
fn coverage(
    sources: [Source; 2],
    method: fn(&[Vec<Histogram>; 2], &mut Rng) -> Intervals,
    trials: u32,
) -> [f64; 2] {
    let mut random = Rng::with_seed(10);
    let [a, b] = sources.map(|source| source.truth());
    let (mut covered, mut found) = (0, 0);
    for _ in 0..trials {
        let runs = sources.map(|it| (0..it.runs).map(|_| it.run(&mut random)).collect());
        let intervals = method(&runs, &mut random);
        assert!(intervals.iter().flatten().count() >= 10);
        let holds = |at: usize| {
            intervals[at].is_none_or(|(low, high)| (low..=high).contains(&(b[at] - a[at])))
        };
        covered += u32::from((0..12).all(holds));
        found += u32::from(intervals[4].is_some_and(|(low, _)| low > 0.0));
    }
    [covered, found].map(|count| f64::from(count) / f64::from(trials))
}

/// `source`, and the same at twice the level.
fn doubled(source: Source) -> [Source; 2] {
    let least = 2.0 * source.least;
    [source, Source { least, ..source }]
}

#[test]
fn intervals_cover_on_tied_and_on_heavy_tailed_samples_and_still_find_a_shift() {
    for source in [TIED, HEAVY] {
        let [covered, found] = coverage(doubled(source), ours, 200);
        assert!(covered >= 0.95 && found == 1.0, "{covered}, {found}");
    }
}

#[test]
fn intervals_cover_with_three_runs_that_drift_where_the_textbooks_do_not() {
    let [covered, _] = coverage(doubled(DRIFTING), ours, 200);
    assert!(covered >= 0.95, "{covered}");
    let [covered, _] = coverage(doubled(DRIFTING), naive, 20);
    assert!(covered < 0.5, "{covered}");
}

/// Prints the table of docs/lab-compare.md.
#[test]
#[ignore = "slow"]
fn intervals_cover_in_every_setting() {
    let mut settings = vec![
        ("tied", TIED),
        ("heavy tail", HEAVY),
        (
            "tied, heavy tail",
            Source {
                is_tied: true,
                ..HEAVY
            },
        ),
        (
            "heavy tail",
            Source {
                samples: 700,
                ..HEAVY
            },
        ),
    ];
    for runs in [2, 3, 5, 20] {
        let tied = Source { runs, ..DRIFTING };
        let heavy = Source {
            shape: 1.2,
            is_tied: false,
            ..tied
        };
        let narrow = Source {
            shape: 100.0,
            ..heavy
        };
        settings.extend([
            ("tied, drifting", tied),
            ("heavy tail, drifting", heavy),
            ("narrow, drifting", narrow),
        ]);
    }
    let mut least: f64 = 1.0;
    for (name, source) in settings {
        let [covered, found] = coverage(doubled(source), ours, 400);
        let [textbook, _] = coverage(doubled(source), naive, 100);
        let Source { runs, samples, .. } = source;
        println!("| {name} | {runs} × {samples} | {covered:.3} | {textbook:.2} | {found:.3} |");
        least = least.min(covered);
    }
    assert!(least >= 0.95);
}
