//! What a link has yet to send, and what it awaits answers to.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::SILENT_BEATS;
use crate::fabric::Address;
use crate::wire::Ticket;

/// What a slice counts for besides its bytes.
const SLICE_COST: usize = 1024;

#[derive(Default)]
pub(super) struct Outbox {
    pub messages: Vec<Vec<u8>>,
    pub len: usize,
    /// Addresses that have come or gone. Each is there once, however often a guest changes its mind.
    pub claims: HashMap<Address, bool>,
    /// By port.
    pub in_flight: HashMap<u64, usize>,
    pub spare: Vec<Vec<u8>>,
    /// For how many beats something has been in flight, and nothing has been answered.
    pub unanswered: u32,
    pub is_awaited: bool,
    pub is_closed: bool,
}

impl Outbox {
    pub fn push(&mut self, message: Vec<u8>) {
        self.len += message.capacity();
        self.messages.push(message);
    }

    /// Takes a slice out of flight. False if its port has none there.
    pub fn settle(&mut self, ticket: Ticket) -> bool {
        let Entry::Occupied(mut len) = self.in_flight.entry(ticket.port) else {
            return false;
        };
        match len.get().saturating_sub(cost(ticket)) {
            0 => drop(len.remove()),
            rest => drop(len.insert(rest)),
        }
        self.unanswered = 0;
        true
    }

    /// Counts a beat. True if the other host has owed an answer for too many.
    pub fn is_neglected(&mut self) -> bool {
        self.unanswered += u32::from(!self.in_flight.is_empty());
        self.unanswered > SILENT_BEATS
    }
}

pub(super) fn cost(ticket: Ticket) -> usize {
    ticket.len as usize + SLICE_COST
}

#[test]
fn a_host_that_owes_an_answer_for_too_long_is_given_up() {
    let (mut outbox, port) = (Outbox::default(), 1);
    let beats = |outbox: &mut Outbox| (0..100).take_while(|_| !outbox.is_neglected()).count();
    assert_eq!(beats(&mut outbox), 100);
    outbox.in_flight.insert(port, 2 * SLICE_COST);
    assert_eq!(beats(&mut outbox), SILENT_BEATS as usize);
    assert!(outbox.settle(Ticket {
        port,
        queue_pair: 2,
        round: 3,
        len: 0
    }));
    assert_eq!(beats(&mut outbox), SILENT_BEATS as usize);
}
