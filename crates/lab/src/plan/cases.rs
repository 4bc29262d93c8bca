//! From a plan's matrix to its cases, and the hosts that each needs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::schema::{Document, Host, Matrix, Phase, Reboot, Scalar, Values, Workload};
use super::scope::Scope;
use crate::hosts::{Backend, GuestSpec, Kind, Machine};
use crate::reboot::Boot;
use crate::store;

const MAX_CASES: usize = 20_000;

/// One workload, with one value of each parameter, under one variant.
#[derive(Clone, Debug)]
pub struct Case {
    /// What the database knows it by.
    pub key: store::Case,
    /// Cases that differ only in their variant share this number, and are compared.
    pub point: usize,
    /// Those that differ in their cores too share this one, and run on the same machines.
    pub series: usize,
    /// The hosts that take part.
    pub machines: Vec<Machine>,
    /// How many CPUs some of them have to themselves.
    pub cores: BTreeMap<String, usize>,
    /// The length of one run.
    pub seconds: u32,
    /// That of the warm-up before it.
    pub warmup_seconds: u32,
    pub(crate) workload: usize,
    pub(crate) variant: usize,
    /// The host on which the workload's command runs.
    pub(crate) driver: String,
    pub(crate) scope: Scope,
}

impl Case {
    /// Its workload and parameters.
    pub fn label(&self) -> String {
        let parameters = self
            .key
            .parameters
            .iter()
            .map(|(name, value)| format!(" {name}={value}"));
        self.key.workload.clone() + &parameters.collect::<String>()
    }
}

pub(super) fn expand(plan: &Document, remote: bool) -> Result<Vec<Case>, String> {
    let (mut cases, mut points, mut series, mut room) = (Vec::new(), 0, BTreeMap::new(), MAX_CASES);
    for (index, workload) in plan.workload.iter().enumerate() {
        let mut matrix = plan.matrix.clone();
        matrix.extend(workload.matrix.clone());
        let size =
            (matrix.values()).try_fold(plan.variant.len(), |size, it| size.checked_mul(it.len()));
        room = size
            .and_then(|size| room.checked_sub(size))
            .ok_or_else(|| {
                format!("its matrix has over {MAX_CASES} cases; take values out, or split the plan")
            })?;
        for parameters in combinations(&matrix) {
            let before = cases.len();
            for variant in 0..plan.variant.len() {
                let case = case(plan, (index, variant), &parameters, remote);
                let Some(mut case) =
                    case.map_err(|why| format!("workload `{}`: {why}", workload.name))?
                else {
                    continue;
                };
                let mut rest = case.key.parameters.clone();
                rest.retain(|name, _| Some(name) != plan.scale.as_ref());
                let next = series.len();
                case.series = *series.entry((index, rest)).or_insert(next);
                case.point = points;
                cases.push(case);
            }
            points += usize::from(cases.len() > before);
        }
    }
    match cases.is_empty() {
        true => Err("every case is left out; check each `when`, [[exclude]] and --set".to_owned()),
        false => Ok(cases),
    }
}

fn combinations(matrix: &Matrix) -> Vec<Values> {
    matrix
        .iter()
        .fold(vec![Values::new()], |earlier, (name, values)| {
            let with = |(some, value): (&Values, &Scalar)| {
                some.clone()
                    .into_iter()
                    .chain([(name.clone(), value.clone())])
                    .collect()
            };
            earlier
                .iter()
                .flat_map(|some| values.iter().map(move |it| (some, it)))
                .map(with)
                .collect()
        })
}

fn case(
    plan: &Document,
    place: (usize, usize),
    parameters: &Values,
    remote: bool,
) -> Result<Option<Case>, String> {
    let (workload, variant) = (&plan.workload[place.0], &plan.variant[place.1]);
    let mut scope = Scope::default();
    for values in [&plan.values, &workload.values, &variant.values, parameters] {
        scope.values.extend(values.clone());
    }
    scope.set("workload", &workload.name);
    scope.set("variant", &variant.name);
    (scope.values).insert("remote".to_owned(), Scalar::Flag(remote));
    if !scope.holds(workload.when.as_deref())? || !scope.holds(variant.when.as_deref())? {
        return Ok(None);
    }
    for exclusion in &plan.exclude {
        if excludes(exclusion, &scope).map_err(|why| format!("[[exclude]]: {why}"))? {
            return Ok(None);
        }
    }

    let driver = driver(plan, workload, &scope)?;
    let mut needed = select(plan, &scope, &workload.hosts)?;
    for service in Phase::Service.steps(plan, workload) {
        if scope.holds(service.when.as_deref())? {
            if service.on.is_empty() && plan.host.len() > 1 {
                return Err("a [[service]] does not say where it runs; give it `on`".to_owned());
            }
            needed.extend(select(plan, &scope, &service.on)?);
        }
    }
    needed.push(driver);
    let mut machines = Vec::new();
    for (number, host) in plan.host.iter().enumerate() {
        if needed.contains(&host.name.as_str()) {
            let kind =
                kind(host, &scope, remote).map_err(|why| format!("host `{}`: {why}", host.name))?;
            let rank = plan.host[..number]
                .iter()
                .filter(|it| it.role() == host.role())
                .count();
            let (name, role) = (host.name.clone(), host.role().to_owned());
            let boot = boot(host, &scope).map_err(|why| format!("host `{name}`: {why}"))?;
            machines.push(Machine {
                boot: boot.filter(|_| !matches!(kind, Kind::Guest(_))),
                name,
                role,
                number,
                rank,
                kind,
            });
        }
    }
    let mut cores = BTreeMap::new();
    for (host, template) in &workload.cores {
        let count = count(&scope, "cores", Some(template))?;
        for host in select(plan, &scope, std::slice::from_ref(host))? {
            cores.extend(
                count
                    .filter(|_| needed.contains(&host))
                    .map(|it| (host.to_owned(), it as usize)),
            );
        }
    }
    Ok(Some(Case {
        key: store::Case {
            workload: workload.name.clone(),
            parameters: parameters
                .iter()
                .map(|(name, it)| (name.clone(), it.to_string()))
                .collect(),
            variant: variant.name.clone(),
            metric: (workload.judge.clone())
                .or_else(|| Some(workload.metric.first()?.name.clone())),
            better: workload.better,
        },
        point: 0,
        series: 0,
        machines,
        cores,
        seconds: workload.seconds.unwrap_or(plan.run.seconds),
        warmup_seconds: workload.warmup_seconds.unwrap_or(plan.run.warmup_seconds),
        workload: place.0,
        variant: place.1,
        driver: driver.to_owned(),
        scope,
    }))
}

fn excludes(exclusion: &Matrix, scope: &Scope) -> Result<bool, String> {
    for (name, values) in exclusion.iter().filter(|it| it.0 != "when") {
        let value = scope.values.get(name).map(Scalar::to_string);
        if !values.iter().any(|it| Some(it.to_string()) == value) {
            return Ok(false);
        }
    }
    let when = exclusion
        .get("when")
        .and_then(|it| it.first())
        .map(Scalar::to_string);
    scope.holds(when.as_deref())
}

fn driver<'a>(plan: &'a Document, workload: &Workload, scope: &Scope) -> Result<&'a str, String> {
    let clients = plan
        .host
        .iter()
        .filter(|it| it.role() == "client" || plan.host.len() == 1);
    let hosts = match &workload.on {
        Some(on) => select(plan, scope, std::slice::from_ref(on))?,
        None => clients.map(|it| it.name.as_str()).collect(),
    };
    match hosts[..] {
        [one] => Ok(one),
        _ => Err("its command runs on one host; name that with `on`".to_owned()),
    }
}

/// The hosts that `on` names, by their own name or by their role.
pub(super) fn select<'a>(
    plan: &'a Document,
    scope: &Scope,
    on: &[String],
) -> Result<Vec<&'a str>, String> {
    let words = scope.render_all(on)?;
    let is = |host: &Host, word: &str| host.name == word || host.role() == word;
    if let Some(word) = words
        .iter()
        .find(|word| !plan.host.iter().any(|host| is(host, word)))
    {
        let names: Vec<_> = plan.host.iter().map(|it| it.name.as_str()).collect();
        return Err(format!(
            "no [[host]] has the name or role `{word}`; there are {}",
            names.join(", ")
        ));
    }
    let hosts = plan
        .host
        .iter()
        .filter(|host| words.iter().any(|word| is(host, word)));
    Ok(hosts.map(|host| host.name.as_str()).collect())
}

fn kind(host: &Host, scope: &Scope, remote: bool) -> Result<Kind, String> {
    let text =
        |template: &Option<String>| Ok::<_, String>(scope.render_all(template.as_slice())?.pop());
    Ok(
        match text(&host.kind)?.map(|it| it.to_lowercase()).as_deref() {
            None if remote => Kind::Ssh,
            None | Some("namespace") => Kind::Namespace,
            Some("local") => Kind::Local,
            Some("ssh") => Kind::Ssh,
            Some("guest") => Kind::Guest(GuestSpec {
                vcpus: count(scope, "vcpus", host.vcpus.as_ref())?.unwrap_or(1),
                memory_mib: count(scope, "memory_mib", host.memory_mib.as_ref())?.unwrap_or(1024),
                backend: backend(host, scope)?,
                disk_mib: count(scope, "disk_mib", host.disk_mib.as_ref())?,
                emulated_cpu: text(&host.emulated_cpu)?,
                kernel: text(&host.kernel)?.map(PathBuf::from),
                kernel_args: text(&host.kernel_args)?.unwrap_or_default(),
                modules: scope.render_all(&host.modules)?,
                vfio: scope.render_all(&host.vfio)?,
                qemu_args: scope.render_all(&host.qemu_args)?,
            }),
            Some(other) => {
                return Err(format!(
                    "kind = {other:?}: choose namespace, local, guest or ssh"
                ));
            }
        },
    )
}

fn boot(host: &Host, scope: &Scope) -> Result<Option<Boot>, String> {
    let text =
        |template: &Option<String>| Ok::<_, String>(scope.render_all(template.as_slice())?.pop());
    let boot = |reboot: &Reboot| {
        Ok(Boot {
            args: text(&host.kernel_args)?.unwrap_or_default(),
            without: text(&reboot.without)?.unwrap_or_default(),
            kernel: text(&host.kernel)?,
            microcode: text(&reboot.microcode)?,
        })
    };
    host.reboot.as_ref().map(boot).transpose()
}

fn backend(host: &Host, scope: &Scope) -> Result<Backend, String> {
    let name = scope.render_all(host.backend.as_slice())?.pop();
    let io_cores = scope.render_all(host.io_cores.as_slice())?.pop();
    match (
        name.map(|it| it.to_lowercase()).as_deref(),
        io_cores.as_deref().map(str::trim),
    ) {
        (None | Some("qemu"), _) => Ok(Backend::Qemu),
        (Some("vhost"), _) => Ok(Backend::Vhost),
        (Some("skvm"), None | Some("auto")) => Ok(Backend::Skvm(None)),
        (Some("skvm"), Some(text)) => (text.parse().map(|it| Backend::Skvm(Some(it))))
            .map_err(|_| format!("`io_cores` comes to {text:?}; make it a whole number, or auto")),
        (Some(other), _) => Err(format!("backend = {other:?}: choose qemu, vhost or skvm")),
    }
}

fn count(scope: &Scope, key: &str, template: Option<&Scalar>) -> Result<Option<u32>, String> {
    let parse = |text: String| {
        let count = text.trim().parse().ok().filter(|&count| count > 0);
        count.ok_or_else(|| format!("`{key}` comes to {text:?}; make it a whole number above 0"))
    };
    scope
        .render_all(template.as_slice())?
        .pop()
        .map(parse)
        .transpose()
}
