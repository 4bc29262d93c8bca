//! Stored runs, for other programs. Each is written as it is read, so any number fits in memory.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::csv::{Writer, cell};
use super::{Error, save};
use crate::reading::Value;
use crate::store::{Campaign, Store, StoredCase, StoredRun};

/// The most characters of a host's name that go into a file's.
const MAX_NAME: usize = 64;

/// Calls `visit` with each run of `campaigns`, all as they are at one moment.
fn each_run(
    store: &Store,
    campaigns: &[i64],
    mut visit: impl FnMut(&Campaign, &StoredCase, &StoredRun) -> Result<(), Error>,
) -> Result<(), Error> {
    store.snapshot(|| {
        for &campaign in campaigns {
            let campaign = store.campaign(campaign)?;
            for case in store.cases(campaign.id)? {
                for run in store.runs(case.id)? {
                    visit(&campaign, &case, &run)?;
                }
            }
        }
        Ok(())
    })
}

/// A row for each metric of each run. A run with no metric has one row.
pub fn csv(store: &Store, campaigns: &[i64], out: impl Write) -> Result<(), Error> {
    let mut names = BTreeSet::new();
    for &campaign in campaigns {
        names.extend(
            store
                .cases(campaign)?
                .into_iter()
                .flat_map(|it| it.case.parameters.into_keys()),
        );
    }
    let fixed = "campaign name plan case workload variant case_state run started seconds state \
        reason tool hardware site metric value unit";
    let mut writer = Writer::new(out);
    let parameters = names.iter().map(|it| format!("parameter[{it}]"));
    writer.row(fixed.split(' ').map(str::to_owned).chain(parameters))?;
    each_run(store, campaigns, |campaign, case, run| {
        let before = [
            campaign.id.to_string(),
            campaign.name.clone(),
            cell(campaign.plan.as_ref()),
            case.id.to_string(),
            case.case.workload.clone(),
            case.case.variant.clone(),
            case.state.word().to_owned(),
            run.id.to_string(),
            run.started.to_string(),
            cell(run.seconds),
            run.state.word().to_owned(),
            cell(run.reason.as_ref()),
            run.tool.clone(),
            run.hardware.word().to_owned(),
            cell(run.site.as_ref()),
        ];
        let after = Vec::from_iter(names.iter().map(|it| cell(case.case.parameters.get(it))));
        let metrics = store
            .metrics(run.id)?
            .into_iter()
            .map(|(name, metric)| match metric.value {
                Value::Number(number) => [name, number.to_string(), metric.unit],
                Value::Text(text) => [name, text, metric.unit],
            });
        let mut metrics = Vec::from_iter(metrics);
        metrics.resize_with(metrics.len().max(1), Default::default);
        for metric in &metrics {
            writer.row(before.iter().chain(metric).chain(&after))?;
        }
        Ok(())
    })?;
    Ok(writer.finish()?)
}

/// One document, with a line for each run.
pub fn json(store: &Store, campaigns: &[i64], mut out: impl Write) -> Result<(), Error> {
    let mut separator = "";
    write!(out, "{{\"schema\":1,\"runs\":[")?;
    each_run(store, campaigns, |campaign, case, run| {
        let hosts = store.hosts(run.id)?;
        let hosts = hosts
            .iter()
            .map(|it| json!({ "name": it.name, "role": it.role, "kind": it.kind }));
        let mut line = json!(run);
        line["campaign"] =
            json!({ "id": campaign.id, "name": campaign.name, "plan": campaign.plan });
        line["case"] = json!(case);
        line["metrics"] = json!(store.metrics(run.id)?);
        line["histogram"] = json!(store.histogram(run.id)?);
        line["hosts"] = hosts.collect();
        write!(out, "{separator}\n{line}")?;
        separator = ",";
        Ok(())
    })?;
    writeln!(out, "\n]}}")?;
    Ok(out.flush()?)
}

/// Writes what each run's tool printed as `RUN.out`, and the facts of its hosts as
/// `RUN.HOST.json`, into `folder`. Says how many runs there were.
pub fn raw(store: &Store, campaigns: &[i64], folder: &Path) -> Result<usize, Error> {
    let failed = |error: io::Error| Error::File(folder.to_owned(), error);
    fs::create_dir_all(folder).map_err(failed)?;
    let mut runs = 0;
    each_run(store, campaigns, |_, _, run| {
        save(
            &folder.join(format!("{}.out", run.id)),
            &store.output(run.id)?,
        )?;
        let mut taken = BTreeSet::new();
        for host in store.hosts(run.id)? {
            let safe = |c: char| {
                if c.is_ascii_alphanumeric() || c == '-' {
                    c
                } else {
                    '_'
                }
            };
            let mut name = String::from_iter(host.name.chars().take(MAX_NAME).map(safe));
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            save(
                &folder.join(format!("{}.{name}.json", run.id)),
                host.facts_document().as_bytes(),
            )?;
        }
        runs += 1;
        Ok(())
    })?;
    Ok(runs)
}
