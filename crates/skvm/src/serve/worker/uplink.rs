//! A switch's uplink, whose tap or card may come and go.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use skvm_control::config::{Switch, UplinkKind};
use skvm_control::status::{self, State};
use skvm_iocore::{Lane, Seat, lock};
use skvm_net::{Plug, tap_lanes, xdp_lanes};

use super::rates::History;
use super::wire;
use super::xdp::{Permit, out_of_descriptors};

pub(super) struct Uplink {
    pub(super) switch: Switch,
    pub(super) plug: Plug,
    /// Named after the network device.
    pub(super) seat: Seat,
    history: History,
    failure: Mutex<Option<String>>,
}

impl Uplink {
    pub(super) fn new(switch: &Switch, plug: Plug, seat: Seat) -> Self {
        Self {
            switch: switch.clone(),
            plug,
            seat,
            history: History::default(),
            failure: Mutex::default(),
        }
    }

    pub(super) fn note_counters(&self) {
        self.history.note(self.plug.counters().read());
    }

    /// Closes its network device.
    pub(super) fn close(&self) {
        // Each lane's key is the number of its queue.
        let mut key = 0;
        while self.seat.remove(key).is_some() {
            key += 1;
        }
    }

    /// Serves a newly opened network device, or shows why there is none.
    pub(super) fn replace(&self, opened: Result<Vec<OwnedFd>, String>) -> Result<(), String> {
        self.close();
        let outcome = opened.and_then(|fds| self.lanes(fds)).and_then(|lanes| {
            (0..)
                .zip(lanes)
                .try_for_each(|(key, lane)| self.seat.add(key, lane))
                .map_err(|error| format!("no thread can serve it: {error}"))
        });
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

    fn lanes(&self, fds: Vec<OwnedFd>) -> Result<Vec<Box<dyn Lane>>, String> {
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
            tap: self.seat.name().to_owned(),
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
