//! The address of a port.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// An IP address as RoCE v2 writes it. An IPv4 address is mapped into IPv6.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// That of an IPv4 address.
    pub fn v4(a: u8, b: u8, c: u8, d: u8) -> Self {
        IpAddr::from(Ipv4Addr::new(a, b, c, d)).into()
    }

    /// The address that it stands for.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// As a command carries it.
    pub fn words(self) -> [u64; 2] {
        [0, 8].map(|at| u64::from_le_bytes(std::array::from_fn(|index| self.0[at + index])))
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(to)
    }
}
