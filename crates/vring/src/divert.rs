//! Lets the kernel write a packet straight into a guest's buffers.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::buffer::{Reader, Segment, Writer};

/// Enough for 64 KiB in the buffers that Linux posts, and for our own two.
const MOST_SEGMENTS: usize = 48;

impl<'a> Writer<'a> {
    /// What the room holds now.
    pub fn contents(self) -> Reader<'a> {
        Reader(self.0)
    }
}

/// Reads one packet from `file` as if into `own`, except that its bytes from `start` on go to
/// `rooms`, for as far as those reach. Returns the packet's length, and how many of its bytes
/// went there. Any further bytes are in `own`, after a gap of that size.
///
/// # Panics
/// If `start` is past the end of `own`.
pub fn read_diverted<'a>(
    file: BorrowedFd<'_>,
    own: &mut [u8],
    start: usize,
    rooms: impl Iterator<Item = Writer<'a>>,
) -> io::Result<(usize, usize)> {
    let whole = |bytes: &mut [u8]| Segment {
        base: bytes.as_mut_ptr(),
        len: bytes.len(),
    };
    let (head, rest) = own.split_at_mut(start);
    let mut list = [Segment::EMPTY; MOST_SEGMENTS];
    list[0] = whole(head);
    let (mut count, mut room) = (1, 0);
    for segment in rooms.flat_map(Writer::segments).take(MOST_SEGMENTS - 2) {
        let len = segment.len.min(rest.len() - room);
        list[count] = Segment { len, ..segment };
        (count, room) = (count + 1, room + len);
    }
    list[count] = whole(&mut rest[room..]);
    let count = (count + 1).try_into().unwrap_or_default();
    // SAFETY: a segment is an iovec, and each of these is ours to write for the length of the call.
    let len = unsafe { libc::readv(file.as_raw_fd(), list.as_ptr().cast(), count) };
    let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
    // A macvtap says how long the packet was, even if it did not fit.
    let len = len.min(own.len());
    Ok((len, len.saturating_sub(start).min(room)))
}
