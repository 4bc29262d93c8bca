//! A guest's RDMA adapter, as the engine sees it.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};

use skvm_iocore::{Device, Fault, Lane, Ring, lock};
use skvm_vring::feature_word;
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_BLK_SIZE, VIRTIO_BLK_F_MQ, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_SIZE_MAX,
};

use crate::abi::Event;
use crate::fabric::Fabric;
use crate::lane::RdmaLane;
use crate::port::{Counters, Port, RdmaOptions};

const COMMANDS: usize = 0;
const EVENTS: usize = 1;

/// What outlasts a device's connections.
#[derive(Default)]
pub struct Observer {
    /// Its counters.
    pub counters: Arc<Counters>,
    port: Mutex<Weak<Port>>,
}

/// What a guest has now.
#[derive(Debug, Default)]
pub struct Report {
    /// The addresses at which it is reached.
    pub addresses: Vec<IpAddr>,
    /// Those that it asked for, and that it may not have or another has.
    pub refused_addresses: Vec<IpAddr>,
    /// Its queue pairs.
    pub queue_pairs: usize,
    /// Its memory regions.
    pub memory_regions: usize,
}

impl Observer {
    /// This waits for one slice at most.
    pub fn report(&self) -> Report {
        let Some(port) = lock(&self.port).upgrade() else {
            return Report::default();
        };
        let session = &port.lock().session;
        let all = |is_held| {
            let gids = session
                .gids
                .iter()
                .filter(|&&gid| port.route(gid, gid).is_some() == is_held);
            gids.map(|gid| gid.to_canonical()).collect()
        };
        Report {
            addresses: all(true),
            refused_addresses: all(false),
            queue_pairs: session.queue_pairs.iter().count(),
            memory_regions: session.regions.len(),
        }
    }
}

/// A vRDMA device. Dropping it frees all that its guest has made, and fails the connections to that.
pub struct Rdma(Arc<Port>);

impl Rdma {
    /// One that reaches others through `fabric`, and reports to `observer`.
    pub fn new(
        options: RdmaOptions,
        fabric: &Arc<Fabric>,
        observer: &Observer,
    ) -> io::Result<Self> {
        let port = Port::new(options, fabric.clone(), observer.counters.clone())?;
        *lock(&observer.port) = Arc::downgrade(&port);
        fabric.join(&port);
        Ok(Self(port))
    }
}

impl Device for Rdma {
    fn features(&self) -> u64 {
        feature_word(&[
            VIRTIO_BLK_F_BLK_SIZE,
            VIRTIO_BLK_F_SEG_MAX,
            VIRTIO_BLK_F_SIZE_MAX,
            VIRTIO_BLK_F_MQ,
        ])
    }

    fn virtqueues(&self) -> usize {
        2
    }

    /// That of a block device: no sectors, the magic, a block size of 1, and two queues.
    fn config_space(&self) -> Option<Vec<u8>> {
        let mut space = vec![0; 36];
        space[8..16].copy_from_slice(b"skvmrdma");
        (space[20], space[34]) = (1, 2);
        Some(space)
    }

    fn receives(&self, index: usize) -> bool {
        index == EVENTS
    }

    fn start(&mut self, mut ring: Ring) -> Result<Option<Box<dyn Lane>>, Fault> {
        if ring.index() == EVENTS {
            ring.queue.disable_kicks();
            self.0.visit(|adapter| {
                (adapter.memory, adapter.events.ring) = (ring.queue.memory().clone(), Some(ring));
                if !adapter.session.is_open {
                    adapter.events.raise(Event::NoSession, 0);
                }
            });
            return Ok(None);
        }
        // A front end stops the rings in the same way for a pause and for a reset. Only after a reset are
        // they fresh, and the guest's pages may then have other uses.
        let has_ended = ring.queue.is_fresh() && self.0.end_session(false);
        let lane = RdmaLane::new(ring, self.0.clone())?;
        let mut adapter = self.0.lock();
        adapter.has_lane = true;
        if has_ended && adapter.events.ring.is_some() {
            adapter.events.raise(Event::NoSession, 0);
        }
        Ok(Some(Box::new(lane)))
    }

    fn visit(&mut self, index: usize, visitor: &mut dyn FnMut(&mut Ring)) {
        let adapter = &mut *self.0.lock();
        if let (EVENTS, Some(ring)) = (index, &mut adapter.events.ring) {
            visitor(ring);
            adapter.memory = ring.queue.memory().clone();
        }
    }

    fn stop(&mut self, index: usize) -> Option<Ring> {
        let mut adapter = self.0.lock();
        if index == COMMANDS {
            adapter.has_lane = false;
            return None;
        }
        adapter.memory = Arc::default();
        adapter.events.ring.take()
    }
}

impl Drop for Rdma {
    fn drop(&mut self) {
        self.0.end_session(false);
        self.0.fabric.leave(&self.0);
    }
}
