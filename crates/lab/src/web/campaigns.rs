//! The list of campaigns, and one campaign's report.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;
use super::page::{Answer, Paging, Refusal, answer, json_answer, page, query};
use crate::analysis::{Analysis, Group};
use crate::report::{self, words};
use crate::store::{Campaign, CampaignState, Filter};

/// Campaigns on a page of the list, and groups on a page of a report.
const PAGE: u32 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct View {
    pub page: Option<u32>,
    /// Another than the plan's.
    metric: String,
    /// Words that a row's workload or parameters must hold.
    only: String,
}

impl View {
    fn metric(&self) -> Option<&str> {
        Some(self.metric.as_str()).filter(|it| !it.is_empty())
    }

    fn shows(&self, group: &Group) -> bool {
        self.only
            .split_whitespace()
            .all(|word| match word.split_once('=') {
                Some((name, value)) => group
                    .parameters
                    .get(name)
                    .is_some_and(|it| it.eq_ignore_ascii_case(value)),
                None => {
                    let mut texts = group.parameters.values().chain([&group.workload]);
                    texts.any(|it| it.to_lowercase().contains(&word.to_lowercase()))
                }
            })
    }
}

pub(super) async fn list(
    State(site): State<Arc<Site>>,
    Query(filter): Query<Filter>,
    Query(view): Query<View>,
) -> Answer {
    answer(site, move |_, store| {
        let paging = Paging::new(view.page, PAGE);
        let (campaigns, has_more) = store.search(&filter, paging.offset(), paging.len)?;
        let rows = campaigns.iter().map(|it| {
            let mut row = json!(it);
            row["started"] = words::moment(it.campaign.started).into();
            row["standing"] = words::state(&it.campaign).into();
            row
        });
        let fields = [
            ("name", filter.name.as_str()),
            ("plan", &filter.plan),
            ("workload", &filter.workload),
            ("variant", &filter.variant),
            ("parameter", &filter.parameter),
            ("tool", &filter.tool),
            ("state", &filter.state),
        ];
        let context = json!({
            "title": "Campaigns",
            "fields": fields[..6],
            "state": filter.state,
            "is_filtered": fields.iter().any(|it| !it.1.is_empty()),
            "campaigns": Vec::from_iter(rows),
            "pager": paging.links(has_more, &fields),
        });
        page(
            "/",
            concat!(
                include_str!("assets/campaigns.html"),
                include_str!("assets/pager.html")
            ),
            context,
        )
    })
    .await
}

pub(super) async fn show(
    State(site): State<Arc<Site>>,
    Path(id): Path<i64>,
    Query(view): Query<View>,
) -> Answer {
    answer(site, move |site, store| {
        // Asked first: if the job ends meanwhile, the page is watched, and so loaded again.
        let job = site.job().filter(|it| it.campaign == Some(id));
        let analysis = Analysis::by_metric(store, id, view.metric())?;
        let paging = Paging::new(view.page, PAGE);
        let mut groups = analysis.groups.iter().filter(|it| view.shows(it)).skip(paging.offset() as usize);
        let shown = Vec::from_iter(groups.by_ref().take(paging.len as usize).cloned());
        let campaign = &analysis.campaign;
        let is_ours = job.as_ref().is_some_and(|it| it.is_running());
        let context = json!({
            "title": campaign.name,
            "id": id,
            "head": report::page::head(&analysis),
            "progress": (is_ours || campaign.state == CampaignState::Running).then(|| standing(campaign)),
            "watch": format!("/campaigns/{id}/progress"),
            "can_stop": is_ours,
            "complaint": job.and_then(|it| it.complaint()),
            "metrics": analysis.metrics,
            "metric": view.metric,
            "only": view.only,
            "is_empty": shown.is_empty() && !analysis.groups.is_empty(),
            "download": query(&[("metric", &view.metric)]),
            "body": report::page::body(store, &analysis, &shown, true)?,
            "source": store.source(id)?,
            "pager": paging.links(groups.next().is_some(), &[("metric", &view.metric), ("only", &view.only)]),
        });
        let template = include_str!("assets/campaign.html")
            .replacen("{# progress #}", include_str!("assets/progress.html"), 1)
            .replacen("{# pager #}", include_str!("assets/pager.html"), 1);
        page("/", &template, context)
    })
    .await
}

fn standing(campaign: &Campaign) -> Value {
    let mut text = format!("{:.0}% done", (100.0 * campaign.progress).floor());
    if let Some(seconds) = campaign.seconds_left {
        text += &format!(", about {} left", words::duration(seconds));
    }
    let activity = campaign
        .activity
        .as_deref()
        .map(skvm_display::text::printable);
    json!({ "share": campaign.progress, "text": text, "activity": activity.unwrap_or_default() })
}

/// What a page that watches the campaign asks for each second.
pub(super) async fn progress(State(site): State<Arc<Site>>, Path(id): Path<i64>) -> Answer {
    answer(site, move |site, store| {
        let campaign = store.campaign(id)?;
        let is_ours = site
            .job()
            .is_some_and(|it| it.campaign == Some(id) && it.is_running());
        let mut standing = standing(&campaign);
        standing["is_over"] = (!is_ours && campaign.state != CampaignState::Running).into();
        json_answer(&standing)
    })
    .await
}

pub(super) async fn download(
    State(site): State<Arc<Site>>,
    Path((id, format)): Path<(i64, String)>,
    Query(view): Query<View>,
) -> Answer {
    answer(site, move |_, store| {
        let analysis = Analysis::by_metric(store, id, view.metric())?;
        let (kind, bytes) = match format.as_str() {
            "html" => ("text/html", report::html(store, &analysis)?.into_bytes()),
            "csv" => ("text/csv", report::csv(&analysis).map_err(Refusal::failed)?),
            "json" => (
                "application/json",
                serde_json::to_vec(&analysis).map_err(Refusal::failed)?,
            ),
            _ => return Err(Refusal::missing("A report comes as html, csv or json.")),
        };
        let headers = [
            (CONTENT_TYPE, format!("{kind}; charset=utf-8")),
            (
                CONTENT_DISPOSITION,
                format!("attachment; filename=\"campaign-{id}.{format}\""),
            ),
        ];
        Ok((headers, bytes).into_response())
    })
    .await
}
