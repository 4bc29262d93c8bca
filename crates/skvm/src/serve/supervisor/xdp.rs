//! Attaches our XDP program to network devices, and makes the worker's AF_XDP sockets.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::io::Errno;
use skvm_control::channel;
use skvm_control::config::{self, Config, UplinkKind};
use skvm_control::order::Order;
use skvm_control::xdp::{Reply, Request};
use skvm_host::tap;
use skvm_iocore::lock;
use skvm_xdp::{Blank, Broker, Extent, Steering};

use super::worker_link::Link;

/// The programs that are attached, by their devices' indices. A device takes only one, which all
/// NICs on it share. It stays while no guest is connected, since many cards reset to change it.
static ATTACHED: Mutex<BTreeMap<u32, Steering>> = Mutex::new(BTreeMap::new());

/// The index of the network device `name`, or why it has none.
pub(super) fn index(name: &str) -> Result<u32, String> {
    tap::index(name).map_err(|_| {
        format!("the network device {name} does not exist; `ip link` lists those that do")
    })
}

/// The link and the map of our program on the network device `name`.
pub(super) fn open(name: &str) -> Result<Vec<OwnedFd>, String> {
    let index = index(name)?;
    let mut attached = lock(&ATTACHED);
    attached.retain(|&index, steering| steering.device().is_ok_and(|now| now == index));
    let steering = attached
        .remove(&index)
        .map_or_else(|| Steering::attach(index), Ok);
    let copy = steering.and_then(|steering| attached.entry(index).or_insert(steering).try_clone());
    let Steering { link, map } = copy.map_err(|error| {
        let cure = match Errno::from_io_error(&error) {
            Some(Errno::BUSY | Errno::EXIST) => {
                format!("it has another, which `ip link show {name}` names; remove that")
            }
            Some(Errno::PERM | Errno::ACCESS) => "run as root".to_owned(),
            _ => "it needs Linux 5.9, and an MTU that the driver allows with XDP, such as 1500"
                .to_owned(),
        };
        format!("cannot attach an XDP program to {name}: {error}; {cure}")
    })?;
    Ok(vec![link, map])
}

/// Lets go of the programs on cards that `config` does not name.
pub(super) fn keep_only(config: &Config) {
    let switches = config
        .switches
        .iter()
        .filter(|it| it.uplink_kind == UplinkKind::Xdp);
    let own = config.nets.iter().filter_map(|net| match &net.link {
        config::Link::Xdp(own) => Some(&own.card),
        _ => None,
    });
    let cards = switches.filter_map(|it| it.uplink.as_ref()).chain(own);
    let named = Vec::from_iter(cards.filter_map(|card| index(card).ok()));
    lock(&ATTACHED).retain(|index, _| named.contains(index));
}

/// Gives the worker a socket on which it may ask for AF_XDP sockets, for as long as it lives.
pub(super) fn open_desk(worker: &Link) -> io::Result<()> {
    let (desk, theirs) = UnixStream::pair()?;
    worker.order(&Order::XdpDesk, &[theirs.as_fd()]);
    super::spawn(move || {
        while let Ok((request, fds)) = channel::receive(&desk) {
            // Pinning a large guest takes seconds.
            let _ = super::spawn(move || answer(request, fds));
        }
    })
}

fn answer(request: Request, fds: Vec<OwnedFd>) {
    let mut fds = fds.into_iter();
    let Some(client) = fds.next().map(UnixStream::from) else {
        return;
    };
    let (reply, made): (Reply, _) = match carry_out(request, fds) {
        Ok((number, made)) => (Ok(number), made),
        Err(error) => (Err(error.raw_os_error().unwrap_or(libc::EIO)), Vec::new()),
    };
    let _ = channel::send(
        &client,
        &reply,
        &Vec::from_iter(made.iter().map(AsFd::as_fd)),
    );
}

fn carry_out(
    request: Request,
    mut fds: impl Iterator<Item = OwnedFd>,
) -> io::Result<(u32, Vec<OwnedFd>)> {
    let (link, map) = fds.next().zip(fds.next()).ok_or(Errno::MFILE)?;
    let (steering, fds) = (Steering { link, map }, Vec::from_iter(fds));
    match (request, &fds[..]) {
        (Request::Create(extents), files) if extents.len() == files.len() => {
            // After an upgrade, this is how we learn of a program that our predecessor attached.
            let (index, copy) = (steering.device()?, steering.try_clone()?);
            lock(&ATTACHED).entry(index).or_insert(copy);
            let extent = |(file, (offset, len))| Extent { file, offset, len };
            let guest = Vec::from_iter(files.iter().map(AsFd::as_fd).zip(extents).map(extent));
            let Blank {
                socket,
                chunks,
                mtu,
            } = steering.create(&guest)?;
            Ok((mtu, vec![socket, chunks]))
        }
        (Request::Bind(queue), [socket]) => steering
            .bind(socket.as_fd(), queue)
            .map(|()| (0, Vec::new())),
        _ => Err(Errno::MFILE.into()),
    }
}
