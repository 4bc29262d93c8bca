//! Divides cores or caches between two VMs that must share none.

use std::collections::BTreeMap;

use skvm_host::cpu::Cpu;
use skvm_host::mask::CpuMask;
use skvm_host::topology::Topology;

use super::Level;
use super::plan::Tenant;

/// Two VMs to keep apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    /// Their positions among the guests.
    pub guests: [usize; 2],
    /// What they must not share.
    pub level: Level,
}

/// Why two VMs cannot be kept apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// Both have a vCPU pinned to the core or cache of this CPU.
    Pinned(Cpu),
    /// A vCPU of the guest at this position would be left without a CPU.
    NoRoom(usize),
}

/// The CPUs of each core, or of each cache, from the bottom up; and their NUMA node.
fn units(topology: &Topology, level: Level) -> impl Iterator<Item = (CpuMask, u32)> {
    let mut units = BTreeMap::new();
    for at in topology.locations() {
        let name = match level {
            Level::Core => at.core,
            Level::Cache => at.cache,
        };
        let (cpus, _) = units.entry(name).or_insert((CpuMask::NONE, at.node));
        *cpus = *cpus | CpuMask::of(at.cpu);
    }
    units.into_values()
}

/// The CPUs of every core, or cache, that both sets have a CPU of.
pub fn shared_cpus(topology: &Topology, level: Level, sets: [CpuMask; 2]) -> CpuMask {
    let units = units(topology, level).map(|(cpus, _)| cpus);
    units
        .filter(|unit| sets.iter().all(|set| set.meets(*unit)))
        .collect()
}

/// Narrows the shares of the pair's tenants, or leaves them as they are and says why.
///
/// The I/O cores play no part, so that the two do not trade places each time one comes or goes.
/// Dealing from the bottom up in turns has both lose alike to I/O cores, which come from the top.
pub(super) fn separate(
    topology: &Topology,
    tenants: &mut [Tenant<'_>],
    pair: &Pair,
) -> Option<Conflict> {
    let both = pair.guests.map(|guest| &tenants[guest]);
    let pinned: [CpuMask; 2] = both.map(|tenant| tenant.vcpus(true).collect());
    let floating = both.map(|tenant| tenant.vcpus(false).collect::<CpuMask>() & tenant.share);
    let mut shares = both.map(|tenant| tenant.share);
    if let Some(cpu) = (shared_cpus(topology, pair.level, pinned) & pinned[0])
        .iter()
        .next()
    {
        return Some(Conflict::Pinned(cpu));
    }

    let mut held = [0; 2];
    let mut give = |side: usize, unit: CpuMask, held: &mut [usize; 2]| {
        held[side] += (unit & floating[side]).len();
        shares[1 - side] = shares[1 - side] - unit;
    };
    let mut contested = Vec::new();
    for (unit, node) in units(topology, pair.level) {
        match [pinned, floating].map(|sets| sets.map(|set| set.meets(unit))) {
            [[true, _], _] | [[false, false], [true, false]] => give(0, unit, &mut held),
            [[_, true], _] | [_, [false, true]] => give(1, unit, &mut held),
            [_, [true, true]] => contested.push((unit, node)),
            [_, [false, false]] => {}
        }
    }
    // A process can make any number of threads look like vCPUs. With this cap, the other VM still
    // gets about a CPU for each of its vCPUs, or half of them.
    let half = (floating[0] | floating[1]).len().div_ceil(2);
    let weights = both.map(|tenant| tenant.guest.vcpus.min(half).max(1));
    for (unit, node) in contested {
        let claim = |side: usize| {
            let is_away = both[side].node.is_some_and(|home| home != node);
            // Fewer CPUs for each vCPU, with both fractions on one denominator.
            let plenty = held[side] * weights[1 - side];
            (held[side] > 0, is_away, plenty)
        };
        give(usize::from(claim(1) < claim(0)), unit, &mut held);
    }

    let is_starved = |&side: &usize| {
        both[side]
            .vcpus(false)
            .any(|cpus| !cpus.meets(shares[side]))
    };
    if let Some(side) = (0..2).find(is_starved) {
        return Some(Conflict::NoRoom(pair.guests[side]));
    }
    for (guest, share) in pair.guests.into_iter().zip(shares) {
        tenants[guest].share = share;
    }
    None
}
