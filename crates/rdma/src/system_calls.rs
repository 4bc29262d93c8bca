//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

/// Its part of the allow-list.
pub const SYSTEM_CALLS: &[Call] = &[
    // Trying a request again.
    Call::to(Sysno::timerfd_create),
    Call::to(Sysno::timerfd_settime),
    // Keys.
    Call::to(Sysno::getrandom),
];
