//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

/// Its part of the allow-list. The supervisor makes and binds the sockets.
pub const SYSTEM_CALLS: &[Call] = &[
    // A socket's rings and chunks.
    Call::to(Sysno::mmap).without(2, libc::PROT_EXEC),
    Call::to(Sysno::munmap),
    // The rings' layout, the counters, the zero-copy flag, and whether the card has gone.
    Call::to(Sysno::getsockopt).with(1, libc::SOL_XDP),
    Call::to(Sysno::getsockopt)
        .with(1, libc::SOL_SOCKET)
        .with(2, libc::SO_ERROR),
    // Waking the driver.
    Call::to(Sysno::sendto),
    Call::to(Sysno::recvfrom),
];
