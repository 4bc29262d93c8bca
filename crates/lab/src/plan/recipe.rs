//! What exactly one run of a case does on each host, with every template filled in.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cases::select;
use super::schema::{Command, Metric, Phase, Scalar, Templates, Variant, Workload};
use super::scope::Scope;
use super::{Case, Plan};
use crate::hosts::{Job, Kind, Machine, Seat};
use crate::verdict::Expectation;

/// A step's time limit, unless it has its own.
const PATIENCE: u32 = 120;
/// That of a `[[prepare]]`, which may build or download.
const LONG_PATIENCE: u32 = 1800;

/// One step on one host.
pub struct Task {
    /// Such as "validate `vectors` on server".
    pub label: String,
    pub host: String,
    pub job: Option<Job>,
    pub undo: Option<Job>,
    pub ready: Option<Job>,
    pub patience: Duration,
    /// Which of the plan's steps it is.
    pub origin: (Option<usize>, usize),
}

/// A file for a host's folder.
pub struct Upload {
    pub host: String,
    pub name: String,
    pub text: String,
}

/// A program that a host must have.
pub struct Need<'a> {
    pub host: String,
    pub program: &'a str,
    pub package: &'a str,
}

/// A case, on hosts that are known.
pub struct Recipe<'a> {
    plan: &'a Plan,
    case: &'a Case,
    seats: &'a BTreeMap<String, Seat>,
    pub workload: &'a Workload,
    variant: &'a Variant,
}

/// The name that a `[[file]]` has on the hosts.
pub fn file_name(from: &str) -> &str {
    from.rsplit('/').next().unwrap_or(from)
}

/// The programs that a case's hosts must have.
pub fn needs<'a>(plan: &'a Plan, case: &Case) -> Result<Vec<Need<'a>>, String> {
    let mut needs = Vec::new();
    for tool in plan
        .document
        .tool
        .iter()
        .chain(&plan.document.workload[case.workload].tool)
    {
        let (program, package) = (
            &tool.program,
            tool.package.as_ref().unwrap_or(&tool.program),
        );
        let hosts = hosts(plan, case, &tool.on, tool.when.as_deref());
        let hosts = hosts.map_err(|why| format!("tool `{program}`: {why}"))?;
        needs.extend(hosts.into_iter().map(|host| Need {
            host,
            program,
            package,
        }));
    }
    Ok(needs)
}

/// Those of a case's hosts that `on` names, or all of them.
fn hosts(
    plan: &Plan,
    case: &Case,
    on: &[String],
    when: Option<&str>,
) -> Result<Vec<String>, String> {
    if !case.scope.holds(when)? {
        return Ok(Vec::new());
    }
    let named = select(&plan.document, &case.scope, on)?;
    let all = case.machines.iter().map(|machine| machine.name.clone());
    Ok(all
        .filter(|host| on.is_empty() || named.contains(&host.as_str()))
        .collect())
}

/// The same for a variant or a check, which must not come to nothing unnoticed.
fn some_hosts(
    plan: &Plan,
    case: &Case,
    on: &[String],
    when: Option<&str>,
) -> Result<Vec<String>, String> {
    let hosts = hosts(plan, case, on, when)?;
    if hosts.is_empty() && case.scope.holds(when)? && !case.scope.render_all(on)?.is_empty() {
        return Err("no host of its `on` takes part; add that to the workload's `hosts`, or give this a `when`".to_owned());
    }
    Ok(hosts)
}

impl<'a> Recipe<'a> {
    pub fn new(plan: &'a Plan, case: &'a Case, seats: &'a BTreeMap<String, Seat>) -> Self {
        let (workload, variant) = (
            &plan.document.workload[case.workload],
            &plan.document.variant[case.variant],
        );
        Self {
            plan,
            case,
            seats,
            workload,
            variant,
        }
    }

    fn scope(&self, host: &str, warmup: bool) -> Scope {
        let (mut scope, seat) = (self.case.scope.clone(), &self.seats[host]);
        let seconds = if warmup {
            self.case.warmup_seconds
        } else {
            self.case.seconds
        };
        scope.addresses.extend(
            self.seats
                .iter()
                .map(|(host, it)| (host.clone(), it.address.clone())),
        );
        scope.set("host", host);
        scope.set("interface", &seat.interface);
        scope.set("dir", &seat.dir);
        scope.set("skvm", &seat.skvm);
        scope.set("cpus", skvm_host::cpu::format_list(&seat.cpus));
        let cpu_count = seat.cpus.len().try_into().unwrap_or(i64::MAX);
        scope
            .values
            .insert("cpu_count".to_owned(), Scalar::Whole(cpu_count));
        scope
            .values
            .insert("seconds".to_owned(), Scalar::Whole(seconds.into()));
        scope
            .values
            .insert("warmup".to_owned(), Scalar::Flag(warmup));
        scope
    }

    /// A command as it is, with no variant in force.
    fn plain(scope: &Scope, command: &Command, env: &Templates) -> Result<Job, String> {
        let mut job = match command {
            Command::Script(script) => Job::script(script),
            Command::Arguments(words) => Job::program(scope.arguments(words)?),
        };
        job.env
            .extend(scope.variables().map(|(name, value)| (name, Some(value))));
        export(&mut job, scope, env)?;
        Ok(job)
    }

    /// A command under the variant, on the CPUs of its host.
    fn job(
        &self,
        host: &str,
        scope: &Scope,
        command: &Command,
        env: &Templates,
    ) -> Result<Job, String> {
        let mut job = Self::plain(scope, command, &Templates::new())?;
        if hosts(self.plan, self.case, &self.variant.on, None)?
            .iter()
            .any(|it| it == host)
        {
            export(&mut job, scope, &self.variant.env)?;
            job.words.splice(0..0, scope.arguments(&self.variant.wrap)?);
        }
        export(&mut job, scope, env)?;
        if self.seats[host].is_pinned {
            let cpus = skvm_host::cpu::format_list(&self.seats[host].cpus);
            job.words
                .splice(0..0, ["taskset".to_owned(), "-c".to_owned(), cpus]);
        }
        Ok(job)
    }

    pub fn uploads(&self) -> Result<Vec<Upload>, String> {
        let mut uploads = Vec::new();
        for (host, file) in self
            .seats
            .keys()
            .flat_map(|host| self.plan.document.file.iter().map(move |it| (host, it)))
        {
            let text = &self.plan.files[&file.from];
            let text = match file.template {
                true => self
                    .scope(host, false)
                    .render(text)
                    .map_err(|why| format!("file `{}`: {why}", file.from))?,
                false => text.clone(),
            };
            uploads.push(Upload {
                host: host.clone(),
                name: file_name(&file.from).to_owned(),
                text,
            });
        }
        Ok(uploads)
    }

    pub fn tasks(&self, phase: Phase) -> Result<Vec<Task>, String> {
        let mut tasks = Vec::new();
        let shared = self.plan.document.prepare.len();
        for (index, step) in phase.steps(&self.plan.document, self.workload).enumerate() {
            let name = step
                .name
                .as_ref()
                .map_or_else(|| format!("step {}", index + 1), |it| format!("`{it}`"));
            let wrong = |why: String| format!("{} {name}: {why}", phase.word());
            let is_check = matches!(phase, Phase::Validate | Phase::After);
            let hosts = if is_check { some_hosts } else { hosts };
            for host in
                hosts(self.plan, self.case, &step.on, step.when.as_deref()).map_err(wrong)?
            {
                let scope = self.scope(&host, false);
                let plain = |command| Self::plain(&scope, command, &step.env).map_err(wrong);
                let (job, patience) = match phase {
                    Phase::Prepare => (plain(&step.command)?, LONG_PATIENCE),
                    _ => (
                        self.job(&host, &scope, &step.command, &step.env)
                            .map_err(wrong)?,
                        PATIENCE,
                    ),
                };
                tasks.push(Task {
                    label: format!("{} {name} on {host}", phase.word()),
                    job: Some(job),
                    undo: step.undo.as_ref().map(plain).transpose()?,
                    ready: step.ready.as_ref().map(plain).transpose()?,
                    patience: seconds(step.timeout_seconds.unwrap_or(patience)),
                    origin: ((index >= shared).then_some(self.case.workload), index),
                    host,
                });
            }
        }
        Ok(tasks)
    }

    /// The tasks that switch the variant on, and those that check it.
    pub fn switch(&self) -> Result<[Vec<Task>; 2], String> {
        let (variant, none) = (self.variant, Templates::new());
        let wrong = |why: String| format!("variant `{}`: {why}", variant.name);
        let [mut apply, mut check] = [Vec::new(), Vec::new()];
        for host in some_hosts(self.plan, self.case, &variant.on, None).map_err(wrong)? {
            let scope = self.scope(&host, false);
            let plain = |command| Self::plain(&scope, command, &none).map_err(wrong);
            let task = |key: &str, job, undo| Task {
                label: format!("the `{key}` of variant `{}` on {host}", variant.name),
                host: host.clone(),
                ready: None,
                patience: seconds(variant.timeout_seconds.unwrap_or(PATIENCE)),
                origin: (None, 0),
                job,
                undo,
            };
            let [job, undo] =
                [&variant.apply, &variant.restore].map(|it| it.as_ref().map(plain).transpose());
            apply.push(task("apply", job?, undo?));
            let job = variant
                .check
                .as_ref()
                .map(|it| self.job(&host, &scope, it, &none));
            check.push(task("check", job.transpose().map_err(wrong)?, None));
        }
        Ok([apply, check])
    }

    /// What a host's facts must show, if the plan expects anything of it.
    pub fn expectation(&self, machine: &Machine) -> Result<Option<Expectation>, String> {
        let mut expectation = match (&machine.kind, &machine.boot) {
            (Kind::Guest(guest), _) => Expectation {
                kernel_args: guest.kernel_args.clone(),
                kernel: guest.kernel.as_ref().map(|it| it.display().to_string()),
                ..Expectation::default()
            },
            (_, Some(boot)) => Expectation {
                kernel_args: boot.args.clone(),
                kernel: boot.kernel.clone(),
                ..Expectation::default()
            },
            _ => Expectation::default(),
        };
        let expect = &self.plan.document.host[machine.number].expect;
        for (name, template) in expect {
            let wanted = self.case.scope.render_all(&[template])?.pop();
            (expectation.states).extend(wanted.map(|it| (name.clone(), it)));
        }
        Ok((!expect.is_empty() || machine.boot.is_some()).then_some(expectation))
    }

    /// The workload's command, and its time limit.
    pub fn measurement(&self, warmup: bool) -> Result<(Job, Duration), String> {
        let (host, workload) = (&self.case.driver, self.workload);
        let job = self.job(
            host,
            &self.scope(host, warmup),
            &workload.command,
            &workload.env,
        )?;
        let longest = self.case.seconds.max(self.case.warmup_seconds);
        let patience = longest.saturating_mul(2).saturating_add(PATIENCE);
        Ok((job, seconds(workload.timeout_seconds.unwrap_or(patience))))
    }

    /// The task that prints a metric, if it has a command of its own.
    pub fn probe(&self, metric: &Metric) -> Result<Option<Task>, String> {
        let Some(command) = &metric.command else {
            return Ok(None);
        };
        let wrong = |why: String| format!("metric `{}`: {why}", metric.name);
        let on = [metric
            .on
            .clone()
            .unwrap_or_else(|| self.case.driver.clone())];
        let Ok([host]) = <[_; 1]>::try_from(hosts(self.plan, self.case, &on, None).map_err(wrong)?)
        else {
            return Err(wrong(
                "`on` must name one host that takes part; see the workload's `hosts`".to_owned(),
            ));
        };
        Ok(Some(Task {
            label: format!("metric `{}` on {host}", metric.name),
            job: Some(
                Self::plain(&self.scope(&host, false), command, &Templates::new())
                    .map_err(wrong)?,
            ),
            undo: None,
            ready: None,
            patience: seconds(PATIENCE),
            origin: (None, 0),
            host,
        }))
    }
}

/// An empty value unsets its variable, since many programs read an empty one as zero.
fn export(job: &mut Job, scope: &Scope, env: &Templates) -> Result<(), String> {
    for (name, template) in env {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(format!(
                "`env` has {name:?}; a variable's name has only letters, digits and `_`"
            ));
        }
        job.env
            .insert(name.clone(), scope.render_all(&[template])?.pop());
    }
    Ok(())
}

fn seconds(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

/// Fills in every template of every case, so that a mistake shows before the first run.
pub(super) fn rehearse(plan: &Plan) -> Result<(), String> {
    let one = |case: &Case| {
        let seats = case
            .machines
            .iter()
            .map(|it| (it.name.clone(), Seat::example()))
            .collect();
        let recipe = Recipe::new(plan, case, &seats);
        needs(plan, case)?;
        recipe.uploads()?;
        recipe.switch()?;
        (case.machines.iter()).try_for_each(|it| recipe.expectation(it).map(drop))?;
        recipe.measurement(false)?;
        recipe
            .workload
            .metric
            .iter()
            .try_for_each(|it| recipe.probe(it).map(drop))?;
        Phase::ALL
            .into_iter()
            .try_for_each(|phase| recipe.tasks(phase).map(drop))
    };
    (plan.cases.iter()).try_for_each(|case| {
        one(case).map_err(|why: String| format!("workload `{}`: {why}", case.key.workload))
    })
}
