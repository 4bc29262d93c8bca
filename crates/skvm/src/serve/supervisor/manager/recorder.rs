//! Passes samples to the scribe, on a thread of its own, so that a slow disk never delays a decision.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{ChildStdin, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::Duration;
use std::{io, thread};

use skvm_control::sample::Sample;
use skvm_host::cpu::Cpu;
use skvm_host::task::Process;
use skvm_iocm::recording::Writer;
use skvm_iocm::{Decision, Settings};

use crate::failure::Failure;

/// How many samples may wait for the disk: ten seconds' worth.
const BACKLOG: usize = 1000;
/// How long the daemon's exit waits for the disk.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often the file is brought up to date.
const FLUSH: Duration = Duration::from_secs(1);

enum Record {
    Sample(Sample, Option<Box<Decision>>),
    /// Positions, each with the name of the device that has it from now on.
    Names(BTreeMap<u32, String>),
}

/// Opens a new file for a recording.
pub(in crate::serve) fn create(path: &Path) -> Result<File, Failure> {
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    file.map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::AlreadyExists => "remove it, or name another",
            _ => "name a new file in a folder that you may write to",
        };
        Failure::usage(format_args!(
            "cannot record to {}: {error}; {cure}",
            path.display()
        ))
    })
}

pub(super) struct Recorder {
    /// `None` once the recording has ended. One with a gap could not be replayed.
    records: Option<SyncSender<Record>>,
    scribe: Process,
    /// Hangs up when the scribe has ended.
    done: Receiver<()>,
}

impl Recorder {
    pub(super) fn start(file: File, settings: &Settings, names: &[String]) -> io::Result<Self> {
        let mut command = crate::serve::own_command("scribe");
        let mut child = command.stdin(Stdio::piped()).stdout(file).spawn()?;
        let scribe = Process::open(child.id())?;
        let pipe = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let (records, backlog) = mpsc::sync_channel(BACKLOG);
        let (working, done) = mpsc::channel();
        let (settings, names) = (*settings, names.to_vec());
        let thread = thread::Builder::new().name("recorder".into());
        thread.spawn(move || {
            // Only a scribe that has ended makes this fail, and unless it was killed it has said why.
            let _ = Writer::new(pipe, &settings, &names).and_then(|writer| write(writer, backlog));
            if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
                tracing::warn!("the recording ends here: its process has ended ({status})");
            }
            drop(working);
        })?;
        Ok(Self {
            records: Some(records),
            scribe,
            done,
        })
    }

    /// Keeps the scribe on `cpus`.
    pub(super) fn confine(&self, cpus: &[Cpu]) {
        let _ = self.scribe.set_affinity(self.scribe.pid(), cpus.into());
    }

    pub(super) fn record(&mut self, sample: &Sample, decision: Option<&Decision>) {
        self.send(Record::Sample(
            sample.clone(),
            decision.cloned().map(Box::new),
        ));
    }

    /// Notes the devices that are `new` at their positions.
    pub(super) fn rename(&mut self, old: &[String], new: &[String]) {
        let is_new =
            |&(at, name): &(u32, &String)| !name.is_empty() && old.get(at as usize) != Some(name);
        let names = (0..).zip(new).filter(is_new);
        let names: BTreeMap<_, _> = names.map(|(at, name)| (at, name.clone())).collect();
        if !names.is_empty() {
            self.send(Record::Names(names));
        }
    }

    fn send(&mut self, record: Record) {
        if let Some(records) = &self.records
            && let Err(error) = records.try_send(record)
        {
            if matches!(error, TrySendError::Full(_)) {
                tracing::warn!("the recording ends here: its disk is too slow; record to another");
            }
            self.records = None;
        }
    }

    /// Takes no more samples.
    pub(super) fn close(&mut self) {
        self.records = None;
    }

    /// Returns when all is written, or the disk has taken too long.
    pub(super) fn finish(mut self) {
        self.close();
        if self.done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!("the recording's disk does not answer; its last samples may be missing");
        }
    }
}

fn write(mut writer: Writer<ChildStdin>, backlog: Receiver<Record>) -> io::Result<()> {
    let mut unflushed = Duration::ZERO;
    for record in backlog {
        let (sample, decision) = match record {
            Record::Sample(sample, decision) => (sample, decision),
            Record::Names(names) => {
                writer.rename(names)?;
                continue;
            }
        };
        writer.record(&sample, decision.as_deref())?;
        unflushed += sample.elapsed;
        if unflushed >= FLUSH {
            unflushed = Duration::ZERO;
            writer.flush()?;
        }
    }
    writer.flush()
}
