//! The thread of one site: it keeps the hosts that each case needs, and survives their loss.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::ledger::{Ledger, Work};
use super::trial::{Opened, Trial};
use super::trouble::Trouble;
use super::{Event, Observer, Orders};
use crate::hosts::{Host, Kind, Machine, Stage, Surroundings, settle};
use crate::plan::{Case, Plan, recipe};
use crate::reboot::{self, Rebooter};
use crate::store::{self, NewRun};

/// How often in a row a site may be lost and found again without getting a run done.
const MAX_LOSSES: u32 = 3;
const SPOILT: &str = "a change could not be undone, and would spoil the runs after it";
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Worker<'a, 'l> {
    plan: &'a Plan,
    orders: &'a Orders<'a>,
    site: usize,
    ledger: &'a Mutex<Ledger<'l>>,
    observer: Observer<'a>,
    hosts: BTreeMap<String, Opened<'a>>,
    around: Surroundings<'a>,
    rebooter: Rebooter<'a>,
    /// The remote hosts that have answered. Only these are waited for.
    reached: BTreeSet<String>,
    /// Why a remote host, or else this machine, lacks a program; none if it has it.
    programs: BTreeMap<(Option<String>, String), Option<String>>,
    validated: BTreeSet<usize>,
    losses: u32,
}

impl<'a, 'l> Worker<'a, 'l> {
    pub fn new(
        plan: &'a Plan,
        orders: &'a Orders,
        site: usize,
        token: &'a str,
        ledger: &'a Mutex<Ledger<'l>>,
        observer: Observer<'a>,
    ) -> Self {
        let patience = Duration::from_secs(plan.settings().patience_seconds.into());
        Self {
            around: Surroundings::new(&orders.sites[site], token, patience, orders.interrupted),
            rebooter: Rebooter::new(
                &orders.sites[site],
                token,
                patience,
                orders.reboot,
                move |text| observer(Event::Remark(text)),
            ),
            hosts: BTreeMap::new(),
            reached: BTreeSet::new(),
            programs: BTreeMap::new(),
            validated: BTreeSet::new(),
            losses: 0,
            plan,
            orders,
            site,
            ledger,
            observer,
        }
    }

    fn ledger(&self) -> MutexGuard<'a, Ledger<'l>> {
        self.ledger.lock().expect("a worker does not panic")
    }

    fn is_interrupted(&self) -> bool {
        self.orders.interrupted.load(Ordering::Relaxed)
    }

    fn remark(&self, text: &str) {
        (self.observer)(Event::Remark(text));
    }

    pub fn work(mut self) -> Result<(), store::Error> {
        let ended = self.rounds();
        self.close_unless(|_| false);
        let machines = self.plan.cases.iter().flat_map(|it| &it.machines);
        for leftover in self.rebooter.restore(machines) {
            self.ledger().note_leftover(leftover);
        }
        self.ledger()
            .retire(self.site, ended.as_ref().ok().cloned().flatten());
        ended.map(drop)
    }

    /// Gives the reason if the site gives up.
    fn rounds(&mut self) -> Result<Option<String>, store::Error> {
        let mut dice = Rng::with_seed(self.orders.seed.wrapping_add(self.site as u64));
        while !self.is_interrupted() {
            let work = self.ledger().work(self.site, &mut dice)?;
            let round = match work {
                Work::Round(round) => round,
                Work::None => break,
                Work::Later => {
                    self.close_unless(|_| false);
                    sleep(PAUSE);
                    continue;
                }
            };
            for case in round {
                if self.is_interrupted() || !self.ledger().begin(case)? {
                    continue;
                }
                let start = Instant::now();
                let (run, result) = self.attempt(case);
                let settled = self.settle();
                match result {
                    Err(_) if self.is_interrupted() => {}
                    Err(Trouble::Fatal(why)) => return Ok(Some(why)),
                    Err(Trouble::Lost(why)) if self.losses >= MAX_LOSSES => return Ok(Some(why)),
                    Err(Trouble::Lost(why)) => {
                        self.losses += 1;
                        self.remark(&format!("{why}; trying to reach it again"));
                    }
                    result => {
                        self.losses = 0;
                        self.ledger().record(
                            self.site,
                            case,
                            run,
                            result.err(),
                            start.elapsed(),
                        )?;
                    }
                }
                if !settled {
                    return Ok(Some(SPOILT.to_owned()));
                }
            }
        }
        Ok(None)
    }

    fn attempt(&mut self, number: usize) -> (NewRun, Result<(), Trouble>) {
        let case = &self.plan.cases[number];
        let opened = self.provide(case);
        let mut trial = Trial::new(self.plan, case, &mut self.hosts);
        let result = opened.and_then(|()| trial.perform(!self.validated.contains(&number)));
        self.validated.extend(result.is_ok().then_some(number));
        (trial.run, result)
    }

    /// Opens the case's hosts, with the programs that they need.
    fn provide(&mut self, case: &Case) -> Result<(), Trouble> {
        // A guest that takes no part would still take CPU time.
        self.close_unless(
            |open| match case.machines.iter().find(|it| it.name == open.name) {
                Some(wanted) => wanted == open,
                None => !matches!(open.kind, Kind::Guest(_)),
            },
        );
        for machine in &case.machines {
            if let Kind::Guest(spec) = &machine.kind
                && let Some(why) = spec.backend.lack()
            {
                return Err(Trouble::Skipped(why));
            }
        }
        let needs = recipe::needs(self.plan, case).map_err(Trouble::Invalid)?;
        for machine in &case.machines {
            for need in needs.iter().filter(|need| need.host == machine.name) {
                self.equip(machine, need.program, need.package)?;
            }
        }
        case.machines
            .iter()
            .try_for_each(|machine| self.open(machine))
    }

    fn open(&mut self, machine: &Machine) -> Result<(), Trouble> {
        if !self.hosts.contains_key(&machine.name) {
            self.rebooter.ensure(machine).map_err(|error| match error {
                reboot::Error::Refused(why) => Trouble::Skipped(why),
                reboot::Error::Failed(why) => Trouble::Invalid(why),
                reboot::Error::Lost(why) => Trouble::Fatal(why),
            })?;
        }
        let (name, start) = (&machine.name, Instant::now());
        while !self.hosts.contains_key(name) {
            match self.around.open(machine) {
                Ok(host) => {
                    if !host.inherited.is_empty() {
                        let what = format!("in an earlier campaign, {}", host.inherited);
                        self.ledger().note_leftover(what);
                        return Err(Trouble::Fatal(SPOILT.to_owned()));
                    }
                    self.reached
                        .extend((machine.kind == Kind::Ssh).then(|| name.clone()));
                    self.hosts.insert(
                        name.clone(),
                        Opened {
                            host,
                            prepared: BTreeSet::new(),
                        },
                    );
                }
                Err(_) if self.is_interrupted() => return Err(Trouble::Interrupted),
                Err(_)
                    if self.reached.contains(name)
                        && start.elapsed() < 2 * self.around.patience =>
                {
                    sleep(PAUSE)
                }
                Err(why) if matches!(machine.kind, Kind::Guest(_)) => {
                    return Err(Trouble::Failed(format!("{name} did not boot: {why}")));
                }
                Err(why) => return Err(Trouble::Fatal(format!("cannot reach {name}: {why}"))),
            }
        }
        Ok(())
    }

    /// Namespaces and guests have this machine's files, but no way to a package server.
    fn equip(&mut self, machine: &Machine, program: &str, package: &str) -> Result<(), Trouble> {
        let key = (
            (machine.kind == Kind::Ssh).then(|| machine.name.clone()),
            program.to_owned(),
        );
        if !self.programs.contains_key(&key) {
            let lack = if key.0.is_some() {
                self.open(machine)?;
                self.obtain(&self.hosts[&machine.name].host, program, package)?
                    .err()
            } else {
                let here = Machine {
                    name: "this machine".to_owned(),
                    kind: Kind::Local,
                    ..machine.clone()
                };
                let obtained = self.obtain(
                    &self.around.open(&here).map_err(Trouble::Fatal)?,
                    program,
                    package,
                )?;
                if obtained == Ok(true) {
                    self.close_unless(|it| it.kind == Kind::Ssh);
                }
                obtained.err()
            };
            self.programs.insert(key.clone(), lack);
        }
        self.programs[&key]
            .clone()
            .map_or(Ok(()), |why| Err(Trouble::Skipped(why)))
    }

    /// Whether a program had to be fetched, or why it is missing.
    fn obtain(
        &self,
        host: &Host,
        program: &str,
        package: &str,
    ) -> Result<Result<bool, String>, Trouble> {
        let (name, silent) = (&host.machine.name, |it| Trouble::of_silence(host, it));
        if host.has(program).map_err(silent)? {
            return Ok(Ok(false));
        }
        let mut why = format!("{program} is not installed; install the package {package}");
        if self.orders.fetch {
            self.remark(&format!("Fetching the package {package} for {name}"));
            match host.fetch(program, package).map_err(silent)? {
                reply if reply.status != 0 => why = reply.last_words(),
                _ if host.has(program).map_err(silent)? => return Ok(Ok(true)),
                _ => {}
            }
        }
        Ok(Err(format!("on {name}, {why}")))
    }

    /// Ends a run on every host, and tells whether all was undone. A host that is lost undoes
    /// things by itself.
    fn settle(&mut self) -> bool {
        self.undo(Stage::Run, |_| true)
    }

    fn close_unless(&mut self, keep: impl Fn(&Machine) -> bool) {
        self.undo(Stage::Host, |machine| !keep(machine));
        self.hosts.retain(|_, opened| keep(&opened.host.machine));
    }

    fn undo(&mut self, stage: Stage, chosen: impl Fn(&Machine) -> bool) -> bool {
        let hosts = self.hosts.values().map(|it| &it.host);
        let hosts: Vec<_> = hosts.filter(|it| chosen(&it.machine)).collect();
        let names: Vec<_> = hosts.iter().map(|it| it.machine.name.clone()).collect();
        let mut is_clean = true;
        for (name, result) in names.iter().zip(settle(&hosts, stage)) {
            match result {
                Ok(failures) => {
                    is_clean &= failures.is_empty();
                    failures
                        .into_iter()
                        .for_each(|it| self.ledger().note_leftover(it));
                }
                Err(_) => drop(self.hosts.remove(name)),
            }
        }
        is_clean
    }
}
