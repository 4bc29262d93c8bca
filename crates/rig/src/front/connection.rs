//! QEMU's part: negotiates with a back end, and hands it memory and rings.

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use vhost::vhost_user::message::{VhostUserConfigFlags, VhostUserHeaderFlag, VhostUserInflight};
use vhost::vhost_user::{Frontend, VhostUserFrontend, VhostUserProtocolFeatures as Protocol};
use vhost::{VhostBackend, VringConfigData};
use vmm_sys_util::eventfd::EventFd;

use super::memory::Region;
use super::{Error, Memory, PATIENCE, Queue, Result, feature, watchdog, wire};

/// The most regions that fit into one `SET_MEM_TABLE`.
const TABLE_REGIONS: usize = 8;
/// The most rings that the protocol can name.
const MAX_RINGS: u64 = 256;
const DEFAULT_MEMORY: u64 = 256 << 20;

/// How a driver waits for the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It sleeps, so a lost interrupt is a stall.
    Interrupt,
    /// It spins, with interrupts off.
    Poll,
}

/// What NICs and disks have in common.
#[derive(Clone, Debug)]
pub struct Options {
    /// The features to negotiate, all of which must be on offer.
    pub features: u64,
    /// A NIC's queue pairs, or a disk's request queues.
    pub queues: usize,
    /// The descriptors in each ring.
    pub queue_size: u16,
    /// How to wait.
    pub wait: Wait,
    /// The guest's memory. Unset: one region, of the device's own.
    pub memory: Option<Arc<Memory>>,
}

impl Default for Options {
    fn default() -> Self {
        Self::with(0)
    }
}

impl Options {
    /// The defaults, with these features on top of [`feature::MODERN`].
    pub fn with(features: u64) -> Self {
        Self {
            features: feature::MODERN | features,
            queues: 1,
            queue_size: 256,
            wait: Wait::Interrupt,
            memory: None,
        }
    }
}

/// A front end's session with a back end. Dropping it hangs up without a word, as a crash does.
pub struct Connection {
    /// The virtqueues.
    pub queues: Vec<Queue>,
    stream: UnixStream,
    frontend: Frontend,
    memory: Arc<Memory>,
    offered: u64,
    features: u64,
    wait: Wait,
    /// Where each ring stood when it last stopped.
    bases: Vec<u32>,
    protocol: Protocol,
    /// The back end's record of requests in flight, which lasts until the device is reset.
    inflight: Option<(VhostUserInflight, File)>,
    /// Our end of the socket for the back end's own requests.
    notices: Option<UnixStream>,
}

impl Connection {
    /// Connects and negotiates, and makes `rings` rings without starting them.
    pub fn open(socket: &Path, options: &Options, rings: usize) -> Result<Self> {
        let stream = wire::connect(socket)?;
        let memory = match &options.memory {
            Some(memory) => memory.clone(),
            None => Memory::new(DEFAULT_MEMORY)?,
        };
        let queues = (0..rings).map(|_| Queue::new(&memory, options.queue_size, options.features));
        let queues = queues.collect::<Result<Vec<_>>>()?;
        let mut connection = Self {
            bases: queues.iter().map(|queue| queue.ring.base()).collect(),
            queues,
            frontend: Frontend::from_stream(stream.try_clone()?, MAX_RINGS),
            stream,
            memory,
            offered: 0,
            features: options.features,
            wait: options.wait,
            protocol: Protocol::empty(),
            inflight: None,
            notices: None,
        };
        connection.negotiate()?;
        Ok(connection)
    }

    fn negotiate(&mut self) -> Result<()> {
        self.offered = self.ask(|frontend| frontend.get_features())?;
        if self.features & !self.offered != 0 {
            return Err(Error::NotOffered(self.features & !self.offered));
        }
        if self.has(feature::PROTOCOL_FEATURES) {
            self.protocol = self.ask(|frontend| {
                let known = Protocol::MQ
                    | Protocol::REPLY_ACK
                    | Protocol::CONFIG
                    | Protocol::CONFIGURE_MEM_SLOTS
                    | Protocol::RESET_DEVICE
                    | Protocol::INFLIGHT_SHMFD
                    | Protocol::LOG_SHMFD
                    | Protocol::RARP
                    | Protocol::BACKEND_REQ;
                let agreed = frontend.get_protocol_features()? & known;
                frontend.set_protocol_features(agreed)?;
                if agreed.contains(Protocol::REPLY_ACK) {
                    frontend.set_hdr_flags(VhostUserHeaderFlag::NEED_REPLY);
                }
                Ok(agreed)
            })?;
        }
        self.ask(|frontend| frontend.set_owner())
    }

    /// Connects again after the back end has gone, and starts the device, as QEMU does: a split
    /// ring resumes at its used index, and of a packed one we know no more than at its last stop.
    pub fn reconnect(&mut self, socket: &Path) -> Result<()> {
        self.stream = wire::connect(socket)?;
        self.frontend = Frontend::from_stream(self.stream.try_clone()?, MAX_RINGS);
        if !self.has(feature::PACKED) {
            for (queue, base) in self.queues.iter().zip(&mut self.bases) {
                *base = self
                    .memory
                    .u16(queue.ring.areas().device + 2)
                    .load(Acquire)
                    .into();
            }
        }
        self.negotiate()?;
        self.start()
    }

    /// Hands the back end its record of requests in flight, which it makes the first time.
    fn share_inflight(&mut self) -> Result<()> {
        if !self.protocol.contains(Protocol::INFLIGHT_SHMFD) {
            return Ok(());
        }
        if self.inflight.is_none() {
            let rings = u16::try_from(self.queues.len()).expect("rings are few");
            let wanted = VhostUserInflight::new(0, 0, rings, self.queues[0].ring.size());
            self.inflight = Some(self.ask(|frontend| frontend.get_inflight_fd(&wanted))?);
        }
        let (shape, file) = self.inflight.as_ref().expect("just made");
        self.ask(|frontend| frontend.set_inflight_fd(shape, file.as_raw_fd()))
    }

    /// Lets the back end send requests of its own.
    pub fn listen_for_notices(&mut self) -> Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        self.ask(|frontend| frontend.set_backend_request_fd(&theirs))?;
        self.notices = Some(ours);
        Ok(())
    }

    /// Waits for the back end to say that the configuration space has changed.
    pub fn await_config_change(&self) -> Result<()> {
        let mut header = [0; 12];
        let mut notices = self.notices.as_ref().ok_or(Error::Disconnected)?;
        std::io::Read::read_exact(&mut notices, &mut header)?;
        match header[..] == wire::header(2, wire::VERSION, 0) {
            true => Ok(()),
            false => Err(Error::Wrong(format!("it sent {header:x?}"))),
        }
    }

    /// Changes the features that are sent from now on, without sending them.
    pub fn set_feature(&mut self, feature: u64, on: bool) {
        self.features = self.features & !feature | if on { feature } else { 0 };
    }

    /// The features that are sent.
    pub fn features(&self) -> u64 {
        self.features
    }

    /// The features on offer.
    pub fn offered(&self) -> u64 {
        self.offered
    }

    /// Whether all of `features` were negotiated.
    pub fn has(&self, features: u64) -> bool {
        self.features & features == features
    }

    /// The guest's memory.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// One queue, and the memory that its buffers are in.
    #[inline]
    pub fn queue(&mut self, index: usize) -> (&Arc<Memory>, &mut Queue) {
        (&self.memory, &mut self.queues[index])
    }

    /// The socket, for [`wire`].
    pub fn stream(&self) -> &UnixStream {
        &self.stream
    }

    /// Sends messages through the `vhost` crate. That crate retries a read for ever, so a second
    /// thread hangs up if the back end takes too long.
    pub fn ask<T>(&self, talk: impl FnOnce(&mut Frontend) -> vhost::Result<T>) -> Result<T> {
        let _watch = watchdog::watch(&self.stream, PATIENCE)?;
        Ok(talk(&mut self.frontend.clone())?)
    }

    /// The first `len` bytes of the device's configuration space.
    pub fn config(&self, len: u16) -> Result<Vec<u8>> {
        let (flags, room) = (VhostUserConfigFlags::empty(), vec![0; len.into()]);
        self.ask(|frontend| Ok(frontend.get_config(0, len.into(), flags, &room)?.1))
    }

    /// Starts the device, or resumes it after [`stop`](Self::stop).
    pub fn start(&mut self) -> Result<()> {
        self.share_inflight()?;
        self.share_memory()?;
        for index in 0..self.queues.len() {
            self.start_ring(index)?;
            if self.has(feature::PROTOCOL_FEATURES) {
                self.enable(index, true)?;
            }
        }
        // Without acknowledgements, only a question shows that all of this has been acted on.
        self.ask(|frontend| frontend.get_features().map(drop))
    }

    /// The first step of [`start`](Self::start): sends the features and the memory.
    pub fn share_memory(&self) -> Result<()> {
        let regions = self.memory.regions();
        let table: Vec<_> = regions.iter().map(|at| self.memory.describe(at)).collect();
        self.ask(|frontend| {
            frontend.set_features(self.features)?;
            let (first, more) = table.split_at(table.len().min(TABLE_REGIONS));
            frontend.set_mem_table(first)?;
            more.iter()
                .try_for_each(|region| frontend.add_mem_region(region).map(drop))
        })
    }

    /// The second step: starts one ring, without enabling it.
    pub fn start_ring(&self, index: usize) -> Result<()> {
        let queue = &self.queues[index];
        let (areas, size) = (queue.ring.areas(), queue.ring.size());
        let addresses = VringConfigData {
            queue_max_size: size,
            queue_size: size,
            desc_table_addr: self.memory.user_address(areas.descriptors),
            avail_ring_addr: self.memory.user_address(areas.driver),
            used_ring_addr: self.memory.user_address(areas.device),
            ..VringConfigData::default()
        };
        self.ask(|frontend| frontend.set_vring_num(index, size))?;
        // The crate takes only 16 bits here, and a packed ring has 32.
        let number = u32::try_from(index).expect("rings are few");
        let base = wire::ring_state(number, self.bases[index]);
        let base = wire::message(wire::Request::SET_VRING_BASE, &base);
        wire::send(&self.stream, &base, &[])?;
        self.ask(|frontend| {
            frontend.set_vring_addr(index, &addresses)?;
            frontend.set_vring_call(index, &queue.call)?;
            frontend.set_vring_err(index, &queue.error)?;
            frontend.set_vring_kick(index, &queue.kick)
        })
    }

    /// Enables or disables a ring.
    pub fn enable(&self, index: usize, enabled: bool) -> Result<()> {
        self.ask(|frontend| frontend.set_vring_enable(index, enabled))
    }

    /// Stops every ring, as pausing the VM does, and returns where the back end says they stand.
    pub fn stop(&mut self) -> Result<Vec<u32>> {
        let rings = 0..self.queues.len();
        self.bases = self.ask(|frontend| rings.map(|at| frontend.get_vring_base(at)).collect())?;
        Ok(self.bases.clone())
    }

    /// Stops every ring and empties it, as a guest's reboot does.
    pub fn reset(&mut self) -> Result<()> {
        self.stop()?;
        self.inflight = None;
        for (queue, base) in self.queues.iter_mut().zip(&mut self.bases) {
            queue.reset();
            *base = queue.ring.base();
        }
        Ok(())
    }

    /// Hot-plugs `len` bytes of memory at the guest address `start`.
    pub fn add_region(&self, start: u64, len: u64) -> Result<Region> {
        let region = self.memory.add(start, len)?;
        self.ask(|frontend| frontend.add_mem_region(&self.memory.describe(&region)))?;
        Ok(region)
    }

    /// Unplugs a region.
    pub fn remove_region(&self, region: &Region) -> Result<()> {
        self.memory.remove(region);
        self.ask(|frontend| frontend.remove_mem_region(&self.memory.describe(region)))
    }

    /// Waits until one of the queues `among` has a used chain.
    pub fn wait(&mut self, among: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let sleep = self.wait == Wait::Interrupt;
        let outcome = loop {
            if sleep {
                among
                    .clone()
                    .for_each(|index| self.queues[index].ring.want_interrupt(true));
            }
            if among.clone().any(|at| self.queues[at].ring.has_used()) {
                break Ok(());
            }
            let timeout = if sleep { PATIENCE } else { Duration::ZERO };
            if let Err(error) = self.watch(among.clone(), timeout) {
                break Err(error);
            }
            // Before another look at the rings, or a lost interrupt would pass for a slow one.
            if Instant::now() >= deadline {
                break Err(Error::Stalled);
            }
            if !sleep {
                thread::yield_now();
            }
        };
        among.for_each(|index| self.queues[index].ring.want_interrupt(false));
        outcome
    }

    /// Fails if the back end has hung up, or has given up on a ring.
    pub fn check(&self) -> Result<()> {
        self.watch(0..0, Duration::ZERO)
    }

    /// The same, after sleeping for at most `timeout` until one of the queues `among` is called.
    fn watch(&self, among: impl Iterator<Item = usize> + Clone, timeout: Duration) -> Result<()> {
        let errors = self.queues.iter().map(|queue| &queue.error);
        let calls = among.map(|index| &self.queues[index].call);
        let mut fds: Vec<_> = errors.chain(calls.clone()).map(readable).collect();
        fds.push(PollFd::new(&self.stream, PollFlags::RDHUP));
        match poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready = |fd: &PollFd| !fd.revents().is_empty();
        let (errors, rest) = fds.split_at(self.queues.len());
        if let Some(index) = errors.iter().position(ready) {
            return Err(Error::Broken(index));
        }
        if rest.last().is_some_and(ready) {
            return Err(Error::Disconnected);
        }
        for (call, _) in calls.zip(rest).filter(|(_, fd)| ready(fd)) {
            call.read()?;
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Closing is not enough while another thread is between a fork and its exec.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

fn readable(event: &EventFd) -> PollFd<'_> {
    // SAFETY: `event` keeps the descriptor open for as long as the result borrows it.
    let fd = unsafe { BorrowedFd::borrow_raw(event.as_raw_fd()) };
    PollFd::from_borrowed_fd(fd, PollFlags::IN)
}
