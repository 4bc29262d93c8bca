//! What every request must pass, and what every answer carries.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ring::rand::{SecureRandom, SystemRandom};

use super::Site;
use super::page::Refusal;
use crate::store::digest;

/// The most bytes of an address, and of a form.
pub(super) const MAX_BYTES: usize = 8 << 10;
/// The most requests that are in hand at once.
const MAX_REQUESTS: usize = 64;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, a browser would send our own forms with the origin `null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The secret that starts and stops plans. It travels in forms and never in a cookie, which a
/// browser would also send to other users' ports on this host.
pub(super) struct Token(String);

impl Token {
    pub fn new() -> io::Result<Self> {
        let mut bytes = [0; 16];
        let filled = SystemRandom::new().fill(&mut bytes);
        filled.map_err(|_| io::Error::other("the kernel gave no random bytes"))?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn check(&self, offered: &str) -> Result<(), Refusal> {
        // The time that it takes to compare digests says nothing about the token.
        match digest(offered.trim().as_bytes()) == digest(self.0.as_bytes()) {
            true => Ok(()),
            false => Err(Refusal(
                StatusCode::FORBIDDEN,
                "The token is wrong. Open the address that `skvm lab serve` printed, and try again.".to_owned(),
            )),
        }
    }
}

/// Counts a request for as long as it is in hand.
struct InHand(Arc<Site>);

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

pub(super) async fn check(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let others = site.requests.fetch_add(1, Relaxed);
    let _counted = InHand(site);
    let mut response = match objection(&request, others) {
        Some(objection) => objection.into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn objection(request: &Request, others: usize) -> Option<(StatusCode, &'static str)> {
    let header = |name| {
        request
            .headers()
            .get(name)
            .map(|it| it.to_str().unwrap_or(""))
    };
    // Another site can point its own name at 127.0.0.1. Any port will do, as a tunnel may change it.
    let host = header(HOST).unwrap_or("");
    let port = host
        .rsplit_once(':')
        .filter(|it| it.1.parse::<u16>().is_ok());
    let name = port.map_or(host, |it| it.0).to_ascii_lowercase();
    if !["127.0.0.1", "localhost", "[::1]"].contains(&name.as_str()) {
        Some((
            StatusCode::MISDIRECTED_REQUEST,
            "Ask for this server as 127.0.0.1 or localhost.\n",
        ))
    } else if header(ORIGIN).is_some_and(|it| it != format!("http://{host}")) {
        Some((
            StatusCode::FORBIDDEN,
            "Only this server's own pages may send it requests.\n",
        ))
    } else if request
        .uri()
        .path_and_query()
        .is_some_and(|it| it.as_str().len() > MAX_BYTES)
    {
        Some((
            StatusCode::URI_TOO_LONG,
            "An address may have 8 KiB at most.\n",
        ))
    } else if others >= MAX_REQUESTS {
        Some((
            StatusCode::SERVICE_UNAVAILABLE,
            "Too many requests are waiting; try again.\n",
        ))
    } else {
        None
    }
}
