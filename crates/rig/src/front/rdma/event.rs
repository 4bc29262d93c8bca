//! What the device tells a driver unasked.

use super::Adapter;
use crate::front::ring::Buffer;
use crate::front::{Error, Result};

const EVENTS: usize = 1;
pub(super) const EVENT_LEN: u32 = 8;

/// An event, with the handle or the queue pair's number that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// There is no session.
    NoSession,
    /// An armed completion queue has a completion.
    Completion(u32),
    /// A completion queue has overflowed.
    Overflow(u32),
    /// A queue pair has failed.
    Fatal(u32),
    /// A queue pair has failed by an invalid request.
    InvalidRequest(u32),
    /// A queue pair has failed by a forbidden access.
    AccessError(u32),
    /// A queue pair that is ready to receive has had its first request.
    Established(u32),
    /// A failed queue pair will take no more from its shared receive queue.
    LastRequest(u32),
    /// A shared receive queue has fewer requests than its limit.
    Limit(u32),
}

impl Event {
    fn decode(kind: u32, name: u32) -> Result<Self> {
        Ok(match kind {
            1 => Self::NoSession,
            2 => Self::Completion(name),
            3 => Self::Overflow(name),
            4 => Self::Fatal(name),
            5 => Self::InvalidRequest(name),
            6 => Self::AccessError(name),
            7 => Self::Established(name),
            8 => Self::LastRequest(name),
            9 => Self::Limit(name),
            _ => return Err(Error::Wrong(format!("an event of the kind {kind}"))),
        })
    }
}

impl Adapter {
    /// The next event, if there is one. Its buffer is posted again.
    pub fn try_event(&mut self) -> Result<Option<Event>> {
        let (memory, queue) = self.connection.queue(EVENTS);
        let Some(used) = queue.ring.take()? else {
            return Ok(None);
        };
        if used.len != EVENT_LEN {
            return Err(Error::Wrong(format!("an event of {} bytes", used.len)));
        }
        let at = self.event_buffers + u64::from(used.id) * u64::from(EVENT_LEN);
        let [kind, name] = [at, at + 4].map(|at| u32::from_le_bytes(memory.array(at)));
        self.post_event_buffers()?;
        Event::decode(kind, name).map(Some)
    }

    /// Waits for the next event.
    pub fn event(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.try_event()? {
                return Ok(event);
            }
            self.connection.wait(EVENTS..EVENTS + 1)?;
        }
    }

    /// The events that have arrived by the time that the device has answered two more commands:
    /// it may answer the first before it has delivered them.
    pub fn events(&mut self) -> Result<Vec<Event>> {
        self.ping()?;
        self.ping()?;
        std::iter::from_fn(|| self.try_event().transpose()).collect()
    }

    /// Fills the virtqueue with buffers.
    pub(super) fn post_event_buffers(&mut self) -> Result<()> {
        let ring = &mut self.connection.queues[EVENTS].ring;
        while ring.free() > 0 {
            let at = self.event_buffers + u64::from(ring.next_id()) * u64::from(EVENT_LEN);
            ring.add(&[Buffer::writable(at, EVENT_LEN)])?;
        }
        // The interface promises that this virtqueue's own kick is not needed.
        ring.publish();
        self.area.announce_event_buffers()
    }
}
