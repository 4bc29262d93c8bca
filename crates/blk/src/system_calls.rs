//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

const BLKSSZGET: i32 = 0x1268;
const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;

/// Its part of the allow-list.
pub const SYSTEM_CALLS: &[Call] = &[
    // Getting a ring, which is a call at the supervisor's desk, and using it. A ring itself refuses
    // all but three kinds of `io_uring_register`.
    Call::to(Sysno::io_uring_setup),
    Call::to(Sysno::io_uring_register),
    Call::to(Sysno::io_uring_enter),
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
