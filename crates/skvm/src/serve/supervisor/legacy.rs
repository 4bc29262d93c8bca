//! What passes through `exec` in an upgrade: a will, and descriptors.
//!
//! They wait in a socket, which is the new program's standard input. The first message has the file
//! of the will, `run_dir`, the old worker's socket, the command that waits, and the old program.
//! Further messages have the listening sockets.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{MemfdFlags, memfd_create};
use skvm_control::channel::{self, MAX_FDS};
use skvm_control::upgrade::Will;
use skvm_host::process;

use crate::failure::Failure;

pub(in crate::serve) struct Legacy {
    pub will: Will,
    /// `run_dir`, with its lock.
    pub folder: File,
    pub worker: UnixStream,
    /// The `skvm upgrade` that waits for the outcome.
    pub client: UnixStream,
    /// The program that made it, whose file may be gone by now.
    pub program: File,
    pub listeners: Vec<UnixListener>,
}

/// A file that holds `will`.
pub(super) fn write_will(will: &Will) -> io::Result<File> {
    let mut file = File::from(memfd_create("skvm-will", MemfdFlags::CLOEXEC)?);
    file.write_all(&serde_json::to_vec(will)?)?;
    file.rewind()?;
    Ok(file)
}

pub(in crate::serve) fn read_will(mut from: impl Read) -> Result<Will, Failure> {
    let mut json = Vec::new();
    from.read_to_end(&mut json).map_err(Failure::usage)?;
    Will::parse(&json).map_err(Failure::usage)
}

impl Legacy {
    /// Takes what the program before this one has left.
    pub fn receive() -> Result<Self, Failure> {
        let absent = |why: &dyn std::fmt::Display| {
            Failure::usage(format_args!("--inherit is for `skvm upgrade` alone: {why}"))
        };
        let inbox = io::stdin().as_fd().try_clone_to_owned();
        let inbox = UnixStream::from(inbox.map_err(|error| absent(&error))?);
        let next = || match channel::receive::<()>(&inbox) {
            Ok(((), fds)) => Ok(fds),
            Err(error) => Err(absent(&error)),
        };
        let mut fds = next()?;
// A later version may leave more.
fds.truncate(5);
let fds: [OwnedFd; 5] = fds
            .try_into()
            .map_err(|_| absent(&"descriptors are missing"))?;
        let [will, folder, worker, client, program] = fds;
        let will = read_will(File::from(will))?;
        let mut listeners = Vec::new();
        while listeners.len() < will.sockets.len() {
            listeners.extend(next()?.into_iter().map(UnixListener::from));
        }
        Ok(Self {
            will,
            folder: folder.into(),
            worker: worker.into(),
            client: client.into(),
            program: program.into(),
            listeners,
        })
    }

    /// Becomes `program`, which inherits all this. Returns only if that cannot be started.
    pub fn pass_to(&self, program: &Path) -> io::Error {
        let inbox = match self.pack() {
            Ok(inbox) => inbox,
            Err(error) => return io::Error::other(error),
        };
        // Until the new program handles it, it would be the end.
        process::ignore_hangups();
        let mut command = Command::new(program);
        command.arg0(std::env::args_os().next().unwrap_or_default());
        command
            .args(["serve", "--inherit", "--config"])
            .arg(&self.will.file);
        command.stdin(OwnedFd::from(inbox)).exec()
    }

    /// Goes back to the program that made it, since the new one has failed.
    pub fn give_back(mut self, why: String) -> Failure {
        if self.will.failure.replace(why.clone()).is_none() {
            tracing::error!("the upgrade has failed, and the old version goes on: {why}");
            let program = format!("/proc/self/fd/{}", self.program.as_raw_fd());
            let error = self.pass_to(program.as_ref());
            tracing::error!("cannot go back to the old version: {error}");
        }
        Failure::failed(why)
    }

    fn pack(&self) -> Result<UnixStream, channel::Error> {
        let (outbox, inbox) = UnixStream::pair()?;
        // Nobody reads yet.
        outbox.set_nonblocking(true)?;
        let will = write_will(&self.will)?;
        let fds = [
            will.as_fd(),
            self.folder.as_fd(),
            self.worker.as_fd(),
            self.client.as_fd(),
            self.program.as_fd(),
        ];
        channel::send(&outbox, &(), &fds)?;
        let listeners: Vec<_> = self.listeners.iter().map(AsFd::as_fd).collect();
        for fds in listeners.chunks(MAX_FDS) {
            channel::send(&outbox, &(), fds)?;
        }
        Ok(inbox)
    }
}
