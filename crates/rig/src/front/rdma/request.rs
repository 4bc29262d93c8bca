//! Work requests, and the bytes that they become.

use std::ops::Deref;

use super::{Piece, Remote};

/// What a request does.
pub mod opcode {
    /// Writes to the peer's memory.
    pub const WRITE: u32 = 0;
    /// The same, and uses up a receive to tell the peer.
    pub const WRITE_WITH_IMMEDIATE: u32 = 1;
    /// Fills the peer's next receive.
    pub const SEND: u32 = 2;
    /// The same, with 32 bits for its completion.
    pub const SEND_WITH_IMMEDIATE: u32 = 3;
    /// Reads the peer's memory.
    pub const READ: u32 = 4;
    /// Replaces 64 bits if they are as expected.
    pub const COMPARE_AND_SWAP: u32 = 5;
    /// Adds to 64 bits.
    pub const FETCH_AND_ADD: u32 = 6;
}

/// How a request is carried out, as masks.
pub mod flag {
    /// It waits for earlier reads and atomics.
    pub const FENCE: u32 = 1;
    /// It has a completion even if it succeeds.
    pub const SIGNALLED: u32 = 2;
    /// Its receive's completion counts as solicited.
    pub const SOLICITED: u32 = 4;
    /// Its data is in its slot.
    pub const INLINE: u32 = 8;
}

const LARGEST_SLOT: usize = 1024;

/// A request for a send ring, sensible or not. The constructors make signalled ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// Comes back in its completion.
    pub id: u64,
    /// An [`opcode`].
    pub opcode: u32,
    /// Its [`flag`]s.
    pub flags: u32,
    /// For the peer's completion.
    pub immediate: u32,
    /// The target of a write, read or atomic.
    pub remote: Remote,
    /// What an atomic adds or compares, and what it swaps in.
    pub operands: [u64; 2],
    /// A datagram's queue pair, Q_Key and address handle.
    pub destination: Option<[u32; 3]>,
    /// Its local memory.
    pub pieces: &'a [Piece],
    /// Its data, if it is inline.
    pub inline: &'a [u8],
}

impl<'a> Request<'a> {
    /// A request with any opcode.
    #[inline]
    pub fn new(opcode: u32, pieces: &'a [Piece], remote: Remote) -> Self {
        Self {
            opcode,
            flags: flag::SIGNALLED,
            remote,
            pieces,
            ..Self::default()
        }
    }

    /// Sends `pieces`.
    pub fn send(pieces: &'a [Piece]) -> Self {
        Self::new(opcode::SEND, pieces, Remote::default())
    }

    /// Writes `pieces` to `remote`.
    #[inline]
    pub fn write(pieces: &'a [Piece], remote: Remote) -> Self {
        Self::new(opcode::WRITE, pieces, remote)
    }

    /// Fills `pieces` from `remote`.
    pub fn read(pieces: &'a [Piece], remote: Remote) -> Self {
        Self::new(opcode::READ, pieces, remote)
    }

    /// Puts `new` at `remote` if it holds `expected`, and what it held into `pieces`.
    pub fn compare_and_swap(pieces: &'a [Piece], remote: Remote, expected: u64, new: u64) -> Self {
        Self {
            operands: [expected, new],
            ..Self::new(opcode::COMPARE_AND_SWAP, pieces, remote)
        }
    }

    /// Adds `amount` at `remote`, and puts what it held into `pieces`.
    pub fn fetch_and_add(pieces: &'a [Piece], remote: Remote, amount: u64) -> Self {
        Self {
            operands: [amount, 0],
            ..Self::new(opcode::FETCH_AND_ADD, pieces, remote)
        }
    }

    /// The same with this id.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// The same with these further [`flag`]s.
    #[inline]
    pub fn with(mut self, flags: u32) -> Self {
        self.flags |= flags;
        self
    }

    /// The same without a completion, unless it fails.
    #[inline]
    pub fn unsignalled(mut self) -> Self {
        self.flags &= !flag::SIGNALLED;
        self
    }

    /// The same send or write with immediate data.
    pub fn immediate(mut self, immediate: u32) -> Self {
        self.opcode |= 1;
        Self { immediate, ..self }
    }

    /// The same with `inline` in place of its pieces.
    #[inline]
    pub fn inline(self, inline: &'a [u8]) -> Self {
        Self { inline, ..self }.with(flag::INLINE)
    }

    /// The same as a datagram.
    pub fn to(mut self, queue_pair: u32, q_key: u32, address_handle: u32) -> Self {
        self.destination = Some([queue_pair, q_key, address_handle]);
        self
    }

    /// As it lies in a ring.
    #[inline]
    pub fn encode(&self) -> Slot {
        let mut slot = Slot::with_id(self.id);
        slot.set(12, self.opcode);
        slot.set(16, self.flags);
        slot.set(20, self.immediate);
        slot.put(24, &self.remote.address.to_le_bytes());
        if let Some([queue_pair, q_key, address_handle]) = self.destination {
            slot.set(24, queue_pair);
            slot.set(28, q_key);
            slot.set(36, address_handle);
        } else if let opcode::COMPARE_AND_SWAP | opcode::FETCH_AND_ADD = self.opcode {
            slot.put(32, self.operands.map(u64::to_le_bytes).as_flattened());
            slot.set(48, self.remote.key);
        } else {
            slot.set(32, self.remote.key);
        }
        if self.flags & flag::INLINE == 0 {
            slot.list(Slot::SEND_COUNT, self.pieces);
        } else {
            slot.set(Slot::INLINE_LEN, count(self.inline.len()));
            slot.put(Slot::SEND_COUNT + 12, self.inline);
        }
        slot
    }
}

/// The bytes of a request, which a test may spoil.
#[derive(Clone, Debug)]
pub struct Slot {
    bytes: [u8; LARGEST_SLOT],
    len: usize,
}

impl Slot {
    /// Where a send has the length of its inline data.
    pub const INLINE_LEN: usize = 184;
    /// Where a send has the number of its pieces.
    pub const SEND_COUNT: usize = 196;
    /// Where a receive has the number of its pieces.
    pub const RECEIVE_COUNT: usize = 28;

    /// A request for a receive ring.
    #[inline]
    pub fn receive(id: u64, pieces: &[Piece]) -> Self {
        let mut slot = Self::with_id(id);
        slot.list(Self::RECEIVE_COUNT, pieces);
        slot
    }

    /// Overwrites the bytes at `at`.
    #[inline]
    pub fn put(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..at + bytes.len()].copy_from_slice(bytes);
        self.len = self.len.max(at + bytes.len());
    }

    /// Overwrites the 32 bits at `at`.
    #[inline]
    pub fn set(&mut self, at: usize, value: u32) {
        self.put(at, &value.to_le_bytes());
    }

    #[inline]
    fn with_id(id: u64) -> Self {
        let mut slot = Self {
            bytes: [0; LARGEST_SLOT],
            len: 0,
        };
        slot.put(0, &id.to_le_bytes());
        slot
    }

    /// In both kinds of request, the pieces start 12 bytes after their number.
    #[inline]
    fn list(&mut self, at: usize, pieces: &[Piece]) {
        self.set(at, count(pieces.len()));
        for (piece, at) in pieces.iter().zip((at + 12..).step_by(16)) {
            self.put(at, &piece.address.to_le_bytes());
            self.set(at + 8, piece.len);
            self.set(at + 12, piece.key);
        }
    }
}

impl Deref for Slot {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[inline]
fn count(len: usize) -> u32 {
    u32::try_from(len).expect("a slot is small")
}
