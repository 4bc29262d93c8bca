//! A driver that posts receive buffers amid canaries, and knows every byte that a device may change.

use std::collections::VecDeque;
use std::sync::Arc;

use skvm_rig::front::frame::pattern;
use skvm_rig::front::nic::HEADER_LEN;
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::{Connection, Memory, Options};

use crate::host::Host;

/// How many buffers it has.
pub const BUFFERS: usize = 16;
/// Each lies in a slot of its own, whose first and last pages are all canary.
const SLOT: u64 = 4 * PAGE;
const PAGE: u64 = 4096;
pub const POOL_LEN: u64 = BUFFERS as u64 * SLOT;

/// A buffer's pieces: where each starts in the slot's second page, and its length.
pub type Shape = &'static [(u64, u32)];
/// As Linux posts them without mergeable buffers.
pub const BIG: Shape = &[(0, 12), (32, 4064), (4096, 4096)];
/// Exactly one chunk, between canaries.
pub const TIGHT: Shape = &[(1024, 2304)];
/// A chunk's end, and then its start: the frame lands in its place.
pub const ROOMY: Shape = &[(1024 + 244, 2060), (1024, 244)];
/// As Linux posts them by default.
pub const SMALL: Shape = &[(1024, 1536)];

pub struct Lender {
    pub connection: Connection,
    /// Of the buffers that it posts from now on.
    pub shape: Shape,
    pub pool: u64,
    /// Each posted buffer, oldest first, and its slot.
    posted: VecDeque<(u64, Vec<Buffer>)>,
    free: VecDeque<u64>,
    /// What the pool holds, but for the posted buffers.
    expected: Vec<u8>,
}

impl Lender {
    /// Connects to the NIC `name`, and posts all its buffers.
    pub fn start(host: &Host, name: &str, features: u64, shape: Shape) -> Self {
        // All of it gets pinned. Its regions lie in their file in the opposite order.
        let memory =
            Memory::with_regions(2, 1 << 20, skvm_rig::front::memory::Backing::Shared).unwrap();
        memory.preallocate().unwrap();
        let pool = skvm_rig::front::memory::START + (3 << 19);
        let options = Options {
            memory: Some(memory),
            ..Options::with(features)
        };
        let connection = Connection::open(&host.socket(name), &options, 2).unwrap();
        let mut lender = Self {
            connection,
            shape,
            pool,
            posted: VecDeque::new(),
            free: VecDeque::new(),
            expected: Vec::new(),
        };
        lender.use_pool(pool);
        lender.connection.start().unwrap();
        lender
    }

    pub fn memory(&self) -> Arc<Memory> {
        self.connection.memory().clone()
    }

    /// Forgets what it has posted, and posts all its buffers from `pool`. The ring must be empty.
    pub fn use_pool(&mut self, pool: u64) {
        self.pool = pool;
        self.expected = pattern(pool, POOL_LEN.try_into().unwrap());
        self.memory().write(pool, &self.expected);
        self.posted.clear();
        self.free = (pool..pool + POOL_LEN)
            .step_by(SLOT.try_into().unwrap())
            .collect();
        self.refill();
    }

    pub fn refill(&mut self) {
        let queue = &mut self.connection.queues[0];
        for slot in self.free.drain(..) {
            let pieces = self
                .shape
                .iter()
                .map(|&(at, len)| Buffer::writable(slot + PAGE + at, len));
            let pieces = Vec::from_iter(pieces);
            queue.ring.add(&pieces).unwrap();
            self.posted.push_back((slot, pieces));
        }
        queue.notify().unwrap();
    }

    /// Waits for the oldest buffer, and returns its frame. The buffer is not posted again yet.
    #[track_caller]
    pub fn take(&mut self) -> Vec<u8> {
        let used = loop {
            match self.connection.queues[0].ring.take().unwrap() {
                Some(used) => break used,
                None => self.connection.wait(0..1).unwrap(),
            }
        };
        let (slot, pieces) = self.posted.pop_front().unwrap();
        self.free.push_back(slot);
        let mut bytes = Vec::new();
        for piece in pieces {
            let place = self.place(piece);
            self.connection
                .memory()
                .read(piece.addr, &mut self.expected[place.clone()]);
            bytes.extend(&self.expected[place]);
        }
        assert_eq!(bytes[..HEADER_LEN], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0]);
        bytes[HEADER_LEN..used.len as usize].to_vec()
    }

    #[track_caller]
    pub fn expect(&mut self, frame: &[u8]) {
        assert_eq!(self.take(), frame);
        self.refill();
    }

    /// Fails if any byte has changed that is not in a posted buffer.
    #[track_caller]
    pub fn check_canaries(&self) {
        let mut now = self.snapshot();
        for &piece in self.posted.iter().flat_map(|(_, pieces)| pieces) {
            now[self.place(piece)].copy_from_slice(&self.expected[self.place(piece)]);
        }
        let changed = now
            .iter()
            .zip(&self.expected)
            .position(|(now, before)| now != before);
        assert_eq!(
            changed, None,
            "a byte outside the posted buffers has changed"
        );
    }

    pub fn snapshot(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.expected.len()];
        self.memory().read(self.pool, &mut bytes);
        bytes
    }

    fn place(&self, piece: Buffer) -> std::ops::Range<usize> {
        let start = usize::try_from(piece.addr - self.pool).unwrap();
        start..start + piece.len as usize
    }
}
