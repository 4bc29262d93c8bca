//! Every part at once, for a long time. `make soak` runs it for half an hour.

// What the other tests stand on.
#[allow(dead_code, unused_macros)]
#[path = "../rdma/adapters.rs"]
mod adapters;
#[allow(dead_code)]
#[path = "../rdma/attacks.rs"]
mod attacks;
#[allow(dead_code)]
#[path = "../rdma/canary.rs"]
mod canary;
#[allow(dead_code)]
#[path = "../rdma/conversation.rs"]
mod conversation;
#[allow(dead_code)]
#[path = "../rdma/flood.rs"]
mod flood;
#[allow(dead_code)]
#[path = "../daemon/garble.rs"]
mod garble;
#[allow(dead_code)]
#[path = "../daemon/holdings.rs"]
mod holdings;
#[allow(dead_code)]
#[path = "../daemon/host.rs"]
mod host;
#[allow(dead_code)]
#[path = "../rdma/mischief.rs"]
mod mischief;
#[allow(dead_code)]
#[path = "../daemon/operator.rs"]
mod operator;
#[allow(dead_code)]
#[path = "../daemon/root.rs"]
mod root;
#[allow(dead_code)]
#[path = "../daemon/scribe.rs"]
mod scribe;
#[allow(dead_code)]
#[path = "../daemon/traffic.rs"]
mod traffic;
#[allow(dead_code)]
#[path = "../daemon/traps.rs"]
mod traps;
#[allow(dead_code)]
#[path = "../rdma/wild_commands.rs"]
mod wild_commands;
#[allow(dead_code)]
#[path = "../daemon/worker.rs"]
mod worker;

mod chores;
mod growth;
mod honest;
mod linux;
mod outages;
mod run;
mod villain;

use std::time::Duration;

#[test]
fn honest_tenants_lose_nothing_to_a_villain_reloads_a_kill_and_an_upgrade() {
    run::soak(Duration::ZERO, false);
}

#[test]
#[ignore = "slow: make test-full, or make soak"]
fn nor_do_real_guests_and_nothing_grows() {
    let seconds = std::env::var("SKVM_SOAK_SECONDS")
        .map_or(120, |it| it.parse().expect("a number of seconds"));
    run::soak(Duration::from_secs(seconds), true);
}
