//! `skvm top` in a real terminal, the Prometheus endpoint over a real socket, and the alerts and
//! the dashboard under a real Prometheus.

mod alerts;
mod daemon;
mod dashboard;
mod fleet;
mod guard;
mod metrics;
mod prometheus;
mod promtool;
#[expect(dead_code, reason = "only its namespaces are used here")]
#[path = "../daemon/root.rs"]
mod root;
mod terminal;
mod top;
