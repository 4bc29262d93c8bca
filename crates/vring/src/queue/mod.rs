//! The device's side of a virtqueue, in either layout.

mod logging;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use virtio_bindings::virtio_config::VIRTIO_F_IN_ORDER;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;

use crate::atlas::Atlas;
use crate::chain::{Chain, Descriptor, HeldChain, MAX_SEGMENTS, Record, Stage, Used};
use crate::error::RingError;
use crate::has_feature;
use crate::journal::Journal;
use crate::layout::{Ring, either};
use crate::memory::GuestMemory;
use crate::word::fence;

/// The most chains that a queue stages at once.
pub const MAX_STAGED: usize = 1024;

/// A virtqueue, as its front end describes it. Addresses are the front end's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueSpec {
    /// The features that the driver has accepted.
    pub features: u64,
    /// The number of descriptors.
    pub size: u32,
    /// The descriptor table or ring.
    pub descriptors: u64,
    /// The driver area: the available ring, or the driver's event structure.
    pub driver: u64,
    /// The device area: the used ring, or the device's event structure.
    pub device: u64,
}

impl QueueSpec {
    pub(crate) fn event_index(&self) -> bool {
        has_feature(self.features, VIRTIO_RING_F_EVENT_IDX)
    }
}

/// A running virtqueue. It is served in batches:
///
/// 1. [`fetch`](Self::fetch) checks chains and stages them;
/// 2. the device works on the [`staged`](Self::staged) chains, oldest first, and completes each,
///    or [`hold`](Self::hold)s it to finish later;
/// 3. [`publish`](Self::publish) hands the batch back to the driver;
/// 4. [`needs_call`](Self::needs_call) says whether to interrupt the guest.
///
/// A chain that is only staged has not left the ring, as far as anyone else can tell.
pub struct Queue {
    ring: Ring,
    stage: Stage,
    used: Vec<Used>,
    /// Slots published since the driver's wish for an interrupt was last read.
    unannounced: u32,
    spec: QueueSpec,
    journal: Option<Journal>,
    /// Whether a held chain was given up, and waits in the journal.
    has_abandoned: bool,
    /// Whether the memory has a dirty log.
    is_logging: bool,
}

// SAFETY: its pointers lead into the memory that `stage` holds, which any thread may use.
unsafe impl Send for Queue {}

impl Queue {
    /// Starts to serve a ring from `position`. Kicks are left as they were.
    pub fn new(
        memory: Arc<GuestMemory>,
        spec: QueueSpec,
        position: u32,
    ) -> Result<Self, RingError> {
        let queue = Self {
            ring: Ring::new(&memory, &spec, position)?,
            is_logging: memory.log.is_some(),
            stage: Stage::new(memory),
            used: Vec::new(),
            unannounced: 0,
            spec,
            journal: None,
            has_abandoned: false,
        };
        // A predecessor may have died between a write to the ring and its mark.
        queue.log_ring();
        Ok(queue)
    }

    /// Keeps `journal` from now on, for [`recover`](crate::recover). Nothing may be held yet.
    pub fn keep(&mut self, mut journal: Journal) {
        journal.begin(either!(&self.ring, ring => ring.used_place()));
        self.journal = Some(journal);
    }

    /// Whether the guest is migrating, so that each write to its memory must be one that
    /// [`complete`](Self::complete) or [`finish`](Self::finish) is told of.
    #[inline]
    pub fn is_logging(&self) -> bool {
        self.is_logging
    }

    /// The features that the driver has accepted.
    #[inline]
    pub fn features(&self) -> u64 {
        self.spec.features
    }

    /// The memory that it runs in.
    #[inline]
    pub fn memory(&self) -> &Arc<GuestMemory> {
        &self.stage.memory
    }

    /// Goes on in another memory. Staged chains go back to the ring; held ones keep the old
    /// memory. On an error nothing has changed.
    pub fn set_memory(&mut self, memory: Arc<GuestMemory>) -> Result<(), RingError> {
        either!(&mut self.ring, ring => ring.remap(&memory, &self.spec))?;
        self.unstage();
        self.is_logging = memory.log.is_some();
        self.stage = Stage::new(memory);
        Ok(())
    }

    /// Where to resume, in the form of vhost-user. Staged and abandoned chains go back to the
    /// ring. No chain may be held.
    pub fn position(&mut self) -> u32 {
        self.unstage();
        if std::mem::take(&mut self.has_abandoned) {
            self.publish();
            if let Some(journal) = &mut self.journal
                && let Some(past) = journal.read()
            {
                either!(&mut self.ring, ring => {
                    ring.put_back(&past.unfinished);
                    journal.begin(ring.used_place());
                });
                self.log_ring();
            }
        }
        either!(&self.ring, ring => ring.position())
    }

    /// Whether it has not run since its driver cleared it. A ring that has run comes back to the same
    /// position, so this also looks for traces; it needs a device that writes to every chain.
    pub fn is_fresh(&mut self) -> bool {
        self.position() == crate::Layout::of(self.spec.features).start()
            && !either!(&self.ring, ring => ring.has_lapped())
    }

    fn unstage(&mut self) {
        let records = self.stage.records();
        either!(&mut self.ring, ring => ring.rewind(slots(records)));
        self.stage.serve(records.len());
    }

    /// Stages chains until there are `want`, and says how many there are. It stops short when
    /// the driver has no more, at [`MAX_STAGED`], and after a few very long chains.
    #[inline]
    pub fn fetch(&mut self, want: usize) -> Result<usize, RingError> {
        let missing = want
            .min(MAX_STAGED)
            .saturating_sub(self.stage.records().len());
        if missing > 0 {
            self.stage.compact();
            let most = u16::try_from(missing).unwrap_or(u16::MAX);
            either!(&mut self.ring, ring => ring.fetch(&mut self.stage, most))?;
        }
        Ok(self.stage.records().len())
    }

    /// Lets [`fetch`](Self::fetch) stage a few hundred long chains, until the memory changes.
    pub fn stage_deeply(&mut self) {
        self.stage.depth = 4 * MAX_SEGMENTS;
    }

    /// The files of the memory that its chains are in.
    pub fn atlas(&self) -> Atlas {
        Atlas::of(&self.stage.memory)
    }

    /// A count that rises with each descriptor of a longer chain that is read: a measure of
    /// the work that the driver makes for us.
    #[inline]
    pub fn walked(&self) -> u64 {
        self.stage.walked
    }

    /// The staged chains, oldest first.
    #[inline(always)]
    pub fn staged(&self) -> impl ExactSizeIterator<Item = Chain<'_>> {
        self.staged_after(0)
    }

    /// The staged chains but for the `count` oldest.
    #[inline(always)]
    pub fn staged_after(&self, count: usize) -> impl ExactSizeIterator<Item = Chain<'_>> {
        let records = self.stage.records().get(count..).unwrap_or_default().iter();
        records.map(|record| self.stage.chain(record))
    }

    /// Completes the oldest staged chain, into which `written` bytes went.
    ///
    /// # Panics
    /// If nothing is staged.
    #[inline(always)]
    pub fn complete(&mut self, written: u32) {
        let Record { id, slots, .. } = self.stage.records()[0];
        self.stage.serve(1);
        self.used.push(Used { id, slots, written });
        if self.is_logging {
            self.log_completed(1);
        }
    }

    /// Completes staged chains, oldest first, for as long as `serve` says how much it has
    /// written into each.
    #[inline(always)]
    pub fn complete_while(&mut self, mut serve: impl FnMut(Chain<'_>) -> Option<u32>) {
        let (stage, before) = (&self.stage, self.used.len());
        for record in stage.records() {
            let Some(written) = serve(stage.chain(record)) else {
                break;
            };
            let Record { id, slots, .. } = *record;
            self.used.push(Used { id, slots, written });
        }
        self.stage.serve(self.used.len() - before);
        if self.is_logging {
            self.log_completed(self.used.len() - before);
        }
    }

    /// Completes the `count` oldest staged chains, into which nothing was written.
    ///
    /// # Panics
    /// If fewer are staged.
    #[inline]
    pub fn complete_unwritten(&mut self, count: usize) {
        let records = &self.stage.records()[..count];
        let used = |id, slots| Used {
            id,
            slots,
            written: 0,
        };
        if has_feature(self.spec.features, VIRTIO_F_IN_ORDER) {
            // The last of a batch may stand for all of it (2.7.9, 2.8.8).
            self.used
                .extend(records.last().map(|last| used(last.id, slots(records))));
        } else {
            self.used
                .extend(records.iter().map(|record| used(record.id, record.slots)));
        }
        self.stage.serve(count);
    }

    /// Moves the oldest staged chain into `held`, until [`finish`](Self::finish).
    ///
    /// # Panics
    /// If nothing is staged.
    #[inline]
    pub fn hold(&mut self, held: &mut HeldChain) {
        if let Some(journal) = &mut self.journal {
            let records = self.stage.records();
            let Record {
                id, slots: count, ..
            } = records[0];
            held.entry = match &self.ring {
                Ring::Split(_) => journal.hold(id, [Descriptor::default()].into_iter()),
                Ring::Packed(ring) => journal.hold(id, ring.behind(slots(records), count)),
            };
        }
        self.stage.hold(held);
    }

    /// Lets go of a held chain without completing it. With a journal, it is offered again from the
    /// next [`position`](Self::position).
    pub fn abandon(&mut self, held: &mut HeldChain) {
        held.release();
        self.has_abandoned = true;
    }

    /// Completes a chain that this queue gave to `held`, into which `written` bytes went.
    #[inline]
    pub fn finish(&mut self, held: &mut HeldChain, written: u32) {
        if self.is_logging
            && let Some(memory) = &held.memory
        {
            self.log_chain(memory, held.chain(), written);
        }
        if let Some(journal) = &mut self.journal {
            journal.finish(held.entry);
        }
        let Record { id, slots, .. } = held.release();
        self.used.push(Used { id, slots, written });
    }

    /// Hands all completed chains to the driver, which sees either all of them or none.
    #[inline]
    pub fn publish(&mut self) {
        if self.used.is_empty() {
            return;
        }
        if let Some(journal) = &mut self.journal {
            journal.will_publish(&self.used);
        }
        either!(&mut self.ring, ring => ring.publish(&self.used));
        if let Some(journal) = &mut self.journal {
            journal.has_published(either!(&self.ring, ring => ring.used_place()));
        }
        self.log_ring();
        let slots = self.used.iter().map(|used| u32::from(used.slots)).sum();
        self.unannounced = self.unannounced.saturating_add(slots);
        self.used.clear();
    }

    /// Whether the guest must be interrupted for what was published since this was last asked.
    #[inline]
    pub fn needs_call(&mut self) -> bool {
        let slots = std::mem::take(&mut self.unannounced);
        if slots == 0 {
            return false;
        }
        // The driver writes its wish and then reads the ring; we write the ring and then read
        // its wish. With a full fence on each side, at least one sees the other.
        fence(SeqCst);
        either!(&self.ring, ring => ring.wants_call(slots))
    }

    /// Asks for a kick when the driver next offers a chain. True if there is work already,
    /// for which no kick may ever come: the caller must then not sleep.
    #[must_use]
    pub fn enable_kicks(&mut self) -> bool {
        either!(&mut self.ring, ring => ring.want_kicks(true));
        self.log_ring();
        // The mirror image of `needs_call`.
        fence(SeqCst);
        !self.stage.records().is_empty() || either!(&self.ring, ring => ring.has_more())
    }

    /// Asks the driver not to kick.
    pub fn disable_kicks(&mut self) {
        either!(&mut self.ring, ring => ring.want_kicks(false));
        self.log_ring();
    }
}

/// No more than the ring's size, since a ring gives out no more than it has room for.
#[inline]
fn slots(records: &[Record]) -> u16 {
    records.iter().map(|record| record.slots).sum()
}
