//! A switch's uplink, whose tap may come and go.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use skvm_control::status::{self, State};
use skvm_iocore::{Seat, lock};
use skvm_net::{Plug, tap_lanes};

use super::rates::History;
use super::wire;

pub(super) struct Uplink {
    pub(super) switch: String,
    plug: Plug,
    /// Named after the tap.
    pub(super) seat: Seat,
    history: History,
    failure: Mutex<Option<String>>,
}

impl Uplink {
    pub(super) fn new(switch: &str, plug: Plug, seat: Seat) -> Self {
        Self {
            switch: switch.to_owned(),
            plug,
            seat,
            history: History::default(),
            failure: Mutex::default(),
        }
    }

    pub(super) fn note_counters(&self) {
        self.history.note(self.plug.counters().read());
    }

    /// Serves a newly opened tap, or shows why there is none.
    pub(super) fn replace(&self, tap: Result<Vec<OwnedFd>, String>) {
        // Each lane's key is the number of its queue.
        let mut key = 0;
        while self.seat.remove(key).is_some() {
            key += 1;
        }
        let outcome = tap.and_then(|queues| {
            if queues.is_empty() {
                return Err("out of descriptors; see `ulimit -n`".to_owned());
            }
            let lanes = tap_lanes(queues, &self.plug, None, self.seat.vitals());
            (0..)
                .zip(lanes)
                .try_for_each(|(key, lane)| self.seat.add(key, lane))
                .map_err(|error| format!("no thread can serve it: {error}"))
        });
        match &outcome {
            Ok(()) => tracing::info!(
                "switch {}: its uplink {} is open",
                self.switch,
                self.seat.name()
            ),
            Err(why) => tracing::warn!("switch {}: {why}", self.switch),
        }
        *lock(&self.failure) = outcome.err();
    }

    pub(super) fn status(&self) -> status::Uplink {
        let reason = lock(&self.failure).clone();
        let (counters, rates) = self.history.compare(&self.plug.counters().read());
        status::Uplink {
            switch: self.switch.clone(),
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
