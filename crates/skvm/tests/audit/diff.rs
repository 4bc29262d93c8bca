//! `skvm audit diff`.

use serde_json::json;

use crate::host::{CONFIG, CPU, Host, titles};

#[test]
fn a_diff_shows_what_a_new_kernel_and_a_new_placement_did() {
    let host = Host::new();
    host.text("snapshot --root . -o old.tar.gz");
    host.write(
        "old.json",
        format!(
            "\u{feff}{}",
            host.text("--root . --json").replace('\n', "\r\n")
        ),
    );
    assert_eq!(host.text("diff old.tar.gz old.json"), "Nothing changed.\n");

    host.write("proc/sys/kernel/osrelease", "6.12.0");
    host.write(
        &format!("{CPU}/vulnerabilities/mds"),
        "Mitigation: Clear CPU buffers; SMT vulnerable",
    );
    host.define(
        "web1",
        "<cputune><vcpupin vcpu='0' cpuset='0'/><vcpupin vcpu='1' cpuset='4'/></cputune>",
    );
    host.write(
        "etc/pve/qemu-server/100.conf",
        "name: db\ncores: 2\ncpu: host\naffinity: 1,5\n",
    );
    for old in ["old.tar.gz", "old.json"] {
        let diff = host.json(&format!("diff {old} ."));
        assert_eq!(
            diff["host"],
            json!([{ "name": "kernel", "before": "6.1.0-40-amd64", "after": "6.12.0" }])
        );
        assert_eq!(diff["vulnerabilities"][0]["name"], "mds");
        assert_eq!(diff["pairs"][0]["after"], "last-level-cache, pages");
        assert_eq!(
            titles(&diff["gone"]),
            ["cpu-vulnerable mds", "shared-smt-core db and web1"]
        );
        assert_eq!(diff["new"], json!([]));
    }
    let status = |words| host.run(words).status.code().unwrap();
    assert_eq!(status("diff old.json ."), 0);
    assert_eq!(status("diff . old.json"), 1);
    assert_eq!(status("diff . old.json --fail-on critical"), 0);
    assert!(
        host.text("diff . old.json")
            .contains("New findings:\n  HIGH: cpu-vulnerable (mds)")
    );
}

#[test]
fn pasted_files_can_be_compared_and_other_files_are_refused() {
    let host = Host::empty();
    let entry = |text| format!("/{CPU}/vulnerabilities/srbds:{text}\n");
    host.write("a", entry("Unknown: Dependent on hypervisor status"));
    host.write("b", entry("Vulnerable"));
    assert_eq!(
        titles(&host.json("diff a b")["worse"]),
        ["cpu-vulnerable srbds"]
    );
    assert_eq!(host.json("diff b a")["better"], json!([]));
    host.write("vm", include_str!("domain.xml"));
    let text = host.text("diff b vm");
    assert!(
        text.contains("Not checked: the CPU's vulnerabilities"),
        "{text}"
    );
    host.write("later", r#"{"schema": 2}"#);
    host.write("status", r#"{"schema": 1, "devices": []}"#);
    assert!(
        host.refusal("diff a later")
            .contains("later: it has schema 2")
    );
    assert!(
        host.refusal("diff a status")
            .contains("status: it is no output of")
    );
    assert!(
        host.refusal("diff missing a")
            .contains("missing: No such file")
    );
}

#[test]
fn a_diff_warns_when_the_sides_disagree_about_tenants() {
    let host = Host::new();
    host.write("old.json", host.text("--root . --json"));
    let warning = || String::from_utf8(host.run("diff old.json .").stderr).unwrap();
    assert_eq!(warning(), "");
    host.write(
        CONFIG,
        "version = 1\n[[vm]]\nname = 'web1'\ntenant = 'acme'\n",
    );
    assert!(warning().contains("other tenants"));
}
