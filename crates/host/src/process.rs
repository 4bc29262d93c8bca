//! This process's own limits and privileges.

use std::io;

use rustix::io::Errno;
use rustix::process::{Gid, Resource, Rlimit, Uid, geteuid, getrlimit, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};

use crate::account::User;

/// Gives the kernel back the pages of the heap that are free.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the allocator takes its own locks, and touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Raises the limits on descriptors and locked memory as far as we may. Each queue takes a few
/// descriptors, and io_uring counts its rings as locked.
pub fn raise_limits() {
    for (resource, wanted) in [(Resource::Nofile, 1 << 20), (Resource::Memlock, 1 << 32)] {
        let hard = getrlimit(resource).maximum;
        let both = |limit| Rlimit {
            current: limit,
            maximum: limit,
        };
        if setrlimit(resource, both(hard.map(|hard| hard.max(wanted)))).is_err() {
            let _ = setrlimit(resource, both(hard));
        }
    }
}

/// Ignores SIGHUP, in a way that outlasts `exec`.
pub fn ignore_hangups() {
    // SAFETY: no code of ours becomes a handler.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
}

/// Closes every descriptor but the first three.
///
/// # Safety
/// Nothing in this process owns another yet.
pub unsafe fn close_inherited() {
    // SAFETY: as the caller vouches. Linux has had the call since 5.9.
    unsafe { libc::syscall(libc::SYS_close_range, 3_u32, u32::MAX, 0_u32) };
}

/// Gives up all capabilities for good; root also becomes `user`, if it can. Returns the user's id
/// that it then has. Linux keeps these per thread, so this must be called before any other starts.
pub fn drop_privileges(user: User) -> io::Result<u32> {
    // Before Linux 6.4, rustix learns this from /proc/self/auxv, and panics if it cannot. A process
    // that has changed its user may not open that file.
    rustix::param::page_size();
    if geteuid().is_root() {
        let (user, group) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        for outcome in [
            set_thread_res_gid(group, group, group),
            set_thread_groups(&[]),
            set_thread_res_uid(user, user, user),
        ] {
            // The root of a user namespace or of a locked-down service may have no other id to take.
            if !matches!(outcome, Err(Errno::INVAL | Errno::PERM)) {
                outcome?;
            }
        }
    }
    let none = CapabilitySet::empty();
    set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )?;
    set_no_new_privs(true)?;
    Ok(geteuid().as_raw())
}
