//! The numbers of docs/rdma-device.md.

use std::net::Ipv6Addr;

/// A port's address. In RoCE v2 that is an IP address, with those of version 4 mapped.
pub(crate) type Gid = Ipv6Addr;

pub(crate) const VERSION: u64 = 1;
pub(crate) const PAGE: u64 = 4096;

/// The low bits of a queue pair's number.
pub(crate) const INDEX_BITS: u32 = 12;
/// The most queue pairs of one device. The index 0 is unused, and 1 is for management.
pub const MAX_QUEUE_PAIRS: u32 = (1 << INDEX_BITS) - 2;
pub(crate) const MANAGEMENT_QP: u32 = 1;
pub(crate) const PSN_MASK: u32 = (1 << 24) - 1;

pub(crate) const MAX_PIECES: usize = 32;
pub(crate) const MAX_INLINE: usize = 512;
pub(crate) const MAX_REQUEST_LEN: u32 = 1 << 31;
pub(crate) const MAX_DATAGRAM_LEN: u32 = 4096;

/// Offsets in the area.
pub(crate) mod area {
    pub(crate) const SUMMARY: u64 = 0;
    pub(crate) const WANTS_KICK: u64 = 128;
    pub(crate) const BITS: u64 = 512;
    pub(crate) const HANDLES: u64 = super::PAGE;
    pub(crate) const HANDLE_LEN: u64 = 64;
    pub(crate) const LEN: u64 = HANDLES + 4096 * HANDLE_LEN;
}

/// What a region or a queue pair allows.
pub(crate) mod access {
    /// Reading one's own region needs no right.
    pub(crate) const LOCAL_READ: u8 = 0;
    pub(crate) const LOCAL_WRITE: u8 = 1;
    pub(crate) const REMOTE_WRITE: u8 = 2;
    pub(crate) const REMOTE_READ: u8 = 4;
    pub(crate) const ATOMIC: u8 = 8;
    pub(crate) const ALL: u8 = 15;
}

/// How a work request has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Success = 0,
    LocalLength = 1,
    LocalOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    RemoteInvalid = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetriesExceeded = 12,
    RnrRetriesExceeded = 13,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    NoSession = 1,
    Completion = 2,
    Overflow = 3,
    Fatal = 4,
    InvalidRequest = 5,
    AccessError = 6,
    Established = 7,
    LastReceive = 8,
    SrqLimit = 9,
}

/// The little-endian number at `at`.
#[inline(always)]
pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(array_at(bytes, at))
}

#[inline(always)]
pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(array_at(bytes, at))
}

#[inline(always)]
pub(crate) fn array_at<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("a fixed offset")
}
