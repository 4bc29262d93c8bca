//! Starts the worker, gives it orders, and stops it.

use std::collections::HashSet;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use skvm_control::channel;
use skvm_control::config::Config;
use skvm_control::message::Reply;
use skvm_control::order::{Order, Start};
use skvm_host::own_threads;
use skvm_iocore::lock;

use super::running::Running;
use crate::failure::Failure;
use crate::serve::{DRAIN, own_command, quota};

/// The worker's process. It ends when its socket closes.
pub(super) struct Worker {
    child: Child,
    socket: UnixStream,
}

impl Worker {
    /// Returns once the worker takes orders. It keeps its statistics in `board`.
    pub(super) fn start(running: &Running, board: BorrowedFd<'_>) -> Result<(Self, Link), Failure> {
        let failed = |why: &dyn std::fmt::Display| {
            Failure::failed(format_args!("cannot start the worker: {why}"))
        };
        let (mut worker, link) = Self::spawn().map_err(|error| failed(&error))?;
        link.allow_weights(&running.config);
        let start = Start {
            config: running.config.clone(),
            positions: running.positions.clone(),
        };
        let reply = channel::send(&link.socket, &start, &[board])
            .and_then(|()| channel::receive(&link.socket));
        match reply {
            Ok((Reply::Failed(why), _)) => {
                worker.stop();
                Err(Failure::failed(why))
            }
            Ok((_, mut fds)) => {
                fds.pop()
                    .map_or(Ok(()), serve_rings)
                    .map_err(|error| failed(&error))?;
                Ok((worker, link))
            }
            Err(error) => Err(failed(&format_args!("{error} ({})", worker.stop()))),
        }
    }

    fn spawn() -> io::Result<(Self, Link)> {
        let (socket, theirs) = UnixStream::pair()?;
        let ours = socket.try_clone()?;
        let child = own_command("worker")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let link = Link::new(ours, child.id());
        Ok((Self { child, socket }, link))
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Lets the worker finish its requests, and says how it ended.
    pub(super) fn stop(&mut self) -> String {
        dismiss(&self.socket, self.id());
        self.child
            .wait()
            .map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

/// Tells the worker `pid`, a child that has not been waited for, to end; and kills it if it does not.
pub(super) fn dismiss(socket: &UnixStream, pid: u32) {
    let _ = socket.shutdown(Shutdown::Write);
    let Some(pid) = Pid::from_raw(pid.cast_signed()) else {
        return;
    };
    let deadline = Instant::now() + DRAIN + Duration::from_secs(2);
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while let Ok(None) = waitid(WaitId::Pid(pid), peek) {
        if Instant::now() > deadline {
            tracing::warn!("the worker has not ended in time, and is killed");
            let _ = kill_process(pid, Signal::KILL);
            return;
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// Makes the worker's io_urings, which its sandbox keeps it from making itself.
fn serve_rings(desk: OwnedFd) -> io::Result<()> {
    super::spawn(move || {
        if let Err(error) = skvm_blk::serve_rings(&desk) {
            tracing::error!("cannot make io_urings any more: {error}; restart skvm");
        }
    })
}

/// The way to the worker, for any thread.
pub(super) struct Link {
    socket: UnixStream,
    /// Keeps two orders' bytes apart.
    sending: Mutex<()>,
    /// Its process id.
    worker: u32,
}

impl Link {
    pub(super) fn new(socket: UnixStream, worker: u32) -> Self {
        Self {
            socket,
            sending: Mutex::new(()),
            worker,
        }
    }

    /// Its process id.
    pub(super) fn worker(&self) -> u32 {
        self.worker
    }

    /// Holds all orders back, so that none is half sent.
    pub(super) fn hush(&self) -> MutexGuard<'_, ()> {
        lock(&self.sending)
    }

    /// Hangs up when the worker ends.
    pub(super) fn socket(&self) -> &UnixStream {
        &self.socket
    }

    /// Lets the worker give its threads the nice values that the weights of `config` need.
    pub(super) fn allow_weights(&self, config: &Config) {
        let heaviest = config
            .devices()
            .map(|it| it.share())
            .max_by_key(|it| it.weight);
        own_threads::allow_nice(self.worker, heaviest.map_or(0, |it| quota(it).nice()));
    }

    /// The devices that have a front end.
    pub(super) fn occupied(&self) -> Result<HashSet<String>, String> {
        Ok(self
            .ask_for_names(&Order::ListOccupied)?
            .into_iter()
            .collect())
    }

    /// Gives an order whose reply is a list of devices.
    pub(super) fn ask_for_names(&self, order: &Order) -> Result<Vec<String>, String> {
        match self.order(order, &[]) {
            Reply::Devices(names) => Ok(names),
            Reply::Failed(why) | Reply::Refused(why) => Err(why),
            other => Err(format!("the worker answered {other:?}")),
        }
    }

    /// Gives an order, and waits for its reply.
    pub(super) fn order(&self, order: &Order, fds: &[BorrowedFd<'_>]) -> Reply {
        let attempt = || {
            let (ours, theirs) = UnixStream::pair()?;
            let sending = lock(&self.sending);
            channel::send(&self.socket, order, &[&[theirs.as_fd()], fds].concat())?;
            drop((sending, theirs));
            channel::receive(&ours)
        };
        match attempt() {
            Ok((reply, _)) => reply,
            Err(error) => Reply::Failed(format!("the worker did not answer: {error}")),
        }
    }
}
