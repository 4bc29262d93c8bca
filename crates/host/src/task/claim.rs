//! Keeps two daemons from setting one process's affinities.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::Process;

/// Root's claims are locks on this file, each on the byte that has the process's id.
/// Only root can open it, so a QEMU cannot claim itself and so escape placement.
const CLAIMS: &str = "/run/skvm.shared/claims";

/// The right to set a process's affinities, among programs that ask for it. It ends when dropped.
#[derive(Debug)]
pub struct Claim {
    _lock: Option<File>,
}

impl Process {
    /// Claims it, unless someone else has.
    pub fn claim(&self) -> Option<Claim> {
        let _ = Path::new(CLAIMS).parent().map(fs::create_dir);
        let mut options = File::options();
        if let Ok(claims) = options.write(true).create(true).mode(0o600).open(CLAIMS) {
            let is_taken = lock_byte(&claims, self.pid)
                .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            return (!is_taken).then_some(Claim {
                _lock: Some(claims),
            });
        }
        // Without root we move only processes of our own user, which can undo that anyway.
        let lock = self.open_file("fd").ok();
        match lock.as_ref().map(File::try_lock) {
            Some(Err(TryLockError::WouldBlock)) => None,
            _ => Some(Claim { _lock: lock }),
        }
    }
}

fn lock_byte(file: &File, at: u32) -> io::Result<()> {
    // SAFETY: all zeroes is a valid `flock`, which counts from the start of the file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK.try_into().map_err(io::Error::other)?;
    (lock.l_start, lock.l_len) = (at.into(), 1);
    // SAFETY: the call reads only that `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
