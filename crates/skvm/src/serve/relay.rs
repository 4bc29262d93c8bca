//! The process that takes one link through an RDMA device, and the supervisor's hold on it.
//!
//! On its standard input it gets a [`Start`] and then the peer's endpoint. It answers each, and
//! answers once more when the link has ended.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skvm_control::channel;
use skvm_control::sandbox::Seccomp;
use skvm_fabric::verbs::{Endpoint, RELAY_SYSTEM_CALLS, Relay, Wish};
use skvm_host::account::User;
use skvm_host::process;
use skvm_sandbox::filter::{self, Verdict};

use crate::failure::Failure;

/// How long a relay has for each answer. It is less than the peer waits for us.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long it has for its last, once the link has ended.
const LAST_PATIENCE: Duration = Duration::from_millis(500);

/// It comes with the link's TCP connection.
#[derive(Serialize, Deserialize)]
struct Start {
    wish: Wish,
    user: User,
}

/// Is a relay, for the supervisor at the other end of standard input.
pub fn relay() -> Result<(), Failure> {
    // SAFETY: nothing has been opened yet. Whoever started the daemon may have left files open.
    unsafe { process::close_inherited() };
    super::take_name();
    // One that is meant for a reload may go to every process of our name.
    process::ignore_hangups();
    let supervisor = io::stdin().as_fd().try_clone_to_owned();
    let supervisor = UnixStream::from(supervisor.map_err(Failure::failed)?);
    let (start, mut fds) = channel::receive(&supervisor).map_err(|error| {
        Failure::usage(format_args!("only `skvm serve` can start a relay: {error}"))
    })?;
    // It outlives the last answer, so that the reason is there when the worker notices the end.
    let mut relay = None;
    let outcome = serve(&supervisor, &start, fds.pop(), &mut relay);
    let _ = channel::send(&supervisor, &outcome.map_err(|it| it.to_string()), &[]);
    Ok(())
}

fn serve(
    supervisor: &UnixStream,
    start: &Start,
    connection: Option<OwnedFd>,
    relay: &mut Option<Relay>,
) -> io::Result<()> {
    let connection = connection.ok_or(io::ErrorKind::InvalidInput)?;
    process::drop_privileges(start.user)?;
    let (opened, fds) = Relay::open(&start.wish)?;
    let relay = relay.insert(opened);
    let endpoint = Ok::<_, ()>(relay.endpoint());
    channel::send(supervisor, &endpoint, &fds.each_ref().map(AsFd::as_fd))
        .map_err(io::Error::other)?;
    drop(fds);
    relay.connect(&channel::receive(supervisor).map_err(io::Error::other)?.0)?;
    let verdict = match Seccomp::from_environment().map_err(io::Error::other)? {
        Seccomp::Enforce if cfg!(debug_assertions) => Some(Verdict::Abort),
        Seccomp::Enforce => Some(Verdict::Refuse),
        Seccomp::Log => Some(Verdict::Log),
        Seccomp::Off => None,
    };
    verdict.map_or(Ok(()), |it| filter::install(&[RELAY_SYSTEM_CALLS], it))?;
    channel::send(supervisor, &Ok::<(), ()>(()), &[]).map_err(io::Error::other)?;
    relay.run(connection.as_fd())
}

/// A relay, as the supervisor has it. Dropping this ends it.
pub(super) struct Process {
    child: Child,
    socket: UnixStream,
}

impl Process {
    pub fn spawn() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let child = super::own_command("relay")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Has it open a device, as `user`. The descriptors are for the worker.
    pub fn open(
        &self,
        wish: Wish,
        user: User,
        connection: &TcpStream,
    ) -> Result<(Endpoint, Vec<OwnedFd>), String> {
        // If it has gone, the answer says so.
        let _ = channel::send(&self.socket, &Start { wish, user }, &[connection.as_fd()]);
        self.answer()
    }

    /// Returns once messages are known to get through.
    pub fn connect(&self, peer: &Endpoint) -> Result<(), String> {
        let _ = channel::send(&self.socket, peer, &[]);
        self.answer().map(|((), _)| ())
    }

    /// Why the link has ended, if the cause lay with the relay or its device.
    pub fn failure(&self) -> Option<String> {
        self.socket.set_read_timeout(Some(LAST_PATIENCE)).ok()?;
        self.answer::<()>().err()
    }

    fn answer<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>), String> {
        match channel::receive::<Result<T, String>>(&self.socket) {
            Ok((answer, fds)) => Ok((answer?, fds)),
            Err(channel::Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                Err("the relay to the RDMA device does not answer".into())
            }
            Err(_) => Err("the relay to the RDMA device has ended unexpectedly".into()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
