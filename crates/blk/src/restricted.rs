//! io_urings that can do only what a disk needs. Their operations pass no seccomp filter.

use std::io;
use std::mem::transmute;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};

use io_uring::register::Restriction;
use io_uring::squeue::Flags;
use io_uring::types::Fixed;
use io_uring::{IoUring, Parameters, opcode};
use rustix::fs::{MemfdFlags, memfd_create};
use skvm_sandbox::ring_desk;

use crate::uring::DEPTH;

/// `IORING_REGISTER_FILES`, `_IOWQ_AFF` and `_IOWQ_MAX_WORKERS`, which the library does not export.
/// A ring takes files only once.
const REGISTRATIONS: [u8; 3] = [2, 17, 19];

/// An `io_uring_params`: integers, without padding.
type RawParameters = [u8; size_of::<Parameters>()];

/// A ring that has no files yet. In the sandbox, the supervisor makes it.
pub(crate) fn ring() -> io::Result<IoUring> {
    if !ring_desk::is_open() {
        return make();
    }
    let (ring, parameters) = ring_desk::fetch()?;
    // SAFETY: `serve_rings` has sent a ring that is ours alone, and that very ring's parameters.
    unsafe {
        let parameters = transmute::<RawParameters, Parameters>(parameters);
        IoUring::from_fd(ring.into_raw_fd(), parameters)
    }
}

/// Makes rings for the worker that has opened `desk`, for as long as that lives.
pub fn serve_rings(desk: &OwnedFd) -> io::Result<()> {
    ring_desk::serve(desk, || {
        let ring = make()?;
        // SAFETY: every byte of it is initialised.
        let parameters = unsafe { transmute::<Parameters, RawParameters>(ring.params().clone()) };
        Ok((ring, parameters.into()))
    })
}

fn make() -> io::Result<IoUring> {
    let mut plain = IoUring::builder();
    plain.setup_r_disabled().setup_cqsize(DEPTH);
    // From Linux 5.19, a completion need not interrupt a core that is polling anyway.
    let cooperative = plain
        .clone()
        .setup_coop_taskrun()
        .setup_taskrun_flag()
        .setup_submit_all()
        .build(DEPTH);
    let ring = cooperative.or_else(|_| plain.build(DEPTH))?;
    let operations = [
        opcode::Read::CODE,
        opcode::Readv::CODE,
        opcode::Write::CODE,
        opcode::Writev::CODE,
        opcode::Fsync::CODE,
        opcode::Fallocate::CODE,
        opcode::Nop::CODE,
    ];
    let mut probe = io_uring::Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    let discard = probe
        .is_supported(opcode::UringCmd16::CODE)
        .then_some(opcode::UringCmd16::CODE);
    let mut allowed: Vec<_> = operations
        .into_iter()
        .chain(discard)
        .map(Restriction::sqe_op)
        .chain(REGISTRATIONS.map(Restriction::register_op))
        .collect();
    allowed.extend([
        Restriction::sqe_flags_required(Flags::FIXED_FILE.bits()),
        Restriction::sqe_flags_allowed(Flags::ASYNC.bits()),
    ]);
    ring.submitter().register_restrictions(&mut allowed)?;
    ring.submitter().register_enable_rings()?;
    Ok(ring)
}

/// For the tests of the sandbox: tries a harmless operation that no disk needs, on a ring such as a
/// disk gets, and then on one of our own making.
pub fn trespass_on_rings() -> [io::Result<()>; 2] {
    [ring(), IoUring::new(1)].map(|ring| {
        let (mut ring, file) = (ring?, memfd_create("skvm-trespass", MemfdFlags::CLOEXEC)?);
        ring.submitter().register_files(&[file.as_raw_fd()])?;
        let advice = opcode::Fadvise::new(Fixed(0), 0, libc::POSIX_FADV_NORMAL).build();
        // SAFETY: the entry points to nothing.
        unsafe { ring.submission().push(&advice) }.map_err(io::Error::other)?;
        ring.submit_and_wait(1)?;
        let completion = ring.completion().next().ok_or(io::ErrorKind::NotFound)?;
        match completion.result() {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(-errno)),
        }
    })
}
