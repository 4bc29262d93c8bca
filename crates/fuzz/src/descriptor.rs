//! A descriptor as it lies in guest memory (virtio 1.2, 2.7.5 and 2.8.13).

use skvm_vring::Layout;

pub(crate) const LEN: usize = 16;
pub(crate) const NEXT: u16 = 1;
pub(crate) const WRITE: u16 = 2;
pub(crate) const INDIRECT: u16 = 4;
pub(crate) const AVAIL: u16 = 1 << 7;
pub(crate) const USED: u16 = 1 << 15;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Descriptor {
    pub(crate) address: u64,
    pub(crate) len: u32,
    pub(crate) flags: u16,
    /// The next descriptor in a split ring, or the buffer's id in a packed one.
    pub(crate) link: u16,
}

impl Descriptor {
    pub(crate) fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn encode(&self, layout: Layout) -> [u8; LEN] {
        let (third, fourth) = match layout {
            Layout::Split => (self.flags, self.link),
            Layout::Packed => (self.link, self.flags),
        };
        let tail = u64::from(self.len) | u64::from(third) << 32 | u64::from(fourth) << 48;
        (u128::from(self.address) | u128::from(tail) << 64).to_le_bytes()
    }

    pub(crate) fn decode(layout: Layout, bytes: [u8; LEN]) -> Self {
        let [address @ .., a, b, c, d, e, f, g, h] = bytes;
        let (third, fourth) = (u16::from_le_bytes([e, f]), u16::from_le_bytes([g, h]));
        let (flags, link) = match layout {
            Layout::Split => (third, fourth),
            Layout::Packed => (fourth, third),
        };
        Self {
            address: u64::from_le_bytes(address),
            len: u32::from_le_bytes([a, b, c, d]),
            flags,
            link,
        }
    }
}
