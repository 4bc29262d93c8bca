//! One run of one case, on hosts that are open.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::trouble::{Blame, Trouble, blamed, judge, with_words};
use super::{cpus, metrics};
use crate::hosts::{Host, Reply, Seat, Silence, Stage, cpu_time_of};
use crate::plan::recipe::{Recipe, Task};
use crate::plan::schema::Phase;
use crate::plan::{Case, Plan};
use crate::reading::Reading;
use crate::store::{Hardware, NewRun, RunHost};

/// A line of a step's output that starts so is kept with the run.
const NOTE: &str = "note: ";
/// How long a service that has no `ready` is given.
const HEAD_START: Duration = Duration::from_millis(200);

/// An open host, and the `[[prepare]]` steps that it has had.
pub(super) struct Opened<'a> {
    pub host: Host<'a>,
    pub prepared: BTreeSet<(Option<usize>, usize)>,
}

pub(super) struct Trial<'t, 'a> {
    plan: &'t Plan,
    case: &'t Case,
    hosts: &'t mut BTreeMap<String, Opened<'a>>,
    services: Vec<Task>,
    /// What there is to store, however far it came.
    pub run: NewRun,
}

impl<'t, 'a> Trial<'t, 'a> {
    pub fn new(
        plan: &'t Plan,
        case: &'t Case,
        hosts: &'t mut BTreeMap<String, Opened<'a>>,
    ) -> Self {
        let run = NewRun {
            reading: Reading::new(&metrics::tool(&plan.document.workload[case.workload])),
            output: Vec::new(),
            seconds: None,
            hardware: Hardware::Unknown,
            site: None,
            hosts: Vec::new(),
        };
        Self {
            plan,
            case,
            hosts,
            services: Vec::new(),
            run,
        }
    }

    fn host(&self, name: &str) -> &Host<'a> {
        &self.hosts[name].host
    }

    fn ask<T>(
        &self,
        name: &str,
        request: impl FnOnce(&Host) -> Result<T, Silence>,
    ) -> Result<T, Trouble> {
        request(self.host(name)).map_err(|silence| Trouble::of_silence(self.host(name), silence))
    }

    /// Leaves its services running and its changes made: the caller settles the hosts.
    pub fn perform(&mut self, validate: bool) -> Result<(), Trouble> {
        let (plan, case) = (self.plan, self.case);
        let hardware = case
            .machines
            .iter()
            .map(|it| self.host(&it.name).hardware)
            .max();
        self.run.hardware = hardware.unwrap_or(Hardware::Unknown);
        let seats = self.seats()?;
        let recipe = Recipe::new(plan, case, &seats);
        self.upload(&recipe)?;
        for task in recipe.tasks(Phase::Prepare).map_err(Trouble::Invalid)? {
            if !self.hosts[&task.host].prepared.contains(&task.origin) {
                self.step(&task, Stage::Host, Trouble::Invalid)?;
                self.hosts
                    .get_mut(&task.host)
                    .expect("it is open")
                    .prepared
                    .insert(task.origin);
            }
        }
        let [apply, _] = recipe.switch().map_err(Trouble::Invalid)?;
        self.steps(Ok(apply), Trouble::Invalid)?;

        // The variant may have taken CPUs away.
        let seats = self.seats()?;
        let recipe = Recipe::new(plan, case, &seats);
        self.upload(&recipe)?;
        self.steps(recipe.switch().map(|[_, check]| check), Trouble::Invalid)?;
        self.steps(recipe.tasks(Phase::Setup), Trouble::Failed)?;
        self.note_facts(&recipe)?;
        for service in recipe.tasks(Phase::Service).map_err(Trouble::Invalid)? {
            self.serve(service)?;
        }
        if validate {
            self.steps(recipe.tasks(Phase::Validate), Trouble::Invalid)?;
        }
        if case.warmup_seconds > 0 {
            self.drive(&recipe, true)?;
        }
        self.steps(recipe.tasks(Phase::Before), Trouble::Failed)?;
        self.measure(&recipe, &seats)?;
        self.steps(recipe.tasks(Phase::After), Trouble::Invalid)
    }

    fn seats(&self) -> Result<BTreeMap<String, Seat>, Trouble> {
        let mut seats = BTreeMap::new();
        for sharers in cpus::machines(self.case) {
            let pool = self.ask(&sharers[0].name, |host| host.cpus())?;
            for (name, cpus) in cpus::deal(self.case, &sharers, &pool).map_err(Trouble::Skipped)? {
                let seat = Seat {
                    is_pinned: cpus.len() < pool.len(),
                    cpus,
                    ..self.host(&name).seat.clone()
                };
                seats.insert(name, seat);
            }
        }
        Ok(seats)
    }

    fn upload(&mut self, recipe: &Recipe) -> Result<(), Trouble> {
        for file in recipe.uploads().map_err(Trouble::Invalid)? {
            let label = format!("writing {} on {}", file.name, file.host);
            let host = &mut self.hosts.get_mut(&file.host).expect("it is open").host;
            if let Some(reply) = host
                .put(file.name, file.text)
                .map_err(|it| Trouble::of_silence(host, it))?
            {
                return Err(blamed(&label, &reply, Trouble::Fatal));
            }
        }
        Ok(())
    }

    fn steps(&mut self, tasks: Result<Vec<Task>, String>, blame: Blame) -> Result<(), Trouble> {
        let tasks = tasks.map_err(Trouble::Invalid)?;
        tasks
            .iter()
            .try_for_each(|task| self.step(task, Stage::Run, blame).map(drop))
    }

    fn note_undo(&self, task: &Task, stage: Stage) -> Result<(), Trouble> {
        let Some(undo) = &task.undo else {
            return Ok(());
        };
        match self.ask(&task.host, |host| host.note_undo(stage, &task.label, undo))? {
            reply if reply.status == 0 => Ok(()),
            reply => Err(blamed(
                &format!("noting how to undo {}", task.label),
                &reply,
                Trouble::Fatal,
            )),
        }
    }

    fn step(&mut self, task: &Task, stage: Stage, blame: Blame) -> Result<Option<Reply>, Trouble> {
        self.note_undo(task, stage)?;
        let Some(job) = &task.job else {
            return Ok(None);
        };
        let host = self.host(&task.host);
        let reply = host.run(job, task.patience);
        let kept = reply.clone();
        let reply = judge(host, &task.label, reply, task.patience, blame);
        if let (Err(_), Ok(reply) | Err(Silence::Late(reply))) = (&reply, kept) {
            self.keep_output(&reply);
            // A host that has gone makes the steps of the others fail.
            self.check_services()?;
        }
        let reply = reply?;
        let text = reply.text();
        self.run.reading.notes.extend(
            text.lines()
                .filter_map(|it| it.strip_prefix(NOTE))
                .take(20)
                .map(str::to_owned),
        );
        Ok(Some(reply))
    }

    fn keep_output(&mut self, reply: &Reply) {
        self.run.output.extend(&reply.output);
        self.run.output.extend(reply.errors.as_bytes());
    }

    fn note_facts(&mut self, recipe: &Recipe) -> Result<(), Trouble> {
        for machine in &self.case.machines {
            let facts = self.ask(&machine.name, |host| host.facts())?;
            self.run.hosts.push(RunHost {
                name: machine.name.clone(),
                role: machine.role.clone(),
                kind: machine.kind.word().to_owned(),
                facts: serde_json::to_string(&facts)
                    .map_err(|error| Trouble::Fatal(error.to_string()))?,
            });
            if let Some(expectation) = recipe.expectation(machine).map_err(Trouble::Invalid)? {
                expectation.confirm(&facts).map_err(|why| {
                    Trouble::Invalid(format!(
                        "the variant is not in force on {}: {why}",
                        machine.name
                    ))
                })?;
            }
        }
        Ok(())
    }

    fn serve(&mut self, service: Task) -> Result<(), Trouble> {
        self.note_undo(&service, Stage::Run)?;
        let number = self.services.len();
        self.ask(&service.host, |host| {
            service
                .job
                .iter()
                .try_for_each(|job| host.serve(number, job))
        })?;
        self.services.push(service);
        let (service, start, mut pause) = (
            &self.services[number],
            Instant::now(),
            Duration::from_millis(10),
        );
        let Some(ready) = &service.ready else {
            sleep(HEAD_START);
            return self.check_services();
        };
        loop {
            sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(500));
            let host = self.host(&service.host);
            let reply = host.run(
                ready,
                service
                    .patience
                    .saturating_sub(start.elapsed())
                    .max(Duration::from_secs(1)),
            );
            self.check_services()?;
            match reply {
                Ok(reply) if reply.status == 0 => return Ok(()),
                Ok(_) if start.elapsed() < service.patience => {}
                Ok(reply) | Err(Silence::Late(reply)) => {
                    let late = format!(
                        "{} was not ready within its timeout_seconds, {}",
                        service.label,
                        service.patience.as_secs()
                    );
                    return Err(Trouble::Failed(with_words(late, &reply)));
                }
                Err(silence) => return Err(Trouble::of_silence(host, silence)),
            }
        }
    }

    fn check_services(&self) -> Result<(), Trouble> {
        for (number, service) in self.services.iter().enumerate() {
            match self.ask(&service.host, |host| host.remains_of(number))? {
                Some(reply) if reply.status == 0 => {
                    return Err(Trouble::Failed(format!(
                        "{} has ended; keep it in the foreground",
                        service.label
                    )));
                }
                Some(reply) => return Err(blamed(&service.label, &reply, Trouble::Failed)),
                None => {}
            }
        }
        Ok(())
    }

    /// Runs the workload's command, and gives its reply and its length.
    fn drive(&mut self, recipe: &Recipe, warmup: bool) -> Result<(Reply, Duration), Trouble> {
        let (job, patience) = recipe.measurement(warmup).map_err(Trouble::Invalid)?;
        let start = Instant::now();
        let reply = self.host(&self.case.driver).run(&job, patience);
        let label = if warmup { "the warm-up" } else { "the command" };
        let judged = judge(
            self.host(&self.case.driver),
            label,
            reply.clone(),
            patience,
            Trouble::Failed,
        );
        if let Ok(reply) | Err(Silence::Late(reply)) = &reply {
            if judged.is_err() || !warmup {
                self.keep_output(reply);
            }
            self.check_services()?;
        }
        let reply = judged?;
        let length = reply.ended.saturating_duration_since(start);
        Ok((reply, length))
    }

    fn cpu_times(&self) -> Result<Vec<Duration>, Trouble> {
        self.case
            .machines
            .iter()
            .map(|it| self.ask(&it.name, |host| host.cpu_time()))
            .collect()
    }

    fn measure(&mut self, recipe: &Recipe, seats: &BTreeMap<String, Seat>) -> Result<(), Trouble> {
        let before = self.cpu_times()?;
        let makers = self
            .case
            .machines
            .iter()
            .flat_map(|it| self.host(&it.name).makers())
            .collect();
        let outside = cpu_time_of(&makers);
        let (reply, length) = self.drive(recipe, false)?;
        let outside = cpu_time_of(&makers).saturating_sub(outside);
        let after = self.cpu_times()?;

        let mut reading = metrics::recognise(recipe.workload, &reply);
        reading.notes.append(&mut self.run.reading.notes);
        self.run.reading = reading;
        self.run.seconds = Some(length.as_secs_f64());
        self.run
            .reading
            .set(metrics::ELAPSED, length.as_secs_f64(), "s");
        // A guest sees neither its QEMU's other threads, nor the I/O cores that poll for it.
        if !makers.is_empty() {
            self.run
                .reading
                .set("host_cpu", outside.div_duration_f64(length), "cores");
        }
        for (machine, (before, after)) in
            self.case.machines.iter().zip(before.into_iter().zip(after))
        {
            let name = &machine.name;
            let own = if machine.kind.is_here() && *name == self.case.driver {
                reply.cpu
            } else {
                Duration::ZERO
            };
            let busy = (after.saturating_sub(before) + own).div_duration_f64(length);
            self.run.reading.set(format!("cpu[{name}]"), busy, "cores");
            self.run.reading.set(
                format!("cpu_limit[{name}]"),
                seats[name].cpus.len() as f64,
                "cores",
            );
        }
        for metric in &recipe.workload.metric {
            let probe = recipe.probe(metric).map_err(Trouble::Invalid)?;
            let own = probe
                .map(|task| self.step(&task, Stage::Run, Trouble::Failed))
                .transpose()?
                .flatten();
            match metrics::extract(metric, own.as_ref().unwrap_or(&reply)) {
                Ok(value) => self.run.reading.set(&metric.name, value, &metric.unit),
                Err(why) => drop(
                    self.run
                        .reading
                        .failure
                        .get_or_insert(format!("metric `{}`: {why}", metric.name)),
                ),
            }
        }
        self.run
            .reading
            .failure
            .take()
            .map_or(Ok(()), |why| Err(Trouble::Failed(why)))
    }
}
