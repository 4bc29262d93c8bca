//! `audit.yml`, on hosts that differ, fail, and have VMs with awkward names.

use std::fs;

use serde_json::{Value, json};

use super::hosts::Fleet;

/// Ansible would work it out, and a terminal would print the rest backwards.
const NAME: &str = "{{ 6 * 7 }}\u{202e}<b>\"é";

fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|it| it[key].as_str().unwrap()).collect()
}

#[test]
#[ignore = "slow: make test-full"]
fn the_report_has_the_worst_first_and_names_each_host_that_was_not_audited() {
    let Some(fleet) = Fleet::boot(4) else {
        return;
    };
    let played = fleet.play("deploy", &["--limit=kvm1,kvm2"], json!({"skvm_config": ""}));
    played.expect_changes([true, true]);
    assert!(played.text.contains("nothing is started"));
    fleet.hosts[3].run("systemctl stop sshd");
    // Two tenants on all CPUs share something on any machine.
    let worst = &fleet.hosts[1];
    worst.run("mkdir -p /etc/libvirt/qemu");
    for (file, name) in [("a", NAME.replace('<', "&lt;").as_str()), ("b", "db")] {
        let domain = format!("<domain type='kvm'><name>{name}</name><vcpu>1</vcpu></domain>");
        fs::write(worst.path(&format!("/etc/libvirt/qemu/{file}.xml")), domain).unwrap();
    }

    let played = fleet.play("audit", &[], json!({"skvm_audit_fail_on": "never"}));
    played.expect_failure("NOT AUDITED: kvm3, kvm4.");
    let (report, text) = fleet.report();
    println!("{text}");
    assert_eq!(
        (&report["schema"], &report["passed"]),
        (&json!(1), &json!(false))
    );
    let hosts = &report["hosts"];
    assert_eq!(column(hosts, "name"), ["kvm3", "kvm4", "kvm2", "kvm1"]);
    assert_eq!(
        column(hosts, "state"),
        ["failed", "unreachable", "audited", "audited"]
    );
    assert!(text.contains("NOT AUDITED: kvm3\n  skvm is not installed"));
    assert!(hosts[1]["counts"].is_null());
    let counts = hosts[2]["counts"].as_object().unwrap().values();
    let count: u64 = counts.map(|it| it.as_u64().unwrap()).sum();
    assert_eq!(hosts[2]["audit"]["finding_count"], count);
    let rank = |it: &&str| {
        ["critical", "high", "medium", "low"]
            .iter()
            .position(|name| name == it)
    };
    assert!(
        column(&report["findings"], "severity")
            .iter()
            .map(rank)
            .is_sorted()
    );
    assert!(column(&hosts[2]["audit"]["vms"], "name").contains(&NAME));
    assert!(text.contains("{{ 6 * 7 }}\\u202e<b>\"é") && !text.contains('\u{202e}'));

    let only = ["--limit=kvm2", "--check"];
    let played = fleet.play("audit", &only, json!({"skvm_audit_fail_on": "low"}));
    played.expect_failure("Hosts audited: 1 of 1.");
    assert_eq!(fleet.report().0, report);

    // A later skvm, a broken one, and one that hangs.
    for (host, script) in
        fleet
            .hosts
            .iter()
            .zip(["echo '{\"schema\": 2}'", "echo '[1'", "sleep 99"])
    {
        fs::write(host.path("/usr/bin/skvm"), format!("#!/bin/sh\n{script}")).unwrap();
        host.run("chmod +x /usr/bin/skvm");
    }
    let played = fleet.play("audit", &[], json!({"skvm_patience_seconds": 2}));
    played.expect_failure("Hosts audited: 0 of 4.");
    let (report, _) = fleet.report();
    let causes = ["has schema 2", "is no audit", "took too long", "ssh"];
    for (reason, cause) in column(&report["hosts"], "reason").iter().zip(causes) {
        assert!(reason.contains(cause), "{reason}");
    }

    fs::write(
        fleet.folder.path().join("hosts.json"),
        r#"{"other": {"hosts": {"kvm1": {}}}}"#,
    )
    .unwrap();
    fleet
        .play("audit", &[], json!({}))
        .expect_failure("no host in the group skvm");
}
