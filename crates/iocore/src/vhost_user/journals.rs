//! Where a connection's rings keep their journals.
//!
//! A front end keeps the file for a disk, and gives it to whoever serves it next. QEMU does not do
//! that for a NIC, which needs a journal only for packed rings; that file comes from the supervisor.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};
use skvm_vring::{Journal, JournalFile, Keeper, Layout, MemoryError, QueueSpec};
use vhost::vhost_user::message::VhostUserInflight;

use crate::device::Fault;

/// The largest ring that QEMU makes.
const NIC_RING_SIZE: u16 = 1024;

pub(super) struct Journals {
    /// The front end's file, as it was given, and mapped.
    given: Option<(VhostUserInflight, OwnedFd, JournalFile)>,
    ours: Option<File>,
    /// The front end's process.
    owner: u64,
    alarm: Arc<OwnedFd>,
}

/// A file of `len` zeroes, which cannot shrink.
pub(super) fn create(len: u64) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create("skvm-journal", flags)?);
    file.set_len(len)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

impl Journals {
    pub(super) fn new(ours: Option<File>, owner: u64, alarm: Arc<OwnedFd>) -> Self {
        Self {
            given: None,
            ours,
            owner,
            alarm,
        }
    }

    pub(super) fn accept(
        &mut self,
        shape: VhostUserInflight,
        file: OwnedFd,
    ) -> Result<(), MemoryError> {
        let needed = JournalFile::len(shape.num_queues.into(), shape.queue_size);
        let (offset, len) = (shape.mmap_offset, shape.mmap_size.min(needed));
        let alarm = self.alarm.clone();
        let mapped = JournalFile::map(file.as_fd(), offset, len, shape.queue_size, alarm)?;
        self.given = Some((shape, file, mapped));
        Ok(())
    }

    pub(super) fn given(&self) -> Option<(&VhostUserInflight, &OwnedFd)> {
        self.given.as_ref().map(|(shape, file, _)| (shape, file))
    }

    /// The journal for a ring, if it needs one. A ring that `holds` chains always has one, since
    /// that is how an abandoned chain comes back.
    pub(super) fn open(
        &self,
        index: usize,
        spec: &QueueSpec,
        holds: bool,
    ) -> Result<Option<(Journal, Keeper)>, Fault> {
        let given = self.given.as_ref();
        if let Some(journal) = given.and_then(|(.., file)| file.journal(index, spec, 0)) {
            return Ok(Some((journal, Keeper::FrontEnd)));
        }
        let journal = if holds {
            let size = spec.size.try_into().unwrap_or(0);
            self.map(&create(JournalFile::len(1, size))?, 0, size)?
        } else if let Some(ours) = &self.ours
            && Layout::of(spec.features) == Layout::Packed
        {
            // Without room for it, the ring runs all the same, and is lost in a crash.
            match self.map(ours, index, NIC_RING_SIZE) {
                Ok(file) => file,
                Err(_) => return Ok(None),
            }
        } else {
            return Ok(None);
        };
        let journal = journal.journal(0, spec, self.owner);
        Ok(journal.map(|journal| (journal, Keeper::BackEnd)))
    }

    /// Maps one ring's part of a file of ours.
    fn map(&self, file: &File, index: usize, size: u16) -> Result<JournalFile, Fault> {
        let (offset, len) = (JournalFile::len(index, size), JournalFile::len(1, size));
        fallocate(file, FallocateFlags::empty(), offset, len)?;
        let alarm = self.alarm.clone();
        Ok(JournalFile::map(file.as_fd(), offset, len, size, alarm)?)
    }
}
