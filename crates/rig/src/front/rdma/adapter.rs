//! A session with the device, and its commands.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use super::event::EVENT_LEN;
use super::{Area, Gid, PAGE, Pages, Route, Spread, WorkRing, command};
use crate::front::ring::Buffer;
use crate::front::{Connection, Error, Memory, Options, Result};

const VERSION: u64 = 1;
const COMMANDS: usize = 0;
const REPLY_LEN: u32 = 128;
const EXTENTS_AT_ONCE: usize = 256;
/// Room for a reply, and then for the longest command.
const MAILBOX_LEN: u64 = 2 * PAGE;

/// The reply to `HELLO`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The node's GUID.
    pub guid: u64,
    /// The address of its NIC, or zeroes.
    pub mac: [u8; 6],
    /// The most queue pairs.
    pub queue_pairs: u64,
    /// The most completion queues.
    pub completion_queues: u64,
    /// The most shared receive queues.
    pub shared_queues: u64,
    /// The most protection domains.
    pub domains: u64,
    /// The most memory regions.
    pub regions: u64,
}

/// A guest's RDMA device. Dropping it is that guest's death.
pub struct Adapter {
    /// Its connection.
    pub connection: Connection,
    /// The address that its queue pairs use.
    pub gid: Gid,
    /// The protection domain that its objects get, unless another is named.
    pub domain: u32,
    /// What the device said of itself.
    pub identity: Identity,
    /// Its doorbell and address handles.
    pub area: Arc<Area>,
    pub(super) event_buffers: u64,
    mailbox: u64,
    address_handles: u32,
    own_pages: BTreeSet<u64>,
}

impl Adapter {
    /// Connects, starts, and begins a session. `options.queue_size` buffers wait for events.
    pub fn connect(socket: &Path, options: &Options, gid: Gid) -> Result<Self> {
        let mut adapter = Self::open(socket, options, gid)?;
        adapter.connection.start()?;
        adapter.begin()?;
        Ok(adapter)
    }

    /// Connects, and checks that this is an RDMA device, but does not start it.
    pub fn open(socket: &Path, options: &Options, gid: Gid) -> Result<Self> {
        let connection = Connection::open(socket, options, 2)?;
        if connection.config(16)?[8..] != *b"skvmrdma" {
            return Err(Error::Wrong("it is no RDMA device".into()));
        }
        let memory = connection.memory();
        let area = Pages::allocate(memory, Area::LEN, Spread::Scattered);
        let events_len = PAGE.max(u64::from(options.queue_size) * u64::from(EVENT_LEN));
        let [mailbox, event_buffers] = [MAILBOX_LEN, events_len].map(|len| memory.allocate(len));
        let mut stretches = vec![(mailbox, MAILBOX_LEN), (event_buffers, events_len)];
        for queue in &connection.queues {
            let (at, size) = (queue.ring.areas(), u64::from(queue.ring.size()));
            stretches.push((at.descriptors, 16 * size));
            stretches.extend([(at.driver, 6 + 2 * size), (at.device, 6 + 8 * size)]);
        }
        let pages = |(at, len): (u64, u64)| at / PAGE..(at + len).div_ceil(PAGE);
        let own_pages = stretches.into_iter().flat_map(pages).map(|it| it * PAGE);
        let own_pages = own_pages.chain(area.list().iter().copied()).collect();
        let kick = connection.queues[COMMANDS].kick.try_clone()?;
        Ok(Self {
            connection,
            gid,
            domain: 0,
            identity: Identity::default(),
            area: Arc::new(Area::new(area, kick)),
            event_buffers,
            mailbox,
            address_handles: 0,
            own_pages,
        })
    }

    /// Begins a new session, with its area, the adapter's address and one protection domain.
    pub fn begin(&mut self) -> Result<()> {
        let reply = self.perform(&[command::HELLO, VERSION])?;
        if reply[0] != VERSION {
            return Err(Error::Wrong(format!("the version {}", reply[0])));
        }
        self.identity = Identity {
            guid: reply[1],
            mac: std::array::from_fn(|index| reply[2].to_le_bytes()[index]),
            queue_pairs: reply[3],
            completion_queues: reply[4],
            shared_queues: reply[5],
            domains: reply[6],
            regions: reply[7],
        };
        let area = self.area.pages.clone();
        area.clear();
        self.address_handles = 0;
        self.add_pages(&area)?;
        self.perform(&[command::SET_AREA])?;
        self.post_event_buffers()?;
        self.add_gid(self.gid)?;
        self.domain = self.create_domain()?;
        Ok(())
    }

    /// Resets the device and starts it without a session, as a reboot does.
    pub fn reset(&mut self) -> Result<()> {
        self.connection.reset()?;
        self.connection.start()
    }

    /// Gives any command, and returns all of the reply.
    pub fn command(&mut self, words: &[u64]) -> Result<[u64; 16]> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let (reply, text) = (self.mailbox, self.mailbox + u64::from(REPLY_LEN));
        let len = u32::try_from(bytes.len()).expect("a command is short");
        assert!(u64::from(REPLY_LEN + len) <= MAILBOX_LEN);
        let (memory, queue) = self.connection.queue(COMMANDS);
        memory.write(text, &bytes);
        // Not zero, which would pass for success.
        memory.write(reply, &[0xee; REPLY_LEN as usize]);
        queue.ring.add(&[
            Buffer::readable(text, len),
            Buffer::writable(reply, REPLY_LEN),
        ])?;
        queue.notify()?;
        let used = loop {
            match self.connection.queues[COMMANDS].ring.take()? {
                Some(used) => break u64::from(used.len),
                None => self.connection.wait(COMMANDS..COMMANDS + 1)?,
            }
        };
        if used < 8 {
            return Err(Error::Wrong(format!("a reply of {used} bytes")));
        }
        Ok(std::array::from_fn(|index| match 8 * index as u64 {
            at if at < used => u64::from_le_bytes(self.memory().array(reply + at)),
            _ => 0,
        }))
    }

    /// The same, but fails unless the command succeeds, and returns what follows the status.
    pub fn perform(&mut self, words: &[u64]) -> Result<[u64; 15]> {
        let [status, rest @ ..] = self.command(words)?;
        match i32::try_from(status) {
            Ok(0) => Ok(rest),
            Ok(errno @ 1..4096) => Err(Error::Command(words[0], Errno::from_raw_os_error(errno))),
            _ => Err(Error::Wrong(format!("the status {status:#x}"))),
        }
    }

    /// Fails unless there is a session.
    pub fn ping(&mut self) -> Result<()> {
        self.perform(&[command::PING]).map(drop)
    }

    /// Gives a command that creates an object, and returns that object's name.
    pub fn create(&mut self, words: &[u64]) -> Result<u32> {
        match self.number(words)? {
            0 => Err(Error::Wrong("the handle 0".into())),
            handle => Ok(handle),
        }
    }

    /// Gives a command that destroys the object `name`.
    pub fn destroy(&mut self, command: u64, name: u32) -> Result<()> {
        self.perform(&[command, name.into()]).map(drop)
    }

    /// Creates a protection domain.
    pub fn create_domain(&mut self) -> Result<u32> {
        self.create(&[command::CREATE_PD])
    }

    /// Adds an address.
    pub fn add_gid(&mut self, gid: Gid) -> Result<()> {
        let [low, high] = gid.words();
        self.perform(&[command::ADD_GID, low, high]).map(drop)
    }

    /// Takes an address away.
    pub fn delete_gid(&mut self, gid: Gid) -> Result<()> {
        let [low, high] = gid.words();
        self.perform(&[command::DELETE_GID, low, high]).map(drop)
    }

    /// The way from the adapter's address to `destination`, in its own domain.
    pub fn route(&self, destination: Gid) -> Route {
        Route {
            source: self.gid,
            destination,
            domain: self.domain,
            hop_limit: 64,
            ..Route::default()
        }
    }

    /// Makes an address handle.
    pub fn address_handle(&mut self, route: &Route) -> u32 {
        self.address_handles += 1;
        self.area.set_route(self.address_handles, route);
        self.address_handles
    }

    /// The guest's memory.
    pub fn memory(&self) -> &Arc<Memory> {
        self.connection.memory()
    }

    /// New pages of it for `len` bytes.
    pub fn pages(&self, len: u64, spread: Spread) -> Pages {
        Pages::allocate(self.memory(), len, spread)
    }

    /// The guest addresses of the pages that hold its virtqueues, their buffers, its area and rings.
    pub fn own_pages(&self) -> &BTreeSet<u64> {
        &self.own_pages
    }

    /// Appends `pages` to the list for the next object.
    pub fn add_pages(&mut self, pages: &Pages) -> Result<()> {
        for extents in pages.extents().chunks(EXTENTS_AT_ONCE) {
            let head = [command::ADD_PAGES, extents.len() as u64];
            self.perform(&[&head, extents.as_flattened()].concat())?;
        }
        Ok(())
    }

    /// Makes a ring, and appends its pages to that list.
    pub fn add_ring(&mut self, slots: u32, slot_len: u32) -> Result<WorkRing> {
        let pages = self.pages(WorkRing::len_of(slots, slot_len), Spread::Scattered);
        pages.clear();
        self.own_pages.extend(pages.list());
        self.add_pages(&pages)?;
        Ok(WorkRing::new(pages, slots, slot_len))
    }

    pub(super) fn number(&mut self, words: &[u64]) -> Result<u32> {
        let number = self.perform(words)?[0];
        u32::try_from(number).map_err(|_| Error::Wrong(format!("the number {number:#x}")))
    }
}
