//! The host's end of a tap: a packet socket that keeps offload fields and VLAN tags.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};
use skvm_rig::front::PATIENCE;
use skvm_rig::front::frame::tagged;
use skvm_rig::front::nic::Header;

/// A packet socket's offload header is the legacy one.
const HEADER_LEN: usize = 10;

pub struct PacketSocket(OwnedFd);

/// The one control message that we ask for.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    data: libc::tpacket_auxdata,
}

impl PacketSocket {
    /// Sends through, and hears what arrives at, the network device `name`.
    pub fn on(name: &str) -> Self {
        let (family, flags) = (AddressFamily::PACKET, SocketFlags::CLOEXEC);
        let socket = socket_with(family, SocketType::RAW, flags, None).unwrap();
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE)).unwrap();
        let fd = socket.as_raw_fd();
        for option in [libc::PACKET_VNET_HDR, libc::PACKET_AUXDATA] {
            let on = std::ptr::from_ref(&1_i32).cast();
            // SAFETY: both options take one `int`, of four bytes.
            check(unsafe { libc::setsockopt(fd, libc::SOL_PACKET, option, on, 4) });
        }
        let index = netdevice::name_to_index(&socket, name).unwrap();
        let address = libc::sockaddr_ll {
            sll_family: family.as_raw(),
            sll_protocol: u16::try_from(libc::ETH_P_ALL).unwrap().to_be(),
            sll_ifindex: index.try_into().unwrap(),
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        let len = size_of_val(&address).try_into().unwrap();
        // SAFETY: the address is as long as we say.
        check(unsafe { libc::bind(fd, (&raw const address).cast(), len) });
        Self(socket)
    }

    /// Sets the MTU of the network device `name` in the socket's own namespace.
    pub fn set_mtu(&self, name: &str, mtu: i32) {
        // SAFETY: all zeroes is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (to, from) in request.ifr_name.iter_mut().zip(name.bytes()) {
            *to = libc::c_char::from_ne_bytes([from]);
        }
        request.ifr_ifru.ifru_mtu = mtu;
        // SAFETY: the request takes a pointer to an `ifreq`.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SIOCSIFMTU, &raw const request) });
    }

    pub fn send(&self, frame: &[u8]) {
        self.send_offloaded(Header::default(), frame);
    }

    pub fn send_offloaded(&self, header: Header, frame: &[u8]) {
        let bytes = [&header.to_bytes()[..HEADER_LEN], frame].concat();
        assert_eq!(rustix::io::write(&self.0, &bytes), Ok(bytes.len()));
    }

    #[track_caller]
    pub fn receive(&self) -> (Header, Vec<u8>) {
        let mut bytes = vec![0; 1 << 17];
        let mut room = libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        // SAFETY: both are plain C structures, for which all zeroes are valid.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { std::mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (&raw mut room, 1);
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of::<Control>();
        // SAFETY: the message points to `bytes` and `control`, with their true sizes.
        let mut attempt = || unsafe { libc::recvmsg(self.0.as_raw_fd(), &raw mut message, 0) };
        // With a timeout, the kernel restarts no call that a child's end has interrupted.
        let is_final = |&len: &isize| {
            len >= 0 || std::io::Error::last_os_error().kind() != std::io::ErrorKind::Interrupted
        };
        let len = check(std::iter::repeat_with(&mut attempt).find(is_final).unwrap());
        let mut frame = bytes[HEADER_LEN..len].to_vec();
        // The kernel takes the outer tag off before any socket sees the frame.
        if control.data.tp_status & libc::TP_STATUS_VLAN_VALID != 0 {
            frame = tagged(&frame, control.data.tp_vlan_tpid, control.data.tp_vlan_tci);
        }
        (Header::from_bytes(&bytes), frame)
    }

    #[track_caller]
    pub fn expect(&self, frame: &[u8]) {
        assert_eq!(self.receive().1, frame);
    }
}

#[track_caller]
fn check(result: impl TryInto<usize>) -> usize {
    let result = result.try_into();
    result.map_err(|_| io::Error::last_os_error()).unwrap()
}
