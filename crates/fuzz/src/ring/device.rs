//! A real queue and the model's, side by side. Each call is made on both, and they must agree.

use std::collections::VecDeque;

use skvm_vring::{HeldChain, Layout, MAX_STAGED, Queue, QueueSpec, RingError, has_feature};
use virtio_bindings::virtio_config::VIRTIO_F_IN_ORDER;

use super::buffers;
use super::memory::{Map, Memory, pages};
use super::model::{self, MAX_PIECES, Ring, Used};
use crate::descriptor::{Descriptor, NEXT};
use crate::input::Input;
use crate::ram::{Ram, cut};

/// A chain that has left the ring, and has not been published.
struct Out {
    held: HeldChain,
    chain: model::Chain,
    /// What would be put back.
    slots: Vec<Descriptor>,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Held,
    Finished,
    Abandoned,
}

pub(super) struct Device {
    pub(super) queue: Queue,
    pub(super) ring: Ring,
    pub(super) map: Map,
    spec: QueueSpec,
    /// The places of the next chain to fetch, and of the next to publish.
    pub(super) avail: usize,
    pub(super) used: usize,
    /// The furthest that a split ring's available index has been seen.
    offered: usize,
    announced: usize,
    room: usize,
    staged: VecDeque<model::Chain>,
    out: Vec<Out>,
    batch: Vec<Used>,
    /// The pages of buffers that must be in the dirty log.
    dirty: u32,
    /// Whether the ring's pages must be.
    pub(super) wrote_ring: bool,
}

impl Device {
    /// `None` if the ring is refused.
    pub(super) fn start(memory: &Memory, map: Map, spec: QueueSpec, position: u32) -> Option<Self> {
        let queue = Queue::new(memory.mapped(map), spec, position);
        let model = Ring::new(map, &spec).and_then(|ring| Some((ring.place(position)?, ring)));
        assert_eq!(queue.is_ok(), model.is_some(), "{spec:x?} at {position:#x}");
        let (avail, ring) = model?;
        let used = match ring.layout {
            Layout::Split => memory.ram.u16(ring.device.start + 2).into(),
            Layout::Packed => avail,
        };
        Some(Self {
            queue: queue.ok()?,
            room: ring.size,
            ring,
            map,
            spec,
            avail,
            used,
            offered: avail,
            announced: used,
            staged: VecDeque::new(),
            out: Vec::new(),
            batch: Vec::new(),
            dirty: 0,
            wrote_ring: true,
        })
    }

    pub(super) fn act(&mut self, memory: &mut Memory, input: &mut Input<'_>) {
        let ram = &mut memory.ram;
        match input.below(16) {
            0..4 => self.fetch(ram, usize::from(input.number16()) + 1),
            4 => self.complete(ram, input),
            5 => self.complete_while(ram, input),
            6 => self.complete_unwritten(usize::from(input.number16())),
            7 | 8 => (0..=input.below(4)).for_each(|_| self.hold(ram)),
            9 | 10 => self.let_go(ram, input),
            11 | 12 => self.publish(ram),
            13 => {
                let wanted = self.ring.wants_call(ram, self.announced..self.used);
                assert_eq!(self.queue.needs_call(), wanted, "the interrupt");
                self.announced = self.used;
            }
            14 => self.want_kicks(ram, input.flag()),
            _ => {
                let map = Map::choose(input);
                let moved = self.queue.set_memory(memory.mapped(map)).is_ok();
                assert_eq!(
                    moved,
                    Ring::new(map, &self.spec).is_some(),
                    "the new memory"
                );
                if moved {
                    self.map = map;
                    self.unstage();
                }
            }
        }
        assert_eq!(self.queue.staged().len(), self.staged.len());
    }

    /// Checks all of guest memory, and the dirty log.
    pub(super) fn check(&mut self, memory: &mut Memory) {
        memory.ram.check("guest memory");
        let (log, buffers) = (memory.take_log(), std::mem::take(&mut self.dirty));
        let [first, second] = self.ring.written_parts().map(|part| pages(&part));
        let ring = first | second;
        let (least, most) = match (self.map.is_logged, std::mem::take(&mut self.wrote_ring)) {
            (false, _) => (0, 0),
            (true, false) => (buffers, buffers | ring),
            (true, true) => (buffers | ring, buffers | ring),
        };
        assert_eq!(least & !log, 0, "pages are missing from the log");
        assert_eq!(log & !most, 0, "pages are in the log for no reason");
    }

    fn fetch(&mut self, ram: &Ram, want: usize) {
        let (ring, outcome) = (&self.ring, self.queue.fetch(want));
        let (is_split, ahead) = (ring.layout == Layout::Split, ring.ahead(ram, self.avail));
        if let Err(RingError::AvailIndex { .. }) = outcome {
            assert!(is_split && ahead > self.room, "a good index was refused");
        } else if ahead <= self.room {
            self.offered = self.offered.max(self.avail + ahead);
        }
        for chain in self.queue.staged_after(self.staged.len()) {
            let is_offered = match ring.layout {
                Layout::Split => self.avail < self.offered,
                Layout::Packed => ring.is_available(ram, self.avail),
            };
            assert!(is_offered && self.room > 0, "a chain came from nowhere");
            let model = ring.walk(ram, self.map, self.avail, self.room);
            let model = model.expect("a broken chain was accepted");
            buffers::compare(chain, &model);
            (self.avail, self.room) = (self.avail + model.slots, self.room - model.slots);
            self.staged.push_back(model);
            assert!(self.staged.len() <= want.min(MAX_STAGED));
        }
        match outcome {
            Ok(count) => {
                assert_eq!(count, self.staged.len());
                let pieces: usize = self.staged.iter().map(model::Chain::pieces).sum();
                let is_full = count >= want.min(MAX_STAGED) || pieces >= MAX_PIECES;
                let has_more = self.room > 0 && ring.is_available(ram, self.avail);
                assert!(is_full || !has_more, "a chain was left in the ring");
            }
            Err(RingError::AvailIndex { .. }) => {}
            Err(error) => {
                let model = ring.walk(ram, self.map, self.avail, self.room);
                assert!(model.is_none(), "a good chain was refused: {error}");
            }
        }
    }

    pub(super) fn unstage(&mut self) {
        let slots: usize = self.staged.drain(..).map(|chain| chain.slots).sum();
        (self.avail, self.room) = (self.avail - slots, self.room + slots);
    }

    fn note_used(&mut self, chain: &model::Chain, written: u32) {
        let pieces = cut(&chain.writable, 0, written as usize);
        self.dirty = pieces.iter().fold(self.dirty, |bits, it| bits | pages(it));
        let (id, slots) = (chain.id, chain.slots);
        self.batch.push(Used { id, slots, written });
    }

    fn complete(&mut self, ram: &mut Ram, input: &mut Input<'_>) {
        if let Some(model) = self.staged.pop_front() {
            let chain = self.queue.staged().next().unwrap();
            let written = buffers::serve(chain, &model, ram, input);
            self.queue.complete(written);
            self.note_used(&model, written);
        }
    }

    fn complete_while(&mut self, ram: &mut Ram, input: &mut Input<'_>) {
        let (count, mut done) = (input.below(8), Vec::new());
        self.queue.complete_while(|chain| {
            let model = (done.len() < count).then(|| self.staged.pop_front().unwrap())?;
            let written = buffers::serve(chain, &model, ram, input);
            done.push((model, written));
            Some(written)
        });
        for (model, written) in done {
            self.note_used(&model, written);
        }
    }

    fn complete_unwritten(&mut self, count: usize) {
        let count = count.min(self.staged.len());
        self.queue.complete_unwritten(count);
        let mut chains: Vec<_> = self.staged.drain(..count).collect();
        if has_feature(self.spec.features, VIRTIO_F_IN_ORDER)
            && let Some(mut last) = chains.pop()
        {
            last.slots += chains.iter().map(|chain| chain.slots).sum::<usize>();
            chains = vec![last];
        }
        chains.iter().for_each(|chain| self.note_used(chain, 0));
    }

    fn hold(&mut self, ram: &Ram) {
        let first = self.avail - self.staged.iter().map(|it| it.slots).sum::<usize>();
        let Some(chain) = self.staged.pop_front() else {
            return;
        };
        let slot = |step| {
            let mut descriptor = self.ring.descriptor(ram, first + step);
            descriptor.link = chain.id;
            descriptor.flags &= !NEXT;
            descriptor.flags |= if step + 1 < chain.slots { NEXT } else { 0 };
            descriptor
        };
        let (slots, mut held) = ((0..chain.slots).map(slot).collect(), HeldChain::default());
        self.queue.hold(&mut held);
        self.out.push(Out {
            held,
            chain,
            slots,
            fate: Fate::Held,
        });
    }

    /// Finishes or abandons any chain that is held.
    fn let_go(&mut self, ram: &mut Ram, input: &mut Input<'_>) {
        let (skip, abandons) = (input.below(4), input.below(4) == 3);
        let held = self.out.iter_mut().filter(|out| out.fate == Fate::Held);
        let Some(out) = held.take(skip + 1).last() else {
            return;
        };
        if abandons {
            self.queue.abandon(&mut out.held);
            out.fate = Fate::Abandoned;
        } else {
            let written = buffers::serve(out.held.chain(), &out.chain, ram, input);
            self.queue.finish(&mut out.held, written);
            out.fate = Fate::Finished;
            let chain = out.chain.clone();
            self.note_used(&chain, written);
        }
    }

    pub(super) fn publish(&mut self, ram: &mut Ram) {
        self.queue.publish();
        let end = self.ring.publish(ram, self.used, &self.batch);
        self.wrote_ring |= !self.batch.is_empty();
        (self.room, self.used) = (self.room + end - self.used, end);
        self.batch.clear();
        self.out.retain(|out| out.fate != Fate::Finished);
    }

    fn want_kicks(&mut self, ram: &mut Ram, wanted: bool) {
        self.ring.want_kicks(ram, self.avail, wanted);
        self.wrote_ring = true;
        if wanted {
            let may_fetch = self.room > 0 || self.ring.layout == Layout::Split;
            let has_more = may_fetch && self.ring.is_available(ram, self.avail);
            let has_work = has_more || !self.staged.is_empty();
            assert_eq!(self.queue.enable_kicks(), has_work, "whether to sleep");
        } else {
            self.queue.disable_kicks();
        }
    }

    pub(super) fn abandon_all(&mut self) {
        for out in self.out.iter_mut().filter(|out| out.fate == Fate::Held) {
            self.queue.abandon(&mut out.held);
            out.fate = Fate::Abandoned;
        }
    }

    /// The slots that a journal must bring back.
    pub(super) fn unfinished(&self) -> Vec<Descriptor> {
        self.out
            .iter()
            .flat_map(|out| &out.slots)
            .copied()
            .collect()
    }
}
