//! One device: how it is built, served to a front end, and reported on.

use std::fs::File;
use std::io;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use skvm_blk::{Disk, DiskOptions, Image, LossRecord, StandIn};
use skvm_control::config::{self, MAX_MTU, MAX_QUEUES, Net, RingLayout};
use skvm_control::enclosure::{Enclosures, Label};
use skvm_control::status::{self, State};
use skvm_iocore::{Arrival, Connection, Endpoint, Layout, Pause, Seat, lock, peer_id};
use skvm_net::{Nic, NicOptions, Plug, Port, PortOptions};
use skvm_rdma::{Fabric, Observer, Rdma, RdmaOptions};

use super::rates::{History, Reading};
use super::wire::Wire;
use crate::serve::disk_options;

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
    Rdma {
        options: RdmaOptions,
        fabric: Arc<Fabric>,
        observer: Observer,
    },
}

pub(super) struct Device {
    pub(super) endpoint: Arc<Endpoint>,
    socket: PathBuf,
    kind: Kind,
    history: History,
    /// For a successor. The connection owns them, so they close as it ends.
    keepsakes: Mutex<Weak<Enclosures>>,
}

impl Kind {
    fn nic(net: &Net) -> Self {
        let plug = Plug::new(port(net));
        let tap = Wire::of(&plug, &net.link);
        let options = NicOptions {
            checksum_offload: net.checksum_offload,
            segmentation_offload: net.segmentation_offload,
            burn_cycles: net.burn_cycles,
        };
        Self::Nic { plug, tap, options }
    }

    fn disk(disk: &config::Disk) -> Self {
        Self::Disk {
            options: disk_options(disk),
            counters: Arc::default(),
            is_direct: false.into(),
        }
    }

    fn rdma(rdma: &config::Rdma, fabric: &Arc<Fabric>) -> Self {
        let options = RdmaOptions {
            name: rdma.name.clone(),
            network: rdma.network.as_str().into(),
            mac: rdma.mac.map(|mac| mac.0),
            addresses: rdma.addresses.iter().map(|it| it.range()).collect(),
            max_queue_pairs: rdma.max_queue_pairs,
            max_memory_regions: rdma.max_memory_regions,
            max_extents: rdma.max_extents,
        };
        Self::Rdma {
            options,
            fabric: fabric.clone(),
            observer: Observer::default(),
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
    /// The device that `config` describes. A NIC is on no switch yet.
    pub(super) fn new(
        config: config::Device<'_>,
        socket: PathBuf,
        seat: Seat,
        fabric: &Arc<Fabric>,
    ) -> Self {
        Self {
            endpoint: Endpoint::new(seat),
            socket,
            kind: match config {
                config::Device::Net(net) => Kind::nic(net),
                config::Device::Disk(disk) => Kind::disk(disk),
                config::Device::Rdma(rdma) => Kind::rdma(rdma, fabric),
            },
            history: History::default(),
            keepsakes: Mutex::default(),
        }
    }

    /// A NIC's plug.
    pub(super) fn plug(&self) -> Option<&Plug> {
        match &self.kind {
            Kind::Nic { plug, .. } => Some(plug),
            Kind::Disk { .. } | Kind::Rdma { .. } => None,
        }
    }

    /// Gives a NIC the addresses and VLANs of `net`. On a switch, they hold once that is joined.
    pub(super) fn change_port(&self, net: &Net) {
        if let Kind::Nic { plug, tap, .. } = &self.kind {
            plug.change(port(net));
            if let Some(tap) = tap {
                tap.join(plug);
            }
        }
    }

    pub(super) fn note_counters(&self) {
        self.history.note(self.counters());
    }

    /// Serves the front end that `enclosures` come with.
    pub(super) fn connect(
        &self,
        mut enclosures: Enclosures,
        arrival: Option<Arrival>,
    ) -> io::Result<()> {
        let keepsakes = Arc::new(enclosures.try_clone()?);
        let socket = enclosures.take(Label::Socket).next();
        let socket = socket.ok_or(io::ErrorKind::InvalidInput)?.into();
        let [maps, mut journal] = [Label::Maps, Label::Journal]
            .map(|label| enclosures.take(label).next().map(File::from));
        let mut fds = enclosures.take(Label::Backing);
        let device: Box<dyn skvm_iocore::Device> = match &self.kind {
            Kind::Rdma {
                options,
                fabric,
                observer,
            } => Box::new(Rdma::new(options.clone(), fabric, observer)?),
            Kind::Nic { plug, tap, options } => {
                let vitals = self.endpoint.seat().vitals();
                let cable = tap.as_ref().map(|wire| wire.open(plug, fds, vitals));
                let cable = cable.transpose()?.unwrap_or_default();
                Box::new(Nic::new(plug.clone(), *options, cable))
            }
            Kind::Disk {
                options,
                counters,
                is_direct,
            } => {
                let image = Image::adopt(&mut fds, options)?;
                is_direct.store(image.is_direct(), Relaxed);
                Box::new(Disk::new(
                    image,
                    options.clone(),
                    counters.clone(),
                    &self.socket,
                    journal.take().map(|file| LossRecord {
                        file,
                        owner: peer_id(&socket),
                    }),
                ))
            }
        };

        *lock(&self.keepsakes) = Arc::downgrade(&keepsakes);
        self.endpoint.connect(
            Connection {
                socket,
                maps,
                journal,
                keepsakes,
                arrival,
            },
            device,
        )
    }

    /// Keeps a disk's front end waiting. It is not passed on in an upgrade, but connects again.
    pub(super) fn stand_in(&self, socket: Option<OwnedFd>, why: String) -> io::Result<()> {
        let (Kind::Disk { options, .. }, Some(socket)) = (&self.kind, socket) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let connection = Connection {
            socket: socket.into(),
            maps: None,
            journal: None,
            keepsakes: Arc::new(()),
            arrival: None,
        };
        let options = options.clone();
        self.endpoint
            .connect(connection, Box::new(StandIn { options, why }))
    }

    /// Copies of the descriptors that its front end came with, if it has one.
    pub(super) fn keepsakes(&self) -> io::Result<Option<Enclosures>> {
        let keepsakes = lock(&self.keepsakes).upgrade();
        keepsakes.map(|it| it.try_clone()).transpose()
    }

    fn counters(&self) -> Reading {
        let mut reading = match &self.kind {
            Kind::Nic { plug, .. } => plug.counters().read(),
            Kind::Disk { counters, .. } => counters.read(),
            Kind::Rdma { observer, .. } => observer.counters.read(),
        };
        reading.extend(self.endpoint.seat().counters());
        reading
    }

    fn rdma_status(&self) -> Option<status::Rdma> {
        let Kind::Rdma {
            options, observer, ..
        } = &self.kind
        else {
            return None;
        };
        let report = observer.report();
        Some(status::Rdma {
            network: options.network.to_string(),
            addresses: report.addresses,
            refused_addresses: report.refused_addresses,
            queue_pairs: report.queue_pairs,
            memory_regions: report.memory_regions,
        })
    }

    pub(super) fn status(&self) -> status::Device {
        let report = self.endpoint.report();
        let (counters, rates) = self.history.compare(&self.counters());
        let (kind, direct) = match &self.kind {
            Kind::Nic { .. } => (status::Kind::Net, None),
            Kind::Rdma { .. } => (status::Kind::Rdma, None),
            Kind::Disk { is_direct, .. } => (
                status::Kind::Disk,
                report.connected.then(|| is_direct.load(Relaxed)),
            ),
        };
        let pause = self
            .endpoint
            .seat()
            .vitals()
            .pause()
            .map(|pause| match pause {
                Pause::Asked => "`skvm device pause` was run".to_owned(),
                Pause::Stalled(why) => why,
            });
        status::Device {
            name: self.endpoint.seat().name().to_owned(),
            kind,
            state: match (&report.failure, report.connected, report.virtqueues) {
                _ if pause.is_some() => State::Paused,
                (Some(_), ..) => State::Failed,
                (None, false, _) => State::Waiting,
                (None, true, 0) => State::Connected,
                (None, true, _) => State::Running,
            },
            reason: pause.or(report.failure),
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
                Kind::Disk { .. } | Kind::Rdma { .. } => None,
            },
            rdma: self.rdma_status(),
            counters,
            rates,
            service: status::Service::default(),
        }
    }
}
