//! `skvm guard leak`, on a private cache of this machine.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use skvm_host::task::Process;

use crate::stage::{SKVM, eventually, turn};

const ATTEMPTS: usize = 8;

fn leak(args: &[&str]) -> Command {
    let mut command = Command::new(SKVM);
    command.args(["guard", "leak"]).args(args);
    command
}

/// Runs `command` until `accept` takes its status and output. Other work on the machine can drown a measurement.
#[track_caller]
fn persist<T>(command: &mut Command, accept: impl Fn(bool, &str) -> Option<T>) -> (T, String) {
    let mut log = String::new();
    for _ in 0..ATTEMPTS {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(matches!(output.status.code(), Some(0 | 3)), "{stderr}");
        match accept(output.status.success(), &stdout) {
            Some(found) => return (found, stderr),
            None => log += &(stdout + &stderr),
        }
    }
    panic!("no attempt could measure:\n{log}");
}

fn parse(text: &str) -> Option<Value> {
    let report: Value = serde_json::from_str(text).ok()?;
    assert_eq!(report["schema"], 1);
    Some(report)
}

/// The last item of `list` whose `key` is `name`.
fn last<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    let mut items = list.as_array().unwrap().iter();
    items.rfind(|it| it[key] == name).unwrap()
}

#[test]
fn bits_cross_the_cache_and_fewer_do_under_noise() {
    let _turn = turn();
    // A share is given only where the channel was clear with no response, and under the control.
    let noise = |report: &Value| last(&report["rows"], "response", "noise")["share"].as_f64();
    let (report, _) = persist(&mut leak(&["--json", "--seconds", "3"]), |_, text| {
        parse(text).filter(|it| noise(it).is_some())
    });
    // By half, so that two equal channels cannot pass by a drift of the machine.
    assert!(noise(&report).unwrap() < 0.5, "{report}");
    let row = |name| last(&report["rows"], "response", name);
    assert_eq!(row("pause")["measured"]["symbols_per_second"], 0.0);
    assert!(row("partition")["measured"].is_null());
    let why = row("partition")["not_available"].as_str().unwrap();
    assert!(why.contains("last-level"), "{why}");
}

/// Whether the L1 has a channel depends on the CPU.
#[test]
fn the_table_says_what_could_not_be_measured() {
    let _turn = turn();
    let cpu = skvm_host::cpu::allowed().unwrap()[0].to_string();
    let mut command = Command::new("taskset");
    command.args([
        "-c",
        &cpu,
        SKVM,
        "guard",
        "leak",
        "--level",
        "l1",
        "--seconds",
        "1",
    ]);
    let ((is_success, table), stderr) = persist(&mut command, |is_success, text| {
        (!text.is_empty()).then(|| (is_success, text.to_owned()))
    });
    for words in [
        "\nnoise, k=1 ",
        "separate cores: not available: it may run on no other core",
        "nothing about the last-level cache",
    ] {
        assert!(table.contains(words), "{table}");
    }
    let pause = table.lines().find(|it| it.starts_with("pause")).unwrap();
    assert_eq!(pause.contains('%'), is_success, "{table}");
    assert_eq!(stderr.contains("no clear channel"), !is_success, "{stderr}");
}

#[test]
fn the_probe_monitor_meets_each_role_and_admits_it_if_it_is_blind() {
    let _turn = turn();
    let mut command = leak(&["--probe", "--json", "--level", "l1", "--seconds", "1"]);
    let ((is_success, drill), stderr) = persist(&mut command, |is_success, text| {
        Some((is_success, parse(text)?))
    });
    let roles = drill["roles"].as_array().unwrap();
    assert_eq!(roles.len(), 8);
    assert!(
        roles.iter().all(|it| it["verdicts"].as_u64() > Some(0)),
        "{drill}"
    );
    assert!(drill["cpu_share"].as_f64().unwrap() > 0.0);
    let idler = last(&drill["roles"], "role", "idler");
    assert!(
        !is_success || idler["blind"] != idler["verdicts"],
        "{drill}"
    );
    assert_eq!(stderr.contains("was blind"), !is_success, "{stderr}");
}

#[test]
fn its_processes_die_with_it_even_if_they_are_stopped() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let mut command = leak(&["--level", "l1", "--seconds", "600"]);
    let mut parent = command
        .env("TMPDIR", folder.path())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let is_child = |pid: &u32| stat(*pid).get(1) == Some(&parent.id().to_string());
    let mut parties = Vec::new();
    eventually(|| {
        let names = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|it| it.file_name());
        parties = Vec::from_iter(
            names
                .filter_map(|it| it.to_str()?.parse().ok())
                .filter(is_child),
        );
        parties.sort_by_key(|&pid| (stat(pid).get(19).and_then(|it| it.parse::<u64>().ok()), pid));
        parties.len() >= 2
    });
    // The second starts once the first is ready. Stopped, that one cannot notice that its pipe has closed.
    let sender = Process::open(parties[0]).unwrap();
    sender.signal(Signal::STOP).unwrap();
    eventually(|| stat(parties[0])[0] == "T");
    parent.kill().unwrap();
    parent.wait().unwrap();
    let _reaper = Reaper(sender);
    eventually(|| {
        parties
            .iter()
            .all(|&pid| stat(pid).first().is_none_or(|state| state == "Z"))
    });
}

/// So that a failure leaves nothing behind.
struct Reaper(Process);

impl Drop for Reaper {
    fn drop(&mut self) {
        let _ = self.0.signal(Signal::KILL);
    }
}

/// A process's state, its parent and so on; nothing if it has gone.
fn stat(pid: u32) -> Vec<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = text
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace();
    fields.map(str::to_owned).collect()
}

#[test]
fn bad_input_is_refused_with_its_cure() {
    for (args, cure) in [
        (["--level", "last"], "l1, l2"),
        (["--cpu", "99999"], "give --cpu one of"),
        (["--sender-lines", "0"], "let the sender load 1 to"),
        (["--sender-lines", "999"], "let the sender load 1 to"),
        (["--seconds", "0"], "1..=3600"),
    ] {
        let output = leak(&args).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{args:?}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(cure),
            "{output:?}"
        );
    }
}
