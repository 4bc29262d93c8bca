//! Keeps a second writer off an image, by the byte locks that QEMU's own programs use.
//!
//! For each permission that a user of an image has, it holds a shared lock on one byte; for each
//! that it denies to others, on another. It then checks that nobody holds the opposite bytes.
//! Open file description locks end with the descriptor, however the process does.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const HAS: i64 = 100;
const DENIES: i64 = 200;
const READ: i64 = 0;
const WRITE: i64 = 1;
const RESIZE: i64 = 3;
/// The length of a lock that has no end.
const ALL_BYTES: i64 = 0;
/// Where the bytes of [`DeviceKey`]s start.
const KEYS: i64 = 1 << 48;

/// A byte that stands for one device of one host. Every version of skvm must find the same one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceKey(i64);

impl DeviceKey {
    /// Of the device that listens on `socket`. Hosts that share an image may use the same path.
    pub(crate) fn new(socket: &Path) -> Self {
        let system = rustix::system::uname();
        let bytes = [system.nodename().to_bytes(), socket.as_os_str().as_bytes()].join(&0);
        let fnv_1a = bytes.iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        Self(KEYS + (fnv_1a ^ fnv_1a >> 32).cast_signed().rem_euclid(KEYS))
    }
}

/// Why an image is not ours.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LockError {
    #[error("the image is locked by another program or disk; it is served as soon as that lets go")]
    Taken,
    #[error(
        "a backing file is locked by a program that writes to it; the disk is served as soon as that lets go"
    )]
    BackingTaken,
    #[error(
        "the image is locked by an earlier daemon's disk of this name, whose reads may still land; it is served as soon as that lets go"
    )]
    Predecessor,
    #[error("cannot lock the image: {0}; put it on a file system with byte-range locks")]
    Unsupported(io::Error),
}

impl LockError {
    /// The same, said of a backing file.
    pub(crate) fn below(self) -> Self {
        match self {
            Self::Taken => Self::BackingTaken,
            other => other,
        }
    }
}

/// Locks `image`. Readers share it with each other; a writer shares it with nobody who
/// denies writing, as QEMU does for any guest's disk.
pub(crate) fn take(image: &File, read_only: bool) -> Result<(), LockError> {
    let has: &[i64] = if read_only { &[READ] } else { &[READ, WRITE] };
    let denies = [WRITE, RESIZE];
    let pairs = || {
        let has = has.iter().map(|right| (HAS + right, DENIES + right));
        has.chain(denies.iter().map(|right| (DENIES + right, HAS + right)))
    };
    let attempt = || {
        for (ours, _) in pairs() {
            control(image, libc::F_OFD_SETLK, libc::F_RDLCK, ours, 1)?;
        }
        for (_, theirs) in pairs() {
            if control(image, libc::F_OFD_GETLK, libc::F_WRLCK, theirs, 1)? != libc::F_UNLCK {
                return Err(LockError::Taken);
            }
        }
        Ok(())
    };
    attempt().inspect_err(|_| release(image))
}

/// Waits out a killed daemon. Its io_uring keeps the image open, and so locked, until its last
/// operation has ended. That holds a writer off; readers share an image, and need this. Otherwise a
/// late read could land in a buffer that the guest has been given back.
pub(crate) fn claim(image: &File, DeviceKey(byte): DeviceKey) -> Result<(), LockError> {
    control(image, libc::F_OFD_SETLK, libc::F_RDLCK, byte, 1)?;
    match control(image, libc::F_OFD_GETLK, libc::F_WRLCK, byte, 1)? {
        libc::F_UNLCK => Ok(()),
        _ => Err(LockError::Predecessor),
    }
}

pub(crate) fn release(image: &File) {
    let _ = control(image, libc::F_OFD_SETLK, libc::F_UNLCK, HAS, ALL_BYTES);
}

/// Returns the kind of lock that the kernel reports.
fn control(
    image: &File,
    command: libc::c_int,
    kind: libc::c_int,
    start: i64,
    len: i64,
) -> Result<libc::c_int, LockError> {
    let mut lock = libc::flock {
        l_type: kind.try_into().unwrap_or(-1),
        l_whence: 0,
        l_start: start,
        l_len: len,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a `flock`, which outlives the call.
    if unsafe { libc::fcntl(image.as_raw_fd(), command, &raw mut lock) } == 0 {
        return Ok(lock.l_type.into());
    }
    let error = io::Error::last_os_error();
    Err(match error.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES) => LockError::Taken,
        _ => LockError::Unsupported(error),
    })
}
