//! The thread that reads and changes one qcow2 image's metadata.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::chain::Chain;
use super::link::{Job, Link, extent};
use super::map::{Map, Place};
use crate::command::Kind;
use crate::disk::Backing;
use crate::options::is_full;
use crate::request::Request;

/// The most requests that share one commit.
const BATCH: usize = 256;
/// A guest can make a damaged image fail as often as it likes.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// It runs for as long as the image is locked. Dropping it forgets all metadata.
pub(crate) struct Service {
    map: Arc<Map>,
    /// `None` ends the thread.
    jobs: Sender<Option<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Service {
    /// Reads the image's metadata afresh, and with it the disk's size.
    pub(crate) fn start(backing: Arc<Backing>) -> io::Result<Self> {
        let sizes = backing.image.headers.iter().map(|it| it.cluster_bits);
        let map = Arc::new(Map::new(sizes.min().ok_or(io::ErrorKind::InvalidInput)?));
        let chain = Chain::open(&backing, &map)?;
        backing.image.set_len(chain.size());
        let thread = thread::Builder::new().name(format!("qcow-{}", backing.options.name));
        let (jobs, inbox) = channel();
        let server = Server {
            backing,
            map: map.clone(),
            chain: Some(chain),
            logged: None,
        };
        let thread = Some(thread.spawn(move || server.run(&inbox))?);
        Ok(Self { map, jobs, thread })
    }

    /// For a lane that waits on `bell`.
    pub(crate) fn link(&self, bell: Arc<OwnedFd>) -> Link {
        Link::new(self.map.clone(), self.jobs.clone(), bell)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.jobs.send(None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Server {
    backing: Arc<Backing>,
    map: Arc<Map>,
    /// `None` after a failed change, until the file has been read again.
    chain: Option<Chain>,
    logged: Option<Instant>,
}

impl Server {
    fn run(mut self, inbox: &Receiver<Option<Job>>) {
        while let Ok(first) = inbox.recv() {
            let (mut writes, mut clears, mut flushes) = (Vec::new(), Vec::new(), Vec::new());
            // Look-ups come before all changes, so that none can see what is not yet in the file.
            for job in [first].into_iter().chain(inbox.try_iter()).take(BATCH) {
                let Some(mut job) = job else { return };
                match job.request.command.kind {
                    Kind::Read | Kind::Write => match self.look_up(&mut job.request) {
                        Ok(false) => writes.push(job),
                        outcome => self.answer(job, outcome.map(drop)),
                    },
                    Kind::Discard | Kind::Zero { .. } => clears.push(job),
                    Kind::Flush | Kind::Identify => flushes.push(job),
                }
            }
            self.change(writes);
            self.change(clears);
            for job in flushes {
                let outcome = self.backing.gate.sync(&self.backing.image.top().file);
                self.answer(job, outcome);
            }
        }
    }

    fn chain(&mut self) -> io::Result<&mut Chain> {
        let chain = match self.chain.take() {
            Some(chain) => chain,
            None => Chain::open(&self.backing, &self.map)?,
        };
        Ok(self.chain.insert(chain))
    }

    /// Aims `request`, or carries it out. False if it is a write that needs new clusters.
    fn look_up(&mut self, request: &mut Request) -> io::Result<bool> {
        let kind = request.command.kind;
        while !request.range().is_empty() {
            let chain = self.chain()?;
            chain.survey(request.range().start);
            let (place, len) = chain.locate(request.range())?;
            if let Some(extent) = extent((place, len), kind) {
                request.aim(extent, self.map.pin());
                break;
            }
            match place {
                _ if kind == Kind::Write => return Ok(false),
                Place::Zero => request.fill_zeroes(len),
                _ => chain.read(request.range().start, len, |bytes| request.fill(bytes))?,
            }
        }
        Ok(true)
    }

    /// Carries out `jobs`, and answers them once their metadata is in the file.
    fn change(&mut self, jobs: Vec<Job>) {
        if jobs.is_empty() {
            return;
        }
        let outcome = self.attempt(&jobs);
        // With no space left, trying each write alone would only read the metadata again and again.
        let are_writes = jobs[0].request.command.kind == Kind::Write;
        let is_final = jobs.len() == 1 || are_writes && outcome.as_ref().is_err_and(is_full);
        for job in jobs {
            match &outcome {
                Ok(()) => job.answer(Ok(())),
                // It is only a hint, and must not pause a disk.
                Err(error)
                    if is_final && is_full(error) && job.request.command.kind == Kind::Discard =>
                {
                    job.answer(Ok(()))
                }
                Err(error) if is_final => {
                    self.answer(job, Err(io::Error::new(error.kind(), error.to_string())));
                }
                Err(_) => self.change(vec![job]),
            }
        }
    }

    fn attempt(&mut self, jobs: &[Job]) -> io::Result<()> {
        // What was written before a failed flush may be missing, so nothing may build on it.
        self.backing.gate.check()?;
        let chain = self.chain()?;
        let changed = jobs
            .iter()
            .try_for_each(|Job { request, .. }| match request.command.kind {
                Kind::Write => {
                    let mut data = request.source();
                    chain.write(request.range(), |into| _ = data.read(into))
                }
                Kind::Zero { unmap } => chain.zero(request.range(), unmap),
                _ => chain.discard(request.range()),
            });
        let outcome = changed.and_then(|()| chain.commit());
        // The file is sound at every moment, but what is in memory has run ahead of it.
        outcome.inspect_err(|_| self.chain = None)
    }

    fn answer(&mut self, job: Job, outcome: io::Result<()>) {
        if let Err(error) = &outcome
            && self.logged.is_none_or(|at| at.elapsed() >= LOG_INTERVAL)
        {
            self.logged = Some(Instant::now());
            tracing::warn!("{}: a request failed: {error}", self.backing.options.name);
        }
        job.answer(outcome);
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use skvm_iocore::new_bell;

    use super::*;
    use crate::image::Image;
    use crate::options::{DiskOptions, Format};

    #[test]
    fn a_discarded_cluster_is_not_freed_while_a_transfer_may_go_to_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut create = Command::new("qemu-img");
        create.args([
            "create",
            "-q",
            "-f",
            "qcow2",
            "-o",
            "preallocation=metadata",
        ]);
        assert!(
            create
                .arg(file.path())
                .arg("1M")
                .status()
                .unwrap()
                .success()
        );
        let options = DiskOptions {
            format: Some(Format::Qcow2),
            ..DiskOptions::default()
        };
        let mut files = Image::open(file.path(), &options).unwrap().into_iter();
        let backing = Arc::new(Backing {
            image: Image::adopt(&mut files, &options).unwrap(),
            options,
            counters: Arc::default(),
            gate: Default::default(),
        });
        let service = Service::start(backing.clone()).unwrap();
        let mut link = service.link(Arc::new(new_bell().unwrap()));
        let ask = |link: &mut Link, kind| {
            let (mut request, offset, len) = (Request::default(), 0, 65536);
            request.begin(
                crate::command::Command { kind, offset, len },
                &backing.image,
            );
            link.ask(0, request);
        };
        let answer = |link: &mut Link, milliseconds| {
            (0..milliseconds).find_map(|_| {
                thread::sleep(Duration::from_millis(1));
                link.answer()
            })
        };
        ask(&mut link, Kind::Write);
        let mut write = answer(&mut link, 20_000).unwrap().request;
        assert!(write.is_aimed());
        ask(&mut link, Kind::Discard);
        let early = answer(&mut link, 200);
        link.unpin(&mut write);
        assert!(early.is_none());
        answer(&mut link, 20_000).unwrap().outcome.unwrap();
    }
}
