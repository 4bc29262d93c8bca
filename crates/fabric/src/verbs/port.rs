//! Which device, port and GID a link goes through.

use std::ffi::CStr;
use std::io;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::abi::{
    Context, GidEntry, IBV_GID_TYPE_ROCE_V2, IBV_LINK_LAYER_ETHERNET, IBV_PORT_ACTIVE, PortAttr,
};
use super::library::{Library, done, made};

/// The most GIDs of one device. The kernel takes a table of under 64 KiB.
const MAX_GIDS: usize = 2047;

/// What is known of the port to use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wish {
    /// Our address on the link's TCP connection.
    pub address: IpAddr,
    /// The device that the operator has named.
    pub device: Option<String>,
    /// The GID that the operator has named.
    pub gid_index: Option<u8>,
}

/// One GID of an active port.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Port {
    pub device: String,
    pub number: u8,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
    /// On InfiniBand.
    pub lid: Option<u16>,
    pub is_roce_v2: bool,
    /// As `enum ibv_mtu`.
    pub mtu: u32,
}

impl Wish {
    /// The port with our address; else InfiniBand; else, only if the operator has named a device or
    /// an index, RoCE with another address. Of equals, the first.
    fn choose<'a>(&self, ports: &'a [Port]) -> Result<&'a Port, String> {
        let is_named = self.device.is_some() || self.gid_index.is_some();
        let is_ours = |port: &Port| port.gid.to_canonical() == self.address.to_canonical();
        let fit = ports.iter().filter(|it| {
            self.gid_index.is_none_or(|index| index == it.gid_index)
                && (is_named || is_ours(it) || it.lid.is_some())
        });
        let best = fit.rev().max_by_key(|it| {
            let routes = (
                !it.gid.is_unicast_link_local(),
                it.gid.to_ipv4_mapped().is_some(),
            );
            (is_ours(it), it.lid.is_some(), it.is_roce_v2, routes)
        });
        best.ok_or_else(|| match self.gid_index {
            _ if ports.is_empty() => "no RDMA port is active; see `rdma link`".into(),
            Some(index) => format!("no RDMA port has the GID {index}; correct `gid_index`"),
            None => format!(
                "no RDMA port has the address {}; use its address in `peers`, or set `device`",
                self.address
            ),
        })
    }
}

/// Opens the device that suits `wish` best.
pub(super) fn open(library: &Library, wish: &Wish) -> io::Result<(*mut Context, Port)> {
    let (mut count, mut opened, mut ports, mut failure) = (0, Vec::new(), Vec::new(), None);
    // SAFETY: `count` is writable. It stays 0 if there is no list.
    let list = unsafe { (library.ibv_get_device_list)(&raw mut count) };
    for at in 0..usize::try_from(count).unwrap_or(0) {
        // SAFETY: the list has `count` devices, each with a name, and is never freed.
        let (device, name) = unsafe {
            let device = *list.add(at);
            let name = CStr::from_ptr((library.ibv_get_device_name)(device));
            (device, name.to_string_lossy().into_owned())
        };
        if wish.device.as_ref().is_some_and(|it| *it != name) {
            continue;
        }
        // SAFETY: the device is from the list.
        let context = unsafe { (library.ibv_open_device)(device) };
        let listed = made(&format!("open {name} as `worker_user`"), context).and_then(|context| {
            opened.push((name.clone(), context));
            active_ports(library, context, &name)
        });
        match listed {
            Ok(listed) => ports.extend(listed),
            Err(error) => failure = Some(error),
        }
    }
    let port = wish.choose(&ports).map_err(|why| {
        failure.unwrap_or_else(|| match &wish.device {
            _ if !opened.is_empty() => io::Error::other(why),
            Some(name) => io::Error::other(format!("no RDMA device {name}; see `ibv_devices`")),
            None => io::Error::other("no RDMA device"),
        })
    })?;
    for (_, context) in opened.extract_if(.., |it| it.0 != port.device) {
        // SAFETY: nothing has been made with it, and it is not used again.
        unsafe { (library.ibv_close_device)(context) };
    }
    Ok((opened[0].1, port.clone()))
}

fn active_ports(library: &Library, context: *mut Context, device: &str) -> io::Result<Vec<Port>> {
    let mut entries: Vec<_> = (0..MAX_GIDS).map(|_| GidEntry::default()).collect();
    let (room, size) = (entries.len(), size_of::<GidEntry>());
    // SAFETY: the context is open, and the table has that room.
    let count =
        unsafe { (library._ibv_query_gid_table)(context, entries.as_mut_ptr(), room, 0, size) };
    let code = count.min(0).try_into().unwrap_or(-1);
    done(&format!("read the GIDs of {device}"), code)?;
    let active = |entry: &GidEntry| {
        let (number, mut port) = (entry.port_num.try_into().ok()?, PortAttr::default());
        // SAFETY: the context is open, and `port` is larger than what is written.
        let code = unsafe { (library.ibv_query_port)(context, number, &raw mut port) };
        (code == 0 && port.state == IBV_PORT_ACTIVE).then_some(Port {
            device: device.to_owned(),
            number,
            gid_index: entry.gid_index.try_into().ok()?,
            gid: entry.gid.0.into(),
            lid: (port.link_layer != IBV_LINK_LAYER_ETHERNET).then_some(port.lid),
            is_roce_v2: entry.gid_type == IBV_GID_TYPE_ROCE_V2,
            mtu: port.active_mtu,
        })
    };
    let entries = entries.iter().take(count.unsigned_abs());
    Ok(entries.filter_map(active).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A card that has each address for both versions of RoCE.
    fn roce() -> Vec<Port> {
        let gids = ["fe80::1", "fd00::1", "::ffff:10.0.0.1"].map(|it| [it; 2]);
        let port = |(gid_index, gid): (u8, &&str)| Port {
            device: "roce".into(),
            number: 1,
            gid_index,
            gid: gid.parse().unwrap(),
            lid: None,
            is_roce_v2: gid_index % 2 == 1,
            mtu: 3,
        };
        (0..).zip(gids.as_flattened()).map(port).collect()
    }

    fn wish(address: &str, device: Option<&str>, gid_index: Option<u8>) -> Wish {
        Wish {
            address: address.parse().unwrap(),
            device: device.map(str::to_owned),
            gid_index,
        }
    }

    #[test]
    fn roce_goes_by_the_connections_address_unless_the_operator_says_otherwise() {
        let index = |wish: Wish| wish.choose(&roce()).map(|it| it.gid_index);
        assert_eq!(index(wish("10.0.0.1", None, None)), Ok(5));
        assert_eq!(index(wish("fd00::1", None, None)), Ok(3));
        assert_eq!(index(wish("10.0.0.1", None, Some(0))), Ok(0));
        assert_eq!(index(wish("10.9.9.9", Some("roce"), None)), Ok(5));
        let why = index(wish("10.9.9.9", None, None)).unwrap_err();
        assert!(why.contains("set `device`"), "{why}");
        let why = index(wish("10.0.0.1", None, Some(9))).unwrap_err();
        assert!(why.contains("`gid_index`"), "{why}");
    }

    #[test]
    fn infiniband_needs_no_address() {
        let mut ports = roce();
        ports.push(Port {
            lid: Some(7),
            ..ports[0].clone()
        });
        let lid = |address| wish(address, None, None).choose(&ports).unwrap().lid;
        assert_eq!([lid("10.9.9.9"), lid("10.0.0.1")], [Some(7), None]);
    }
}
