//! Takes a front end, opens what its device stands on, and hands both to the worker.

use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use skvm_control::enclosure::{Enclosures, Label};
use skvm_control::message::Reply;
use skvm_control::order::Order;
use skvm_host::task::Process;
use skvm_iocore::lock;

use super::backing::Backing;
use super::entrance::Entrance;
use super::running::Device;
use super::{BACK_OFF, Supervisor, journal, spawn};

/// How often an image is tried while a front end waits for it.
const RETRY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 500_000_000,
};

impl Supervisor {
    /// Takes the next front end that waits at `entrance`, and then listens again.
    pub(super) fn accept(&self, entrance: &Arc<Entrance>) {
        if self.admit(entrance, || entrance.accept()).is_none() {
            thread::sleep(BACK_OFF);
        }
        entrance.listen_again(&self.epoll);
    }

    /// Gives a front end the device that `entrance` leads to now; `None` if it is turned away.
    pub(super) fn admit(
        &self,
        entrance: &Arc<Entrance>,
        fetch: impl FnOnce() -> Option<UnixStream>,
    ) -> Option<()> {
        // Until the gate opens it waits at the socket, which outlasts an upgrade.
        let _gate = lock(&entrance.gate);
        let socket = fetch()?;
        let device = self.running().at(entrance.position).cloned();
        let device = device.filter(|it| Arc::ptr_eq(&it.entrance, entrance))?;
        self.connect(&device, socket)
    }

    /// Hands a front end to the worker; `None` if it is turned away.
    fn connect(&self, device: &Device, socket: UnixStream) -> Option<()> {
        let done = |order: Order, fds: &[BorrowedFd<'_>]| {
            (self.link.order(&order, fds) == Reply::Done).then_some(())
        };
        let name = || device.name.clone();
        // First, since a tap can be open only once, and an image locked only once.
        done(Order::Vacate(name()), &[])?;
        let mut enclosures = Enclosures::default();
        enclosures.add(Label::Socket, [socket.try_clone().ok()?]);
        match (device.backing.as_ref().map(Backing::open), &device.backing) {
            (None, _) => {}
            (Some(Ok(backing)), _) => enclosures.add(Label::Backing, backing),
            (Some(Err(why)), Some(image @ Backing::Image(_))) => {
                done(
                    Order::StandIn {
                        device: name(),
                        why,
                    },
                    &enclosures.fds(),
                )?;
                let image = image.clone();
                return spawn(move || await_image(&image, &socket)).ok();
            }
            (Some(Err(why)), _) => {
                done(
                    Order::Fail {
                        device: name(),
                        why,
                    },
                    &[],
                );
                return None;
            }
        }
        enclosures.add(Label::Journal, [journal::open(&device.journal).ok()?]);
        enclosures.add(
            Label::Maps,
            Process::of_peer(&socket).and_then(|peer| peer.maps()),
        );
        done(
            Order::Connect(name(), enclosures.labels()),
            &enclosures.fds(),
        )?;
        self.placement.attach(device.entrance.position, &socket);
        Some(())
    }
}

/// Has the front end at `socket` connect again once `image` opens, unless it goes before that.
fn await_image(image: &Backing, socket: &UnixStream) {
    while !matches!(
        poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&RETRY)),
        Ok(1..)
    ) {
        if image.open().is_ok() {
            // The worker then stops the rings, and hangs up.
            let _ = socket.shutdown(Shutdown::Read);
        }
    }
}
