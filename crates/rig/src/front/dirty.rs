//! QEMU's part in a live migration: the log of the pages that the back end writes.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use vhost::{VhostBackend, VhostUserDirtyLogRegion};

use super::memory::END;
use super::{Connection, Result, feature};

/// A bit for each page of guest memory.
pub struct DirtyLog(File);

impl DirtyLog {
    /// The bytes that one bit stands for.
    pub const PAGE: u64 = 4096;
    const LEN: u64 = END / Self::PAGE / 8;

    /// Makes a log, and gives it to the back end.
    pub fn share(connection: &Connection) -> Result<Self> {
        let file = File::from(memfd_create("dirty-log", MemfdFlags::CLOEXEC)?);
        file.set_len(Self::LEN)?;
        let region = VhostUserDirtyLogRegion {
            mmap_size: Self::LEN,
            mmap_offset: 0,
            mmap_handle: file.as_raw_fd(),
        };
        connection.ask(|frontend| frontend.set_log_base(0, Some(region)))?;
        Ok(Self(file))
    }

    /// Tells the back end to log its writes, or to stop that.
    pub fn switch(connection: &mut Connection, on: bool) -> Result<()> {
        connection.set_feature(feature::LOG_ALL, on);
        connection.ask(|frontend| frontend.set_features(connection.features()))
    }

    /// Takes out the guest addresses of the marked pages. The back end must be idle.
    pub fn take(&self) -> Result<BTreeSet<u64>> {
        let mut bytes = vec![0; Self::LEN.try_into().expect("the host has 64 bits")];
        self.0.read_exact_at(&mut bytes, 0)?;
        self.0.write_all_at(&vec![0; bytes.len()], 0)?;
        let marked = (0..).zip(bytes).flat_map(|(index, byte)| {
            let bits = (0..8).filter(move |bit| byte >> bit & 1 != 0);
            bits.map(move |bit| (8 * index + bit) * Self::PAGE)
        });
        Ok(marked.collect())
    }
}
