//! Queue pairs: creating, connecting and posting.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{
    Adapter, Area, Attributes, Completion, CompletionQueue, Gid, Kind, Peer, Piece, Request, Shape,
    Slot, State, WorkRing, command,
};
use crate::front::{Error, Result};

/// A queue pair.
#[derive(Debug)]
pub struct QueuePair {
    /// Its number.
    pub number: u32,
    /// The address that it sends from.
    pub gid: Gid,
    /// Whom it is connected to.
    pub peer: Peer,
    /// What its next change of state carries.
    pub attributes: Attributes,
    /// Its send ring.
    pub send_ring: WorkRing,
    /// Its receive ring, unless it takes from a shared queue.
    pub receive_ring: Option<WorkRing>,
    area: Arc<Area>,
}

impl QueuePair {
    /// How others name it.
    pub fn name(&self) -> Peer {
        Peer {
            gid: self.gid,
            number: self.number,
        }
    }

    /// Posts a request, and rings the doorbell.
    #[inline]
    pub fn post(&mut self, request: &Request) -> Result<()> {
        self.post_slot(&request.encode())
    }

    /// The same with any bytes.
    #[inline]
    pub fn post_slot(&mut self, bytes: &[u8]) -> Result<()> {
        self.send_ring.push(bytes)?;
        self.ring()
    }

    /// Posts a receive. In the error state, [`ring`](Self::ring) must follow.
    #[inline]
    pub fn receive(&mut self, id: u64, pieces: &[Piece]) -> Result<()> {
        self.receives().push(&Slot::receive(id, pieces))
    }

    /// Its receive ring.
    ///
    /// # Panics
    /// If it takes from a shared queue.
    #[inline]
    pub fn receives(&mut self) -> &mut WorkRing {
        self.receive_ring
            .as_mut()
            .expect("it has no ring of its own")
    }

    /// Rings its doorbell.
    #[inline]
    pub fn ring(&self) -> Result<()> {
        self.area.ring(self.number)
    }
}

/// A queue pair with two completion queues of its own.
#[derive(Debug)]
pub struct Endpoint {
    /// The queue pair.
    pub pair: QueuePair,
    /// The completions of its send ring.
    pub sent: CompletionQueue,
    /// Those of its receives.
    pub received: CompletionQueue,
}

impl Endpoint {
    /// Posts a request, and waits for the next completion of the send ring.
    pub fn run(&mut self, request: &Request) -> Result<Completion> {
        self.pair.post(request)?;
        self.sent.wait()
    }
}

impl Deref for Endpoint {
    type Target = QueuePair;

    fn deref(&self) -> &QueuePair {
        &self.pair
    }
}

impl DerefMut for Endpoint {
    fn deref_mut(&mut self) -> &mut QueuePair {
        &mut self.pair
    }
}

impl Adapter {
    /// Creates a queue pair on the completion queues with these handles.
    pub fn queue_pair(&mut self, shape: &Shape, sent: u32, received: u32) -> Result<QueuePair> {
        let send_ring = self.add_ring(shape.slots, shape.slot_len)?;
        let receive_ring = match shape.shared {
            Some(_) => None,
            None => Some(self.add_ring(shape.slots, shape.slot_len)?),
        };
        let ring = [shape.slots, shape.slot_len].map(u64::from);
        let head = [
            command::CREATE_QP,
            shape.domain.unwrap_or(self.domain).into(),
            shape.kind as u64,
            sent.into(),
            received.into(),
            shape.shared.unwrap_or(0).into(),
            shape.signal_all.into(),
        ];
        let second = shape.shared.map_or(ring, |_| [0; 2]);
        Ok(QueuePair {
            number: self.create(&[&head[..], &ring, &second].concat())?,
            gid: self.gid,
            peer: Peer::default(),
            attributes: Attributes::default(),
            send_ring,
            receive_ring,
            area: self.area.clone(),
        })
    }

    /// Creates a queue pair, and completion queues that have twice as many slots.
    pub fn endpoint(&mut self, shape: &Shape) -> Result<Endpoint> {
        let sent = self.completion_queue(2 * shape.slots)?;
        let received = self.completion_queue(2 * shape.slots)?;
        Ok(Endpoint {
            pair: self.queue_pair(shape, sent.handle, received.handle)?,
            sent,
            received,
        })
    }

    /// The same for datagrams, ready to send.
    pub fn datagram_endpoint(&mut self) -> Result<Endpoint> {
        let mut endpoint = self.endpoint(&Shape::of(Kind::Datagram))?;
        self.join(&mut endpoint, Peer::default(), &Attributes::default())?;
        Ok(endpoint)
    }

    /// Takes a queue pair one step, to `state`.
    pub fn modify(&mut self, pair: &QueuePair, state: State) -> Result<()> {
        let with = &pair.attributes;
        let head = [pair.number, state as u32, with.access, with.q_key];
        let tail = [
            pair.peer.number,
            with.receive_psn,
            with.send_psn,
            with.timeout,
            with.retries,
            with.rnr_retries,
            with.rnr_timer,
        ];
        let words = [
            &[command::MODIFY_QP][..],
            &head.map(u64::from),
            &pair.gid.words(),
            &pair.peer.gid.words(),
            &tail.map(u64::from),
        ];
        self.perform(&words.concat()).map(drop)
    }

    /// Takes a queue pair from its reset state until it is ready to send to `peer`.
    pub fn join(&mut self, pair: &mut QueuePair, peer: Peer, with: &Attributes) -> Result<()> {
        (pair.peer, pair.attributes) = (peer, *with);
        let steps = [State::Init, State::ReadyToReceive, State::ReadyToSend];
        steps.into_iter().try_for_each(|it| self.modify(pair, it))
    }

    /// The state that the device has it in.
    pub fn state(&mut self, pair: &QueuePair) -> Result<State> {
        Ok(
            match self.number(&[command::QUERY_QP, pair.number.into()])? {
                0 => State::Reset,
                1 => State::Init,
                2 => State::ReadyToReceive,
                3 => State::ReadyToSend,
                5 => State::SendError,
                6 => State::Error,
                other => return Err(Error::Wrong(format!("the state {other}"))),
            },
        )
    }

    /// Destroys a queue pair and its completion queues.
    pub fn close(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.destroy(command::DESTROY_QP, endpoint.number)?;
        self.destroy(command::DESTROY_CQ, endpoint.sent.handle)?;
        self.destroy(command::DESTROY_CQ, endpoint.received.handle)
    }
}

/// Creates a queue pair on each adapter, and connects the two.
pub fn connect(
    a: &mut Adapter,
    b: &mut Adapter,
    shape: &Shape,
    with: &Attributes,
) -> Result<(Endpoint, Endpoint)> {
    let (mut near, mut far) = (a.endpoint(shape)?, b.endpoint(shape)?);
    a.join(&mut near, far.name(), with)?;
    b.join(&mut far, near.name(), with)?;
    Ok((near, far))
}
