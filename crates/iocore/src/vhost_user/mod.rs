//! The back end's side of one vhost-user connection (QEMU's `docs/interop/vhost-user.rst`).

pub mod handover;
mod journals;
mod memory;
mod notices;
mod requests;
mod rings;
mod wire;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::socket_peercred;
use skvm_vring::MemoryError;
use vhost::vhost_user::message::FrontendReq;

use self::handover::{Arrival, Departure};
use self::journals::Journals;
use self::memory::MemoryTable;
use self::notices::Notices;
use self::rings::Rings;
use self::wire::Wire;
use crate::device::{Device, Fault};
use crate::endpoint::Endpoint;
use crate::vitals::{Pause, Trouble};

/// How soon to try a ring that could not start, and to unmap memory that requests still held.
/// The time doubles from the first to the second.
const RETRY: [Duration; 2] = [Duration::from_millis(8), Duration::from_millis(250)];

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the front end has gone")]
    Closed,
    #[error("its socket failed: {0}")]
    Socket(io::Error),
    #[error(
        "it sent a header with the flags {flags:#x} and a length of {len}, which is not vhost-user"
    )]
    Header { flags: u32, len: u32 },
    #[error("it went silent in the middle of a message")]
    Silent,
    #[error("it hung up in the middle of a message")]
    Cut,
    #[error("it does not read our replies")]
    Deaf,
    #[error("it sent too many descriptors, or we have no room for them; see `ulimit -n`")]
    Descriptors,
    #[error("it sent the request {0}, which we did not offer")]
    Unsupported(u32),
    #[error("it sent {0:?} with a payload or descriptors that do not fit it")]
    Malformed(FrontendReq),
    #[error(
        "it named the virtqueue {index}, but the device has {count}; raise `queues` in the config"
    )]
    Index { index: u32, count: usize },
    #[error("it sent {0:?} without an eventfd")]
    NotEventfd(FrontendReq),
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error("it shrank a file of the guest's memory, or the host ran out of huge pages")]
    MemoryLost,
    #[error("{0}")]
    Host(Fault),
    #[error("the connection has passed to another process")]
    Departed(mpsc::Sender<io::Result<()>>),
    #[error("its connection could not be taken over: {0}")]
    Handover(Box<Error>),
}

/// Something for a connection's thread to do.
pub(crate) enum Errand {
    /// Stop or start the rings, as the device is paused or not.
    Settle,
    Refresh,
    Depart(Departure),
}

/// What comes with a front end.
pub(crate) struct Visitor {
    pub(crate) socket: Arc<UnixStream>,
    pub(crate) maps: Option<File>,
    pub(crate) journal: Option<File>,
    pub(crate) arrival: Option<Arrival>,
    pub(crate) errands: mpsc::Receiver<(Errand, mpsc::Sender<io::Result<()>>)>,
}

struct Session<'a> {
    endpoint: &'a Endpoint,
    /// Dropped first, so that nobody waits for a slow disk to hear that the session has ended.
    errands: mpsc::Receiver<(Errand, mpsc::Sender<io::Result<()>>)>,
    /// Dropped before the wire: a front end that sees its socket close may reuse the rings at once.
    rings: Rings<'a>,
    wire: Wire,
    memory: MemoryTable,
    notices: Notices,
    /// As the front end last set them.
    features: u64,
    protocol_features: u64,
}

/// The process of the front end at the other end of `socket`; 0 if that cannot be told.
pub fn peer_id(socket: &UnixStream) -> u64 {
    socket_peercred(socket).map_or(0, |peer| peer.pid.as_raw_pid().unsigned_abs().into())
}

/// Serves `device` until the front end goes or misbehaves, and until its requests have ended.
/// False if the front end is still served, by another process.
pub(crate) fn serve(endpoint: &Endpoint, visitor: Visitor, device: Box<dyn Device>) -> bool {
    let vitals = endpoint.seat().vitals();
    vitals.mend();
    vitals.take_trouble();
    let owner = peer_id(&visitor.socket);
    let journals = Journals::new(visitor.journal, owner, vitals.bell.clone());
    let mut session = Session {
        endpoint,
        wire: Wire::new(visitor.socket),
        memory: MemoryTable::new(vitals.bell.clone()),
        rings: Rings::new(endpoint, device, journals),
        notices: Notices::default(),
        features: 0,
        protocol_features: 0,
        errands: visitor.errands,
    };
    let Err(end) = session.run(visitor.arrival, visitor.maps);
    match &end {
        // The reason for a ring that could not start stays in view: QEMU may have just exited.
        Error::Closed if vitals.is_broken() => endpoint.recover(),
        Error::Closed | Error::Departed(_) => {}
        Error::Host(why) => endpoint.fail(why),
        Error::Handover(_) => endpoint.fail(&end),
        why => {
            vitals.counters.protocol_errors.add(1);
            endpoint.fail(format_args!("the front end was disconnected: {why}"));
        }
    }
    drop(session);
    // The next front end tries the request again, if it is the same guest's.
    vitals.take_stall();
    vitals.change_pause(|pause| drop(pause.take_if(|pause| *pause != Pause::Asked)));
    let Error::Departed(done) = end else {
        return true;
    };
    // Not before the socket is out of reach: whoever hears this may hang up on all that is left.
    let _ = done.send(Ok(()));
    false
}

impl Session<'_> {
    fn run(
        &mut self,
        arrival: Option<Arrival>,
        maps: Option<File>,
    ) -> Result<std::convert::Infallible, Error> {
        if let Some(arrival) = arrival {
            self.arrive(arrival)?;
        }
        // The regions of a predecessor have been checked.
        self.memory.maps = maps;
        self.rings.start_background().map_err(Error::Host)?;
        let vitals = self.endpoint.seat().vitals();
        let (mut retry, mut delay) = (None, RETRY[0]);
        loop {
            let deadline = [self.wire.deadline(), retry].into_iter().flatten().min();
            let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
            let mut sources = [
                PollFd::new(self.wire.socket(), PollFlags::IN),
                PollFd::new(&vitals.bell, PollFlags::IN),
            ];
            // After EINTR, nothing is ready and no deadline has passed.
            let _ = poll(&mut sources, timeout.as_ref());
            if !sources[1].revents().is_empty() {
                let _ = rustix::io::read(&vitals.bell, &mut [0; 8]);
                self.attend()?;
            }
            if let Some(message) = self.wire.receive()? {
                self.answer(message)?;
            }
            if retry.take_if(|at| *at <= Instant::now()).is_some() {
                self.rings.reconcile();
            }
            let unfinished = self.memory.unmap_unused() | self.rings.are_waiting();
            if !unfinished {
                delay = RETRY[0];
            } else if retry.is_none() {
                retry = Some(Instant::now() + delay);
                delay = RETRY[1].min(2 * delay);
            }
            // QEMU heeds a notice only while the device runs.
            if self.rings.any_runs() {
                self.notices.update(self.rings.device().config_space());
            }
        }
    }

    /// Sees to what the I/O threads have reported.
    fn attend(&mut self) -> Result<(), Error> {
        // First, since lost memory reads as zeroes, which may look like a broken ring.
        if self.memory.is_lost() {
            return Err(Error::MemoryLost);
        }
        match self.endpoint.seat().vitals().take_trouble() {
            Some(Trouble::Ring(index, why)) => self.rings.report_fault(index, &why),
            Some(Trouble::Host(why)) => return Err(Error::Host(why)),
            None => {}
        }
        self.settle();
        while let Ok((errand, done)) = self.errands.try_recv() {
            let departs = matches!(errand, Errand::Depart(_));
            let outcome = match errand {
                Errand::Settle => {
                    self.settle();
                    let is_paused = self.endpoint.seat().vitals().pause().is_some();
                    match is_paused && self.rings.device().has_lost_writes() {
                        true => Err(io::Error::other(
                            "it is paused, but a flush has failed, so its image may lack writes; see the daemon's log",
                        )),
                        false => Ok(()),
                    }
                }
                Errand::Refresh => self.rings.device_mut().refresh(),
                Errand::Depart(departure) => self.depart(departure),
            };
            if departs && outcome.is_ok() {
                return Err(Error::Departed(done));
            }
            let _ = done.send(outcome);
        }
        Ok(())
    }

    /// Stops the rings of a device that is paused, and starts those of one that no longer is.
    fn settle(&mut self) {
        let vitals = self.endpoint.seat().vitals();
        // Even if it has been resumed already: only a stop brings an abandoned request back.
        let has_stalled = vitals.take_stall();
        let pause = vitals.pause();
        if has_stalled || pause.is_some() {
            self.rings.halt_all();
        }
        match pause {
            Some(Pause::Stalled(why)) if has_stalled => self.endpoint.report_stall(&why),
            Some(_) => {}
            None => self.rings.reconcile(),
        }
    }
}
