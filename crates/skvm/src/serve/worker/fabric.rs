//! Carries vRDMA over a link that the supervisor has made.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use skvm_control::fabric::Transport as Kind;
use skvm_fabric::{Carrier, Keys};
use skvm_rdma::{Fabric, Transport};

/// A carrier that tells when it has been closed.
struct Watched {
    carrier: Arc<Carrier>,
    closed: mpsc::Sender<()>,
}

impl Transport for Watched {
    fn send(&self, messages: &[Vec<u8>]) -> io::Result<()> {
        self.carrier.send(messages)
    }

    fn receive(&self, take: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        self.carrier.receive(take)
    }

    fn close(&self) {
        self.carrier.close();
        let _ = self.closed.send(());
    }
}

/// Returns when the link has broken, with the reason.
pub(super) fn carry(
    fabric: &Arc<Fabric>,
    kind: Kind,
    keys: &Keys,
    mut fds: impl Iterator<Item = OwnedFd>,
) -> io::Result<String> {
    let mut next = || fds.next().ok_or(io::ErrorKind::InvalidInput);
    let carrier = Arc::new(match kind {
        Kind::Tcp => Carrier::tcp(next()?.into(), keys)?,
        Kind::Verbs => Carrier::verbs([next()?, next()?, next()?], keys)?,
    });
    let (closed, end) = mpsc::channel();
    fabric.attach(Arc::new(Watched {
        carrier: carrier.clone(),
        closed,
    }))?;
    let _ = end.recv();
    Ok(carrier
        .failure()
        .unwrap_or("the peer has fallen silent")
        .into())
}
