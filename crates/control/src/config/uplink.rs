//! The keys that say how a switch or a NIC reaches a network device of the host's.

use serde::{Deserialize, Serialize};

use super::table::{Table, Value};
use super::{Error, MAX_QUEUES};

/// As many as our XDP program has room for.
const LAST_CARD_QUEUE: u16 = 1023;
const MAX_XDP_MTU: i64 = 3814;
/// Above this MTU, Linux posts whole pages even without segmentation offload.
const USUAL_MTU: i64 = 1500;

/// How a switch reaches its uplink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UplinkKind {
    /// It is a tap or macvtap, of which this many queues are opened.
    Tap(u16),
    /// It is a network card, all of whose queues get an AF_XDP socket.
    Xdp,
}

/// A queue of a network card, which one NIC has to itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CardQueue {
    /// The card's name.
    pub card: String,
    /// The queue's number.
    pub queue: u16,
    /// Whether frames are to land in the guest's buffers.
    pub zero_copy: bool,
}

/// Of a `[[switch]]`.
pub(super) fn kind(table: Table<'_>) -> Result<UplinkKind, Error> {
    needs(
        table,
        ["uplink_type", "uplink_queues"],
        "uplink",
        "an `uplink` beside it",
    )?;
    let is_xdp = table.read("uplink_type", |value| match value.word().as_str() {
        "tap" => Ok(None),
        "xdp" => Ok(Some(value)),
        _ => Err(value.expected("\"tap\" or \"xdp\"")),
    })?;
    match (is_xdp.flatten(), table.get("uplink_queues")) {
        (None, None) => Ok(UplinkKind::Tap(1)),
        (None, Some(queues)) => queues.number(1..=MAX_QUEUES).map(UplinkKind::Tap),
        (Some(_), None) => Ok(UplinkKind::Xdp),
        (Some(xdp), Some(queues)) => Err(queues.conflict(
            xdp,
            "it uses all of the card's queues; set those with `ethtool -L`",
        )),
    }
}

/// Of a `[[net]]`, if that has `xdp`. `name` checks the name of a network device.
pub(super) fn card_queue<'a>(
    table: Table<'a>,
    name: impl FnOnce(Value<'a>) -> Result<String, Error>,
) -> Result<Option<CardQueue>, Error> {
    needs(
        table,
        ["xdp_queue", "zero_copy_receive"],
        "xdp",
        "`xdp` beside it, to name the card",
    )?;
    let Some(xdp) = table.get("xdp") else {
        return Ok(None);
    };
    if let Some(value) = ["tap", "switch", "vlan", "trunk"]
        .into_iter()
        .find_map(|key| table.get(key))
    {
        return Err(value.conflict(
            xdp,
            "a NIC with a card's queue of its own has no tap, and is not switched",
        ));
    }
    if let Some(mtu) = table
        .get("mtu")
        .filter(|it| it.integer() > Some(MAX_XDP_MTU))
    {
        return Err(mtu.conflict(xdp, "AF_XDP carries an MTU of at most 3814"));
    }
    let queue = table.read("xdp_queue", |value| value.number(0..=LAST_CARD_QUEUE))?;
    let zero_copy = table.read("zero_copy_receive", |value| {
        let is_on = value.boolean()?;
        if is_on {
            check_zero_copy(table, value)?;
        }
        Ok(is_on)
    })?;
    Ok(Some(CardQueue {
        card: name(xdp)?,
        queue: queue.unwrap_or(0),
        zero_copy: zero_copy.unwrap_or(false),
    }))
}

fn check_zero_copy(table: Table<'_>, zero_copy: Value<'_>) -> Result<(), Error> {
    if let Some(queues) = table.get("queues").filter(|it| it.integer() > Some(1)) {
        return Err(queues.conflict(zero_copy, "one queue of a card fills one queue of a guest"));
    }
    let is_jumbo = table.get("mtu").and_then(Value::integer) > Some(USUAL_MTU);
    let offloads = ["checksum_offload", "segmentation_offload"].map(|key| table.get(key));
    match offloads.into_iter().flatten().find(|it| it.toml().as_bool() == Some(false)) {
        Some(off) if !is_jumbo => Err(off.conflict(
            zero_copy,
            "Linux posts buffers that are large enough only with segmentation offload, or an `mtu` over 1500",
        )),
        _ => Ok(()),
    }
}

/// Refuses any of `keys` in a table that lacks the key `main`.
fn needs(
    table: Table<'_>,
    keys: [&'static str; 2],
    main: &'static str,
    cure: &'static str,
) -> Result<(), Error> {
    match keys.into_iter().find_map(|key| table.get(key)) {
        Some(value) if table.get(main).is_none() => Err(value.expected(cure)),
        _ => Ok(()),
    }
}
