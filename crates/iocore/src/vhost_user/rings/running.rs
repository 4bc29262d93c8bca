//! Starts the rings that should run, and stops them.

use skvm_vring::{Layout, Queue, QueueSpec, RingError, recover};

use super::{Hold, PROTOCOL_FEATURES, Rings, key};
use crate::device::Fault;
use crate::ring::Ring;

const SHARE_MEMORY: &str = "give QEMU `-object memory-backend-memfd,id=mem,size=SIZE,share=on \
    -machine memory-backend=mem`, or libvirt `<memoryBacking><source type='memfd'/>\
    <access mode='shared'/></memoryBacking>`; `skvm args` prints both";

impl Rings<'_> {
    pub(super) fn position(&self, index: usize) -> u32 {
        self.setups[index]
            .position
            .unwrap_or(Layout::of(self.features).start())
    }

    pub(super) fn is_wanted(&self, index: usize) -> bool {
        let setup = &self.setups[index];
        // Without protocol features there is no request to enable a ring.
        let enabled = setup.enabled || self.features & PROTOCOL_FEATURES == 0;
        let is_held = match self.hold {
            Hold::None => false,
            Hold::Senders => !self.device.receives(index),
            Hold::All => true,
        };
        let is_halted = self.lacks_log || self.endpoint.seat().vitals().is_halted();
        setup.kick.is_some() && enabled && !is_held && !is_halted
    }

    pub(in crate::vhost_user) fn any_runs(&self) -> bool {
        self.setups.iter().any(|setup| setup.running)
    }

    fn is_waiting(&self, index: usize) -> bool {
        self.is_wanted(index) && !self.setups[index].running
    }

    /// Whether a ring should run, and does not.
    pub(in crate::vhost_user) fn are_waiting(&self) -> bool {
        (0..self.setups.len()).any(|index| self.is_waiting(index))
    }

    /// Starts each ring that should run. Where one cannot, the device shows why.
    pub(in crate::vhost_user) fn reconcile(&mut self) {
        let (mut started, mut failure) = (false, None);
        for index in 0..self.setups.len() {
            if self.is_waiting(index) {
                match self.launch(index) {
                    Ok(()) => started = true,
                    Err(why) => failure = failure.or(Some(why)),
                }
            }
        }
        match failure {
            Some(why) => self.endpoint.fail(why),
            None if started => self.endpoint.recover(),
            None => {}
        }
    }

    /// The ring as it stands, with what a device that died has left of it put right.
    pub(super) fn open(&self, index: usize) -> Result<Queue, Fault> {
        let setup = &self.setups[index];
        let spec = QueueSpec {
            features: self.features,
            ..setup.spec
        };
        let explain = |error| match error {
            RingError::Unmapped(_) => {
                format!("the guest's memory is not shared ({error}); {SHARE_MEMORY}")
            }
            _ => format!("virtqueue {index} cannot start: {error}"),
        };
        let journal = self
            .journals
            .open(index, &spec, self.device.holds_requests())?;
        let mut position = self.position(index);
        if !setup.has_run {
            let journal = journal.as_ref().map(|(journal, keeper)| (journal, *keeper));
            position = recover(&self.memory, &spec, position, journal).map_err(explain)?;
        }
        let mut queue = Queue::new(self.memory.clone(), spec, position).map_err(explain)?;
        if let Some((journal, _)) = journal {
            queue.keep(journal);
        }
        if !setup.has_run && position != Layout::of(self.features).start() {
            // Its last device may have died between a batch and its interrupt.
            setup.call.write();
        }
        Ok(queue)
    }

    fn launch(&mut self, index: usize) -> Result<(), Fault> {
        let setup = &self.setups[index];
        let ring = Ring {
            queue: self.open(index)?,
            index,
            kick: setup.kick.clone().ok_or("the ring has no kick")?,
            call: setup.call.clone(),
            vitals: self.endpoint.seat().vitals().clone(),
        };
        if let Some(lane) = self.device.start(ring)?
            && let Err(error) = self.endpoint.seat().add(key(index), lane)
        {
            self.device.stop(index);
            return Err(format!("no thread can serve virtqueue {index}: {error}").into());
        }
        self.setups[index].has_run = true;
        self.set_running(index, true);
        Ok(())
    }

    /// Takes a ring from whoever serves it, and notes its position.
    pub(super) fn halt(&mut self, index: usize) {
        if !self.setups[index].running {
            return;
        }
        let note = |ring: &mut Ring| {
            // Whoever serves it next, QEMU included, expects to be kicked.
            let _ = ring.queue.enable_kicks();
            ring.queue.position()
        };
        let polled = self
            .endpoint
            .seat()
            .remove(key(index))
            .and_then(|mut lane| lane.ring().map(note));
        let kept = self.device.stop(index).as_mut().map(note);
        self.setups[index].position = polled.or(kept);
        self.set_running(index, false);
    }

    pub(super) fn halt_unwanted(&mut self) {
        for index in 0..self.setups.len() {
            if !self.is_wanted(index) {
                self.halt(index);
            }
        }
    }

    pub(in crate::vhost_user) fn halt_all(&mut self) {
        (0..self.setups.len()).for_each(|index| self.halt(index));
    }

    fn set_running(&mut self, index: usize, running: bool) {
        self.setups[index].running = running;
        let count = self.setups.iter().filter(|setup| setup.running).count();
        self.endpoint.set_running(count, Layout::of(self.features));
    }
}
