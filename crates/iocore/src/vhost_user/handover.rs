//! Passes a live connection to another process, which the front end does not notice.
//!
//! The old session plays the front end on a socket of its own, the *prologue*, and repeats what it
//! was told. So the format is vhost-user itself, and any two versions understand each other.
//!
//! 1. It sends all but the rings' positions, and then `GET_FEATURES`. The rings still run.
//! 2. Once that is answered, and all NICs are as far, it stops the rings.
//! 3. It sends their positions, `SET_OWNER`, and any part of a message that it has read.
//!
//! Until `SET_OWNER`, a failure leaves the connection with the old session. No frame between NICs is
//! lost, since all senders stop before any receiver does, and start after all receivers have.
//! Their pause grows with their number, so all work that can be done before or after it is.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use vhost::vhost_user::message::{FrontendReq as Req, VhostUserVringAddr, VhostUserVringState};
use vm_memory::ByteValued;

use super::rings::Hold;
use super::wire::{self, Wire};
use super::{Error, Session};
use crate::muster::Ticket;

/// How long the successor may take to get ready. The rings run meanwhile.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long a NIC waits for the others, with its guest's frames held back.
pub const LOCKSTEP: Duration = Duration::from_millis(250);

/// What a session needs to pass its connection on.
pub struct Departure {
    /// Leads to an [`Arrival`].
    pub prologue: UnixStream,
    /// For a NIC. A disk goes by itself: it may be slow to drain, and no other device depends on it.
    pub lockstep: Option<Lockstep>,
}

/// Keeps a NIC in step with the others.
pub struct Lockstep {
    /// The rings stop when all have come here.
    pub ready: Ticket,
    /// The receive queues stop when all have come here, and so send no more.
    pub silent: Ticket,
    /// The successor serves them all when all have come here.
    pub landed: Ticket,
    /// The session, whose end takes time, ends only when this is closed.
    pub leave: mpsc::Receiver<()>,
}

/// What a session needs to take a connection over.
pub struct Arrival {
    /// Leads to a [`Departure`].
    pub prologue: UnixStream,
    /// A NIC sends again when all have come here, and so can receive.
    pub listening: Option<Ticket>,
}

impl Session<'_> {
    /// Passes the connection on. After an error it is still ours, and runs.
    pub(super) fn depart(&mut self, departure: Departure) -> io::Result<()> {
        let Departure {
            mut prologue,
            lockstep,
        } = departure;
        prologue.set_read_timeout(Some(PATIENCE))?;
        prologue.set_write_timeout(Some(PATIENCE))?;
        self.recount(&prologue)?;
        wire::request(&prologue, Req::GET_FEATURES, &[], &[])?;
        prologue.read_exact(&mut [0; wire::HEADER_LEN + size_of::<u64>()])?;
        let (silent, afterwards) = lockstep
            .map(|it| {
                it.ready.meet(PATIENCE);
                (it.silent, (it.landed, it.leave))
            })
            .unzip();

        self.rings.device_mut().set_upgrading(true);
        self.rings.set_hold(Hold::Senders);
        let background = self.rings.stop_background();
        silent.map(|silent| silent.meet(LOCKSTEP));
        self.rings.set_hold(Hold::All);
        let mut last_words = Vec::new();
        for (index, setup) in (0..).zip(self.rings.setups()) {
            if let Some(num) = setup.position {
                let state = VhostUserVringState { index, num };
                last_words.push((Req::SET_VRING_BASE, state.as_slice().to_vec()));
            }
        }
        last_words.push((Req::SET_OWNER, Vec::new()));
        if let Err(error) = wire::requests(&prologue, &last_words) {
            self.rings.set_hold(Hold::None);
            self.rings.device_mut().set_upgrading(false);
            self.rings
                .add_background(background)
                .map_err(io::Error::other)?;
            return Err(error);
        }
        self.wire.pass_on(&prologue);
        let _ = prologue.shutdown(Shutdown::Write);
        drop(background);
        if let Some((landed, leave)) = afterwards {
            // The successor closes its end when the rings run.
            let _ = prologue.read(&mut [0]);
            drop(landed);
            let _ = leave.recv();
        }
        Ok(())
    }

    /// Repeats all that the front end has set up, but for the rings' positions.
    fn recount(&self, to: &UnixStream) -> io::Result<()> {
        let send = |request, payload: &[u8], fd: Option<BorrowedFd<'_>>| {
            wire::request(to, request, payload, fd.as_slice())
        };
        let protocol = self.protocol_features;
        send(Req::SET_PROTOCOL_FEATURES, protocol.as_slice(), None)?;
        send(Req::SET_FEATURES, self.features.as_slice(), None)?;
        for (region, file) in self.memory.files() {
            let fields = [0, region.guest.0, region.len, region.user, region.offset];
            let payload = fields.map(u64::to_ne_bytes);
            send(Req::ADD_MEM_REG, payload.as_flattened(), Some(file.as_fd()))?;
        }
        if let Some((shape, file)) = self.memory.log_file() {
            send(Req::SET_LOG_BASE, shape.as_slice(), Some(file.as_fd()))?;
        }
        if let Some((shape, file)) = self.rings.journals.given() {
            send(
                Req::SET_INFLIGHT_FD,
                &wire::inflight(shape),
                Some(file.as_fd()),
            )?;
        }
        if let Some(channel) = &self.notices.channel {
            send(Req::SET_BACKEND_REQ_FD, &[], Some(channel.as_fd()))?;
        }
        for (index, setup) in (0..).zip(self.rings.setups()) {
            let addresses = VhostUserVringAddr {
                index,
                descriptor: setup.spec.descriptors,
                used: setup.spec.device,
                available: setup.spec.driver,
                ..VhostUserVringAddr::default()
            };
            set_number(to, Req::SET_VRING_NUM, index, setup.spec.size)?;
            send(Req::SET_VRING_ADDR, addresses.as_slice(), None)?;
            set_number(to, Req::SET_VRING_ENABLE, index, setup.enabled.into())?;
            for (request, eventfd) in [
                (Req::SET_VRING_CALL, setup.call.eventfd()),
                (Req::SET_VRING_ERR, setup.error.eventfd()),
                (Req::SET_VRING_KICK, setup.kick.clone()),
            ] {
                if let Some(eventfd) = eventfd {
                    send(request, u64::from(index).as_slice(), Some(eventfd.as_fd()))?;
                }
            }
        }
        Ok(())
    }

    /// Takes the connection over, and starts its rings.
    pub(super) fn arrive(&mut self, arrival: Arrival) -> Result<(), Error> {
        let mut prologue = Wire::new(Arc::new(arrival.prologue));
        self.wire.set_ours(false);
        self.rings.set_hold(Hold::All);
        let mut is_ours = false;
        loop {
            let mut message = match prologue.receive() {
                Ok(Some(message)) => message,
                Ok(None) => {
                    // The other end is a worker, which closes its socket however it ends.
                    let _ = poll(&mut [PollFd::new(prologue.socket(), PollFlags::IN)], None);
                    continue;
                }
                Err(Error::Closed | Error::Cut) if is_ours => break,
                Err(error) => return Err(Error::Handover(error.into())),
            };
            let reply = self.carry_out(&mut message)?;
            match (message.request, reply) {
                (Req::GET_FEATURES, Some(reply)) => prologue.reply(message.request, &reply)?,
                (Req::SET_OWNER, _) => is_ours = true,
                _ => {}
            }
        }
        self.wire.take_over(&mut prologue);
        self.rings.device_mut().set_upgrading(true);
        self.rings.set_hold(Hold::Senders);
        arrival.listening.map(|listening| listening.meet(LOCKSTEP));
        self.rings.set_hold(Hold::None);
        self.rings.device_mut().set_upgrading(false);
        Ok(())
    }
}

fn set_number(to: &UnixStream, request: Req, index: u32, num: u32) -> io::Result<()> {
    wire::request(
        to,
        request,
        VhostUserVringState { index, num }.as_slice(),
        &[],
    )
}
