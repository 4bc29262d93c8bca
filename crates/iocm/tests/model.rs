//! The model by itself: it obeys simple arithmetic, and it poses a problem that is not trivial.

use std::collections::BTreeSet;
use std::time::Duration;

use skvm_control::sample::{Change, QueueId, Sample};
use skvm_host::cpu::Cpu;
use skvm_iocm::experiment::{CPUS, Contest, Experiment, MOST_IO_CORES, VMS};
use skvm_iocm::model::{Costs, Guest, Host, Phase, Rates, Scenario, Stream, Waiting};

const SHORT: Duration = Duration::from_millis(300);

fn steady(host: Host, guests: Vec<Guest>) -> Scenario {
    let phases = vec![Phase::new("steady", SHORT, guests)];
    Scenario {
        host,
        phases,
        seed: 7,
    }
}

fn quiet(cpus: usize) -> Host {
    Host {
        noise: 0.0,
        ..Host::new(cpus)
    }
}

fn rates(scenario: &Scenario, io_cores: usize) -> Rates {
    scenario.run(&Costs::default(), io_cores, |_| None).phases[0]
}

#[track_caller]
fn assert_near(value: f64, expected: f64, share: f64) {
    assert!(
        (value / expected - 1.0).abs() <= share,
        "{value} is not {expected}"
    );
}

#[test]
fn the_best_split_varies_and_every_constant_one_misses_the_targets() {
    let mut best = BTreeSet::new();
    for (experiment, target) in [
        (Experiment::Sizes, 0.97),
        (Experiment::Cycles, 0.99),
        (Experiment::Pages, 0.99),
    ] {
        let scenarios = CPUS.map(|cpus| experiment.scenarios(Host::new(cpus), VMS, SHORT, 1));
        let contest = |scenario| Contest::new(scenario, &Costs::default(), MOST_IO_CORES);
        let contests: Vec<_> = scenarios.into_iter().flatten().map(contest).collect();
        best.extend(contests.iter().map(|contest| contest.best(0)));
        for split in 0..=MOST_IO_CORES {
            let shares = contests.iter().map(|it| it.share(&it.fixed[split], 0));
            let worst = shares.fold(1.0, f64::min);
            assert!(
                worst < target - 0.05,
                "{experiment:?}, {split} I/O cores: {worst}"
            );
        }
    }
    assert_eq!(best, (0..=MOST_IO_CORES).collect());
}

#[test]
fn a_seed_decides_a_run() {
    let run = |seed| {
        let scenario = &Experiment::Random.scenarios(Host::new(8), VMS, SHORT, seed)[0];
        scenario.run(&Costs::default(), 1, |_| None)
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn saturated_io_cores_serve_what_their_cycles_allow() {
    let stream = Stream::messages(2048, 22_000);
    let scenario = steady(quiet(16), vec![Guest::Io(stream); VMS]);
    for io_cores in 1..=4 {
        let served = rates(&scenario, io_cores).operations_per_second;
        assert_near(served, io_cores as f64 * 1e9 / 10_100.0, 0.03);
    }
}

#[test]
fn an_io_core_is_shared_by_time_and_not_by_frames() {
    let guests = [11_000, 44_000].map(|cycles| Guest::Io(Stream::messages(2048, cycles)));
    let served = rates(&steady(quiet(4), guests.into()), 1).operations_per_second;
    assert_near(served, 0.5e9 / 5_150.0 + 0.5e9 / 20_150.0, 0.03);
}

#[test]
fn an_io_core_is_taken_from_guests_that_compute() {
    let scenario = steady(quiet(8), vec![Guest::Compute; VMS]);
    assert_near(rates(&scenario, 0).work, 8.0, 0.03);
    assert_near(rates(&scenario, 3).work, 5.0, 0.03);
}

#[test]
fn a_limited_load_gets_its_rate_from_every_split_whether_it_sleeps_or_spins() {
    for waiting in [Waiting::Sleep, Waiting::Spin] {
        let stream = Stream {
            rate: Some(1e5),
            waiting,
            ..Stream::messages(64, 0)
        };
        let scenario = steady(quiet(16), vec![Guest::Io(stream); VMS]);
        for io_cores in [0, 1, 4] {
            assert_near(rates(&scenario, io_cores).operations_per_second, 12e5, 0.05);
        }
    }
}

#[test]
fn a_coarse_grain_gives_what_the_exact_one_does() {
    for (cycles, io_cores) in [(0, 0), (0, 2), (1000, 3), (5000, 0)] {
        let [coarse, exact] = [
            quiet(8),
            Host {
                grain: 1,
                ..quiet(8)
            },
        ]
        .map(|host| {
            let guests = vec![Guest::Io(Stream::messages(2048, cycles)); VMS];
            rates(&steady(host, guests), io_cores).work
        });
        assert_near(coarse, exact, 0.05);
    }
}

#[test]
fn samples_add_up_to_the_hosts_time_and_show_each_change() {
    let scenario = steady(quiet(8), vec![Guest::Io(Stream::messages(2048, 5000)); VMS]);
    let queue = QueueId {
        device: 3,
        index: 0,
    };
    let mut samples: Vec<Sample> = Vec::new();
    scenario.run(&Costs::default(), 0, |sample| {
        samples.push(sample.clone());
        let (cpu, change) = (Cpu(7), Change::default());
        match samples.len() {
            20 => Some(Change {
                add: vec![cpu],
                moves: vec![(queue, Some(cpu))],
                ..change
            }),
            21 => Some(Change {
                remove: vec![cpu],
                ..change
            }),
            _ => None,
        }
    });
    let total = |time: fn(&Sample) -> Duration| samples[..20].iter().map(time).sum::<Duration>();
    let used = total(|it| it.vcpus.total().run + it.queues.iter().map(|queue| queue.busy).sum());
    assert_near(
        used.as_secs_f64(),
        8.0 * total(|it| it.elapsed).as_secs_f64(),
        0.03,
    );
    let state = |it: &Sample| (it.cores.len(), it.vcpus.cpus, it.queues[3].core);
    assert_eq!(state(&samples[20]), (1, 7, Some(Cpu(7))));
    assert_eq!(state(&samples[21]), (0, 8, None));
    assert!(samples[23..].iter().any(|it| it.queues[3].operations > 0));
}
