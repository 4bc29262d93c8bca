//! What this crate asks of the kernel in the worker, whose sandbox refuses all else.

use skvm_sandbox::{Call, Sysno};

/// What rustix tries before `SO_RCVTIMEO` and `SO_SNDTIMEO`.
const SO_RCVTIMEO_NEW: i32 = 66;
const SO_SNDTIMEO_NEW: i32 = 67;

/// Asks whether a socket has unread bytes out.
const TIOCOUTQ: i32 = 0x5411;

const fn socket_option(call: Sysno, name: i32) -> Call {
    Call::to(call).with(1, libc::SOL_SOCKET).with(2, name)
}

/// Its part of the allow-list.
pub const SYSTEM_CALLS: &[Call] = &[
    // Sleeping until a kick or a bell. Which wait is used depends on the kernel and the timeout.
    Call::to(Sysno::eventfd2),
    Call::to(Sysno::epoll_create1),
    Call::to(Sysno::epoll_ctl),
    Call::to(Sysno::epoll_pwait),
    Call::to(Sysno::epoll_pwait2),
    Call::to(Sysno::ppoll),
    #[cfg(target_arch = "x86_64")]
    Call::to(Sysno::epoll_wait),
    #[cfg(target_arch = "x86_64")]
    Call::to(Sysno::poll),
    // Interrupting a guest, by a read of nothing from a pipe.
    Call::to(Sysno::pipe2),
    Call::to(Sysno::io_setup),
    Call::to(Sysno::io_submit),
    Call::to(Sysno::io_getevents),
    // Pinning an I/O core, and a thread's weight.
    Call::to(Sysno::sched_setaffinity),
    Call::to(Sysno::setpriority).with(0, libc::PRIO_PROCESS.cast_signed()),
    // The sockets of a front end, and of a successor in an upgrade.
    Call::to(Sysno::recvmsg),
    Call::to(Sysno::sendmsg),
    Call::to(Sysno::recvfrom),
    Call::to(Sysno::sendto),
    Call::to(Sysno::shutdown),
    Call::to(Sysno::ioctl).with(1, TIOCOUTQ),
    socket_option(Sysno::getsockopt, libc::SO_PEERCRED),
    socket_option(Sysno::setsockopt, libc::SO_RCVTIMEO),
    socket_option(Sysno::setsockopt, libc::SO_SNDTIMEO),
    socket_option(Sysno::setsockopt, SO_RCVTIMEO_NEW),
    socket_option(Sysno::setsockopt, SO_SNDTIMEO_NEW),
    // Telling an eventfd from other descriptors, and reading a front end's memory map afresh.
    Call::to(Sysno::fstatfs),
    Call::to(Sysno::readlinkat),
    Call::to(Sysno::lseek),
    // Ring journals.
    Call::to(Sysno::memfd_create),
    Call::to(Sysno::ftruncate),
    Call::to(Sysno::fallocate),
    Call::to(Sysno::fcntl).with(1, libc::F_ADD_SEALS),
];
