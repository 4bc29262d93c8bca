//! Which threads `skvm serve` moves, where to, and that it puts them back.

// What the tests stand on.
#[allow(dead_code)]
#[path = "../daemon/host.rs"]
mod host;
mod machine;
mod observe;
mod qemu;
mod role;
#[allow(dead_code)]
#[path = "../daemon/root.rs"]
mod root;
mod threads;
#[allow(dead_code)]
#[path = "../daemon/traffic.rs"]
mod traffic;
mod vhost_net;

// The tests.
mod constraints;
mod eight_cpus;
mod managed;
mod mishaps;
mod this_host;
