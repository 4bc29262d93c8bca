//! What each request of a front end does.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::fstatfs;
use skvm_vring::{GuestAddress, JournalFile, MAX_REGIONS, RegionSpec};
use vhost::vhost_user::message::{
    FrontendReq as Req, VhostUserConfig, VhostUserInflight, VhostUserMemory, VhostUserMemoryRegion,
    VhostUserProtocolFeatures as Protocol, VhostUserVringAddr, VhostUserVringState,
};
use vm_memory::ByteValued;

use super::rings::LOG_ALL;
use super::wire::{self, Message};
use super::{Error, Session, journals};

/// The payload that comes with a ring's eventfd: its index, and a flag for "no descriptor".
const INDEX_MASK: u64 = 0xff;
const NO_FD: u64 = 0x100;
/// A single region comes after this much padding.
const REGION_PADDING: usize = 8;
/// The file system of eventfds.
const ANON_INODE_FS_MAGIC: rustix::fs::FsWord = 0x0904_1934;

impl Session<'_> {
    /// Carries out a request, and replies as the protocol asks. Any failure ends the connection.
    pub(super) fn answer(&mut self, mut message: Message) -> Result<(), Error> {
        if message.request == Req::GET_INFLIGHT_FD {
            return self.make_journals(&message);
        }
        let outcome = self.carry_out(&mut message);
        if let Ok(Some(reply)) = &outcome {
            return self.wire.reply(message.request, reply);
        }
        let acks = self.protocol_features & Protocol::REPLY_ACK.bits() != 0;
        let acked = match message.needs_reply && acks {
            true => self
                .wire
                .reply(message.request, u64::from(outcome.is_err()).as_slice()),
            false => Ok(()),
        };
        outcome.and(acked)
    }

    fn offered_protocol(&self) -> Protocol {
        let mut offered = Protocol::MQ
            | Protocol::REPLY_ACK
            | Protocol::CONFIGURE_MEM_SLOTS
            | Protocol::RESET_DEVICE
            | Protocol::LOG_SHMFD
            | Protocol::RARP;
        // Not PAGEFAULT: an I/O core cannot wait for a page, so QEMU must refuse post-copy migration.
        let device = self.rings.device();
        let has_config = device.config_space().is_some();
        offered.set(Protocol::CONFIG | Protocol::BACKEND_REQ, has_config);
        offered.set(Protocol::INFLIGHT_SHMFD, device.holds_requests());
        offered
    }

    /// Replies with a file for the rings' journals, which the front end keeps.
    fn make_journals(&self, message: &Message) -> Result<(), Error> {
        let mut shape = read_inflight(message)?;
        if usize::from(shape.num_queues) > self.rings.device().virtqueues() {
            return Err(Error::Malformed(message.request));
        }
        // A descriptor that is never received would count against our limit, for every tenant.
        if self.wire.has_unread_replies() {
            return Err(Error::Deaf);
        }
        shape.mmap_size = JournalFile::len(shape.num_queues.into(), shape.queue_size);
        shape.mmap_offset = 0;
        let file = journals::create(shape.mmap_size).map_err(|error| Error::Host(error.into()))?;
        let mut reply = wire::inflight(&shape);
        reply.truncate(message.payload.len());
        self.wire
            .reply_with(message.request, &reply, &[file.as_fd()])
    }

    /// The reply, for a request that has one of its own.
    pub(super) fn carry_out(&mut self, message: &mut Message) -> Result<Option<Vec<u8>>, Error> {
        let number = |value: u64| Ok(Some(value.as_slice().to_vec()));
        let request = message.request;
        match request {
            Req::GET_FEATURES => return number(self.rings.offered_features()),
            Req::GET_PROTOCOL_FEATURES => return number(self.offered_protocol().bits()),
            Req::GET_MAX_MEM_SLOTS => return number(MAX_REGIONS as u64),
            Req::GET_QUEUE_NUM => {
                let device = self.rings.device();
                return number((device.virtqueues() / device.virtqueues_per_queue()) as u64);
            }
            Req::GET_CONFIG => {
                return match self.rings.device().obstacle() {
                    Some(why) => Err(Error::Host(why.into())),
                    None => self.read_config(message).map(Some),
                };
            }
            Req::GET_VRING_BASE => {
                let mut state: VhostUserVringState = message.read(0)?;
                state.num = self.rings.stop(state.index)?;
                return Ok(Some(state.as_slice().to_vec()));
            }
            // No field of a configuration space that we offer is writable.
            Req::SET_OWNER | Req::SET_CONFIG => {}
            Req::RESET_OWNER | Req::RESET_DEVICE => self.rings.reset(),
            Req::SET_FEATURES => {
                self.features = message.read(0)?;
                self.rings.set_features(self.features);
                if self.memory.set_logging(self.features & LOG_ALL != 0) {
                    self.share_memory();
                }
            }
            Req::SET_LOG_BASE => {
                let old = self.memory.log_in_use();
                self.memory.set_log(message.read(0)?, only_fd(message)?)?;
                self.share_memory();
                if let Some((old, new)) = old.zip(self.memory.log_in_use()) {
                    new.absorb(&old, &self.memory.current());
                }
                self.rings.reconcile();
                // Once it has this, the front end gives up its old log.
                return Ok(Some(message.payload.clone()));
            }
            Req::SET_INFLIGHT_FD => {
                let shape = read_inflight(message)?;
                self.rings.journals.accept(shape, only_fd(message)?)?;
            }
            Req::SET_BACKEND_REQ_FD => self.notices.channel = Some(only_fd(message)?),
            Req::SEND_RARP => self.rings.device_mut().announce(message.read(0)?),
            Req::SET_PROTOCOL_FEATURES => {
                self.protocol_features = message.read::<u64>(0)? & self.offered_protocol().bits();
            }
            Req::SET_MEM_TABLE | Req::ADD_MEM_REG | Req::REM_MEM_REG => {
                self.change_memory(message)?;
                self.share_memory();
                if request == Req::REM_MEM_REG {
                    // QEMU resizes a region by removing it and adding it again.
                    return Ok(None);
                }
            }
            Req::SET_VRING_NUM => {
                let VhostUserVringState { index, num } = message.read(0)?;
                self.rings.configure(index, |ring| ring.spec.size = num)?;
            }
            Req::SET_VRING_BASE => {
                let VhostUserVringState { index, num } = message.read(0)?;
                self.rings
                    .configure(index, |ring| ring.position = Some(num))?;
            }
            Req::SET_VRING_ADDR => {
                let at: VhostUserVringAddr = message.read(0)?;
                self.rings
                    .set_addresses(at.index, [at.descriptor, at.available, at.used])?;
            }
            Req::SET_VRING_ENABLE => {
                let VhostUserVringState { index, num } = message.read(0)?;
                self.rings.enable(index, num != 0)?;
            }
            Req::SET_VRING_KICK => {
                let (index, kick) = ring_eventfd(message)?;
                let kick = kick.ok_or(Error::NotEventfd(request))?;
                self.rings
                    .configure(index, |ring| ring.kick = Some(kick.into()))?;
            }
            Req::SET_VRING_CALL => {
                let (index, call) = ring_eventfd(message)?;
                self.rings.set_call(index, call)?;
            }
            Req::SET_VRING_ERR => {
                let (index, error) = ring_eventfd(message)?;
                self.rings.set_error(index, error)?;
            }
            other => return Err(Error::Unsupported(other.into())),
        }
        self.rings.reconcile();
        Ok(None)
    }

    fn share_memory(&mut self) {
        self.rings
            .set_memory(self.memory.current(), self.memory.lacks_log());
    }

    fn change_memory(&mut self, message: &mut Message) -> Result<(), Error> {
        let fds = std::mem::take(&mut message.fds);
        let region = |offset| {
            message
                .read(offset)
                .map(|region: VhostUserMemoryRegion| RegionSpec {
                    guest: GuestAddress(region.guest_phys_addr),
                    user: region.user_addr,
                    len: region.memory_size,
                    offset: region.mmap_offset,
                })
        };
        let (first, count) = match message.request {
            Req::REM_MEM_REG => {
                self.memory.remove(region(REGION_PADDING)?);
                return Ok(());
            }
            Req::ADD_MEM_REG => {
                // QEMU 7.2 adds each region once for every queue pair of a NIC.
                self.memory.remove(region(REGION_PADDING)?);
                (REGION_PADDING, 1)
            }
            _ => {
                self.memory.clear();
                let table: VhostUserMemory = message.read(0)?;
                (size_of::<VhostUserMemory>(), table.num_regions as usize)
            }
        };
        if fds.len() != count {
            return Err(Error::Malformed(message.request));
        }
        for (offset, file) in (first..)
            .step_by(size_of::<VhostUserMemoryRegion>())
            .zip(fds)
        {
            self.memory.add(region(offset)?, file)?;
        }
        Ok(())
    }

    /// Fields past the end of our configuration space belong to features that we do not offer,
    /// and read as zero.
    fn read_config(&mut self, message: &Message) -> Result<Vec<u8>, Error> {
        let space = self.rings.device().config_space();
        let space = space.ok_or(Error::Unsupported(message.request.into()))?;
        let wanted: VhostUserConfig = message.read(0)?;
        let mut reply = message.payload.clone();
        let bytes = &mut reply[size_of::<VhostUserConfig>()..];
        if bytes.len() != wanted.size as usize {
            return Err(Error::Malformed(message.request));
        }
        self.notices.known = Some(space.clone());
        let mut source = space.into_iter().skip(wanted.offset as usize);
        bytes.fill_with(|| source.next().unwrap_or(0));
        Ok(reply)
    }
}

/// Not every front end sends the padding.
fn read_inflight(message: &Message) -> Result<VhostUserInflight, Error> {
    let (len, offset) = (message.read(0)?, message.read(8)?);
    Ok(VhostUserInflight::new(
        len,
        offset,
        message.read(16)?,
        message.read(18)?,
    ))
}

fn only_fd(message: &mut Message) -> Result<OwnedFd, Error> {
    let [fd] = std::mem::take(&mut message.fds)
        .try_into()
        .map_err(|_| Error::Malformed(message.request))?;
    Ok(fd)
}

/// A ring's index, and the eventfd for it. Any other kind of file could make a write block.
fn ring_eventfd(message: &mut Message) -> Result<(u32, Option<OwnedFd>), Error> {
    let word: u64 = message.read(0)?;
    if message.fds.len() != usize::from(word & NO_FD == 0) {
        return Err(Error::Malformed(message.request));
    }
    let fd = message.fds.pop();
    if !fd.as_ref().is_none_or(is_eventfd) {
        return Err(Error::NotEventfd(message.request));
    }
    Ok(((word & INDEX_MASK) as u32, fd))
}

/// Epoll, timer and other descriptors share an eventfd's file system; only /proc tells them apart.
fn is_eventfd(fd: &OwnedFd) -> bool {
    fstatfs(fd).is_ok_and(|found| found.f_type == ANON_INODE_FS_MAGIC)
        && std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()))
            .map_or(true, |name| name.as_os_str() == "anon_inode:[eventfd]")
}
