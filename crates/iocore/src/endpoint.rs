//! One device's end of vhost-user, across all the front ends that come and go.

use std::fs::File;
use std::net::Shutdown;

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use skvm_vring::Layout;

use crate::device::Device;
use crate::seat::Seat;
use crate::sync::{lock, ring_bell};
use crate::vhost_user::handover::{Arrival, Departure};
use crate::vhost_user::{self, Errand};
use crate::vitals::Pause;

/// A guest can make its device fail, or its front end reconnect, as often as it likes.
/// So each device may log one failure, one connection and one refusal in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Where the outcome of an errand comes, unless its connection ends first.
pub type Outcome = mpsc::Receiver<io::Result<()>>;

/// A front end that has connected.
pub struct Connection {
    /// Its socket.
    pub socket: UnixStream,
    /// Its `/proc/PID/maps`, where that could be opened: it tells which memory is really shared.
    pub maps: Option<File>,
    /// A file that outlives us, for the journals that the front end does not keep.
    pub journal: Option<File>,
    /// What a successor would need to serve it. It is dropped when the connection ends.
    pub keepsakes: Arc<dyn Send + Sync>,
    /// Set if it is being taken over from another process.
    pub arrival: Option<Arrival>,
}

/// How a device is doing.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Whether a front end is connected.
    pub connected: bool,
    /// How many virtqueues run.
    pub virtqueues: usize,
    /// Their layout, while any runs.
    pub layout: Option<Layout>,
    /// Why it is not served.
    pub failure: Option<String>,
}

#[derive(Default)]
struct Throttle {
    last: Option<Instant>,
}

impl Throttle {
    fn allows(&mut self) -> bool {
        let allowed = self.last.is_none_or(|last| last.elapsed() >= LOG_INTERVAL);
        if allowed {
            self.last = Some(Instant::now());
        }
        allowed
    }
}

#[derive(Default)]
struct Board {
    report: Report,
    failures: Throttle,
    connections: Throttle,
    refusals: Throttle,
}

struct Session {
    /// Weak, so that the front end sees its socket close as soon as the session lets go of it.
    socket: Weak<UnixStream>,

    errands: mpsc::Sender<(Errand, mpsc::Sender<io::Result<()>>)>,
    thread: thread::JoinHandle<()>,
}

impl Session {
    fn is_open(&self) -> bool {
        self.socket.upgrade().is_some_and(|socket| {
            let mut hung_up = [PollFd::new(&socket, PollFlags::RDHUP)];
            poll(&mut hung_up, Some(&Timespec::default())) == Ok(0)
        })
    }
}

/// A device that front ends connect to, one at a time. Each connection has a thread of its own,
/// so whatever a front end does or fails to do holds up no other.
pub struct Endpoint {
    seat: Seat,
    board: Mutex<Board>,
    session: Mutex<Option<Session>>,
}

impl Endpoint {
    /// The device that has `seat`, with nothing connected to it.
    pub fn new(seat: Seat) -> Arc<Self> {
        Arc::new(Self {
            seat,
            board: Mutex::default(),
            session: Mutex::default(),
        })
    }

    /// Where its lanes are served.
    pub fn seat(&self) -> &Seat {
        &self.seat
    }

    /// Whether a front end is connected, and has not hung up. This never waits for the device.
    pub fn is_occupied(&self) -> bool {
        lock(&self.session).as_ref().is_some_and(Session::is_open)
    }

    /// False if a front end is connected. Otherwise waits until the last one's requests have
    /// ended and its device is closed, so that [`connect`](Self::connect) may follow.
    pub fn vacate(&self) -> bool {
        let mut session = lock(&self.session);
        if session.as_ref().is_some_and(Session::is_open) {
            self.seat.vitals().counters.turned_away.add(1);
            if lock(&self.board).refusals.allows() {
                tracing::warn!(
                    "{}: a second front end was turned away; give each VM devices of its own",
                    self.seat.name()
                );
            }
            return false;
        }
        let ending = session.take();
        drop(session);
        if let Some(ending) = ending {
            let _ = ending.thread.join();
        }
        true
    }

    /// Serves `device` to a front end, until that goes. The endpoint must be vacant.
    pub fn connect(
        self: &Arc<Self>,
        connection: Connection,
        device: Box<dyn Device>,
    ) -> io::Result<()> {
        let mut session = lock(&self.session);
        let (endpoint, socket) = (self.clone(), Arc::new(connection.socket));
        let weak = Arc::downgrade(&socket);

        let (errands, inbox) = mpsc::channel();
        let visitor = vhost_user::Visitor {
            socket,
            maps: connection.maps,
            journal: connection.journal,
            arrival: connection.arrival,
            errands: inbox,
        };
        let serve = move || {
            endpoint.seat.vitals().counters.connections.add(1);
            let mut board = lock(&endpoint.board);
            (board.report.connected, board.report.failure) = (true, None);
            let announce = visitor.arrival.is_none() && board.connections.allows();
            drop(board);
            if announce {
                tracing::info!("{}: a front end has connected", endpoint.seat.name());
            }
            let has_gone = vhost_user::serve(&endpoint, visitor, device);
            drop(connection.keepsakes);
            lock(&endpoint.board).report.connected = false;
            if announce && has_gone {
                tracing::info!("{}: its front end has gone", endpoint.seat.name());
            }
        };
        let name = format!("vu-{}", self.seat.name());
        let thread = thread::Builder::new().name(name).spawn(serve)?;
        *session = Some(Session {
            socket: weak,

            errands,
            thread,
        });
        Ok(())
    }

    /// Sends the connection's thread on an errand. The outcome never comes if there is no
    /// connection, or if that ends first.
    fn send(&self, errand: Errand) -> Outcome {
        let (done, outcome) = mpsc::channel();
        if let Some(session) = &*lock(&self.session)
            && session.errands.send((errand, done)).is_ok()
        {
            ring_bell(&self.seat.vitals().bell);
        }
        outcome
    }

    /// Pauses the device, and returns once its requests have ended and its rings have stopped;
    /// or resumes it.
    pub fn set_paused(&self, paused: bool) -> io::Result<()> {
        let wanted = paused.then_some(Pause::Asked);
        self.seat.vitals().change_pause(|pause| *pause = wanted);
        loop {
            match self.send(Errand::Settle).recv() {
                Ok(outcome) => return outcome,
                // A connection that has ended may still wait for its requests.
                Err(_) if self.report().connected => thread::sleep(Duration::from_millis(2)),
                Err(_) => return Ok(()),
            }
        }
    }

    /// Has the device read its size again, and tells the front end of a change.
    pub fn refresh(&self) -> Outcome {
        self.send(Errand::Refresh)
    }

    /// Begins to pass the connection to another process.
    pub fn depart(&self, departure: Departure) -> Outcome {
        self.send(Errand::Depart(departure))
    }

    /// Hangs up on the front end, if there is one. [`vacate`](Self::vacate) waits for the end.
    pub fn hang_up(&self) {
        let session = lock(&self.session);
        if let Some(socket) = session
            .as_ref()
            .and_then(|session| session.socket.upgrade())
        {
            // It must not notice before the rings have stopped, or QEMU would note their positions
            // too early, and repeat requests after it has connected again.
            let _ = socket.shutdown(Shutdown::Read);
        }
    }

    /// Says why the device is not served, until the next connection or reset. A reason that
    /// still stands is not logged again.
    pub fn fail(&self, why: impl fmt::Display) {
        let why = why.to_string();
        let mut board = lock(&self.board);
        let is_news = board.report.failure.replace(why.clone()).as_ref() != Some(&why);
        let log = is_news && board.failures.allows();
        drop(board);
        if log {
            tracing::warn!("{}: {why}", self.seat.name());
        }
    }

    pub(crate) fn report_stall(&self, why: &str) {
        if lock(&self.board).failures.allows() {
            let name = self.seat.name();
            tracing::warn!("{name}: paused: {why}; mend that, and run `skvm device resume {name}`");
        }
    }

    /// Takes back the reason `why`, if that is still the one shown.
    pub fn retract(&self, why: &str) {
        lock(&self.board)
            .report
            .failure
            .take_if(|shown| shown == why);
    }

    pub(crate) fn recover(&self) {
        lock(&self.board).report.failure = None;
    }

    pub(crate) fn set_running(&self, virtqueues: usize, layout: Layout) {
        let report = &mut lock(&self.board).report;
        report.virtqueues = virtqueues;
        report.layout = (virtqueues > 0).then_some(layout);
    }

    /// How the device is doing. This never waits for the device.
    pub fn report(&self) -> Report {
        lock(&self.board).report.clone()
    }
}
