//! The pages that list plans, start one, and stop it.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use axum::extract::{Form, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::job::Job;
use super::page::{Answer, Refusal, answer, json_answer, page};
use super::{Settings, Site};

/// The most characters of a campaign's name.
const MAX_NAME: usize = 200;

/// As `skvm lab plans --json` has it.
#[derive(Deserialize, Serialize)]
struct Plan {
    name: String,
    title: Option<String>,
    /// None if it is built in.
    path: Option<String>,
    error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    token: String,
    /// A plan's path, or the name of one that is built in.
    plan: String,
    name: String,
    quick: Option<String>,
}

/// In one word, so that no value is taken for a flag.
fn option(flag: &str, value: impl AsRef<Path>) -> OsString {
    let mut word = OsString::from(format!("--{flag}="));
    word.push(value.as_ref());
    word
}

fn plans(settings: &Settings) -> Result<Vec<Plan>, Refusal> {
    #[derive(Deserialize)]
    struct Listing {
        plans: Vec<Plan>,
    }
    let mut command = Command::new(&settings.program);
    command
        .args(["lab", "plans", "--json"])
        .args(settings.plans.iter().map(|it| option("dir", it)));
    let failed =
        |why: &dyn std::fmt::Display| Refusal::failed(format!("The plans cannot be listed: {why}"));
    let output = command.output().map_err(|it| failed(&it))?;
    let listing = serde_json::from_slice::<Listing>(&output.stdout);
    Ok(listing
        .map_err(|_| failed(&String::from_utf8_lossy(&output.stderr)))?
        .plans)
}

pub(super) async fn list(State(site): State<Arc<Site>>) -> Answer {
    answer(site, |site, _| {
        let context = json!({
            "title": "Start a plan",
            "plans": plans(&site.settings)?,
            "folder": site.settings.plans.as_ref().map(|it| it.display().to_string()),
            "running": site.job().filter(Job::is_running).map(|it| it.plan),
            "max_name": MAX_NAME,
        });
        page("/plans", include_str!("assets/plans.html"), context)
    })
    .await
}

pub(super) async fn start(State(site): State<Arc<Site>>, Form(order): Form<Order>) -> Answer {
    site.token.check(&order.token)?;
    answer(site, move |site, _| {
        let name = order.name.trim();
        if name.chars().count() > MAX_NAME || name.contains(char::is_control) {
            return Err(Refusal::bad(format!(
                "A name is one line of at most {MAX_NAME} characters."
            )));
        }
        let plans = plans(&site.settings)?;
        let plan = plans
            .iter()
            .find(|it| *it.path.as_ref().unwrap_or(&it.name) == order.plan);
        let plan =
            plan.ok_or_else(|| Refusal::bad("That plan is not in the list; choose one that is."))?;
        let mut command = Command::new(&site.settings.program);
        command
            .args(["lab", "run"])
            .arg(option("db", &site.settings.database));
        command.args(order.quick.is_some().then_some("--quick"));
        command.args((!name.is_empty()).then(|| option("name", name)));
        command.args(["--", &order.plan]);
        match site.start(&plan.name, command).map_err(Refusal::failed)? {
            true => Ok(Redirect::to("/job").into_response()),
            false => Err(Refusal(
                StatusCode::CONFLICT,
                "Another plan is running; wait for it, or stop it.".to_owned(),
            )),
        }
    })
    .await
}

pub(super) async fn stop(State(site): State<Arc<Site>>, Form(order): Form<Order>) -> Answer {
    site.token.check(&order.token)?;
    site.stop();
    Ok(Redirect::to("/job").into_response())
}

/// The page of the last job's campaign; or, until it has one, a page that waits for it.
pub(super) async fn job(State(site): State<Arc<Site>>) -> Answer {
    let Some(job) = site.job() else {
        return Ok(Redirect::to("/plans").into_response());
    };
    let complaint = job.complaint();
    match job.campaign {
        Some(id) => Ok(Redirect::to(&format!("/campaigns/{id}")).into_response()),
        None if !job.is_running() && complaint.is_none() => Ok(Redirect::to("/").into_response()),
        None => {
            let context = json!({
                "title": job.plan,
                "progress": job.is_running().then(|| standing(Some(&job))),
                "watch": "/job/progress",
                "can_stop": true,
                "complaint": complaint,
            });
            page(
                "/plans",
                concat!(
                    "<h1>{{ title }}</h1>\n",
                    include_str!("assets/progress.html")
                ),
                context,
            )
        }
    }
}

fn standing(job: Option<&Job>) -> Value {
    let is_over = job.is_none_or(|it| it.campaign.is_some() || !it.is_running());
    json!({ "share": 0, "text": "Starting", "activity": "", "is_over": is_over })
}

pub(super) async fn progress(State(site): State<Arc<Site>>) -> Answer {
    json_answer(&standing(site.job().as_ref()))
}
