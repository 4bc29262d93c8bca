//! Who the peers are, and which links there are. It logs each change once.

use std::net::{Shutdown, TcpStream};

use skvm_control::fabric::{Link, State, Transport};

use crate::text::printable;

/// How many reasons are logged for one spell without a link. Some take turns for ever.
const MAX_REASONS: usize = 8;
/// How many hosts are remembered that have dialled us and are not among our peers.
const MAX_CALLERS: usize = 1024;

/// A daemon, for as long as it runs. Addresses cannot tell who is who.
pub(super) type Id = [u8; 16];
/// Tells a link, or an entry of `peers`, from all before it.
pub(super) type Serial = u64;

/// An entry of `peers`, for the thread that dials it.
pub(super) struct Peer {
    pub name: String,
    serial: Serial,
}

/// How a link that is up is carried.
pub(super) struct Way {
    pub transport: Transport,
    device: Option<String>,
    fallback: Option<String>,
}

impl Way {
    pub fn tcp(fallback: Option<String>) -> Self {
        Self {
            transport: Transport::Tcp,
            device: None,
            fallback,
        }
    }

    pub fn verbs(device: String) -> Self {
        Self {
            transport: Transport::Verbs,
            device: Some(device),
            fallback: None,
        }
    }
}

/// A host that we dial, or that has dialled us.
#[derive(Default)]
struct Host {
    name: String,
    /// If it is among `peers`.
    listed: Option<Serial>,
    has_dialer: bool,
    /// Who was last there.
    id: Option<Id>,
    is_own: bool,
    /// Why it has had no link, since it last had one.
    failure: Option<String>,
    logged: Vec<String>,
}

/// A link that is up, or is being set up.
struct Live {
    serial: Serial,
    id: Id,
    name: String,
    /// The entry of `peers` for which we have dialled it.
    dialled: Option<Serial>,
    socket: TcpStream,
    way: Option<Way>,
    relay: Option<u32>,
    /// Why we have cut it ourselves.
    cut: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct Roster {
    hosts: Vec<Host>,
    links: Vec<Live>,
    serials: Serial,
    is_closed: bool,
}

impl Host {
    fn fail(&mut self, why: String) {
        if !self.logged.contains(&why) && self.logged.len() < MAX_REASONS {
            let line = format!("the link to {} is down: {why}", self.name);
            tracing::warn!("fabric: {}", printable(&line));
            self.logged.push(why.clone());
        }
        (self.failure, self.is_own) = (Some(why), false);
    }

    fn has(&self, link: &Live) -> bool {
        self.id == Some(link.id) || self.name == link.name
    }
}

impl Live {
    fn cut(&mut self, why: &'static str) {
        self.cut = Some(why);
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn report(&self, peer: &str) -> Option<Link> {
        self.way.as_ref().map(|way| Link {
            peer: peer.to_owned(),
            state: State::Up,
            transport: Some(way.transport),
            device: way.device.clone(),
            reason: way.fallback.clone(),
        })
    }
}

impl Roster {
    /// Makes `names` the peers, and forgets the others, unless they have a link.
    pub fn list(&mut self, names: &[String]) {
        let mut old = std::mem::take(&mut self.hosts);
        for name in names {
            let known = old.extract_if(.., |it| it.name == *name).next();
            let mut host = known.unwrap_or_default();
            self.serials += 1;
            (host.name, host.listed) = (name.clone(), host.listed.or(Some(self.serials)));
            self.hosts.push(host);
        }
        for link in &mut self.links {
            if link.dialled.is_some() && old.iter().any(|it| it.listed == link.dialled) {
                link.cut("it has left `peers`");
            }
        }
    }

    /// Has `start` start a dialer for each peer that lacks one, and say whether it could.
    pub fn staff(&mut self, start: impl Fn(Peer) -> bool) {
        for host in self.hosts.iter_mut().filter(|it| !it.has_dialer) {
            let name = host.name.clone();
            host.has_dialer = (host.listed).is_some_and(|serial| start(Peer { name, serial }));
        }
    }

    /// Cuts every link, now and from now on.
    pub fn close(&mut self, why: &'static str) {
        self.is_closed = true;
        for link in &mut self.links {
            link.cut(why);
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.links.is_empty()
    }

    fn find(&self, peer: &Peer) -> Option<usize> {
        (self.hosts.iter()).position(|it| it.listed == Some(peer.serial))
    }

    /// Whether `peer` is still to be dialled.
    pub fn has(&self, peer: &Peer) -> bool {
        !self.is_closed && self.find(peer).is_some()
    }

    pub fn is_own(&self, peer: &Peer) -> bool {
        self.find(peer).is_some_and(|at| self.hosts[at].is_own)
    }

    /// Whether there is a link to whoever last answered for `peer`.
    pub fn reaches(&self, peer: &Peer) -> bool {
        let id = self.find(peer).and_then(|at| self.hosts[at].id);
        id.is_some_and(|id| self.has_link_to(id))
    }

    pub fn has_link_to(&self, id: Id) -> bool {
        self.links.iter().any(|it| it.id == id)
    }

    pub fn relays(&self) -> impl Iterator<Item = u32> {
        self.links.iter().filter_map(|it| it.relay)
    }

    /// Notes that dialling `peer` has failed. That is no news while it has dialled us.
    pub fn fail(&mut self, peer: &Peer, why: String) {
        if let Some(host) = self.find(peer).map(|at| &mut self.hosts[at])
            && !self.links.iter().any(|link| host.has(link))
        {
            host.fail(why);
        }
    }

    /// Notes who has answered for `peer`.
    pub fn identify(&mut self, peer: &Peer, id: Id, is_own: bool) {
        let Some(host) = self.find(peer).map(|at| &mut self.hosts[at]) else {
            return;
        };
        if is_own && !host.is_own {
            tracing::info!("fabric: {} is this daemon itself", host.name);
        }
        (host.id, host.is_own) = (Some(id), is_own);
        (self.hosts).retain(|it| it.listed.is_some() || it.id != Some(id));
    }

    /// Enters a link to `id`, which is at `address`. An older one to it can only be dead.
    pub fn begin(
        &mut self,
        id: Id,
        dialled: Option<&Peer>,
        address: String,
        socket: TcpStream,
    ) -> Serial {
        for old in self.links.iter_mut().filter(|it| it.id == id) {
            old.cut("the peer has made another");
        }
        let known = self.hosts.iter().find(|it| it.id == Some(id));
        let name = dialled.map(|it| &it.name).or(known.map(|it| &it.name));
        self.serials += 1;
        let mut link = Live {
            serial: self.serials,
            id,
            name: name.cloned().unwrap_or(address),
            dialled: dialled.map(|it| it.serial),
            socket,
            way: None,
            relay: None,
            cut: None,
        };
        if self.is_closed || dialled.is_some_and(|peer| !self.has(peer)) {
            link.cut("it is no longer wanted");
        }
        self.links.push(link);
        self.serials
    }

    /// Notes that a link is up.
    pub fn rise(&mut self, serial: Serial, way: Way, relay: Option<u32>) {
        let Some(link) = self.links.iter_mut().find(|it| it.serial == serial) else {
            return;
        };
        let note = match (&way.device, &way.fallback) {
            (Some(device), _) => format!(" through {device}"),
            (_, Some(why)) => format!(" (not by verbs: {why})"),
            _ => String::new(),
        };
        let line = format!(
            "the link to {} is up, by {}{note}",
            link.name, way.transport
        );
        tracing::info!("fabric: {}", printable(&line));
        (link.way, link.relay) = (Some(way), relay);
        self.hosts.retain(|it| it.listed.is_some() || !it.has(link));
        for host in self.hosts.iter_mut().filter(|it| it.has(link)) {
            (host.failure, host.logged) = (None, Vec::new());
        }
    }

    /// Closes a link's connection, whoever else holds it, and forgets its relay.
    pub fn hang_up(&mut self, serial: Serial) {
        if let Some(link) = self.links.iter_mut().find(|it| it.serial == serial) {
            let _ = link.socket.shutdown(Shutdown::Both);
            link.relay = None;
        }
    }

    /// Takes a link out.
    pub fn end(&mut self, serial: Serial, why: &str) {
        let Some(link) = self.links.extract_if(.., |it| it.serial == serial).next() else {
            return;
        };
        if let Some(why) = link.cut {
            return tracing::info!("fabric: the link to {} is closed: {why}", link.name);
        }
        if !self.hosts.iter().any(|it| it.has(&link)) {
            let mut callers = (0..self.hosts.len()).filter(|&at| self.hosts[at].listed.is_none());
            if let (Some(oldest), MAX_CALLERS..) = (callers.next(), callers.count() + 1) {
                self.hosts.remove(oldest);
            }
            self.hosts.push(Host {
                name: link.name.clone(),
                id: Some(link.id),
                ..Host::default()
            });
        }
        for host in self.hosts.iter_mut().filter(|it| it.has(&link)) {
            host.fail(why.to_owned());
        }
    }

    pub fn report(&self) -> Vec<Link> {
        let of_host = |host: &Host| {
            let mut links = self.links.iter().filter(|link| host.has(link));
            let up = links.find_map(|link| link.report(&host.name));
            up.unwrap_or_else(|| Link {
                peer: host.name.clone(),
                state: match host.failure {
                    _ if host.is_own => State::Own,
                    Some(_) => State::Down,
                    None => State::Connecting,
                },
                transport: None,
                device: None,
                reason: host.failure.clone().filter(|_| !host.is_own),
            })
        };
        let others = (self.links.iter()).filter(|link| !self.hosts.iter().any(|it| it.has(link)));
        let others = others.filter_map(|link| link.report(&link.name));
        self.hosts.iter().map(of_host).chain(others).collect()
    }
}
