//! The area: the doorbell, and the table of address handles.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use vmm_sys_util::eventfd::EventFd;

use super::{Gid, PAGE, Pages};
use crate::front::Result;

const SUMMARY: u64 = 0;
const WANTS_KICK: u64 = 128;
const BITS: u64 = 512;
const HANDLE_LEN: u64 = 64;

/// What an address handle holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    /// The sender's address.
    pub source: Gid,
    /// The receiver's address.
    pub destination: Gid,
    /// The handle's protection domain.
    pub domain: u32,
    /// For the datagram's header.
    pub flow_label: u32,
    /// For the datagram's header.
    pub traffic_class: u32,
    /// For the datagram's header.
    pub hop_limit: u32,
}

/// The pages through which a driver tells the device of work.
#[derive(Debug)]
pub struct Area {
    /// The doorbell's page, and then those of the address handles.
    pub pages: Pages,
    kick: EventFd,
    kicks: AtomicU64,
}

impl Area {
    /// Its size in bytes.
    pub const LEN: u64 = 65 * PAGE;

    pub(super) fn new(pages: Pages, kick: EventFd) -> Self {
        let kicks = AtomicU64::new(0);
        Self { pages, kick, kicks }
    }

    /// Tells the device that the queue pair with this number has new requests.
    #[inline]
    pub fn ring(&self, number: u32) -> Result<()> {
        let (word, bit) = (u64::from(number >> 6 & 63), number & 63);
        self.pages.u64(BITS + 8 * word).fetch_or(1 << bit, SeqCst);
        self.pages.u64(SUMMARY).fetch_or(1 << word, SeqCst);
        self.kick_if_wanted()
    }

    /// How many kicks the device has asked for here.
    pub fn kicks(&self) -> u64 {
        self.kicks.load(Relaxed)
    }

    /// Writes the address handle with this number.
    pub fn set_route(&self, handle: u32, route: &Route) {
        let numbers = [
            route.domain,
            route.flow_label,
            route.traffic_class,
            route.hop_limit,
        ];
        let at = PAGE + u64::from(handle) * HANDLE_LEN;
        self.pages.write(at, &route.source.0);
        self.pages.write(at + 16, &route.destination.0);
        let numbers = numbers.map(u32::to_le_bytes);
        self.pages.write(at + 32, numbers.as_flattened());
    }

    pub(super) fn announce_event_buffers(&self) -> Result<()> {
        fence(SeqCst);
        self.kick_if_wanted()
    }

    #[inline]
    fn kick_if_wanted(&self) -> Result<()> {
        if self.pages.u32(WANTS_KICK).load(SeqCst) == 1 {
            self.kicks.fetch_add(1, Relaxed);
            self.kick.write(1)?;
        }
        Ok(())
    }
}
