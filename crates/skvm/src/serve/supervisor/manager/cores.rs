//! Starts, ends and rearranges I/O cores, through placement and the worker.

use std::time::Instant;

use skvm_control::message::Reply;
use skvm_control::order::{Order, Rearrangement};
use skvm_control::sample::Change;
use skvm_host::cpu::{self, Cpu};
use skvm_host::own_threads;
use skvm_iocm::Kind;
use skvm_iocore::lock;

use super::{Manager, Supervisor, ledger};

impl Manager {
    /// Gives up the I/O cores that placement wants back, and takes our threads where it wants them.
    pub(super) fn follow_placement(&mut self) {
        let view = self.supervisor.placement.view();
        let change = Change {
            remove: view.lost.clone(),
            ..Change::default()
        };
        if !change.remove.is_empty() {
            self.carry_out(
                Kind::RemoveCore,
                &change,
                "the CPU is offline, reserved or no longer ours",
            );
            // The policy takes only spare CPUs, but `min` holds even if the vCPUs must share.
            let placement = &self.supervisor.placement;
            let is_left_to_us = !self.is_steering || placement.view().spare.is_empty();
            if self.cores.len() < self.settings.min && is_left_to_us {
                let mut add = placement.choose_io_cores(self.settings.min);
                add.retain(|cpu| !self.cores.contains(cpu));
                if !add.is_empty() {
                    self.carry_out(
                        Kind::AddCore,
                        &Change {
                            add,
                            ..Change::default()
                        },
                        "there are fewer I/O cores than the minimum",
                    );
                }
            }
        } else if view.helper_cpus != self.helper_cpus {
            let _ = self.apply(&change);
        }
    }

    pub(super) fn carry_out(&mut self, kind: Kind, change: &Change, reason: &str) {
        let mut action = ledger::describe(change, &self.names);
        if let Err((cpu, why)) = self.apply(change) {
            action.push_str(" (failed)");
            // Placement tells of a CPU that has gone offline.
            if self.shunned.insert(cpu, Instant::now()).is_none() && cpu::is_online(cpu) {
                tracing::warn!("{why}");
            }
        }
        lock(&self.supervisor.ledger).add_decision(
            kind,
            action,
            reason.to_owned(),
            self.cores.len(),
        );
    }

    /// Makes `change`. If a core cannot start, the rest is left undone.
    pub(super) fn apply(&mut self, change: &Change) -> Result<(), (Cpu, String)> {
        let Supervisor {
            placement, link, ..
        } = &*self.supervisor;
        let mut rest = Rearrangement {
            moves: change.moves.clone(),
            remove: change.remove.clone(),
            helper_cpus: None,
        };
        let mut outcome = Ok(());
        for &cpu in &change.add {
            if let Reply::Failed(why) = link.order(&Order::AddCore(cpu), &[]) {
                (outcome, rest) = (Err((cpu, why)), Rearrangement::default());
                break;
            }
            self.shunned.remove(&cpu);
            self.cores.push(cpu);
        }
        self.cores.retain(|cpu| !rest.remove.contains(cpu));
        if !(change.add.is_empty() && change.remove.is_empty()) {
            placement.set_io_cores(&self.cores);
        }
        let view = placement.view();
        if view.helper_cpus != self.helper_cpus {
            self.helper_cpus.clone_from(&view.helper_cpus);
            rest.helper_cpus = Some(view.helper_cpus.clone());
            // If the kernel refuses, they only take a little of the I/O cores' time.
            let _ = own_threads::confine(&view.helper_cpus, &[]);
            if let Some(recorder) = &self.recorder {
                recorder.confine(&view.helper_cpus);
            }
        }
        // Without a worker the daemon ends, and says why.
        link.order(&Order::Rearrange(rest), &[]);
        placement.set_occupied(
            self.cores
                .iter()
                .chain(&self.helper_cpus)
                .copied()
                .collect(),
        );
        outcome
    }
}
