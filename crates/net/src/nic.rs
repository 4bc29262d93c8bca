//! A guest's NIC, as the engine sees it. QEMU keeps its configuration space and control queue.

use skvm_iocore::{Device, Fault, Lane, Ring};
use skvm_vring::feature_word;
use virtio_bindings::virtio_config::VIRTIO_F_IN_ORDER;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_ANNOUNCE, VIRTIO_NET_F_GUEST_CSUM,
    VIRTIO_NET_F_GUEST_ECN, VIRTIO_NET_F_GUEST_TSO4, VIRTIO_NET_F_GUEST_TSO6,
    VIRTIO_NET_F_HOST_ECN, VIRTIO_NET_F_HOST_TSO4, VIRTIO_NET_F_HOST_TSO6, VIRTIO_NET_F_MQ,
    VIRTIO_NET_F_MRG_RXBUF, VIRTIO_NET_F_MTU,
};

use crate::cable::Cable;
use crate::plug::Plug;
use crate::receive::Receiver;
use crate::transmit::Transmitter;

/// The offloads that a NIC offers, in both directions, and what its frames cost.
#[derive(Clone, Copy, Debug)]
pub struct NicOptions {
    /// Checksums.
    pub checksum_offload: bool,
    /// TCP segmentation, which needs the former.
    pub segmentation_offload: bool,
    /// CPU cycles to waste on each frame that it sends.
    pub burn_cycles: u32,
}

/// A virtio-net device. Its even virtqueues receive, and its odd ones transmit (5.1.2).
pub struct Nic {
    plug: Plug,
    options: NicOptions,
    cable: Cable,
}

impl Nic {
    /// The NIC on the [`Port::guest`](crate::Port::guest) of `plug`, with its own way to the host.
    pub fn new(plug: Plug, options: NicOptions, cable: Cable) -> Self {
        Self {
            plug,
            options,
            cable,
        }
    }

    fn receiver(&self) -> &Receiver {
        self.plug.port().receiver()
    }
}

impl Device for Nic {
    fn features(&self) -> u64 {
        let mut features = feature_word(&[
            VIRTIO_NET_F_MRG_RXBUF,
            VIRTIO_NET_F_MQ,
            VIRTIO_NET_F_MTU,
            VIRTIO_NET_F_GUEST_ANNOUNCE,
            VIRTIO_F_IN_ORDER,
        ]);
        if self.options.checksum_offload {
            features |= feature_word(&[VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM]);
        }
        if self.options.checksum_offload && self.options.segmentation_offload {
            features |= feature_word(&[
                VIRTIO_NET_F_HOST_TSO4,
                VIRTIO_NET_F_HOST_TSO6,
                VIRTIO_NET_F_HOST_ECN,
                VIRTIO_NET_F_GUEST_TSO4,
                VIRTIO_NET_F_GUEST_TSO6,
                VIRTIO_NET_F_GUEST_ECN,
            ]);
        }
        features
    }

    fn virtqueues(&self) -> usize {
        2 * self.receiver().queues()
    }

    fn virtqueues_per_queue(&self) -> usize {
        2
    }

    fn receives(&self, index: usize) -> bool {
        receive_queue(index).is_some()
    }

    fn announce(&mut self, mac: [u8; 6]) {
        crate::announce::send(&self.plug, mac);
    }

    fn background(&mut self) -> Vec<Box<dyn Lane>> {
        std::mem::take(&mut self.cable.lanes)
    }

    fn start(&mut self, ring: Ring) -> Result<Option<Box<dyn Lane>>, Fault> {
        Ok(match receive_queue(ring.index()) {
            Some(queue) => {
                self.cable
                    .without_loan(|| self.receiver().start(queue, ring));
                None
            }
            None => Some(Box::new(Transmitter::new(
                ring,
                self.plug.clone(),
                self.options.burn_cycles,
            ))),
        })
    }

    fn visit(&mut self, index: usize, visitor: &mut dyn FnMut(&mut Ring)) {
        if let Some(queue) = receive_queue(index) {
            self.cable
                .without_loan(|| self.receiver().visit(queue, visitor));
        }
    }

    fn stop(&mut self, index: usize) -> Option<Ring> {
        let queue = receive_queue(index)?;
        self.cable.without_loan(|| self.receiver().stop(queue))
    }
}

fn receive_queue(virtqueue: usize) -> Option<usize> {
    virtqueue.is_multiple_of(2).then_some(virtqueue / 2)
}
