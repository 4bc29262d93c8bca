//! The order of runs and the rule that ends them, on a modelled machine.

use fastrand::Rng;
use skvm_lab::plan::Settings;
use skvm_lab::run::schedule::{self, Waiting};
use skvm_lab::stats::ratio::{CONFIDENCE, ratio};

/// A machine whose speed wanders, and whose runs scatter, now and then far.
struct Machine {
    dice: Rng,
    scatter: f64,
    wander: f64,
    speed: f64,
}

impl Machine {
    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.dice.f64()).ln()).sqrt()
            * (std::f64::consts::TAU * self.dice.f64()).cos()
    }

    fn run(&mut self) -> f64 {
        self.speed += self.wander * self.normal();
        let stall = if self.dice.u8(..20) == 0 {
            3.0 * self.scatter
        } else {
            0.0
        };
        (self.speed + self.scatter * self.normal() - stall).exp()
    }
}

fn waiting(case: usize, point: usize, runs: usize, setting: u8) -> Waiting<u8> {
    Waiting {
        case,
        point,
        runs,
        setting,
    }
}

fn campaign(machine: &mut Machine, settings: &Settings, gain: f64) -> [Vec<f64>; 2] {
    let mut runs = [Vec::new(), Vec::new()];
    while runs[0].len() < schedule::repeats(&[&runs[0], &runs[1]], settings) {
        for case in schedule::round(
            &[0, 1].map(|it| waiting(it, 0, runs[it].len(), 0)),
            &mut machine.dice,
        ) {
            runs[case].push(machine.run() * [1.0, gain][case]);
        }
    }
    runs
}

/// In how many of a hundred campaigns the variants differ.
fn percent_different(
    scatter: f64,
    wander: f64,
    mut campaign: impl FnMut(&mut Machine) -> [Vec<f64>; 2],
) -> f64 {
    let differs = |seed: &u64| {
        let [a, b] = campaign(&mut Machine {
            dice: Rng::with_seed(*seed),
            scatter,
            wander,
            speed: 0.0,
        });
        ratio(&a, &b, CONFIDENCE).unwrap().excludes(1.0)
    };
    (0..1000).filter(differs).count() as f64 / 10.0
}

#[test]
fn a_variant_differs_from_itself_in_at_most_10_of_100_campaigns() {
    let quick = Settings {
        min_repeats: 3,
        max_repeats: 5,
        precision_percent: 5.0,
        ..Settings::default()
    };
    for settings in [Settings::default(), quick] {
        // Stopping early does most harm where the scatter is near the precision that is asked for.
        for (scatter, wander) in [
            (0.005, 0.0),
            (0.02, 0.0),
            (0.03, 0.0),
            (0.05, 0.0),
            (0.2, 0.0),
            (0.02, 0.02),
        ] {
            let found = percent_different(scatter, wander, |it| campaign(it, &settings, 1.0));
            println!("{scatter} {wander}: {found}%");
            assert!(found <= 10.0);
        }
    }
}

#[test]
fn on_a_machine_that_drifts_one_variant_after_the_other_would_differ_from_itself() {
    assert!(
        percent_different(0.02, 0.02, |it| [(); 2]
            .map(|()| (0..10).map(|_| it.run()).collect()))
            > 40.0
    );
}

#[test]
fn a_true_gain_of_three_times_the_precision_is_found() {
    assert!(percent_different(0.02, 0.0, |it| campaign(it, &Settings::default(), 1.06)) > 95.0);
}

#[test]
fn a_round_lets_a_case_that_is_behind_catch_up() {
    let cases = [
        waiting(0, 0, 3, 0),
        waiting(1, 0, 2, 0),
        waiting(2, 1, 5, 0),
        waiting(3, 1, 5, 0),
    ];
    let mut round = schedule::round(&cases, &mut Rng::with_seed(1));
    round.sort_unstable();
    assert_eq!(round, [1, 2, 3]);
}

#[test]
fn a_round_boots_each_setting_once() {
    let cases: Vec<_> = (0..12)
        .map(|it| waiting(it.into(), usize::from(it / 3), 0, it % 3))
        .collect();
    let round = schedule::round(&cases, &mut Rng::with_seed(1));
    assert_eq!(
        (round.len(), round.chunk_by(|a, b| a % 3 == b % 3).count()),
        (12, 3)
    );
}
