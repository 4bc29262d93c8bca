//! The shift function.

mod coverage;

use proptest::prelude::*;
use serde::Deserialize;
use skvm_lab::reading::Histogram;
use skvm_lab::stats::shift::{Limit, QUANTILES, Quantile, Ranks, Sample, Settings, shift};

pub fn histogram(bins: &[(f64, u64)]) -> Histogram {
    Histogram {
        unit: Some("us".into()),
        bins: bins.to_vec(),
        max: bins.last().unwrap().0,
        ..Histogram::default()
    }
}

/// `each` samples of each of the hundred values from `first` on.
pub fn even(first: u32, each: u64) -> Histogram {
    let bins = (first..first + 100).map(|value| (f64::from(value), each));
    histogram(&bins.collect::<Vec<_>>())
}

fn between(a: &[Histogram], b: &[Histogram]) -> Vec<Quantile> {
    let [a, b] = [a, b].map(|runs| Sample::new(runs).unwrap());
    shift(&a, &b, &Settings::default())
}

#[test]
fn quantiles_agree_with_scipy_and_stay_exact_at_a_trillion_samples() {
    #[derive(Deserialize)]
    struct Known {
        name: String,
        bins: Vec<(f64, f64)>,
        quantiles: [f64; 12],
    }
    let cases: Vec<Known> = serde_json::from_str(include_str!("hdquantiles.json")).unwrap();
    assert_eq!(cases.len(), 8);
    for case in cases {
        let ranks = Ranks::new(case.bins);
        for (q, known) in QUANTILES.into_iter().zip(case.quantiles) {
            let error = (ranks.harrell_davis(q).unwrap() - known).abs();
            assert!(error < 1e-7, "{} at {q}: off by {error}", case.name);
        }
    }
}

#[test]
fn a_shift_of_one_bin_is_clear_however_heavy_the_ties() {
    let run = |first: f64| histogram(&[(first, 5 << 32), (first + 1.0, 1 << 20)]);
    for runs in [1, 3] {
        for point in between(&vec![run(1.0); runs], &vec![run(2.0); runs]) {
            assert_eq!([point.low, point.diff, point.high], [Some(1.0); 3]);
        }
    }
}

#[test]
fn a_quantile_with_too_few_samples_says_how_many_it_needs() {
    let points = between(&[even(1, 20)], &[even(1, 2000)]);
    let [.., p99, p999, p9999] = points[..] else {
        panic!("{points:?}")
    };
    assert!(p99.limit.is_none() && p99.low.is_some());
    assert_eq!((p999.limit, p999.low), (Some(Limit::TooFewSamples), None));
    assert!(p999.diff.is_some());
    assert_eq!(p999.samples_needed, 6864);
    assert_eq!((p9999.a, p9999.b), (None, Some(100.0)));
}

#[test]
fn a_quantile_among_the_overflows_has_bounds_but_no_estimate() {
    let overflowing = Histogram {
        overflows: 5000,
        limit: Some(400.0),
        max: 3000.0,
        ..even(1, 10_000)
    };
    let points = between(&[even(1, 10_000)], &[overflowing]);
    assert_eq!(points[9].limit, None);
    let p999 = points[10];
    assert_eq!((p999.limit, p999.b), (Some(Limit::AmongOverflows), None));
    assert_eq!((p999.low, p999.high), (Some(300.0), Some(2900.0)));
}

#[test]
fn runs_that_disagree_widen_the_interval_and_fewer_runs_widen_it_more() {
    let width = |firsts: &[u32]| {
        let runs: Vec<_> = firsts.iter().map(|&first| even(first, 10_000)).collect();
        let median = between(&runs, &runs)[4];
        median.high.unwrap() - median.low.unwrap()
    };
    let widths = [
        width(&[10, 10]),
        width(&[10, 20].repeat(60)),
        width(&[10, 20].repeat(4)),
        width(&[10, 20]),
    ];
    assert!(widths.is_sorted() && widths[0] <= 2.0, "{widths:?}");
    assert!(widths[2] > 15.0 && widths[3] > 100.0, "{widths:?}");
}

#[test]
fn a_single_run_is_taken_to_vary_as_the_other_sides_runs_do() {
    let runs = [10, 20, 14, 25, 8].map(|first| even(first, 10_000));
    assert!(!between(&runs, &[even(30, 10_000)])[4].is_clear());
    assert!(between(&runs, &[even(90, 10_000)])[4].is_clear());
}

#[test]
fn the_seed_decides_the_intervals() {
    let bins: Vec<_> = (1..2000).map(|it| (f64::from(it).sqrt(), 1)).collect();
    let sample = Sample::new([&histogram(&bins)]).unwrap();
    let with = |seed| {
        let settings = Settings {
            seed,
            ..Settings::default()
        };
        shift(&sample, &sample, &settings)
    };
    assert_eq!(with(7), with(7));
    assert_ne!(with(7), with(8));
}

fn any_runs() -> impl Strategy<Value = Vec<Histogram>> {
    let count = prop_oneof![1..5u64, 1..1000u64, 1..u64::MAX];
    let bins = prop::collection::btree_map(-50..5000i32, count, 1..12);
    let run = (bins, prop_oneof![Just(0), 0..500u64]).prop_map(|(bins, overflows)| {
        let bins: Vec<_> = bins.into_iter().map(|it| (it.0.into(), it.1)).collect();
        let mut run = histogram(&bins);
        run.overflows = overflows;
        run.max += overflows as f64;
        run
    });
    prop::collection::vec(run, 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn quantiles_rise_and_intervals_hold_their_estimates(a in any_runs(), b in any_runs()) {
        let points = between(&a, &b);
        let estimates = points.iter().filter_map(|point| point.a);
        prop_assert!(estimates.is_sorted_by(|low, high| *low <= high + 1e-6));
        for point in points {
            let figures = [point.low, point.diff, point.high];
            prop_assert!(figures.iter().flatten().all(|it| it.is_finite()), "{point:?}");
            prop_assert!(figures.iter().flatten().is_sorted(), "{point:?}");
            prop_assert_eq!(figures.contains(&None), point.limit.is_some());
        }
        prop_assert!(!between(&a, &a).iter().any(Quantile::is_clear));
    }
}
