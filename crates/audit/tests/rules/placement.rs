//! The matrix and the proposal, on seeded random hosts.

use fastrand::Rng;
use skvm_audit::{Channel, Report};
use skvm_host::facts::Seat;
use skvm_host::mask::CpuMask;

use crate::host::{Host, cpus, known};

pub fn random_host(seed: u64) -> Host {
    let mut random = Rng::with_seed(seed);
    let mut pick = |range| random.usize(range);
    let mut host = Host::new(pick(1..5), pick(1..5), pick(1..3), pick(1..3));
    // Offline CPUs make cores and caches of unequal sizes, as hybrid CPUs have.
    let mut layout = host.facts.layout.get().unwrap().clone();
    let gaps = pick(0..3);
    layout.cpus.retain(|it| it.cpu.0 == 0 || pick(0..8) >= gaps);
    let online = layout.online().to_vec();
    host.facts.smt.active = known(layout.threads_per_core() > Some(1));
    host.facts.layout = known(layout);
    let tenants = pick(2..20);
    for vm in 0..pick(2..24) {
        let pins = (0..pick(0..4)).map(|_| online[pick(0..online.len())].to_string());
        let pins = Vec::from_iter(pins).join(",");
        let guest = host.vm(&format!("vm{vm}"), &pins);
        guest.vcpus = [1, 1, 2, 2, 4, 16][pick(0..6)];
        host.own(&format!("t{}", pick(0..tenants)), &format!("vm{vm}"));
    }
    host
}

pub fn apply(host: &mut Host, report: &Report, is_chosen: impl Fn(&str) -> bool) {
    for step in report.placement.vms.iter().filter(|it| is_chosen(&it.name)) {
        let mut guests = host.facts.guests.iter_mut();
        let guest = guests.find(|it| it.name == step.name).unwrap();
        (guest.cpus, guest.other_cpus) = (known(cpus(&step.cpus)), known(cpus(&step.cpus)));
    }
}

fn pairs(report: &Report) -> usize {
    report.findings.iter().filter_map(|it| it.pairs).sum()
}

#[test]
fn the_matrix_agrees_with_trying_every_pair_of_cpus() {
    for seed in 0..300 {
        let host = random_host(seed);
        let (report, seats) = (host.audit(), &host.facts.layout.get().unwrap().cpus);
        let seats_of = |tenant: &String| {
            let vms = host.facts.guests.iter().zip(&report.vms);
            let own = vms.filter(|(_, vm)| vm.tenant == *tenant);
            let masks = own.map(|(it, _)| it.cpus.get().copied().unwrap_or(CpuMask::ALL));
            let cpus: CpuMask = masks.collect();
            Vec::from_iter(seats.iter().filter(|it| cpus.contains(it.cpu)))
        };
        for pair in &report.exposure.pairs {
            let [ours, theirs] = pair.tenants.each_ref().map(seats_of);
            let meet = |channel, a: &Seat, b: &Seat| match channel {
                Channel::SmtCore => a.core == b.core && a.cpu != b.cpu,
                Channel::Core => a.core == b.core,
                Channel::L2Cache => a.l2 == b.l2,
                _ => a.llc == b.llc,
            };
            let shared = Channel::OF_CPUS.into_iter().filter(|&channel| {
                ours.iter()
                    .any(|a| theirs.iter().any(|b| meet(channel, a, b)))
            });
            assert_eq!(pair.shared, Vec::from_iter(shared), "seed {seed}: {pair:?}");
            assert_eq!(pair.unknown, [], "seed {seed}");
        }
    }
}

#[test]
fn a_proposal_lowers_the_findings_and_does_what_it_promises() {
    let mut proposals = 0;
    for seed in 0..1500 {
        let mut host = random_host(seed);
        let before = host.audit();
        apply(&mut host, &before, |_| true);
        let after = host.audit();
        for (channel, change) in &before.placement.pairs {
            assert_eq!(
                after.exposure.counts[channel].shared, change.after,
                "seed {seed}"
            );
        }
        if Some(before.tenants.len()) <= before.host.cores {
            assert_eq!(
                after.exposure.counts[&Channel::Core].shared,
                0,
                "seed {seed}"
            );
        }
        if before.placement.vms.is_empty() {
            continue;
        }
        proposals += 1;
        assert!(pairs(&after) < pairs(&before), "seed {seed}");
        assert!(after.finding_count < before.finding_count, "seed {seed}");
        // Past a dozen tenants, one entry holds many pairs.
        let most = before.findings.len() - usize::from(before.tenants.len() <= 12);
        assert!(after.findings.len() <= most, "seed {seed}");
    }
    assert!(proposals > 1000, "{proposals}");
}

#[test]
fn the_pins_in_the_fix_of_one_finding_clear_that_finding() {
    let mut cleared = 0;
    for seed in 0..200 {
        let before = random_host(seed).audit();
        let findings = before.findings.iter();
        for finding in findings.filter(|it| !it.fix.contains('#')).take(3) {
            let mut host = random_host(seed);
            apply(&mut host, &before, |vm| {
                finding.fix.contains(&format!("emulatorpin {vm} "))
            });
            let mut after = host.audit().findings.into_iter();
            let is_left = after.any(|it| it.id == finding.id && it.subject == finding.subject);
            assert!(!is_left, "seed {seed}: {finding:?}");
            cleared += 1;
        }
    }
    assert!(cleared > 200, "{cleared}");
}

fn proposal(host: &Host) -> Vec<String> {
    let moves = host.audit().placement.vms.into_iter();
    moves.map(|it| format!("{} {}", it.name, it.cpus)).collect()
}

#[test]
fn tenants_get_caches_of_their_own_near_their_memory() {
    let mut host = Host::small();
    host.vm("a", "").memory_nodes = vec![0];
    host.vm("b", "");
    assert_eq!(proposal(&host), ["a 1,5", "b 3,7"]);
}

#[test]
fn isolated_cpus_and_a_tenant_that_is_apart_are_left_alone() {
    let mut host = Host::new(4, 2, 1, 2);
    host.facts.realtime.isolated = known(cpus("6-7,14-15"));
    host.vm("real-time", "6");
    host.vm("apart", "4");
    host.vm("a", "0");
    host.vm("b", "8");
    assert_eq!(proposal(&host), ["a 3,11", "b 1,9"]);
}

#[test]
fn a_tenant_that_gets_too_few_cpus_is_told() {
    let mut host = Host::small();
    host.vm("a", "").vcpus = 12;
    host.vm("b", "").vcpus = 4;
    let moves = host.audit().placement.vms;
    assert_eq!(proposal(&host), ["a 2-3,6-7", "b 0-1,4-5"]);
    assert_eq!(
        [moves[0].overcommitted, moves[1].overcommitted],
        [true, false]
    );
}
