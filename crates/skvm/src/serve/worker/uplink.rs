//! A switch's uplink, whose tap may come and go.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use skvm_control::config::Switch;
use skvm_control::status::{self, State};
use skvm_iocore::{Seat, lock};
use skvm_net::{Plug, TapLane};

use super::rates::History;

/// The seat's key of its one lane.
const LANE: u32 = 0;

pub(super) struct Uplink {
    pub(super) switch: Switch,
    pub(super) plug: Plug,
    /// Named after the tap.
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

    /// Closes its tap.
    pub(super) fn close(&self) {
        self.seat.remove(LANE);
    }

    /// Serves a newly opened tap, or shows why there is none.
    pub(super) fn replace(&self, tap: Result<OwnedFd, String>) {
        self.close();
        let outcome = tap.and_then(|tap| {
            let lane = TapLane::new(tap, self.plug.clone(), self.seat.vitals().clone());
            self.seat
                .add(LANE, Box::new(lane))
                .map_err(|error| format!("no thread can serve it: {error}"))
        });
        match &outcome {
            Ok(()) => tracing::info!(
                "switch {}: its uplink {} is open",
                self.switch.name,
                self.seat.name()
            ),
            Err(why) => tracing::warn!("switch {}: {why}", self.switch.name),
        }
        *lock(&self.failure) = outcome.err();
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
            counters,
            rates,
            cpus: self.seat.cpus(),
            service: status::Service::default(),
        }
    }
}
