//! A host that is open: what the runner can ask of it, whatever its kind.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use skvm_host::cpu;
use skvm_host::facts::Facts;

use super::agent::{Agent, Reply, Silence};
use super::job::quote;
use super::network::Port;
use super::open::Carrier;
use super::{Job, Machine, Seat, facts, usage};
use crate::store::Hardware;

/// How long a download may take.
const FETCH: Duration = Duration::from_secs(900);

/// Numbers the changes of all hosts.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// How long a change lasts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Until the host is closed.
    Host,
    /// Until this run ends.
    Run,
}

/// A host whose shell is running. The first three fields must be dropped in this order.
pub struct Host<'a> {
    pub(super) agent: Agent,
    pub(super) carrier: Carrier,
    pub(super) port: Option<Port>,
    pub machine: Machine,
    pub seat: Seat,
    pub hardware: Hardware,
    /// What an earlier lab left here and could not be undone, if anything.
    pub inherited: String,
    interrupted: &'a AtomicBool,
    files: BTreeMap<String, String>,
    /// Those that are still to be undone.
    changes: RefCell<Vec<(Stage, String)>>,
}

impl<'a> Host<'a> {
    pub(super) fn new(
        agent: Agent,
        carrier: Carrier,
        machine: &Machine,
        seat: Seat,
        interrupted: &'a AtomicBool,
    ) -> Self {
        Self {
            port: None,
            machine: machine.clone(),
            hardware: Hardware::Real,
            inherited: String::new(),
            files: BTreeMap::new(),
            changes: RefCell::default(),
            agent,
            carrier,
            seat,
            interrupted,
        }
    }

    pub(super) fn must(&self, reply: Result<Reply, Silence>) -> Result<Reply, String> {
        match reply {
            Ok(reply) if reply.status == 0 => Ok(reply),
            Ok(reply) | Err(Silence::Late(reply)) => Err(reply.last_words()),
            Err(_) => Err(self.complaint()),
        }
    }

    /// Why its shell has ended.
    pub fn complaint(&self) -> String {
        self.carrier.complaint()
    }

    /// Runs a job to its end.
    pub fn run(&self, job: &Job, patience: Duration) -> Result<Reply, Silence> {
        self.agent
            .run(&job.code(&self.seat.dir), patience, self.interrupted)
    }

    /// Starts a job that runs until [`settle`].
    pub fn serve(&self, number: usize, job: &Job) -> Result<(), Silence> {
        self.agent.send(&format!(
            "serve {number} {}",
            quote(&job.code(&self.seat.dir))
        ))
    }

    /// What a service left, if it has ended.
    pub fn remains_of(&self, number: usize) -> Result<Option<Reply>, Silence> {
        let reply = self.agent.ask("is_serving", &[&number.to_string()])?;
        let status = reply.text().trim().parse().unwrap_or(0);
        Ok((reply.status != 0).then_some(Reply {
            status,
            output: Vec::new(),
            ..reply
        }))
    }

    /// Notes on the host how to undo the change that comes next.
    pub fn note_undo(&self, stage: Stage, label: &str, undo: &Job) -> Result<Reply, Silence> {
        let name = format!("{:012}", CHANGES.fetch_add(1, Ordering::Relaxed));
        self.changes.borrow_mut().push((stage, name.clone()));
        let code = format!(
            "# {}\n{}",
            label.replace('\n', " "),
            undo.code(&self.seat.dir)
        );
        self.agent.ask("note_undo", &[&name, &code])
    }

    /// Writes a file into its folder, unless the last call did. There is a reply only if that fails.
    pub fn put(&mut self, name: String, text: String) -> Result<Option<Reply>, Silence> {
        if self.files.get(&name) != Some(&text) {
            match self.agent.ask("put", &[&name, &text])? {
                reply if reply.status != 0 => return Ok(Some(reply)),
                _ => drop(self.files.insert(name, text)),
            }
        }
        Ok(None)
    }

    /// Whether it has a program.
    pub fn has(&self, program: &str) -> Result<bool, Silence> {
        Ok(self.agent.ask("has", &[program])?.status == 0)
    }

    /// Unpacks a program's package into the user's cache.
    pub fn fetch(&self, program: &str, package: &str) -> Result<Reply, Silence> {
        let mut job = Job::script(include_str!("tools.sh"));
        job.words.extend([program, package].map(str::to_owned));
        job.words.push(self.agent.ask("tools_folder", &[])?.text());
        self.run(&job, FETCH)
    }

    /// The CPUs that it has now.
    pub fn cpus(&self) -> Result<Vec<cpu::Cpu>, Silence> {
        let lists = self.agent.ask("allowed_cpus", &[])?.text();
        let (online, allowed) = lists.split_once('\n').unwrap_or_default();
        let mut cpus = cpu::parse_list(allowed.trim()).map_err(|_| Silence::Lost)?;
        if let Ok(online) = cpu::parse_list(online) {
            cpus.retain(|cpu| online.contains(cpu));
        }
        Ok(cpus)
    }

    /// What the audit would know of it.
    pub fn facts(&self) -> Result<Facts, Silence> {
        if self.machine.kind.is_here() {
            return Ok(facts::of_root(Path::new("/")));
        }
        let listing = self.run(&Job::script(facts::SCRIPT), FETCH)?.text();
        Ok(facts::of_listing(&listing).unwrap_or_default())
    }

    /// The processes of this machine that make up a guest: its QEMU, and the skvm that serves it.
    pub fn makers(&self) -> Vec<u32> {
        match &self.carrier {
            Carrier::Process(_) => Vec::new(),
            Carrier::Guest(guest, devices) => [vec![guest.pid()], devices.processes()].concat(),
        }
    }

    /// The CPU time of the whole machine, or of its services where the machine is shared.
    pub fn cpu_time(&self) -> Result<Duration, Silence> {
        if self.machine.kind.is_here() {
            let sessions = self.agent.ask("sessions", &[])?.text();
            return Ok(usage::of_sessions(
                &sessions
                    .lines()
                    .filter_map(|it| it.parse().ok())
                    .collect::<Vec<_>>(),
            ));
        }
        usage::of_machine(&self.agent.ask("cpu_times", &[])?.text()).ok_or(Silence::Lost)
    }
}

/// Stops these hosts' jobs, and undoes the run's changes, or all. The last change goes first whichever
/// host made it, since hosts may share a kernel. Gives what each could not undo, or that it is lost.
pub fn settle(hosts: &[&Host], stage: Stage) -> Vec<Result<Vec<String>, Silence>> {
    let stop = |host: &&Host| host.agent.ask("stop", &["*"]).map(|_| Vec::new());
    let (mut results, mut changes): (Vec<_>, Vec<_>) =
        (hosts.iter().map(stop).collect(), Vec::new());
    for (index, host) in hosts.iter().enumerate() {
        let mut own = host.changes.borrow_mut();
        changes.extend(
            own.extract_if(.., |it| it.0 >= stage)
                .map(|it| (it.1, index)),
        );
    }
    changes.sort_unstable();
    for (name, index) in changes.into_iter().rev() {
        if let Ok(failures) = &mut results[index] {
            match hosts[index].agent.ask("undo_own", &[&name]) {
                Ok(reply) => {
                    failures.extend((reply.status != 0).then(|| reply.errors.trim().to_owned()))
                }
                Err(silence) => results[index] = Err(silence),
            }
        }
    }
    let sweep = |(host, result): (&&Host, Result<_, _>)| {
        result.and_then(|it| host.agent.ask("sweep", &[]).map(|_| it))
    };
    hosts.iter().zip(results).map(sweep).collect()
}
