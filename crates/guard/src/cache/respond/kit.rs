//! Carries measures out, each by the means that this host has.

use std::collections::{BTreeMap, BTreeSet};

use skvm_control::client;
use skvm_control::config::{GuardMode, Probing, Response};
use skvm_control::placement::{Constraint, Level};

use super::errand::Errand;
use super::fences::{self, Fence, Fences};
use super::partitions::Partitions;
use super::unmerge::Unmerger;
use super::workshop::Workshop;
use super::{Measure, Outcome, Setup, Vms};
use crate::leases::Leases;

/// Dropping it undoes everything, what hurts most first.
pub(super) struct Kit {
    errands: BTreeMap<Measure, Errand>,
    pub(super) workshop: Workshop,
    fences: Fences,
    partitions: Partitions,
    unmerger: Unmerger,
    leases: Leases,
    setup: Setup,
}

pub(super) fn fence(measure: &Measure) -> Option<Fence> {
    match *measure {
        Measure::SeparateCaches(pair) => Some((pair, Level::Cache)),
        Measure::SeparateCores(pair) => Some((pair, Level::Core)),
        _ => None,
    }
}

impl Kit {
    pub(super) fn new(setup: &Setup) -> Self {
        let (settings, root, folder) = (&setup.settings, &setup.root, &setup.folder);
        let mut workshop = Workshop::new(settings);
        let makes_noise =
            settings.mode != GuardMode::Observe && settings.responses.contains(&Response::Noise);
        if makes_noise || settings.probe != Probing::Off {
            let _ = workshop.survey();
        }
        Self {
            errands: BTreeMap::new(),
            workshop,
            fences: Fences::new(root, folder),
            partitions: Partitions::new(root, folder),
            unmerger: Unmerger::new(root, folder),
            leases: Leases::new(setup.control.clone()),
            setup: setup.clone(),
        }
    }

    /// Takes the measure, or confirms that it holds. Its VMs must be among `vms`.
    pub(super) fn ensure(&mut self, measure: Measure, vms: &Vms) -> Outcome {
        let settled =
            |it: Result<String, String>| it.map_or_else(Outcome::Unavailable, Outcome::Active);
        match measure {
            Measure::SeparateCaches(_) | Measure::SeparateCores(_) => {
                settled(self.separate(measure, vms))
            }
            Measure::Partition(vm) => settled(self.partitions.ensure(vm, &vms[&vm].process)),
            Measure::Unmerge => settled(self.unmerger.ensure()),
            Measure::Remap(_) | Measure::Throttle(_) | Measure::Pause(_) => {
                self.errand(measure, vms)
            }
            Measure::Noise(vm) => {
                let cpus = fences::vcpus(&vms[&vm].process);
                self.on_spare_cpus(|workshop| workshop.noise(cpus.iter().map(|it| it.1).collect()))
            }
            Measure::Probe => self.on_spare_cpus(Workshop::probe),
        }
    }

    /// A daemon with this config never polls on `spare_cpus`, but one that has an older config may.
    fn on_spare_cpus(
        &mut self,
        work: impl FnOnce(&mut Workshop) -> Result<String, Outcome>,
    ) -> Outcome {
        let mut remarks = String::new();
        for &cpu in &self.setup.settings.spare_cpus {
            let Err(why) = self.leases.take(Constraint::Reserve { cpu }) else {
                continue;
            };
            let may_poll = client::status(&self.setup.control).is_ok_and(|status| {
                status.io_cores.iter().any(|it| it.cpu == cpu)
                    || status.manager.max > 0 && status.placement.candidate_cpus.contains(&cpu)
            });
            if may_poll {
                self.workshop.retain(false, false);
                return Outcome::Unavailable(format!(
                    "`skvm serve` may poll on CPU {cpu} ({why}); restart it with this config"
                ));
            }
            remarks += &format!(" (`skvm serve` says: {why})");
        }
        work(&mut self.workshop).map_or_else(|it| it, |words| Outcome::Active(words + &remarks))
    }

    fn separate(&mut self, measure: Measure, vms: &Vms) -> Result<String, String> {
        let ask = |this: &mut Self| {
            let mut constraints = this.constraints(&measure, vms).into_iter();
            constraints.try_fold(true, |all, it| Ok::<_, String>(all & this.leases.take(it)?))
        };
        let mut answer = ask(self);
        if let (Ok(false), Some(fence)) = (&answer, fence(&measure)) {
            return self.fences.ensure(fence, vms);
        }
        // Placement has one owner. A daemon that has just come takes the VMs over once we let go.
        if !self.fences.is_empty() {
            self.fences.retain(vms, |_| false);
            answer = ask(self);
        }
        match answer? {
            true => Ok("`skvm serve` keeps them apart".to_owned()),
            false => Err("`skvm serve` has just ended".to_owned()),
        }
    }

    fn errand(&mut self, measure: Measure, vms: &Vms) -> Outcome {
        let Setup {
            settings,
            means,
            folder,
            keeper,
            root,
            ..
        } = &self.setup;
        let start = || {
            let vm = vms[&measure.vms()[0]].process.clone();
            let duty = match measure {
                Measure::Remap(_) => return Errand::remap(vm, settings.remap, root),
                Measure::Pause(_) => 0.0,
                _ => f64::from(settings.throttle_percent) / 100.0,
            };
            Errand::brake(vm, duty, means.clone(), folder, keeper.clone())
        };
        let outcome = self.errands.entry(measure).or_insert_with(start).outcome();
        if let Outcome::Unavailable(_) = outcome {
            self.errands.remove(&measure);
        }
        outcome
    }

    /// What `skvm serve` is asked for it. Process ids, since a name may be several VMs'.
    fn constraints(&self, measure: &Measure, vms: &Vms) -> Vec<Constraint> {
        let pid = |vm| vms[&vm].process.pid().to_string();
        match *measure {
            Measure::Noise(_) | Measure::Probe => self
                .setup
                .settings
                .spare_cpus
                .iter()
                .map(|&cpu| Constraint::Reserve { cpu })
                .collect(),
            _ => Vec::from_iter(fence(measure).map(|(pair, level)| Constraint::Apart {
                vms: pair.map(pid),
                level,
            })),
        }
    }

    /// Undoes all that is not `wanted`, and the remains of those that have `failed`.
    pub(super) fn retain(
        &mut self,
        wanted: &BTreeSet<Measure>,
        failed: impl Fn(&Measure) -> bool,
        vms: &Vms,
    ) {
        let kept = BTreeSet::from_iter(wanted.iter().copied().filter(|it| !failed(it)));
        self.errands.retain(|it, _| wanted.contains(it));
        let has_noise = wanted.iter().any(|it| matches!(it, Measure::Noise(_)));
        self.workshop
            .retain(has_noise, wanted.contains(&Measure::Probe));
        let fences = Vec::from_iter(kept.iter().filter_map(fence));
        self.fences.retain(vms, |it| fences.contains(it));
        self.partitions
            .retain(|vm| kept.contains(&Measure::Partition(vm)));
        if !kept.contains(&Measure::Unmerge) {
            self.unmerger.release();
        }
        self.leases.retain(&Vec::from_iter(
            kept.iter().flat_map(|it| self.constraints(it, vms)),
        ));
    }
}
