//! The proposal leaves the daemon and the guards what they need, and undoes nothing of theirs.

use skvm_control::config::IoCores;
use skvm_control::placement::Level;
use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;

use crate::host::{Host, cpus};
use crate::placement::{apply, random_host};

fn dealt(host: &Host) -> CpuMask {
    host.audit()
        .placement
        .vms
        .iter()
        .map(|it| cpus(&it.cpus))
        .collect()
}

/// Four cores, which its tenants could fill.
fn crowded(tenants: usize, pool: Option<&str>, min: usize) -> Host {
    let mut host = Host::small();
    (0..tenants).for_each(|it| host.vm(&format!("vm{it}"), "").vcpus = 8);
    let pool = pool.map(|it| cpus(it).to_vec());
    host.policy.config.cores = Some(IoCores { pool, min, max: 4 });
    host
}

#[test]
fn the_manager_keeps_a_core_of_its_pool_unless_tenants_would_share_for_it() {
    assert_eq!(dealt(&crowded(2, None, 0)), cpus("0-2,4-6"));
    assert_eq!(dealt(&crowded(2, Some("0-1,4-5"), 0)), cpus("0,2-4,6-7"));
    assert_eq!(dealt(&crowded(4, None, 0)), cpus("0-7"));
}

#[test]
fn the_fewest_io_cores_are_always_left_free() {
    assert_eq!(dealt(&crowded(4, None, 1)), cpus("0-2,4-6"));
    assert_eq!(dealt(&crowded(2, None, 3)), cpus("0-1,4-5"));
}

#[test]
fn no_vm_is_pinned_to_a_cpu_of_the_noise_or_of_a_constraint() {
    let mut host = crowded(2, None, 0);
    host.policy.config.cores = None;
    assert_eq!(dealt(&host), cpus("0-7"));
    host.policy.config.spare_cpus = vec![Cpu(7)];
    host.policy.reserved = cpus("4");
    assert_eq!(dealt(&host), cpus("0-3,5-6"));
}

#[test]
fn no_proposal_brings_together_what_a_guard_keeps_apart() {
    let (mut would_have, mut proposals) = (0, 0);
    for seed in 0..1000 {
        let start = || {
            let mut host = random_host(seed);
            host.facts
                .guests
                .iter_mut()
                .zip(1..)
                .for_each(|(vm, pid)| vm.pid = Some(pid));
            host
        };
        let are_apart = |host: &Host| {
            let seats = &host.facts.layout.get().unwrap().cpus;
            let [a, b] = [0, 1].map(|vm| {
                let cpus = host.facts.guests[vm]
                    .cpus
                    .get()
                    .copied()
                    .unwrap_or(CpuMask::ALL);
                Vec::from_iter(
                    seats
                        .iter()
                        .filter(|it| cpus.contains(it.cpu))
                        .map(|it| it.llc),
                )
            });
            !a.iter().any(|it| b.contains(it))
        };
        let (mut guarded, mut unguarded) = (start(), start());
        if !are_apart(&guarded) {
            continue;
        }
        guarded.policy.apart = vec![([1, 2], Level::Cache)];
        let reports = [&guarded, &unguarded].map(Host::audit);
        apply(&mut guarded, &reports[0], |_| true);
        apply(&mut unguarded, &reports[1], |_| true);
        assert!(are_apart(&guarded), "seed {seed}");
        assert!(
            reports[0]
                .notes
                .iter()
                .any(|it| it.contains("keeps vm0 and vm1 apart"))
        );
        would_have += usize::from(!are_apart(&unguarded));
        proposals += usize::from(!reports[0].placement.vms.is_empty());
    }
    assert!(
        would_have > 10 && proposals > 10,
        "{would_have} {proposals}"
    );
}
