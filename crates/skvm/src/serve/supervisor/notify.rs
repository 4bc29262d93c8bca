//! Tells the service manager that we are ready, alive, or stopping, as sd_notify(3) describes.

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{self, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io, thread};

use skvm_control::message::{Reply, Request};
use skvm_control::order::Order;
use skvm_control::status::{State, Status};
use skvm_iocore::lock;

use super::Supervisor;

/// These stay in our environment, for the program that takes our place at an upgrade.
const SOCKET: &str = "NOTIFY_SOCKET";
const WATCHDOG_PERIOD: &str = "WATCHDOG_USEC";
const WATCHDOG_PID: &str = "WATCHDOG_PID";

/// The longest pause between two reports.
const INTERVAL: Duration = Duration::from_secs(5);
/// How long a busy service manager may keep a message waiting.
const PATIENCE: Duration = Duration::from_secs(2);

/// Keeps a child from speaking for the service.
pub fn withhold(child: &mut Command) {
    for name in [SOCKET, WATCHDOG_PERIOD, WATCHDOG_PID] {
        child.env_remove(name);
    }
}

/// The way to the service manager, if there is one and we have not yet said that we stop.
#[derive(Clone, Default)]
pub(super) struct Notifier(Arc<Mutex<Option<(UnixDatagram, SocketAddr)>>>);

impl Notifier {
    /// Says that the daemon is ready, and from then on reports whenever its worker answers.
    pub(super) fn start(supervisor: &Arc<Supervisor>) -> io::Result<Self> {
        let Some(name) = env::var_os(SOCKET).filter(|name| !name.is_empty()) else {
            return Ok(Self::default());
        };
        let notifier = match Self::ready(&name) {
            Ok(notifier) => notifier,
            Err(error) => {
                let name = name.display();
                tracing::warn!("cannot tell the service manager at {name} that we run: {error}");
                return Ok(Self::default());
            }
        };
        let (reporter, supervisor) = (notifier.clone(), supervisor.clone());
        thread::Builder::new()
            .name("watchdog".into())
            .spawn(move || reporter.report_on(&supervisor))?;
        Ok(notifier)
    }

    fn ready(name: &OsStr) -> io::Result<Self> {
        let address = match name.as_bytes() {
            [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
            _ => SocketAddr::from_pathname(name)?,
        };
        // Not connected, since systemd makes its socket anew when it is upgraded itself.
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.send_to_addr(b"READY=1", &address)?;
        Ok(Self(Arc::new(Mutex::new(Some((socket, address))))))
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
                && let Some((socket, address)) = &*lock(&self.0)
            {
                let report = format!("{feed}STATUS={}", summary(&status));
                // If this one is lost, the next is still in time.
                let _ = socket.send_to_addr(report.as_bytes(), address);
            }
            thread::sleep(interval);
        }
    }

    /// Says that the daemon stops. No report follows.
    pub(super) fn stopping(&self) {
        if let Some((socket, address)) = lock(&self.0).take() {
            let message = b"STOPPING=1\nSTATUS=finishing the requests in flight";
            let _ = socket.send_to_addr(message, &address);
        }
    }
}

/// How long the service manager waits for a sign of life, if it expects them of this process.
fn watchdog_period() -> Option<Duration> {
    let is_ours = env::var(WATCHDOG_PID).map_or(true, |pid| pid.parse() == Ok(process::id()));
    let micros = env::var(WATCHDOG_PERIOD).ok()?.parse().ok()?;
    (is_ours && micros > 0).then(|| Duration::from_micros(micros))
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
