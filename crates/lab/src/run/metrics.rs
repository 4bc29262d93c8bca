//! From what a workload's command printed to its metrics.

use regex_lite::{Regex, RegexBuilder};
use skvm_host::text::tidy;

use crate::hosts::{MAX_OUTPUT, Reply};
use crate::import;
use crate::plan::schema::{Command, Metric, Workload};
use crate::reading::Reading;

/// The time that the command took, which every run has.
pub(super) const ELAPSED: &str = "elapsed";

/// What the importers make of a reply, if they are asked. Many tools report on standard error.
pub(super) fn recognise(workload: &Workload, reply: &Reply) -> Reading {
    let is_own = !workload.metric.is_empty() || workload.judge.as_deref() == Some(ELAPSED);
    let read = |bytes: &[u8]| match workload.format.as_deref() {
        Some("none") => Ok(Vec::new()),
        // A tool that we know still says whether its requests failed.
        None if is_own => import::read(bytes).map(|mut all| {
            all.retain(|it| it.tool != "numbers");
            all.sort_by_key(|it| it.failure.is_none());
            all.truncate(1);
            all
        }),
        None | Some("auto") => import::read(bytes),
        Some(format) => import::read_as(format, bytes),
    };
    let mut all = Reading::new(&tool(workload));
    match read(&reply.output).or_else(|error| read(reply.errors.as_bytes()).map_err(|_| error)) {
        _ if reply.output.len() > MAX_OUTPUT => {
            all.failure = Some(format!(
                "it printed over {} MiB; have it print less",
                MAX_OUTPUT >> 20
            ));
        }
        Ok(readings) => merge(&mut all, readings),
        Err(_) if is_own && workload.format.is_none() => {}
        Err(error) => {
            all.failure = Some(format!(
                "its output cannot be read: {error}; for a tool of your own, add a [[workload.metric]]"
            ));
        }
    }
    let fail_if = workload.fail_if.as_deref().map(pattern);
    if let Some(found) =
        fail_if.and_then(|it| Some(it.find(&printed(reply))?.as_str().trim().to_owned()))
    {
        all.failure.get_or_insert(format!("it printed `{found}`"));
    }
    all
}

/// One command may run several tools, but each only once.
fn merge(all: &mut Reading, readings: Vec<Reading>) {
    let mut readings = readings.into_iter();
    *all = readings.next().unwrap_or_else(|| all.clone());
    for reading in readings {
        if reading.tool == all.tool {
            all.failure = Some(format!(
                "its output holds several runs of {}; have it print one, and let the lab repeat it",
                all.tool
            ));
        }
        all.failure = all.failure.take().or(reading.failure);
        all.notes.extend(reading.notes);
        for (name, metric) in reading.metrics {
            all.metrics.entry(name).or_insert(metric);
        }
    }
}

pub(super) fn tool(workload: &Workload) -> String {
    match &workload.command {
        Command::Arguments(words) if !words[0].to_string().contains('{') => words[0].to_string(),
        _ => workload.name.clone(),
    }
}

/// Standard output, and then standard error.
pub(super) fn printed(reply: &Reply) -> String {
    tidy(&reply.output) + &reply.errors
}

fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text)
        .multi_line(true)
        .build()
        .expect("the plan was checked")
}

/// A metric of the user's. Of several matches the last counts, since a tool's summary comes last.
pub(super) fn extract(metric: &Metric, reply: &Reply) -> Result<f64, String> {
    let word = match (&metric.pattern, &metric.json) {
        (Some(text), _) => {
            let printed = printed(reply);
            let last = pattern(text).captures_iter(&printed).last();
            last.and_then(|it| Some(it.get(1)?.as_str().to_owned()))
                .ok_or_else(|| format!("nothing in the output matches '{text}'"))?
        }
        (None, Some(pointer)) => {
            let text = tidy(&reply.output);
            let starts = text
                .match_indices(['{', '['])
                .filter(|it| it.0 == 0 || text[..it.0].ends_with('\n'));
            let mut documents = starts.take(100).filter_map(|it| {
                serde_json::Deserializer::from_str(&text[it.0..])
                    .into_iter::<serde_json::Value>()
                    .next()?
                    .ok()
            });
            let found = documents.find_map(|it| it.pointer(pointer).cloned());
            let found = found.ok_or_else(|| format!("the output is no JSON with {pointer}"))?;
            found
                .as_str()
                .map_or_else(|| found.to_string(), str::to_owned)
        }
        (None, None) => reply.text(),
    };
    let number = word
        .trim()
        .parse::<f64>()
        .map(|it| it * metric.factor.unwrap_or(1.0));
    number.ok().filter(|it| it.is_finite()).ok_or_else(|| {
        let word: String = word.trim().chars().take(40).collect();
        format!("`{word}` is no number such as 1234.5")
    })
}
