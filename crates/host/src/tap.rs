//! Opens the host's tap and macvtap devices. It never creates one.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};

const TUN: &str = "/dev/net/tun";
/// The length of the virtio-net header that goes before each frame.
const HEADER_LEN: libc::c_int = 12;
/// What the host may leave undone in the frames that we read.
const OFFLOADS: libc::c_uint =
    libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;

/// Why a tap cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no network device of this name.
    #[error("the tap {0} does not exist; create it with `ip tuntap add {0} mode tap`")]
    Absent(String),
    /// The device is of another kind.
    #[error(
        "{0} is neither a tap nor a macvtap device; make one on it with `ip link add link {0} type macvtap`"
    )]
    Kind(String),
    /// Another program has it open.
    #[error("the tap {0} is in use by another program; stop that, or name another tap")]
    Busy(String),
    /// We may not open it.
    #[error("cannot open the tap {0}: {1}; run as root, or create it with `user` set to this user")]
    Denied(String, io::Error),
    /// Anything else.
    #[error("cannot open the tap {0}: {1}")]
    Other(String, io::Error),
}

/// The index of the network device `name`. It changes when the device is made anew.
pub fn index(name: &str) -> Result<u32, Error> {
    socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .and_then(|socket| netdevice::name_to_index(socket, name))
    .map_err(|errno| explain(name, errno.into()))
}

/// Opens `queues` queues of a tap or macvtap device, or the one of a tap that was made without
/// `multi_queue`: non-blocking, with 12-byte virtio-net headers, and with checksum and TCP
/// segmentation offload.
pub fn open(name: &str, queues: u16) -> Result<Vec<OwnedFd>, Error> {
    let index = index(name)?;
    let several = |path: &str, flags| -> io::Result<Vec<_>> {
        (0..queues).map(|_| attach(path, name, flags)).collect()
    };
    // A tap must be asked for as it was made: with several queues or not.
    let taps = attach(TUN, name, 0)
        .map(|tap| vec![tap])
        .or_else(|error| match error.kind() {
            io::ErrorKind::InvalidInput => several(TUN, libc::IFF_MULTI_QUEUE),
            _ => Err(error),
        })
        .or_else(|error| {
            several(&format!("/dev/tap{index}"), 0).map_err(|second| {
                if second.kind() == io::ErrorKind::PermissionDenied {
                    second
                } else {
                    error
                }
            })
        });
    taps.and_then(|taps| taps.into_iter().map(configure).collect())
        .map_err(|error| explain(name, error))
}

fn configure(tap: OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: the first request reads an int, and the second takes its argument by value.
    let outcome = unsafe {
        check(libc::ioctl(
            tap.as_raw_fd(),
            libc::TUNSETVNETHDRSZ,
            &HEADER_LEN,
        ))
        .and_then(|()| {
            check(libc::ioctl(
                tap.as_raw_fd(),
                libc::TUNSETOFFLOAD,
                libc::c_ulong::from(OFFLOADS),
            ))
        })
    };
    outcome.map(|()| tap)
}

fn attach(path: &str, name: &str, more_flags: libc::c_int) -> io::Result<OwnedFd> {
    let tap = rustix::fs::open(
        path,
        OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(name.bytes())
    {
        *to = libc::c_char::from_ne_bytes([from]);
    }
    let wanted = request.ifr_name;
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | more_flags;
    request.ifr_ifru.ifru_flags = flags.try_into().map_err(io::Error::other)?;
    for command in [libc::TUNSETIFF, libc::TUNGETIFF] {
        // SAFETY: both requests take a pointer to an `ifreq`.
        check(unsafe { libc::ioctl(tap.as_raw_fd(), command, &raw mut request) })?;
    }
    // A macvtap's file is named by its index, which a device of another namespace may have too.
    match request.ifr_name == wanted {
        true => Ok(tap),
        false => Err(io::ErrorKind::InvalidInput.into()),
    }
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn explain(name: &str, error: io::Error) -> Error {
    let name = name.to_owned();
    match error.raw_os_error() {
        Some(libc::ENODEV) => Error::Absent(name),
        Some(libc::EINVAL) => Error::Kind(name),
        Some(libc::EBUSY) => Error::Busy(name),
        Some(libc::EPERM | libc::EACCES) => Error::Denied(name, error),
        _ => Error::Other(name, error),
    }
}
