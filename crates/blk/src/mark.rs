//! What a daemon tells the one that it is upgraded to, on the open file that both hold.
//!
//! The marks are the bits of the file's signal number for asynchronous I/O. That has no effect
//! without `O_ASYNC`, and lasts exactly as long as the open file, as what they say does.

use std::fs::File;
use std::os::fd::AsRawFd;

/// `libc` does not export these.
pub(crate) const F_SETSIG: libc::c_int = 10;
pub(crate) const F_GETSIG: libc::c_int = 11;

/// These numbers pass between versions of skvm.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// A flush has failed, which the kernel will not say again.
    LostWrites = 1,
    /// The backing files that are open are not those that the image now names.
    OldChain = 2,
    /// It has stayed locked since it was last in use, so its cached pages are not stale.
    Held = 4,
}

impl Mark {
    pub(crate) fn put_on(self, image: &File) {
        set_marks(image, marks(image) | self as libc::c_int);
    }

    /// True if it was on.
    pub(crate) fn take_off(self, image: &File) -> bool {
        let was_on = self.is_on(image);
        set_marks(image, marks(image) & !(self as libc::c_int));
        was_on
    }

    pub(crate) fn is_on(self, image: &File) -> bool {
        marks(image) & self as libc::c_int != 0
    }
}

fn marks(image: &File) -> libc::c_int {
    // SAFETY: the command takes no argument.
    unsafe { libc::fcntl(image.as_raw_fd(), F_GETSIG) }.max(0)
}

fn set_marks(image: &File, marks: libc::c_int) {
    // SAFETY: the command takes a number. It fails only for one above 64.
    unsafe { libc::fcntl(image.as_raw_fd(), F_SETSIG, marks) };
}
