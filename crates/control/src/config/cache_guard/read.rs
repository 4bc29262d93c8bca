//! Reads and checks the table.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{CacheGuard, CacheLevel, DetectorKind, GuardMode, Probing, Response};
use crate::config::Error;
use crate::config::table::{Table, Value};

pub(in crate::config) fn read(table: Table<'_>) -> Result<CacheGuard, Error> {
    let default = CacheGuard::default();
    let seconds = |key, default| {
        let seconds = table.read(key, |it| it.number(1..=86_400u32))?;
        Ok::<_, Error>(seconds.map_or(default, |it| Duration::from_secs(it.into())))
    };
    let small = |key, most: u8| table.read(key, |it| it.number(1..=most));
    let period = table.read("period_us", |it| it.number(20..=100_000u32))?;
    let guard = CacheGuard {
        mode: table.read("mode", mode)?.unwrap_or(default.mode),
        protect: table.read("protect", texts)?.unwrap_or_default(),
        responses: (table.read("responses", responses)?).unwrap_or(default.responses),
        hold: seconds("hold_seconds", default.hold)?,
        only_listed: table
            .read("scope", only_listed)?
            .unwrap_or(default.only_listed),
        level: table.read("level", level)?.unwrap_or(default.level),
        hook: table.read("hook", Value::path)?,
        detector: (table.read("detector", detector)?).unwrap_or(default.detector),
        baseline: table.read("baseline", Value::path)?,
        period: period.map_or(default.period, |it| Duration::from_micros(it.into())),
        events: table.read("events", events)?.unwrap_or_default(),
        probe: table.read("probe", probing)?.unwrap_or(default.probe),
        record: table.read("record", Value::path)?,
        replay: table.read("replay", Value::path)?,
        spare_cpus: table.read("spare_cpus", Value::cpus)?.unwrap_or_default(),
        noise_lines: small("noise_lines", 32)?.unwrap_or(default.noise_lines),
        noise_in_all_sets: (table.read("noise_sets", all_sets)?)
            .unwrap_or(default.noise_in_all_sets),
        noise_percent: small("noise_percent", 100)?.unwrap_or(default.noise_percent),
        throttle_percent: small("throttle_percent", 99)?.unwrap_or(default.throttle_percent),
        remap: seconds("remap_seconds", default.remap)?,
    };
    if guard.mode == GuardMode::Proactive && guard.protect.is_empty() {
        let mode = table.require("mode")?;
        return Err(mode.expected("another mode, or a `protect` that names the VMs to shield"));
    }
    for (key, needs_cpus) in [
        ("responses", guard.responses.contains(&Response::Noise)),
        ("probe", guard.probe != Probing::Off),
    ] {
        if needs_cpus && guard.spare_cpus.is_empty() {
            let value = table.require(key)?;
            return Err(value.expected("a `spare_cpus` too: noise and the probe monitor need CPUs"));
        }
    }
    if let Some(replay) = table.get("replay")
        && let Some(other) = table.get("record").or(table.get("events"))
    {
        return Err(other.conflict(replay, "no counter is read during a replay"));
    }
    Ok(guard)
}

fn texts(value: Value<'_>) -> Result<Vec<String>, Error> {
    let text = |item: Value<'_>| match item.text()?.trim() {
        "" => Err(item.expected("text that is not empty")),
        text => Ok(text.to_owned()),
    };
    value.items().into_iter().map(text).collect()
}

fn events(value: Value<'_>) -> Result<Vec<String>, Error> {
    const FORM: &str = "accesses, misses and perhaps instructions, \
                        such as [\"cpu/cache-references/\", \"cpu/cache-misses/\"]";
    let events = Some(texts(value)?).filter(|it| matches!(it.len(), 2 | 3));
    events.ok_or_else(|| value.expected(FORM))
}

fn responses(value: Value<'_>) -> Result<BTreeSet<Response>, Error> {
    const NAMES: &str = "a list of \"separate-caches\", \"separate-cores\", \"partition\", \
                         \"unmerge\", \"remap\", \"noise\", \"throttle\" and \"pause\"";
    let response = |item: Value<'_>| {
        let name = item.word();
        let found = Response::ALL.into_iter().find(|it| it.to_string() == name);
        found.ok_or_else(|| item.expected(NAMES))
    };
    value.items().into_iter().map(response).collect()
}

fn mode(value: Value<'_>) -> Result<GuardMode, Error> {
    match value.word().as_str() {
        "observe" => Ok(GuardMode::Observe),
        "reactive" => Ok(GuardMode::Reactive),
        "proactive" => Ok(GuardMode::Proactive),
        _ => Err(value.expected("\"observe\", \"reactive\" or \"proactive\"")),
    }
}

fn detector(value: Value<'_>) -> Result<DetectorKind, Error> {
    match value.word().as_str() {
        "default" => Ok(DetectorKind::Default),
        "paper" => Ok(DetectorKind::Paper),
        _ => Err(value.expected("\"default\" or \"paper\"")),
    }
}

fn only_listed(value: Value<'_>) -> Result<bool, Error> {
    match value.word().as_str() {
        "all" => Ok(false),
        "listed" => Ok(true),
        _ => Err(value.expected("\"all\" or \"listed\"")),
    }
}

fn all_sets(value: Value<'_>) -> Result<bool, Error> {
    match value.word().as_str() {
        "busy" => Ok(false),
        "all" => Ok(true),
        _ => Err(value.expected("\"busy\" or \"all\"")),
    }
}

fn level(value: Value<'_>) -> Result<CacheLevel, Error> {
    match value.word().as_str() {
        "l1" => Ok(CacheLevel::L1),
        "l2" => Ok(CacheLevel::L2),
        "last" => Ok(CacheLevel::Last),
        _ => Err(value.expected("\"l1\", \"l2\" or \"last\"")),
    }
}

fn probing(value: Value<'_>) -> Result<Probing, Error> {
    match value.word().as_str() {
        "off" => Ok(Probing::Off),
        "suspicion" => Ok(Probing::Suspicion),
        "always" => Ok(Probing::Always),
        _ => Err(value.expected("\"off\", \"suspicion\" or \"always\"")),
    }
}
