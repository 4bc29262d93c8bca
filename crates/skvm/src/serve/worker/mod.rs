//! The worker: it maps guests' memory and serves their rings. It has no privilege and opens
//! nothing; the supervisor hands it each socket, image and tap.

mod devices;
mod fabric;
mod lineup;
mod moves;
mod rates;
mod sandbox;
mod trespass;
mod upgrade;
mod uplink;
mod wire;
mod xdp;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, panic, process, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use skvm_control::channel;
use skvm_control::config::Config;
use skvm_control::enclosure::Enclosures;
use skvm_control::message::{Place, Reply, Request};
use skvm_control::order::{Order, Start};
use skvm_control::positions::Positions;
use skvm_control::sandbox::Sandbox;
use skvm_control::status::{self, Status};
use skvm_iocore::{Board, Engine, Home, MoveError, Muster, lock};
use skvm_rdma::Fabric;

use self::lineup::Lineup;
use self::moves::Moves;
use super::DRAIN;
use crate::failure::Failure;

/// How long a reload waits for a device to take up new limits. With a slow disk, that comes later.
const RETUNE: Duration = Duration::from_secs(1);

struct Worker {
    engine: Arc<Engine>,
    fabric: Arc<Fabric>,
    /// Locked only to swap or copy the pointer.
    lineup: Mutex<Arc<Lineup>>,
    moves: Moves,
    /// In an upgrade, the NICs that cannot receive yet.
    listening: Muster,
    sandbox: Sandbox,
}

/// Obeys the supervisor, which is at the other end of standard input, until that closes.
pub fn work() -> Result<(), Failure> {
    // SAFETY: nothing has been opened yet. Whoever started the daemon may have left files open.
    unsafe { skvm_host::process::close_inherited() };
    skvm_blk::scrub_heap();
    let supervisor = UnixStream::from(
        io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .map_err(Failure::failed)?,
    );
    let (start, board) = channel::receive(&supervisor).map_err(|error| {
        Failure::usage(format_args!(
            "only `skvm serve` can start a worker: {error}"
        ))
    })?;
    let mut ring_desk = None;
    let worker = Worker::start(start, board, &mut ring_desk);
    let reply = worker
        .as_ref()
        .map_or_else(|error| Reply::Failed(error.to_string()), |_| Reply::Done);
    let fds = Vec::from_iter(ring_desk.iter().map(AsFd::as_fd));
    channel::send(&supervisor, &reply, &fds).map_err(Failure::failed)?;
    drop(ring_desk);
    // The supervisor reports the failure.
    let Ok(worker) = worker else {
        return Ok(());
    };

    while let Ok((order, fds)) = channel::receive(&supervisor) {
        let mut fds = fds.into_iter();
        let Some(reply_to) = fds.next().map(UnixStream::from) else {
            continue;
        };
        let worker = worker.clone();
        let obey = move || {
            channel::send(
                &reply_to,
                &worker.obey(order, fds).unwrap_or_else(|reply| reply),
                &[],
            )
        };
        // Without a thread, the reply's socket closes, and the supervisor sees the order fail.
        let _ = thread::Builder::new().name("order".into()).spawn(obey);
    }

    let (drained, wait) = mpsc::channel();
    thread::spawn(move || {
        worker.lineup().close();
        drained.send(())
    });
    wait.recv_timeout(DRAIN)
        .map_err(|_| Failure::failed("a disk did not finish its requests in time"))
}

impl Worker {
    fn start(
        Start { config, positions }: Start,
        board: Vec<OwnedFd>,
        ring_desk: &mut Option<OwnedFd>,
    ) -> io::Result<Arc<Self>> {
        super::start_logging();
        // A terminal or a service manager signals both processes; we wait for the supervisor.
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        // A thread that died alone would leave its guests hanging, unnoticed.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            process::abort();
        }));
        let (sandbox, desk) = sandbox::enter(config.worker_user)?;
        *ring_desk = desk;
        let board = Board::map(board.first().ok_or(io::ErrorKind::InvalidInput)?)?;
        let engine = Engine::start(config.cores.poll, board)?;
        let worker = Arc::new(Self {
            engine,
            fabric: Arc::default(),
            lineup: Mutex::default(),
            moves: Moves::default(),
            listening: Muster::default(),
            sandbox,
        });
        worker.configure(config, &positions)?;
        super::start_tidying()?;
        let noted = worker.clone();
        thread::Builder::new().name("rates".into()).spawn(move || {
            loop {
                thread::sleep(rates::INTERVAL);
                noted.lineup().note_counters();
            }
        })?;
        Ok(worker)
    }

    fn lineup(&self) -> Arc<Lineup> {
        lock(&self.lineup).clone()
    }

    /// Carries out [`Order::Configure`]. The supervisor gives one such order at a time.
    fn configure(
        self: &Arc<Self>,
        config: Config,
        positions: &Positions,
    ) -> io::Result<Vec<String>> {
        let old = self.lineup();
        let new = Arc::new(old.next(config, positions, &self.engine, &self.fabric)?);
        let aftermath = new.take_over(&old);
        *lock(&self.lineup) = new;
        drop(old);
        let retuned = aftermath.retuned.into_iter();
        self.move_devices(retuned.map(|it| (it, BTreeMap::new())).collect(), RETUNE);

        let (closed, wait) = mpsc::channel();
        let mut draining = BTreeSet::new();
        for device in aftermath.closed {
            let (name, closed) = (device.endpoint.seat().name().to_owned(), closed.clone());
            draining.insert(name.clone());
            // Without a thread to wait for it, it still closes.
            let _ = thread::Builder::new().name("close".into()).spawn(move || {
                device.endpoint.vacate();
                drop(device);
                closed.send(name)
            });
        }
        drop(closed);
        let deadline = Instant::now() + DRAIN;
        while let Ok(name) = wait.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            draining.remove(&name);
        }
        Ok(draining.into_iter().collect())
    }

    /// Both sides of the result are replies; the split is for `?`.
    fn obey(
        self: &Arc<Self>,
        order: Order,
        mut fds: impl Iterator<Item = OwnedFd>,
    ) -> Result<Reply, Reply> {
        let device = |name: &str| {
            let unknown = || {
                Reply::Refused(format!(
                    "the daemon has no device `{name}`; `skvm status` lists them"
                ))
            };
            self.lineup().find(name).ok_or_else(unknown)
        };
        let failed = |error: io::Error| Reply::Failed(error.to_string());
        match order {
            Order::Answer(Request::Status) => return Ok(Reply::Status(self.status().into())),
            Order::Answer(Request::Move { device: name, to }) => {
                let home = match to {
                    Place::Auto => Home::Auto,
                    Place::Thread => Home::Thread,
                    Place::Core(cpu) => Home::Core(cpu),
                };
                device(&name)?
                    .endpoint
                    .seat()
                    .move_to(home)
                    .map_err(|error| match error {
                        MoveError::NoCore(_) => Reply::Refused(error.to_string()),
                        MoveError::Thread(_) => Reply::Failed(error.to_string()),
                    })?;
            }
            Order::Configure(config, positions) => {
                let draining = self.configure(*config, &positions);
                let failed = |error| format!("the worker cannot make a device: {error}");
                return draining
                    .map(Reply::Devices)
                    .map_err(|it| Reply::Failed(failed(it)));
            }
            Order::Answer(Request::Pause(name)) => {
                device(&name)?.endpoint.set_paused(true).map_err(failed)?
            }
            Order::Answer(Request::Resume(name)) => {
                let endpoint = &device(&name)?.endpoint;
                endpoint.set_paused(false).map_err(failed)?;
                if let Some(why) = endpoint.report().failure {
                    return Err(Reply::Failed(format!(
                        "{name} is no longer paused, but: {why}"
                    )));
                }
            }
            Order::Answer(Request::Refresh(name)) => {
                let outcome = device(&name)?.endpoint.refresh().recv();
                outcome.unwrap_or(Ok(())).map_err(failed)?;
            }
            Order::RefreshDisks => {
                let lineup = self.lineup();
                let disks = lineup.devices.iter().filter(|it| it.plug().is_none());
                disks.for_each(|disk| drop(disk.endpoint.refresh()));
            }
            Order::HandOver => {
                let (lineup, heir) = (self.lineup(), fds.next().map(UnixStream::from));
                let hand_over = move || heir.map(|heir| upgrade::hand_over(&lineup, &heir));
                thread::Builder::new()
                    .name("hand-over".into())
                    .spawn(hand_over)
                    .map_err(failed)?;
            }
            Order::Adopt(parcel) => self.adopt(parcel, fds.collect()).map_err(failed)?,
            Order::Open => return Ok(Reply::Devices(self.open())),
            Order::ListOccupied => {
                let lineup = self.lineup();
                let endpoints = lineup.devices.iter().map(|device| &device.endpoint);
                let occupied = endpoints.filter(|it| it.is_occupied());
                return Ok(Reply::Devices(
                    occupied.map(|it| it.seat().name().to_owned()).collect(),
                ));
            }
            Order::AddCore(cpu) => self
                .engine
                .add_core(cpu)
                .map_err(|error| Reply::Failed(error.to_string()))?,
            Order::Rearrange(change) => self.rearrange(&change),
            Order::Answer(
                Request::Constrain(_)
                | Request::Lift(_)
                | Request::Lease(..)
                | Request::EndLease(..)
                | Request::Change(..)
                | Request::Upgrade(_),
            ) => {
                return Err(Reply::Refused("that is for the supervisor".into()));
            }
            Order::Vacate(name) => {
                if !device(&name)?.endpoint.vacate() {
                    return Err(Reply::Refused("another front end is connected".into()));
                }
            }
            Order::Connect(name, labels) => {
                let device = device(&name)?;
                let enclosures = Enclosures::receive(&labels, fds.collect());
                enclosures
                    .and_then(|it| device.connect(it, None))
                    .map_err(|error| {
                        device
                            .endpoint
                            .fail(format_args!("cannot serve its front end: {error}"));
                        Reply::Failed(error.to_string())
                    })?;
            }
            Order::StandIn { device: name, why } => {
                device(&name)?.stand_in(fds.next(), why).map_err(failed)?
            }
            Order::Fail { device: name, why } => device(&name)?.endpoint.fail(why),
            Order::Retract { device: name, why } => device(&name)?.endpoint.retract(&why),
            Order::Link(transport, keys) => {
                let why = fabric::carry(&self.fabric, transport, &keys, fds).map_err(failed)?;
                return Err(Reply::Failed(why));
            }
            Order::XdpDesk => xdp::set_desk(fds.next()),
            Order::Uplink { switch, failure } => {
                let tap = failure.map_or_else(|| Ok(fds.collect()), Err);
                let lineup = self.lineup();
                let uplink = lineup.uplinks.iter().find(|it| it.switch.name == switch);
                uplink
                    .ok_or_else(|| Reply::Refused(format!("the switch `{switch}` has no uplink")))?
                    .replace(tap)
                    .map_err(Reply::Failed)?;
            }
        }
        Ok(Reply::Done)
    }

    fn status(&self) -> Status {
        let io_cores = self.engine.report().into_iter().map(|core| status::IoCore {
            cpu: core.cpu,
            busy: (core.busy_share * 1000.0).round() / 1000.0,
            busy_ns: core.busy.as_nanos().try_into().unwrap_or(u64::MAX),
            sleeps: core.sleeps,
        });
        let lineup = self.lineup();
        Status {
            schema: status::SCHEMA,
            version: env!("CARGO_PKG_VERSION").into(),
            placement: Default::default(),
            fabric: None,
            guard: None,
            // The supervisor does not take our word for these.
            supervisor_pid: 0,
            worker_pid: 0,
            sandbox: Sandbox {
                refused_calls: skvm_sandbox::refusal::count(),
                ..self.sandbox.clone()
            },
            io_cores: io_cores.collect(),
            devices: lineup.devices.iter().map(|it| it.status()).collect(),
            uplinks: lineup.uplinks.iter().map(|it| it.status()).collect(),
            // The supervisor knows this, and each device's `service`.
            manager: status::Manager::default(),
        }
    }
}
