//! Replaces the running program, while the guests stay connected.
//!
//! The supervisor asks the new program whether it can take over, and then becomes it. The old
//! worker serves on meanwhile. The new supervisor starts a worker of its own, and passes each
//! connection from the one to the other. If it cannot start, it becomes the old program again, which
//! does the same.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, waitpid};
use skvm_control::channel;
use skvm_control::enclosure::Label;
use skvm_control::message::Reply;
use skvm_control::order::Order;
use skvm_control::upgrade::{CONSENT, Parcel, VERSION, Will};
use skvm_iocore::{lock, ring_bell};

use super::backing::Backing;
use super::legacy::{Legacy, write_will};
use super::worker_link::{Link, dismiss};
use super::{Supervisor, reload, spawn, xdp};
use crate::text::printable;

/// How long the new program has to say whether it can take over.
const PATIENCE: Duration = Duration::from_secs(10);
/// How much of its answer is read.
const MAX_ANSWER_LEN: u64 = 4096;

/// An upgrade that only the `exec` is missing from.
pub(super) struct Succession {
    pub program: PathBuf,
    pub legacy: Legacy,
}

impl Supervisor {
    /// Readies an upgrade, and has the main loop end for it. Returns only if that is not possible.
    pub(super) fn upgrade(&self, program: PathBuf, client: &UnixStream) -> Reply {
        if self.is_upgrading.swap(true, Relaxed) {
            return Reply::Failed(
                "another upgrade has not ended; if it takes long, it waits for a disk".into(),
            );
        }
        let refusal = self.try_upgrade(program, client);
        self.is_upgrading.store(false, Relaxed);
        refusal
    }

    fn try_upgrade(&self, program: PathBuf, client: &UnixStream) -> Reply {
        let _changing = lock(&self.changing);
        let running = self.running();
        let mut will = Will {
            version: VERSION,
            sources: running.sources.clone(),
            file: running.file.clone(),
            cpus: self.home.clone(),
            worker: self.link.worker(),
            sockets: vec![running.config.control_socket()],
            failure: None,
        };
        if let Err(why) = consult(&program, &will) {
            let program = program.display();
            return Reply::Refused(format!(
                "{program} cannot take over, so nothing has changed: {why}"
            ));
        }
        let _gates = match reload::shut(running.devices()) {
            Ok(gates) => gates,
            Err(error) => return Reply::Failed(error.to_string()),
        };
        let mut listeners = vec![&self.control];
        for entrance in running.devices().map(|device| &device.entrance) {
            if let Some(listener) = &entrance.listener {
                will.sockets.push(entrance.socket.clone());
                listeners.push(listener);
            }
        }
        let gather = || {
            io::Result::Ok(Legacy {
                will,
                folder: self.run_dir.folder()?,
                worker: self.link.socket().try_clone()?,
                client: client.try_clone()?,
                program: File::open(crate::serve::OWN_PROGRAM)?,
                listeners: (listeners.into_iter().map(UnixListener::try_clone))
                    .collect::<Result<_, _>>()?,
            })
        };
        match gather() {
            Ok(legacy) => *lock(&self.succession) = Some(Succession { program, legacy }),
            Err(error) => return Reply::Failed(format!("cannot begin the upgrade: {error}")),
        }
        ring_bell(&self.succession_bell);
        // The locks are held until the `exec`.
        loop {
            thread::park();
        }
    }

    /// Has our worker take the guests over from that of `legacy`, and then sees that one off.
    pub(super) fn inherit(self: &Arc<Self>, legacy: Legacy) -> io::Result<()> {
        let old = Link::new(legacy.worker, legacy.will.worker);
        self.is_upgrading.store(true, Relaxed);
        // It needs new sockets to take a guest's buffers back from a card.
        xdp::open_desk(&old)?;
        let (parcels, theirs) = UnixStream::pair()?;
        old.order(&Order::HandOver, &[theirs.as_fd()]);
        drop(theirs);
        let (lost, stranded) = mpsc::channel();
        let is_ready = self.relay(&parcels, &lost).is_ok();
        drop(lost);
        for switch in self.link.ask_for_names(&Order::Open).unwrap_or_default() {
            self.lookout.pause().forget(&switch);
        }
        let (this, client, failure) = (self.clone(), legacy.client, legacy.will.failure);
        // A slow disk may take long to let go.
        spawn(move || {
            let reply = match (channel::receive(&parcels), failure) {
                (_, Some(why)) => Reply::Failed(format!("{why}; the old version goes on")),
                (Ok((Parcel::Done(mut left), _)), None) if is_ready => {
                    left.extend(stranded.try_iter());
                    left.sort();
                    left.dedup();
                    tracing::info!("upgraded to skvm {}", env!("CARGO_PKG_VERSION"));
                    Reply::Devices(left)
                }
                _ => Reply::Failed(
                    "the new version runs, but the old worker broke off, so front ends connect again".into(),
                ),
            };
            let worker = Pid::from_raw(old.worker().cast_signed());
            dismiss(old.socket(), old.worker());
            let _ = worker.map(|pid| waitpid(Some(pid), WaitOptions::empty()));
            this.is_upgrading.store(false, Relaxed);
            let _ = channel::send(&client, &reply, &[]);
        })
    }

    /// Passes each parcel on, and then tells the old worker to stop its rings. The names of devices
    /// that our worker does not take go to `lost`.
    fn relay(
        self: &Arc<Self>,
        parcels: &UnixStream,
        lost: &mpsc::Sender<String>,
    ) -> Result<(), channel::Error> {
        let running = self.running();
        loop {
            let (parcel, fds) = match channel::receive(parcels) {
                // A later version may have more to pass on.
                Err(channel::Error::Malformed(_)) => continue,
                received => received?,
            };
            match &parcel {
                Parcel::Device { name, labels, .. } => {
                    let socket = labels.iter().position(|&it| it == Label::Socket);
                    let Some(device) = running.find(name).cloned() else {
                        continue;
                    };
                    let has_image =
                        matches!(device.backing, Some(Backing::Image(_))) && !fds.is_empty();
                    let (this, lost) = (self.clone(), lost.clone());
                    let adopt = move || {
                        let _gate = lock(&device.entrance.gate);
                        if !this.pass_on(parcel, &fds) {
                            let _ = lost.send(device.name.clone());
                        } else if let Some(socket) = socket.and_then(|at| fds.into_iter().nth(at)) {
                            this.placement
                                .attach(device.entrance.position, &socket.into());
                        }
                    };
                    // The worker reads an image's header, and its storage may not answer.
                    match has_image {
                        true => spawn(adopt)?,
                        false => adopt(),
                    }
                }
                Parcel::Uplink(switch) => {
                    if self.pass_on(parcel.clone(), &fds) {
                        self.lookout.pause().assume_open(&running.config, switch);
                    }
                }
                Parcel::Ready | Parcel::Done(_) => return channel::send(parcels, &parcel, &[]),
            }
        }
    }

    fn pass_on(&self, parcel: Parcel, fds: &[OwnedFd]) -> bool {
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        self.link.order(&Order::Adopt(parcel), &fds) == Reply::Done
    }
}

/// Asks `program` whether it understands `will`, and the config in it.
fn consult(program: &Path, will: &Will) -> Result<(), String> {
    let start = || {
        let (answer, mouth) = io::pipe()?;
        let mut command = Command::new(program);
        command.arg("heir").stdin(write_will(will)?);
        let child = command
            .stdout(mouth.try_clone()?)
            .stderr(Stdio::from(mouth))
            .spawn()?;
        io::Result::Ok((child, answer))
    };
    let (mut child, answer) = start().map_err(|error| error.to_string())?;
    let (said, heard) = mpsc::channel();
    let _ = spawn(move || {
        let mut bytes = Vec::new();
        let _ = answer.take(MAX_ANSWER_LEN).read_to_end(&mut bytes);
        let _ = said.send(String::from_utf8_lossy(&bytes).into_owned());
    });
    let answer = heard.recv_timeout(PATIENCE);
    let _ = child.kill();
    let _ = child.wait();
    match answer.as_deref().map(str::trim) {
        Ok(CONSENT) => Ok(()),
        Ok("") => Err("it is not skvm".into()),
        Ok(why) => Err(printable(why.trim_start_matches("error: "))),
        Err(_) => Err("it did not answer".into()),
    }
}
