//! The listening port. One thread shakes all hands, so a stranger costs a descriptor and no more.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::handshake::{Awaiting, Error, PATIENCE, Step};
use crate::{Secret, Session};

/// The most connections that have not yet shown the secret.
pub const MAX_STRANGERS: usize = 128;
/// How many connections are taken before those that wait have their turn.
const BATCH: usize = 16;
/// The pause when no connection can be taken, as for lack of descriptors.
const BACK_OFF: Duration = Duration::from_millis(100);

/// Where a connection came from, and how its handshake ended.
type Arrival = (SocketAddr, Result<Session, Error>);

/// Lets in those who have the secret.
pub struct Gate {
    listener: TcpListener,
    /// The oldest is first.
    strangers: Vec<Stranger>,
}

struct Stranger {
    socket: TcpStream,
    address: SocketAddr,
    deadline: Instant,
    awaiting: Awaiting,
    bytes: [u8; Awaiting::MAX_LEN],
    len: usize,
}

impl Gate {
    /// Listens on `address`.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        // With a short queue, a burst of strangers would have the kernel drop a peer's attempt.
        rustix::net::listen(&listener, libc::SOMAXCONN)?;
        Ok(Self {
            listener,
            strangers: Vec::new(),
        })
    }

    /// Its address, with the port that the kernel has picked for port 0.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Waits until something happens, and returns the handshakes that have ended, if any.
    /// `secret` gives the one that is in force by then; without one, nobody gets in.
    pub fn attend(&mut self, secret: impl FnOnce() -> Option<Secret>) -> Vec<Arrival> {
        let ready = self.wait();
        let (secret, now, mut ended) = (secret(), Instant::now(), Vec::new());
        for (stranger, is_ready) in mem::take(&mut self.strangers).into_iter().zip(ready) {
            let address = stranger.address;
            let outcome = match &secret {
                None => Some(Err(io::Error::other("this host has no secret").into())),
                Some(secret) if is_ready => self.hear(stranger, secret).transpose(),
                _ if now >= stranger.deadline => {
                    Some(Err(io::Error::from(ErrorKind::TimedOut).into()))
                }
                _ => {
                    self.strangers.push(stranger);
                    None
                }
            };
            ended.extend(outcome.map(|outcome| (address, outcome)));
        }
        for _ in 0..BATCH {
            match self.accept() {
                Ok(()) => ended.extend(self.make_room()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(_) => {
                    thread::sleep(BACK_OFF);
                    break;
                }
            }
        }
        ended
    }

    /// Which strangers have something to say.
    fn wait(&self) -> Vec<bool> {
        let sockets = self.strangers.iter().map(|it| &it.socket);
        let mut fds: Vec<_> = sockets.map(|it| PollFd::new(it, PollFlags::IN)).collect();
        fds.push(PollFd::new(&self.listener, PollFlags::IN));
        let left = |first: &Stranger| first.deadline.saturating_duration_since(Instant::now());
        let timeout = self.strangers.first().map(left);
        let timeout = timeout.and_then(|it| Timespec::try_from(it).ok());
        let _ = poll(&mut fds, timeout.as_ref());
        fds.iter().map(|it| !it.revents().is_empty()).collect()
    }

    /// Reads what has come. A stranger whose handshake goes on is kept.
    fn hear(&mut self, mut stranger: Stranger, secret: &Secret) -> Result<Option<Session>, Error> {
        loop {
            let (mut socket, wanted) = (&stranger.socket, stranger.awaiting.len());
            match socket.read(&mut stranger.bytes[stranger.len..wanted]) {
                Ok(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
                Ok(more) => stranger.len += more,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.strangers.push(stranger);
                    return Ok(None);
                }
                Err(error) => return Err(error.into()),
            }
            if stranger.len < wanted {
                continue;
            }
            match (stranger.awaiting).step(&stranger.bytes[..wanted], secret, socket) {
                Ok(Step::Next(next)) => (stranger.awaiting, stranger.len) = (next, 0),
                Ok(Step::Done(keys)) => return Ok(Some(Session::new(stranger.socket, *keys)?)),
                Err(error) => {
                    // To close with bytes unread would reset the connection, and lose our refusal.
                    let _ = socket.read(&mut [0; 1024]);
                    return Err(error);
                }
            }
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let (socket, address) = self.listener.accept()?;
        socket.set_nonblocking(true)?;
        self.strangers.push(Stranger {
            socket,
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            deadline: Instant::now() + PATIENCE,
            awaiting: Awaiting::Preamble,
            bytes: [0; Awaiting::MAX_LEN],
            len: 0,
        });
        Ok(())
    }

    /// Past the limit, the origin with the most connections loses one: the oldest of those that
    /// have shown nothing. So a crowd displaces only itself.
    fn make_room(&mut self) -> Option<Arrival> {
        if self.strangers.len() <= MAX_STRANGERS {
            return None;
        }
        let mut counts = HashMap::<_, usize>::new();
        for stranger in &self.strangers {
            *counts.entry(origin(stranger.address)).or_default() += 1;
        }
        let newest_first = self.strangers.iter().enumerate().rev();
        let (at, _) = newest_first.max_by_key(|(_, it)| {
            let is_unknown = !matches!(it.awaiting, Awaiting::Proof(_));
            (counts[&origin(it.address)], is_unknown)
        })?;
        let why = io::Error::other("too many connections have not shown the secret");
        Some((self.strangers.remove(at).address, Err(why.into())))
    }
}

/// With IPv6, one machine can have a whole /64.
fn origin(address: SocketAddr) -> IpAddr {
    match address.ip() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}
