//! The supervisor: it listens, opens images and taps, and hands them to the worker.
//! It never reads a byte of a guest's memory, nor one from a front end.

mod added;
mod admission;
mod backing;
mod containment;
mod dialer;
mod entrance;
mod fabric;
mod journal;
mod legacy;
mod lookout;
mod manager;
mod metrics;
mod notify;
mod placement;
mod reload;
mod running;
mod sockets;
mod upgrade;
mod worker_link;
mod xdp;

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use skvm_control::channel;
use skvm_control::config::{Config, MAX_QUEUES, Sources};

use skvm_control::message::{Reply, Request};
use skvm_control::order::Order;
use skvm_control::positions::MAX_POSITIONS;
use skvm_host::cpu::{self, Cpu};
use skvm_host::process;

use skvm_iocore::{Board, lock, new_bell};

use self::legacy::Legacy;
pub(super) use self::legacy::read_will;
use self::lookout::Lookout;
use self::manager::{Ledger, Manager};
use self::placement::Placement;
use self::running::Running;
use self::sockets::RunDir;
use self::upgrade::Succession;
use self::worker_link::{Link, Worker};
use crate::failure::Failure;

/// How long a command has to send its request, and to take the reply.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
/// The pause after a front end is turned away: QEMU tries again at once, for ever.
const BACK_OFF: Duration = Duration::from_millis(100);

/// What the main loop waits for. Any smaller token is a device's position.
const SIGNAL: u64 = u64::MAX;
const WORKER: u64 = u64::MAX - 1;
const CONTROL: u64 = u64::MAX - 2;
const UPGRADE: u64 = u64::MAX - 3;

struct Supervisor {
    /// Locked only to swap or copy the pointer.
    running: Mutex<Arc<Running>>,
    /// Held for the whole of a change of `running`.
    changing: Mutex<()>,
    run_dir: RunDir,
    lookout: Lookout,
    mesh: fabric::Mesh,
    link: Link,
    placement: Placement,
    ledger: Mutex<Ledger>,
    epoll: OwnedFd,
    control: UnixListener,
    /// The CPUs that the daemon was started on.
    home: Vec<Cpu>,
    /// From the request for an upgrade until the old worker has ended.
    is_upgrading: AtomicBool,
    succession: Mutex<Option<Succession>>,
    succession_bell: OwnedFd,
}

/// Serves what the program before this one served, or else gives that back.
pub(super) fn succeed() -> Result<(), Failure> {
    let legacy = Legacy::receive()?;
    // The manager has confined the thread that we began as.
    let _ = cpu::pin_thread(&legacy.will.cpus);
    let (sources, mut legacy) = (legacy.will.sources.clone(), Some(legacy));
    let serve = || {
        let config = sources.parse()?;
        supervise(sources, config, None, &mut legacy)
    };
    let outcome = panic::catch_unwind(AssertUnwindSafe(serve));
    let outcome = outcome.unwrap_or_else(|_| Err(Failure::failed("it has met a bug; see the log")));
    outcome.map_err(|failure| match legacy {
        Some(legacy) => legacy.give_back(failure.to_string()),
        None => failure,
    })
}

/// Serves `config`, which `sources` make, until a signal comes or the worker ends. The manager's
/// samples go to the new file `record`. A `legacy` is taken once nothing else can fail.
pub(super) fn supervise(
    sources: Sources,
    config: Config,
    record: Option<&Path>,
    legacy: &mut Option<Legacy>,
) -> Result<(), Failure> {
    let failed = |error: io::Error| Failure::failed(format_args!("cannot start: {error}"));
    process::raise_limits();
    let signals = catch(&[SIGTERM, SIGINT]).map_err(failed)?;
    let hangups = catch(&[SIGHUP]).map_err(failed)?;
    let home = cpu::allowed().map_err(failed)?;
    let (run_dir, mut claim) = match legacy {
        Some(legacy) => RunDir::inherit(legacy).map_err(failed)?,
        None => RunDir::claim(&config)?,
    };
    let control = run_dir.listen(config.control_socket(), None)?;
    let mut running = Running::new(sources, config, None, &run_dir)?;
    if let Some(legacy) = legacy {
        running.file.clone_from(&legacy.will.file);
    }
    let running = Arc::new(running);
    let config = &running.config;

    let recording = record.map(manager::recorder::create).transpose()?;
    super::start_tidying().map_err(failed)?;
    let placement = Placement::start(config).map_err(failed)?;
    let tenure = placement.tenure();
    // Each may have a lane for every queue, and as many for a tap.
    let lanes = MAX_POSITIONS * (2 * usize::from(MAX_QUEUES) + 1);
    let board = Board::create(lanes).map_err(failed)?;
    let (mut worker, link) = Worker::start(&running, board.as_fd())?;
    xdp::open_desk(&link).map_err(failed)?;
    let epoll = epoll::create(CreateFlags::CLOEXEC).map_err(|errno| failed(errno.into()))?;
    let supervisor = Arc::new(Supervisor {
        running: Mutex::new(running.clone()),
        changing: Mutex::default(),
        run_dir,
        lookout: Lookout::default(),
        mesh: fabric::Mesh::new().map_err(failed)?,
        link,
        placement,
        ledger: Mutex::new(Ledger::new(&config.cores)),
        epoll,
        control,
        home,
        is_upgrading: AtomicBool::new(false),
        succession: Mutex::default(),
        succession_bell: new_bell().map_err(failed)?,
    });
    let board = Board::map(board).map_err(failed)?;
    let manager = Manager::new(supervisor.clone(), config, board, worker.id(), recording)
        .map_err(Failure::failed)?;
    for device in running.devices() {
        device.entrance.watch(&supervisor.epoll).map_err(failed)?;
    }
    let mut notifier = None;
    if let Some(legacy) = legacy.take() {
        // The watchdog has not been fed since the `exec`, and a hand-over may take long.
        notifier = Some(notify::Notifier::start(&supervisor).map_err(failed)?);
        claim.is_tentative = false;
        supervisor.inherit(legacy).map_err(failed)?;
    }
    supervisor.start_lookout().map_err(failed)?;
    supervisor.start_dialer().map_err(failed)?;
    supervisor.start_fabric().map_err(failed)?;
    supervisor.reload_on(hangups).map_err(failed)?;
    tracing::info!(
        "serving {} NICs, {} disks and {} RDMA adapters in {}, {}",
        config.nets.len(),
        config.disks.len(),
        config.rdmas.len(),
        config.run_dir.display(),
        manager.plan()
    );
    let manager = manager.spawn().map_err(failed)?;
    metrics::start(config);
    // Or the sockets of its devices would stay open after they have been removed.
    drop(running);

    let notifier = notifier.map_or_else(|| notify::Notifier::start(&supervisor), Ok);
    let notifier = notifier.map_err(failed)?;
    let end = supervisor.run(&signals);
    // A stuck worker would hold the manager up, and the VMs must get their CPUs back all the same.
    manager.halt();
    let succession = lock(&supervisor.succession).take();
    if let (Ok(End::Upgrade), Some(Succession { program, legacy })) = (&end, succession) {
        // That completes a recording. The VMs stay where they are, as they do in a crash.
        drop(manager);
        supervisor.mesh.close("skvm is being upgraded");
        let _silence = supervisor.link.hush();
        let error = legacy.pass_to(&program);
        return Err(legacy.give_back(format!("cannot run {}: {error}", program.display())));
    }
    notifier.stopping();
    supervisor.mesh.close("skvm is stopping");
    // While `run_dir` is ours, so that a successor finds the journal either whole or gone.
    drop(tenure);
    for device in supervisor.running().devices() {
        journal::remove_if_empty(&device.journal);
    }
    drop(claim);
    let status = worker.stop();
    drop(manager);
    match end.map_err(Failure::failed)? {
        End::Signal | End::Upgrade => Ok(()),
        End::WorkerGone => Err(Failure::failed(format_args!(
            "the worker has ended unexpectedly ({status})"
        ))),
    }
}

/// A socket that becomes readable when one of `signals` comes.
fn catch(signals: &[c_int]) -> io::Result<UnixStream> {
    let (read, write) = UnixStream::pair()?;
    for &signal in signals {
        signal_hook::low_level::pipe::register(signal, write.try_clone()?)?;
    }
    Ok(read)
}

enum End {
    Signal,
    WorkerGone,
    Upgrade,
}

impl Supervisor {
    /// The config that is in force now.
    fn running(&self) -> Arc<Running> {
        lock(&self.running).clone()
    }

    fn run(self: &Arc<Self>, signals: &UnixStream) -> io::Result<End> {
        let watch =
            |fd, token, flags| epoll::add(&self.epoll, fd, EventData::new_u64(token), flags);
        watch(signals.as_fd(), SIGNAL, EventFlags::IN)?;
        watch(self.link.socket().as_fd(), WORKER, EventFlags::RDHUP)?;
        watch(self.control.as_fd(), CONTROL, EventFlags::IN)?;
        watch(self.succession_bell.as_fd(), UPGRADE, EventFlags::IN)?;
        loop {
            let mut event = [MaybeUninit::uninit()];
            let token = match epoll::wait(&self.epoll, &mut event, None) {
                Ok(([event], _)) => event.data.u64(),
                Ok(_) | Err(Errno::INTR) => continue,
                Err(errno) => return Err(errno.into()),
            };
            // Whatever may wait, for a client or a file system, gets a thread.
            let this = self.clone();
            let started = match token {
                SIGNAL => return Ok(End::Signal),
                WORKER => return Ok(End::WorkerGone),
                UPGRADE => return Ok(End::Upgrade),
                CONTROL => self
                    .control
                    .accept()
                    .and_then(|(client, _)| spawn(move || this.answer(&client))),
                position => {
                    let running = self.running();
                    let Some(device) = position.try_into().ok().and_then(|it| running.at(it))
                    else {
                        continue;
                    };
                    let entrance = device.entrance.clone();
                    spawn(move || this.accept(&entrance))
                        .inspect_err(|_| device.entrance.listen_again(&self.epoll))
                }
            };
            if let Err(error) = started {
                tracing::warn!("cannot take a connection: {error}");
                thread::sleep(BACK_OFF);
            }
        }
    }

    /// Answers a command. Whatever is not about placement or the config is passed on to the worker.
    fn answer(&self, client: &UnixStream) {
        let _ = client.set_read_timeout(Some(CLIENT_PATIENCE));
        let _ = client.set_write_timeout(Some(CLIENT_PATIENCE));
        let mut reply = match channel::receive(client) {
            Ok((Request::Constrain(constraint), _)) => self.placement.constrain(constraint, None),
            Ok((Request::Lift(constraint), _)) => self.placement.lift(constraint, None),
            Ok((Request::Lease(constraint, pid), _)) => {
                self.placement.constrain(constraint, Some(pid))
            }
            Ok((Request::EndLease(constraint, pid), _)) => {
                self.placement.lift(constraint, Some(pid))
            }
            Ok((Request::Change(edit, mode), _)) => self.change(&edit, mode),
            Ok((Request::Upgrade(program), _)) => self.upgrade(program, client),
            Ok((request, _)) => self.link.order(&Order::Answer(request), &[]),
            Err(error) => Reply::Refused(error.to_string()),
        };
        if let Reply::Status(status) = &mut reply {
            (status.supervisor_pid, status.worker_pid) = (std::process::id(), self.link.worker());
            status.placement = self.placement.report();
            status.fabric = self.mesh.report();
            let running = self.running();
            status.guard = skvm_control::guard::Report::read(&running.config.run_dir);
            lock(&self.ledger).complete(status, &running.positions);
        }
        let _ = channel::send(client, &reply, &[]);
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(work).map(drop)
}
