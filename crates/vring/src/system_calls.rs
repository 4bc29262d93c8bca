//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

/// Its part of the allow-list.
pub const SYSTEM_CALLS: &[Call] = &[
    // Checking and mapping a front end's memory, and keeping it out of core dumps. The SIGBUS
    // handler maps zeroes over what has gone.
    Call::to(Sysno::fstat),
    Call::to(Sysno::fstatfs),
    Call::to(Sysno::mmap).without(2, libc::PROT_EXEC),
    Call::to(Sysno::munmap),
    Call::to(Sysno::madvise).with(2, libc::MADV_DONTDUMP),
    // Frames between a tap and a guest's buffers.
    Call::to(Sysno::readv),
    Call::to(Sysno::writev),
];
