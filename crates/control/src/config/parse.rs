//! From the file's text to a [`Config`]: the top level, the cores and the VMs.

use std::path::PathBuf;
use std::time::Duration;

use skvm_host::account::{self, User};
use skvm_host::cpu::{self, Cpu};
use toml::de::DeTable;

use super::device::{self, check_socket};
use super::source::Source;
use super::table::{CORES, DROP_IN, PLACEMENT, TOP, Table, Unique, VM, Value};
use super::{
    COMPAT, Config, Cores, Error, IoCores, Placement, Problem, Sources, VERSION, Vm, placement,
};
use crate::sample::Aim;

pub(super) const DEFAULT_RUN_DIR: &str = "/run/skvm";
const DEFAULT_MAX_CORES: usize = 4;
const DEFAULT_POLL_US: u32 = 200;
const MAX_POLL_US: u32 = 10_000_000;
const DEFAULT_TARGET_DELAY_US: u32 = 50;
const MAX_TARGET_DELAY_US: u32 = 1_000_000;
/// Linux's `PID_MAX_LIMIT`.
const MAX_PID: u32 = 1 << 22;
/// A file that is TOML.
struct Document<'a> {
    source: &'a Source,
    entries: DeTable<'a>,
}

impl<'a> Document<'a> {
    fn parse(source: &'a Source) -> Result<Self, Error> {
        let entries = DeTable::parse(&source.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            source.mistake_on_line(offset, Problem::Syntax(error.message().replace('\n', "; ")))
        })?;
        let entries = entries.into_inner();
        Ok(Self { source, entries })
    }

    /// The main file, and then the others.
    fn parse_all(sources: &'a Sources) -> Result<Vec<Self>, Error> {
        let all = [&sources.main].into_iter().chain(sources.further());
        all.map(Self::parse).collect()
    }

    fn top(&self) -> Table<'_> {
        Table::top(self.source, &self.entries)
    }
}

/// The top level of each of `documents`, of which the first is the main file.
fn tops<'a>(documents: &'a [Document<'a>]) -> Result<Vec<Table<'a>>, Error> {
    let checked = documents.iter().enumerate().map(|(at, document)| {
        let top = document.top();
        // A later version may have keys that we lack, so it is looked at first.
        top.read("version", version)?;
        top.check_keys(if at == 0 { &TOP } else { &DROP_IN })
    });
    checked.collect()
}

/// Checks `sources` for a host with the CPUs `present`, which rise.
pub(super) fn config(sources: &Sources, present: &[Cpu]) -> Result<Config, Error> {
    let documents = Document::parse_all(sources)?;
    let tops = tops(&documents)?;
    let (source, top) = (&sources.main, tops[0]);

    let spare = spare_cpus(&tops)?;
    let no_keys = DeTable::new();
    let mut config = Config {
        run_dir: PathBuf::from(DEFAULT_RUN_DIR),
        socket_group: top.read("socket_group", socket_group)?,
        worker_user: top
            .read("worker_user", worker_user)?
            .unwrap_or_else(usual_user),
        compat: top.read("compat", compat)?.unwrap_or(COMPAT),
        cores: cores(source, top, present, &spare)?,
        placement: Placement::default(),
        metrics: super::metrics::read(top)?,
        fabric: super::fabric::read(top)?,
        vms: vms(&tops)?,
        switches: Vec::new(),
        nets: Vec::new(),
        disks: Vec::new(),
        rdmas: Vec::new(),
    };
    if let Some(run_dir) = top.get("run_dir") {
        config.run_dir = run_dir.path()?;
        check_socket(config.control_socket(), run_dir)?;
    }
    let table = top.read("placement", |value| value.table(&PLACEMENT))?;
    config.placement = placement::read(
        table.unwrap_or(Table::top(source, &no_keys)),
        &config.run_dir,
    )?;
    device::add_all(&tops, &tops, &mut config)?;
    // The daemon has no use for this, but a mistake should not wait for the next audit.
    super::audit::read(&tops, Vec::new())?;
    Ok(config)
}

/// The CPUs of the cache guard's noise and probe monitor.
fn spare_cpus(tops: &[Table<'_>]) -> Result<Vec<Cpu>, Error> {
    let guard = super::guard::read(tops)?;
    Ok(guard.cache.map(|it| it.spare_cpus).unwrap_or_default())
}

/// `[cores]` of `sources`, before the guard's CPUs are taken out.
pub(super) fn written_cores(sources: &Sources, present: &[Cpu]) -> Result<Cores, Error> {
    let main = Document::parse(&sources.main)?;
    cores(&sources.main, main.top(), present, &[])
}

/// The guards' part of `sources`.
pub(super) fn guard(sources: &Sources) -> Result<super::Guard, Error> {
    super::guard::read(&tops(&Document::parse_all(sources)?)?)
}

/// The audit's part of `sources`, which may be meant for another host.
pub(super) fn audit(sources: &Sources) -> Result<super::Audit, Error> {
    let documents = Document::parse_all(sources)?;
    let tops = tops(&documents)?;
    let mut audit = super::audit::read(&tops, vms(&tops)?)?;
    audit.spare_cpus = spare_cpus(&tops)?;
    let serves = |top: &Table<'_>| {
        ["cores", "net", "disk", "rdma"]
            .iter()
            .any(|it| top.get(it).is_some())
    };
    if tops.iter().any(serves) {
        let no_keys = DeTable::new();
        let table = tops[0].read("cores", |value| value.table(&CORES))?;
        let table = table.unwrap_or(Table::top(&sources.main, &no_keys));
        let min = table.read("min", count)?.unwrap_or(0);
        audit.cores = Some(IoCores {
            pool: table.read("pool", Value::cpus)?,
            min,
            max: table
                .read("max", count)?
                .unwrap_or(DEFAULT_MAX_CORES)
                .max(min),
        });
    }
    Ok(audit)
}

/// `config`, with the switches and devices of `sources` in place of its own.
pub(super) fn devices(sources: &Sources, config: &Config) -> Result<Config, Error> {
    let documents = Document::parse_all(sources)?;
    let (tops, mut config) = (tops(&documents)?, config.clone());
    device::add_all(&tops, &tops, &mut config)?;
    Ok(config)
}

/// `config`, with the switches of `sources` and no devices but those of `file`.
pub(super) fn devices_of(
    sources: &Sources,
    file: &Source,
    config: &Config,
) -> Result<Config, Error> {
    let (documents, file) = (Document::parse_all(sources)?, Document::parse(file)?);
    let mut config = config.clone();
    device::add_all(&tops(&documents)?, &[file.top()], &mut config)?;
    Ok(config)
}

/// Whether `source` has a NIC or a disk called `name`.
pub(super) fn has_device(source: &Source, name: &str) -> bool {
    Document::parse(source).is_ok_and(|document| {
        let tables = ["net", "disk", "rdma"].map(|key| document.top().list(key));
        let mut names = tables
            .iter()
            .flatten()
            .filter_map(|it| it.toml().get("name"));
        names.any(|it| it.get_ref().as_str() == Some(name))
    })
}

/// The `run_dir` of the main file `source`, unless that is wrong or the file is no TOML.
pub(super) fn run_dir(source: &Source) -> Option<PathBuf> {
    let document = Document::parse(source).ok()?;
    let run_dir = document.top().read("run_dir", Value::path).ok()?;
    Some(run_dir.unwrap_or_else(|| DEFAULT_RUN_DIR.into()))
}

/// The same, from what comes before the first table, which is enough whatever is wrong below.
pub(super) fn salvage_run_dir(source: &Source) -> Option<PathBuf> {
    let lines = || source.text.lines().map(str::trim_start);
    let head: Vec<_> = lines().take_while(|it| !it.starts_with('[')).collect();
    let head = Source {
        text: head.join("\n"),
        ..source.clone()
    };
    let document = Document::parse(&head).ok()?;
    // A misspelt or misplaced key must not lead to the default folder, and another daemon.
    let is_doubtful = document.top().get("run_dir").is_none()
        && (document.top().check_keys(&TOP).is_err() || lines().any(|it| it.starts_with("run")));
    run_dir(&head).filter(|_| !is_doubtful)
}

fn compat(value: Value<'_>) -> Result<u32, Error> {
    if value.integer() > Some(COMPAT.into()) {
        return Err(value.mistake(Problem::LaterCompat));
    }
    value.number(1..=COMPAT)
}

fn version(value: Value<'_>) -> Result<u32, Error> {
    if value.integer() > Some(VERSION.into()) {
        return Err(value.mistake(Problem::LaterVersion));
    }
    value.number(1..=VERSION)
}

fn socket_group(value: Value<'_>) -> Result<u32, Error> {
    // To chown, the highest number means "leave the group as it is".
    let ids = 0..=u32::MAX - 1;
    let Some(name) = value.toml().as_str() else {
        return value.number(ids);
    };
    account::group(name)
        .map_err(|error| value.mistake(Problem::Lookup(error)))?
        .or_else(|| name.parse().ok().filter(|id| ids.contains(id)))
        .ok_or_else(|| value.mistake(Problem::NoSuchGroup))
}

fn worker_user(value: Value<'_>) -> Result<User, Error> {
    let Some(name) = value.toml().as_str() else {
        return value.number(1..=u32::MAX - 1).map(User::numbered);
    };
    match account::user(name).map_err(|error| value.mistake(Problem::Lookup(error)))? {
        Some(User { uid: 0, .. }) => Err(value.expected("a user other than root")),
        Some(user) => Ok(user),
        None => Err(value.mistake(Problem::NoSuchUser)),
    }
}

/// The package makes the user skvm. Other daemons run as nobody too, and could signal the worker.
fn usual_user() -> User {
    account::user("skvm").ok().flatten().unwrap_or(User::NOBODY)
}

fn cores(source: &Source, top: Table<'_>, present: &[Cpu], spare: &[Cpu]) -> Result<Cores, Error> {
    let no_keys = DeTable::new();
    let table = top.read("cores", |value| value.table(&CORES))?;
    let table = table.unwrap_or(Table::top(source, &no_keys));
    let pool = table.read("pool", |value| pool(value, present))?;
    let mut pool = pool.unwrap_or_else(|| present.to_vec());
    let whole = pool.len();
    pool.retain(|cpu| !spare.contains(cpu));
    let min = table.read("min", count)?.unwrap_or(0);
    let max = table.read("max", count)?;
    if let Some(value) = table.get("min") {
        if let Some(other) = table.get("max").filter(|_| Some(min) > max) {
            return Err(value.conflict(other, "`min` is above `max`"));
        }
        if min > pool.len() {
            return Err(value.mistake(match min > whole {
                true => Problem::PoolTooSmall(whole),
                false => Problem::PoolIsSpare(pool.len()),
            }));
        }
    }
    let default_max = DEFAULT_MAX_CORES.min(pool.len().saturating_sub(1)).max(min);
    let poll_us = table.read("poll_us", |value| value.number(0..=MAX_POLL_US))?;
    Ok(Cores {
        min,
        // `max` only sets a ceiling, so one config can suit hosts of several sizes.
        max: max.unwrap_or(default_max).min(pool.len()),
        pool,
        poll: Duration::from_micros(poll_us.unwrap_or(DEFAULT_POLL_US).into()),
        aim: aim(table)?,
    })
}

fn aim(table: Table<'_>) -> Result<Aim, Error> {
    let wants_latency = table.read("aim", |value| match value.word().as_str() {
        "throughput" => Ok(false),
        "latency" => Ok(true),
        _ => Err(value.expected("\"throughput\" or \"latency\"")),
    })?;
    let target = table.read("target_delay_us", |value| match wants_latency {
        Some(true) => value.number(1..=MAX_TARGET_DELAY_US),
        _ => Err(value
            .expected("`aim = \"latency\"` beside it, since the aim `throughput` has no target")),
    })?;
    let target = Duration::from_micros(target.unwrap_or(DEFAULT_TARGET_DELAY_US).into());
    Ok(match wants_latency {
        Some(true) => Aim::Latency(target),
        _ => Aim::Throughput,
    })
}

fn count(value: Value<'_>) -> Result<usize, Error> {
    value.number(0..=u16::MAX).map(usize::from)
}

fn pool(value: Value<'_>, present: &[Cpu]) -> Result<Vec<Cpu>, Error> {
    let pool = value.cpus()?;
    if pool.is_empty() {
        return Err(value.expected("at least one CPU; leave the key out for all of them"));
    }
    match pool.iter().find(|cpu| present.binary_search(cpu).is_err()) {
        Some(&cpu) => Err(value.mistake(Problem::NoSuchCpu(cpu, cpu::format_list(present)))),
        None => Ok(pool),
    }
}

fn vms(tops: &[Table<'_>]) -> Result<Vec<Vm>, Error> {
    let mut names = Unique::new("VM name");
    let mut pids = Unique::new("pid");
    let mut vms = Vec::new();
    for table in Table::gather(tops, "vm", &VM)? {
        let value = table.require("name")?;
        let name = value.name()?;
        names.claim(name, value)?;
        let pid = table.read("pid", |value| {
            let pid = value.number(1..=MAX_PID)?;
            pids.claim(pid, value).map(|()| pid)
        })?;
        let tenant = table.read("tenant", Value::text)?.map(str::to_owned);
        vms.push(Vm {
            name: name.to_owned(),
            tenant,
            pid,
        });
    }
    Ok(vms)
}
