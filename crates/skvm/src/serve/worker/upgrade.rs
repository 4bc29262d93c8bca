//! The two workers' parts in an upgrade. [`skvm_iocore::handover`] has that of each connection.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use skvm_control::channel;
use skvm_control::upgrade::Parcel;
use skvm_iocore::handover::{LOCKSTEP, PATIENCE};
use skvm_iocore::{Arrival, Departure, Lockstep, Muster, Pause};

use super::Worker;
use super::lineup::Lineup;

/// Offers all that `lineup` has to `heir`, and stops serving it when that is ready.
pub(super) fn hand_over(lineup: &Lineup, heir: &UnixStream) -> Result<(), channel::Error> {
    let send = |parcel, fds: &[OwnedFd]| {
        channel::send(heir, &parcel, &Vec::from_iter(fds.iter().map(AsFd::as_fd)))
    };
    let (ready, silent) = (Muster::default(), Muster::default());
    let (is_ready, is_silent) = (ready.ticket(), silent.ticket());
    let mut outcomes = Vec::new();
    for device in &lineup.devices {
        let (seat, (prologue, theirs)) = (device.endpoint.seat(), UnixStream::pair()?);
        let departure = Departure {
            prologue,
            lockstep: device.plug().map(|_| Lockstep {
                ready: ready.ticket(),
                silent: silent.ticket(),
            }),
        };
        let (name, mut fds) = (seat.name().to_owned(), Vec::new());
        if let Some((keepsakes, outcome)) = device.endpoint.depart(departure)? {
            fds.extend([theirs.into()].into_iter().chain(keepsakes));
            outcomes.push((name.clone(), outcome));
        }
        let paused = seat.vitals().pause() == Some(Pause::Asked);
        send(Parcel::Device { name, paused }, &fds)?;
    }
    for uplink in &lineup.uplinks {
        let fds = uplink.descriptors()?;
        if !fds.is_empty() {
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
    // A connection that has ended by itself has no outcome.
    let failed = outcomes.into_iter().filter_map(|(name, outcome)| {
        let error = outcome.recv().ok()?.err()?;
        tracing::warn!("{name}: cannot pass its connection on: {error}");
        Some(name)
    });
    send(Parcel::Done(failed.collect()), &[])
}

impl Worker {
    /// Gets ready to take over what `parcel` names.
    pub(super) fn adopt(&self, parcel: Parcel, mut fds: Vec<OwnedFd>) -> io::Result<()> {
        let lineup = self.lineup();
        match parcel {
            Parcel::Device { name, paused } => {
                let device = lineup.find(&name).ok_or(io::ErrorKind::NotFound)?;
                device.endpoint.set_paused(paused)?;
                if !fds.is_empty() {
                    let arrival = Arrival {
                        prologue: fds.remove(0).into(),
                        listening: device.plug().map(|_| self.listening.ticket()),
                    };
                    device.connect(fds, Some(arrival))?;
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
