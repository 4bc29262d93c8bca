//! Boots a remote machine once with other settings, and in the end with its own again.
//!
//! All state is on that machine: its command line says which entry it runs. So a lab that was
//! killed at any point finds out where it stood.

mod entry;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use self::entry::Boot;
use self::entry::Entry;
use self::survey::{OWN_MACHINE, Survey};
use crate::hosts::{Host, Job, Kind, Machine, Reply, Silence, Site, Surroundings};

/// How long a machine has to come back, unless its `skvm_boot_seconds` says otherwise. A boot that
/// fails takes two.
const BOOT: Duration = Duration::from_secs(1200);
const STEP: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(2);
/// The exit status by which `boot.sh` says that the machine does not lend itself.
const REFUSED: i32 = 77;
/// A reboot is seen through, even if the user wants to stop.
static NEVER: AtomicBool = AtomicBool::new(false);

/// Why a machine is not booted as a case wants.
#[derive(Debug)]
pub(crate) enum Error {
    /// It may not be, or cannot be.
    Refused(String),
    /// It was tried, and the machine came back on its own settings.
    Failed(String),
    /// The machine is gone.
    Lost(String),
}

/// Reboots the machines of one site.
pub(crate) struct Rebooter<'a> {
    around: Surroundings<'a>,
    is_allowed: bool,
    remark: Box<dyn Fn(&str) + 'a>,
    /// The machines that have answered. Only these are waited for.
    reached: BTreeSet<String>,
    /// By machine and mark: why each entry did not boot. None is tried twice.
    failures: BTreeMap<(String, String), String>,
}

impl<'a> Rebooter<'a> {
    pub fn new(
        site: &'a Site,
        campaign: &'a str,
        patience: Duration,
        is_allowed: bool,
        remark: impl Fn(&str) + 'a,
    ) -> Self {
        Self {
            around: Surroundings::new(site, campaign, patience, &NEVER),
            is_allowed,
            remark: Box::new(remark),
            reached: BTreeSet::new(),
            failures: BTreeMap::new(),
        }
    }

    /// Has `machine` run as its `boot` says. No other shell of the campaign may be open there.
    pub fn ensure(&mut self, machine: &Machine) -> Result<(), Error> {
        let Some(boot) = &machine.boot else {
            return Ok(());
        };
        if machine.kind != Kind::Ssh {
            let usual = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
            return boot
                .entry(&usual)
                .map_or(Ok(()), |_| Err(refusal(machine, OWN_MACHINE)));
        }
        let (host, survey) = self.visit(machine, None)?;
        let Some(usual) = survey.usual() else {
            let why = "it runs an entry of the lab's, and its own settings are unknown; reboot it";
            return Err(refusal(machine, why));
        };
        let entry = boot.entry(usual);
        self.switch(host, &survey, entry.as_ref().map(|it| (boot, it)))
    }

    /// Has each machine run its own settings, with nothing of the lab's left in its boot folder.
    /// Says what could not be put back.
    pub fn restore<'m>(&mut self, machines: impl Iterator<Item = &'m Machine>) -> Vec<String> {
        let wanted =
            machines.filter(|it| self.is_allowed && it.kind == Kind::Ssh && it.boot.is_some());
        let distinct = BTreeMap::from_iter(wanted.map(|it| (&it.name, it)));
        distinct
            .into_values()
            .filter_map(|it| self.restore_one(it).err())
            .collect()
    }

    fn restore_one(&mut self, machine: &Machine) -> Result<(), String> {
        let was_reached = self.reached.contains(&machine.name);
        let restored = match self.visit(machine, None) {
            Err(_) if !was_reached => return Ok(()),
            found => found.and_then(|(host, survey)| self.switch(host, &survey, None)),
        };
        restored.map_err(
            |(Error::Refused(why) | Error::Failed(why) | Error::Lost(why))| {
                format!("{why}. It may still run the lab's settings, until its next boot")
            },
        )
    }

    fn switch(
        &mut self,
        host: Host<'a>,
        survey: &Survey,
        wanted: Option<(&Boot, &Entry)>,
    ) -> Result<(), Error> {
        let (machine, mark) = (host.machine.clone(), wanted.map(|it| &*it.1.mark));
        let objection = survey.objection(&Survey::of_this_machine());
        if survey.mark() == mark {
            // A lab that was killed may have left an entry.
            return match self.is_allowed && objection.is_none() {
                true => self.tidy(&host, survey),
                false => Ok(()),
            };
        }
        let key = (machine.name.clone(), mark.unwrap_or_default().to_owned());
        match (objection, self.failures.get(&key)) {
            (Some(why), _) => return Err(refusal(&machine, why)),
            // Skipping the case would lose it to a campaign that is only being resumed.
            _ if !self.is_allowed && survey.mark().is_some() => {
                let why = "still runs an entry of the lab's; pass --allow-reboot";
                return Err(Error::Lost(format!("{} {why}", machine.name)));
            }
            _ if !self.is_allowed => return Err(refusal(&machine, "that needs --allow-reboot")),
            (_, Some(why)) => return Err(Error::Failed(why.clone())),
            _ => {}
        }
        let settings = match wanted {
            Some((boot, entry)) => {
                let [kernel, microcode] =
                    [&boot.kernel, &boot.microcode].map(|it| it.as_deref().unwrap_or_default());
                if let Err(error) = self.step(
                    &host,
                    &["arm", &entry.mark, &entry.for_grub(), kernel, microcode],
                ) {
                    let action = if survey.mark().is_some() {
                        "disarm"
                    } else {
                        "forget"
                    };
                    let _ = self.step(&host, &[action]);
                    return Err(error);
                }
                let words = boot.args.split_whitespace().chain([kernel, microcode]);
                let words = Vec::from_iter(words.filter(|it| !it.is_empty()).map(str::to_owned));
                match words.is_empty() {
                    true => "the lab's entry".to_owned(),
                    false => format!("the lab's entry ({})", skvm_display::text::some_of(&words)),
                }
            }
            None => self
                .step(&host, &["disarm"])
                .map(|_| "its own settings".to_owned())?,
        };
        (self.remark)(&format!("Rebooting {} into {settings}", machine.name));
        // The connection may end before the reply comes, and the shutdown may kill the command.
        if let Ok(reply @ Reply { status: 1..128, .. }) = self.run(&host, &["restart"]) {
            self.tidy(&host, survey)?;
            return Err(refusal(&machine, &reply.last_words()));
        }
        drop(host);
        let (host, after) = self.visit(&machine, Some(survey.boot_id()))?;
        self.tidy(&host, &after)?;
        self.step(&host, &["settle"])?;
        if after.mark() == mark {
            return Ok(());
        }
        let why = format!(
            "{} did not boot {settings}, and came back as it usually boots; its console says why",
            machine.name
        );
        self.failures.insert(key, why.clone());
        Err(Error::Failed(why))
    }

    /// Takes the entry away, and once the machine runs its own settings, the note of those too.
    fn tidy(&self, host: &Host, survey: &Survey) -> Result<(), Error> {
        match survey.mark() {
            Some(_) => self.step(host, &["disarm"]).map(drop),
            None if survey.has_traces() => self.step(host, &["forget"]).map(drop),
            None => Ok(()),
        }
    }

    /// Reaches a machine, in another boot than `old`.
    fn visit(&mut self, machine: &Machine, old: Option<&str>) -> Result<(Host<'a>, Survey), Error> {
        let seconds = self
            .variable(machine, "skvm_boot_seconds")
            .and_then(|it| it.parse().ok());
        let (name, start) = (&machine.name, Instant::now());
        let patience = match (old, self.reached.contains(name)) {
            (Some(_), _) => seconds.map_or(BOOT, Duration::from_secs),
            (None, true) => 2 * self.around.patience,
            (None, false) => Duration::ZERO,
        };
        loop {
            let found = self.around.open(machine).and_then(|host| {
                let reply = self.run(&host, &["survey"]).map_err(|_| host.complaint())?;
                match Survey::parse(&reply.text()) {
                    _ if reply.status != 0 => Err(reply.last_words()),
                    survey if Some(survey.boot_id()) == old => {
                        Err("it has not gone down".to_owned())
                    }
                    survey => Ok((host, survey)),
                }
            });
            match found {
                Ok(found) => {
                    self.reached.insert(name.clone());
                    return Ok(found);
                }
                Err(_) if start.elapsed() < patience => sleep(PAUSE),
                Err(why) if old.is_none() => {
                    return Err(Error::Lost(format!("cannot reach {name}: {why}")));
                }
                Err(why) => {
                    return Err(Error::Lost(format!(
                        "{name} did not come back within its skvm_boot_seconds, {} ({why}); reset it, and it boots as usual",
                        patience.as_secs()
                    )));
                }
            }
        }
    }

    fn variable(&self, machine: &Machine, name: &str) -> Option<String> {
        self.around.site.remote(machine)?.variable(&[name])
    }

    fn run(&self, host: &Host, arguments: &[&str]) -> Result<Reply, Silence> {
        let mut job = Job::script(include_str!("boot.sh"));
        job.words.push(
            self.variable(&host.machine, "skvm_boot_dir")
                .unwrap_or_else(|| "/boot".to_owned()),
        );
        job.words.extend(arguments.iter().map(|&it| it.to_owned()));
        host.run(&job, STEP)
    }

    fn step(&self, host: &Host, arguments: &[&str]) -> Result<Reply, Error> {
        let name = &host.machine.name;
        match self.run(host, arguments) {
            Ok(reply) if reply.status == 0 => Ok(reply),
            Ok(reply) if reply.status == REFUSED => {
                Err(refusal(&host.machine, &reply.last_words()))
            }
            Ok(reply) | Err(Silence::Late(reply)) => Err(Error::Failed(format!(
                "changing the boot entry of {name} failed: {}",
                reply.last_words()
            ))),
            Err(_) => Err(Error::Lost(format!("{name} is lost: {}", host.complaint()))),
        }
    }
}

fn refusal(machine: &Machine, why: &str) -> Error {
    Error::Refused(format!(
        "{} would have to be rebooted, but {why}",
        machine.name
    ))
}
