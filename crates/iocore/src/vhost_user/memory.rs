//! The memory that a front end has shared.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use skvm_host::maps::is_mapped_privately;
use skvm_vring::{DirtyLog, GuestMemory, MemoryError, Region, RegionSpec};
use vhost::vhost_user::message::VhostUserLog;

pub(super) struct MemoryTable {
    current: Arc<GuestMemory>,
    /// Earlier memories that queues or requests may still hold. We keep them until we are the last,
    /// since unmapping gigabytes takes far too long for an I/O core.
    retired: Vec<Arc<GuestMemory>>,
    /// The current regions' files, for a successor.
    files: Vec<(RegionSpec, OwnedFd)>,
    log: Option<(VhostUserLog, OwnedFd, Arc<DirtyLog>)>,
    /// Whether the front end wants writes logged. The log itself may come before or after.
    logging: bool,
    /// The front end's memory map, against which each new region is checked.
    pub(super) maps: Option<File>,
    alarm: Arc<OwnedFd>,
}

impl MemoryTable {
    pub(super) fn new(alarm: Arc<OwnedFd>) -> Self {
        Self {
            current: Arc::default(),
            retired: Vec::new(),
            files: Vec::new(),
            log: None,
            logging: false,
            maps: None,
            alarm,
        }
    }

    pub(super) fn current(&self) -> Arc<GuestMemory> {
        self.current.clone()
    }

    /// With `share=off`, QEMU sends the file but maps it privately, so we would never see what the
    /// guest writes. Such a region is left out: a ring in it then fails, with the cure.
    pub(super) fn add(&mut self, spec: RegionSpec, file: OwnedFd) -> Result<(), MemoryError> {
        let is_private = |maps| is_mapped_privately(maps, spec.user, file.as_fd());
        if !self.maps.as_ref().is_some_and(is_private) {
            let region = Region::map(file.as_fd(), spec, self.alarm.clone())?;
            self.replace(self.current.with(region)?);
            self.files.push((spec, file));
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, spec: RegionSpec) {
        self.replace(self.current.without(spec.guest, spec.len));
        self.files
            .retain(|(kept, _)| (kept.guest, kept.len) != (spec.guest, spec.len));
    }

    pub(super) fn clear(&mut self) {
        self.replace(GuestMemory::default().logged(self.log_in_use()));
        self.files.clear();
    }

    pub(super) fn files(&self) -> &[(RegionSpec, OwnedFd)] {
        &self.files
    }

    pub(super) fn set_log(
        &mut self,
        shape: VhostUserLog,
        file: OwnedFd,
    ) -> Result<(), MemoryError> {
        let (offset, len) = (shape.mmap_offset, shape.mmap_size);
        let log = DirtyLog::map(file.as_fd(), offset, len, self.alarm.clone())?;
        self.log = Some((shape, file, Arc::new(log)));
        self.replace(self.current.logged(self.log_in_use()));
        Ok(())
    }

    /// True if that is a change. The end of a migration is the end of its log.
    pub(super) fn set_logging(&mut self, logging: bool) -> bool {
        if std::mem::replace(&mut self.logging, logging) == logging {
            return false;
        }
        self.log.take_if(|_| !logging);
        self.replace(self.current.logged(self.log_in_use()));
        true
    }

    /// Whether writes must be logged, and cannot be yet.
    pub(super) fn lacks_log(&self) -> bool {
        self.logging && self.log.is_none()
    }

    pub(super) fn log_file(&self) -> Option<(&VhostUserLog, &OwnedFd)> {
        self.log.as_ref().map(|(shape, file, _)| (shape, file))
    }

    pub(super) fn log_in_use(&self) -> Option<Arc<DirtyLog>> {
        let (.., log) = self.log.as_ref().filter(|_| self.logging)?;
        Some(log.clone())
    }

    fn replace(&mut self, memory: GuestMemory) {
        self.retired
            .push(std::mem::replace(&mut self.current, Arc::new(memory)));
    }

    /// Unmaps what nobody uses any more; true if something is left for later.
    pub(super) fn unmap_unused(&mut self) -> bool {
        self.retired.retain(|memory| Arc::strong_count(memory) > 1);
        !self.retired.is_empty()
    }

    /// Whether the front end has shrunk one of its files under us.
    pub(super) fn is_lost(&self) -> bool {
        self.current.is_lost() || self.retired.iter().any(|memory| memory.is_lost())
    }
}
