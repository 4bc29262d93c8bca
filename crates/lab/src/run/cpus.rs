//! Deals out the CPUs of the machines that a case runs on.

use std::collections::BTreeMap;

use skvm_host::cpu::Cpu;

use crate::hosts::Machine;
use crate::plan::Case;

/// The CPUs of the hosts that share one machine with `pool`. Those that ask for `cores` have them to
/// themselves, from the top; the others share the rest. An error is a reason to skip the case.
pub(super) fn deal(
    case: &Case,
    sharers: &[&Machine],
    pool: &[Cpu],
) -> Result<BTreeMap<String, Vec<Cpu>>, String> {
    let asked = sharers.iter().map(|it| case.cores.get(&it.name).copied());
    let needed =
        asked.clone().flatten().sum::<usize>() + usize::from(asked.clone().any(|it| it.is_none()));
    if needed > pool.len() {
        let machine = match sharers {
            [alone] if !alone.kind.is_here() => &alone.name,
            _ => "this machine",
        };
        return Err(format!(
            "it needs {needed} CPUs, and {machine} has {}",
            pool.len()
        ));
    }
    let (mut rest, mut dealt) = (pool.to_vec(), BTreeMap::new());
    for (host, cores) in sharers.iter().zip(asked) {
        dealt.extend(cores.map(|cores| (host.name.clone(), rest.split_off(rest.len() - cores))));
    }
    for host in sharers {
        dealt
            .entry(host.name.clone())
            .or_insert_with(|| rest.clone());
    }
    Ok(dealt)
}

/// A case's hosts, by the machine that they run on.
pub(super) fn machines(case: &Case) -> Vec<Vec<&Machine>> {
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        case.machines.iter().partition(|it| it.kind.is_here());
    let all = elsewhere.into_iter().map(|it| vec![it]).chain([here]);
    all.filter(|sharers| !sharers.is_empty()).collect()
}
