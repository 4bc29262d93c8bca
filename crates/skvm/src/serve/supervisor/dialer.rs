//! Connects to the front ends that listen, and again whenever one has gone.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use skvm_control::order::Order;

use super::running::Device;
use super::{Supervisor, sockets, spawn};

const INTERVAL: Duration = Duration::from_millis(200);
/// The pause after a front end was reached in vain, as for a locked image. QEMU logs each attempt.
const BACK_OFF: Duration = Duration::from_secs(1);

impl Supervisor {
    pub(super) fn start_dialer(self: &Arc<Self>) -> io::Result<()> {
        let this = self.clone();
        let dialer = thread::Builder::new().name("dialer".into()).spawn(move || {
            loop {
                this.dial_all();
                thread::sleep(INTERVAL);
            }
        });
        dialer.map(drop)
    }

    fn dial_all(self: &Arc<Self>) {
        // Before the worker is asked: it does not yet list one that is being admitted.
        let is_due = |device: &&Arc<Device>| {
            device.entrance.listener.is_none() && !device.entrance.is_dialled.load(Acquire)
        };
        let due: Vec<_> = self.running().devices().filter(is_due).cloned().collect();
        if due.is_empty() {
            return;
        }
        let Ok(occupied) = self.link.occupied() else {
            return;
        };
        for device in due.iter().filter(|it| !occupied.contains(&it.name)) {
            match dial(&device.entrance.socket) {
                Ok(socket) => self.welcome(device, socket),
                // Its VM is not running, or has another back end waiting.
                Err(Errno::NOENT | Errno::CONNREFUSED | Errno::AGAIN) => {}
                Err(errno) => {
                    let socket = device.entrance.socket.display();
                    let why = format!(
                        "cannot connect to {socket}: {errno}; correct `connect`, or let the daemon's user write to it"
                    );
                    let device = device.name.clone();
                    self.link.order(&Order::Fail { device, why }, &[]);
                }
            }
        }
    }

    fn welcome(self: &Arc<Self>, device: &Device, socket: UnixStream) {
        let (this, entrance) = (self.clone(), device.entrance.clone());
        entrance.is_dialled.store(true, Release);
        let admission = spawn(move || {
            if this.admit(&entrance, || Some(socket)).is_none() {
                thread::sleep(BACK_OFF);
            }
            entrance.is_dialled.store(false, Release);
        });
        if admission.is_err() {
            device.entrance.is_dialled.store(false, Release);
        }
    }
}

fn dial(path: &Path) -> Result<UnixStream, Errno> {
    let socket = sockets::connect(path)?;
    rustix::io::ioctl_fionbio(&socket, false)?;
    Ok(socket.into())
}
