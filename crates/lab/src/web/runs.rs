//! The pages of one case, and of one run.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use skvm_display::number::{quantity, rounded};

use super::Site;
use super::campaigns::View;
use super::page::{Answer, Paging, Refusal, answer, json_answer, page};
use crate::analysis::{HostBrief, label};
use crate::reading::{self, Metric};
use crate::report::{latency, words};
use crate::store::{Hardware, Store, StoredCase};

/// Runs on a page, and the most variants that it links to.
const PAGE: u32 = 100;
/// The most bytes of a tool's output that a page shows.
const MAX_OUTPUT: usize = 256 << 10;

fn title(case: &StoredCase) -> String {
    let case = &case.case;
    let mut parts = vec![
        case.workload.clone(),
        label(&case.parameters),
        case.variant.clone(),
    ];
    parts.retain(|it| !it.is_empty());
    parts.join(" · ")
}

fn figure(metric: &Metric) -> String {
    match &metric.value {
        reading::Value::Number(number) if metric.unit == "count" => number.to_string(),
        reading::Value::Number(number) => quantity(*number, &metric.unit),
        reading::Value::Text(text) => text.clone(),
    }
}

pub(super) async fn case(
    State(site): State<Arc<Site>>,
    Path(id): Path<i64>,
    Query(view): Query<View>,
) -> Answer {
    answer(site, move |_, store| {
        let case = store.case(id)?;
        let paging = Paging::new(view.page, PAGE);
        let runs = store.some_runs(id, paging.offset(), paging.len + 1)?;
        let mut rows = Vec::new();
        for run in runs.iter().take(paging.len as usize) {
            let metrics = store.metrics(run.id)?;
            let mut row = json!(run);
            row["started"] = words::moment(run.started).into();
            row["seconds"] = run.seconds.map(rounded).into();
            row["figure"] = case
                .case
                .metric
                .as_ref()
                .and_then(|it| metrics.get(it))
                .map(figure)
                .into();
            rows.push(row);
        }
        let is_emulated = runs.iter().any(|it| it.hardware == Hardware::Emulated);
        let context = json!({
            "title": title(&case),
            "campaign": store.campaign(case.campaign)?,
            "siblings": store.siblings(&case, PAGE)?,
            "is_emulated": is_emulated,
            "plot": latency::of_runs(&title(&case), &store.histograms(id)?, is_emulated)?,
            "case": case,
            "runs": rows,
            "pager": paging.links(runs.len() > paging.len as usize, &[]),
        });
        page(
            "/",
            concat!(
                include_str!("assets/case.html"),
                include_str!("assets/pager.html")
            ),
            context,
        )
    })
    .await
}

pub(super) async fn run(State(site): State<Arc<Site>>, Path(id): Path<i64>) -> Answer {
    answer(site, move |_, store| {
        let run = store.run(id)?;
        let (case, output) = (store.case(run.case)?, store.output(id)?);
        let metrics = store.metrics(id)?.into_iter().map(|(name, metric)| {
            json!({ "name": name, "figure": figure(&metric), "value": metric.value, "unit": metric.unit })
        });
        let (title, is_emulated) = (format!("Run {id}"), run.hardware == Hardware::Emulated);
        let shown = String::from_utf8_lossy(&output[..output.len().min(MAX_OUTPUT)]);
        let context = json!({
            "campaign": store.campaign(case.campaign)?,
            "case": { "id": case.id, "title": self::title(&case) },
            "started": words::moment(run.started),
            "seconds": run.seconds.map(rounded),
            "is_emulated": is_emulated,
            "plot": latency::of_runs(&title, store.histogram(id)?.as_slice(), is_emulated)?,
            "metrics": Vec::from_iter(metrics),
            "hosts": hosts(store, id)?,
            "output": shown.replace("\r\n", "\n"),
            "is_cut": output.len() > MAX_OUTPUT,
            "title": title,
            "run": run,
        });
        page("/", include_str!("assets/run.html"), context)
    })
    .await
}

fn hosts(store: &Store, run: i64) -> Result<Value, Refusal> {
    let hosts = store.hosts(run)?.into_iter().map(|it| {
        let summary = HostBrief::summary(it.facts.as_bytes());
        json!({ "name": it.name, "role": it.role, "kind": it.kind, "summary": summary })
    });
    Ok(hosts.collect())
}

pub(super) async fn output(State(site): State<Arc<Site>>, Path(id): Path<i64>) -> Answer {
    answer(site, move |_, store| {
        Ok((
            [(CONTENT_TYPE, "text/plain; charset=utf-8")],
            store.output(id)?,
        )
            .into_response())
    })
    .await
}

/// `host` counts the run's hosts from 0.
pub(super) async fn facts(
    State(site): State<Arc<Site>>,
    Path((id, host)): Path<(i64, usize)>,
) -> Answer {
    answer(site, move |_, store| {
        let hosts = store.hosts(id)?;
        let host = hosts
            .get(host)
            .ok_or_else(|| Refusal::missing("That run has no such host."))?;
        json_answer(&serde_json::from_str(&host.facts_document()).map_err(Refusal::failed)?)
    })
    .await
}
