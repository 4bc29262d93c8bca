//! Stock Linux guests under the system's QEMU, served by a real `skvm serve`.

mod disks;
mod host;
mod lifecycle;
mod memory;
mod network;
mod pair;
#[path = "../daemon/root.rs"]
#[expect(dead_code, reason = "only its namespaces are used here")]
mod root;
mod soak;
mod taps;
mod xdp;
