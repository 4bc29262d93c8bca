//! A socket's area (its UMEM): any memory of a guest's, and after that chunks of our own.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{MemfdFlags, fstat, fstatfs, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::net::sockopt::set_xdp_umem_reg;
use rustix::net::xdp::{XdpUmemReg, XdpUmemRegFlags};

use crate::mapping::Mapping;

/// How far into its chunk the kernel puts a frame: `XDP_PACKET_HEADROOM`.
pub const HEADROOM: usize = 256;
/// The largest MTU whose frames fit one chunk.
pub const MAX_MTU: u32 = 3814;
/// The most extents of guest memory in one area.
pub const MAX_EXTENTS: usize = 32;

/// The most guest memory in one area. The kernel's records of it take about 6% as much, and it makes
/// them under a lock on all of the host's network devices.
pub const MAX_GUEST_LEN: usize = 16 << 30;

/// The size of our own chunks.
pub(crate) const OWN_CHUNK_LEN: usize = 4096;
/// Our own chunks for frames that arrive, and then for those that leave. Each ring has as many.
pub(crate) const RX_CHUNKS: u32 = 1024;
pub(crate) const TX_CHUNKS: u32 = 512;
pub(crate) const OWN_LEN: usize = (RX_CHUNKS + TX_CHUNKS) as usize * OWN_CHUNK_LEN;
const LARGEST_PAGE: usize = 1 << 30;

/// A stretch of a file of guest memory, in whole pages of that file.
#[derive(Clone, Copy, Debug)]
pub struct Extent<'a> {
    /// A memfd, or a file on tmpfs or hugetlbfs.
    pub file: BorrowedFd<'a>,
    /// Where it starts in that.
    pub offset: u64,
    /// Its length.
    pub len: usize,
}

/// The size of a chunk of guest memory, for a device with `mtu`. Some cards, such as the 82599, round
/// the room for a frame down to whole kilobytes. The kernel takes no chunk above a page.
pub(crate) fn chunk_len(mtu: u32) -> io::Result<usize> {
    match mtu {
        // With an Ethernet header, two tags and the check sequence.
        ..=2022 => Ok(HEADROOM + 2048),
        2023..=MAX_MTU => Ok(OWN_CHUNK_LEN),
        _ => Err(Errno::MSGSIZE.into()),
    }
}

/// Makes `guest` and a new file, one after the other, the area of `socket`, and returns that file.
/// The pages stay pinned until the socket is closed. They are mapped here only during this call,
/// and never read.
pub(crate) fn register(
    socket: BorrowedFd<'_>,
    guest: &[Extent<'_>],
    chunk_len: usize,
) -> io::Result<OwnedFd> {
    check(guest)?;
    let own = memfd_create("skvm-xdp", MemfdFlags::CLOEXEC)?;
    let last = Extent {
        file: own.as_fd(),
        offset: 0,
        len: OWN_LEN,
    };
    ftruncate(&own, last.len as u64)?;
    let extents = || guest.iter().chain([&last]);
    let reserved = extents().try_fold(LARGEST_PAGE, |sum, extent| sum.checked_add(extent.len));
    let mut window = Mapping::reserve(reserved.ok_or(Errno::INVAL)?)?;
    let start = window.bytes(0, 0).align_offset(LARGEST_PAGE);
    let mut end = start;
    for extent in extents() {
        if !extent.len.is_multiple_of(page_len(extent.file)?) {
            return Err(Errno::INVAL.into());
        }
        // SAFETY: just checked.
        unsafe { window.place(end, extent.len, extent.file, extent.offset) }?;
        end += extent.len;
    }
    window.populate(start..end);
    let chunk_len = if guest.is_empty() {
        OWN_CHUNK_LEN
    } else {
        chunk_len
    };
    let area = XdpUmemReg {
        addr: window.bytes(start, end - start).expose_provenance() as u64,
        len: (end - start) as u64,
        chunk_size: chunk_len.try_into().map_err(io::Error::other)?,
        headroom: 0,
        flags: match guest {
            [] => XdpUmemRegFlags::empty(),
            _ => XdpUmemRegFlags::XDP_UMEM_UNALIGNED_CHUNK_FLAG,
        },
        tx_metadata_len: 0,
    };
    set_xdp_umem_reg(socket, area)?;
    Ok(own)
}

/// A front end chooses the size of its memory, so it must have paid for that itself: a page that we
/// were the first to touch would be charged to us.
fn check(guest: &[Extent<'_>]) -> io::Result<()> {
    if guest
        .iter()
        .fold(0, |sum: usize, it| sum.saturating_add(it.len))
        > MAX_GUEST_LEN
    {
        return Err(Errno::FBIG.into());
    }
    for extent in guest {
        page_len(extent.file)?;
        let stat = fstat(extent.file)?;
        if stat.st_blocks.saturating_mul(512) < stat.st_size {
            return Err(Errno::NODATA.into());
        }
    }
    Ok(())
}

/// Only pages that are never written back to a disk can be pinned for long.
fn page_len(file: BorrowedFd<'_>) -> io::Result<usize> {
    let file_system = fstatfs(file)?;
    match file_system.f_type {
        libc::TMPFS_MAGIC => Ok(rustix::param::page_size()),
        libc::HUGETLBFS_MAGIC => file_system.f_bsize.try_into().map_err(io::Error::other),
        _ => Err(Errno::MEDIUMTYPE.into()),
    }
}
