//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

/// Its part of the allow-list.
pub const SYSTEM_CALLS: &[Call] = &[
    // A peer's connection, or the tokens of a relay.
    Call::to(Sysno::recvfrom),
    Call::to(Sysno::sendto),
    Call::to(Sysno::shutdown),
    // A relay's slots.
    Call::to(Sysno::fstat),
    Call::to(Sysno::mmap).without(2, libc::PROT_EXEC),
    Call::to(Sysno::munmap),
];
