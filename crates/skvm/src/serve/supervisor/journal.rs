//! The file in which a device leaves notes for the daemon after a crash: where a NIC's packed rings
//! stand, or that a disk has lost writes.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{MemfdFlags, OFlags, memfd_create};
use rustix::process::geteuid;

/// Opens the journal at `path`. If that cannot be had, the device gets one that ends with us.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    // QEMU's user may be allowed to make files in `run_dir`, and the worker will write to this one.
    let is_ours = |file: &File| {
        let found = file.metadata();
        found.is_ok_and(|it| it.is_file() && it.uid() == geteuid().as_raw() && it.nlink() == 1)
    };
    match options.custom_flags(flags).open(path).ok().filter(is_ours) {
        Some(file) => Ok(file),
        None => Ok(memfd_create("skvm-journal", MemfdFlags::CLOEXEC)?.into()),
    }
}

/// Removes the journal at `path`, unless it has been used.
pub(super) fn remove_if_empty(path: &Path) {
    if fs::symlink_metadata(path).is_ok_and(|found| found.len() == 0) {
        let _ = fs::remove_file(path);
    }
}
