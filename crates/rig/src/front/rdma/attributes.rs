//! What describes a queue pair.

use super::{Gid, access};

/// A queue pair's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The datagram queue pair with the number 1.
    Management = 1,
    /// Reliable and connected.
    Reliable = 2,
    /// Unreliable datagrams.
    Datagram = 4,
}

/// A queue pair's state: section 10.3.1 of the InfiniBand specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// As it was created.
    Reset = 0,
    /// Receives may be posted.
    Init = 1,
    /// It answers requests.
    ReadyToReceive = 2,
    /// It also makes them.
    ReadyToSend = 3,
    /// A datagram has failed. It still receives.
    SendError = 5,
    /// It flushes all that is posted.
    Error = 6,
}

/// What is fixed when a queue pair is created.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Its type.
    pub kind: Kind,
    /// Its protection domain. Unset: the adapter's own.
    pub domain: Option<u32>,
    /// The shared receive queue that it takes from.
    pub shared: Option<u32>,
    /// Whether every request has a completion.
    pub signal_all: bool,
    /// The slots of each ring.
    pub slots: u32,
    /// The bytes of each slot.
    pub slot_len: u32,
}

impl Default for Shape {
    fn default() -> Self {
        Self::of(Kind::Reliable)
    }
}

impl Shape {
    /// Few slots, of the largest size.
    pub fn of(kind: Kind) -> Self {
        Self {
            kind,
            domain: None,
            shared: None,
            signal_all: false,
            slots: 16,
            slot_len: 1024,
        }
    }
}

/// How others name a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// Its port's address.
    pub gid: Gid,
    /// Its number.
    pub number: u32,
}

/// What `MODIFY_QP` carries besides addresses. The default allows all, and waits longer than a test.
#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    /// What the peer may do.
    pub access: u32,
    /// What a datagram must carry to be received.
    pub q_key: u32,
    /// The sequence number that it expects first.
    pub receive_psn: u32,
    /// The one that it sends first.
    pub send_psn: u32,
    /// It waits for an answer for 4.096 µs times 2 to this power, or with 0 for ever.
    pub timeout: u32,
    /// How often it then tries again.
    pub retries: u32,
    /// How often it tries again if the peer has no receive; 7 is for ever.
    pub rnr_retries: u32,
    /// How long the peer waits then, coded as in table 45 of the specification.
    pub rnr_timer: u32,
}

impl Default for Attributes {
    fn default() -> Self {
        Self {
            access: access::ALL,
            q_key: 0x1234_5678,
            // The numbers have 24 bits, so they wrap early in each conversation.
            receive_psn: 0xff_fffd,
            send_psn: 0xff_fffd,
            timeout: 20,
            retries: 7,
            rnr_retries: 7,
            rnr_timer: 12,
        }
    }
}
