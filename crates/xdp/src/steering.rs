//! All that needs privilege: `CAP_BPF` and `CAP_NET_ADMIN` for the program, `CAP_NET_RAW` for a
//! socket, and `CAP_IPC_LOCK` or a high `RLIMIT_MEMLOCK` for its area.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

use crate::area::{self, Extent, RX_CHUNKS, TX_CHUNKS};
use crate::bpf;
use crate::socket::{Blank, Broker};

/// A device's queues from this number on cannot be steered.
pub const MAX_QUEUES: u16 = 1024;
/// In copy mode each frame that is being sent counts against this. It holds a full ring.
const SEND_BUFFER_LEN: usize = 4 << 20;

/// Our XDP program on one network device. It gives each frame to the socket of the queue that it
/// came on; where there is none, the host gets the frame. The program goes when the last copy of
/// `link` is closed, however its processes end.
pub struct Steering {
    /// What keeps the program attached.
    pub link: OwnedFd,
    /// The sockets, by queue.
    pub map: OwnedFd,
}

impl Steering {
    /// Attaches the program to the network device `index`.
    pub fn attach(index: u32) -> io::Result<Self> {
        let map = bpf::socket_map(MAX_QUEUES.into())?;
        let link = bpf::link(bpf::program(map.as_fd())?.as_fd(), index)?;
        Ok(Self { link, map })
    }

    /// The index of its device; `ENODEV` once that has gone.
    pub fn device(&self) -> io::Result<u32> {
        match bpf::linked_device(self.link.as_fd())? {
            0 => Err(Errno::NODEV.into()),
            index => Ok(index),
        }
    }

    /// Another handle on the same program.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            link: self.link.try_clone()?,
            map: self.map.try_clone()?,
        })
    }
}

impl Broker for Steering {
    fn create(&self, guest: &[Extent<'_>]) -> io::Result<Blank> {
        let mtu = mtu(self.device()?)?;
        let socket = socket_with(
            AddressFamily::XDP,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let chunks = area::register(socket.as_fd(), guest, area::chunk_len(mtu)?)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, RX_CHUNKS)?;
        sockopt::set_xdp_rx_ring_size(&socket, RX_CHUNKS)?;
        sockopt::set_xdp_tx_ring_size(&socket, TX_CHUNKS)?;
        sockopt::set_xdp_umem_completion_ring_size(&socket, TX_CHUNKS)?;
        // With the usual size it works too, in smaller steps.
        let _ = sockopt::set_socket_send_buffer_size_force(&socket, SEND_BUFFER_LEN);
        Ok(Blank {
            socket,
            chunks,
            mtu,
        })
    }

    fn bind(&self, socket: BorrowedFd<'_>, queue: u16) -> io::Result<()> {
        // Asked for neither, the kernel tries the driver's zero-copy mode, and then copy mode.
        let flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        bind(
            socket,
            &SocketAddrXdp::new(flags, self.device()?, queue.into()),
        )?;
        bpf::insert(self.map.as_fd(), queue.into(), socket)
    }
}

fn mtu(index: u32) -> io::Result<u32> {
    let socket = socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_ifru.ifru_ifindex = index.cast_signed();
    for command in [libc::SIOCGIFNAME, libc::SIOCGIFMTU] {
        // SAFETY: both requests take a pointer to an `ifreq`.
        if unsafe { libc::ioctl(socket.as_raw_fd(), command, &raw mut request) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    // SAFETY: the last request has filled this member.
    Ok(unsafe { request.ifr_ifru.ifru_mtu }.cast_unsigned())
}
