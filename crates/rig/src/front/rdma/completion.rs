//! Completion queues, and what they hold.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::thread;
use std::time::{Duration, Instant};

use super::{Adapter, WorkRing, command};
use crate::front::{Error, PATIENCE, Result};

const SLOT_LEN: u32 = 64;
const ARMING: u64 = 8;
const HAS_HEADER: u32 = 1;
const HAS_IMMEDIATE: u32 = 2;
/// How long a wait spins before it leaves the CPU to a device that may share it.
const SPIN: Duration = Duration::from_micros(50);

/// How a request ended: section 11.6.2 of the InfiniBand specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It was carried out.
    Success,
    /// It is too long, or a receive is too short.
    LocalLength,
    /// It makes no sense.
    LocalOperation,
    /// Its pieces are not the queue pair's to use so.
    LocalProtection,
    /// Its queue pair had failed.
    Flushed,
    /// A receive was used up by a write that was refused.
    LocalAccess,
    /// The peer found it invalid.
    RemoteInvalid,
    /// The peer's memory is not the sender's to use so.
    RemoteAccess,
    /// The peer failed to carry it out.
    RemoteOperation,
    /// The peer did not answer.
    RetryExceeded,
    /// The peer had no receive.
    RnrRetryExceeded,
    /// Any other number of `ib_wc_status`.
    Other(u32),
}

/// What a successful request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Done {
    /// It sent.
    Send,
    /// It wrote.
    Write,
    /// It read.
    Read,
    /// It compared, and may have swapped.
    CompareAndSwap,
    /// It added.
    FetchAndAdd,
    /// It received a message.
    Receive,
    /// It received the immediate data of a write.
    Written,
    /// Any other number of `ib_wc_opcode`.
    Other(u32),
}

/// A request that has ended. If it failed, only `id`, `status` and `queue_pair` have a meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's id.
    pub id: u64,
    /// How it ended.
    pub status: Status,
    /// What it did.
    pub done: Done,
    /// How many bytes arrived.
    pub len: u32,
    /// The sender's immediate data.
    pub immediate: Option<u32>,
    /// The queue pair that it belongs to.
    pub queue_pair: u32,
    /// The queue pair that sent the datagram.
    pub sender: u32,
    /// Whether the first 40 bytes that arrived are a routing header.
    pub has_header: bool,
    /// The port's number.
    pub port: u8,
}

impl Completion {
    #[inline]
    fn decode(bytes: [u8; 48]) -> Self {
        let field = |at: usize| u32::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        Self {
            id: u64::from(field(4)) << 32 | u64::from(field(0)),
            status: match field(8) {
                0 => Status::Success,
                1 => Status::LocalLength,
                2 => Status::LocalOperation,
                4 => Status::LocalProtection,
                5 => Status::Flushed,
                8 => Status::LocalAccess,
                9 => Status::RemoteInvalid,
                10 => Status::RemoteAccess,
                11 => Status::RemoteOperation,
                12 => Status::RetryExceeded,
                13 => Status::RnrRetryExceeded,
                other => Status::Other(other),
            },
            done: match field(12) {
                0 => Done::Send,
                1 => Done::Write,
                2 => Done::Read,
                3 => Done::CompareAndSwap,
                4 => Done::FetchAndAdd,
                128 => Done::Receive,
                129 => Done::Written,
                other => Done::Other(other),
            },
            len: field(20),
            immediate: (field(36) & HAS_IMMEDIATE != 0).then_some(field(24)),
            queue_pair: field(28),
            sender: field(32),
            has_header: field(36) & HAS_HEADER != 0,
            port: bytes[46],
        }
    }
}

/// Which completions give an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arming {
    /// Solicited and failed ones.
    Solicited = 1,
    /// All.
    All = 2,
}

/// A completion queue.
#[derive(Debug)]
pub struct CompletionQueue {
    /// Its name in commands and events.
    pub handle: u32,
    /// Its ring.
    pub ring: WorkRing,
    armings: u32,
}

impl CompletionQueue {
    /// The next completion, if there is one.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        Ok(self.ring.pop()?.map(Completion::decode))
    }

    /// Polls until there is one.
    pub fn wait(&mut self) -> Result<Completion> {
        let start = Instant::now();
        loop {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            match start.elapsed() {
                waited if waited < SPIN => std::hint::spin_loop(),
                waited if waited < PATIENCE => thread::sleep(SPIN),
                _ => return Err(Error::Stalled),
            }
        }
    }

    /// Asks for one event.
    pub fn arm(&mut self, arming: Arming) {
        self.armings = self.armings.wrapping_add(4);
        let value = self.armings + arming as u32;
        self.ring.pages.u32(ARMING).store(value, SeqCst);
        fence(SeqCst);
    }
}

impl Adapter {
    /// Creates a completion queue, which holds one completion fewer than it has slots.
    pub fn completion_queue(&mut self, slots: u32) -> Result<CompletionQueue> {
        let ring = self.add_ring(slots, SLOT_LEN)?;
        Ok(CompletionQueue {
            handle: self.create(&[command::CREATE_CQ, slots.into()])?,
            ring,
            armings: 0,
        })
    }
}
