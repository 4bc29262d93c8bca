use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;
use skvm_host::task::Role;
use skvm_host::topology::{Location, Topology};

use super::*;

fn mask(list: &str) -> CpuMask {
    list.parse().unwrap()
}

/// Two nodes, each with a cache and four cores. As on most servers, the sibling of CPU n is n + 8.
fn host(online: CpuMask) -> Situation {
    let locations = online.iter().map(|cpu| Location {
        cpu,
        core: Cpu(cpu.0 % 8),
        cache: Cpu(cpu.0 % 8 / 4 * 4),
        node: u32::from(cpu.0 % 8 >= 4),
    });
    Situation {
        topology: Topology::new(locations.collect()),
        pool: mask("0-15"),
        usable: CpuMask::ALL,
        io_cores: CpuMask::NONE,
        min_io_cores: 0,
        vhost_cores: CpuMask::NONE,
        vhost_wanted: 0,
        reserved: CpuMask::NONE,
        guests: Vec::new(),
        apart: Vec::new(),
    }
}

/// That host, with a guest for each list, whose one vCPU may run there.
fn with_guests(lists: &[&str]) -> Situation {
    let guest = |list: &&str| Guest {
        ranges: vec![Range {
            role: Role::Vcpu,
            cpus: mask(list),
        }],
        vcpus: 1,
        devices: 1,
        memory_node: None,
    };
    Situation {
        guests: lists.iter().map(guest).collect(),
        ..host(mask("0-15"))
    }
}

fn spare(situation: &Situation) -> Vec<usize> {
    situation.plan().spare.iter().map(|it| it.cpu.0).collect()
}

#[test]
fn whole_cores_are_taken_from_the_top() {
    let mut host = with_guests(&["0-15"]);
    assert_eq!(spare(&host)[..4], [15, 7, 14, 6]);
    host.io_cores = mask("2");
    assert_eq!(spare(&host)[..2], [10, 15]);
    assert_eq!(host.plan().cpus, [[mask("0-1,3-15")]]);
}

#[test]
fn nodes_get_io_cores_by_their_devices() {
    let mut host = with_guests(&["0-3,8-11", "4-7,12-15"]);
    host.guests[0].devices = 3;
    assert_eq!(host.plan().nodes, [Some(0), Some(1)]);
    assert_eq!(spare(&host)[..5], [11, 3, 15, 10, 2]);
}

#[test]
fn a_pinned_cpu_is_no_spare_and_its_sibling_is_the_last() {
    let mut host = with_guests(&["15"]);
    assert_eq!((spare(&host)[0], spare(&host).pop()), (14, Some(7)));
    host.io_cores = mask("15");
    assert_eq!(host.plan().lost, [(Cpu(15), Loss::Needed)]);
    (host.pool, host.min_io_cores) = (mask("15"), 1);
    assert_eq!(host.plan().lost, []);
}

#[test]
fn no_number_of_threads_squeezes_the_other_vm_of_a_pair() {
    for (vcpus, fair) in [(4, 4), (8, 8), (64, 8)] {
        let mut host = with_guests(&["0-15"; 2]);
        (host.guests[0].vcpus, host.guests[1].vcpus) = (2048, vcpus);
        let (guests, level) = ([0, 1], Level::Core);
        host.apart = vec![Pair { guests, level }];
        let cpus = host.plan().cpus[1][0];
        assert!(cpus.len() >= fair, "{vcpus} vCPUs are left {cpus}");
    }
}

#[test]
fn one_vm_can_be_kept_apart_from_many_that_share() {
    let mut host = with_guests(&["0-15"; 6]);
    let level = Level::Core;
    host.apart = (1..6)
        .map(|other| Pair {
            guests: [0, other],
            level,
        })
        .collect();
    let plan = host.plan();
    assert_eq!(plan.conflicts, [None; 5]);
    assert!(plan.cpus.iter().all(|cpus| cpus[0].len() == 8), "{plan:?}");
}

#[test]
fn a_pair_that_cannot_be_apart_says_why() {
    let conflict = |lists, level| {
        let mut host = with_guests(lists);
        host.apart = vec![Pair {
            guests: [0, 1],
            level,
        }];
        host.plan().conflicts[0]
    };
    assert_eq!(
        conflict(&["1", "9"], Level::Core),
        Some(Conflict::Pinned(Cpu(1)))
    );
    assert_eq!(conflict(&["1", "0-3,8-11"], Level::Core), None);
    assert_eq!(
        conflict(&["1", "0-3,8-11"], Level::Cache),
        Some(Conflict::NoRoom(1))
    );
}

fn some_cpus(most: usize) -> impl Strategy<Value = CpuMask> {
    vec((0..16usize).prop_map(Cpu), 0..=most).prop_map(CpuMask::from_iter)
}

fn guest() -> impl Strategy<Value = Guest> {
    let cpus = prop_oneof![4 => Just(mask("0-15")), 2 => Just(mask("0-3,8-11")), 1 => some_cpus(3)];
    let role = prop::sample::select(&[Role::Vcpu, Role::Vcpu, Role::Vhost, Role::Other][..]);
    let ranges = vec(
        (role, cpus).prop_map(|(role, cpus)| Range { role, cpus }),
        0..4,
    );
    (ranges, 0..4usize, 0..3usize).prop_map(|(ranges, vcpus, devices)| Guest {
        ranges,
        vcpus,
        devices,
        memory_node: None,
    })
}

prop_compose! {
    fn situation()(
        [offline, unpooled, unusable, reserved, old_vhost] in prop::array::uniform5(some_cpus(3)),
        io_cores in some_cpus(12),
        (min_io_cores, vhost_wanted) in (0..3usize, 0..3usize),
        mut guests in vec(guest(), 4),
        pairs in vec((0..4usize, 1..4usize, any::<bool>()), 0..4),
    ) -> Situation {
        let online = mask("0-15") - offline;
        for guest in &mut guests {
            guest.ranges.iter_mut().for_each(|range| range.cpus = range.cpus & online);
            guest.ranges.retain(|range| !range.cpus.is_empty());
        }
        let apart = pairs.into_iter().map(|(a, step, cache)| Pair {
            guests: [a, (a + step) % 4],
            level: if cache { Level::Cache } else { Level::Core },
        });
        Situation {
            pool: mask("0-15") - unpooled,
            usable: online - unusable,
            vhost_cores: old_vhost,
            apart: apart.collect(),
            io_cores, min_io_cores, vhost_wanted, reserved, guests,
            ..host(online)
        }
    }
}

/// Every range, with its guest's position and its planned CPUs.
fn threads(host: &Situation, plan: &Plan) -> Vec<(usize, Range, CpuMask)> {
    let guests = host.guests.iter().zip(&plan.cpus).enumerate();
    let threads = guests.flat_map(|(at, (guest, cpus))| {
        (guest.ranges.iter().zip(cpus)).map(move |(&range, &cpus)| (at, range, cpus))
    });
    threads.collect()
}

fn spare_cpus(plan: &Plan) -> CpuMask {
    plan.spare.iter().map(|spare| spare.cpu).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn every_thread_keeps_a_cpu_of_its_own_range_and_a_pin_keeps_all(host in situation()) {
        let plan = host.plan();
        for (at, range, cpus) in threads(&host, &plan) {
            prop_assert!(!cpus.is_empty() && range.cpus.covers(cpus));
            if range.cpus.len() <= 3 && !range.cpus.covers(host.pool & mask("0-3,8-11") & host.online())
                && !range.cpus.covers(host.pool & mask("4-7,12-15") & host.online()) {
                prop_assert_eq!(cpus, range.cpus);
                prop_assert!(range.role != Role::Vcpu || plan.pinned[at].covers(cpus));
            }
        }
    }

    #[test]
    fn only_free_cpus_of_the_pool_are_offered_and_each_once(host in situation()) {
        let plan = host.plan();
        let pinned: CpuMask = plan.pinned.iter().copied().collect();
        let free = (host.pool & host.usable) - host.io_cores - host.reserved - pinned;
        prop_assert!(free.covers(plan.vhost_cores));
        prop_assert!((free - plan.vhost_cores).covers(spare_cpus(&plan)));
        prop_assert_eq!(spare_cpus(&plan).len(), plan.spare.len());
        prop_assert!(plan.vhost_cores.len() <= host.vhost_wanted);
    }

    #[test]
    fn with_the_lost_cores_gone_and_every_spare_taken_no_vcpu_is_on_an_io_core(mut host in situation()) {
        host.min_io_cores = 0;
        host.io_cores = host.io_cores - host.plan().lost.iter().map(|it| it.0).collect();
        let plan = host.plan();
        (host.io_cores, host.vhost_cores) = (host.io_cores | spare_cpus(&plan), plan.vhost_cores);
        let after = host.plan();
        prop_assert_eq!((&after.lost[..], after.vhost_cores), (&[][..], plan.vhost_cores));
        for (_, range, cpus) in threads(&host, &after) {
            prop_assert!(range.role != Role::Vcpu || !cpus.meets(host.io_cores | after.vhost_cores));
        }
    }

    #[test]
    fn a_pair_without_a_conflict_shares_nothing_whatever_the_io_cores(mut host in situation()) {
        let plan = host.plan();
        for (pair, conflict) in host.apart.iter().zip(&plan.conflicts) {
            let sets = pair.guests.map(|guest| {
                let threads = threads(&host, &plan).into_iter();
                let vcpus = threads.filter(|&(at, range, _)| at == guest && range.role == Role::Vcpu);
                vcpus.map(|(.., cpus)| cpus).collect()
            });
            prop_assert!(conflict.is_some() || shared_cpus(&host.topology, pair.level, sets).is_empty());
        }
        host.io_cores = CpuMask::NONE;
        prop_assert_eq!(host.plan().conflicts, plan.conflicts);
    }
}
