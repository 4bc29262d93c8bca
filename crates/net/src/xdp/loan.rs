//! Zero-copy receive: a guest's posted buffers, lent to a socket as its fill ring.
//!
//! A buffer on loan is only staged, and buffers are completed in order. So the ring's position is
//! exact at any time, and what the guest does to its descriptors meanwhile changes nothing.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use arrayvec::ArrayVec;
use skvm_iocore::{Counter, Ring, Work, ring_bell};
use skvm_vring::{Atlas, Chain};
use skvm_xdp::{HEADROOM, Landed, MAX_EXTENTS, Rx};

use super::landing::{self, Landing, PIECES};
use crate::delivery::Delivery;
use crate::frame::{ETHERNET_LEN, ETHERTYPE_VLAN, Frame, Head};
use crate::offload::{Offload, header_len};
use crate::port::Port;

/// The most buffers on loan, and how many must have come back before more are fetched.
const WINDOW: usize = 256;
const REFILL: usize = 32;
const _: () = assert!(WINDOW <= Rx::MOST_OFFERS);
/// The most frames in one turn.
const BATCH: usize = 64;

const UNFIT: &str = "the guest's receive buffers do not hold a whole chunk; start the VM with what `skvm args` prints";
pub(super) const DISORDER: &str =
    "the card returned buffers out of order; it is tried again in a minute";
const FOREIGN: &str = "the card has put a frame for another station on this queue; correct its filters, and reset the guest's NIC";
const STALE: &str =
    "the guest gave pinned pages back to the host; remove its balloon or virtio-mem device";

struct Offer {
    /// Where the frame will start in the socket's area, and in the buffer.
    at: u64,
    position: usize,
}

pub(super) struct Loan {
    atlas: Atlas,
    /// One for each of the oldest staged buffers.
    offers: VecDeque<Offer>,
    /// Is written where each frame will start. If it is still there afterwards, the frame went to
    /// a pinned page that is no longer the guest's. No sender can know it.
    mark: u64,
    /// Why the loan must end. Nothing more is offered then.
    pub(super) trouble: Option<&'static str>,
    /// Tells the keeper so.
    alarm: Arc<OwnedFd>,
}

impl Loan {
    /// The receive queue that lends.
    pub(super) const QUEUE: usize = 0;

    /// The memory to make a socket's area of, if `ring` can lend chunks of `chunk_len` bytes now.
    pub(super) fn survey(ring: &mut Ring, chunk_len: usize) -> Result<Atlas, &'static str> {
        // What a card writes is in no dirty log.
        if ring.queue.is_logging() {
            return Err("the guest is migrating");
        }
        if ring.fetch(REFILL) == 0 {
            return Err("the guest has posted no receive buffer");
        }
        let header_len = header_len(ring.queue.features());
        if !ring
            .queue
            .staged()
            .all(|chain| place(chain, header_len, chunk_len).is_some())
        {
            return Err(UNFIT);
        }
        let atlas = ring.queue.atlas();
        match atlas.files().count() {
            ..=MAX_EXTENTS => Ok(atlas),
            _ => Err("the guest has over 32 memory regions; give it fewer and larger ones"),
        }
    }

    /// For a socket whose area is `atlas`.
    pub(super) fn new(atlas: Atlas, alarm: Arc<OwnedFd>) -> Self {
        Self {
            atlas,
            offers: VecDeque::with_capacity(WINDOW),
            mark: RandomState::new().hash_one(()),
            trouble: None,
            alarm,
        }
    }

    /// Offers the buffers that the guest has posted since. True if there were any.
    pub(super) fn extend(&mut self, rx: &mut Rx, ring: &mut Ring) -> bool {
        let (lent, header_len) = (self.offers.len(), header_len(ring.queue.features()));
        if lent + REFILL > WINDOW || self.trouble.is_some() || ring.fetch(WINDOW) <= lent {
            return false;
        }
        for chain in ring.queue.staged_after(lent).take(WINDOW - lent) {
            let found = place(chain, header_len, rx.chunk_len())
                .and_then(|it| Some((self.atlas.locate(it.chunk)?, it.position)));
            let Some((chunk, position)) = found else {
                self.end(UNFIT);
                break;
            };
            let mut room = chain.writer();
            room.skip(position);
            room.int(self.mark);
            rx.offer(chunk);
            let at = chunk + HEADROOM as u64;
            self.offers.push_back(Offer { at, position });
        }
        rx.submit();
        self.offers.len() > lent
    }

    /// Completes the buffers in which frames have landed. `in_place` counts those not moved,
    /// and `addressee` is the guest's port as it is now.
    pub(super) fn collect(
        &mut self,
        rx: &mut Rx,
        delivery: &mut Delivery<'_>,
        addressee: &Port,
        in_place: &Counter,
    ) -> Work {
        let (header_len, port) = (delivery.header_len, delivery.port);
        let header = Offload::default().encode(delivery.taken, ETHERNET_LEN, 1);
        let (mut work, mut unmoved) = (Work::default(), 0);
        for Landed { at, len } in rx.landed().take(BATCH) {
            let offer = self.offers.front().filter(|offer| offer.at == at);
            let Some((&Offer { position, .. }, chain)) =
                offer.zip(delivery.ring.queue.staged().next())
            else {
                self.end(DISORDER);
                break;
            };
            let mut buffer = chain.writer();
            let mut frame = buffer.contents();
            frame.skip(position);
            if { frame }.int() == Some(self.mark) {
                self.end(STALE);
                break;
            }
            let mut frame = frame.take(len);
            let head = Head::read(&mut { frame });
            if head.is_some_and(|head| !addressee.takes(&head)) {
                // The guest may have seen this one, but gets no more.

                self.end(FOREIGN);
                break;
            }
            let link_len = head.map(|head| Frame::link_len(head.ethertype() == ETHERTYPE_VLAN));
            let fits = link_len.is_some_and(|link_len| len <= port.mtu + usize::from(link_len));
            buffer.write(&header[..header_len]);
            let mut written = header_len;
            if fits {
                match position == header_len {
                    true => unmoved += 1,
                    false => _ = buffer.copy_from(&mut frame),
                }
                written += len;
                delivery.count(len);
            } else {
                // The buffer cannot wait for another frame out of turn, so it goes back empty.
                port.counters.rx_dropped_oversize.add(1);
            }
            delivery
                .ring
                .queue
                .complete(written.try_into().unwrap_or_default());
            self.offers.pop_front();
            work.operations += 1;
            work.bytes += len as u64;
        }
        if work.operations > 0 {
            rx.release(work.batch(BATCH));
            in_place.add(unmoved);
        }
        work
    }

    #[cold]
    fn end(&mut self, why: &'static str) {
        if self.trouble.is_none() {
            self.trouble = Some(why);
            ring_bell(&self.alarm);
        }
    }
}

fn place(chain: Chain<'_>, header_len: usize, chunk_len: usize) -> Option<Landing> {
    let pieces = chain.writer().segments().take(PIECES);
    let pieces: ArrayVec<_, PIECES> = pieces
        .map(|it| it.base.addr()..it.base.addr() + it.len)
        .collect();
    landing::find(&pieces, header_len, chunk_len).filter(|_| chain.readable() == 0)
}
