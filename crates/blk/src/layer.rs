//! One open file of an image: the image itself, or one of its backing files.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use imago::io_buffers::IoBuffer;
use rustix::fs::{
    Advice, AtFlags, FallocateFlags, OFlags, SeekFrom, StatxFlags, fadvise, fallocate, fcntl_getfl,
    fcntl_setfl, fstatfs, ioctl_blksszget, seek, statx,
};
use rustix::io::{Errno, pread, retry_on_intr};

/// A buffer that starts on a page suits direct I/O anywhere.
pub(crate) const PAGE_LEN: usize = 4096;

/// The `f_type` of file systems that only this kernel writes to, so that its page cache is never
/// stale: ext2 to ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and bcachefs.
const LOCAL: [u32; 7] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
];

/// What direct I/O asks of a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alignment {
    /// Of each buffer's address.
    pub(crate) address: usize,
    /// Of each buffer's length, and of the offset in the image.
    pub(crate) len: usize,
}

/// Its methods wait for the storage, so no I/O core calls them.
#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) file: File,
    pub(crate) is_device: bool,
    /// `None` for cached I/O.
    pub(crate) direct: Option<Alignment>,
    len: AtomicU64,
}

impl Layer {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        let is_direct = fcntl_getfl(&file)?.contains(OFlags::DIRECT);
        let layer = Self {
            is_device: file.metadata()?.file_type().is_block_device(),
            direct: is_direct.then(|| alignment(&file)).flatten(),
            len: 0.into(),
            file,
        };
        layer.measure()?;
        Ok(layer)
    }

    /// Its length, as of the last [`measure`](Self::measure) and our own writes since.
    pub(crate) fn len(&self) -> u64 {
        self.len.load(Relaxed)
    }

    pub(crate) fn measure(&self) -> io::Result<u64> {
        let len = seek(&self.file, SeekFrom::End(0))?;
        self.len.store(len, Relaxed);
        Ok(len)
    }

    /// Drops cached pages that another host may have made stale.
    pub(crate) fn forget_pages(&self) -> io::Result<()> {
        // A block device may be shared, whatever file system its node is on.
        let kind = fstatfs(&self.file)?.f_type;
        let is_local = !self.is_device && u32::try_from(kind).is_ok_and(|it| LOCAL.contains(&it));
        if self.direct.is_none() && !is_local {
            fadvise(&self.file, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }

    /// What offsets and lengths must be multiples of.
    pub(crate) fn grain(&self) -> u64 {
        self.direct.map_or(1, |direct| direct.len as u64)
    }

    /// Fills `into`, with zeroes past the end of the file. Nothing need be aligned.
    pub(crate) fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<()> {
        if self.suits(into, offset) {
            return self.read_aligned(into, offset);
        }
        let (around, _, head) = self.read_around(offset, into.len())?;
        into.copy_from_slice(around.as_ref_range(head..head + into.len()).into_slice());
        Ok(())
    }

    /// Nothing need be aligned, if nobody else writes to the same blocks meanwhile.
    pub(crate) fn write_at(&self, from: &[u8], offset: u64) -> io::Result<()> {
        if self.suits(from, offset) {
            return self.write_aligned(from, offset);
        }
        if (offset | from.len() as u64).is_multiple_of(self.grain()) {
            let mut copy = IoBuffer::new(from.len(), PAGE_LEN)?;
            copy.as_mut().into_slice().copy_from_slice(from);
            return self.write_aligned(copy.as_ref().into_slice(), offset);
        }
        let (mut around, start, head) = self.read_around(offset, from.len())?;
        let part = around.as_mut_range(head..head + from.len());
        part.into_slice().copy_from_slice(from);
        self.write_aligned(around.as_ref().into_slice(), start)
    }

    /// Clears a range without writing to it, or fails with `Unsupported`.
    pub(crate) fn zero(&self, offset: u64, len: u64) -> io::Result<()> {
        match retry_on_intr(|| fallocate(&self.file, FallocateFlags::ZERO_RANGE, offset, len)) {
            Err(Errno::OPNOTSUPP | Errno::INVAL | Errno::NOSYS) => {
                return Err(io::ErrorKind::Unsupported.into());
            }
            other => other?,
        }
        self.len.fetch_max(offset + len, Relaxed);
        Ok(())
    }

    /// Gives a range's space back, where the storage can.
    pub(crate) fn punch(&self, offset: u64, len: u64) {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.file, mode, offset, len);
    }

    fn suits(&self, buffer: &[u8], offset: u64) -> bool {
        self.direct.is_none_or(|direct| {
            buffer.as_ptr().addr().is_multiple_of(direct.address)
                && (offset | buffer.len() as u64).is_multiple_of(self.grain())
        })
    }

    /// The whole blocks around a range, their offset, and where in them the range starts.
    fn read_around(&self, offset: u64, len: usize) -> io::Result<(IoBuffer, u64, usize)> {
        let head = in_memory(offset % self.grain());
        let whole = (head + len).next_multiple_of(in_memory(self.grain()));
        let (mut around, start) = (IoBuffer::new(whole, PAGE_LEN)?, offset - head as u64);
        self.read_aligned(around.as_mut().into_slice(), start)?;
        Ok((around, start, head))
    }

    fn read_aligned(&self, mut into: &mut [u8], mut offset: u64) -> io::Result<()> {
        // Only the end of the file cuts a direct read inside a block.
        while !into.is_empty() && offset.is_multiple_of(self.grain()) {
            match retry_on_intr(|| pread(&self.file, &mut *into, offset))? {
                0 => break,
                len => (into, offset) = (&mut into[len..], offset + len as u64),
            }
        }
        into.fill(0);
        Ok(())
    }

    fn write_aligned(&self, from: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(from, offset)?;
        self.len.fetch_max(offset + from.len() as u64, Relaxed);
        Ok(())
    }
}

/// A length in a file, as one in memory.
#[inline]
pub(crate) fn in_memory(len: u64) -> usize {
    usize::try_from(len).unwrap_or(usize::MAX)
}

/// `None` where the file is known to allow no direct I/O.
pub(crate) fn alignment(file: &File) -> Option<Alignment> {
    let both = |bytes: u32| Alignment {
        address: bytes as usize,
        len: bytes as usize,
    };
    if let Ok(found) = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        && StatxFlags::from_bits_retain(found.stx_mask).contains(StatxFlags::DIOALIGN)
    {
        let (address, len) = (
            found.stx_dio_mem_align as usize,
            found.stx_dio_offset_align as usize,
        );
        return (len != 0).then_some(Alignment {
            address: address.max(1),
            len,
        });
    }
    // Linux before 6.1 does not say, and nor do all file systems. A block device knows its
    // sector; for a file, see which size of read is refused.
    if let Ok(sector) = ioctl_blksszget(file) {
        return Some(both(sector));
    }
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    let flags = fcntl_getfl(file).ok()?;
    fcntl_setfl(file, flags | OFlags::DIRECT).ok()?;
    let reads =
        |&len: &u32| rustix::io::pread(file, &mut Page([0; 4096]).0[..len as usize], 0).is_ok();
    let least = [512, 4096].into_iter().find(reads);
    fcntl_setfl(file, flags).ok()?;
    least.map(both)
}
