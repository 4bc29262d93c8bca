//! Real NICs and a tap: two guests and an uplink on a switch, or one guest on a tap of its own.

use skvm_iocore::{Device, Lane};
use skvm_net::{Cable, Nic, NicOptions, Plug, Port, PortOptions, Switch, tap_lanes};
use skvm_vring::{feature_word, has_feature};
use virtio_bindings::virtio_config::{VIRTIO_F_IN_ORDER, VIRTIO_F_RING_PACKED, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_net::VIRTIO_NET_F_MRG_RXBUF;

use super::model::{self, SENDS, TAKES};
use super::packet::{MACS, VLANS};
use super::receive::ReceiveQueue;
use crate::guest::Guest;
use crate::input::Input;
use crate::tap::{self, Tap};
use crate::virtqueue::Virtqueue;

pub(crate) const NIC: NicOptions = NicOptions {
    checksum_offload: true,
    segmentation_offload: true,
    burn_cycles: 0,
};

/// What is behind a port.
pub(super) enum Station {
    Guest(Virtqueue, Vec<ReceiveQueue>),
    Host(Tap),
}

/// Each list has an entry for each port. The tap's is the last.
pub(super) struct Network {
    pub(super) ports: Vec<model::Port>,
    pub(super) stations: Vec<Station>,
    pub(super) lanes: Vec<Box<dyn Lane>>,
    pub(super) plugs: Vec<Plug>,
}

impl Network {
    pub(super) fn choose(guest: &mut Guest, input: &mut Input<'_>) -> Self {
        let is_wired = input.below(4) == 3;
        let mut network = Self {
            ports: Vec::new(),
            stations: Vec::new(),
            lanes: Vec::new(),
            plugs: Vec::new(),
        };
        for _ in 0..if is_wired { 1 } else { 2 } {
            network.add_guest(guest, is_wired, input);
        }
        let ((tap, queue), plug) = (Tap::pair(), Plug::new(Port::tap()));
        let owner = network.plugs.first().filter(|_| is_wired);
        match owner {
            Some(owner) => Switch::wire(owner, &plug),
            None => Switch::default().join(&[&network.plugs[0], &network.plugs[1], &plug]),
        }
        let lanes = tap_lanes(vec![queue], &plug, owner, guest.lender.vitals());
        network.lanes.extend(lanes);
        network.plugs.push(plug);
        network.stations.push(Station::Host(tap));
        network.ports.push(model::Port {
            options: None,
            features: u64::MAX,
            header_len: tap::HEADER_LEN,
            is_wired,
        });
        network
    }

    fn add_guest(&mut self, guest: &mut Guest, is_wired: bool, input: &mut Input<'_>) {
        let options = PortOptions {
            macs: vec![MACS[self.ports.len()]],
            mac_filter: input.below(4) != 3,
            mtu: input.pick(&[1500, 9000, 65_535, 576]),
            vlan: input.pick(&[None, None, Some(VLANS[0]), Some(VLANS[1])]),
            trunk: VLANS[input.below(4)..].to_vec(),
            queues: input.pick(&[1, 1, 1, 2]),
        };
        let modern = [VIRTIO_F_VERSION_1, VIRTIO_NET_F_MRG_RXBUF];
        let rings = [VIRTIO_F_RING_PACKED, VIRTIO_F_IN_ORDER];
        // No choice means a modern driver that sends with all offloads, and takes none.
        let features = input.features(&[&SENDS[..], &TAKES, &modern, &rings].concat())
            ^ feature_word(&SENDS)
            ^ feature_word(&modern);
        let is_modern = modern.iter().any(|&bit| has_feature(features, bit));
        let header_len = if is_modern { 12 } else { 10 };

        let plug = Plug::new(Port::guest(options.clone()));
        let mut nic = Nic::new(plug.clone(), NIC, Cable::default());
        let (mut drivers, mut queues) = (Vec::new(), Vec::new());
        for index in [1, 0, 2].into_iter().take(1 + usize::from(options.queues)) {
            let (driver, queue) = guest.virtqueue(256, features);
            drivers.push(driver);
            queues.push((index, queue));
        }
        for ring in guest.lender.lend(queues) {
            self.lanes.extend(nic.start(ring).unwrap());
        }
        let transmit = drivers.remove(0);
        let receive = drivers
            .into_iter()
            .map(|it| ReceiveQueue::new(it, header_len));
        self.stations
            .push(Station::Guest(transmit, receive.collect()));
        self.plugs.push(plug);
        self.ports.push(model::Port {
            options: Some(options),
            features,
            header_len,
            is_wired,
        });
    }
}
