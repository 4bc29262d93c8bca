//! Builds the config's switches, NICs and disks, and reports on them.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use skvm_blk::{Disk, DiskOptions, Image};
use skvm_control::config::{Config, Link, MAX_MTU, MAX_QUEUES, Net, RingLayout};
use skvm_control::status::{self, State};
use skvm_iocore::{Connection, Endpoint, Engine, Layout, Quota, Seat};
use skvm_net::{Nic, NicOptions, Plug, Port, PortOptions, Switch};

use super::rates::{History, Reading};
use super::uplink::Uplink;
use super::wire::Wire;
use crate::serve::{disk_options, quota};

/// What a device keeps from one connection to the next.
enum Kind {
    Nic {
        plug: Plug,
        /// Its own way to the host, if it is on no switch.
        tap: Option<Wire>,
        options: NicOptions,
    },
    Disk {
        options: DiskOptions,
        counters: Arc<skvm_blk::Counters>,
        /// As of the latest connection.
        is_direct: AtomicBool,
    },
}

pub(super) struct Device {
    pub(super) endpoint: Arc<Endpoint>,
    socket: PathBuf,
    kind: Kind,
    history: History,
}

pub(super) struct Devices {
    /// NICs, then disks, in the config's order.
    pub(super) all: Vec<Device>,
    pub(super) uplinks: Vec<Uplink>,
    by_name: HashMap<String, usize>,
}

impl Devices {
    pub(super) fn new(config: &Config, engine: &Arc<Engine>) -> io::Result<Self> {
        let seat = |name: &str, position: usize, quota| {
            Seat::new(
                name,
                position.try_into().map_err(io::Error::other)?,
                quota,
                engine.clone(),
            )
        };
        let (mut plugs, mut uplinks) = (HashMap::new(), Vec::new());
        for switch in &config.switches {
            let is_member =
                |net: &&Net| matches!(&net.link, Link::Switch(name) if *name == switch.name);
            let members = || config.nets.iter().filter(is_member);
            let ports = members()
                .map(port)
                .chain(switch.uplink.iter().map(|_| Port::tap()));
            let mut joined = Switch::join(ports.collect()).into_iter();
            plugs.extend(members().map(|net| &net.name).zip(&mut joined));
            if let Some((tap, plug)) = switch.uplink.as_ref().zip(joined.next()) {
                let position = config.nets.len() + config.disks.len() + uplinks.len();
                uplinks.push(Uplink::new(
                    switch,
                    plug,
                    seat(tap, position, Quota::default())?,
                ));
            }
        }
        let nics = config.nets.iter().map(|net| {
            let (plug, tap) = plugs.remove(&net.name).map_or_else(
                || {
                    let [plug, tap] = Switch::wire(port(net));
                    (plug, Some(Wire::new(tap, &net.link)))
                },
                |plug| (plug, None),
            );
            let options = NicOptions {
                checksum_offload: net.checksum_offload,
                segmentation_offload: net.segmentation_offload,
                burn_cycles: net.burn_cycles,
            };
            (&net.name, net.share, Kind::Nic { plug, tap, options })
        });
        let disks = config.disks.iter().map(|disk| {
            let (options, counters, is_direct) = (disk_options(disk), Arc::default(), false.into());
            (
                &disk.name,
                disk.share,
                Kind::Disk {
                    options,
                    counters,
                    is_direct,
                },
            )
        });
        let (mut all, mut by_name) = (Vec::new(), HashMap::new());
        for (name, share, kind) in nics.chain(disks) {
            by_name.insert(name.clone(), all.len());
            all.push(Device {
                endpoint: Endpoint::new(seat(name, all.len(), quota(share))?),
                socket: config.socket(name),
                kind,
                history: History::default(),
            });
        }
        Ok(Self {
            all,
            uplinks,
            by_name,
        })
    }

    pub(super) fn find(&self, name: &str) -> Option<&Device> {
        self.by_name.get(name).map(|&position| &self.all[position])
    }

    /// Each device's seat, and then each uplink's.
    pub(super) fn seats(&self) -> impl Iterator<Item = &Seat> {
        let uplinks = self.uplinks.iter().map(|uplink| &uplink.seat);
        self.all
            .iter()
            .map(|device| device.endpoint.seat())
            .chain(uplinks)
    }

    /// The seat at `position` among [`seats`](Self::seats).
    pub(super) fn seat(&self, position: u32) -> Option<&Seat> {
        match (position as usize).checked_sub(self.all.len()) {
            None => Some(self.all[position as usize].endpoint.seat()),
            Some(uplink) => Some(&self.uplinks.get(uplink)?.seat),
        }
    }

    pub(super) fn note_counters(&self) {
        self.all
            .iter()
            .for_each(|device| device.history.note(device.counters()));
        self.uplinks.iter().for_each(Uplink::note_counters);
    }

    /// Hangs up on every front end, and waits for the requests in flight.
    pub(super) fn close(&self) {
        self.all.iter().for_each(|device| device.endpoint.hang_up());
        for device in &self.all {
            device.endpoint.vacate();
        }
    }
}

fn port(net: &Net) -> Port {
    Port::guest(PortOptions {
        macs: [&net.mac]
            .into_iter()
            .chain(&net.allowed_macs)
            .map(|mac| mac.0)
            .collect(),
        mac_filter: net.mac_filter,
        mtu: net.mtu.unwrap_or(MAX_MTU),
        vlan: net.vlan,
        trunk: net.trunk.clone(),
        queues: net.queues.unwrap_or(MAX_QUEUES),
    })
}

impl Device {
    /// Serves a front end, given the descriptors of [`Order::Connect`](skvm_control::order::Order).
    pub(super) fn connect(&self, fds: impl Iterator<Item = OwnedFd>) -> io::Result<()> {
        let mut fds = fds.peekable();
        let mut next = || {
            fds.next()
                .ok_or_else(|| io::Error::other("out of descriptors; see `ulimit -n`"))
        };
        let socket = next()?.into();
        let device: Box<dyn skvm_iocore::Device> = match &self.kind {
            Kind::Nic { plug, tap, options } => {
                let vitals = self.endpoint.seat().vitals();
                let cable = tap.as_ref().map(|wire| wire.open(plug, &mut fds, vitals));
                let cable = cable.transpose()?.unwrap_or_default();
                Box::new(Nic::new(plug.clone(), *options, cable))
            }
            Kind::Disk {
                options,
                counters,
                is_direct,
            } => {
                let image = Image::adopt(next()?, options)?;
                is_direct.store(image.is_direct(), Relaxed);
                Box::new(Disk::new(image, options.clone(), counters.clone()))
            }
        };
        let maps = fds.next().map(Into::into);
        self.endpoint.connect(Connection { socket, maps }, device)
    }

    fn counters(&self) -> Reading {
        let mut reading = match &self.kind {
            Kind::Nic { plug, .. } => plug.counters().read(),
            Kind::Disk { counters, .. } => counters.read(),
        };
        reading.extend(self.endpoint.seat().counters());
        reading
    }

    pub(super) fn status(&self) -> status::Device {
        let report = self.endpoint.report();
        let (counters, rates) = self.history.compare(&self.counters());
        let (kind, direct) = match &self.kind {
            Kind::Nic { .. } => (status::Kind::Net, None),
            Kind::Disk { is_direct, .. } => (
                status::Kind::Disk,
                report.connected.then(|| is_direct.load(Relaxed)),
            ),
        };
        status::Device {
            name: self.endpoint.seat().name().to_owned(),
            kind,
            state: match (&report.failure, report.connected, report.virtqueues) {
                (Some(_), ..) => State::Failed,
                (None, false, _) => State::Waiting,
                (None, true, 0) => State::Connected,
                (None, true, _) => State::Running,
            },
            reason: report.failure,
            socket: self.socket.clone(),
            ring: report.layout.map(|layout| match layout {
                Layout::Split => RingLayout::Split,
                Layout::Packed => RingLayout::Packed,
            }),
            virtqueues: report.virtqueues,
            cpus: self.endpoint.seat().cpus(),
            direct,
            path: match &self.kind {
                Kind::Nic { tap, .. } => tap.as_ref().and_then(Wire::path),
                Kind::Disk { .. } => None,
            },
            counters,
            rates,
            service: status::Service::default(),
        }
    }
}
