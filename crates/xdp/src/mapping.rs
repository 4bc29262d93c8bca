//! Memory that is mapped until it is dropped.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::{io, ptr};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub(crate) struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: a mapping is tied to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub(crate) fn of(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel picks the address, so nothing of ours is replaced.
        let base = unsafe { mmap(ptr::null_mut(), len, READ_WRITE, flags, file, offset) }?.cast();
        Ok(Self { base, len })
    }

    /// Addresses with nothing behind them.
    pub(crate) fn reserve(len: usize) -> io::Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: as above.
        let base =
            unsafe { mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), flags) }?.cast();
        Ok(Self { base, len })
    }

    /// Puts `len` bytes of `file`, from `offset` on, `at` bytes into a reservation.
    ///
    /// # Safety
    /// `len` is a whole number of the file's pages, since the kernel would round it up.
    pub(crate) unsafe fn place(
        &mut self,
        at: usize,
        len: usize,
        file: BorrowedFd<'_>,
        offset: u64,
    ) -> io::Result<()> {
        let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: `bytes` has checked that only a part of this mapping is replaced.
        unsafe {
            mmap(
                self.bytes(at, len).cast(),
                len,
                READ_WRITE,
                flags,
                file,
                offset,
            )
        }?;
        Ok(())
    }

    /// Faults `range` in, a little at a time. Pinning would do that in one go, and meanwhile no
    /// thread of this process could map anything, nor start.
    pub(crate) fn populate(&self, range: Range<usize>) {
        const STEP: usize = 4 << 20;
        for at in range.clone().step_by(STEP) {
            let len = STEP.min(range.end - at);
            // SAFETY: no content changes. Before Linux 5.14 it fails, and pinning does it all.
            let _ = unsafe { madvise(self.bytes(at, len).cast(), len, Advice::LinuxPopulateWrite) };
        }
    }

    /// The address of `len` bytes, from `at` on.
    ///
    /// # Panics
    /// If they are not all in the mapping.
    #[inline]
    pub(crate) fn bytes(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at <= self.len && len <= self.len - at);
        self.base.wrapping_add(at)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever refers to the mapping has borrowed it.
        let _ = unsafe { munmap(self.base.cast(), self.len) };
    }
}
