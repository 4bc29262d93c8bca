//! Notices a daemon's start or end. Either gives VMs their former CPUs back, and so undoes a separation.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A daemon moves VMs a little after its socket comes or goes.
const AFTERMATH: Duration = Duration::from_secs(1);

pub(super) struct Handover {
    control: PathBuf,
    socket: Option<(u64, i64, i64)>,
    since: Option<Instant>,
}

/// A new socket may get the number of the last one's inode.
fn identity(socket: &Path) -> Option<(u64, i64, i64)> {
    let facts = socket.symlink_metadata().ok()?;
    Some((facts.ino(), facts.ctime(), facts.ctime_nsec()))
}

impl Handover {
    pub(super) fn new(control: &Path) -> Self {
        Self {
            control: control.to_owned(),
            socket: identity(control),
            since: None,
        }
    }

    pub(super) fn is_under_way(&mut self) -> bool {
        let socket = identity(&self.control);
        if std::mem::replace(&mut self.socket, socket) != socket {
            self.since = Some(Instant::now());
        }
        self.since.is_some_and(|it| it.elapsed() < AFTERMATH)
    }
}
