//! What two supervisors tell each other about a link, in this order.
//!
//! Here two versions of skvm meet: fields may be added, but never renamed or removed.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use skvm_fabric::verbs::Endpoint;

use super::roster::Id;

#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub id: Id,
    pub listen: Option<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Consent {
    /// False if there is a link already.
    pub is_wanted: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub verbs: Option<Endpoint>,
    /// Why there is no queue pair.
    pub failure: Option<String>,
    /// Whether TCP will do instead.
    pub tcp: bool,
}

/// Only if both have offered a queue pair.
#[derive(Serialize, Deserialize)]
pub(super) struct Probe {
    /// Why it does not work.
    pub failure: Option<String>,
}

#[test]
fn version_1_keeps_its_form_and_passes_over_later_fields() {
    let (id, later) = ([7; 16], serde_json::json!({"failure": null, "later": 1}));
    let verbs = serde_json::json!({
        "device": "rxe0", "gid": "::ffff:10.0.0.1", "lid": null, "mtu": 3, "number": 17, "psn": 5
    });
    let all = serde_json::json!([
        {"id": id, "listen": "0.0.0.0:7587"},
        {"is_wanted": true},
        {"verbs": verbs, "failure": null, "tcp": true},
        {"failure": "why"},
    ]);
    let terms: (Greeting, Consent, Offer, Probe) = serde_json::from_value(all.clone()).unwrap();
    assert_eq!(serde_json::to_value(terms).unwrap(), all);
    assert!(serde_json::from_value::<Probe>(later).is_ok());
}
