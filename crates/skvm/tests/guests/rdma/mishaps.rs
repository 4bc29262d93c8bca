//! What open connections live through, and how they end when they cannot.

use std::convert::identity;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use skvm_rig::guest::rdma::{self, IPV4_GID};

use super::pair::{self, CLIENT, DEVICES, Pair, SERVER};
use crate::host::Mode;
use crate::migration::{await_migration, migratable};
use crate::pair::ADDRESSES;

/// One that polls, one that sleeps on completion events, and one that uses `rdma_cm`.
#[derive(Clone, Copy)]
enum Load {
    Writes,
    Events,
    Managed,
}

/// Starts a transfer without end, and returns once it is under way.
fn start(pair: &mut Pair, load: Load) {
    let address = ADDRESSES[SERVER];
    let serving = match load {
        Load::Writes => format!("ib_write_bw -F -x {IPV4_GID} -D 1000"),
        Load::Events => format!("ibv_rc_pingpong -e -g {IPV4_GID} -n 100000000"),
        Load::Managed => "ib_write_bw -F -R -D 1000".to_owned(),
    };
    rdma::serve(&mut pair.guests[SERVER], &serving).unwrap();
    rdma::check(
        &mut pair.guests[CLIENT],
        &format!("start '{serving} {address}'"),
    )
    .unwrap();
    await_progress(pair);
}

fn await_progress(pair: &Pair) {
    let enough = pair.counter(SERVER, "rx_messages") + 300;
    let moved = pair
        .daemon
        .wait_for(DEVICES[SERVER], |it| it.counters["rx_messages"] > enough);
    moved.unwrap();
}

/// Waits for the guest's job to fail by itself, and gives its output.
fn failure(pair: &mut Pair, side: usize) -> String {
    let output = pair.guests[side].run(". /rdma.sh; finish").unwrap();
    assert_ne!(output.status, 0, "{output:?}");
    output.text
}

/// After the `count`th lost session, the client has failed, and new connections work.
fn assert_recovers(pair: &mut Pair, count: usize) {
    failure(pair, CLIENT);
    for guest in &mut pair.guests {
        let registered = format!("[ $(dmesg | grep -c 'skvm0: ready') -gt {count} ]");
        guest
            .check(&format!("until {registered}; do usleep 50000; done"))
            .unwrap();
        rdma::await_device(guest, rdma::DEVICE).unwrap();
    }
    // The target of writes has no request that could fail, and did not hold the device up.
    rdma::check(&mut pair.guests[SERVER], "abandon").unwrap();
    pair.rping();
    pair.assert_sound();
}

#[test]
#[ignore = "slow: boots three guests"]
fn a_connection_outlives_a_pause_but_not_its_peers_reboot_or_death() {
    let mut pair = Pair::boot(Mode::ThreadPerDevice, identity);
    start(&mut pair, Load::Writes);
    for command in ["stop", "cont"] {
        pair.guests[CLIENT].qmp(command, json!({})).unwrap();
    }
    await_progress(&pair);

    pair.guests[SERVER].reboot().unwrap();
    let report = failure(&mut pair, CLIENT);
    assert!(report.contains("Completion with error"), "{report}");
    pair.bring_up(SERVER);
    pair.rping();

    start(&mut pair, Load::Writes);
    let qemu = Pid::from_raw(pair.guests[SERVER].pid().cast_signed()).unwrap();
    kill_process(qemu, Signal::KILL).unwrap();
    let report = failure(&mut pair, CLIENT);
    assert!(report.contains("Completion with error"), "{report}");
    pair::assert_sound(&mut pair.guests[CLIENT]);
}

#[test]
#[ignore = "slow: QEMU takes seconds to connect again"]
fn a_restart_upgrade_or_crash_of_the_daemon_gives_errors_and_then_a_working_device() {
    let mut pair = Pair::boot(Mode::ThreadPerDevice, identity);
    start(&mut pair, Load::Writes);
    pair.daemon.restart().unwrap();
    assert_recovers(&mut pair, 1);

    start(&mut pair, Load::Events);
    pair.daemon
        .upgrade(env!("CARGO_BIN_EXE_skvm").as_ref())
        .unwrap();
    assert_recovers(&mut pair, 2);

    start(&mut pair, Load::Managed);
    pair.daemon.kill().unwrap();
    pair.daemon.start_again().unwrap();
    assert_recovers(&mut pair, 3);
}

#[test]
#[ignore = "slow: migrates two guests"]
fn a_migration_gives_errors_and_then_a_working_device() {
    let mut source = Pair::boot(Mode::ThreadPerDevice, migratable);
    let daemon = pair::serve(Mode::ThreadPerDevice, "");
    let incoming = |side| {
        pair::spec(&daemon, side, migratable)
            .incoming()
            .start()
            .unwrap()
    };
    let guests = [SERVER, CLIENT].map(incoming);
    let mut destination = Pair { guests, daemon };
    start(&mut source, Load::Writes);

    let folder = tempfile::tempdir().unwrap();
    for side in [CLIENT, SERVER] {
        let uri = json!({"uri": format!("unix:{}/{side}", folder.path().display())});
        destination.guests[side]
            .qmp("migrate-incoming", uri.clone())
            .unwrap();
        let guest = &mut source.guests[side];
        let pace = json!({"max-bandwidth": 1 << 30, "downtime-limit": 2000});
        guest.qmp("migrate-set-parameters", pace).unwrap();
        guest.qmp("migrate", uri).unwrap();
        await_migration(guest, |state| state["status"] == "completed");
    }
    assert_recovers(&mut destination, 1);
}
