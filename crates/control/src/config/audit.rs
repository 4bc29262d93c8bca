//! What the audit takes from a config: the tenants of `[[vm]]`, `[audit]`, and the CPUs that the other parts need.

use std::path::Path;

use serde::{Deserialize, Serialize};
use skvm_host::cpu::{self, Cpu};
use toml::value::Datetime;

use super::source::Source;
use super::table::{AUDIT, Table, Unique, Value, WAIVER};
use super::{Error, Sources, VERSION, Vm, parse};

/// The audit's settings. Nothing in them is checked against this host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Audit {
    /// VMs that the operator named.
    pub vms: Vec<Vm>,
    /// The CPUs that the real-time profile checks; none, if it is off.
    pub realtime_cpus: Vec<Cpu>,
    /// Findings that the operator accepts.
    pub waivers: Vec<Waiver>,
    /// What the daemon may poll on, if the config has anything for a daemon.
    pub cores: Option<IoCores>,
    /// The CPUs of the cache guard's noise and probe monitor.
    pub spare_cpus: Vec<Cpu>,
}

/// The bounds of `[cores]`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IoCores {
    /// Where they are taken from. Unset: all CPUs.
    pub pool: Option<Vec<Cpu>>,
    /// The fewest.
    pub min: usize,
    /// The most.
    pub max: usize,
}

/// The operator's word that some findings are acceptable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiver {
    /// Their id.
    pub finding: String,
    /// Only those about this subject.
    pub subject: Option<String>,
    /// Only those that concern no other VMs than these, unless it is empty.
    pub vms: Vec<String>,
    /// Why.
    pub reason: String,
    /// Its last day, as `2030-12-31`.
    pub until: Option<String>,
}

impl Audit {
    /// Reads the file at `path`, and its drop-in files.
    pub fn load(path: &Path) -> Result<Self, Error> {
        parse::audit(&Sources::gather(path, false)?)
    }

    /// Reads a main file and its drop-in files, each given with the path that messages call it by.
    pub fn parse(files: &[(String, String)]) -> Result<Self, Error> {
        let mut all = files.iter();
        let source = |(path, text): &(String, String)| Source::new(path.as_ref(), text.as_bytes());
        let Some(main) = all.next() else {
            return Ok(Self::default());
        };
        let mut sources = Sources::of(source(main)?);
        sources.drop_ins = all.map(source).collect::<Result<_, _>>()?;
        parse::audit(&sources)
    }

    /// A config with these settings, and nothing else.
    pub fn to_toml(&self) -> String {
        let settings = Settings {
            realtime_cpus: cpu::format_list(&self.realtime_cpus),
            waiver: &self.waivers,
        };
        let file = File {
            version: VERSION,
            vm: &self.vms,
            cores: self.cores.as_ref(),
            guard: (!self.spare_cpus.is_empty()).then(|| {
                let spare_cpus = cpu::format_list(&self.spare_cpus);
                toml::toml! { cache.spare_cpus = spare_cpus }
            }),
            audit: settings,
        };
        toml::to_string(&file).expect("texts, numbers and tables of them are TOML")
    }
}

#[derive(Serialize)]
struct File<'a> {
    version: u32,
    vm: &'a [Vm],
    cores: Option<&'a IoCores>,
    guard: Option<toml::Table>,
    audit: Settings<'a>,
}

#[derive(Serialize)]
struct Settings<'a> {
    realtime_cpus: String,
    waiver: &'a [Waiver],
}

pub(super) fn read(tops: &[Table<'_>], vms: Vec<Vm>) -> Result<Audit, Error> {
    let mut audit = Audit {
        vms,
        ..Audit::default()
    };
    let mut once = Unique::new("key");
    for top in tops {
        let Some(table) = top.read("audit", |value| value.table(&AUDIT))? else {
            continue;
        };
        if let Some(value) = table.get("realtime_cpus") {
            once.claim((), value)?;
            audit.realtime_cpus = value.cpus()?;
        }
        for table in table.tables("waiver", &WAIVER)? {
            let vms = table.list("vms").into_iter().map(words);
            audit.waivers.push(Waiver {
                finding: words(table.require("finding")?)?.to_ascii_lowercase(),
                subject: table.read("subject", words)?,
                vms: vms.collect::<Result<_, _>>()?,
                reason: words(table.require("reason")?)?,
                until: table.read("until", day)?,
            });
        }
    }
    Ok(audit)
}

fn words(value: Value<'_>) -> Result<String, Error> {
    match value.text()?.trim() {
        "" => Err(value.expected("text that is not empty")),
        text => Ok(text.to_owned()),
    }
}

fn day(value: Value<'_>) -> Result<String, Error> {
    let quoted = || value.toml().as_str()?.trim().parse::<Datetime>().ok();
    let moment = value.toml().as_datetime().copied().or_else(quoted);
    let day = moment.and_then(|it| it.date).map(|it| it.to_string());
    day.ok_or_else(|| value.expected("a date with the year first, such as 2030-12-31"))
}
