//! A switch's uplink, whose tap may come and go.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use skvm_control::config::Switch;
use skvm_control::status::{self, State};
use skvm_iocore::{Lane, Seat, lock};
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

    /// Closes its tap.
    pub(super) fn close(&self) {
        self.stop();
    }

    /// Stops reading from it. It closes when the lanes are dropped.
    pub(super) fn stop(&self) -> Vec<Box<dyn Lane>> {
        lock(&self.keepsakes).clear();
        (0..).map_while(|key| self.seat.remove(key)).collect()
    }

    pub(super) fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        lock(&self.keepsakes)
            .iter()
            .map(OwnedFd::try_clone)
            .collect()
    }

    /// Takes another worker's descriptors. Frames leave by them at once, and come in after
    /// [`open`](Self::open).
    pub(super) fn adopt(&self, fds: Vec<OwnedFd>) {
        *lock(&self.keepsakes) = fds;
        *lock(&self.adopted) = Some(
            self.descriptors()
                .unwrap()
                .into_iter()
                .map(|tap| {
                    Box::new(TapLane::new(
                        tap,
                        self.plug.clone(),
                        self.seat.vitals().clone(),
                    )) as Box<dyn Lane>
                })
                .collect(),
        );
    }

    pub(super) fn open(&self) {
        for lane in lock(&self.adopted).take().into_iter().flatten() {
            let _ = self.seat.add(LANE, lane);
        }
    }

    /// Serves a newly opened tap, or shows why there is none.
    pub(super) fn replace(&self, tap: Result<OwnedFd, String>) {
        self.close();
        let outcome = tap.and_then(|tap| {
            lock(&self.keepsakes).extend(tap.try_clone());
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
