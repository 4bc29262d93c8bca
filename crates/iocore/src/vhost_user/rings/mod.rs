//! What a front end wants of a device's rings.
//!
//! Requests only change what is *wanted* of a ring; [`Rings::reconcile`] then starts each that
//! should run and can. So the order of a front end's requests does not matter.

mod running;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use skvm_vring::{GuestMemory, QueueSpec, feature_word};
use vhost::vhost_user::message::VhostUserVirtioFeatures;
use virtio_bindings::virtio_config::{
    VIRTIO_F_ANY_LAYOUT, VIRTIO_F_RING_PACKED, VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};

use super::Error;
use super::journals::Journals;
use crate::call::Call;
use crate::device::{Device, Fault};
use crate::endpoint::Endpoint;
use crate::lane::Lane;
use crate::ring::Ring;

const PROTOCOL_FEATURES: u64 = VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits();
pub(super) const LOG_ALL: u64 = VhostUserVirtioFeatures::LOG_ALL.bits();
/// The seat's key of the device's first background lane; those of any others count down.
/// A ring's lane has the ring's index.
const BACKGROUND: u32 = u32::MAX;

/// The seat's key of a virtqueue's lane.
fn key(index: usize) -> u32 {
    u32::try_from(index).expect("vhost-user has 256 virtqueues")
}

/// What the front end has said about one ring.
pub(super) struct Setup {
    pub(super) spec: QueueSpec,
    /// Where it resumes. Out of date while it runs.
    pub(super) position: Option<u32>,
    /// A ring is started by its kick, and stopped when its position is asked for.
    pub(super) kick: Option<Arc<OwnedFd>>,
    pub(super) enabled: bool,
    running: bool,
    /// Until it has, its last device may have been one that died.
    has_run: bool,
    pub(super) call: Arc<Call>,
    pub(super) error: Call,
}

/// Which rings are kept from running while the connection passes between processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    None,
    /// All but those that other lanes fill.
    Senders,
    All,
}

pub(super) struct Rings<'a> {
    endpoint: &'a Endpoint,
    device: Box<dyn Device>,
    /// As many as the front end has named.
    setups: Vec<Setup>,
    features: u64,
    memory: Arc<GuestMemory>,
    /// Writes must be logged, and the log has yet to come.
    lacks_log: bool,
    hold: Hold,
    pub(super) journals: Journals,
}

impl<'a> Rings<'a> {
    pub(super) fn new(endpoint: &'a Endpoint, device: Box<dyn Device>, journals: Journals) -> Self {
        Self {
            endpoint,
            device,
            setups: Vec::new(),
            features: 0,
            memory: Arc::default(),
            lacks_log: false,
            hold: Hold::None,
            journals,
        }
    }

    pub(super) fn device(&self) -> &dyn Device {
        &*self.device
    }

    pub(super) fn device_mut(&mut self) -> &mut dyn Device {
        &mut *self.device
    }

    pub(super) fn setups(&self) -> &[Setup] {
        &self.setups
    }

    pub(super) fn start_background(&mut self) -> Result<(), Fault> {
        let lanes = self.device.background();
        self.add_background(lanes)
    }

    pub(super) fn add_background(&self, lanes: Vec<Box<dyn Lane>>) -> Result<(), Fault> {
        let mut keyed = (0..=BACKGROUND).rev().zip(lanes);
        Ok(keyed.try_for_each(|(key, lane)| self.endpoint.seat().add(key, lane))?)
    }

    pub(super) fn stop_background(&self) -> Vec<Box<dyn Lane>> {
        let keys = (0..=BACKGROUND).rev();
        keys.map_while(|key| self.endpoint.seat().remove(key))
            .collect()
    }

    pub(super) fn set_hold(&mut self, hold: Hold) {
        self.hold = hold;
        self.halt_unwanted();
        self.reconcile();
    }

    pub(super) fn offered_features(&self) -> u64 {
        let rings = feature_word(&[
            VIRTIO_F_VERSION_1,
            VIRTIO_F_ANY_LAYOUT,
            VIRTIO_F_RING_PACKED,
            VIRTIO_RING_F_INDIRECT_DESC,
            VIRTIO_RING_F_EVENT_IDX,
        ]);
        self.device.features() | rings | PROTOCOL_FEATURES | LOG_ALL
    }

    /// Front ends also pass on features that they implement themselves; those are ignored.
    pub(super) fn set_features(&mut self, features: u64) {
        let features = features & self.offered_features() & !LOG_ALL;
        // QEMU repeats them for each queue pair, while the earlier pairs run.
        if features != self.features {
            self.halt_all();
            self.features = features;
        }
    }

    fn find(&mut self, index: u32) -> Result<usize, Error> {
        let count = self.device.virtqueues();
        if index as usize >= count {
            return Err(Error::Index { index, count });
        }
        let call = || Call::new(self.endpoint.seat().vitals().clone());
        while self.setups.len() <= index as usize {
            self.setups.push(Setup {
                spec: QueueSpec::default(),
                position: None,
                kick: None,
                enabled: false,
                running: false,
                has_run: false,
                call: Arc::new(call()),
                error: call(),
            });
        }
        Ok(index as usize)
    }

    /// Changes what a ring needs to be restarted for.
    pub(super) fn configure(
        &mut self,
        index: u32,
        change: impl FnOnce(&mut Setup),
    ) -> Result<(), Error> {
        let index = self.find(index)?;
        self.halt(index);
        change(&mut self.setups[index]);
        Ok(())
    }

    /// QEMU repeats the addresses when a migration begins and ends, and the ring then runs on.
    pub(super) fn set_addresses(&mut self, index: u32, new: [u64; 3]) -> Result<(), Error> {
        let at = self.find(index)?;
        let old = self.setups[at].spec;
        if new == [old.descriptors, old.driver, old.device] {
            return Ok(());
        }
        self.configure(index, |Setup { spec, .. }| {
            [spec.descriptors, spec.driver, spec.device] = new;
        })
    }

    pub(super) fn enable(&mut self, index: u32, enabled: bool) -> Result<(), Error> {
        let index = self.find(index)?;
        self.setups[index].enabled = enabled;
        if !self.is_wanted(index) {
            self.halt(index);
        }
        Ok(())
    }

    pub(super) fn set_call(&mut self, index: u32, call: Option<OwnedFd>) -> Result<(), Error> {
        let index = self.find(index)?;
        let setup = &self.setups[index];
        setup.call.set(call);
        if setup.running {
            // The last interrupt may have gone to the eventfd that the front end has given up.
            setup.call.signal();
        }
        Ok(())
    }

    pub(super) fn set_error(&mut self, index: u32, error: Option<OwnedFd>) -> Result<(), Error> {
        let index = self.find(index)?;
        self.setups[index].error.set(error);
        Ok(())
    }

    /// Stops a ring once its requests have ended, and says where it would resume.
    /// When the last one stops, the device counts as reset.
    pub(super) fn stop(&mut self, index: u32) -> Result<u32, Error> {
        let at = self.find(index)?;
        // It may have waited since a crash, and must not migrate without its requests.
        if self.setups[at].kick.is_some()
            && !self.setups[at].has_run
            && let Ok(mut queue) = self.open(at)
        {
            let setup = &mut self.setups[at];
            (setup.position, setup.has_run) = (Some(queue.position()), true);
        }
        self.configure(index, |setup| setup.kick = None)?;
        if self.setups.iter().all(|setup| setup.kick.is_none()) {
            self.mend();
        }
        Ok(self.position(index as usize))
    }

    pub(super) fn reset(&mut self) {
        self.halt_all();
        for setup in &mut self.setups {
            (setup.kick, setup.position, setup.enabled) = (None, None, false);
        }
        self.mend();
    }

    fn mend(&mut self) {
        let vitals = self.endpoint.seat().vitals();
        if vitals.is_broken() {
            vitals.mend();
            self.endpoint.recover();
        }
    }

    /// Gives each running ring the new memory, without waiting for its requests. A ring that is
    /// no longer in memory halts until it is again.
    pub(super) fn set_memory(&mut self, memory: Arc<GuestMemory>, lacks_log: bool) {
        (self.memory, self.lacks_log) = (memory, lacks_log);
        self.halt_unwanted();
        for index in 0..self.setups.len() {
            if !self.setups[index].running {
                continue;
            }
            let memory = self.memory.clone();
            let remap = move |ring: &mut Ring| ring.queue.set_memory(memory.clone()).is_ok();
            let mut remapped = false;
            self.device.visit(index, &mut |ring| remapped = remap(ring));
            let seat = self.endpoint.seat();
            if !seat
                .visit(key(index), move |lane| lane.ring().is_some_and(remap))
                .unwrap_or(remapped)
            {
                self.halt(index);
            }
        }
    }

    /// Stops serving the device, because the guest broke the ring `index`.
    pub(super) fn report_fault(&mut self, index: usize, why: &Fault) {
        let vitals = self.endpoint.seat().vitals();
        vitals.counters.faults.add(1);
        // A reset may have overtaken the report.
        if vitals.is_broken() {
            self.endpoint.fail(format_args!(
                "the guest broke virtqueue {index}: {why}; the device works again once the guest resets it"
            ));
            self.setups[index].error.write();
            self.halt_all();
        }
    }
}

impl Drop for Rings<'_> {
    fn drop(&mut self) {
        self.halt_all();
        self.stop_background();
    }
}
