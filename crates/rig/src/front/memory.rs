//! A guest's RAM: regions of memory files, as QEMU's `memory-backend-memfd` makes them.
//!
//! The whole guest-physical address space is one window of our own, and each region is mapped
//! into it at its guest address. So an access is one addition, even if it straddles regions.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use vhost::VhostUserMemoryRegionInfo;

/// The guest address of the first region. Neither zero nor small enough for 32 bits, so that a
/// back end cannot get away with an offset or a truncated address.
pub const START: u64 = 1 << 32;
/// The end of the guest-physical address space.
pub const END: u64 = 1 << 33;
/// The size of a huge page.
pub const HUGE_PAGE: u64 = 2 << 20;

const PAGE: u64 = 4096;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
/// The window, and slack to align it for huge pages.
const RESERVED: usize = (1 << 33) + (2 << 20);

/// What backs a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Ordinary pages.
    Shared,
    /// Pages of [`HUGE_PAGE`] bytes, which must have been reserved.
    Huge,
    /// A private mapping, as with `share=off`: the back end sees none of our writes.
    Private,
}

/// A stretch of guest memory.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its guest address.
    pub start: u64,
    /// Its size in bytes.
    pub len: u64,
    /// The file behind it.
    pub file: Arc<File>,
    /// Where it starts in that file.
    pub offset: u64,
}

/// Guest memory, and an allocator for it. Accesses panic beyond [`END`].
#[derive(Debug)]
pub struct Memory {
    reservation: *mut u8,
    window: *mut u8,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    regions: Vec<Region>,
    untouched: std::ops::Range<u64>,
    /// Freed blocks, by size.
    free: HashMap<u64, Vec<u64>>,
}

// SAFETY: the pointers are to a mapping that this value owns, and that is tied to no thread.
unsafe impl Send for Memory {}
// SAFETY: the window is shared with another process anyway. It is only copied from and to, or
// accessed atomically, and no reference to its plain bytes is ever made.
unsafe impl Sync for Memory {}

impl Memory {
    /// One region of `len` bytes. Pages cost nothing until they are touched.
    pub fn new(len: u64) -> io::Result<Arc<Self>> {
        Self::with_regions(1, len, Backing::Shared)
    }

    /// `count` regions of `len` bytes each, adjacent from [`START`] on. They lie in their file in
    /// the opposite order, so that an access that runs off a region's end finds the wrong bytes.
    pub fn with_regions(count: u64, len: u64, backing: Backing) -> io::Result<Arc<Self>> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let reservation: *mut u8 =
            unsafe { mmap_anonymous(ptr::null_mut(), RESERVED, READ_WRITE, flags) }?.cast();
        let memory = Self {
            reservation,
            window: reservation.wrapping_add(reservation.align_offset(size(HUGE_PAGE))),
            state: Mutex::new(State {
                untouched: START..START + count * len,
                ..State::default()
            }),
        };
        let file = memory_file(count * len, backing)?;
        for index in 0..count {
            let region = Region {
                start: START + index * len,
                len,
                file: file.clone(),
                offset: (count - 1 - index) * len,
            };
            memory.map(region, backing)?;
        }
        Ok(Arc::new(memory))
    }

    /// Allocates every page, as QEMU's `prealloc` does.
    pub fn preallocate(&self) -> io::Result<()> {
        let allocate = |it: &Region| {
            rustix::fs::fallocate(
                &*it.file,
                rustix::fs::FallocateFlags::empty(),
                it.offset,
                it.len,
            )
        };
        Ok(self.regions().iter().try_for_each(allocate)?)
    }

    /// Plugs in a region with a file of its own. The allocator does not use it.
    pub fn add(&self, start: u64, len: u64) -> io::Result<Region> {
        let region = Region {
            start,
            len,
            file: memory_file(len, Backing::Shared)?,
            offset: 0,
        };
        self.map(region.clone(), Backing::Shared)?;
        Ok(region)
    }

    /// Unplugs a region. Its bytes stay readable here until another takes its place.
    pub fn remove(&self, region: &Region) {
        let regions = &mut self.state().regions;
        regions.retain(|other| other.start != region.start);
    }

    /// The regions that are plugged in.
    pub fn regions(&self) -> Vec<Region> {
        self.state().regions.clone()
    }

    /// A region as vhost-user describes it.
    pub fn describe(&self, region: &Region) -> VhostUserMemoryRegionInfo {
        VhostUserMemoryRegionInfo {
            guest_phys_addr: region.start,
            memory_size: region.len,
            userspace_addr: self.user_address(region.start),
            mmap_offset: region.offset,
            mmap_handle: region.file.as_raw_fd(),
        }
    }

    /// Where a guest address lies in this process.
    pub fn user_address(&self, addr: u64) -> u64 {
        self.pointer(addr, 0).addr() as u64
    }

    /// The address of `len` unused bytes, aligned to their size or to a page, whichever is less.
    ///
    /// # Panics
    /// If the memory was made too small.
    pub fn allocate(&self, len: u64) -> u64 {
        let block = len.next_power_of_two();
        let mut state = self.state();
        if let Some(addr) = state.free.get_mut(&block).and_then(Vec::pop) {
            return addr;
        }
        let addr = state.untouched.start.next_multiple_of(block.min(PAGE));
        assert!(
            addr + block <= state.untouched.end,
            "no room for {len} more bytes; give the guest more memory"
        );
        state.untouched.start = addr + block;
        addr
    }

    /// Gives back what [`allocate`](Self::allocate) returned for `len`.
    pub fn free(&self, addr: u64, len: u64) {
        let block = len.next_power_of_two();
        self.state().free.entry(block).or_default().push(addr);
    }

    /// Copies `bytes` to `addr`.
    #[inline]
    pub fn write(&self, addr: u64, bytes: &[u8]) {
        let to = self.pointer(addr, bytes.len());
        // SAFETY: `pointer` checked the range, and no slice can refer to the window.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) }
    }

    /// Fills `bytes` from `addr`.
    #[inline]
    pub fn read(&self, addr: u64, bytes: &mut [u8]) {
        let from = self.pointer(addr, bytes.len());
        // SAFETY: `pointer` checked the range, and no slice can refer to the window.
        unsafe { ptr::copy_nonoverlapping(from, bytes.as_mut_ptr(), bytes.len()) }
    }

    /// Copies `len` bytes to `addr`, from the address `from` of `source`.
    #[inline]
    pub fn copy_from(&self, addr: u64, source: &Self, from: u64, len: usize) {
        // SAFETY: `pointer` checked both ranges, which may overlap.
        unsafe { ptr::copy(source.pointer(from, len), self.pointer(addr, len), len) }
    }

    /// The `N` bytes at `addr`.
    #[inline]
    pub fn array<const N: usize>(&self, addr: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.read(addr, &mut bytes);
        bytes
    }

    /// The aligned 16-bit field at `addr`.
    #[inline]
    pub fn u16(&self, addr: u64) -> &AtomicU16 {
        // SAFETY: `field` checked range and alignment, and the window lives as long as `self`.
        unsafe { AtomicU16::from_ptr(self.field(addr)) }
    }

    /// The aligned 32-bit field at `addr`.
    #[inline]
    pub fn u32(&self, addr: u64) -> &AtomicU32 {
        // SAFETY: `field` checked range and alignment, and the window lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.field(addr)) }
    }

    /// The aligned 64-bit field at `addr`.
    #[inline]
    pub fn u64(&self, addr: u64) -> &AtomicU64 {
        // SAFETY: `field` checked range and alignment, and the window lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.field(addr)) }
    }

    /// Clears `len` bytes, an even number, at the even address `addr`.
    pub(super) fn zero(&self, addr: u64, len: u64) {
        for at in (addr..addr + len).step_by(2) {
            self.u16(at).store(0, Relaxed);
        }
    }

    #[inline]
    fn field<T>(&self, addr: u64) -> *mut T {
        assert!(addr.is_multiple_of(size_of::<T>() as u64));
        self.pointer(addr, size_of::<T>()).cast()
    }

    #[inline]
    fn pointer(&self, addr: u64, len: usize) -> *mut u8 {
        assert!(addr <= END && len as u64 <= END - addr);
        self.window.wrapping_add(size(addr))
    }

    fn map(&self, region: Region, backing: Backing) -> io::Result<()> {
        let len = size(region.len);
        let at = self.pointer(region.start, len).cast();
        let flags = MapFlags::FIXED
            | match backing {
                Backing::Private => MapFlags::PRIVATE,
                Backing::Shared | Backing::Huge => MapFlags::SHARED,
            };
        // SAFETY: this replaces part of our own window, which stays readable and writable.
        unsafe { mmap(at, len, READ_WRITE, flags, &region.file, region.offset) }?;
        self.state().regions.push(region);
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|held| held.into_inner())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every reference into it borrowed `self`.
        let _ = unsafe { munmap(self.reservation.cast(), RESERVED) };
    }
}

#[inline]
fn size(bytes: u64) -> usize {
    usize::try_from(bytes).expect("the host has 64 bits")
}

fn memory_file(len: u64, backing: Backing) -> io::Result<Arc<File>> {
    let mut flags = MemfdFlags::CLOEXEC;
    if backing == Backing::Huge {
        flags |= MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB;
    }
    let file = File::from(memfd_create("guest-ram", flags)?);
    file.set_len(len)?;
    Ok(Arc::new(file))
}
