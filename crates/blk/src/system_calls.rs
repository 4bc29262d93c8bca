//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

use crate::mark::{F_GETSIG, F_SETSIG};

const BLKSSZGET: i32 = 0x1268;

/// Its part of the allow-list.
pub const SYSTEM_CALLS: &[Call] = &[
    // Getting a ring, which is a call at the supervisor's desk, and using it.
    Call::to(Sysno::io_uring_setup),
    Call::to(Sysno::io_uring_enter),
    // Some registrations need no ring, and so pass no ring's restrictions. These are for files and
    // kernel threads; and, without a desk, for a probe, the restrictions and their coming into force.
    Call::to(Sysno::io_uring_register).with(1, 2),
    Call::to(Sysno::io_uring_register).with(1, 17),
    Call::to(Sysno::io_uring_register).with(1, 19),
    Call::to(Sysno::io_uring_register).with(1, 8),
    Call::to(Sysno::io_uring_register).with(1, 11),
    Call::to(Sysno::io_uring_register).with(1, 12),
    // Whether a submission has slept.
    Call::to(Sysno::getrusage),
    // An image's size, its file system, and its alignment for direct I/O.
    Call::to(Sysno::lseek),
    Call::to(Sysno::fstatfs),
    Call::to(Sysno::statx),
    Call::to(Sysno::ioctl).with(1, BLKSSZGET),
    Call::to(Sysno::fcntl).with(1, libc::F_GETFL),
    Call::to(Sysno::fcntl).with(1, libc::F_SETFL),
    // Taking an image over and letting it go. The host's name is part of a lock.
    Call::to(Sysno::fcntl).with(1, libc::F_OFD_SETLK),
    Call::to(Sysno::fcntl).with(1, libc::F_OFD_GETLK),
    Call::to(Sysno::uname),
    Call::to(Sysno::fadvise64),
    Call::to(Sysno::fdatasync),
    // The marks that an open image carries to a successor. No owner can be set to get the signal.
    Call::to(Sysno::fcntl).with(1, F_SETSIG),
    Call::to(Sysno::fcntl).with(1, F_GETSIG),
    // qcow2's metadata.
    Call::to(Sysno::pread64),
    Call::to(Sysno::pwrite64),
    Call::to(Sysno::fallocate),
];
