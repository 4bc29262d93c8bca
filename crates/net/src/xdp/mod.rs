//! A network card of the host's, through AF_XDP: as a switch's uplink, or as one NIC's own queue.
//!
//! Besides those of `skvm_xdp` and of its broker, it makes these system calls: `epoll_create1`,
//! `epoll_ctl`, `eventfd2`, `ppoll`, `read`, `write`, `getrandom`, and those that start a thread.

mod channel;
mod keeper;
mod landing;
mod lane;
mod loan;
mod send;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::io::Errno;
use skvm_iocore::{Counter, Lane, lock};
use skvm_xdp::{Broker, MAX_GUEST_LEN, MAX_MTU, Unbound};

use self::channel::Channel;
pub(crate) use self::keeper::Keeper;
pub use self::keeper::OwnQueue;
use self::lane::XdpLane;
use crate::outlet::{HostDevice, Outgoing, Path, PathKind};
use crate::plug::Plug;

/// The most queues of a card that is an uplink.
const MAX_UPLINK_QUEUES: u16 = 64;
/// How long to wait for the kernel to free a queue whose socket has been closed.
const PATIENCE: Duration = Duration::from_secs(2);

/// The queues of a card that one port uses.
struct Card {
    channels: Vec<Channel>,
    direct_frames: Counter,
    /// Why zero-copy receive is not in use, if it was asked for.
    fallback: Mutex<Option<String>>,
}

impl Card {
    fn plug_into(plug: &Plug, channels: Vec<Channel>) -> Arc<Self> {
        let card = Arc::new(Self {
            channels,
            direct_frames: Counter::default(),
            fallback: Mutex::default(),
        });
        plug.lead_to(&card);
        card
    }
}

impl HostDevice for Card {
    fn queues(&self) -> usize {
        self.channels.len()
    }

    fn send(&self, queue: usize, outgoing: Outgoing<'_, '_>, packet: &mut Vec<u8>) {
        self.channels[queue].send(outgoing, packet);
    }

    fn path(&self) -> Path {
        let (mut queues, mut is_lent, mut is_zero_copy, mut drops) = (0, false, true, 0);
        for channel in &self.channels {
            let inlet = lock(&channel.inlet);
            drops += channel.past_drops.get();
            if let Some(inlet) = &*inlet {
                queues += 1;
                is_lent |= inlet.loan.is_some();
                is_zero_copy &= inlet.rx.is_zero_copy();
                drops += inlet.rx.drops();
            }
        }
        Path {
            kind: if is_lent {
                PathKind::ZeroCopy
            } else {
                PathKind::Xdp
            },
            queues,
            direct_frames: self.direct_frames.get(),
            fallback: lock(&self.fallback).clone().filter(|_| !is_lent),
            kernel_zero_copy: Some(is_zero_copy && queues > 0),
            kernel_drops: Some(drops),
        }
    }
}

/// Plugs every queue of the card `name`, whose sockets `broker` makes, into the
/// [`Port::tap`](crate::Port::tap) of `plug`, until the lanes that read them are dropped.
pub fn xdp_lanes(
    name: &str,
    broker: &dyn Broker,
    plug: &Plug,
) -> Result<Vec<Box<dyn Lane>>, String> {
    let open = |queue| -> io::Result<Channel> {
        let channel = Channel::new()?;
        channel.open(Unbound::new(broker, &[])?.bind(broker, queue, PATIENCE)?)?;
        Ok(channel)
    };
    // First, since a card restarts each queue that gets a socket.
    if open(MAX_UPLINK_QUEUES).is_ok() {
        return Err(format!(
            "{name} has over {MAX_UPLINK_QUEUES} queues; run `ethtool -L {name} combined {MAX_UPLINK_QUEUES}`"
        ));
    }
    let mut channels = Vec::new();
    for queue in 0..MAX_UPLINK_QUEUES {
        match open(queue) {
            Ok(channel) => channels.push(channel),
            Err(error) if queue > 0 && error.kind() == io::ErrorKind::InvalidInput => break,
            Err(error) => return Err(explain(name, queue, &error)),
        }
    }
    let card = Card::plug_into(plug, channels);
    let lane = |index| Box::new(XdpLane::new(card.clone(), index, plug.clone(), None)) as _;
    Ok((0..card.queues()).map(lane).collect())
}

/// Why there is no socket for `queue` of the card `name`, and the cure.
fn explain(name: &str, queue: u16, error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::NODEV) => format!("the network device {name} has gone; bring it back"),
        Some(Errno::INVAL) => {
            format!("{name} has no queue {queue}; `ethtool -l {name}` counts them, from 0")
        }
        Some(Errno::BUSY) => {
            format!(
                "queue {queue} of {name} has another AF_XDP socket; stop the program that has it"
            )
        }
        Some(Errno::MSGSIZE) => {
            format!("AF_XDP carries an MTU of at most {MAX_MTU}; run `ip link set {name} mtu 1500`")
        }
        Some(Errno::NOBUFS) => {
            "AF_XDP pins more memory than `ulimit -l` allows; raise that, or give skvm CAP_IPC_LOCK"
                .to_owned()
        }
        Some(Errno::FBIG) => format!("the guest has over {} GiB of memory, which is the most that is pinned", MAX_GUEST_LEN >> 30),
Some(Errno::NODATA) => "the guest's memory is not all allocated; give it `prealloc=on`, as `skvm args` does, and no balloon".to_owned(),
Some(Errno::MEDIUMTYPE) => {
            "the guest's memory cannot be pinned; put it on memfd, tmpfs or hugetlbfs".to_owned()
        }
        _ => format!("cannot open an AF_XDP socket on queue {queue} of {name}: {error}"),
    }
}
