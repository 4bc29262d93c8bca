//! Reports the calls that the filter refuses.

use std::ffi::{CStr, c_int, c_void};
use std::io::{self, Cursor, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{process, ptr};

use syscalls::Sysno;

/// The `si_code` of a SIGSYS that comes from a filter.
const SYS_SECCOMP: c_int = 1;

static COUNT: AtomicU64 = AtomicU64::new(0);
static IS_FATAL: AtomicBool = AtomicBool::new(false);
/// By number, so that a loop cannot flood the log.
static IS_REPORTED: [AtomicBool; 1024] = [const { AtomicBool::new(false) }; 1024];

/// The start of the `siginfo_t` of a SIGSYS.
#[repr(C)]
struct Cause {
    _signal: c_int,
    _errno: c_int,
    code: c_int,
    _address: *const c_void,
    number: u32,
}

/// How many calls the filter has refused.
pub fn count() -> u64 {
    COUNT.load(Relaxed)
}

pub(crate) fn catch(is_fatal: bool) -> io::Result<()> {
    IS_FATAL.store(is_fatal, Relaxed);
    // SAFETY: all zeroes is a valid `sigaction`, and the handler neither allocates nor locks.
    let outcome = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_sigsys as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGSYS, &raw const action, ptr::null_mut())
    };
    match outcome {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

extern "C" fn on_sigsys(_: c_int, cause: *const Cause, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes both to a handler with SA_SIGINFO, for its use alone.
    let (cause, registers) = unsafe { (&*cause, &mut (*context).uc_mcontext) };
    if cause.code != SYS_SECCOMP {
        return;
    }
    let (arguments, number) = (fail(registers), cause.number as usize);
    COUNT.fetch_add(1, Relaxed);
    if !IS_REPORTED[number.min(IS_REPORTED.len() - 1)].swap(true, Relaxed) {
        report(number, arguments);
    }
    if IS_FATAL.load(Relaxed) {
        process::abort();
    }
}

/// Makes the call return `ENOSYS`, on which a library tries an older one. Returns its arguments.
#[cfg(target_arch = "x86_64")]
fn fail(registers: &mut libc::mcontext_t) -> [u64; 3] {
    registers.gregs[libc::REG_RAX as usize] = (-libc::ENOSYS).into();
    [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX]
        .map(|name| registers.gregs[name.unsigned_abs() as usize].cast_unsigned())
}

#[cfg(target_arch = "aarch64")]
fn fail(registers: &mut libc::mcontext_t) -> [u64; 3] {
    let arguments = [0, 1, 2].map(|index| registers.regs[index]);
    registers.regs[0] = i64::from(-libc::ENOSYS).cast_unsigned();
    arguments
}

/// Writes straight to standard error: the logger allocates, and may be what was interrupted.
fn report(number: usize, [first, second, third]: [u64; 3]) {
    let mut thread = [0_u8; 16];
    // SAFETY: a thread's name has at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, thread.as_mut_ptr()) };
    let thread = CStr::from_bytes_until_nul(&thread).unwrap_or_default();
    let name = Sysno::new(number).map_or("unknown", |call| call.name());
    let mut line = Cursor::new([0_u8; 384]);
    let _ = writeln!(
        line,
        "ERROR the sandbox has refused the system call {name}({first:#x}, {second:#x}, {third:#x}), \
         number {number}, to the thread {thread:?}; that is a bug or an attack, so report this line"
    );
    let len = line.position().try_into().unwrap_or(0);
    // SAFETY: that much of the buffer has been written.
    unsafe { libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), len) };
}
