//! Keeps VMs apart by their affinities, while no `skvm serve` is there to do that.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skvm_control::placement::{Conflict, Guest, Level, Pair, Range, Situation, shared_cpus};
use skvm_host::mask::CpuMask;
use skvm_host::task::{Claim, Process, Role, Roster, has_ended};
use skvm_host::topology::Topology;

use super::Vms;
use crate::cache::detect::VmId;
use crate::undo::{Deed, Move, Undo};

pub(super) type Fence = ([VmId; 2], Level);

/// A VM whose vCPUs are ours to move.
struct Pen {
    /// What undoes `moves`. It goes before the claim.
    deed: Option<Deed>,
    moves: Vec<Move>,
    process: Arc<Process>,
    _claim: Claim,
}

pub(super) struct Fences {
    root: PathBuf,
    folder: PathBuf,
    fences: Vec<Fence>,
    pens: BTreeMap<VmId, Pen>,
}

/// Each of its vCPU threads, and where that may run.
pub(super) fn vcpus(vm: &Process) -> Vec<(u32, CpuMask)> {
    let mut roster = Roster::default();
    // A roster learns only some hundreds of threads at a time.
    let threads = (0..8).find_map(|_| roster.refresh(vm).ok().filter(|_| !roster.is_partial()));
    let threads = threads
        .or_else(|| roster.refresh(vm).ok())
        .unwrap_or_default();
    let vcpus = threads.into_iter().filter(|it| it.1 == Role::Vcpu);
    vcpus
        .filter_map(|(tid, _)| Some((tid, vm.affinity(tid).ok()?)))
        .collect()
}

impl Fences {
    pub(super) fn new(root: &Path, folder: &Path) -> Self {
        Self {
            root: root.to_owned(),
            folder: folder.to_owned(),
            fences: Vec::new(),
            pens: BTreeMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fences.is_empty() && self.pens.is_empty()
    }

    /// Puts it up, or confirms from the kernel's affinities that it stands.
    pub(super) fn ensure(&mut self, fence: Fence, vms: &Vms) -> Result<String, String> {
        let topology = Topology::read(&self.root).map_err(|error| error.to_string())?;
        let standing = || {
            let cpus: [CpuMask; 2] = fence
                .0
                .map(|vm| vcpus(&vms[&vm].process).iter().map(|it| it.1).collect());
            let words =
                [0, 1].map(|at| format!("{:?} on CPU {}", vms[&fence.0[at]].name, cpus[at]));
            shared_cpus(&topology, fence.1, cpus)
                .is_empty()
                .then(|| words.join(", "))
        };
        // A daemon that was killed leaves them apart. Its heir must find them unclaimed.
        if (self.fences.contains(&fence) || self.pens.is_empty())
            && let Some(words) = standing()
        {
            return Ok(words);
        }
        if self.fences.contains(&fence) {
            // Somebody has moved a thread. What they chose is now part of the plan.
            self.fences.retain(|it| *it != fence);
            fence.0.iter().for_each(|vm| drop(self.pens.remove(vm)));
        }
        self.fences.push(fence);
        let outcome = self.arrange(&topology, vms, true);
        let outcome = outcome
            .and_then(|()| standing().ok_or("a cpuset overrules their affinities".to_owned()));
        if outcome.is_err() {
            self.fences.pop();
            let _ = self.arrange(&topology, vms, false);
        }
        outcome
    }

    /// Takes down all but those that are `wanted`.
    pub(super) fn retain(&mut self, vms: &Vms, wanted: impl Fn(&Fence) -> bool) {
        let count = self.fences.len();
        self.fences
            .retain(|it| wanted(it) && it.0.iter().all(|vm| vms.contains_key(vm)));
        if self.fences.len() != count {
            let topology = Topology::read(&self.root);
            if !topology.is_ok_and(|it| self.arrange(&it, vms, false).is_ok()) {
                // The next review puts up again what can stand.
                self.pens.clear();
            }
        }
    }

    /// Plans as the daemon would, and moves only the VMs for which that changes something.
    fn arrange(&mut self, topology: &Topology, vms: &Vms, needs_last: bool) -> Result<(), String> {
        self.fences
            .retain(|it| it.0.iter().all(|vm| vms.contains_key(vm)));
        let ids = BTreeSet::from_iter(self.fences.iter().flat_map(|it| it.0));
        self.pens.retain(|id, _| ids.contains(id));
        for id in ids {
            if let std::collections::btree_map::Entry::Vacant(entry) = self.pens.entry(id) {
                entry.insert(
                    Pen::open(&vms[&id].process)
                        .ok_or(format!("another skvm places {:?}", vms[&id].name))?,
                );
            }
        }
        let online = CpuMask::from(&topology.online()[..]);
        let position = |vm| self.pens.range(..vm).count();
        let situation = Situation {
            topology: topology.clone(),
            pool: online,
            usable: online,
            io_cores: CpuMask::NONE,
            min_io_cores: 0,
            vhost_cores: CpuMask::NONE,
            vhost_wanted: 0,
            reserved: CpuMask::NONE,
            guests: self.pens.values().map(|it| it.guest(online)).collect(),
            apart: self
                .fences
                .iter()
                .map(|&(pair, level)| Pair {
                    guests: pair.map(position),
                    level,
                })
                .collect(),
        };
        let plan = situation.plan();
        if let Some((Some(conflict), (_, level))) = plan
            .conflicts
            .last()
            .zip(self.fences.last())
            .filter(|_| needs_last)
        {
            return Err(match conflict {
                Conflict::Pinned(cpu) => format!("both are pinned to the {level} of CPU {cpu}"),
                Conflict::NoRoom(_) => format!("the host has no {level} for each of them"),
            });
        }
        for ((pen, guest), cpus) in self
            .pens
            .values_mut()
            .zip(&situation.guests)
            .zip(&plan.cpus)
        {
            let given = |former: CpuMask| {
                let at = guest
                    .ranges
                    .iter()
                    .position(|it| it.cpus == former & online);
                at.map(|at| cpus[at])
                    .filter(|&it| it != former & online)
                    .unwrap_or(former)
            };
            pen.confine(given, &self.folder).map_err(|error| {
                format!(
                    "cannot move process {}: {error}; that needs CAP_SYS_NICE",
                    pen.process.pid()
                )
            })?;
        }
        Ok(())
    }
}

impl Pen {
    fn open(process: &Arc<Process>) -> Option<Self> {
        let claim = process.claim()?;
        let unmoved = |(tid, cpus)| Move {
            tid,
            former: cpus,
            given: cpus,
        };
        Some(Self {
            deed: None,
            moves: vcpus(process).into_iter().map(unmoved).collect(),
            process: process.clone(),
            _claim: claim,
        })
    }

    fn guest(&self, online: CpuMask) -> Guest {
        let ranges = self.moves.iter().map(|it| Range {
            role: Role::Vcpu,
            cpus: it.former & online,
        });
        let ranges = BTreeSet::from_iter(ranges.filter(|it| !it.cpus.is_empty()));
        Guest {
            ranges: ranges.into_iter().collect(),
            vcpus: self.moves.len(),
            devices: 0,
            memory_node: self.process.memory_node(),
        }
    }

    fn confine(&mut self, given: impl Fn(CpuMask) -> CpuMask, folder: &Path) -> io::Result<()> {
        if self.moves.iter().all(|it| it.given == given(it.former)) {
            return Ok(());
        }
        self.deed = None;
        self.moves
            .iter_mut()
            .for_each(|it| it.given = given(it.former));
        let moves = Vec::from_iter(
            self.moves
                .iter()
                .filter(|it| it.given != it.former)
                .copied(),
        );
        let name = format!("affinity-{}", self.process.pid());
        let outcome = Deed::new(
            folder,
            &name,
            &self.process,
            Undo::Affinities(moves.clone()),
        )
        .and_then(|deed| {
            self.deed = Some(deed);
            let errors = moves
                .iter()
                .filter_map(|it| self.process.set_affinity(it.tid, it.given).err());
            errors
                .into_iter()
                .find(|it| !has_ended(it))
                .map_or(Ok(()), Err)
        });
        if outcome.is_err() {
            self.deed = None;
            self.moves.iter_mut().for_each(|it| it.given = it.former);
        }
        outcome
    }
}
