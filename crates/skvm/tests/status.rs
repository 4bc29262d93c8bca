//! `skvm status` and `skvm device move`, against a running daemon.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};
use skvm_control::config::RingLayout;
use skvm_control::status::State;
use skvm_host::cpu::{self, Cpu};
use skvm_rig::daemon::Daemon;
use skvm_rig::dpdk::{self, Nics, Placement, Testpmd};

const SKVM: &str = env!("CARGO_BIN_EXE_skvm");

/// A daemon with one I/O core, the NICs `a`, `b` and `spare`, and a disk without an image.
fn daemon() -> (Daemon, Cpu) {
    let cpu = cpu::allowed().unwrap()[0];
    let mut config =
        format!("[cores]\npool = {cpu}\nmin = 1\n[[disk]]\nname = 'lost'\npath = 'absent.raw'\n");
    for (name, port) in [("a", 0), ("b", 9), ("spare", 2)] {
        config += &format!("[[net]]\nname = '{name}'\nmac = '{}'\n", dpdk::mac(port));
    }
    (Daemon::start(SKVM.as_ref(), &config).unwrap(), cpu)
}

/// Connects `a`, and `b` with an address that is not its own.
fn connect(daemon: &Daemon, cpu: Cpu) -> Testpmd {
    let sockets: [PathBuf; 2] = ["a", "b"].map(|name| daemon.socket(name));
    let nics = Nics {
        ring: RingLayout::Packed,
        in_order: false,
        mergeable: true,
        queues: 1,
        frame_len: 60,
    };
    let front = Testpmd::front_end(
        Placement {
            cpu,
            huge_pages: false,
        },
        &sockets,
        nics,
    )
    .unwrap();
    daemon
        .wait_for("b", |nic| nic.state == State::Running)
        .unwrap();
    front
}

fn skvm(daemon: &Daemon, args: &[&str]) -> Output {
    Command::new(SKVM)
        .args(args)
        .arg("--config")
        .arg(daemon.config())
        .output()
        .unwrap()
}

/// The lines of the status, with one space between columns.
fn status(daemon: &Daemon) -> Vec<String> {
    let output = skvm(daemon, &["status"]);
    assert!(output.status.success(), "{output:?}");
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[track_caller]
fn assert_shows(daemon: &Daemon, start: &str) {
    let lines = status(daemon);
    assert!(
        lines.iter().any(|line| line.starts_with(start)),
        "no {start:?} in {lines:#?}"
    );
}

#[test]
fn the_table_shows_states_drops_and_reasons() {
    let (daemon, cpu) = daemon();
    let mut front = connect(&daemon, cpu);
    front.inject(1).unwrap();
    daemon
        .wait_for("b", |nic| nic.counters["tx_dropped_spoofed"] == dpdk::BURST)
        .unwrap();
    assert_shows(&daemon, &format!("b net running {cpu} 2 packed 0 32 32"));
    assert_shows(&daemon, "b: tx_dropped_spoofed 32");
    assert_shows(&daemon, "spare net waiting");
    assert_shows(&daemon, "lost disk failed");
    let reason = daemon.device("lost").unwrap().reason.unwrap();
    assert_shows(&daemon, &format!("lost: {reason}"));
}

#[test]
fn the_json_is_one_document_with_the_promised_fields() {
    let (daemon, cpu) = daemon();
    let status: Value =
        serde_json::from_slice(&skvm(&daemon, &["status", "--json"]).stdout).unwrap();
    assert_eq!(status["schema"], 1);
    assert_eq!(status["io_cores"][0]["cpu"], cpu.0);
    assert!(status["io_cores"][0]["busy"].is_f64());
    let fields = |index: usize| {
        ["name", "kind", "state", "reason"].map(|key| status["devices"][index].get(key))
    };
    assert_eq!(json!(fields(0)), json!(["a", "net", "waiting", null]));
    assert_eq!(json!(fields(3)[..3]), json!(["lost", "disk", "failed"]));
    assert!(
        fields(3)[3]
            .unwrap()
            .as_str()
            .unwrap()
            .contains("absent.raw")
    );
}

#[test]
fn the_open_findings_are_those_of_the_audit_under_the_same_config() {
    let (daemon, cpu) = daemon();
    // No test machine is fit for real-time work.
    let config = std::fs::read_to_string(daemon.config()).unwrap();
    let config = format!("{config}[audit]\nrealtime_cpus = '{cpu}'\n");
    std::fs::write(daemon.config(), &config).unwrap();
    let json = |args| serde_json::from_slice::<Value>(&skvm(&daemon, args).stdout).unwrap();
    let realtime = |findings: &Value| {
        let ids = findings
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].as_str().unwrap().to_owned());
        Vec::from_iter(ids.filter(|it| it.starts_with("rt-") && it != "rt-stray-vm"))
    };
    let open = || realtime(&json(&["status", "--json"])["audit"]["findings"]);
    assert_eq!(open(), realtime(&json(&["audit", "--json"])["findings"]));
    assert!(open().contains(&"rt-not-isolated".to_owned()));
    assert_shows(&daemon, "Guard: none runs Audit: ");
    assert_shows(&daemon, "FINDING SEVERITY STATUS SUBJECT");
    assert_eq!(
        json(&["status", "--json", "--no-audit"])["audit"],
        Value::Null
    );

    let waiver = "[[audit.waiver]]\nfinding = 'rt-not-isolated'\nreason = 'a test'\n";
    std::fs::write(daemon.config(), config.clone() + waiver).unwrap();
    assert!(!open().contains(&"rt-not-isolated".to_owned()));
    std::fs::write(daemon.config(), config + "mistake").unwrap();
    assert_shows(&daemon, "The audit failed: ");
    assert_eq!(
        json(&["status", "--json"])["audit"]["finding_count"],
        Value::Null
    );
}

#[test]
fn each_order_says_in_json_what_it_did() {
    let (daemon, _) = daemon();
    for (words, key, value) in [
        ("device pause a b", "devices", json!(["a", "b"])),
        ("device resume a b", "action", json!("resume")),
        ("device move a --to thread", "action", json!("move")),
        ("upgrade", "version", json!(env!("CARGO_PKG_VERSION"))),
        ("guard release", "released", json!(0)),
    ] {
        let output = skvm(&daemon, &Vec::from_iter(words.split(' ').chain(["--json"])));
        let document: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(
            (&document["schema"], &document[key]),
            (&json!(1), &value),
            "{words}"
        );
    }
}

#[test]
fn a_move_shows_in_the_status_as_soon_as_it_returns() {
    let (daemon, cpu) = daemon();
    let _front = connect(&daemon, cpu);
    let cpu = &cpu.to_string();
    for (to, place) in [
        ("thread", "thread"),
        (cpu, cpu),
        ("thread", "thread"),
        ("auto", cpu),
    ] {
        let output = skvm(&daemon, &["device", "move", "a", "--to", to]);
        assert!(output.status.success(), "{output:?}");
        assert_shows(&daemon, &format!("a net running {place} "));
    }
}

#[test]
fn a_move_that_makes_no_sense_exits_2_and_names_the_value() {
    let (daemon, _) = daemon();
    for (name, to, culprit) in [
        ("nobody", "auto", "nobody"),
        ("a", "8000", "8000"),
        ("a", "moon", "moon"),
    ] {
        let output = skvm(&daemon, &["device", "move", name, "--to", to]);
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(culprit),
            "{output:?}"
        );
    }
}

#[test]
fn without_a_daemon_the_status_exits_3_and_says_how_to_start_one() {
    let (mut daemon, _) = daemon();
    daemon.stop().unwrap();
    let output = skvm(&daemon, &["status", "--json"]);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(3), 0));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("skvm serve"),
        "{output:?}"
    );
}
