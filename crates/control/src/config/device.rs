//! The switches, NICs and disks of a config, and what they must not share.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::table::{DISK, NET, RDMA, SWITCH, Table, Unique, Value};
use super::{
    Config, Disk, Error, Format, Link, MAX_DEVICES, MAX_MTU, MAX_QUEUES, MAX_SWITCHES, Mac, Net,
    OnError, Problem, RingLayout, Switch, UplinkKind, rdma, share, uplink,
};
use crate::spelling::nearest;

const DEFAULT_SWITCH: &str = "default";
/// `sun_path` has 108 bytes, and QEMU wants room for a NUL.
const MAX_SOCKET_LEN: usize = 107;
/// `IFNAMSIZ`, less the NUL.
const MAX_TAP_LEN: usize = 15;
/// `VIRTIO_BLK_ID_BYTES`.
const MAX_SERIAL_LEN: usize = 20;
/// The least that IPv4 can work with (RFC 791).
const MIN_MTU: u16 = 68;
/// A turn on an I/O core takes at least one frame, and the other devices wait for it.
const MAX_BURN_CYCLES: u32 = 1_000_000;
/// IEEE 802.1Q reserves 0 and 4095.
const VLANS: RangeInclusive<u16> = 1..=4094;

/// Gives `config` the switches of the files `switches`, and the NICs and disks of `devices`.
pub(super) fn add_all<'a>(
    switches: &[Table<'a>],
    devices: &[Table<'a>],
    config: &mut Config,
) -> Result<(), Error> {
    let mut taken = Taken {
        switches: HashSet::new(),
        names: Unique::new("device name"),
        sockets: Unique::new("socket"),
        taps: Unique::new("tap"),
        cards: HashSet::new(),
        card_queues: Unique::new("queue of a card"),
        macs: Unique::new("MAC address"),
        macs_on_link: Unique::new("MAC address"),
    };
    config.switches = taken.switches(switches)?;
    (config.nets, config.disks, config.rdmas) = Default::default();
    let nets = Table::gather(devices, "net", &NET)?;
    let disks = Table::gather(devices, "disk", &DISK)?;
    let rdmas = Table::gather(devices, "rdma", &RDMA)?;
    if let Some(table) = nets.iter().chain(&disks).chain(&rdmas).nth(MAX_DEVICES) {
        return Err(table.mistake(Problem::TooManyDevices));
    }
    for table in nets {
        let name = taken.name(table, config)?;
        config.nets.push(taken.net(table, name)?);
    }
    for table in disks {
        let name = taken.name(table, config)?;
        config.disks.push(disk(table, name)?);
    }
    for table in rdmas {
        let name = taken.name(table, config)?;
        config.rdmas.push(rdma::read(table, name)?);
    }
    Ok(())
}

/// Blames `cause` if nothing can listen at `path`.
pub(super) fn check_socket(path: PathBuf, cause: Value<'_>) -> Result<(), Error> {
    let limit = MAX_SOCKET_LEN;
    if path.as_os_str().len() > limit {
        return Err(cause.mistake(Problem::SocketTooLong { path, limit }));
    }
    Ok(())
}

/// What the tables read so far have taken.
struct Taken<'a> {
    switches: HashSet<&'a str>,
    names: Unique<'a, &'a str>,
    sockets: Unique<'a, PathBuf>,
    taps: Unique<'a, &'a str>,
    /// Those of `taps` that are cards, whose queues NICs have one each.
    cards: HashSet<&'a str>,
    card_queues: Unique<'a, (String, u16)>,
    macs: Unique<'a, Mac>,
    /// Allowed addresses may recur on another link, as a virtual router's does.
    macs_on_link: Unique<'a, (Link, Mac)>,
}

impl<'a> Taken<'a> {
    fn switches(&mut self, tops: &[Table<'a>]) -> Result<Vec<Switch>, Error> {
        let mut names = Unique::new("switch name");
        let mut switches = Vec::new();
        for table in Table::gather(tops, "switch", &SWITCH)? {
            if switches.len() == MAX_SWITCHES {
                return Err(table.mistake(Problem::TooManySwitches));
            }
            let value = table.require("name")?;
            let name = value.name()?;
            names.claim(name, value)?;
            self.switches.insert(name);
            let uplink = table.read("uplink", |value| self.tap(value))?;
            switches.push(Switch {
                name: name.to_owned(),
                uplink,
                uplink_kind: uplink::kind(table)?,
            });
        }
        if self.switches.insert(DEFAULT_SWITCH) {
            let name = DEFAULT_SWITCH.to_owned();
            switches.insert(
                0,
                Switch {
                    name,
                    uplink: None,
                    uplink_kind: UplinkKind::Tap(1),
                },
            );
        }
        Ok(switches)
    }

    fn name(&mut self, table: Table<'a>, config: &Config) -> Result<String, Error> {
        let value = table.require("name")?;
        let name = value.name()?;
        check_socket(config.socket(name), value)?;
        self.names.claim(name, value)?;
        let (socket, cause) = match table.get("connect") {
            Some(connect) => (connect.path()?, connect),
            None => (config.socket(name), value),
        };
        if socket == config.control_socket() {
            return Err(cause.expected("a socket of QEMU's, but this is the daemon's own"));
        }
        check_socket(socket.clone(), cause)?;
        self.sockets.claim(socket, cause)?;
        Ok(name.to_owned())
    }

    fn tap(&mut self, value: Value<'a>) -> Result<String, Error> {
        let tap = value.text()?;
        // The kernel takes `%` as a pattern, and would make up a name.
        let forbidden = |c: char| "/:%".contains(c) || c.is_whitespace() || c.is_control();
        if matches!(tap, "" | "." | "..") || tap.len() > MAX_TAP_LEN || tap.contains(forbidden) {
            return Err(value.expected(
                "a network device's name, as `ip link` shows it: 1 to 15 bytes, without spaces, `/`, `:` or `%`",
            ));
        }
        self.taps.claim(tap, value)?;
        Ok(tap.to_owned())
    }

    fn link(&mut self, table: Table<'a>) -> Result<Link, Error> {
        let card = |value: Value<'a>| match self.cards.insert(value.text()?) {
            true => self.tap(value),
            false => value.text().map(str::to_owned),
        };
        if let Some(own) = uplink::card_queue(table, card)? {
            let value = table
                .get("xdp_queue")
                .map_or_else(|| table.require("xdp"), Ok)?;
            self.card_queues
                .claim((own.card.clone(), own.queue), value)?;
            return Ok(Link::Xdp(own));
        }
        if let Some(tap) = table.get("tap") {
            for key in ["switch", "vlan", "trunk"] {
                if let Some(value) = table.get(key) {
                    return Err(value.conflict(tap, "a NIC with its own tap is not switched"));
                }
            }
            return self.tap(tap).map(Link::Tap);
        }
        let switch = table.read("switch", |value| {
            let name = value.text()?;
            if self.switches.contains(name) {
                return Ok(name);
            }
            let near = nearest(name, self.switches.iter().copied());
            let near = near.map_or(DEFAULT_SWITCH, |(near, _)| near);
            Err(value.mistake(Problem::NoSuchSwitch(near.to_owned())))
        })?;
        Ok(Link::Switch(switch.unwrap_or(DEFAULT_SWITCH).to_owned()))
    }

    fn mac_on(&mut self, link: &Link, value: Value<'a>) -> Result<Mac, Error> {
        let mac = value
            .text()?
            .parse::<Mac>()
            .map_err(|error| value.mistake(error))?;
        let kind = match mac.0 {
            [0, 0, 0, 0, 0, 0] => "the all-zero",
            [first, ..] if first & 1 == 1 => "a multicast",
            _ => {
                return self
                    .macs_on_link
                    .claim((link.clone(), mac), value)
                    .map(|()| mac);
            }
        };
        Err(value.mistake(Problem::NotUnicast(kind)))
    }

    fn net(&mut self, table: Table<'a>, name: String) -> Result<Net, Error> {
        let link = self.link(table)?;
        let value = table.require("mac")?;
        let mac = self.mac_on(&link, value)?;
        self.macs.claim(mac, value)?;
        let allowed = table.list("allowed_macs").into_iter();
        let allowed_macs = allowed.map(|value| self.mac_on(&link, value));
        let allowed_macs = allowed_macs.collect::<Result<_, _>>()?;
        let (vlan, trunk) = vlans(table)?;
        let (checksum_offload, segmentation_offload) = offloads(table)?;
        let only_pair = matches!(&link, Link::Xdp(own) if own.zero_copy).then_some(1);
        Ok(Net {
            name,
            mac,
            connect: table.read("connect", Value::path)?,
            link,
            queues: queues(table)?.or(only_pair),
            mtu: table.read("mtu", |value| value.number(MIN_MTU..=MAX_MTU))?,
            vlan,
            trunk,
            mac_filter: table.read("mac_filter", Value::boolean)?.unwrap_or(true),
            allowed_macs,
            checksum_offload,
            segmentation_offload,
            burn_cycles: table
                .read("burn_cycles", |value| value.number(0..=MAX_BURN_CYCLES))?
                .unwrap_or(0),
            ring: ring(table)?,
            share: share::read(
                table,
                ["max_tx_packets_per_second", "max_tx_bytes_per_second"],
            )?,
        })
    }
}

/// The untagged VLAN, and the tagged ones in rising order.
fn vlans(table: Table<'_>) -> Result<(Option<u16>, Vec<u16>), Error> {
    let vlan = table.read("vlan", |value| value.number(VLANS))?;
    let mut trunk = BTreeSet::new();
    for item in table.list("trunk") {
        let tagged = item.number(VLANS)?;
        if let Some(own) = table.get("vlan").filter(|_| vlan == Some(tagged)) {
            return Err(item.conflict(own, "a VLAN reaches a NIC either tagged or untagged"));
        }
        trunk.insert(tagged);
    }
    Ok((vlan, trunk.into_iter().collect()))
}

/// Whether checksum offload is on, and whether segmentation offload is.
fn offloads(table: Table<'_>) -> Result<(bool, bool), Error> {
    let keys = ["checksum_offload", "segmentation_offload"];
    let checksum = table.read(keys[0], Value::boolean)?.unwrap_or(true);
    let segmentation = table.read(keys[1], Value::boolean)?.unwrap_or(checksum);
    match keys.map(|key| table.get(key)) {
        [Some(off), Some(on)] if segmentation && !checksum => Err(on.conflict(
            off,
            "virtio has no segmentation offload without checksum offload",
        )),
        _ => Ok((checksum, segmentation)),
    }
}

fn disk(table: Table<'_>, name: String) -> Result<Disk, Error> {
    let read_only = table.read("read_only", Value::boolean)?.unwrap_or(false);
    let block_size = table.read("block_size", |value| match value.integer() {
        Some(512) => Ok(512),
        Some(4096) => Ok(4096),
        _ => Err(value.expected("512 or 4096, without quotes")),
    })?;
    let stated = table.read("format", format)?;
    if let Some(value) = table
        .get("allowed_backing")
        .filter(|_| stated != Some(Format::Qcow2))
    {
        return Err(
            value.expected("`format = \"qcow2\"` beside it; a raw image has no backing file")
        );
    }
    let backing = table.list("allowed_backing").into_iter().map(Value::path);
    Ok(Disk {
        connect: table.read("connect", Value::path)?,
        path: table.require("path")?.path()?,
        format: stated,
        allowed_backing: backing.collect::<Result<_, _>>()?,

        on_error: table
            .read("on_error", on_error)?
            .unwrap_or(OnError::PauseWhenFull),
        direct: table.read("direct", Value::boolean)?,
        read_only,
        serial: serial(table, &name)?,
        queues: queues(table)?,
        block_size: block_size.unwrap_or(512),
        discard: table.read("discard", Value::boolean)?.unwrap_or(true) && !read_only,
        ring: ring(table)?,
        share: share::read(table, ["max_iops", "max_bytes_per_second"])?,
        name,
    })
}

fn format(value: Value<'_>) -> Result<Format, Error> {
    match value.word().as_str() {
        "raw" => Ok(Format::Raw),
        "qcow2" => Ok(Format::Qcow2),
        _ => {
            Err(value
                .expected("\"raw\" or \"qcow2\"; convert any other image with `qemu-img convert`"))
        }
    }
}

fn on_error(value: Value<'_>) -> Result<OnError, Error> {
    match value.word().as_str() {
        "report" => Ok(OnError::Report),
        "pause" => Ok(OnError::Pause),
        "pause-when-full" => Ok(OnError::PauseWhenFull),
        _ => Err(value.expected("\"report\", \"pause\" or \"pause-when-full\"")),
    }
}

fn serial(table: Table<'_>, name: &str) -> Result<String, Error> {
    let printable = |c| matches!(c, ' '..='~');
    let Some(value) = table.get("serial") else {
        let start = name.chars().take(MAX_SERIAL_LEN);
        return Ok(start.map(|c| if printable(c) { c } else { '_' }).collect());
    };
    let serial = value.text()?;
    if serial.len() > MAX_SERIAL_LEN || !serial.chars().all(printable) {
        return Err(value.expected("at most 20 printable ASCII characters"));
    }
    Ok(serial.to_owned())
}

fn queues(table: Table<'_>) -> Result<Option<u16>, Error> {
    table.read("queues", |value| value.number(1..=MAX_QUEUES))
}

fn ring(table: Table<'_>) -> Result<RingLayout, Error> {
    let ring = table.read("ring", |value| match value.word().as_str() {
        "split" => Ok(RingLayout::Split),
        "packed" => Ok(RingLayout::Packed),
        _ => Err(value.expected("\"split\" or \"packed\"")),
    })?;
    Ok(ring.unwrap_or(RingLayout::Split))
}
