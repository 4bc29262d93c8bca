//! The mistakes that show in a plan without its cases.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::schema::{Command, Document, Host, Phase, Variant, Workload};
use super::{overrides, recipe, scope};
use crate::import::FORMATS;

const MAX_HOSTS: usize = 64;
const MAX_REPEATS: u32 = 10_000;

/// Gives a plan the host and the variant that it may leave out, and checks its names.
pub(super) fn complete(plan: &mut Document) -> Result<(), String> {
    if plan.host.is_empty() {
        plan.host.push(Host {
            name: "main".to_owned(),
            ..Host::default()
        });
    }
    if plan.variant.is_empty() {
        plan.variant.push(Variant {
            name: "default".to_owned(),
            ..Variant::default()
        });
    }
    if plan.workload.is_empty() {
        return Err("it has no [[workload]]; add one, with a `name` and a `command`".to_owned());
    }
    if plan.host.len() > MAX_HOSTS {
        return Err(format!("a plan has at most {MAX_HOSTS} hosts; split it"));
    }
    distinct("[[host]]", plan.host.iter().map(|it| it.name.as_str()))?;
    distinct(
        "[[variant]]",
        plan.variant.iter().map(|it| it.name.as_str()),
    )?;
    distinct(
        "[[workload]]",
        plan.workload.iter().map(|it| it.name.as_str()),
    )?;
    distinct(
        "[[file]]",
        plan.file.iter().map(|it| recipe::file_name(&it.from)),
    )?;
    plan.host
        .iter()
        .try_for_each(|host| word("host", &host.name))?;
    if let Some(baseline) = &plan.baseline
        && plan.variant.iter().all(|it| it.name != *baseline)
    {
        return Err(format!(
            "baseline = {baseline:?}: there is no such [[variant]]"
        ));
    }
    let names = names(plan)?;
    for variant in &plan.variant {
        if let Some(other) = &variant.against
            && plan.variant.iter().all(|it| it.name != *other)
        {
            return Err(format!("against = {other:?}: there is no such [[variant]]"));
        }
        if variant.apply.is_some() && variant.restore.is_none() {
            return Err(format!(
                "variant `{}` has `apply` but no `restore`; say how to put things back, or write restore = \"true\"",
                variant.name
            ));
        }
        let commands = [&variant.apply, &variant.check, &variant.restore];
        (commands.into_iter().flatten())
            .try_for_each(|it| command(it, &names))
            .map_err(|why| format!("variant `{}`: {why}", variant.name))?;
    }
    for own in &plan.workload {
        workload(plan, own, &names).map_err(|why| format!("workload `{}`: {why}", own.name))?;
    }
    Ok(())
}

/// Checks the names of all constants and parameters, and where they are used, and gives them.
fn names(plan: &Document) -> Result<BTreeSet<&str>, String> {
    let of_workloads = plan.workload.iter().flat_map(|it| it.matrix.keys());
    let parameters: BTreeSet<_> = plan.matrix.keys().chain(of_workloads).collect();
    let constants = (plan.values.keys())
        .chain(plan.workload.iter().flat_map(|it| it.values.keys()))
        .chain(plan.variant.iter().flat_map(|it| it.values.keys()));
    let mut names: BTreeSet<_> = scope::GIVEN.into();
    let settings = overrides::settings(&plan.run);
    for name in constants.clone().chain(parameters.iter().copied()) {
        word("name", name)?;
        if settings.contains_key(name) {
            return Err(format!(
                "`{name}` is a key of [run]; move it there, or choose another name"
            ));
        }
        if scope::GIVEN.contains(&name.as_str()) || name == "when" || name.starts_with("address_") {
            return Err(format!("the lab itself sets `{name}`; choose another name"));
        }
        names.insert(name);
    }
    if let Some(both) = constants.clone().find(|name| parameters.contains(name)) {
        return Err(format!(
            "`{both}` is both a value and a parameter; remove one"
        ));
    }
    if let Some(scale) = plan
        .scale
        .as_ref()
        .filter(|name| !parameters.contains(name))
    {
        return Err(format!("scale = {scale:?}: [matrix] has no such parameter"));
    }
    for exclusion in &plan.exclude {
        let is_known = |key: &&String| {
            parameters.contains(key) || ["workload", "variant", "when"].contains(&key.as_str())
        };
        if let Some(key) = exclusion.keys().find(|key| !is_known(key)) {
            return Err(format!(
                "[[exclude]] names `{key}`, which is no parameter; use one, `workload`, `variant` or `when`"
            ));
        }
        if exclusion.is_empty() {
            return Err("an [[exclude]] is empty; say what it leaves out".to_owned());
        }
    }
    Ok(names)
}

fn workload(plan: &Document, own: &Workload, names: &BTreeSet<&str>) -> Result<(), String> {
    command(&own.command, names)?;
    for phase in Phase::ALL {
        for step in phase.steps(plan, own) {
            let wrong = |why: &str| format!("a [[{}]]: {why}", phase.word());
            if step.ready.is_some() && phase != Phase::Service {
                return Err(wrong("only a [[service]] has `ready`"));
            }
            let commands = [Some(&step.command), step.undo.as_ref(), step.ready.as_ref()];
            (commands.into_iter().flatten())
                .try_for_each(|it| command(it, names))
                .map_err(|why| wrong(&why))?;
        }
    }
    if let Some(format) = own.format.as_deref()
        && !["auto", "none"].contains(&format)
        && !FORMATS.contains(&format)
    {
        return Err(format!(
            "format = {format:?}: choose auto, none or one of {}",
            FORMATS.join(", ")
        ));
    }
    own.fail_if.as_deref().map(pattern).transpose()?;
    distinct(
        "[[workload.metric]]",
        own.metric.iter().map(|it| it.name.as_str()),
    )?;
    for metric in &own.metric {
        let wrong = |why: &str| format!("metric `{}`: {why}", metric.name);
        metric
            .command
            .iter()
            .try_for_each(|it| command(it, names))
            .map_err(|why| wrong(&why))?;
        match (&metric.pattern, &metric.json) {
            (Some(_), Some(_)) => return Err(wrong("give it `pattern` or `json`, not both")),
            (Some(text), None) if pattern(text).map_err(|why| wrong(&why))?.captures_len() < 2 => {
                return Err(wrong("put the number in brackets, as in 'rate: ([0-9.]+)'"));
            }
            (None, Some(pointer)) if !pointer.starts_with('/') => {
                return Err(wrong("`json` is a JSON pointer, such as \"/end/rate\""));
            }
            (None, None) if metric.command.is_none() => {
                return Err(wrong(
                    "give it a `pattern`, a `json` pointer or a `command`",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks what `--set` may have changed.
pub(super) fn settings(plan: &Document) -> Result<(), String> {
    let run = &plan.run;
    if run.min_repeats == 0 || run.min_repeats > run.max_repeats || run.max_repeats > MAX_REPEATS {
        return Err(format!(
            "[run] has min_repeats = {} and max_repeats = {}; let them rise, from 1 to {MAX_REPEATS}",
            run.min_repeats, run.max_repeats
        ));
    }
    for (key, value) in [
        ("seconds", run.seconds.into()),
        ("precision_percent", run.precision_percent),
        ("max_failures", run.max_failures.into()),
        ("patience_seconds", run.patience_seconds.into()),
    ] {
        if value <= 0.0 || !value.is_finite() {
            return Err(format!("[run] has {key} = {value}; make it more than 0"));
        }
    }
    let of_workloads = plan.workload.iter().flat_map(|it| &it.matrix);
    for (name, values) in plan.matrix.iter().chain(of_workloads) {
        let different: BTreeSet<_> = values.iter().map(ToString::to_string).collect();
        if values.is_empty() || different.len() < values.len() {
            return Err(format!(
                "the parameter `{name}` has no value, or one twice; list each once"
            ));
        }
    }
    Ok(())
}

fn command(command: &Command, names: &BTreeSet<&str>) -> Result<(), String> {
    match command {
        Command::Arguments(words) if words.is_empty() => Err("a command is empty".to_owned()),
        Command::Arguments(_) => Ok(()),
        Command::Script(script) => {
            let mut meant = script.split("{{").skip(1).filter_map(|rest| {
                rest.trim_start()
                    .split(|c: char| !is_word_character(c))
                    .next()
            });
            match meant.find(|name| names.contains(name)) {
                None => Ok(()),
                Some(name) => Err(format!(
                    "a script is no template, since a value could then run as code; write \"${name}\" \
                     for {{{{ {name} }}}}, or give the command as a list of arguments"
                )),
            }
        }
    }
}

fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| format!("'{text}' is no regular expression: {error}"))
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_'
}

/// It becomes the name of a shell variable, and must not be one that the shell or a loader heeds.
fn word(what: &str, name: &str) -> Result<(), String> {
    match name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_word_character)
    {
        true => Ok(()),
        false => Err(format!(
            "the {what} {name:?} may have only a to z, digits and `_`, and starts with a letter"
        )),
    }
}

fn distinct<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        if name.is_empty() || !seen.insert(name) {
            return Err(format!(
                "a {what} has the name {name:?}, which is empty or taken; give each its own"
            ));
        }
    }
    Ok(())
}
