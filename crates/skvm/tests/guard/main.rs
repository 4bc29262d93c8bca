//! `skvm guard`, with real processes as its tenants.

// What the tests stand on.
#[path = "../placement/machine.rs"]
mod machine;
#[expect(dead_code, reason = "no vCPU is plugged in here")]
#[path = "../placement/qemu.rs"]
mod qemu;
mod stage;
#[path = "../placement/threads.rs"]
mod threads;

// The tests.
mod cache;
mod counters;
mod crashes;
mod emulated_host;
mod floods;
mod holders;
mod interrupts;
#[cfg(target_arch = "x86_64")]
mod leak;
mod notices;
mod pairs;
mod replay;
mod simulate;
mod simulate_cache;
