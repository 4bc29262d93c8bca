//! The vRDMA device of `skvm serve`, driven by synthetic guests.

// What the tests stand on.
#[macro_use]
mod adapters;
mod attacks;
mod canary;
mod conversation;
mod flood;
#[allow(dead_code)]
#[path = "../daemon/host.rs"]
mod host;
mod mischief;
#[allow(dead_code)]
#[path = "../daemon/operator.rs"]
mod operator;
#[allow(dead_code)]
#[path = "../daemon/root.rs"]
mod root;
#[allow(dead_code)]
#[path = "../daemon/traffic.rs"]
mod traffic;
mod wild_commands;
#[allow(dead_code)]
#[path = "../daemon/worker.rs"]
mod worker;

// The verbs.
mod atomics;
mod completions;
mod datagrams;
mod failures;
mod protection;
mod shared_queues;
mod transfers;

// The device in its daemon.
mod commands;
mod fabric;
mod fairness;
mod hostile;
mod lifecycle;
mod memory;
mod networks;
