//! Dials one peer, whenever there is no link to it.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use skvm_fabric::{Secret, Session, handshake};

use super::roster::Peer;
use super::{State, Supervisor};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A link that has lasted this long was sound, and is made again at once.
const SETTLED: Duration = Duration::from_secs(10);
/// How often an address that led to ourselves is tried: it may move to another host.
const OWN_PAUSE: Duration = Duration::from_secs(30);
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);

impl Supervisor {
    /// Returns when `peer` has left the config.
    pub(super) fn dial_peer(&self, peer: &Peer) {
        let (mesh, mut pause) = (&self.mesh, FIRST_PAUSE);
        let is_gone = |state: &State| !state.roster.has(peer);
        loop {
            let state = mesh.state();
            let Some(secret) = state.secret.clone().filter(|_| !is_gone(&state)) else {
                return;
            };
            drop(state);
            let dialled = match &secret {
                Ok(secret) => dial(&peer.name, secret),
                Err(_) => Err("this host has no secret".into()),
            };
            let start = Instant::now();
            match dialled {
                Ok(session) => self.serve_link(session, Some(peer)),
                Err(why) => mesh.state().roster.fail(peer, why),
            }
            // The link that the peer has dialled is as good as ours.
            let is_own = (mesh.wait(Duration::MAX, |it| is_gone(it) || !it.roster.reaches(peer)))
                .roster
                .is_own(peer);
            if start.elapsed() > SETTLED {
                pause = FIRST_PAUSE;
            }
            let is_due = |state: &State| is_gone(state) || state.secret.as_ref() != Some(&secret);
            drop(mesh.wait(if is_own { OWN_PAUSE } else { pause }, is_due));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// Tries each address that `peer` has now.
fn dial(peer: &str, secret: &Secret) -> Result<Session, String> {
    let unknown = |error| format!("cannot find its address: {error}; correct `peers`");
    let mut outcome = Err("it has no address; correct `peers`".to_owned());
    for address in peer.to_socket_addrs().map_err(unknown)? {
        outcome = match TcpStream::connect_timeout(&address, CONNECT_PATIENCE) {
            Ok(socket) => handshake::dial(socket, secret).map_err(|error| error.to_string()),
            Err(error) => Err(format!(
                "cannot connect: {error}; check its daemon, its `listen` and any firewall"
            )),
        };
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
