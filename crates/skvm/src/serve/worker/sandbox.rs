//! Gives up all that the worker can do without. docs/security.md says what that promises.

use std::io;
use std::os::fd::OwnedFd;

use libc::{O_ACCMODE, O_CREAT, O_DIRECTORY, O_PATH, O_TRUNC, SOCK_CLOEXEC, SOCK_STREAM};
use skvm_control::sandbox::{Sandbox, Seccomp};
use skvm_host::account::User;
use skvm_sandbox::filter::{self, Verdict};
use skvm_sandbox::{Call, Sysno, landlock, ring_desk};

use super::trespass::Trespass;

/// The one path that the worker opens.
const OWN_THREADS: &str = "/proc/self/task";

/// What the worker's own code adds to the crates' lists.
const SYSTEM_CALLS: &[Call] = &[
    // Orders and replies. A pair of datagram sockets could send to any address.
    Call::to(Sysno::recvmsg),
    Call::to(Sysno::sendmsg),
    Call::to(Sysno::socketpair)
        .with(0, libc::AF_UNIX)
        .masked(1, !SOCK_CLOEXEC, SOCK_STREAM),
    // Keeping our other threads off the I/O cores. Even without Landlock, only a folder opens.
    Call::to(Sysno::openat).masked(
        2,
        O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_DIRECTORY,
        O_DIRECTORY,
    ),
    Call::to(Sysno::getdents64),
    Call::to(Sysno::sched_setaffinity),
];

/// Enters the sandbox, before there is a second thread. Returns what is in force, and the desk at
/// which the supervisor is to serve rings.
pub(super) fn enter(user: User) -> io::Result<(Sandbox, Option<OwnedFd>)> {
    let (seccomp, trespass) = (
        Seccomp::from_environment().map_err(io::Error::other)?,
        Trespass::planned(),
    );
    let uid = skvm_host::process::drop_privileges(user)?;
    if uid == 0 {
        tracing::warn!(
            "the worker stays root, though without capabilities; give skvm CAP_SETUID and CAP_SETGID"
        );
    }
    let landlock = match &trespass {
        Some(trespass) if trespass.lifts_landlock => Ok(Vec::new()),
        _ => landlock::restrict(OWN_THREADS),
    };
    let desk = match seccomp {
        Seccomp::Off => Err(io::Error::other("SKVM_SECCOMP is off")),
        Seccomp::Enforce | Seccomp::Log => ring_desk::open(),
    };
    let verdict = match seccomp {
        Seccomp::Enforce if cfg!(debug_assertions) && trespass.is_none() => Some(Verdict::Abort),
        Seccomp::Enforce => Some(Verdict::Refuse),
        Seccomp::Log => Some(Verdict::Log),
        Seccomp::Off => None,
    };
    verdict.map_or(Ok(()), install_filter)?;
    announce(seccomp, &landlock, desk.as_ref().err());
    let sandbox = Sandbox {
        uid,
        seccomp,
        refused_calls: 0,
        landlock: landlock.iter().flatten().map(|&it| it.into()).collect(),
        io_uring_from_supervisor: desk.is_ok(),
    };
    trespass.map_or(Ok(()), Trespass::start)?;
    Ok((sandbox, desk.ok()))
}

fn install_filter(verdict: Verdict) -> io::Result<()> {
    let lists = [
        SYSTEM_CALLS,
        skvm_blk::SYSTEM_CALLS,
        skvm_fabric::SYSTEM_CALLS,
        skvm_iocore::SYSTEM_CALLS,
        skvm_net::SYSTEM_CALLS,
        skvm_rdma::SYSTEM_CALLS,
        skvm_vring::SYSTEM_CALLS,
        skvm_xdp::SYSTEM_CALLS,
    ];
    filter::install(&lists, verdict).map_err(|error| {
        io::Error::other(format!(
            "cannot install the worker's seccomp filter: {error}; allow this service the \
             `seccomp` system call, or set SKVM_SECCOMP=off to serve without a filter"
        ))
    })
}

/// One line, which is a warning if a whole guard is missing.
fn announce(seccomp: Seccomp, landlock: &io::Result<Vec<&str>>, no_desk: Option<&io::Error>) {
    let filter = match seccomp {
        Seccomp::Enforce => "a seccomp filter",
        Seccomp::Log => "a seccomp filter that only logs",
        Seccomp::Off => "no seccomp filter",
    };
    let rings = no_desk.map_or_else(
        || "io_urings from the supervisor".to_owned(),
        |why| format!("io_urings of its own making ({why})"),
    );
    let (has_paths, paths) = match landlock.as_deref() {
        Ok([]) => (false, "no Landlock (see the kernel's `lsm=`)".to_owned()),
        Ok(closed) => (true, format!("Landlock on {}", closed.join(", "))),
        Err(why) => (false, format!("no Landlock ({why})")),
    };
    let line = format!("the worker has {filter}, {rings}, and {paths}");
    match seccomp == Seccomp::Enforce && no_desk.is_none() && has_paths {
        true => tracing::info!("{line}"),
        false => tracing::warn!("{line}"),
    }
}
