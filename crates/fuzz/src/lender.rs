//! Gets running rings from an endpoint, so that a fuzzer can poll a device's lanes on its own thread.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};

use skvm_iocore::{Device, Fault, Lane, Ring, Vitals, new_bell};
use skvm_vring::Queue;
use vhost::vhost_user::message::FrontendReq as Req;

use crate::front::{self, Front, PATIENCE};
use crate::ram::memfd;

const RINGS: u8 = 4;

struct Passer(mpsc::Sender<Ring>);

impl Device for Passer {
    fn features(&self) -> u64 {
        0
    }

    fn virtqueues(&self) -> usize {
        RINGS.into()
    }

    fn start(&mut self, ring: Ring) -> Result<Option<Box<dyn Lane>>, Fault> {
        self.0.send(ring).map_err(|_| "the fuzzer has gone")?;
        Ok(None)
    }

    fn stop(&mut self, _index: usize) -> Option<Ring> {
        None
    }
}

/// All its rings belong to one device, so a fault in one stops them all.
pub(crate) struct Lender {
    front: Front,
    rings: mpsc::Receiver<Ring>,
    kick: OwnedFd,
}

impl Lender {
    pub(crate) fn new() -> Self {
        let (sender, rings) = mpsc::channel();
        let front = Front::connect(front::endpoint(), Box::new(Passer(sender)), None);
        let memory: File = memfd(4096);
        front.send(Req::ADD_MEM_REG, &[0, 0, 4096, 0, 0], &[memory.as_fd()]);
        for index in 0..u64::from(RINGS) {
            front.send(Req::SET_VRING_NUM, &[index | 1 << 32], &[]);
            front.send(Req::SET_VRING_ADDR, &[index, 0, 0, 0, 0], &[]);
        }
        let kick = new_bell().unwrap();
        Self { front, rings, kick }
    }

    pub(crate) fn vitals(&self) -> &Arc<Vitals> {
        self.front.endpoint.seat().vitals()
    }

    /// Forgets any fault, and returns a ring for each queue, with that index.
    pub(crate) fn lend(&self, queues: Vec<(u8, Queue)>) -> Vec<Ring> {
        self.front.send(Req::RESET_DEVICE, &[], &[]);
        for &(index, _) in &queues {
            let kick = [self.kick.as_fd()];
            self.front.send(Req::SET_VRING_KICK, &[index.into()], &kick);
        }
        let fit = |(_, queue)| {
            let mut ring = self.rings.recv_timeout(PATIENCE).unwrap();
            ring.queue = queue;
            ring
        };
        queues.into_iter().map(fit).collect()
    }
}
