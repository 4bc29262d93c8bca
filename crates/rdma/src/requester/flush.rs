//! Gives back the requests of a queue pair that has failed (10.3.1.6 and 10.3.1.7 of the InfiniBand specification).

use std::time::{Duration, Instant};

use crate::abi::{Event, Status};
use crate::adapter::Adapter;
use crate::completions::{Completion, opcode};
use crate::queue_pair::{Receives, State, index_of};
use crate::work_ring::CONSUMER;

/// The most requests in one step.
const BATCH: usize = 32;
/// A program posts a receive without any doorbell, so its ring is looked at: soon at first, then rarely.
const PAUSE: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(250)];

impl Adapter {
    pub(super) fn flush(&mut self, number: u32) {
        let index = index_of(number);
        for _ in 0..BATCH {
            let Some((cq, completion)) = self.take_any(number) else {
                return self.rest(number);
            };
            self.complete(number, cq, &completion);
            self.session.flushed += 1;
        }
        self.session.schedule(index);
    }

    /// The completion of the next request to flush, and its queue.
    fn take_any(&mut self, number: u32) -> Option<(u32, Completion)> {
        let (pair, memory) = (self.session.find(number)?, &*self.memory);
        let window = &mut pair.life.window;
        if pair.state == State::ReadyToSend {
            window.doomed = window.doomed.checked_sub(1)?;
        }
        let status = window.verdict.take().unwrap_or(Status::Flushed);
        (window.next, window.done) = ((0, 0), 0);
        let send = window
            .jobs
            .pop_front()
            .map(|job| (job.posting.id, job.opcode()));
        let send = send.or_else(|| {
            pair.sends
                .has_more_than(memory, 0)
                .then(|| (pair.sends.id(memory), opcode::SEND))
        });
        if let Some((id, opcode)) = send {
            pair.sends.advance(memory, CONSUMER, 1);
            window.pause = Duration::ZERO;
            return Some((pair.send_cq, Completion::new(id, status, opcode)));
        }
        if pair.state != State::Error {
            return None;
        }
        let id = match (pair.life.receiving.take(), &mut pair.receives) {
            (held, Receives::Own(ring)) => {
                let oldest = || ring.has_more_than(memory, 0).then(|| ring.id(memory));
                let id = held.map(|held| held.id).or_else(oldest)?;
                ring.advance(memory, CONSUMER, 1);
                id
            }
            (held, Receives::Shared(_)) => held?.id,
        };
        window.pause = Duration::ZERO;
        Some((
            pair.receive_cq,
            Completion::new(id, Status::Flushed, opcode::RECEIVE),
        ))
    }

    /// All that has been posted is flushed.
    fn rest(&mut self, number: u32) {
        let Some(pair) = self
            .session
            .find(number)
            .filter(|it| it.state == State::Error)
        else {
            return;
        };
        match pair.receives {
            Receives::Own(_) => {
                let pause = &mut pair.life.window.pause;
                *pause = (2 * *pause).clamp(PAUSE[0], PAUSE[1]);
                let alarm = Instant::now() + *pause;
                self.session.set_alarm(index_of(number), Some(alarm));
            }
            Receives::Shared(_) => {
                if !std::mem::replace(&mut pair.life.has_left_srq, true) {
                    self.events.raise(Event::LastReceive, number);
                }
            }
        }
    }
}
