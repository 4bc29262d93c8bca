//! The one `skvm lab run` that the server has started.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use skvm_rig::tether::tether;

use super::Site;
use crate::store::Store;

/// How often the process is looked at until it has a campaign, and after that.
const EAGER: Duration = Duration::from_millis(20);
const CALM: Duration = Duration::from_millis(250);
/// How much of the end of its complaint is kept.
const MAX_COMPLAINT: u64 = 8 << 10;

/// What is known of it.
#[derive(Clone, Default)]
pub(super) struct Job {
    pub plan: String,
    /// The one that it began or resumed, once it has.
    pub campaign: Option<i64>,
    is_stopping: bool,
    /// How it ended, and what it wrote to standard error.
    end: Option<(Option<ExitStatus>, String)>,
}

impl Job {
    pub fn is_running(&self) -> bool {
        self.end.is_none()
    }

    /// Why it did not finish, if it did not. One that was stopped may have left a setting behind,
    /// so it is heard too. Failed cases, which give the status 1, are in the report.
    pub fn complaint(&self) -> Option<String> {
        let (status, words) = self.end.as_ref()?;
        match (
            status,
            words.lines().position(|it| it.starts_with("error: ")),
        ) {
            (Some(status), _) if matches!(status.code(), Some(0 | 1)) => None,
            // The lines before it are its progress.
            (_, Some(first)) => Some(Vec::from_iter(words.lines().skip(first)).join("\n")),
            (Some(status), None) => Some(format!("{words}\n{status}").trim().to_owned()),
            (None, None) => Some(words.clone()),
        }
    }
}

impl Site {
    fn slot(&self) -> MutexGuard<'_, Option<Job>> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn job(&self) -> Option<Job> {
        self.slot().clone()
    }

    /// Says whether it did: two plans at once would spoil each other's figures.
    pub fn start(self: &Arc<Self>, plan: &str, command: Command) -> io::Result<bool> {
        let mut slot = self.slot();
        if slot.as_ref().is_some_and(Job::is_running) {
            return Ok(false);
        }
        let site = self.clone();
        thread::Builder::new()
            .name("job".to_owned())
            .spawn(move || {
                let end = match site.supervise(command) {
                    Ok((status, words)) => (Some(status), words),
                    Err(error) => (
                        None,
                        format!("cannot run {}: {error}", site.settings.program.display()),
                    ),
                };
                site.slot().get_or_insert_default().end = Some(end);
            })?;
        *slot = Some(Job {
            plan: plan.to_owned(),
            ..Job::default()
        });
        Ok(true)
    }

    /// Asks the plan to stop. It puts its hosts back first.
    pub fn stop(&self) {
        if let Some(job) = self.slot().as_mut().filter(|it| it.is_running()) {
            job.is_stopping = true;
        }
    }

    pub fn stop_and_wait(&self) {
        while self.job().is_some_and(|it| it.is_running()) {
            self.stop();
            thread::sleep(EAGER);
        }
    }

    /// At a second signal the process leaves at once, so its own group keeps the server's Ctrl-C
    /// from it. The tether is for a server that is killed: it may fire for each of our threads.
    fn supervise(&self, mut command: Command) -> io::Result<(ExitStatus, String)> {
        let store = Store::open(&self.settings.database).map_err(io::Error::other)?;
        let errors = tempfile::tempfile()?;
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(errors.try_clone()?);
        let child = tether(command.process_group(0), Signal::TERM).spawn()?;
        Ok((self.watch(child, &store)?, tail(&errors)?))
    }

    fn watch(&self, mut child: Child, store: &Store) -> io::Result<ExitStatus> {
        let (mut campaign, mut is_told) = (None, false);
        loop {
            campaign = campaign.or_else(|| store.held_by(child.id()));
            if let Some(job) = self.slot().as_mut() {
                job.campaign = campaign;
                if job.is_stopping && !is_told {
                    is_told = kill_process(Pid::from_child(&child), Signal::TERM).is_ok();
                }
            }
            match child.try_wait()? {
                Some(status) => return Ok(status),
                None => thread::sleep(campaign.map_or(EAGER, |_| CALM)),
            }
        }
    }
}

fn tail(file: &File) -> io::Result<String> {
    let len = file.metadata()?.len();
    let start = len.saturating_sub(MAX_COMPLAINT);
    let mut bytes = vec![0; usize::try_from(len - start).map_err(io::Error::other)?];
    file.read_exact_at(&mut bytes, start)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}
