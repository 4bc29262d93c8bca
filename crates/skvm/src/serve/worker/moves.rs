//! Carries out the manager's changes, without waiting for a slow disk to drain.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use skvm_control::order::Rearrangement;
use skvm_host::cpu::Cpu;
use skvm_host::own_threads;
use skvm_iocore::lock;

use super::Worker;
use super::lineup::Occupant;

/// How long the manager is kept waiting. A slower move goes on, and shows in later samples.
const PATIENCE: Duration = Duration::from_millis(100);

/// How often a lane tries to leave a removed core, while there is no thread to be had.
const RETRY: Duration = Duration::from_secs(1);

/// For each device that is being moved, by position, the moves that are still to come.
#[derive(Default)]
pub(super) struct Moves(Mutex<BTreeMap<u32, Option<LaneMoves>>>);

type LaneMoves = BTreeMap<u32, Option<Cpu>>;

impl Worker {
    /// Keeps every thread but the I/O cores on `cpus`.
    pub(super) fn confine(&self, cpus: &[Cpu]) {
        self.engine.confine_helpers(cpus);
        // The supervisor does the same to itself, and reports a failure.
        let _ = own_threads::confine(cpus, &self.engine.core_threads());
    }

    pub(super) fn rearrange(self: &Arc<Self>, change: &Rearrangement) {
        change
            .remove
            .iter()
            .for_each(|&cpu| self.engine.remove_core(cpu));
        if let Some(cpus) = &change.helper_cpus {
            self.confine(cpus);
        }
        let mut by_device = BTreeMap::<u32, LaneMoves>::new();
        for &(queue, to) in &change.moves {
            by_device
                .entry(queue.device)
                .or_default()
                .insert(queue.index, to);
        }
        if !change.remove.is_empty() {
            for seat in self.lineup().seats() {
                if seat.may_be_stranded() {
                    by_device.entry(seat.position()).or_default();
                }
            }
        }
        self.move_devices(by_device, PATIENCE);
    }

    /// Rearranges each of these devices, and waits for that for up to `patience`.
    pub(super) fn move_devices(
        self: &Arc<Self>,
        by_device: BTreeMap<u32, LaneMoves>,
        patience: Duration,
    ) {
        // Nothing is sent: the wait ends when the last mover drops its end.
        let (moving, all_moved) = mpsc::channel::<()>();
        for (device, moves) in by_device {
            let mut pending = lock(&self.moves.0);
            let has_mover = pending.contains_key(&device);
            pending
                .entry(device)
                .or_default()
                .get_or_insert_default()
                .extend(moves);
            drop(pending);
            if !has_mover {
                let (worker, moving) = (self.clone(), moving.clone());
                let mover = move || {
                    worker.move_device(device);
                    drop(moving);
                };
                if thread::Builder::new()
                    .name("move".into())
                    .spawn(mover)
                    .is_err()
                {
                    self.move_device(device);
                }
            }
        }
        drop(moving);
        let _ = all_moved.recv_timeout(patience);
    }

    /// Moves `device` until no more is asked of it.
    fn move_device(&self, device: u32) {
        loop {
            let mut pending = lock(&self.moves.0);
            let Some(moves) = pending.get_mut(&device).and_then(Option::take) else {
                pending.remove(&device);
                return;
            };
            drop(pending);
            let occupant = self.lineup().occupant(device);
            if let Some(seat) = occupant.as_ref().map(Occupant::seat) {
                // The manager sees a lane that has stayed, but not one on a core that it has removed.
                let mut outcome = seat.rearrange(&moves);
                if let Err(error) = &outcome {
                    tracing::warn!("{}: cannot move to another thread: {error}", seat.name());
                }
                while outcome.is_err() {
                    thread::sleep(RETRY);
                    outcome = seat.rearrange(&LaneMoves::new());
                }
            }
        }
    }
}
