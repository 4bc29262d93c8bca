//! The frame by which switches learn that a guest has migrated here.

use crate::batch::{Batch, Scratch};
use crate::offload::Offloads;
use crate::plug::Plug;

/// The shortest frame, without its checksum.
const FRAME_LEN: usize = 60;
/// RARP; then a reverse request about Ethernet and IPv4 addresses, of 6 and 4 bytes (RFC 903).
const REQUEST: [u8; 10] = [0x80, 0x35, 0, 1, 0x08, 0, 6, 4, 0, 3];

/// Broadcasts a RARP request from `mac`. It is filtered and tagged as the guest's own frames are.
pub(crate) fn send(plug: &Plug, mac: [u8; 6]) {
    let mut frame = [&[0xff; 6][..], &mac, &REQUEST, &mac, &[0; 4], &mac].concat();
    frame.resize(FRAME_LEN, 0);
    let mut scratch = Scratch::default();
    let mut batch = Batch::new(plug, 0, Offloads::NONE, &mut scratch);
    batch.add(frame.as_slice().into());
    batch.deliver();
}
