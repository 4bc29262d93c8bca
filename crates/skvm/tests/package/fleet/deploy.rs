//! `deploy.yml`, with good configs and bad ones.

use std::fs;

use serde_json::json;

use super::hosts::Fleet;

/// All that a refused config must leave alone.
const STATE: &str =
    "ls -A /etc/skvm; cat /etc/skvm/skvm.toml; systemctl show -P MainPID skvm skvm-guard";
const NIC: &str = "[[net]]\nname = 'nic'\nmac = '52:54:00:00:00:01'\n";

#[test]
#[ignore = "slow: make test-full"]
fn a_check_changes_nothing_and_a_bad_config_reaches_no_file_and_no_second_host() {
    let Some(mut fleet) = Fleet::boot(2) else {
        return;
    };
    fleet
        .play("deploy", &["--check"], json!({}))
        .expect_changes([true, true]);
    fleet.everywhere("test ! -e /usr/bin/skvm; test ! -e /etc/skvm");
    let played = fleet.play("deploy", &[], json!({"more": "nonsense"}));
    played.expect_failure("nothing has changed: error: /etc/skvm/skvm.toml:");
    fleet.everywhere("test ! -e /etc/skvm/skvm.toml");
    fleet.hosts[1].run("test ! -e /usr/bin/skvm");
    fleet
        .play("deploy", &[], json!({"skvm_guard": true}))
        .expect_changes([true, true]);
    assert_eq!(
        fleet.everywhere("systemctl is-enabled skvm skvm-guard"),
        ["enabled\nenabled"; 2]
    );
    fleet.start_guests();

    fleet.everywhere("skvm device add net hooked mac=52:54:00:00:00:02");
    fleet.everywhere(
        "echo '[[switch]]\nname = \"lan\"' >/etc/skvm/skvm.toml.d/lan.toml; skvm reload",
    );
    let before = fleet.everywhere(STATE);
    // Another package is the business of upgrade.yml.
    let same = json!({"skvm_guard": true, "skvm_package": fleet.package("2", "true")});
    fleet
        .play("deploy", &[], same)
        .expect_changes([false, false]);
    let played = fleet.play("deploy", &["--check", "--diff"], json!({"more": NIC}));
    played.expect_changes([true, true]);
    assert!(played.text.contains("\n+name = 'nic'\n"));
    let played = fleet.play("deploy", &["--check"], json!({"more": "speed = 1"}));
    played.expect_failure("unknown key");

    let empty = fleet.folder.path().join("empty.toml");
    fs::write(&empty, "\n").unwrap();
    let elsewhere = "/var/tmp/data.raw";
    for (variables, cause) in [
        (json!({"skvm_config": empty}), "it is empty"),
        (json!({"more": "[[switch]]\nname = 'lan'"}), "lan.toml"),
        (json!({"image": elsewhere}), "would lose its device"),
        (json!({"cores": 1}), "With skvm_allow_restart"),
        (
            json!({"cores": 1, "image": elsewhere, "skvm_allow_restart": true}),
            "would lose its device",
        ),
    ] {
        fleet.play("deploy", &[], variables).expect_failure(cause);
        assert_eq!(fleet.everywhere(STATE), before);
    }
    assert_eq!(fleet.finish(), [0, 0]);
}

#[test]
#[ignore = "slow: make test-full"]
fn a_config_is_put_in_force_by_the_least_means_and_taken_back_if_the_guard_fails() {
    let Some(mut fleet) = Fleet::deploy(1, json!({"skvm_guard": true})) else {
        return;
    };
    let run = |script: &str| fleet.hosts[0].run(script);
    let deploy = |variables| fleet.play("deploy", &[], variables);
    let pids = || ["skvm", "skvm-guard"].map(|it| run(&format!("systemctl show -P MainPID {it}")));
    let (before, first) = (
        pids(),
        run("chmod 640 /etc/skvm/skvm.toml; cat /etc/skvm/skvm.toml"),
    );

    // As Notepad saves it. It is no template, so its braces stay.
    let text = format!("\u{feff}{first}\n# {{{{ é }}}}\n{NIC}").replace('\n', "\r\n");
    let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let saved = fleet.folder.path().join("saved.toml");
    fs::write(&saved, &bytes).unwrap();
    deploy(json!({"skvm_config": saved})).expect_changes([true]);
    let deployed = || fs::read(fleet.hosts[0].path("/etc/skvm/skvm.toml")).unwrap();
    assert!(deployed() == bytes);
    assert_eq!(run("stat -c %a /etc/skvm/skvm.toml"), "640");
    assert_eq!(
        run("test -S /run/skvm/nic.sock; cat /etc/skvm/skvm.toml.previous"),
        first
    );
    assert_eq!(pids(), before);

    let played = deploy(json!({"guarded": false}));
    played.expect_failure("has nothing to guard");
    played.expect_failure("The old config is back.");
    assert!(deployed() == bytes);
    run("test -S /run/skvm/nic.sock; systemctl is-active skvm-guard");

    deploy(json!({"rate": 2000})).expect_changes([true]);
    assert!(run("skvm guard status --json || true").contains("\"limit_writes_per_second\": 2000"));
    assert_eq!(pids()[0], before[0]);

    deploy(json!({"cores": 1, "skvm_allow_restart": true, "skvm_guard": false}))
        .expect_changes([true]);
    assert!(run("skvm status --json").contains("\"max\": 1"));
    assert_eq!(
        run("echo $(systemctl is-enabled skvm-guard) $(systemctl is-active skvm-guard)"),
        "disabled inactive"
    );
    assert_eq!(fleet.finish(), [1]);
}
