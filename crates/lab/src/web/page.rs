//! The frame of every page, its links, and the page that says no.

use std::fmt::Display;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use serde_json::{Value, json};

use super::Site;
use crate::report::page::render;
use crate::store::{self, Store};
use crate::{analysis, report};

/// A page, or why there is none.
pub(super) type Answer = Result<Response, Refusal>;

/// A status, and a sentence with its cause.
pub(super) struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn missing(why: impl Display) -> Self {
        Self(StatusCode::NOT_FOUND, why.to_string())
    }

    pub fn bad(why: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub fn failed(why: impl Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Unknown(_, what) => Self::missing(format!("The database has no {what}.")),
            _ => Self::failed(error),
        }
    }
}

impl From<analysis::Error> for Refusal {
    fn from(error: analysis::Error) -> Self {
        match error {
            analysis::Error::Store(error) => error.into(),
            analysis::Error::Metric(..) => Self::bad(error),
        }
    }
}

impl From<report::Error> for Refusal {
    fn from(error: report::Error) -> Self {
        Self::failed(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let title = self.0.canonical_reason().unwrap_or("Refused");
        let context = json!({ "title": title, "why": self.1, "is_bad_token": self.0 == StatusCode::FORBIDDEN });
        match page("", include_str!("assets/refusal.html"), context) {
            Ok(page) => (self.0, page).into_response(),
            Err(_) => (self.0, self.1).into_response(),
        }
    }
}

/// Makes an answer on a thread that may wait, with a connection of its own.
pub(super) async fn answer(
    site: Arc<Site>,
    make: impl FnOnce(&Arc<Site>, &Store) -> Answer + Send + 'static,
) -> Answer {
    let made =
        tokio::task::spawn_blocking(move || make(&site, &Store::open(&site.settings.database)?));
    made.await.map_err(Refusal::failed)?
}

/// A template within the frame. `context` has a `title`, and `tab` is the address of its section.
pub(super) fn page(tab: &str, template: &str, mut context: Value) -> Answer {
    context["tab"] = tab.into();
    let whole = include_str!("assets/frame.html").replacen("{# page #}", template, 1);
    Ok(Html(render(&whole, context)?).into_response())
}

pub(super) fn json_answer(value: &Value) -> Answer {
    Ok(([(CONTENT_TYPE, "application/json")], format!("{value:#}")).into_response())
}

/// `?a=1&b=2`, without the empty values.
pub(super) fn query(pairs: &[(&str, &str)]) -> String {
    let byte = |it: u8| match it.is_ascii_alphanumeric() {
        true => char::from(it).to_string(),
        false => format!("%{it:02X}"),
    };
    let pairs = pairs.iter().filter(|it| !it.1.is_empty());
    let pairs =
        pairs.map(|(name, value)| format!("{name}={}", String::from_iter(value.bytes().map(byte))));
    format!("?{}", Vec::from_iter(pairs).join("&"))
}

/// One page of a long list.
#[derive(Clone, Copy)]
pub(super) struct Paging {
    /// From 1.
    number: u32,
    pub len: u32,
}

impl Paging {
    pub fn new(number: Option<u32>, len: u32) -> Self {
        let number = number.unwrap_or(1).clamp(1, u32::MAX / len - 1);
        Self { number, len }
    }

    pub fn offset(self) -> u32 {
        (self.number - 1) * self.len
    }

    /// What `pager.html` needs. The links keep `pairs`.
    pub fn links(self, has_more: bool, pairs: &[(&str, &str)]) -> Value {
        let link = |number: u32| query(&[pairs, &[("page", &number.to_string())]].concat());
        json!({
            "number": self.number,
            "previous": (self.number > 1).then(|| link(self.number - 1)),
            "next": has_more.then(|| link(self.number + 1)),
        })
    }
}
