//! The vRDMA device of `skvm serve`, driven by synthetic guests.

// What the tests stand on.
#[macro_use]
mod adapters;
mod canary;
#[allow(dead_code)]
#[path = "../daemon/host.rs"]
mod host;

// The verbs.
mod atomics;
mod completions;
mod datagrams;
mod failures;
mod protection;
mod shared_queues;
mod transfers;
