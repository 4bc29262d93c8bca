//! `upgrade.yml`, when it must stop.

use std::fs;

use serde_json::json;
use skvm_rig::front::Options;
use skvm_rig::front::rdma::{Adapter, Gid};

use super::hosts::Fleet;

const FIRST: &str = env!("CARGO_PKG_VERSION");

/// Prints the package's version, and the programs of the daemon and the guard.
pub const PROGRAMS: &str = "echo $(dpkg-query -W -f '${Version}' skvm) \
    $(systemctl show -P MainPID skvm skvm-guard | xargs -I@ readlink /proc/@/exe)";

/// What that prints when both run this `version`. A replaced program is "(deleted)".
pub fn current(version: &str) -> String {
    format!("{version} /usr/bin/skvm /usr/bin/skvm")
}

#[test]
#[ignore = "slow: make test-full"]
fn an_upgrade_stops_at_the_first_host_that_fails_and_can_be_taken_back() {
    let Some(mut fleet) = Fleet::deploy(2, json!({"skvm_guard": true})) else {
        return;
    };
    let upgrade = |options, package| {
        let variables = json!({"skvm_package": package, "skvm_patience_seconds": 2});
        fleet.play("upgrade", options, variables)
    };
    let expect_versions = |versions: [&str; 2]| {
        assert_eq!(fleet.everywhere(PROGRAMS), versions.map(current));
        fleet.expect_progress();
    };
    let good = fleet.package("2", "true");
    upgrade(&["--check"], &good).expect_changes([true, true]);
    expect_versions([FIRST, FIRST]);

    // dpkg succeeds, both times, and the old daemon serves on.
    let broken = fleet.package("3", "cp /bin/false usr/bin/skvm");
    for _ in 0..2 {
        upgrade(&[], &broken).expect_failure("skvm.service was not upgraded");
        let behind = "3 /usr/bin/skvm (deleted) /usr/bin/skvm (deleted)".to_owned();
        assert_eq!(fleet.everywhere(PROGRAMS), [behind, current(FIRST)]);
        fleet.expect_progress();
    }
    upgrade(&["--limit=kvm1"], &good).expect_changes([true]);
    expect_versions(["2", FIRST]);

    // Nor does it go on past a host that cannot be reached.
    fleet.hosts[0].run("systemctl stop sshd");
    upgrade(&[], &good).expect_failure("UNREACHABLE");
    expect_versions(["2", FIRST]);
    fleet.hosts[0].run(include_str!("host.sh"));
    upgrade(&[], &good).expect_changes([false, true]);
    expect_versions(["2", "2"]);
    assert_eq!(fleet.finish(), [0, 0]);
}

#[test]
#[ignore = "slow: make test-full"]
fn an_upgrade_spares_rdma_and_misses_a_device_of_any_instance() {
    let Some(mut fleet) = Fleet::deploy(1, json!({})) else {
        return;
    };
    let host = &fleet.hosts[0];
    let second = "run_dir = '/run/skvm-two'\n[[rdma]]\nname = 'other'\n";
    fs::write(host.path("/etc/skvm/two.toml"), second).unwrap();
    host.run("systemctl start skvm@two");
    let socket = host.path("/run/skvm-two/other.sock");
    let _adapter = Adapter::connect(&socket, &Options::default(), Gid::v4(10, 0, 0, 1)).unwrap();

    fleet
        .play("upgrade", &[], json!({}))
        .expect_changes([false]);
    let pause = "echo 'skvm device pause other -c /etc/skvm/two.toml' >>DEBIAN/postinst";
    let mut variables =
        json!({"skvm_package": fleet.package("2", pause), "skvm_patience_seconds": 1});
    let played = fleet.play("upgrade", &[], variables.clone());
    played.expect_failure("would break the RDMA connections of other");
    assert_eq!(host.run(PROGRAMS), format!("{FIRST} /usr/bin/skvm"));

    variables["skvm_allow_rdma_break"] = true.into();
    let played = fleet.play("upgrade", &[], variables);
    played.expect_failure("of skvm@two.service ran before, and do not now: other (paused");

    // From a source of apt's.
    host.run("mkdir /srv/debs; echo 'deb [trusted=yes] file:/srv/debs ./' >/etc/apt/sources.list");
    fs::copy(fleet.package("3", "true"), host.path("/srv/debs/skvm.deb")).unwrap();
    host.run("cd /srv/debs; dpkg-scanpackages . >Packages");
    let variables = json!({"skvm_package": "", "skvm_version": "3"});
    fleet.play("upgrade", &[], variables).expect_changes([true]);
    assert_eq!(host.run(PROGRAMS), "3 /usr/bin/skvm");
    assert_eq!(fleet.finish(), [0]);
}
