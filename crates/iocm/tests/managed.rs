//! The policy in the model. Seeds are from 1,000 up: those below are kept for `make bench`.

use std::time::Duration;

use skvm_control::sample::{Aim, Change, Sample};
use skvm_iocm::experiment::{Contest, Experiment, Plan, VMS, manage};
use skvm_iocm::model::{Costs, Guest, Host, Phase, Scenario, Stream, Trace, Waiting};
use skvm_iocm::{Kind, Memory, Settings, decide};

const SETTINGS: Settings = Settings {
    min: 0,
    max: 4,
    aim: Aim::Throughput,
};

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn streams(cycles: u32) -> Vec<Guest> {
    vec![Guest::Io(Stream::messages(2048, cycles)); VMS]
}

fn scenario(host: Host, phases: impl IntoIterator<Item = (u64, Vec<Guest>)>) -> Scenario {
    let phase = |(length, guests)| Phase::new("", ms(length), guests);
    Scenario {
        host,
        phases: phases.into_iter().map(phase).collect(),
        seed: 1000,
    }
}

fn managed(scenario: &Scenario, settings: &Settings) -> Trace {
    manage(scenario, &Costs::default(), settings, |_, _| {})
}

fn decisions(trace: &Trace) -> usize {
    trace.steps.iter().filter(|step| step.changed).count()
}

#[test]
fn it_beats_every_fixed_split_on_changing_loads() {
    for (experiment, seconds) in [(Experiment::Changing, 2), (Experiment::Random, 10)] {
        let plan = Plan {
            length: Duration::from_secs(seconds),
            seed: 1000,
            loads: 6,
            ..Plan::standard(experiment)
        };
        let summary = plan.run(|| true).summary;
        assert!(
            summary.overall.iter().all(|over| *over > 1.02),
            "{summary:?}"
        );
        assert!(summary.mean_share > 0.97, "{summary:?}");
        assert!(
            10 * summary.settled_in_time >= 8 * summary.phases,
            "{summary:?}"
        );
    }
}

/// The two rules of the original IOcm, without its regret.
fn thresholds() -> impl FnMut(&Sample) -> Option<Change> {
    let mut ticks = 0;
    move |sample| {
        ticks += 1;
        let (cores, elapsed) = (sample.cores.len(), sample.elapsed.as_secs_f64());
        let busy: f64 = sample.queues.iter().map(|it| it.busy.as_secs_f64()).sum();
        let io_is_loaded = busy > 0.9 * cores as f64 * elapsed;
        let vcpus_are_loaded =
            sample.vcpus.total().run.as_secs_f64() > 0.9 * sample.vcpus.cpus as f64 * elapsed;
        let mut cpus: Vec<_> = sample.cores.iter().map(|core| core.cpu).collect();
        let mut change = Change::default();
        match (io_is_loaded, vcpus_are_loaded) {
            _ if ticks % 4 != 0 => return None,
            (true, false) if cores < SETTINGS.max => {
                change.add.push(sample.spare[0].cpu);
                cpus.push(sample.spare[0].cpu);
            }
            (false, true) if cores > 0 => change.remove.push(cpus.remove(0)),
            _ => return None,
        }
        let places = cpus.into_iter().cycle().map(Some);
        change.moves = sample.queues.iter().map(|it| it.id).zip(places).collect();
        Some(change)
    }
}

#[test]
fn thresholds_without_regret_flap_or_stay_wrong_where_the_policy_does_not() {
    let (mut worst_share, mut most_decisions) = (1.0_f64, 0);
    for cycles in [500, 1000, 2000, 10_000] {
        let scenario = scenario(Host::new(8), [(3000, streams(cycles))]);
        let naive = scenario.run(&Costs::default(), 0, thresholds());
        let ours = managed(&scenario, &SETTINGS);
        let contest = Contest::new(scenario, &Costs::default(), SETTINGS.max);
        assert!(contest.share(&ours, 0) > 0.97, "{cycles} cycles");
        assert!(
            decisions(&ours) <= 12,
            "{cycles} cycles: {}",
            decisions(&ours)
        );
        worst_share = worst_share.min(contest.share(&naive, 0));
        most_decisions = most_decisions.max(decisions(&naive));
    }
    assert!(
        worst_share < 0.8 && most_decisions > 24,
        "{worst_share}, {most_decisions}"
    );
}

#[test]
fn on_two_noisy_cpus_it_stays_near_the_better_setting() {
    let costs = Costs::default().without_vms();
    for waiting in [Waiting::Sleep, Waiting::Spin] {
        let senders = |compute_ns| {
            let stream = Stream {
                compute_ns,
                waiting,
                burst: 1,
                window: 16,
                interrupt_every: None,
                ..Stream::messages(64, 0)
            };
            vec![Guest::Io(stream); 4]
        };
        let host = Host {
            noise: 0.15,
            ..Host::new(2)
        };
        let phases = [
            (500, vec![]),
            (2000, senders(300.0)),
            (2000, senders(50e3)),
            (2000, senders(1e3)),
        ];
        let contest = Contest::new(scenario(host, phases), &costs, 1);
        let trace = manage(
            &contest.scenario,
            &costs,
            &Settings { max: 1, ..SETTINGS },
            |_, _| {},
        );
        assert_eq!((contest.best(1), contest.best(2)), (1, 0));
        for phase in 1..4 {
            let share = contest.share(&trace, phase);
            assert!(share > 0.95, "{waiting:?}, phase {phase}: {share}");
        }
    }
}

#[test]
fn a_change_of_load_at_any_moment_of_a_trial_does_not_strand_it() {
    // The first trial starts after about 30 ms. Two I/O cores are best for both loads, but with
    // the second every split does half as much, or twice as much.
    let guests = |scale: f64| {
        let stream = Stream::messages(2048, 1000);
        let (compute_ns, burn_ns) = (scale * stream.compute_ns, scale * stream.burn_ns);
        vec![
            Guest::Io(Stream {
                compute_ns,
                burn_ns,
                ..stream
            });
            VMS
        ]
    };
    for (before, after) in [(1.0, 2.0), (2.0, 1.0)] {
        for moment in (20..200).step_by(10) {
            let phases = [
                (moment, guests(before)),
                (300, guests(after)),
                (700, guests(after)),
            ];
            let trace = managed(&scenario(Host::new(8), phases), &SETTINGS);
            let late = trace.steps.iter().rev().take(70);
            let right = late.filter(|step| step.io_cores == 2).count();
            assert!(
                right >= 55,
                "{before} to {after} after {moment} ms: {right} of 70"
            );
        }
    }
}

#[test]
fn guests_that_compute_keep_their_cpus_beside_a_little_io() {
    let mut guests = vec![Guest::Compute; VMS];
    guests[0] = Guest::Io(Stream {
        rate: Some(2e4),
        ..Stream::messages(1500, 0)
    });
    let trace = managed(
        &scenario(Host::new(8), [(1000, streams(1000)), (3000, guests)]),
        &SETTINGS,
    );
    let (early, late) = trace
        .steps
        .split_at(trace.steps.partition_point(|it| it.end < ms(1200)));
    assert!(early.iter().any(|step| step.io_cores == 2));
    assert!(late.iter().all(|step| step.io_cores == 0));
}

#[test]
fn one_guest_that_swings_neither_makes_it_flap_nor_costs_the_others() {
    for period in [30, 70, 200, 500] {
        let phase = |number: u64| {
            let mut guests = streams(500);
            guests[0] = match number % 3 {
                0 => Guest::Idle,
                1 => Guest::Io(Stream {
                    compute_ns: 50.0,
                    ..Stream::messages(64, 0)
                }),
                _ => Guest::Io(Stream {
                    compute_ns: 200.0,
                    ..Stream::messages(65_536, 0)
                }),
            };
            (period, guests)
        };
        let scenario = scenario(Host::new(8), (0..12_000 / period).map(phase));
        let trace = managed(&scenario, &SETTINGS);
        // Twelve trials in a row and one a second, each with its undoing.
        assert!(
            decisions(&trace) <= 2 * (12 + 12),
            "{period} ms: {}",
            decisions(&trace)
        );
        let fixed = scenario.run(&Costs::default(), 2, |_| None);
        let work = |trace: &Trace| trace.phases.iter().map(|it| it.work).sum::<f64>();
        assert!(
            work(&trace) > 0.95 * work(&fixed),
            "{period} ms: {}",
            work(&trace) / work(&fixed)
        );
    }
}

#[test]
fn noise_that_passes_for_ever_new_loads_does_not_keep_it_flapping() {
    for gust in [30, 100, 300] {
        // The host's speed often halves or doubles from one gust to the next.
        let host = Host {
            noise: 0.8,
            gust: ms(gust),
            ..Host::new(8)
        };
        let trace = managed(&scenario(host, [(60_000, streams(1000))]), &SETTINGS);
        let late = trace
            .steps
            .iter()
            .filter(|it| it.changed && it.end > ms(30_000))
            .count();
        assert!(late <= 12, "gusts of {gust} ms: {late} decisions in 30 s");
    }
}

#[test]
fn it_tells_guests_that_compute_from_those_that_wait_for_io() {
    let mut guests = streams(2500);
    guests[..3].fill(Guest::Compute);
    for guest in &mut guests[3..6] {
        *guest = Guest::Io(Stream::messages(2048, 300));
    }
    let contest = Contest::new(
        scenario(Host::new(8), [(1500, guests)]),
        &Costs::default(),
        4,
    );
    let trace = managed(&contest.scenario, &SETTINGS);
    assert!(contest.settling(&trace, 0) <= ms(200));
    assert!(contest.share(&trace, 0) > 0.97);
}

#[test]
fn on_a_large_host_a_trial_waits_until_every_vcpu_has_been_read_again() {
    // Twelve are read at a time, and each twice: once to end the old split, once for the new one.
    let mut guests = streams(1000);
    guests.extend([Guest::Idle; 108]);
    let trace = managed(
        &scenario(
            Host::new(8),
            [(500, streams(35_000)), (500, streams(0)), (2000, guests)],
        ),
        &SETTINGS,
    );
    let changes = trace.steps.iter().enumerate().filter(|it| it.1.changed);
    let ticks: Vec<_> = changes.map(|it| it.0).collect();
    assert!(
        ticks.len() > 1 && ticks.windows(2).all(|it| it[1] - it[0] >= 20),
        "{ticks:?}"
    );
    assert_eq!(trace.steps.last().unwrap().io_cores, 2);
}

#[test]
fn with_a_fixed_number_of_cores_it_only_moves_queues_and_gains_by_that() {
    // Dealt out in turn, all the busy queues land on one of two cores.
    let mut guests = streams(2000);
    guests
        .iter_mut()
        .step_by(2)
        .for_each(|guest| *guest = Guest::Idle);
    let scenario = scenario(Host::new(16), [(1000, guests)]);
    let mut kinds = Vec::new();
    let settings = Settings {
        min: 2,
        max: 2,
        ..SETTINGS
    };
    let trace = manage(&scenario, &Costs::default(), &settings, |_, it| {
        kinds.extend(it.map(|it| it.kind))
    });
    let fixed = scenario.run(&Costs::default(), 2, |_| None);
    assert_eq!(kinds, [Kind::Move]);
    assert!(trace.phases[0].work > 1.8 * fixed.phases[0].work);
}

#[test]
fn the_latency_aim_takes_the_fewest_cores_that_meet_its_target() {
    let stream = Stream {
        rate: Some(1e5),
        ..Stream::messages(2048, 2000)
    };
    let mut guests = vec![Guest::Io(stream); VMS];
    guests.extend([Guest::Compute; 8]);
    let scenario = scenario(
        Host {
            grain: 1,
            ..Host::new(16)
        },
        [(3000, guests)],
    );
    let delay = |settings: Settings| {
        let (mut memory, mut delay, mut batches) = (Memory::default(), Duration::ZERO, 0);
        let trace = scenario.run(&Costs::default(), settings.min, |sample| {
            for queue in &sample.queues {
                (delay, batches) = (delay + queue.delay, batches + queue.batches);
            }
            Some(decide(&settings, &mut memory, sample)?.change)
        });
        let mut cores: Vec<_> = trace.steps.iter().map(|step| step.io_cores).collect();
        cores.sort_unstable();
        (delay.div_f64(batches as f64), cores[cores.len() / 2])
    };
    let fixed = [2, 3, 4].map(|cores| {
        delay(Settings {
            min: cores,
            max: cores,
            ..SETTINGS
        })
        .0
    });
    assert!(fixed[0] > fixed[1] && fixed[1] > fixed[2], "{fixed:?}");
    for (target, cores) in [
        ((fixed[0] + fixed[1]) / 2, 3),
        ((fixed[1] + fixed[2]) / 2, 4),
    ] {
        let outcome = delay(Settings {
            min: 1,
            aim: Aim::Latency(target),
            ..SETTINGS
        });
        assert_eq!(outcome.1, cores, "{target:?} among {fixed:?}: {outcome:?}");
    }
    let lax = Aim::Latency(ms(50));
    assert_eq!(
        delay(Settings {
            aim: lax,
            ..SETTINGS
        })
        .1,
        0
    );
}
