//! `[guard]`: what `skvm guard run` watches.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::table::{CACHE, COUNTER, FUNCTION, GUARD, SRIOV, Table, Unique, Value};
use super::{CacheGuard, Error, cache_guard};

/// 1% above the highest legal rate that Richter et al. saw on an Intel 82576.
const DEFAULT_RATE: u32 = 420_000;
/// Random arrivals at 99% of any rate get this far ahead of it once in e^40 times.
const LEAST_DEFAULT_BURST: u32 = 2000;
const MAX_RATE: u32 = 1_000_000_000;
/// The message about it has the number too.
const MAX_FUNCTIONS: usize = 4096;

/// The depth of the bucket for `rate`, unless another is given: 10 ms of writes.
pub fn default_burst(rate: u32) -> u32 {
    (rate / 100).max(LEAST_DEFAULT_BURST)
}

/// The guards' settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    /// The only means of throttling to use. Unset: the first of [`Means::ALL`] that works.
    pub throttle: Option<Means>,
    /// The time that is split into running and waiting.
    pub slice: Duration,
    /// How often a counter without interrupts is read while nothing is wrong.
    pub poll: Duration,
    /// The virtual functions.
    pub functions: Vec<Function>,
    /// The cache guard, if there is to be one.
    pub cache: Option<CacheGuard>,
}

impl Default for Guard {
    fn default() -> Self {
        Self {
            throttle: None,
            slice: Duration::from_micros(500),
            poll: Duration::from_millis(10),
            functions: Vec::new(),
            cache: None,
        }
    }
}

/// A way to take CPU time from a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Means {
    /// Its control group's CPU quota.
    Quota,
    /// Its control group's freezer.
    Freezer,
    /// SIGSTOP and SIGCONT.
    Signals,
}

impl Means {
    /// The cheapest first.
    pub const ALL: [Self; 3] = [Self::Quota, Self::Freezer, Self::Signals];
}

impl fmt::Display for Means {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Quota => "quota",
            Self::Freezer => "freezer",
            Self::Signals => "signals",
        })
    }
}

/// What happens to a VM that floods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// It is reported.
    Alert,
    /// It is held to its rate.
    Throttle,
    /// Its QEMU is ended.
    Stop,
}

/// One SR-IOV virtual function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Its name.
    pub name: String,
    /// Its PCI address, as sysfs writes it.
    pub address: Option<String>,
    /// Where its writes are counted.
    pub counter: CounterSource,
    /// The VM that has it. Unset: whichever holds `address`.
    pub vm: Option<String>,
    /// Its legal rate.
    pub writes_per_second: u32,
    /// How far it may be ahead of that.
    pub burst_writes: u32,
    /// What a flood brings about.
    pub action: Action,
}

/// Where a count comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterSource {
    /// A file that holds it.
    File(PathBuf),
    /// One of the figures that `ethtool -S` shows.
    Statistic {
        /// The network interface.
        interface: String,
        /// The figure's name.
        name: String,
    },
    /// An event, as `perf stat -e` takes it: `PMU/TERM,…/`.
    Perf(String),
    /// The `memory_region_ops_write` lines of QEMU's trace.
    Trace {
        /// The file, pipe or device that they arrive in.
        path: PathBuf,
        /// The addresses that count. Unset: the function's BARs.
        range: Option<RangeInclusive<u64>>,
    },
    /// The monitor of `hw/`.
    Monitor {
        /// The PCI address of its physical function.
        address: String,
        /// The virtual function's number in that, from 0.
        vf: u16,
    },
}

pub(super) fn read(tops: &[Table<'_>]) -> Result<Guard, Error> {
    let (mut guard, mut settings) = (Guard::default(), Unique::new("key"));
    let (mut names, mut addresses) = (Unique::new("name"), Unique::new("address"));
    let mut counters = Unique::new("counter");
    for top in tops {
        let Some(table) = top.read("guard", |value| value.table(&GUARD))? else {
            continue;
        };
        if let Some(value) = table.get("throttle") {
            settings.claim("throttle", value)?;
            guard.throttle = means(value)?;
        }
        if let Some(value) = table.get("sriov") {
            settings.claim("sriov", value)?;
            let table = value.table(&SRIOV)?;
            let slice = table.read("slice_us", |it| it.number(100..=50_000u32))?;
            let poll = table.read("poll_ms", |it| it.number(1..=10_000u32))?;
            guard.slice = slice.map_or(guard.slice, |it| Duration::from_micros(it.into()));
            guard.poll = poll.map_or(guard.poll, |it| Duration::from_millis(it.into()));
        }
        if let Some(value) = table.get("cache") {
            settings.claim("cache", value)?;
            guard.cache = Some(cache_guard::read(value.table(&CACHE)?)?);
        }
        for table in table.tables("function", &FUNCTION)? {
            let (function, name) = (function(table)?, table.require("name")?);
            if guard.functions.len() == MAX_FUNCTIONS {
                return Err(name.expected("at most 4,096 functions"));
            }
            names.claim(function.name.clone(), name)?;
            // A read clears a monitor's count, so each of two would see only a part.
            if let CounterSource::Monitor { address, vf } = &function.counter {
                counters.claim((address.clone(), *vf), table.require("counter")?)?;
            }
            if let Some(address) = &function.address {
                addresses.claim(address.clone(), table.get("address").unwrap_or(name))?;
            }
            guard.functions.push(function);
        }
    }
    Ok(guard)
}

fn function(table: Table<'_>) -> Result<Function, Error> {
    let name = table.require("name")?.name()?;
    let address = table
        .read("address", address)?
        .or_else(|| pci_address(name));
    let rate = table.read("writes_per_second", |it| it.number(1..=MAX_RATE))?;
    let rate = rate.unwrap_or(DEFAULT_RATE);
    let burst = table.read("burst_writes", |it| it.number(1..=MAX_RATE))?;
    Ok(Function {
        name: name.to_owned(),
        counter: counter(table.require("counter")?, address.is_some())?,
        address,
        vm: table.read("vm", Value::text)?.map(str::to_owned),
        writes_per_second: rate,
        burst_writes: burst.unwrap_or(default_burst(rate)),
        action: table.read("action", action)?.unwrap_or(Action::Throttle),
    })
}

fn counter(value: Value<'_>, has_address: bool) -> Result<CounterSource, Error> {
    const ONE: &str =
        "one source, such as { file = \"/run/count\" }: file, statistic, perf, trace or monitor";
    if !value.toml().is_table() {
        return Err(value.expected(ONE));
    }
    let table = value.table(&COUNTER)?;
    let kinds = ["file", "statistic", "perf", "trace", "monitor"].into_iter();
    let [(kind, main)] = Vec::from_iter(kinds.filter_map(|it| Some((it, table.get(it)?))))[..]
    else {
        return Err(value.expected(ONE));
    };
    for (key, owner) in [
        ("interface", "statistic"),
        ("range", "trace"),
        ("vf", "monitor"),
    ] {
        if let Some(stray) = table.get(key).filter(|_| owner != kind) {
            return Err(stray.conflict(main, "it belongs to another kind of counter"));
        }
    }
    Ok(match kind {
        "file" => CounterSource::File(main.path()?),
        "perf" => CounterSource::Perf(main.text()?.trim().to_owned()),
        "statistic" => CounterSource::Statistic {
            interface: table.require("interface")?.name()?.to_owned(),
            name: main.text()?.trim().to_owned(),
        },
        "trace" => CounterSource::Trace {
            path: main.path()?,
            range: match has_address {
                true => table.read("range", range)?,
                false => Some(range(table.require("range")?)?),
            },
        },
        _ => CounterSource::Monitor {
            address: address(main)?,
            vf: table.require("vf")?.number(0..=255)?,
        },
    })
}

/// The domain may be left out, as `lspci` does.
fn pci_address(text: &str) -> Option<String> {
    let (rest, function) = text.trim().rsplit_once('.')?;
    let hex = |digits: &str| {
        u32::from_str_radix(digits, 16)
            .ok()
            .filter(|_| !digits.starts_with('+'))
    };
    let (domain, bus, slot) = match rest.split(':').map(hex).collect::<Option<Vec<_>>>()?[..] {
        [bus, slot] => (0, bus, slot),
        [domain, bus, slot] => (domain, bus, slot),
        _ => return None,
    };
    let function = hex(function).filter(|&it| it < 8 && slot < 32 && bus < 256)?;
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}"))
}

fn address(value: Value<'_>) -> Result<String, Error> {
    pci_address(value.text()?)
        .ok_or_else(|| value.expected("a PCI address, such as \"0000:03:10.2\""))
}

fn range(value: Value<'_>) -> Result<RangeInclusive<u64>, Error> {
    let text = value.text()?.to_ascii_lowercase();
    let hex = |it: &str| u64::from_str_radix(it.trim().trim_start_matches("0x"), 16).ok();
    let range = text
        .split_once('-')
        .and_then(|(low, high)| Some(hex(low)?..=hex(high)?));
    let range = range.filter(|it| !it.is_empty());
    range.ok_or_else(|| {
        value.expected("a first and a last address, such as \"0xfe800000-0xfe803fff\"")
    })
}

fn action(value: Value<'_>) -> Result<Action, Error> {
    match value.word().as_str() {
        "alert" => Ok(Action::Alert),
        "throttle" => Ok(Action::Throttle),
        "stop" => Ok(Action::Stop),
        _ => Err(value.expected("\"alert\", \"throttle\" or \"stop\"")),
    }
}

fn means(value: Value<'_>) -> Result<Option<Means>, Error> {
    let word = value.word();
    match Means::ALL.into_iter().find(|it| it.to_string() == word) {
        None if word != "auto" => {
            Err(value.expected("\"auto\", \"quota\", \"freezer\" or \"signals\""))
        }
        means => Ok(means),
    }
}
