//! Tests that drive `skvm lab`, a file for each feature.

mod bench;
mod compare;
mod endings;
mod guests;
mod import;
mod jailhouse;
#[path = "../../../lab/tests/lab/made_up.rs"]
mod made_up;
mod mitigations;
mod nested;
mod plans;
mod reboot;
mod remote;
mod reports;
#[allow(dead_code)]
#[path = "../daemon/root.rs"]
mod root;
mod running;
mod tls;
mod web;
