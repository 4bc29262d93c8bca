//! Stands in for a tap: a pair of sockets that keep the bounds of packets.

use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, send, socketpair};

/// The length of a tap's virtio-net header.
pub(crate) const HEADER_LEN: usize = 12;

/// The host's end.
pub(crate) struct Tap {
    ours: OwnedFd,
    theirs: OwnedFd,
}

impl Tap {
    /// With the device's end.
    pub(crate) fn pair() -> (Self, OwnedFd) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
        let copy = theirs.try_clone().unwrap();
        (Self { ours, theirs }, copy)
    }

    /// False if there is no room for the packet.
    pub(crate) fn send(&self, packet: &[u8]) -> bool {
        send(&self.ours, packet, SendFlags::NOSIGNAL).is_ok()
    }

    /// Whether the device has read all that was sent.
    pub(crate) fn is_drained(&self) -> bool {
        rustix::io::ioctl_fionread(&self.theirs) == Ok(0)
    }

    /// The packets that the device has written since the last call.
    pub(crate) fn take(&self) -> Vec<Vec<u8>> {
        let mut packets = Vec::new();
        while let Ok(len @ 1..) = rustix::io::ioctl_fionread(&self.ours) {
            let mut packet = Vec::with_capacity(len.try_into().unwrap());
            rustix::io::read(&self.ours, spare_capacity(&mut packet)).unwrap();
            packets.push(packet);
        }
        packets
    }
}
