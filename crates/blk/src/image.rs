//! A disk's open files, and their hand-over from and to other programs and hosts.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::layer::{Alignment, Layer};
use crate::lock::{self, DeviceKey, LockError};
use crate::options::{DiskOptions, Format};
use crate::qcow2::{Header, HeaderError};

/// The most files of one image: itself, and its backing files.
pub const MAX_FILES: usize = 32;

/// An open image: raw, or qcow2 with its backing files; in files or on block devices.
#[derive(Debug)]
pub struct Image {
    /// The image itself, then each backing file.
    pub(crate) layers: Vec<Arc<Layer>>,
    /// The headers of the layers that are qcow2, as they were at first. Only the last can be raw.
    pub(crate) headers: Vec<Header>,
    /// The strictest alignment of any layer; `None` for cached I/O.
    pub(crate) direct: Option<Alignment>,
    pub(crate) is_device: bool,
    /// The disk's size in bytes, down to whole blocks.
    len: AtomicU64,
    block_size: u64,
}

impl Image {
    /// Takes over the descriptors from [`open`](Self::open), perhaps in
    /// another process. Any that follow them stay in `files`.
    pub fn adopt(
        files: &mut impl Iterator<Item = OwnedFd>,
        options: &DiskOptions,
    ) -> io::Result<Self> {
        let (mut layers, mut headers) = (Vec::new(), Vec::new());
        let mut format = Some(options.format.unwrap_or(Format::Raw));
        while let Some(this) = format.take() {
            let file = files.next().filter(|_| layers.len() < MAX_FILES);
            let file = file.ok_or_else(|| io::Error::other("out of descriptors; see `ulimit -n`"));
            let layer = Layer::new(file?.into())?;
            if this == Format::Qcow2 {
                let header = Header::read(&layer, false)?;
                let backing = header.backing.as_ref();
                let stated = backing.map(|backing| backing.format()).transpose();
                format = stated.map_err(|_| HeaderError::Changed)?;
                headers.push(header);
            }
            layers.push(Arc::new(layer));
        }
        let alignments = layers.iter().filter_map(|layer| layer.direct);
        let image = Self {
            direct: alignments.reduce(|a, b| Alignment {
                address: a.address.max(b.address),
                len: a.len.max(b.len),
            }),
            is_device: layers[0].is_device,
            len: 0.into(),
            block_size: options.block_size.into(),
            layers,
            headers,
        };
        image.set_len(
            image
                .headers
                .first()
                .map_or(image.top().len(), |it| it.size),
        );
        Ok(image)
    }

    /// The longest write-zeroes request. Where zeroes must be written out on the image's thread, a
    /// queue full of long ones would hold up its flushes, and its hand-over.
    pub(crate) fn max_zero_sectors(&self) -> u32 {
        match self.headers.first() {
            Some(header) if !header.has_zero_clusters => 4096,
            _ => crate::command::MAX_RANGE_SECTORS,
        }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.layers.iter().map(|layer| layer.file.as_fd())
    }

    /// Whether it bypasses the host's page cache.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    pub(crate) fn is_qcow2(&self) -> bool {
        !self.headers.is_empty()
    }

    /// The one layer that is ever written.
    pub(crate) fn top(&self) -> &Layer {
        &self.layers[0]
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.len.load(Relaxed)
    }

    pub(crate) fn set_len(&self, len: u64) {
        self.len.store(len - len % self.block_size, Relaxed);
    }

    /// Reads the disk's size again, and takes it on if it has grown.
    pub(crate) fn grow(&self) -> io::Result<()> {
        let len = match self.is_qcow2() {
            true => Header::read(self.top(), false)?.size,
            false => self.top().measure()?,
        };
        self.set_len(len.max(self.len()));
        Ok(())
    }

    /// Whether a header names another backing file than it did at first.
    pub(crate) fn has_other_chain(&self) -> bool {
        self.headers.iter().zip(&self.layers).any(|(first, layer)| {
            Header::read(layer, false).is_ok_and(|now| now.backing != first.backing)
        })
    }

    /// Locks all of its files, or none. Locks that these descriptors hold already are no obstacle.
    pub(crate) fn lock(&self, read_only: bool, key: DeviceKey) -> Result<(), LockError> {
        let attempt = || {
            lock::take(&self.top().file, read_only)?;
            if read_only {
                lock::claim(&self.top().file, key)?;
            }
            let mut backing = self.layers[1..].iter();
            backing.try_for_each(|layer| lock::take(&layer.file, true).map_err(LockError::below))
        };
        attempt().inspect_err(|_| self.unlock())
    }

    pub(crate) fn unlock(&self) {
        self.layers.iter().for_each(|it| lock::release(&it.file));
    }
}
