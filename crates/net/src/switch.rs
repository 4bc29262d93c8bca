//! Decides which ports a frame goes to.
//!
//! Frames are switched by a [`Table`], which never changes. When ports come, go or change, each
//! [`Plug`] is given a new one, and its lanes take that up between two batches.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::frame::Head;
use crate::plug::Plug;
use crate::port::{Port, Refusal, Trunk, is_group, number};
use crate::stations::Stations;

/// 01:80:c2:00:00:00 to 0f are for one link only (IEEE 802.1Q): pause frames, LACP, spanning tree.
/// From a guest, they could make the switch beyond the uplink shut the host's port.
fn is_link_local(address: u64) -> bool {
    address & !number([0, 0, 0, 0, 0, 0x0f]) == number([0x01, 0x80, 0xc2, 0, 0, 0])
}

/// Where a frame goes, within its VLAN and never back to its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// To this port.
    One(usize),
    /// To each port that may have addresses which no config names.
    Open,
    /// To every port.
    All,
}

/// A switch: what it has learned, which outlasts any set of ports.
#[derive(Default)]
pub struct Switch {
    stations: OnceLock<Arc<Stations>>,
}

impl Switch {
    /// Makes `plugs` its ports, in place of those that it had. Frames between those that stay
    /// flow on meanwhile.
    pub fn join(&self, plugs: &[&Plug]) {
        let ports = plugs.iter().map(|plug| plug.wanted()).collect();
        let mut table = Table::new(ports);
        for (at, port) in table.ports.iter().enumerate() {
            (table.configured).extend(port.macs.iter().map(|&mac| (mac, at)));
            if !port.mac_filter {
                table.open.push(at);
                table.open_by_id.insert(port.id, at);
            }
            if let Trunk::All = port.trunk {
                table.uplink = Some(at);
            }
        }
        let stations = || self.stations.get_or_init(|| Stations::new().into()).clone();
        table.stations = (table.open.len() > 1).then(stations);
        table.install(plugs);
    }

    /// Joins a guest's port to a tap of its own, with no switching: each gets all that the other
    /// sends.
    pub fn wire(guest: &Plug, tap: &Plug) {
        let transparent = |plug: &Plug| {
            Arc::new(Port {
                trunk: Trunk::Transparent,
                ..Port::clone(&plug.wanted())
            })
        };
        Table::new([guest, tap].map(transparent).into()).install(&[guest, tap]);
    }
}

/// A set of ports. Configured addresses are fixed to theirs, so no guest can draw another's frames
/// to itself, and a port that filters addresses never gets unicast for anybody else.
pub(crate) struct Table {
    pub(crate) ports: Vec<Arc<Port>>,
    configured: FxHashMap<u64, usize>,
    /// The ports that do not filter addresses.
    open: Vec<usize>,
    /// The same. Stations are learned by their port's id, which holds in the next table too.
    open_by_id: FxHashMap<usize, usize>,
    uplink: Option<usize>,
    /// Only where there is a choice between open ports.
    stations: Option<Arc<Stations>>,
}

impl Table {
    /// One that knows no address.
    pub(crate) fn new(ports: Vec<Arc<Port>>) -> Self {
        Self {
            ports,
            configured: FxHashMap::default(),
            open: Vec::new(),
            open_by_id: FxHashMap::default(),
            uplink: None,
            stations: None,
        }
    }

    /// Hands it to `plugs`, which are those of its ports.
    fn install(self, plugs: &[&Plug]) {
        let table = Arc::new(self);
        for (at, plug) in plugs.iter().enumerate() {
            plug.insert(table.clone(), at);
        }
    }

    /// The route of a frame that the port `from` has admitted.
    #[inline]
    pub(crate) fn route(&self, from: usize, head: &Head, vlan: u16) -> Result<Route, Refusal> {
        let sender = &self.ports[from];
        if let Trunk::Transparent = sender.trunk {
            return Ok(Route::One(1 - from));
        }
        if let Some(stations) = self.stations.as_ref().filter(|_| !sender.mac_filter) {
            stations.learn(head.source(), vlan, sender.id, Instant::now());
        }
        let destination = head.destination();
        if is_group(destination) {
            return if is_link_local(destination) {
                Err(Refusal::NoRoute)
            } else {
                Ok(Route::All)
            };
        }
        let is_in_vlan = |to: &usize| self.ports[*to].is_in(vlan);
        let configured = self.configured.get(&destination).copied();
        if let Some(to) = configured.filter(is_in_vlan) {
            return match self.uplink {
                _ if to == from => Err(Refusal::NoRoute),
                // Its guest may be running on another host. No other guest gets to see the frame.
                Some(uplink) if uplink != from && self.ports[to].is_away() => {
                    Ok(Route::One(uplink))
                }
                _ => Ok(Route::One(to)),
            };
        }
        let learned = self.stations.as_ref().and_then(|stations| {
            let id = stations.find(destination, vlan, Instant::now())?;
            self.open_by_id.get(&id).copied().filter(is_in_vlan)
        });
        match learned {
            Some(to) if to == from => Err(Refusal::NoRoute),
            Some(to) => Ok(Route::One(to)),
            None => Ok(Route::Open),
        }
    }

    /// The ports that a frame from `from` reaches by `route`.
    pub(crate) fn reach(
        &self,
        from: usize,
        route: Route,
        vlan: u16,
    ) -> impl Iterator<Item = usize> {
        let (range, list) = match route {
            Route::One(to) => (to..to + 1, &[][..]),
            Route::Open => (0..0, &self.open[..]),
            Route::All => (0..self.ports.len(), &[][..]),
        };
        let candidates = range.chain(list.iter().copied());
        candidates.filter(move |&to| to != from && self.ports[to].is_in(vlan))
    }
}
