//! The policy's rules, on a host so simple that each sample is exact.

use std::time::Duration;

use proptest::prelude::*;
use skvm_control::sample::{Aim, Change, Core, Queue, QueueId, Sample, Spare, TICK, Vcpus, Vm};
use skvm_host::cpu::Cpu;
use skvm_iocm::recording::{Reader, Writer};
use skvm_iocm::{Decision, Kind, Memory, Settings, decide};

/// Eight CPUs in two nodes, whose VMs were not found. Each queue wants a share of an I/O core; on
/// its own thread it gets a third of that.
struct Toy {
    settings: Settings,
    memory: Memory,
    cores: Vec<Cpu>,
    queues: Vec<(Queue, f64)>,
    /// Whether it carries changes out.
    obeys: bool,
    /// What becomes of the rates with this number of cores.
    speed: fn(usize) -> f64,
    ticks: u32,
}

fn node(cpu: Cpu) -> u32 {
    u32::from(cpu.0 >= 4)
}

fn queue(device: u32, core: Option<Cpu>) -> Queue {
    Queue {
        id: QueueId { device, index: 0 },
        core,
        pinned: false,
        throttled: false,
        restrained: false,
        node: None,
        vm: None,
        busy: Duration::ZERO,
        operations: 0,
        bytes: 0,
        batches: 0,
        delay: Duration::ZERO,
        wakes: 0,
    }
}

impl Toy {
    /// All queues start on the first of `cores`.
    fn new([min, max]: [usize; 2], cores: &[usize], wants: &[f64]) -> Self {
        let cores: Vec<_> = cores.iter().copied().map(Cpu).collect();
        let queue = |(device, &want)| (queue(device, cores.first().copied()), want);
        Self {
            settings: Settings {
                min,
                max,
                aim: Aim::Throughput,
            },
            memory: Memory::default(),
            queues: (0..).zip(wants).map(queue).collect(),
            cores,
            obeys: true,
            speed: |_| 1.0,
            ticks: 0,
        }
    }

    fn sample(&self) -> Sample {
        let wanted = |cpu| {
            self.queues
                .iter()
                .filter(|it| it.0.core == Some(cpu))
                .map(|it| it.1)
                .sum::<f64>()
        };
        let queue = |&(queue, want): &(Queue, f64)| {
            let share = want / queue.core.map_or(3.0, |cpu| wanted(cpu).max(1.0));
            let served = TICK.mul_f64(share * (self.speed)(self.cores.len()));
            let operations = served.as_micros().try_into().unwrap();
            Queue {
                busy: TICK.mul_f64(share),
                operations,
                batches: operations / 32,
                ..queue
            }
        };
        let core = |&cpu| Core {
            cpu,
            node: node(cpu),
            busy: TICK.mul_f64(wanted(cpu).min(1.0)),
        };
        let spare = (1..8)
            .rev()
            .map(Cpu)
            .filter(|cpu| !self.cores.contains(cpu));
        Sample {
            elapsed: TICK,
            cores: self.cores.iter().map(core).collect(),
            spare: spare
                .map(|cpu| Spare {
                    cpu,
                    node: node(cpu),
                })
                .collect(),
            vcpus: Vcpus::default(),
            queues: self.queues.iter().map(queue).collect(),
        }
    }

    /// The decisions of the next `seconds`, each with its tick.
    fn run(&mut self, seconds: u32) -> Vec<(u32, Decision)> {
        let mut decisions = Vec::new();
        for _ in 0..100 * seconds {
            self.ticks += 1;
            let sample = self.sample();
            if let Some(decision) = decide(&self.settings, &mut self.memory, &sample) {
                if self.obeys {
                    self.apply(&decision.change);
                }
                decisions.push((self.ticks, decision));
            }
        }
        decisions
    }

    fn apply(&mut self, change: &Change) {
        self.cores.extend(&change.add);
        self.cores.retain(|cpu| !change.remove.contains(cpu));
        for (queue, _) in &mut self.queues {
            let moved = change.moves.iter().find(|it| it.0 == queue.id);
            queue.core = moved.map_or(queue.core, |it| it.1);
            if queue.core.is_some_and(|cpu| !self.cores.contains(&cpu)) {
                queue.core = self.cores.first().copied();
            }
        }
    }

    fn places(&self) -> Vec<Option<usize>> {
        self.queues
            .iter()
            .map(|it| it.0.core.map(|cpu| cpu.0))
            .collect()
    }
}

fn kinds(decisions: &[(u32, Decision)]) -> Vec<Kind> {
    decisions.iter().map(|it| it.1.kind).collect()
}

#[test]
fn it_finds_enough_cores_without_seeing_any_vcpu_and_gives_them_back_when_idle() {
    let mut toy = Toy::new([1, 6], &[7], &[0.4; 6]);
    toy.run(3);
    assert_eq!(toy.cores.len(), 3);
    toy.queues.iter_mut().for_each(|queue| queue.1 = 0.0);
    toy.run(1);
    assert_eq!(toy.cores, [Cpu(7)]);
    assert_eq!(toy.run(60), []);
}

#[test]
fn the_bounds_are_restored_at_once_even_after_a_core_vanishes() {
    let mut toy = Toy::new([2, 2], &[7, 6, 5], &[0.1; 2]);
    assert_eq!(kinds(&toy.run(1)), [Kind::RemoveCore]);
    toy.apply(&Change {
        remove: vec![Cpu(7)],
        ..Change::default()
    });
    let decisions = toy.run(1);
    assert_eq!(
        (decisions[0].0, kinds(&decisions)),
        (101, vec![Kind::AddCore])
    );
    assert_eq!(
        decisions[0].1.reason.to_string(),
        "I/O cores: 1, but the minimum is 2"
    );
}

#[test]
fn a_change_that_hurts_is_undone_and_tried_ever_more_rarely() {
    let mut toy = Toy::new([1, 2], &[7], &[0.5; 4]);
    toy.speed = |cores| if cores == 2 { 0.3 } else { 1.0 };
    let decisions = toy.run(300);
    assert_eq!(kinds(&decisions), [Kind::AddCore, Kind::Undo].repeat(4));
    let tries: Vec<_> = decisions.iter().step_by(2).map(|it| it.0).collect();
    let gaps: Vec<_> = tries.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        gaps.windows(2).all(|pair| pair[1] > 3 * pair[0]),
        "{tries:?}"
    );
    assert_eq!(
        (toy.places(), &toy.cores[..]),
        (vec![Some(7); 4], &[Cpu(7)][..])
    );
    assert_eq!(
        decisions[1].1.reason.to_string(),
        "the change cost 50% of the work; next try in 8 s, or at a new load"
    );

    // The regret was for that load only.
    toy.speed = |_| 0.5;
    toy.run(1);
    assert_eq!(toy.cores.len(), 2);
}

#[test]
fn a_heavy_loss_is_not_tried_again_because_threads_are_pre_empted_more() {
    let mut toy = Toy::new([0, 1], &[], &[0.45; 2]);
    toy.speed = |cores| if cores == 1 { 0.15 } else { 1.0 };
    assert_eq!(kinds(&toy.run(1)), [Kind::AddCore, Kind::Undo]);

    // The same frames take the threads half as long again.
    toy.queues.iter_mut().for_each(|queue| queue.1 *= 1.5);
    toy.speed = |cores| if cores == 1 { 0.1 } else { 1.0 / 1.5 };
    assert_eq!(toy.run(5), []);
}

#[test]
fn a_move_that_hurts_is_undone() {
    let mut toy = Toy::new([2, 2], &[7, 6], &[0.45; 2]);
    let before = toy.places();
    while toy.places() == before {
        let sample = toy.sample();
        decide(&toy.settings, &mut toy.memory, &sample).inspect(|it| toy.apply(&it.change));
    }
    toy.speed = |_| 0.5;
    toy.obeys = false;
    let (_, undo) = &toy.run(1)[0];
    toy.apply(&undo.change);
    assert_eq!((undo.kind, toy.places()), (Kind::Undo, before));
}

#[test]
fn a_loss_that_undoing_does_not_cure_is_not_held_against_the_change() {
    // The second core is worth a tenth, but the load falls by a fifth just as it is added.
    let mut toy = Toy::new([1, 2], &[7], &[0.55; 2]);
    while toy.cores.len() == 1 {
        let sample = toy.sample();
        decide(&toy.settings, &mut toy.memory, &sample).inspect(|it| toy.apply(&it.change));
    }
    toy.speed = |_| 0.82;
    let decisions = toy.run(1);
    assert_eq!(kinds(&decisions)[..2], [Kind::Undo, Kind::AddCore]);
    assert_eq!(toy.cores.len(), 2);
}

#[test]
fn changes_that_fail_are_asked_for_ever_more_rarely() {
    let mut toy = Toy::new([1, 1], &[], &[0.0]);
    toy.obeys = false;
    assert!((5..=9).contains(&toy.run(60).len()));
    toy.obeys = true;
    toy.run(61);
    assert_eq!(toy.cores.len(), 1);
}

#[test]
fn a_pinned_queue_stays_and_so_does_its_core() {
    let mut toy = Toy::new([0, 4], &[5, 7], &[0.6; 4]);
    // The second queue is the first that would have to make room.
    toy.queues[1].0.pinned = true;
    toy.run(2);
    assert!(toy.cores.len() > 2);
    assert_eq!(toy.places()[1], Some(5));
    toy.queues.iter_mut().for_each(|queue| queue.1 = 0.0);
    toy.run(2);
    assert_eq!(
        (toy.places(), &toy.cores[..]),
        (vec![Some(5); 4], &[Cpu(5)][..])
    );
}

#[test]
fn throttled_queues_earn_no_core() {
    let mut toy = Toy::new([1, 4], &[7], &[0.6; 4]);
    toy.queues
        .iter_mut()
        .for_each(|queue| queue.0.throttled = true);
    assert_eq!(toy.run(20), []);
}

#[test]
fn a_guards_throttle_is_no_fall_in_demand_but_a_real_fall_is() {
    for is_told in [true, false] {
        let mut toy = Toy::new([0, 4], &[7], &[0.8, 0.8, 0.1]);
        toy.run(20);
        assert_eq!(toy.cores.len(), 2);
        for queue in &mut toy.queues[..2] {
            (queue.0.throttled, queue.0.restrained, queue.1) = (is_told, is_told, 0.0);
        }
        toy.run(60);
        assert_eq!(toy.cores.len() == 2, is_told);

        for queue in &mut toy.queues {
            (queue.0.throttled, queue.0.restrained, queue.1) = (false, false, 0.0);
        }
        toy.run(1);
        assert_eq!(toy.cores, []);
    }
}

#[test]
fn a_throttled_vm_that_had_little_io_keeps_no_core() {
    let mut toy = Toy::new([0, 4], &[7], &[0.8, 0.1]);
    toy.run(20);
    toy.queues[1].0.restrained = true;
    toy.queues.iter_mut().for_each(|queue| queue.1 = 0.0);
    toy.run(1);
    assert_eq!(toy.cores, []);
}

#[test]
fn cores_and_queues_go_to_the_guests_node() {
    let mut toy = Toy::new([2, 2], &[], &[0.3; 4]);
    for (queue, node) in toy.queues.iter_mut().zip([0, 1, 1, 0]) {
        queue.0.node = Some(node);
    }
    toy.run(1);
    assert_eq!(toy.places(), [3, 7, 7, 3].map(Some));
    (toy.queues[0].0.node, toy.queues[1].0.node) = (Some(1), Some(0));
    assert_eq!(kinds(&toy.run(5)), [Kind::Move]);
    assert_eq!(toy.places(), [7, 3, 7, 3].map(Some));
}

fn any_time() -> impl Strategy<Value = Duration> {
    let nanoseconds = prop_oneof![4 => 0..12_000_000_u64, 1 => Just(0), 1 => any::<u64>()];
    nanoseconds.prop_map(Duration::from_nanos)
}

fn any_sample() -> impl Strategy<Value = Sample> {
    let count = || prop_oneof![0..10_000_u64, Just(0), any::<u64>()];
    let flags = (
        prop::option::of(0..6_usize),
        prop::bool::weighted(0.1),
        any::<bool>(),
        prop::option::of(0..2_u32),
    );
    let queues = prop::collection::vec((flags, any_time(), count(), count(), any_time()), 0..6);
    let vcpus = (
        prop_oneof![0..8_usize, any::<usize>()],
        prop_oneof![3 => Just(Duration::ZERO), 1 => any_time()],
        prop::collection::vec(
            (any_time(), any_time()).prop_map(|(run, wait)| Vm { run, wait }),
            0..4,
        ),
    );
    (
        any_time(),
        0..5_usize,
        0..3_usize,
        any_time(),
        vcpus,
        queues,
    )
        .prop_map(|(elapsed, cores, spare, busy, (cpus, age, vms), queues)| {
            let queue = |(
                device,
                ((core, pinned, throttled, node), busy, operations, batches, delay),
            ): (_, ((Option<_>, _, _, _), _, _, _, _))| Queue {
                pinned,
                throttled,
                restrained: throttled && device % 2 == 0,
                node,
                busy,
                operations,
                bytes: operations,
                vm: Some(device / 2),
                wakes: batches,
                batches,
                delay,
                ..queue(device, core.map(Cpu))
            };
            Sample {
                elapsed,
                cores: (0..cores)
                    .map(Cpu)
                    .map(|cpu| Core {
                        cpu,
                        node: node(cpu),
                        busy,
                    })
                    .collect(),
                spare: (cores..cores + spare)
                    .map(Cpu)
                    .map(|cpu| Spare {
                        cpu,
                        node: node(cpu),
                    })
                    .collect(),
                vcpus: Vcpus { cpus, age, vms },
                queues: (0..).zip(queues).map(queue).collect(),
            }
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_the_samples_say_each_change_is_possible_and_is_recorded_exactly(
        samples in prop::collection::vec((any_sample(), 1..12_usize), 1..20),
        (min, more, latency) in (0..3_usize, 0..3_usize, prop::option::of(any_time())),
    ) {
        let settings = Settings { min, max: min + more, aim: latency.map_or(Aim::Throughput, Aim::Latency) };
        let (mut memory, mut file, mut taken) = (Memory::default(), Vec::new(), Vec::new());
        let mut writer = Writer::new(&mut file, &settings, &[]).unwrap();
        for sample in samples.iter().flat_map(|(sample, times)| std::iter::repeat_n(sample, *times)) {
            let decision = decide(&settings, &mut memory, sample);
            writer.record(sample, decision.as_ref()).unwrap();
            taken.push((sample, decision.as_ref().map(|it| it.change.clone())));
            let Some(Decision { change, reason, .. }) = decision else { continue };
            prop_assert!(reason.to_string().chars().count() <= 60, "{reason}");
            prop_assert!(change.add.iter().all(|cpu| sample.spare.iter().any(|it| it.cpu == *cpu)));
            let mut cores: Vec<_> = sample.cores.iter().map(|it| it.cpu).chain(change.add.clone()).collect();
            cores.retain(|cpu| !change.remove.contains(cpu));
            prop_assert!(change.add.is_empty() || cores.len() <= settings.max.max(sample.cores.len()));
            prop_assert!(change.remove.is_empty() || cores.len() >= settings.min);
            prop_assert!(change.moves.iter().all(|it| it.1.is_none_or(|cpu| cores.contains(&cpu))));
            for pinned in sample.queues.iter().filter(|it| it.pinned) {
                prop_assert!(change.moves.iter().all(|it| it.0 != pinned.id));
                prop_assert!(pinned.core.is_none_or(|cpu| !change.remove.contains(&cpu)));
            }
        }
        drop(writer);
        let mut reader = Reader::new(&file[..]).unwrap();
        prop_assert_eq!(reader.header().settings, settings);
        for (sample, change) in taken {
            let (read, decision) = reader.read().unwrap().unwrap();
            prop_assert_eq!((&read, decision.map(|it| it.change)), (sample, change));
        }
        prop_assert!(reader.read().unwrap().is_none());
    }
}
