//! The way to systemd, as sd_notify(3) describes it.

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{self, Command};
use std::time::Duration;
use std::{env, io};

/// These stay in our environment, for the program that takes our place at an upgrade.
const SOCKET: &str = "NOTIFY_SOCKET";
const WATCHDOG_PERIOD: &str = "WATCHDOG_USEC";
const WATCHDOG_PID: &str = "WATCHDOG_PID";

/// How long a busy service manager may keep a message waiting.
const PATIENCE: Duration = Duration::from_secs(2);

/// Not connected, since systemd makes its socket anew when it is upgraded itself.
pub struct ServiceManager(UnixDatagram, SocketAddr);

impl ServiceManager {
    /// Says that we are ready, if there is one.
    pub fn ready() -> Option<Self> {
        let name = env::var_os(SOCKET).filter(|name| !name.is_empty())?;
        let told = Self::at(&name).and_then(|it| it.tell("READY=1").map(|()| it));
        let name = name.display();
        told.inspect_err(|error| {
            tracing::warn!("cannot tell the service manager at {name} that we run: {error}");
        })
        .ok()
    }

    fn at(name: &OsStr) -> io::Result<Self> {
        let address = match name.as_bytes() {
            [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
            _ => SocketAddr::from_pathname(name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(socket, address))
    }

    /// Sends lines of `KEY=VALUE`.
    pub fn tell(&self, lines: &str) -> io::Result<()> {
        self.0.send_to_addr(lines.as_bytes(), &self.1).map(drop)
    }
}

/// Keeps a child from speaking for the service.
pub fn withhold(child: &mut Command) {
    for name in [SOCKET, WATCHDOG_PERIOD, WATCHDOG_PID] {
        child.env_remove(name);
    }
}

/// How long the service manager waits for a sign of life, if it expects them of this process.
pub fn watchdog_period() -> Option<Duration> {
    let is_ours = env::var(WATCHDOG_PID).map_or(true, |pid| pid.parse() == Ok(process::id()));
    let micros = env::var(WATCHDOG_PERIOD).ok()?.parse().ok()?;
    (is_ours && micros > 0).then(|| Duration::from_micros(micros))
}
