//! One file of a chain, as `imago` sees it. It can open nothing, and writes only through staging.

use std::sync::{Arc, Mutex};
use std::{fmt, io};

use imago::Storage;
use imago::io_buffers::{IoVector, IoVectorMut};
use imago::storage::drivers::CommonStorageHelper;
use skvm_iocore::lock;

use super::damaged;
use super::staging::Staging;
use crate::layer::Layer;

/// Empty for a file that is not to be written, or no longer.
#[derive(Clone, Default)]
pub(super) struct Pen(Arc<Mutex<Option<Staging>>>);

impl Pen {
    pub(super) fn set(&self, staging: Option<Staging>) {
        *lock(&self.0) = staging;
    }

    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Staging) -> T) -> Option<T> {
        lock(&self.0).as_mut().map(act)
    }

    /// Fails for a file that is not to be written.
    pub(super) fn write<T>(
        &self,
        act: impl FnOnce(&mut Staging) -> io::Result<T>,
    ) -> io::Result<T> {
        self.with(act)
            .unwrap_or_else(|| Err(io::ErrorKind::ReadOnlyFilesystem.into()))
    }
}

pub(super) struct Store {
    /// Its place in the chain.
    pub(super) index: u32,
    pub(super) layer: Arc<Layer>,
    /// `None` for a raw file.
    pub(super) cluster_len: Option<u64>,
    pub(super) pen: Pen,
    pub(super) helper: CommonStorageHelper,
}

impl Store {
    /// A qcow2 file may end inside its last cluster. One that ends sooner has lost data, which must
    /// not pass for zeroes.
    pub(super) fn check_reaches(&self, end: u64) -> io::Result<()> {
        match self.cluster_len {
            Some(len) if end.saturating_sub(self.layer.len()) >= len => {
                Err(damaged("it points past its own end"))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "layer {}", self.index)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// It asks for no alignment, so that staging sees each write as it is meant.
impl Storage for Store {
    fn size(&self) -> io::Result<u64> {
        Ok(self.layer.len())
    }

    unsafe fn pure_readv(&self, buffers: IoVectorMut<'_>, mut offset: u64) -> io::Result<()> {
        self.check_reaches(offset + buffers.len())?;
        for mut buffer in buffers.into_inner() {
            if self.pen.with(|staging| staging.read(&mut buffer, offset)) != Some(true) {
                self.layer.read_at(&mut buffer, offset)?;
            }
            offset += buffer.len() as u64;
        }
        Ok(())
    }

    unsafe fn pure_writev(&self, buffers: IoVector<'_>, mut offset: u64) -> io::Result<()> {
        for buffer in buffers.into_inner() {
            // Without staging, this is the flush of a chain that has been given up.
            self.pen
                .with(|staging| staging.write(&buffer, offset))
                .transpose()?;
            offset += buffer.len() as u64;
        }
        Ok(())
    }

    unsafe fn pure_write_zeroes(&self, offset: u64, len: u64) -> io::Result<()> {
        self.pen.write(|staging| staging.zero_data(offset, len))
    }

    /// `imago` calls this just before it lowers refcounts.
    fn settle_writes(&self) -> io::Result<()> {
        self.pen.with(|staging| staging.may_have_freed = true);
        Ok(())
    }

    // Staging decides when writes reach the file and the medium, and a chain is never invalidated,
    // only dropped.
    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    unsafe fn invalidate_cache(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get_storage_helper(&self) -> &CommonStorageHelper {
        &self.helper
    }
}
