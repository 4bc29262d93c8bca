//! Other processes' memory maps, and this process's own privileges.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::process::{Gid, Resource, Rlimit, Uid, geteuid, getrlimit, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};

/// The id of the user nobody, and of its group.
const NOBODY: u32 = 65534;
/// How much of a memory map is read. QEMU's is some tens of kilobytes.
const MAX_MAP_LEN: u64 = 8 << 20;

/// The memory map of the process at the other end of `socket`, if we may read it.
/// The right is checked now, so the file still works in a process that lacks it.
pub fn open_peer_maps(socket: &UnixStream) -> Option<File> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = libc::socklen_t::try_from(size_of_val(&peer)).ok()?;
    let (socket, into) = (
        std::os::fd::AsRawFd::as_raw_fd(socket),
        (&raw mut peer).cast(),
    );
    // SAFETY: SO_PEERCRED fills a `ucred`. The pid stays 0 on failure, as it is for a peer
    // outside our pid namespace, and there is no such process.
    unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            into,
            &raw mut len,
        )
    };
    File::open(format!("/proc/{}/maps", peer.pid)).ok()
}

/// Whether the process of `maps` has a private mapping of `file` at `address`.
pub fn is_mapped_privately(mut maps: &File, address: u64, file: BorrowedFd<'_>) -> bool {
    let (Ok(stat), Ok(())) = (rustix::fs::fstat(file), maps.rewind()) else {
        return false;
    };
    let mut lines = BufReader::new(maps.take(MAX_MAP_LEN))
        .split(b'\n')
        .map_while(Result::ok);
    lines
        .any(|line| is_private(&String::from_utf8_lossy(&line), address, stat.st_ino) == Some(true))
}

/// A line is: `start-end permissions offset device inode path`.
fn is_private(line: &str, address: u64, inode: u64) -> Option<bool> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    let private = fields.next()?.ends_with('p');
    Some(range.contains(&address) && private && fields.nth(2)?.parse() == Ok(inode))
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

/// Gives up all capabilities for good; root also becomes nobody. Linux keeps these per thread,
/// so this must be called before any other thread starts.
pub fn drop_privileges() -> io::Result<()> {
    // Before Linux 6.4, rustix learns this from /proc/self/auxv, and panics if it cannot. A process
    // that has changed its user may not open that file.
    rustix::param::page_size();
    if geteuid().is_root() {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        let outcome = set_thread_res_gid(group, group, group)
            .and_then(|()| set_thread_groups(&[]))
            .and_then(|()| set_thread_res_uid(user, user, user));
        // The root of a user namespace or of a locked-down service may have no other id to take.
        if !matches!(outcome, Err(Errno::INVAL | Errno::PERM)) {
            outcome?;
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
    Ok(set_no_new_privs(true)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_mapping_of_the_same_file_at_the_address_counts() {
        let line = |permissions| {
            format!(
                "7f0000000000-7f0010000000 {permissions} 00000000 00:01 4711   /memfd:a b (deleted)"
            )
        };
        assert_eq!(
            is_private(&line("rw-p"), 0x7f00_0000_1000, 4711),
            Some(true)
        );
        assert_eq!(
            is_private(&line("rw-s"), 0x7f00_0000_1000, 4711),
            Some(false)
        );
        assert_eq!(
            is_private(&line("rw-p"), 0x7f00_1000_0000, 4711),
            Some(false)
        );
        assert_eq!(
            is_private(&line("rw-p"), 0x7f00_0000_1000, 4712),
            Some(false)
        );
        assert_eq!(is_private("", 0, 0), None);
    }
}
