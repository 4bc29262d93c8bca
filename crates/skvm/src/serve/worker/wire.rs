//! A NIC's own way to the host, past any switch.

use std::io;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use skvm_control::config::Link;
use skvm_control::status::{self, PathKind};
use skvm_iocore::Vitals;
use skvm_net::{Cable, OwnQueue, Plug, Port, Switch};

use super::xdp::Permit;

pub(super) struct Wire {
    /// The end that the NIC is not on.
    far_end: Plug,
    link: Link,
}

impl Wire {
    /// That of the NIC on `guest`, unless `link` is to a switch.
    pub(super) fn of(guest: &Plug, link: &Link) -> Option<Self> {
        (!matches!(link, Link::Switch(_))).then(|| {
            let wire = Self {
                far_end: Plug::new(Port::tap()),
                link: link.clone(),
            };
            wire.join(guest);
            wire
        })
    }

    /// Takes up the port that `guest` has now.
    pub(super) fn join(&self, guest: &Plug) {
        Switch::wire(guest, &self.far_end);
    }

    /// Joins the NIC on `guest` to the host, by the descriptors that the supervisor opened for that.
    pub(super) fn open(
        &self,
        guest: &Plug,
        mut fds: impl Iterator<Item = OwnedFd>,
        vitals: &Arc<Vitals>,
    ) -> io::Result<Cable> {
        if let Link::Xdp(own) = &self.link {
            let queue = OwnQueue {
                name: own.card.clone(),
                queue: own.queue,
                broker: Box::new(Permit::take(&mut fds)?),
                zero_copy: own.zero_copy,
            };
            return Cable::xdp(queue, &self.far_end, guest, vitals);
        }
        Ok(Cable::tap(fds.collect(), &self.far_end, guest, vitals))
    }

    pub(super) fn path(&self) -> Option<status::Path> {
        path(&self.far_end)
    }
}

/// How the host is joined to `plug`, if it is.
pub(super) fn path(plug: &Plug) -> Option<status::Path> {
    let path = plug.path()?;
    Some(status::Path {
        kind: match path.kind {
            skvm_net::PathKind::Tap => PathKind::Tap,
            skvm_net::PathKind::Xdp => PathKind::Xdp,
            skvm_net::PathKind::ZeroCopy => PathKind::ZeroCopy,
        },
        queues: path.queues,
        direct_frames: path.direct_frames,
        fallback: path.fallback,
        kernel_zero_copy: path.kernel_zero_copy,
        kernel_drops: path.kernel_drops,
    })
}
