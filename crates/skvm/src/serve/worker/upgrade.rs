//! The two workers' parts in an upgrade. [`skvm_iocore::handover`] has that of each connection.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;

use skvm_control::channel;
use skvm_control::enclosure::{Enclosures, Label};
use skvm_control::upgrade::Parcel;
use skvm_iocore::handover::{LOCKSTEP, PATIENCE};
use skvm_iocore::{Arrival, Departure, Lockstep, Muster, Pause};

use super::Worker;
use super::lineup::Lineup;

/// How long a connection has the CPUs to itself as it leaves. A slow disk holds up no other for longer.
const TURN: Duration = Duration::from_millis(20);

/// Offers all that `lineup` has to `heir`, and stops serving it when that is ready.
///
/// The NICs move together. Then the disks move one by one, so that each pauses only for its own move.
pub(super) fn hand_over(lineup: &Lineup, heir: &UnixStream) -> Result<(), channel::Error> {
    let send = |parcel, fds: &[BorrowedFd<'_>]| channel::send(heir, &parcel, fds);
    let [ready, silent, landed] = [(); 3].map(|()| Muster::default());
    let (is_ready, is_silent) = (ready.ticket(), silent.ticket());
    let (mut nics, mut disks) = (Vec::new(), Vec::new());
    for device in &lineup.devices {
        let mut enclosures = Enclosures::default();
        if let Some(keepsakes) = device.keepsakes()? {
            let (prologue, theirs) = UnixStream::pair()?;
            enclosures = keepsakes;
            enclosures.add(Label::Prologue, [theirs]);
            if device.plug().is_some() {
                let (cue, leave) = mpsc::channel();
                let lockstep = Some(Lockstep {
                    ready: ready.ticket(),
                    silent: silent.ticket(),
                    landed: landed.ticket(),
                    leave,
                });
                let outcome = device.endpoint.depart(Departure { prologue, lockstep });
                nics.push((device, cue, outcome));
            } else {
                disks.push((
                    device,
                    Departure {
                        prologue,
                        lockstep: None,
                    },
                ));
            }
        }
        let seat = device.endpoint.seat();
        let parcel = Parcel::Device {
            name: seat.name().to_owned(),
            paused: seat.vitals().pause() == Some(Pause::Asked),
            labels: enclosures.labels(),
        };
        send(parcel, &enclosures.fds())?;
    }
    for uplink in &lineup.uplinks {
        let fds = uplink.descriptors()?;
        if !fds.is_empty() {
            let fds = Vec::from_iter(fds.iter().map(AsFd::as_fd));
            send(Parcel::Uplink(uplink.switch.name.clone()), &fds)?;
        }
    }
    send(Parcel::Ready, &[])?;
    channel::receive::<Parcel>(heir)?;

    is_ready.meet(PATIENCE);
    // Frames can still leave by an uplink for as long as its lanes are kept.
    let lanes: Vec<_> = lineup.uplinks.iter().map(|uplink| uplink.stop()).collect();
    is_silent.meet(LOCKSTEP);
    drop(lanes);
    landed.wait(2 * LOCKSTEP);

    let nics = nics
        .into_iter()
        .map(|(device, _cue, outcome)| (device, outcome));
    let disks = disks
        .into_iter()
        .map(|(device, departure)| (device, device.endpoint.depart(departure)));
    let in_turn = nics
        .chain(disks)
        .map(|(device, outcome)| (device, outcome.recv_timeout(TURN).ok(), outcome));
    // A connection that has ended by itself has no outcome.
    let failed = Vec::from_iter(in_turn)
        .into_iter()
        .filter_map(|(device, prompt, late)| {
            let error = prompt.or_else(|| late.recv().ok())?.err()?;
            let name = device.endpoint.seat().name();
            tracing::warn!("{name}: cannot pass its connection on: {error}");
            Some(name.to_owned())
        });
    send(Parcel::Done(failed.collect()), &[])
}

impl Worker {
    /// Gets ready to take over what `parcel` names.
    pub(super) fn adopt(&self, parcel: Parcel, fds: Vec<OwnedFd>) -> io::Result<()> {
        let lineup = self.lineup();
        match parcel {
            Parcel::Device {
                name,
                paused,
                labels,
            } => {
                let device = lineup.find(&name).ok_or(io::ErrorKind::NotFound)?;
                device.endpoint.set_paused(paused)?;
                let mut enclosures = Enclosures::receive(&labels, fds)?;
                if let Some(prologue) = enclosures.take(Label::Prologue).next() {
                    let arrival = Arrival {
                        prologue: prologue.into(),
                        listening: device.plug().map(|_| self.listening.ticket()),
                    };
                    device.connect(enclosures, Some(arrival))?;
                }
            }
            Parcel::Uplink(switch) => {
                let uplink = lineup.uplinks.iter().find(|it| it.switch.name == switch);
                uplink.ok_or(io::ErrorKind::NotFound)?.adopt(fds);
            }
            Parcel::Ready | Parcel::Done(_) => {}
        }
        Ok(())
    }

    /// Starts the uplinks that were adopted, as soon as the NICs can take their frames.
    /// Returns the switches whose uplinks have failed.
    pub(super) fn open(&self) -> Vec<String> {
        self.listening.wait(PATIENCE);
        let lineup = self.lineup();
        let failed = lineup.uplinks.iter().filter(|uplink| !uplink.open());
        failed.map(|uplink| uplink.switch.name.clone()).collect()
    }
}
