//! The life of one link, from the end of its handshake.
//!
//! Both ends take the same steps, and at each they exchange one value: a [`Greeting`]; whether the
//! link is wanted; an [`Offer`]; and, if both have a queue pair, whether it works.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use serde::{Deserialize, Serialize};
use skvm_control::config::Fabric;
use skvm_control::fabric::Transport;
use skvm_control::message::Reply;
use skvm_control::order::Order;
use skvm_fabric::Session;
use skvm_fabric::verbs::{Endpoint, Wish};

use super::Supervisor;
use super::roster::{Id, Peer, Serial, Way};
use crate::serve::relay;

#[derive(Serialize, Deserialize)]
struct Greeting {
    id: Id,
    listen: Option<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    /// A queue pair, or why there is none.
    verbs: Result<Endpoint, String>,
    /// Whether TCP will do otherwise.
    tcp: bool,
}

impl Supervisor {
    /// Returns when the link has ended, or is not needed. `peer` is whom we have dialled, if we have.
    pub(super) fn serve_link(&self, mut session: Session, peer: Option<&Peer>) {
        let serial = match (self.greet(&mut session, peer), peer) {
            (Ok(Some(serial)), _) => serial,
            (Err(error), Some(peer)) => {
                return self.mesh.state().roster.fail(peer, error.to_string());
            }
            _ => return,
        };
        let mut relay = None;
        let outcome = self.carry(session, serial, &mut relay);
        // The relay's id must leave the roster before it is free for another process.
        self.mesh.state().roster.hang_up(serial);
        let why = match outcome {
            Ok(why) => relay
                .as_ref()
                .and_then(relay::Process::failure)
                .unwrap_or(why),
            Err(error) => error.to_string(),
        };
        drop(relay);
        self.mesh.state().roster.end(serial, &why);
        self.mesh.news.notify_all();
    }

    /// Enters the link in the roster, unless it leads to ourselves or there is one already. Two
    /// hosts may dial each other at once, so the one with the lower id decides for both.
    fn greet(&self, session: &mut Session, peer: Option<&Peer>) -> io::Result<Option<Serial>> {
        let (mesh, socket) = (&self.mesh, session.socket().try_clone()?);
        let listen = mesh.state().listening.clone().and_then(Result::ok);
        let theirs = session.exchange(&Greeting {
            id: mesh.id,
            listen,
        })?;
        if let Some(peer) = peer {
            (mesh.state().roster).identify(peer, theirs.id, theirs.id == mesh.id);
        }
        if theirs.id == mesh.id {
            return Ok(None);
        }
        let ip = socket.peer_addr()?.ip().to_canonical();
        let address = match theirs.listen {
            Some(listen) if listen.ip().is_unspecified() => {
                SocketAddr::new(ip, listen.port()).to_string()
            }
            Some(listen) => listen.to_string(),
            None => ip.to_string(),
        };
        let decides = mesh.id < theirs.id;
        if !decides && !session.exchange(&true)? {
            return Ok(None);
        }
        let mut state = mesh.state();
        let is_wanted = !decides || !state.roster.has_link_to(theirs.id);
        let serial = is_wanted.then(|| state.roster.begin(theirs.id, peer, address, socket));
        drop(state);
        if decides {
            // If this fails, so does the next step.
            let _ = session.exchange(&is_wanted);
        }
        Ok(serial)
    }

    /// Agrees on a transport, and waits while the worker uses that. Returns why it has stopped.
    fn carry(
        &self,
        mut session: Session,
        serial: Serial,
        relay: &mut Option<relay::Process>,
    ) -> io::Result<String> {
        let config = self.mesh.state().config.clone();
        let config = config.ok_or(io::ErrorKind::NotFound)?;
        let (way, fds) = self.negotiate(&mut session, &config, relay)?;
        if way.transport == Transport::Tcp {
            *relay = None;
        }
        let (socket, keys) = session.finish()?;
        let fds: Vec<_> = match way.transport {
            Transport::Tcp => vec![socket.as_fd()],
            Transport::Verbs => fds.iter().map(AsFd::as_fd).collect(),
        };
        let order = Order::Link(way.transport, keys);
        let pid = relay.as_ref().map(relay::Process::id);
        self.mesh.state().roster.rise(serial, way, pid);
        Ok(match self.link.order(&order, &fds) {
            Reply::Failed(why) | Reply::Refused(why) => why,
            other => format!("the worker answered {other:?}"),
        })
    }

    /// With verbs, the descriptors are those for the worker.
    fn negotiate(
        &self,
        session: &mut Session,
        config: &Fabric,
        relay: &mut Option<relay::Process>,
    ) -> io::Result<(Way, Vec<OwnedFd>)> {
        let wish = Wish {
            address: session.socket().local_addr()?.ip(),
            device: config.device.clone(),
            gid_index: config.gid_index,
        };
        let opened = match config.transport {
            Some(Transport::Tcp) => Err("`transport` is \"tcp\"".to_owned()),
            _ => (relay::Process::spawn().map_err(|it| format!("cannot start a relay: {it}")))
                .and_then(|process| {
                    let user = self.running().config.worker_user;
                    relay.insert(process).open(wish, user, session.socket())
                }),
        };
        let ours = Offer {
            verbs: opened.as_ref().map(|it| it.0.clone()).map_err(Clone::clone),
            tcp: config.transport != Some(Transport::Verbs),
        };
        let theirs = session.exchange(&ours)?;
        let why = match (opened, theirs.verbs, relay) {
            (Ok((endpoint, fds)), Ok(peer), Some(relay)) => {
                let outcome = relay.connect(&peer);
                match (session.exchange(&outcome)?, outcome) {
                    (Ok(()), Ok(())) => return Ok((Way::verbs(endpoint.device), fds)),
                    (there, here) => blame(here.err(), there.err()),
                }
            }
            (here, there, _) => blame(here.err(), there.err()),
        };
        if !(ours.tcp && theirs.tcp) {
            let whose = if ours.tcp { "the peer's " } else { "" };
            let why = format!("{whose}`transport` is \"verbs\", but {why}");
            return Err(io::Error::other(why));
        }
        let fallback = config.transport.is_none().then_some(why);
        Ok((Way::tcp(fallback), Vec::new()))
    }
}

/// Why verbs cannot be used, by what each end has found.
fn blame(here: Option<String>, there: Option<String>) -> String {
    match here {
        Some(why) => format!("on this host, {why}"),
        None => format!("on the peer, {}", there.unwrap_or_default()),
    }
}
