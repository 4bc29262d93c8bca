//! The Ansible role, on hosts that are containers with their own systemd and sshd.

mod audit;
mod deploy;
mod hosts;
mod upgrade;

use serde_json::json;

use self::hosts::Fleet;

#[test]
fn two_hosts_are_installed_upgraded_under_their_guests_and_audited() {
    let Some(mut fleet) = Fleet::deploy(2, json!({"skvm_guard": true})) else {
        return;
    };
    let pids = fleet.everywhere("systemctl show -P MainPID skvm");
    assert_eq!(
        fleet.everywhere("grep -o 'kvm[0-9]' /etc/skvm/skvm.toml"),
        ["kvm1", "kvm2"]
    );

    let newer = fleet.package("2", "true");
    fleet
        .play("upgrade", &[], json!({"skvm_package": newer}))
        .expect_changes([true, true]);
    assert_eq!(
        fleet.everywhere(upgrade::PROGRAMS),
        [upgrade::current("2"), upgrade::current("2")]
    );
    assert_eq!(fleet.everywhere("systemctl show -P MainPID skvm"), pids);
    assert_eq!(fleet.finish(), [0, 0]);

    let played = fleet.play("audit", &[], json!({"skvm_audit_fail_on": "never"}));
    played.expect_changes([false, false]);
    let (report, _) = fleet.report();
    let own = fleet.hosts[0].run("skvm audit --json --fail-on never");
    let own: serde_json::Value = serde_json::from_str(&own).unwrap();
    assert_eq!(report["hosts"][0]["audit"], own);
    assert_eq!(report["hosts"][1]["state"], "audited");
}
