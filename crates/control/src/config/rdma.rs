//! An `[[rdma]]`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::table::{Table, Value};
use super::{Error, Mac, Share, share};

/// It is part of each message between hosts.
const MAX_NETWORK_LEN: usize = 64;
/// A queue pair's index has 12 bits, and two values are taken.
const MAX_QUEUE_PAIRS: u32 = 4094;
const MAX_ADDRESSES: usize = 256;

/// A guest's RDMA adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rdma {
    /// Its name, which is also its socket's.
    pub name: String,
    /// The socket that its front end listens on, if it does not listen itself.
    pub connect: Option<PathBuf>,
    /// It reaches only devices that have the same.
    pub network: String,
    /// The guest's NIC whose IP addresses it takes. Unset: the first.
    pub mac: Option<Mac>,
    /// The addresses that it may have. With none, it may have any.
    pub addresses: Vec<Prefix>,
    /// The most queue pairs.
    pub max_queue_pairs: u32,
    /// The most memory regions.
    pub max_memory_regions: u32,
    /// The most runs of adjacent pages in all its regions and rings.
    pub max_extents: u32,
    /// Its weight and limits.
    pub share: Share,
}

/// The IP addresses that share their first bits with one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prefix {
    address: IpAddr,
    len: u32,
}

impl Prefix {
    /// Reads an address, with or without a slash and a length.
    fn parse(text: &str) -> Option<Self> {
        let (address, len) = text
            .split_once('/')
            .map_or((text, None), |it| (it.0, Some(it.1)));
        let address: IpAddr = address.trim().parse().ok()?;
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let len = len.map_or(Some(bits), |len| len.trim().parse().ok())?;
        (len <= bits).then_some(Self { address, len })
    }

    /// All of them, with those of IPv4 mapped.
    pub fn range(self) -> RangeInclusive<Ipv6Addr> {
        let (address, len) = match self.address {
            IpAddr::V4(address) => (address.to_ipv6_mapped(), 96 + self.len),
            IpAddr::V6(address) => (address, self.len),
        };
        let rest = u128::MAX.checked_shr(len).unwrap_or(0);
        Ipv6Addr::from_bits(address.to_bits() & !rest)
            ..=Ipv6Addr::from_bits(address.to_bits() | rest)
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.len)
    }
}

pub(super) fn read(table: Table<'_>, name: String) -> Result<Rdma, Error> {
    let network = table.read("network", |value| match value.name()? {
        name if name.len() <= MAX_NETWORK_LEN => Ok(name),
        _ => Err(value.expected("a name of at most 64 bytes")),
    })?;
    let quota = |key, most: u32, default| {
        Result::<_, Error>::Ok(
            table
                .read(key, |value| value.number(1..=most))?
                .unwrap_or(default),
        )
    };
    Ok(Rdma {
        name,
        connect: table.read("connect", Value::path)?,
        network: network.unwrap_or("default").to_owned(),
        mac: table.read("mac", |value| {
            value
                .text()?
                .parse::<Mac>()
                .map_err(|error| value.mistake(error))
        })?,
        addresses: table.read("addresses", addresses)?.unwrap_or_default(),
        max_queue_pairs: quota("max_queue_pairs", MAX_QUEUE_PAIRS, 1024)?,
        max_memory_regions: quota("max_memory_regions", 1 << 20, 4096)?,
        max_extents: quota("max_extents", 1 << 26, 1 << 20)?,
        share: share::read(table, ["max_operations_per_second", "max_bytes_per_second"])?,
    })
}

fn addresses(value: Value<'_>) -> Result<Vec<Prefix>, Error> {
    let items = value.items();
    if !(1..=MAX_ADDRESSES).contains(&items.len()) {
        return Err(value.expected("1 to 256 addresses; leave the key out to allow any"));
    }
    let expected = "an IP address or a prefix, such as \"10.0.0.5\" or \"10.0.0.0/24\"";
    let prefix =
        |item: Value<'_>| Prefix::parse(item.text()?).ok_or_else(|| item.expected(expected));
    items.into_iter().map(prefix).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_covers_its_own_addresses_and_none_of_the_other_version() {
        let range = |text| Prefix::parse(text).map(|it| format!("{:?}", it.range()));
        for (text, expected) in [
            ("10.0.0.5", "::ffff:10.0.0.5..=::ffff:10.0.0.5"),
            (" 10.0.1.5 / 23", "::ffff:10.0.0.0..=::ffff:10.0.1.255"),
            ("0.0.0.0/0", "::ffff:0.0.0.0..=::ffff:255.255.255.255"),
            ("FD00::1/120", "fd00::..=fd00::ff"),
        ] {
            assert_eq!(range(text).unwrap(), expected);
        }
        assert_eq!(
            ["10.0.0.0/33", "10.0.0", "::/129", "::/"].map(range),
            [const { None }; 4]
        );
    }
}
