//! How a lane's requests end: after their operations, after a flush, or not until a pause is over.

use std::io;

use super::RequestLane;
use crate::command::{Command, Kind, Status};
use crate::disk::{Backing, Counters};
use crate::flush::Turn;
use crate::layer::in_memory;
use crate::qcow2::Link;
use crate::request::{Request, Step};
use crate::uring::Operation;

/// The flush's tag. Any other operation has the slot of its request.
const FLUSH: u64 = u64::MAX;

/// Reads and writes since the counters were last added to: how many, and their bytes.
#[derive(Default)]
pub(super) struct Tally {
    reads: (u64, u64),
    writes: (u64, u64),
}

impl Tally {
    pub(super) fn hand_to(&mut self, counters: &Counters) {
        let Self { reads, writes } = std::mem::take(self);
        counters.reads.add(reads.0);
        counters.read_bytes.add(reads.1);
        counters.writes.add(writes.0);
        counters.write_bytes.add(writes.1);
    }
}

impl RequestLane {
    /// Starts a flush for all that wait for one, if it is our turn; true if any went on.
    pub(super) fn flush(&mut self) -> bool {
        if self.unflushed.is_empty() || !self.flushing.is_empty() {
            return false;
        }
        let turn = self.backing.gate.enter(&self.bell);
        if turn == Turn::Wait {
            return false;
        }
        std::mem::swap(&mut self.unflushed, &mut self.flushing);
        match (turn, &mut self.link) {
            // That thread flushes too, and only one of two flushes would learn of a failure.
            (Turn::Go, Some(link)) => link.ask(FLUSH, Request::default()),
            // SAFETY: a flush points to nothing.
            (Turn::Go, None) => unsafe { self.uring.push(Operation::Flush, FLUSH) },
            _ => self.flushed(false),
        }
        true
    }

    /// A failed flush never pauses the device: its data is gone, and a retry would hide that.
    fn flushed(&mut self, durable: bool) {
        let status = if durable { Status::Ok } else { Status::Error };
        while let Some(slot) = self.flushing.pop() {
            self.finish(slot, status);
        }
    }

    /// Sees to completed operations; true if there were any.
    pub(super) fn reap(&mut self) -> bool {
        let mut any = false;
        while let Some((tag, result)) = self.uring.pop() {
            any = true;
            if tag == FLUSH {
                self.backing.gate.leave(result == 0);
                self.flushed(result == 0);
                continue;
            }
            let slot = in_memory(tag);
            match self.slots[slot].advance(result) {
                Step::Again => self.issue(slot),
                Step::Done => self.succeed(slot),
                Step::Failed(errno) => self.fail(slot, &io::Error::from_raw_os_error(errno)),
            }
        }
        while let Some(answer) = self.link.as_mut().and_then(Link::answer) {
            any = true;
            if answer.tag == FLUSH {
                self.backing.gate.leave(answer.outcome.is_ok());
                self.flushed(answer.outcome.is_ok());
                continue;
            }
            let slot = in_memory(answer.tag);
            self.slots[slot] = answer.request;
            match answer.outcome {
                Ok(()) if self.slots[slot].is_aimed() => self.issue(slot),
                Ok(()) => self.succeed(slot),
                Err(error) => self.fail(slot, &error),
            }
        }
        any
    }

    #[inline]
    fn succeed(&mut self, slot: usize) {
        if self.write_through && self.slots[slot].command.kind != Kind::Read {
            // Its flush may have to wait for a thread that waits for this pin.
            self.unpin(slot);
            self.unflushed.push(slot);
        } else {
            self.finish(slot, Status::Ok);
        }
    }

    /// The host's storage has failed a request.
    #[cold]
    fn fail(&mut self, slot: usize, error: &io::Error) {
        let Backing { options, gate, .. } = &*self.backing;
        // Once writes are lost, there is nothing that the operator could mend before resuming.
        if !options.on_error.pauses_for(error) || gate.is_lost() {
            return self.finish(slot, Status::Error);
        }
        self.unpin(slot);
        let request = &mut self.slots[slot];
        request.end();
        self.ring
            .suspend(&mut request.held, format!("a request failed: {error}"));
        self.free.push(slot);
    }

    #[inline]
    fn unpin(&mut self, slot: usize) {
        if let Some(link) = &self.link {
            link.unpin(&mut self.slots[slot]);
        }
    }

    /// Gives a request its status, and hands it back.
    #[inline]
    pub(super) fn finish(&mut self, slot: usize, status: Status) {
        self.unpin(slot);
        let (request, counters) = (&mut self.slots[slot], &*self.backing.counters);
        let Command { kind, len, .. } = request.command;
        let add = |(count, bytes): &mut (u64, u64)| (*count, *bytes) = (*count + 1, *bytes + len);
        match kind {
            _ if status != Status::Ok => counters.errors.add(1),
            Kind::Read => add(&mut self.tally.reads),
            Kind::Write => add(&mut self.tally.writes),
            Kind::Flush => counters.flushes.add(1),
            Kind::Discard => counters.discards.add(1),
            Kind::Zero { .. } => counters.write_zeroes.add(1),
            Kind::Identify => {}
        }
        if request.end() && matches!(kind, Kind::Read | Kind::Write) {
            counters.bounced.add(1);
        }
        let chain = request.held.chain();
        let (written, mut last) = (chain.writable(), chain.writer());
        last.skip(last.len() - 1);
        last.write(&(status as u32).to_le_bytes()[..1]);
        self.ring.queue.finish(&mut request.held, written);
        self.free.push(slot);
    }
}
