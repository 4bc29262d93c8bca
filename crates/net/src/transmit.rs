//! The lane of a guest's transmit queue (5.1.6.2).

use std::os::fd::RawFd;

use skvm_iocore::{Lane, Progress, Ring, Work, burn};

use crate::batch::{Batch, Scratch};
use crate::flow::Origin;
use crate::offload::{Offloads, header_len};
use crate::plug::Plug;

/// The most frames taken in one poll. With more, the guests wait longer for each to be
/// published than the larger batch saves.
const FETCH: usize = 32;
/// A poll takes only as many frames as burn this many cycles, or one.
const BURN_BUDGET: usize = 200_000;
/// How much of each frame to ask for before the first is looked at.
const PREFETCH_LEN: usize = 128;

pub(crate) struct Transmitter {
    ring: Ring,
    plug: Plug,
    header_len: usize,
    allowed: Offloads,
    scratch: Scratch,
    burn_cycles: u64,
    /// The most frames in one poll.
    batch: usize,
}

impl Transmitter {
    pub(crate) fn new(ring: Ring, plug: Plug, burn_cycles: u32) -> Self {
        let features = ring.queue.features();
        Self {
            scratch: Scratch::of(Origin::unsorted(ring.index() / 2)),
            ring,
            plug,
            header_len: header_len(features),
            allowed: Offloads::sent_by(features),
            burn_cycles: burn_cycles.into(),
            batch: (BURN_BUDGET / burn_cycles.max(1) as usize).clamp(1, FETCH),
        }
    }

    /// Forwards staged frames, up to `budget`.
    #[inline(never)]
    fn forward(&mut self, budget: Work) -> Work {
        let (queue, header_len) = (&self.ring.queue, self.header_len);
        // Without offloads the header says nothing, and may lie in a cache line of its own.
        let skip = if self.allowed == Offloads::NONE {
            header_len
        } else {
            0
        };
        for chain in queue.staged() {
            chain.reader().prefetch(skip, PREFETCH_LEN);
        }
        let mut batch = Batch::new(&self.plug, header_len, self.allowed, &mut self.scratch);
        batch.limit(budget);
        while let Some(chain) = queue
            .staged_after(batch.taken())
            .next()
            .filter(|_| !batch.is_full())
        {
            if chain.writable() != 0 || (chain.readable() as usize) < header_len {
                self.ring
                    .fail("a transmit buffer is writable, or shorter than its header");
                break;
            }
            batch.add(chain.reader());
            batch.add_run(
                queue
                    .staged_after(batch.taken())
                    .map_while(|chain| chain.only_reader()),
            );
        }
        if self.burn_cycles > 0 {
            burn(self.burn_cycles * batch.taken() as u64);
        }
        batch.deliver()
    }
}

impl Lane for Transmitter {
    fn poll(&mut self, budget: Work) -> Progress {
        let operations = budget.batch(self.batch);
        if operations == 0 || self.ring.fetch(operations) == 0 {
            return Progress::Idle;
        }
        let sent = self.forward(Work {
            operations: operations as u64,
            ..budget
        });
        self.ring.queue.complete_unwritten(sent.batch(operations));
        self.ring.finish_batch();
        Progress::Worked(sent)
    }

    fn sources(&self) -> Vec<RawFd> {
        vec![self.ring.kick()]
    }

    fn arm(&mut self) -> bool {
        self.scratch.view.close();
        self.ring.enable_kicks()
    }

    fn ring(&mut self) -> Option<&mut Ring> {
        Some(&mut self.ring)
    }
}
