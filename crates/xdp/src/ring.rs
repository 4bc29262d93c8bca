//! One of the four rings that a socket shares with the kernel. We are its only producer, or its
//! only consumer. The indices run freely, and wrap at 2^32.

use std::io;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::net::xdp::{XdpRingFlags, XdpRingOffset};

use crate::mapping::Mapping;

/// `T` is plain numbers, of which any bits are valid.
pub(crate) struct Ring<T> {
    mapping: Mapping,
    /// Where its words and its entries are in the mapping.
    producer: usize,
    consumer: usize,
    flags: usize,
    entries: usize,
    /// A power of two.
    size: u32,
    /// Our own index, which the kernel may not have been told yet.
    next: u32,
    entry: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    /// Maps the ring of `size` entries at the offset `page` of a socket that has not run yet.
    pub(crate) fn map(
        socket: BorrowedFd<'_>,
        page: u64,
        layout: XdpRingOffset,
        size: u32,
    ) -> io::Result<Self> {
        let flags = layout.flags.ok_or(io::ErrorKind::Unsupported)?;
        let at = |offset: u64| usize::try_from(offset).map_err(io::Error::other);
        let entries = at(layout.desc)?;
        Ok(Self {
            mapping: Mapping::of(socket, page, entries + size as usize * size_of::<T>())?,
            producer: at(layout.producer)?,
            consumer: at(layout.consumer)?,
            flags: at(flags)?,
            entries,
            size,
            next: 0,
            entry: PhantomData,
        })
    }

    #[inline]
    fn word(&self, at: usize) -> &AtomicU32 {
        // SAFETY: the kernel has an aligned word there, mapped for as long as `self` lives.
        unsafe { AtomicU32::from_ptr(self.mapping.bytes(at, 4).cast()) }
    }

    #[inline]
    fn slot(&self, index: u32) -> *mut T {
        let at = self.entries + (index & (self.size - 1)) as usize * size_of::<T>();
        self.mapping.bytes(at, size_of::<T>()).cast()
    }

    /// Whether the driver has stopped looking at the ring, until a system call.
    #[inline]
    pub(crate) fn needs_wakeup(&self) -> bool {
        self.word(self.flags).load(Relaxed) & XdpRingFlags::XDP_RING_NEED_WAKEUP.bits() != 0
    }

    /// For a producer: adds an entry. The caller has no more chunks than the ring has entries,
    /// and gets one back only after the kernel has read its entry, so there is always room.
    #[inline]
    pub(crate) fn push(&mut self, entry: T) {
        // SAFETY: an aligned entry of the ring.
        unsafe { self.slot(self.next).write_volatile(entry) };
        self.next = self.next.wrapping_add(1);
    }

    /// For a producer: lets the kernel see what was pushed.
    #[inline]
    pub(crate) fn submit(&mut self) {
        self.word(self.producer).store(self.next, Release);
    }

    /// For a producer: how many entries the kernel has not said that it has taken.
    #[inline]
    pub(crate) fn untaken(&self) -> u32 {
        self.next
            .wrapping_sub(self.word(self.consumer).load(Acquire))
    }

    /// For a consumer: the entries that wait, oldest first, but for the `skip` oldest.
    #[inline]
    pub(crate) fn waiting(&self, skip: usize) -> impl ExactSizeIterator<Item = T> {
        let count = self
            .word(self.producer)
            .load(Acquire)
            .wrapping_sub(self.next);
        let steps = skip.try_into().unwrap_or(count)..count;
        // SAFETY: an aligned entry of the ring, which the kernel has written.
        steps.map(|step| unsafe { self.slot(self.next.wrapping_add(step)).read_volatile() })
    }

    /// For a consumer: gives the `count` oldest entries back.
    #[inline]
    pub(crate) fn release(&mut self, count: usize) {
        self.next = self
            .next
            .wrapping_add(count.try_into().expect("a ring is small"));
        self.word(self.consumer).store(self.next, Release);
    }
}
