//! Stock Linux guests under the system's QEMU, served by a real `skvm serve`.

mod crash;
mod disks;
mod host;
mod lifecycle;
mod listening;
mod memory;
mod migration;
mod network;
mod pair;
mod qcow2;
mod rdma;
#[path = "../daemon/root.rs"]
#[expect(dead_code, reason = "only its namespaces are used here")]
mod root;
mod soak;
mod taps;
mod xdp;
