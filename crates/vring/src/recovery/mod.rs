//! Takes up a ring whose last device stopped without a word.
//!
//! Chains that were in flight are put back into the ring, in their old order, just ahead of its used
//! place. Those slots are the device's until it has used them, so the driver never looks. The ring
//! then has one plain position again, which any front end can store and migrate.
//! Every step can be repeated, should this process die in it too.

#[cfg(all(test, not(skvm_loom)))]
mod tests;

use crate::error::RingError;
use crate::journal::{Journal, Past};
use crate::layout::{Ring, either};
use crate::memory::GuestMemory;
use crate::queue::QueueSpec;

/// How far a journal can be trusted to be about the ring as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    /// The front end, which throws it away when the guest resets the device.
    FrontEnd,
    /// The back end, which knows of no reset that happened while it was away.
    BackEnd,
}

/// Where a ring really stands, when its front end says `position`.
pub fn recover(
    memory: &GuestMemory,
    spec: &QueueSpec,
    position: u32,
    journal: Option<(&Journal, Keeper)>,
) -> Result<u32, RingError> {
    if let Some(version) = journal.and_then(|(journal, _)| journal.foreign_version()) {
        return Err(RingError::Journal(version));
    }
    let claimed = Ring::new(memory, spec, position)?;
    let is_nic = journal.is_some_and(|(_, keeper)| keeper == Keeper::BackEnd);
    let past = journal.and_then(|(journal, _)| {
        let past = journal.read()?;
        let was_reset = is_nic && matches!(&claimed, Ring::Packed(ring) if ring.is_fresh(&past));
        (!was_reset).then_some(past)
    });
    let found = past.and_then(|past| replay(memory, spec, &past));
    match (found, claimed) {
        (Some(Ring::Split(ring)), _) => Ok(ring.position()),
        (None, Ring::Split(_)) => Ok(position),
        (Some(Ring::Packed(ring)), _) if ring.is_plausible() => Ok(ring.position()),
        // While a NIC's link is down, QEMU itself drops frames, from the place that it believes in.
        // The driver sees none of them until those before that place are dropped too.
        (Some(Ring::Packed(mut ring)), Ring::Packed(qemus)) => {
            let is_mended = qemus.is_plausible()
                && (ring.has_been_used() || is_nic && ring.drop_until_used().is_some());
            is_mended.then_some(position).ok_or(RingError::Lost)
        }
        (_, Ring::Packed(ring)) if ring.is_plausible() => Ok(position),
        _ => Err(RingError::Lost),
    }
}

/// The ring, with its last batch published and its unfinished chains put back.
fn replay(memory: &GuestMemory, spec: &QueueSpec, past: &Past) -> Option<Ring> {
    let mut ring = Ring::new(memory, spec, past.used.into()).ok()?;
    either!(&mut ring, ring => {
        ring.publish_again(&past.batch)?;
        ring.put_back(&past.unfinished)?;
    });
    Some(ring)
}
