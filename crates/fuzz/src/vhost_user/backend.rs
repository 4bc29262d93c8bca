//! The device behind the endpoint, and the host's side of it.

use std::fs::File;
use std::sync::Arc;

use skvm_blk::DiskOptions;
use skvm_iocore::{Device, Endpoint};
use skvm_net::{Cable, Nic, Plug, Port, PortOptions, Switch};

use crate::block::Files;
use crate::front::{self, Front};
use crate::offload::{MACS, NIC};
use crate::ram::{memfd, noise};
use crate::tap::{HEADER_LEN, Tap};

/// The rings of either kind of device.
pub(super) const RINGS: usize = 4;
const IMAGE_LEN: usize = 64 << 10;

pub(super) enum Host {
    Disk(Files),
    /// With the tap of the latest connection, and the file of the rings' journals.
    Nic(Tap, File),
}

pub(super) struct Backend {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) host: Host,
}

impl Backend {
    pub(super) fn new(is_disk: bool) -> Self {
        let host = match is_disk {
            true => Host::Disk(Files::raw(noise(1, IMAGE_LEN))),
            false => Host::Nic(Tap::pair().0, memfd(0)),
        };
        let endpoint = front::endpoint();
        Self { endpoint, host }
    }

    pub(super) fn connect(&mut self) -> Front {
        self.check();
        let queues = u16::try_from(RINGS).unwrap();
        let (device, journal): (Box<dyn Device>, _) = match &mut self.host {
            Host::Disk(files) => {
                let options = DiskOptions {
                    queues,
                    ..DiskOptions::default()
                };
                (Box::new(files.disk(&options).unwrap()), None)
            }
            Host::Nic(tap, journal) => {
                let plug = Plug::new(Port::guest(PortOptions {
                    macs: vec![MACS[0]],
                    mac_filter: true,
                    mtu: 1500,
                    vlan: None,
                    trunk: Vec::new(),
                    queues: queues / 2,
                }));
                let (far_end, queue);
                (far_end, (*tap, queue)) = (Plug::new(Port::tap()), Tap::pair());
                Switch::wire(&plug, &far_end);
                let vitals = self.endpoint.seat().vitals();
                let cable = Cable::tap(vec![queue], &far_end, &plug, vitals);
                let journal = journal.try_clone().unwrap();
                (Box::new(Nic::new(plug, NIC, cable)), Some(journal))
            }
        };
        Front::connect(self.endpoint.clone(), device, journal)
    }

    /// Checks what has reached the host, and returns the frames among that.
    pub(super) fn check(&self) -> Vec<Vec<u8>> {
        match &self.host {
            Host::Disk(files) => {
                assert_eq!(files.content().len(), IMAGE_LEN, "the image's length");
                Vec::new()
            }
            Host::Nic(tap, _) => {
                let frame = |mut packet: Vec<u8>| {
                    assert_eq!(packet[HEADER_LEN + 6..][..6], MACS[0], "a frame's source");
                    packet.split_off(HEADER_LEN)
                };
                tap.take().into_iter().map(frame).collect()
            }
        }
    }
}
