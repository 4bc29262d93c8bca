//! Seeded work requests that are nearly right, and the regions that they aim at.

use fastrand::Rng;
use skvm_rig::front::rdma::access::{ALL, NONE, REMOTE_READ};
use skvm_rig::front::rdma::{Adapter, Piece, Region, Remote, Request, Slot, flag};

use crate::canary::Canary;

/// A guest's regions: one that allows all, and others that allow no change.
pub struct Estate {
    pub open: Region,
    pub closed: Vec<Region>,
    canary: Canary,
}

impl Estate {
    pub fn of(adapter: &mut Adapter) -> Self {
        let other = adapter.create_domain().unwrap();
        let kinds = [
            (adapter.domain, NONE),
            (adapter.domain, REMOTE_READ),
            (other, ALL),
            (adapter.domain, ALL),
        ];
        let closed = kinds.map(|(domain, access)| adapter.region_in(domain, 9000, access).unwrap());
        adapter.deregister(&closed[3]).unwrap();
        Self {
            open: adapter.region(100_000, ALL).unwrap(),
            closed: closed.into(),
            canary: Canary::over(adapter),
        }
    }

    /// Mostly right, and otherwise wrong by little.
    fn piece(&self, rng: &mut Rng) -> Piece {
        let region = match rng.u8(..12) {
            0 => rng.choice(&self.closed).unwrap(),
            _ => &self.open,
        };
        let len = rng.choice([0, 1, 8, 8, 8, 100, 5000, region.len]).unwrap();
        let mut piece = region.piece(rng.u32(..=region.len - len) & !7, len);
        match rng.u8(..40) {
            0 => piece.address = region.address - rng.u64(1..9),
            1 => piece.address = region.address + u64::from(region.len - len) + rng.u64(1..9),
            2 => piece.address = edge(rng),
            3 => piece.len = low(edge(rng)),
            4 => piece.key ^= 1 << rng.u32(..32),
            _ => {}
        }
        piece
    }

    fn pieces(&self, rng: &mut Rng) -> Vec<Piece> {
        let count = rng.choice([0, 1, 1, 1, 1, 2, 3, 34]).unwrap();
        (0..count).map(|_| self.piece(rng)).collect()
    }

    #[track_caller]
    pub fn check(mut self, adapter: &Adapter) {
        self.canary.expect(&self.open, 0, &self.open.bytes());
        self.canary.check(adapter, "a hostile request");
    }
}

/// A number at which arithmetic goes wrong.
pub fn edge(rng: &mut Rng) -> u64 {
    let power = 1_u64.checked_shl(
        rng.choice([0, 3, 5, 9, 12, 15, 16, 24, 31, 32, 63, 64])
            .unwrap(),
    );
    power.unwrap_or(0).wrapping_add_signed(rng.i64(-1..=1))
}

pub fn low(number: u64) -> u32 {
    u32::try_from(number & 0xffff_ffff).unwrap()
}

fn spoil(rng: &mut Rng, mut slot: Slot, fields: &[usize]) -> Slot {
    if rng.u8(..10) == 0 {
        slot.set(*rng.choice(fields).unwrap(), low(edge(rng)));
    }
    slot
}

pub fn request(rng: &mut Rng, own: &Estate, peer: &Estate, datagram: Option<[u32; 3]>) -> Slot {
    let (pieces, Piece { address, key, .. }) = (own.pieces(rng), peer.piece(rng));
    let opcode = if datagram.is_some() {
        rng.u32(2..4)
    } else {
        rng.u32(..7)
    };
    let request = Request {
        flags: rng.u32(..8) | if rng.u8(..6) == 0 { flag::INLINE } else { 0 },
        operands: [rng.u64(..), rng.u64(..)],
        inline: &[0x5a; 512][..rng.usize(..=512)],
        destination: datagram,
        ..Request::new(opcode, &pieces, Remote { address, key })
    };
    spoil(
        rng,
        request.encode(),
        &[12, 16, 24, 28, 32, 36, Slot::INLINE_LEN, Slot::SEND_COUNT],
    )
}

pub fn receive(rng: &mut Rng, own: &Estate) -> Slot {
    let pieces = [own.pieces(rng), vec![own.open.whole()]].concat();
    spoil(rng, Slot::receive(0, &pieces), &[Slot::RECEIVE_COUNT])
}
