//! The system calls of Rust's standard library and of glibc.

use libc::{
    CLONE_CHILD_CLEARTID, CLONE_FILES, CLONE_FS, CLONE_PARENT_SETTID, CLONE_SETTLS, CLONE_SIGHAND,
    CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM, O_ACCMODE, O_CREAT, O_DIRECTORY, O_PATH, O_TRUNC,
    PROT_EXEC,
};
use syscalls::Sysno;

use crate::call::Call;

/// What makes a new task a thread, and what a C library may add to that.
const THREAD: i32 = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
const BOOKKEEPING: i32 = CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
/// Of Linux 6.13. glibc guards a thread's stack with it from 2.42.
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
const PR_GET_AUXV: i32 = 0x4155_5856;

pub(crate) const SYSTEM_CALLS: &[Call] = &[
    // The heap and stacks. No new code can be mapped.
    Call::to(Sysno::brk),
    Call::to(Sysno::mmap).without(2, PROT_EXEC),
    Call::to(Sysno::mprotect).without(2, PROT_EXEC),
    Call::to(Sysno::mremap),
    Call::to(Sysno::munmap),
    // malloc's trimming, and what glibc's tunables for huge pages and named mappings add.
    Call::to(Sysno::madvise).with(2, libc::MADV_DONTNEED),
    Call::to(Sysno::madvise).with(2, libc::MADV_FREE),
    Call::to(Sysno::madvise).with(2, libc::MADV_HUGEPAGE),
    Call::to(Sysno::madvise).with(2, libc::MADV_NOHUGEPAGE),
    Call::to(Sysno::prctl).with(0, libc::PR_SET_VMA),
    // Threads, but no processes and no namespaces.
    Call::to(Sysno::clone).masked(0, !BOOKKEEPING, THREAD),
    Call::to(Sysno::madvise).with(2, MADV_GUARD_INSTALL),
    Call::to(Sysno::madvise).with(2, MADV_GUARD_REMOVE),
    Call::to(Sysno::rseq),
    Call::to(Sysno::set_robust_list),
    Call::to(Sysno::sched_getaffinity),
    Call::to(Sysno::prctl).with(0, libc::PR_SET_NAME),
    Call::to(Sysno::prctl).with(0, libc::PR_GET_NAME),
    Call::to(Sysno::exit),
    Call::to(Sysno::exit_group),
    // Locks and sleeps, and the clocks where the vDSO cannot read them.
    Call::to(Sysno::futex),
    Call::to(Sysno::sched_yield),
    Call::to(Sysno::nanosleep),
    Call::to(Sysno::clock_nanosleep),
    Call::to(Sysno::clock_gettime),
    Call::to(Sysno::gettimeofday),
    Call::to(Sysno::restart_syscall),
    // Signal handlers, and `abort`, whose `tgkill` the filter adds.
    Call::to(Sysno::rt_sigaction),
    Call::to(Sysno::rt_sigprocmask),
    Call::to(Sysno::rt_sigreturn),
    Call::to(Sysno::sigaltstack),
    Call::to(Sysno::getpid),
    Call::to(Sysno::gettid),
    // The keys of hash maps, and the page size.
    Call::to(Sysno::getrandom),
    Call::to(Sysno::prctl).with(0, PR_GET_AUXV),
    // Descriptors that we have. The log, and the last words of Rust and of glibc, are written to one.
    Call::to(Sysno::read),
    Call::to(Sysno::write),
    Call::to(Sysno::writev),
    Call::to(Sysno::close),
    Call::to(Sysno::fcntl).with(1, libc::F_DUPFD_CLOEXEC),
    Call::to(Sysno::fcntl).with(1, libc::F_GETFD),
    // Which of these asks about a file depends on the version of glibc.
    Call::to(Sysno::fstat),
    #[cfg(target_arch = "x86_64")]
    Call::to(Sysno::newfstatat),
    #[cfg(not(target_arch = "x86_64"))]
    Call::to(Sysno::fstatat),
    Call::to(Sysno::statx),
    // A panic's backtrace.
    Call::to(Sysno::getcwd),
    #[cfg(target_arch = "x86_64")]
    Call::to(Sysno::readlink),
    Call::to(Sysno::readlinkat),
];

/// Calls that the runtime tries and can do without, each with the error that it gets. They fail
/// without a report: glibc makes some with all signals blocked, and a SIGSYS would then be fatal.
pub(crate) const DECLINED: &[(Call, i32)] = &[
    // Its flags are in memory, which a filter cannot read. glibc falls back on `clone`.
    (Call::to(Sysno::clone3), libc::ENOSYS),
    // malloc reads settings from /proc and /sys, and a backtrace reads the program's symbols.
    (
        Call::to(Sysno::openat).without(2, O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_DIRECTORY),
        libc::EACCES,
    ),
];
