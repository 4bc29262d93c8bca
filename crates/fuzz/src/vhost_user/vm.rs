//! What a front end has to share, and the requests by which it starts a device.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{SealFlags, fcntl_add_seals};
use skvm_iocore::new_bell;
use skvm_vring::{Layout, QueueSpec};
use vhost::vhost_user::message::FrontendReq as Req;

use super::backend::RINGS;
use super::session::Session;
use crate::ram::{Ram, memfd};
use crate::virtqueue::Virtqueue;

pub(super) const LOG_ALL: u32 = 26;
pub(super) const PROTOCOL_FEATURES: u32 = 30;
const MEMORY_LEN: usize = 0x8000;
pub(super) const RING_SIZE: u16 = 32;
/// The memory has two regions: one for the rings, and one for the buffers.
pub(super) const RING_AREA: Range<usize> = 0x800..0x2000;
pub(super) const BUFFERS: Range<usize> = 0x2000..0x7800;

/// A region, in the order of vhost-user: guest address, length, front end's address, offset.
pub(super) fn region(bytes: &Range<usize>) -> [u64; 4] {
    [bytes.start, bytes.len(), bytes.start, bytes.start].map(|number| number as u64)
}

pub(super) struct Vm {
    pub(super) ram: Ram,
    pub(super) log: File,
    pub(super) rings: Vec<Virtqueue>,
    pub(super) kick: OwnedFd,
    pub(super) call: OwnedFd,
    pub(super) features: u64,
}

impl Vm {
    pub(super) fn new(features: u64) -> Self {
        let mut vm = Self {
            ram: Ram::new(MEMORY_LEN),
            log: memfd(4096),
            rings: Vec::new(),
            kick: new_bell().unwrap(),
            call: new_bell().unwrap(),
            features,
        };
        vm.clear_rings();
        vm
    }

    pub(super) fn clear_rings(&mut self) {
        let ring = |index: usize| {
            let start = RING_AREA.start + index * Virtqueue::len(RING_SIZE);
            Virtqueue::new(&mut self.ram, start, RING_SIZE, self.features)
        };
        self.rings = (0..RINGS).map(ring).collect();
    }

    /// All that comes before the rings. A disk gets the journals that `session` has, if any.
    pub(super) fn introduce(&self, session: &mut Session) {
        session.send(Req::SET_OWNER, &[], &[]);
        session.send(Req::SET_PROTOCOL_FEATURES, &[u64::MAX], &[]);
        session.send(Req::SET_FEATURES, &[self.features], &[]);
        let table = [&[2][..], &region(&RING_AREA), &region(&BUFFERS)].concat();
        session.send(Req::SET_MEM_TABLE, &table, &[self.ram.file.as_fd(); 2]);
        session.send(Req::SET_LOG_BASE, &[8, 0], &[self.log.as_fd()]);
        if let Some((shape, file)) = session.inflight.take() {
            session.send_bytes(Req::SET_INFLIGHT_FD, &shape, &[file.as_fd()]);
            session.inflight = Some((shape, file));
        }
    }

    /// Starts a ring from its beginning.
    pub(super) fn start(&self, session: &mut Session, index: usize) {
        let QueueSpec {
            descriptors,
            driver,
            device,
            ..
        } = self.rings[index].spec;
        let (index, position) = (index as u64, Layout::of(self.features).start());
        session.send(
            Req::SET_VRING_NUM,
            &[index | u64::from(RING_SIZE) << 32],
            &[],
        );
        session.send(
            Req::SET_VRING_BASE,
            &[index | u64::from(position) << 32],
            &[],
        );
        session.send(
            Req::SET_VRING_ADDR,
            &[index, descriptors, device, driver, 0],
            &[],
        );
        session.send(Req::SET_VRING_CALL, &[index], &[self.call.as_fd()]);
        session.send(Req::SET_VRING_KICK, &[index], &[self.kick.as_fd()]);
        session.send(Req::SET_VRING_ENABLE, &[index | 1 << 32], &[]);
    }

    /// Whether anybody has one of its files mapped, which makes the kernel refuse this seal.
    pub(super) fn is_mapped(&self) -> bool {
        let files = [&self.ram.file, &self.log];
        files
            .iter()
            .any(|file| fcntl_add_seals(file, SealFlags::WRITE).is_err())
    }
}
