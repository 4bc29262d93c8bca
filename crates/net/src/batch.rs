//! Gathers one sender's frames, and delivers them to each receiver in one go.

use arrayvec::ArrayVec;
use skvm_iocore::Work;
use skvm_vring::Reader;

use crate::choice::Choice;
use crate::flow::Origin;
use crate::frame::{ETHERNET_LEN, ETHERTYPE_VLAN, Frame, Head, MAX_BODY_LEN, VLAN_MASK};
use crate::offload::{FIELDS_LEN, HEADER_LEN, Offload, Offloads};
use crate::plug::{Plug, View};
use crate::port::{Port, Refusal, Sink};
use crate::switch::{Route, Table};

/// The most frames in a batch: one for each bit of a [`Choice`].
const BATCH: usize = 64;
/// A batch ends early once it has this many bytes to copy, so that neither large frames
/// nor floods keep the thread's other lanes waiting.
const BUDGET: usize = 256 << 10;
/// What a frame costs besides its bytes, in the budget's terms.
const FRAME_COST: usize = 256;

/// A lane's working memory, kept so that no batch allocates.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Each receiving port, with the frames for it.
    receivers: Vec<(usize, u64)>,
    /// A frame whose offloads we finish ourselves.
    packet: Vec<u8>,
    origin: Origin,
    pub(crate) view: View,
}

impl Scratch {
    pub(crate) fn of(origin: Origin) -> Self {
        Self {
            origin,
            ..Self::default()
        }
    }
}

/// The latest untagged frame's header and fate. The next is most often of the same flow.
#[derive(Clone, Copy)]
struct Verdict {
    head: Head,
    tag: u16,
    /// Its one receiver, by position in [`Scratch::receivers`].
    receiver: usize,
}

pub(crate) struct Batch<'a> {
    switch: &'a Table,
    /// The sender's port, and its position in `switch`.
    port: &'a Port,
    from: usize,
    /// The length of the sender's virtio-net headers.
    header_len: usize,
    /// The offloads that the sender may use.
    allowed: Offloads,
    receivers: &'a mut Vec<(usize, u64)>,
    packet: &'a mut Vec<u8>,
    origin: Origin,
    frames: ArrayVec<Frame<'a>, BATCH>,
    latest: Option<Verdict>,
    taken: usize,
    bytes: usize,
    cost: usize,
    /// The most frames that it takes.
    most: usize,
    /// It takes no more once they have this many bytes.
    most_bytes: usize,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub(crate) fn new(
        from: &'a Plug,
        header_len: usize,
        allowed: Offloads,
        scratch: &'a mut Scratch,
    ) -> Self {
        scratch.receivers.clear();
        let (switch, from) = scratch.view.of(from);
        Self {
            switch,
            port: &switch.ports[from],
            from,
            header_len,
            allowed,
            receivers: &mut scratch.receivers,
            packet: &mut scratch.packet,
            origin: scratch.origin,
            frames: ArrayVec::new(),
            latest: None,
            taken: 0,
            bytes: 0,
            cost: 0,
            most: BATCH,
            most_bytes: usize::MAX,
        }
    }

    /// Makes it end when it has reached `budget`.
    #[inline(always)]
    pub(crate) fn limit(&mut self, budget: Work) {
        self.most = budget.batch(BATCH);
        self.most_bytes = budget.bytes.try_into().unwrap_or(usize::MAX);
    }

    /// Whether it takes no more frames.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.taken == self.most || self.cost >= BUDGET || self.bytes >= self.most_bytes
    }

    /// How many frames it has taken, dropped ones too.
    #[inline(always)]
    pub(crate) fn taken(&self) -> usize {
        self.taken
    }

    /// The fast path: takes `packets` for as long as they are contiguous, use no offload, and
    /// have the Ethernet header of the one before, whose fate they then share.
    #[inline(never)]
    pub(crate) fn add_run(&mut self, packets: impl Iterator<Item = Reader<'a>>) {
        let Some(Verdict {
            head,
            tag,
            receiver,
        }) = self.latest
        else {
            return;
        };
        let (header_len, has_offloads) = (self.header_len, self.allowed != Offloads::NONE);
        let link_len = usize::from(ETHERNET_LEN);
        let (mtu, first) = (self.port.mtu, self.frames.len());
        let mut cost = self.cost;
        // A frame costs more than its bytes, so this errs on the safe side.
        let most_cost = cost
            .saturating_add(self.most_bytes.saturating_sub(self.bytes))
            .min(BUDGET);
        for mut body in packets.take(self.most - self.taken) {
            // The header starts with its flags and its kind of segmentation.
            if cost >= most_cost
                || header_len > HEADER_LEN
                || body.len() < HEADER_LEN + link_len
                || has_offloads && { body }.int() != Some(0_u16)
            {
                break;
            }
            body.skip(header_len);
            if Head::read(&mut body) != Some(head) || body.len() > mtu {
                break;
            }
            cost += FRAME_COST + body.len();
            self.frames.push(Frame {
                head,
                tag,
                offload: Offload::default(),
                body,
            });
        }
        let count = self.frames.len() - first;
        if count > 0 {
            self.receivers[receiver].1 |= u64::MAX >> (BATCH - count) << first;
            self.taken += count;
            self.bytes += cost - self.cost - count * (FRAME_COST - link_len);
            self.cost = cost;
        }
    }

    /// Takes a packet that goes nowhere.
    pub(crate) fn pass_over(&mut self) {
        self.taken += 1;
    }

    /// Takes any packet: a virtio-net header, then a frame. A bad one is dropped, and counted.
    #[inline(never)]
    pub(crate) fn add(&mut self, mut packet: Reader<'a>) {
        let mut fields = [0; FIELDS_LEN];
        if self.allowed != Offloads::NONE && { packet }.int() != Some(0_u16) {
            { packet }.read(&mut fields);
        }
        packet.skip(self.header_len);
        self.taken += 1;
        self.bytes += packet.len();
        if let Err(why) = self.check(&fields, packet) {
            self.port.counters.refuse(why);
        }
    }

    #[inline(always)]
    fn check(&mut self, fields: &[u8; FIELDS_LEN], mut body: Reader<'a>) -> Result<(), Refusal> {
        let (switch, from, port) = (self.switch, self.from, self.port);
        let mut head = Head::read(&mut body).ok_or(Refusal::Malformed)?;
        let tagged = head.ethertype() == ETHERTYPE_VLAN;
        let tag = port.admit(&mut head, &mut body)?;
        let offload = match fields {
            [0, 0, ..] => Offload::default(),
            _ => Offload::parse(*fields, self.allowed, Frame::link_len(tagged), body.len())
                .ok_or(Refusal::Malformed)?,
        };
        if offload.packet_len(body.len()) > port.mtu || body.len() > MAX_BODY_LEN {
            return Err(Refusal::Oversize);
        }
        let vlan = tag & VLAN_MASK;
        let route = switch.route(from, &head, vlan)?;
        let bit = 1 << self.frames.len();
        self.frames.push(Frame {
            head,
            tag,
            offload,
            body,
        });

        let (mut reached, mut receiver) = (0, 0);
        let receivers = &mut *self.receivers;
        // They are kept in the order of their ports, so that a flood finds each quickly.
        switch.reach(from, route, vlan).for_each(|to| {
            receiver = receivers
                .binary_search_by_key(&to, |&(port, _)| port)
                .unwrap_or_else(|at| {
                    receivers.insert(at, (to, 0));
                    at
                });
            receivers[receiver].1 |= bit;
            reached += 1;
        });
        let looked_at = if route == Route::All {
            switch.ports.len()
        } else {
            0
        };
        self.cost += reached * (FRAME_COST + body.len()) + looked_at;
        self.latest = (reached == 1 && !tagged).then_some(Verdict {
            head,
            tag,
            receiver,
        });
        if reached == 0 {
            Err(Refusal::NoRoute)
        } else {
            Ok(())
        }
    }

    /// Copies each frame to its receivers, and says what was taken from the sender.
    #[inline(always)]
    pub(crate) fn deliver(&mut self) -> Work {
        let (receivers, packet) = (&*self.receivers, &mut *self.packet);
        let counters = &self.port.counters;
        counters.tx_packets.add(self.taken as u64);
        counters.tx_bytes.add(self.bytes as u64);
        for &(to, bits) in receivers.iter() {
            let port = &*self.switch.ports[to];
            let frames = Choice::new(&self.frames, bits);
            match &*port.sink {
                Sink::Guest(receiver) => {
                    receiver.deliver(port, counters, frames, packet, self.origin)
                }
                Sink::Host(outlet) => outlet.deliver(port, counters, frames, packet, self.origin),
            }
        }
        Work {
            operations: self.taken as u64,
            bytes: self.bytes as u64,
        }
    }
}
