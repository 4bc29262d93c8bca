//! The page that compares two campaigns, cases or runs.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::Site;
use super::page::{Answer, Refusal, answer, page};
use crate::compare::{self, Comparison, Options, Side};
use crate::store::{self, Store};

/// Each is named as `skvm lab compare` takes it, but is never a file.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Sides {
    a: String,
    b: String,
}

pub(super) async fn show(State(site): State<Arc<Site>>, Query(sides): Query<Sides>) -> Answer {
    answer(site, move |_, store| {
        let is_asked = !sides.a.is_empty() && !sides.b.is_empty();
        let (body, complaint) = match is_asked.then(|| compare(store, &sides)) {
            None => (None, None),
            Some(Ok(comparison)) => (Some(comparison.body()?), None),
            Some(Err(compare::Error::Store(error @ store::Error::Unknown(..)))) => (None, Some(Refusal::from(error).1)),
            Some(Err(compare::Error::Store(error))) => return Err(error.into()),
            Some(Err(error)) => (None, Some(error.to_string())),
        };
        let context = json!({ "title": "Compare", "a": sides.a, "b": sides.b, "body": body, "complaint": complaint });
        let mut response = page("/compare", include_str!("assets/compare.html"), context)?;
        if complaint.is_some() {
            *response.status_mut() = StatusCode::BAD_REQUEST;
        }
        Ok(response)
    })
    .await
}

/// Of several cases, the page shows only the judged metric, and the others take long to read.
fn compare(store: &Store, sides: &Sides) -> Result<Comparison, compare::Error> {
    match compare_in(&Store::open(store.path())?.headlines_only(), sides) {
        Ok(comparison) if comparison.cases.len() > 1 => Ok(comparison),
        _ => compare_in(store, sides),
    }
}

fn compare_in(store: &Store, sides: &Sides) -> Result<Comparison, compare::Error> {
    let (a, b) = (
        Side::stored(store, &sides.a)?,
        Side::stored(store, &sides.b)?,
    );
    Comparison::of(a, b, &Options::default())
}
