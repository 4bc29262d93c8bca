//! A switch's uplink, whose tap or card may come and go.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{io, thread};

use skvm_control::config::{Switch, UplinkKind};
use skvm_control::enclosure::out_of_descriptors;
use skvm_control::status::{self, State};
use skvm_iocore::{Lane, Seat, lock};
use skvm_net::{Plug, tap_lanes, xdp_lanes};

use super::rates::History;
use super::wire;
use super::xdp::Permit;

/// How long the kernel may take to free a card's queue, once the old worker has closed its socket.
const RELEASE: Duration = Duration::from_secs(1);

pub(super) struct Uplink {
    pub(super) switch: Switch,
    pub(super) plug: Plug,
    /// Named after the network device.
    pub(super) seat: Seat,
    history: History,
    failure: Mutex<Option<String>>,
    /// Copies of the descriptors that it runs on, for a successor.
    keepsakes: Mutex<Vec<OwnedFd>>,
    /// In an upgrade, its lanes before they run.
    adopted: Mutex<Option<Vec<Box<dyn Lane>>>>,
}

impl Uplink {
    pub(super) fn new(switch: &Switch, plug: Plug, seat: Seat) -> Self {
        Self {
            switch: switch.clone(),
            plug,
            seat,
            history: History::default(),
            failure: Mutex::default(),
            keepsakes: Mutex::default(),
            adopted: Mutex::default(),
        }
    }

    pub(super) fn note_counters(&self) {
        self.history.note(self.plug.counters().read());
    }

    /// Closes its network device.
    pub(super) fn close(&self) {
        self.stop();
    }

    /// Stops reading from it. It closes when the lanes are dropped.
    pub(super) fn stop(&self) -> Vec<Box<dyn Lane>> {
        lock(&self.keepsakes).clear();
        // Each lane's key is the number of its queue.
        (0..).map_while(|key| self.seat.remove(key)).collect()
    }

    pub(super) fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        lock(&self.keepsakes)
            .iter()
            .map(OwnedFd::try_clone)
            .collect()
    }

    /// Takes another worker's descriptors. Frames leave by a tap at once, and come in after
    /// [`open`](Self::open).
    pub(super) fn adopt(&self, fds: Vec<OwnedFd>) {
        *lock(&self.keepsakes) = fds;
        if matches!(self.switch.uplink_kind, UplinkKind::Tap(_)) {
            *lock(&self.adopted) = self.lanes().ok();
        }
    }

    /// Serves what was adopted, if anything. False if that has failed.
    pub(super) fn open(&self) -> bool {
        if lock(&self.keepsakes).is_empty() {
            return true;
        }
        let mut lanes = lock(&self.adopted).take().map_or_else(|| self.lanes(), Ok);
        let deadline = Instant::now() + RELEASE;
        while lanes.is_err() && Instant::now() < deadline {
            thread::sleep(RELEASE / 200);
            lanes = self.lanes();
        }
        self.serve(lanes).is_ok()
    }

    /// Serves a newly opened network device, or shows why there is none.
    pub(super) fn replace(&self, opened: Result<Vec<OwnedFd>, String>) -> Result<(), String> {
        self.close();
        let lanes = opened.and_then(|fds| {
            *lock(&self.keepsakes) = fds;
            self.lanes()
        });
        self.serve(lanes)
    }

    fn serve(&self, lanes: Result<Vec<Box<dyn Lane>>, String>) -> Result<(), String> {
        let outcome = lanes.and_then(|lanes| {
            (0..)
                .zip(lanes)
                .try_for_each(|(key, lane)| self.seat.add(key, lane))
                .map_err(|error| format!("no thread can serve it: {error}"))
        });
        if outcome.is_err() {
            self.stop();
        }
        let before = std::mem::replace(&mut *lock(&self.failure), outcome.clone().err());
        match &outcome {
            Ok(()) => tracing::info!(
                "switch {}: its uplink {} is open",
                self.switch.name,
                self.seat.name()
            ),
            Err(why) if before.as_ref() == Some(why) => {}
            Err(why) => tracing::warn!("switch {}: {why}", self.switch.name),
        }
        outcome
    }

    fn lanes(&self) -> Result<Vec<Box<dyn Lane>>, String> {
        let fds = self.descriptors().map_err(|error| error.to_string())?;
        match self.switch.uplink_kind {
            UplinkKind::Tap(_) if fds.is_empty() => Err(out_of_descriptors().to_string()),
            UplinkKind::Tap(_) => Ok(tap_lanes(fds, &self.plug, None, self.seat.vitals())),
            UplinkKind::Xdp => {
                let permit =
                    Permit::take(&mut fds.into_iter()).map_err(|error| error.to_string())?;
                xdp_lanes(self.seat.name(), &permit, &self.plug)
            }
        }
    }

    pub(super) fn status(&self) -> status::Uplink {
        let reason = lock(&self.failure).clone();
        let (counters, rates) = self.history.compare(&self.plug.counters().read());
        status::Uplink {
            switch: self.switch.name.clone(),
            interface: self.seat.name().to_owned(),
            state: if reason.is_some() {
                State::Failed
            } else {
                State::Running
            },
            reason,
            path: wire::path(&self.plug),
            counters,
            rates,
            cpus: self.seat.cpus(),
            service: status::Service::default(),
        }
    }
}
