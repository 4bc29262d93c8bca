//! A placement of vCPUs that keeps tenants further apart than they are.
//!
//! Several are drawn up. Each is judged by the code that makes the exposure matrix, and one is
//! proposed only if it has fewer findings, under no more rules, and undoes nothing of the other parts'.

mod deal;

use std::cmp::Reverse;

use skvm_host::mask::CpuMask;

use self::deal::Claim;
use crate::Channel;
use crate::exposure::{Exposure, Footprint, Machine, Relation};
use crate::scene::{Member, Scene};

pub(crate) struct Proposal {
    /// By VM: its new CPUs, unless it stays.
    pub moves: Vec<Option<CpuMask>>,
    /// Why nobody moves, if so.
    pub why_not: Option<&'static str>,
    /// By channel of CPUs: the tenants that would still share it.
    pub after: [Relation; 4],
}

impl Proposal {
    pub fn new(scene: &Scene<'_>, exposure: &Exposure<'_>) -> Self {
        let mut stay = Self::judge(scene, exposure, vec![None; scene.vms.len()]);
        let before = stay.cost(exposure);
        let seats = &exposure.machine.seats;
        let why_not = if before.pairs() == 0 {
            "No two tenants share a core or a cache."
        } else if scene.facts.layout.get().is_none() || seats.iter().any(|it| it.core.is_none()) {
            "The inputs do not say which CPUs share a core. Audit the host itself, or its snapshot."
        } else {
            // Who is alone in a cache or on its cores need not move, unless that helps the others.
            let mut stayers = [Some(Channel::LastLevelCache), Some(Channel::Core), None]
                .map(|channel| stayers(scene, exposure, channel))
                .to_vec();
            stayers.dedup();
            // The manager gets a core to try, unless that costs any separation.
            let cores = scene.policy.config.cores.as_ref();
            let mut rooms = cores.map_or(vec![0], |it| vec![it.min.max(it.max.min(1)), it.min]);
            rooms.dedup();
            let drafts = rooms.iter().flat_map(|&room| {
                let drafts = stayers
                    .iter()
                    .map(move |stays| draft(scene, exposure, stays, room));
                drafts.map(move |moves| (Self::judge(scene, exposure, moves), room))
            });
            let (allowed, barred): (Vec<_>, Vec<_>) = drafts
                .filter(|it| it.0.cost(exposure).improves_on(before))
                .partition(|it| it.0.keeps_separations(scene, exposure));
            let best = allowed.into_iter().min_by_key(|(it, room)| {
                (
                    it.cost(exposure),
                    Reverse(*room),
                    it.moves.iter().flatten().count(),
                )
            });
            match best {
                Some((best, _)) => return best,
                None if barred.is_empty() => {
                    "No placement was found that separates the tenants further."
                }
                None => {
                    "Each better placement that was found would bring VMs together that a guard or a constraint keeps apart."
                }
            }
        };
        stay.why_not = Some(why_not);
        stay
    }

    fn judge(scene: &Scene<'_>, exposure: &Exposure<'_>, moves: Vec<Option<CpuMask>>) -> Self {
        let footprints = moves.iter().zip(&exposure.footprints);
        let footprints =
            Vec::from_iter(footprints.map(|(to, &at)| to.map_or(at, Footprint::pinned)));
        let relate = |channel| exposure.machine.relate(scene, channel, &footprints);
        Self {
            after: Channel::OF_CPUS.map(|channel| relate(channel).of_tenants(scene)),
            moves,
            why_not: None,
        }
    }

    fn keeps_separations(&self, scene: &Scene<'_>, exposure: &Exposure<'_>) -> bool {
        scene.separated().into_iter().all(|(vms, channel)| {
            let [a, b] = vms.map(|vm| self.moves[vm].unwrap_or(exposure.footprints[vm].cpus));
            vms.iter().all(|&vm| self.moves[vm].is_none())
                || !exposure.machine.halo(channel, a).possible.meets(b)
        })
    }

    /// How many pairs of tenants would share `channel`, or might.
    pub fn pairs(&self, channel: Channel) -> usize {
        let (sure, unknown) = self.after[channel as usize].count();
        sure + unknown
    }

    fn cost(&self, exposure: &Exposure<'_>) -> Cost {
        let [smt, core, l2, llc] = Channel::OF_CPUS.map(|channel| self.pairs(channel));
        let l2 = if exposure.machine.has_l2_clusters {
            l2
        } else {
            0
        };
        Cost([smt, core - smt, l2, llc])
    }
}

/// The pairs of tenants that each rule about CPUs reports, the gravest rule first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost([usize; 4]);

impl Cost {
    fn pairs(self) -> usize {
        self.0.iter().sum()
    }

    fn improves_on(self, old: Self) -> bool {
        let rules = |cost: Self| cost.0.iter().filter(|&&pairs| pairs > 0).count();
        self < old && self.pairs() < old.pairs() && rules(self) <= rules(old)
    }
}

/// CPUs that are set aside for a purpose, and are given to nobody.
fn reserved(scene: &Scene<'_>) -> CpuMask {
    let isolated = scene.facts.realtime.isolated.get().copied();
    isolated.unwrap_or_default() | CpuMask::from(&scene.policy.config.realtime_cpus[..])
}

/// By VM, whether it stays: for being on reserved CPUs, or for sharing `alone_in` with nobody.
fn stayers(scene: &Scene<'_>, exposure: &Exposure<'_>, alone_in: Option<Channel>) -> Vec<bool> {
    let reserved = reserved(scene);
    // Those are alone only for as long as a threat lasts.
    let separated = Vec::from_iter(scene.separated().into_iter().flat_map(|it| it.0));
    let stays = |(at, (vm, footprint)): (usize, (&Member<'_>, &Footprint))| {
        let is_alone = |channel| {
            !separated.contains(&at) && exposure.tenants(channel).partners(vm.tenant).is_clear()
        };
        footprint.is_known && (reserved.covers(footprint.cpus) || alone_in.is_some_and(is_alone))
    };
    scene
        .vms
        .iter()
        .zip(&exposure.footprints)
        .enumerate()
        .map(stays)
        .collect()
}

/// Whole cores with `room` CPUs for I/O cores, from the top of the pool as the daemon takes them.
fn io_cores(scene: &Scene<'_>, machine: &Machine, closed: CpuMask, room: usize) -> CpuMask {
    let pool = scene
        .policy
        .config
        .cores
        .as_ref()
        .and_then(|it| it.pool.as_deref());
    let open = (pool.map_or(CpuMask::ALL, CpuMask::from) & machine.online) - closed;
    let mut cores = CpuMask::NONE;
    for cpu in open.to_vec().into_iter().rev() {
        if (cores & open).len() < room {
            cores = cores | machine.halo(Channel::Core, CpuMask::of(cpu)).sure;
        }
    }
    cores
}

/// It leaves `room` CPUs of the pool to the daemon.
fn draft(
    scene: &Scene<'_>,
    exposure: &Exposure<'_>,
    stays: &[bool],
    room: usize,
) -> Vec<Option<CpuMask>> {
    let machine = &exposure.machine;
    let held = (exposure.footprints.iter().zip(stays)).filter(|(_, stays)| **stays);
    let held = held.map(|(it, _)| it.cpus).collect::<CpuMask>();
    let closed = machine.halo(Channel::Core, held | reserved(scene)).sure;
    // Noise for a core's own cache must run beside its victim, so the siblings of these are dealt.
    let closed =
        closed | scene.policy.reserved | CpuMask::from(&scene.policy.config.spare_cpus[..]);
    let cores = deal::cores(
        &machine.seats,
        closed | io_cores(scene, machine, closed, room),
        machine.halo(Channel::LastLevelCache, held).sure,
    );

    let vcpus = |vm: usize| scene.vms[vm].guest.vcpus.max(1) as usize;
    let movers = scene.tenants.iter().map(|tenant| {
        let vms = tenant.vms.iter().copied();
        Vec::from_iter(vms.filter(|&vm| !stays[vm]))
    });
    let movers = Vec::from_iter(movers.filter(|vms| !vms.is_empty()));
    let claim = |vms: &Vec<usize>| Claim {
        cpus: vms.iter().map(|&vm| vcpus(vm)).sum(),
        node: vms.iter().find_map(|&vm| home(scene, exposure, vm)),
    };
    let hands = deal::deal(&cores, &Vec::from_iter(movers.iter().map(claim)));

    let mut moves = vec![None; scene.vms.len()];
    for (vms, hand) in movers
        .iter()
        .zip(hands)
        .filter(|(_, hand)| !hand.is_empty())
    {
        let all: CpuMask = hand.iter().copied().collect();
        // With room for it, each VM of a tenant gets CPUs of its own.
        let has_room = vms.len() > 1 && claim(vms).cpus <= all.len();
        let mut left = hand.iter().flat_map(|core| core.iter());
        for &vm in vms {
            let cpus = match has_room {
                true => left.by_ref().take(vcpus(vm)).collect(),
                false => all,
            };
            moves[vm] = Some(cpus).filter(|&it| Footprint::pinned(it) != exposure.footprints[vm]);
        }
    }
    moves
}

/// The NUMA node of the VM's memory, or else of a device that it drives.
fn home(scene: &Scene<'_>, exposure: &Exposure<'_>, vm: usize) -> Option<u32> {
    let of_device = || exposure.devices[vm].iter().find_map(|it| it.function?.node);
    let bound = scene.vms[vm].guest.memory_nodes.first();
    bound.copied().or_else(of_device)
}
