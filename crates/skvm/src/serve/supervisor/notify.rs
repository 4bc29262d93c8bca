//! Tells the service manager that the daemon is ready, alive, or stopping.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use skvm_control::message::{Reply, Request};
use skvm_control::order::Order;
use skvm_control::status::{State, Status};
use skvm_iocore::lock;

use super::Supervisor;
use crate::service_manager::{ServiceManager, watchdog_period};

/// The longest pause between two reports.
const INTERVAL: Duration = Duration::from_secs(5);

/// The way to the service manager, if there is one and we have not yet said that we stop.
#[derive(Clone, Default)]
pub(super) struct Notifier(Arc<Mutex<Option<ServiceManager>>>);

impl Notifier {
    /// Says that the daemon is ready, and from then on reports whenever its worker answers.
    pub(super) fn start(supervisor: &Arc<Supervisor>) -> io::Result<Self> {
        let Some(manager) = ServiceManager::ready() else {
            return Ok(Self::default());
        };
        let notifier = Self(Arc::new(Mutex::new(Some(manager))));
        let (reporter, supervisor) = (notifier.clone(), supervisor.clone());
        thread::Builder::new()
            .name("watchdog".into())
            .spawn(move || reporter.report_on(&supervisor))?;
        Ok(notifier)
    }

    /// The worker gathers its status without waiting for an I/O thread. So a stalled disk, which
    /// no restart would cure, does not starve the watchdog.
    fn report_on(&self, supervisor: &Supervisor) {
        let period = watchdog_period();
        let feed = period.map_or("", |_| "WATCHDOG=1\n");
        let interval = period.map_or(INTERVAL, |period| INTERVAL.min(period / 4));
        loop {
            let reply = supervisor.link.order(&Order::Answer(Request::Status), &[]);
            if let Reply::Status(status) = reply
                && let Some(manager) = &*lock(&self.0)
            {
                let report = format!("{feed}STATUS={}", summary(&status));
                // If this one is lost, the next is still in time.
                let _ = manager.tell(&report);
            }
            thread::sleep(interval);
        }
    }

    /// Says that the daemon stops. No report follows.
    pub(super) fn stopping(&self) {
        if let Some(manager) = lock(&self.0).take() {
            let _ = manager.tell("STOPPING=1\nSTATUS=finishing the requests in flight");
        }
    }
}

/// The line that `systemctl status` shows.
fn summary(status: &Status) -> String {
    let count = |state| status.devices.iter().filter(|it| it.state == state).count();
    format!(
        "devices: {} of {} running, {} failed; I/O cores: {}",
        count(State::Running),
        status.devices.len(),
        count(State::Failed),
        status.io_cores.len()
    )
}
