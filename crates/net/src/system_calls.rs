//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

/// Its part of the allow-list.
pub const SYSTEM_CALLS: &[Call] = &[
    // Taps.
    Call::to(Sysno::read),
    Call::to(Sysno::write),
    // Watching a card's sockets.
    Call::to(Sysno::epoll_create1),
    Call::to(Sysno::epoll_ctl),
    Call::to(Sysno::ppoll),
];
