//! How the worker gets io_urings without being able to make one.
//!
//! A ring's operations pass no seccomp filter, so whoever can make a ring can do nearly anything.
//! The supervisor therefore makes and restricts them. Linux will not send a ring over a socket, but
//! the listener of a filter may put one among a caller's descriptors (`seccomp_unotify(2)`).
//!
//! So the worker's `io_uring_setup` never reaches io_uring, and serves only to call the desk. Its
//! own two arguments are 0, and the next two are descriptors to replace: one with the ring, and one
//! with a pipe that holds the ring's parameters. A call that a signal restarts thus leaks nothing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{Errno, retry_on_intr};
use syscalls::Sysno;

static IS_OPEN: AtomicBool = AtomicBool::new(false);

/// Turns `io_uring_setup`, in this thread and those that it starts, into a call at the desk.
/// Returns the desk, for the supervisor to [`serve`]; the caller must keep no copy.
///
/// It fails with `EBUSY` under a container manager that intercepts system calls itself.
pub fn open() -> io::Result<OwnedFd> {
    // seccompiler lacks this verdict. The allow-list checks the architecture.
    let step = |code: u32, k: u32, skip_unless_equal| libc::sock_filter {
        code: code.try_into().expect("an opcode has 16 bits"),
        jt: 0,
        jf: skip_unless_equal,
        k,
    };
    const { assert!(offset_of!(libc::seccomp_data, nr) == 0) };
    let number = Sysno::io_uring_setup.id().cast_unsigned();
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, number, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len().try_into().map_err(io::Error::other)?,
        filter: steps.as_mut_ptr(),
    };
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
    );
    // SAFETY: the kernel only reads the program.
    let desk = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    let desk = i32::try_from(desk).ok().filter(|&desk| desk >= 0);
    let desk = desk.ok_or_else(io::Error::last_os_error)?;
    IS_OPEN.store(true, Relaxed);
    // SAFETY: the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(desk) })
}

/// Whether this process must [`fetch`] its rings.
pub fn is_open() -> bool {
    IS_OPEN.load(Relaxed)
}

/// Waits for a ring, and for the `LEN` bytes of its parameters.
pub fn fetch<const LEN: usize>() -> io::Result<(OwnedFd, [u8; LEN])> {
    let ring = eventfd(0, EventfdFlags::CLOEXEC)?;
    let pipe = ring.try_clone()?;
    let [first, second] = [&ring, &pipe].map(|it| libc::c_long::from(it.as_raw_fd()));
    // SAFETY: no memory is named, and we own the two descriptors that are replaced.
    while unsafe { libc::syscall(libc::SYS_io_uring_setup, 0_usize, 0_usize, first, second) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    let mut parameters = [0; LEN];
    File::from(pipe).read_exact(&mut parameters)?;
    Ok((ring, parameters))
}

/// Answers each [`fetch`] with a ring and its parameters from `make`, until the worker has ended.
/// Nothing that the worker says has a bearing on the ring.
pub fn serve<R: AsRawFd>(
    desk: &OwnedFd,
    make: impl Fn() -> io::Result<(R, Vec<u8>)>,
) -> io::Result<()> {
    loop {
        let mut watched = [PollFd::new(desk, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None))?;
        if watched[0].revents().contains(PollFlags::HUP) {
            return Ok(());
        }
        // SAFETY: all zeroes is a valid `seccomp_notif`, and what the kernel insists on.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request takes that type.
        match unsafe { control(desk, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } {
            // The caller has been interrupted, and will call again.
            Err(Errno::NOENT) => continue,
            outcome => outcome?,
        }
        let deliver = || -> io::Result<()> {
            let [0, 0, for_ring, for_pipe, ..] = call.data.args else {
                return Err(Errno::PERM.into());
            };
            let ((ring, parameters), (pipe, mut inlet)) = (make()?, io::pipe()?);
            inlet.write_all(&parameters)?;
            replace(desk, call.id, for_ring, &ring)?;
            replace(desk, call.id, for_pipe, &pipe)
        };
        let errno = |error: io::Error| -error.raw_os_error().unwrap_or(libc::EIO);
        let mut answer = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: deliver().err().map_or(0, errno),
            flags: 0,
        };
        // SAFETY: the request takes that type. It fails only if the caller no longer waits.
        let _ = unsafe { control(desk, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }
}

/// Makes the descriptor `theirs`, of the caller `id`, a copy of `ours`.
fn replace(desk: &OwnedFd, id: u64, theirs: u64, ours: &impl AsRawFd) -> io::Result<()> {
    let mut order = libc::seccomp_notif_addfd {
        id,
        flags: (libc::SECCOMP_ADDFD_FLAG_SETFD.try_into()).map_err(io::Error::other)?,
        srcfd: ours.as_raw_fd().cast_unsigned(),
        newfd: theirs.try_into().map_err(|_| Errno::BADF)?,
        newfd_flags: libc::O_CLOEXEC.cast_unsigned(),
    };
    // SAFETY: the request takes that type.
    Ok(unsafe { control(desk, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut order) }?)
}

/// # Safety
/// `request` takes a pointer to a `T`.
unsafe fn control<T>(desk: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
    retry_on_intr(|| {
        // SAFETY: the caller vouches for the type.
        match unsafe { libc::ioctl(desk.as_raw_fd(), request, ptr::from_mut(argument)) } {
            0.. => Ok(()),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    })
}
