//! The devices, switches and uplinks of one config, and the step to those of the next.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use skvm_control::config::{self, Config, Link};
use skvm_control::positions::Positions;
use skvm_control::reload;
use skvm_iocore::{Engine, Pause, Quota, Seat};
use skvm_net::{Plug, Port, Switch};
use skvm_rdma::Fabric;

use super::devices::Device;
use super::uplink::Uplink;
use crate::serve::quota;

/// Whatever has a seat.
#[derive(Clone)]
pub(super) enum Occupant {
    Device(Arc<Device>),
    Uplink(Arc<Uplink>),
}

impl Occupant {
    pub(super) fn seat(&self) -> &Seat {
        match self {
            Self::Device(device) => device.endpoint.seat(),
            Self::Uplink(uplink) => &uplink.seat,
        }
    }
}

/// It never changes. The next one shares all that stays the same.
#[derive(Default)]
pub(super) struct Lineup {
    config: Option<Config>,
    /// In the config's order.
    pub(super) devices: Vec<Arc<Device>>,
    pub(super) uplinks: Vec<Arc<Uplink>>,
    switches: HashMap<String, Arc<Switch>>,
    by_name: HashMap<String, Arc<Device>>,
    by_position: HashMap<u32, Occupant>,
}

/// What is left to do when one lineup has taken over from another.
#[derive(Default)]
pub(super) struct Aftermath {
    /// The devices that have been hung up on, and whose requests have yet to end.
    pub(super) closed: Vec<Arc<Device>>,
    /// The positions of those that have yet to take up a new quota.
    pub(super) retuned: Vec<u32>,
}

impl Lineup {
    /// Builds what `config` has and this one lacks. Nothing that runs is touched.
    pub(super) fn next(
        &self,
        config: Config,
        positions: &Positions,
        engine: &Arc<Engine>,
        fabric: &Arc<Fabric>,
    ) -> io::Result<Self> {
        let seat = |name: &str, position: Option<&u32>, quota| {
            let position = *position.ok_or(io::ErrorKind::InvalidInput)?;
            Seat::new(name, position, quota, engine.clone())
        };
        let (mut next, old) = (Self::default(), self.described());
        for new in config.devices() {
            let name = new.name();
            let device = match old.get(name).filter(|it| reload::is_live(it.0, new)) {
                Some(&(_, device)) => device.clone(),
                None => {
                    let seat = seat(name, positions.devices.get(name), quota(new.share()))?;
                    let device = Device::new(new, config.socket_of(new), seat, fabric);
                    // A snapshot may be under way.
                    let pause = old
                        .get(name)
                        .and_then(|it| it.1.endpoint.seat().vitals().pause());
                    device.endpoint.set_paused(pause == Some(Pause::Asked))?;
                    Arc::new(device)
                }
            };
            let position = device.endpoint.seat().position();
            (next.by_position).insert(position, Occupant::Device(device.clone()));
            next.by_name.insert(name.to_owned(), device.clone());
            next.devices.push(device);
        }
        let old: HashMap<_, _> = self
            .uplinks
            .iter()
            .map(|it| (&it.switch.name, it))
            .collect();
        for switch in &config.switches {
            let known = self.switches.get(&switch.name).cloned();
            (next.switches).insert(switch.name.clone(), known.unwrap_or_default());
            let Some(tap) = &switch.uplink else {
                continue;
            };
            let uplink = match old.get(&switch.name).filter(|it| it.switch == *switch) {
                Some(&uplink) => uplink.clone(),
                None => {
                    let seat = seat(tap, positions.uplinks.get(&switch.name), Quota::default())?;
                    Arc::new(Uplink::new(switch, Plug::new(Port::tap()), seat))
                }
            };
            let position = uplink.seat.position();
            (next.by_position).insert(position, Occupant::Uplink(uplink.clone()));
            next.uplinks.push(uplink);
        }
        next.config = Some(config);
        Ok(next)
    }

    /// Puts it in force in place of `old`. This cannot fail, and waits for no disk.
    pub(super) fn take_over(&self, old: &Self) -> Aftermath {
        let (mut aftermath, now) = (Aftermath::default(), self.described());
        for (name, (was, device)) in old.described() {
            let Some(&(is, _)) = now.get(name).filter(|it| Arc::ptr_eq(it.1, device)) else {
                device.endpoint.hang_up();
                // Or what it still sends would reach its old neighbours.
                Switch::default().join(device.plug().as_slice());
                aftermath.closed.push(device.clone());
                continue;
            };
            if is.share() != was.share() {
                device.endpoint.seat().set_quota(quota(is.share()));
                aftermath.retuned.push(device.endpoint.seat().position());
            }
            if let config::Device::Net(net) = is
                && is != was
            {
                device.change_port(net);
            }
        }
        self.join_switches();
        for uplink in &old.uplinks {
            let heir = self.by_position.get(&uplink.seat.position());
            if !matches!(heir, Some(Occupant::Uplink(it)) if Arc::ptr_eq(it, uplink)) {
                uplink.close();
            }
        }
        aftermath
    }

    fn join_switches(&self) {
        let mut plugs = HashMap::<_, Vec<_>>::new();
        let nets = self.config.iter().flat_map(|config| &config.nets);
        for (net, device) in nets.zip(&self.devices) {
            if let Link::Switch(switch) = &net.link {
                plugs.entry(switch).or_default().extend(device.plug());
            }
        }
        for uplink in &self.uplinks {
            let plugs = plugs.entry(&uplink.switch.name).or_default();
            plugs.push(&uplink.plug);
        }
        for (name, switch) in &self.switches {
            switch.join(&plugs.remove(name).unwrap_or_default());
        }
    }

    /// Each device, after its config, by its name.
    fn described(&self) -> HashMap<&str, (config::Device<'_>, &Arc<Device>)> {
        let configs = self.config.iter().flat_map(Config::devices);
        let pairs = configs.zip(&self.devices);
        pairs.map(|pair| (pair.0.name(), pair)).collect()
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<Device>> {
        self.by_name.get(name).cloned()
    }

    /// Each device's seat, and then each uplink's.
    pub(super) fn seats(&self) -> impl Iterator<Item = &Seat> {
        let devices = self.devices.iter().map(|device| device.endpoint.seat());
        devices.chain(self.uplinks.iter().map(|uplink| &uplink.seat))
    }

    pub(super) fn occupant(&self, position: u32) -> Option<Occupant> {
        self.by_position.get(&position).cloned()
    }

    pub(super) fn note_counters(&self) {
        self.devices.iter().for_each(|it| it.note_counters());
        self.uplinks.iter().for_each(|it| it.note_counters());
    }

    /// Hangs up on every front end, and waits for the requests in flight.
    pub(super) fn close(&self) {
        self.devices.iter().for_each(|it| it.endpoint.hang_up());
        for device in &self.devices {
            device.endpoint.vacate();
        }
    }
}
