//! `skvm guard replay`, and the cache guard's half of `skvm guard calibrate`.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use skvm_guard::cache::Sample;
use skvm_guard::cache::detect::VmId;
use skvm_guard::cache::recording::Writer;
use tempfile::TempDir;

use crate::stage::{LIMIT, SKVM, tenant, turn};

struct Folder(TempDir);

struct Said {
    status: i32,
    out: String,
    error: String,
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.path().join(name)).ok()
    }

    /// Runs `skvm guard` with these words. Its input is the file `input`, if there is one.
    fn guard(&self, words: &str) -> Said {
        let input = fs::File::open(self.0.path().join("input"));
        let output = Command::new(SKVM)
            .arg("guard")
            .args(words.split(' '))
            .current_dir(&self.0)
            .stdin(input.map_or(Stdio::null(), Stdio::from))
            .output()
            .unwrap();
        Said {
            status: output.status.code().unwrap(),
            out: String::from_utf8(output.stdout).unwrap(),
            error: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn expect(&self, words: &str, status: i32, saying: &str) -> Said {
        let said = self.guard(words);
        let all = format!("{}{}", said.out, said.error);
        assert!(
            said.status == status && all.contains(saying),
            "{words}: {}\n{all}",
            said.status
        );
        said
    }
}

impl Said {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// `perf stat -x, -I`, with each interval's accesses and misses.
fn perf(intervals: u32, seconds: f64, counts: impl Fn(u32) -> [u64; 2]) -> String {
    let rows = (0..intervals).map(|at| {
        let (time, [accesses, misses]) = (f64::from(at + 1) * seconds, counts(at));
        format!(
            "{time:.9},{accesses},,cache-references,1000,100.00,,\n\
             {time:.9},{misses},,cache-misses,1000,100.00,,\n"
        )
    });
    rows.collect()
}

/// The paper's Figure 17.
fn spy(intervals: u32) -> String {
    perf(intervals, 0.001, |at| {
        [4000, if at % 69 < 4 { 10 } else { 800 }]
    })
}

/// Two seconds of a protected VM `web`, and of a neighbour with these accesses and misses during
/// its signatures and between them.
fn recording(neighbour: [[u64; 2]; 2]) -> Vec<u8> {
    let span = Duration::from_millis(1);
    let [web, other] = [[[60, 60], [1500, 300]], neighbour].map(|counts| {
        Vec::from_iter((0..2000).map(|at| {
            let [accesses, misses] = counts[usize::from(at % 69 < 4)];
            Sample {
                end: span * (at + 1),
                span,
                accesses,
                misses,
                instructions: None,
            }
        }))
    });
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    writer.add(VmId(0), "web", true).unwrap();
    writer.add(VmId(1), "other", false).unwrap();
    writer
        .observe(span * 2000, &[(VmId(0), &web), (VmId(1), &other)])
        .unwrap();
    drop(writer);
    bytes
}

#[test]
fn a_recording_of_a_spy_names_it_and_its_victim_and_one_of_a_database_does_not() {
    let folder = Folder::new();
    folder.write("spy", recording([[4000, 800], [4000, 10]]));
    folder.write("database", recording([[500, 50], [6000, 3000]]));
    folder.expect(
        "replay spy",
        1,
        r#""other" may be spying on "web" (correlation)"#,
    );
    let report = folder
        .expect("replay spy --json --protect other", 1, "")
        .json();
    assert_eq!(report["alarms"][0]["victim"], Value::Null);
    assert_eq!(
        [&report["vms"][0]["verdict"], &report["vms"][1]["verdict"]],
        ["no-alarm", "suspect"]
    );
    folder.expect("replay database", 0, "0 alarms; 2 of 2 VMs judged.");
}

#[test]
fn perf_output_reads_the_same_however_it_was_saved() {
    let folder = Folder::new();
    let clean = spy(1500);
    folder.write("clean", &clean);
    let report = folder
        .expect("replay clean --json --detector paper", 1, "")
        .json();
    assert_eq!(report["alarms"][0]["raised_seconds"], 1.0);
    assert_eq!(report["vms"][0]["accesses"], 1500 * 4000);
    let wide = format!("\u{feff}{clean}");
    for saved in [
        format!(
            "\u{feff}Host 7, Monday\r\n{{\"ok\": 1}}\r\n\r\n{}",
            clean.replace('\n', "\r\n")
        )
        .into(),
        clean.replace(',', ";").replace('.', ",").into(),
        clean.to_uppercase().into(),
        Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes)),
    ] {
        folder.write("input", saved);
        assert_eq!(
            folder
                .expect("replay - --json --detector paper", 1, "")
                .json(),
            report
        );
    }
}

#[test]
fn a_trace_that_cannot_be_judged_does_not_pass() {
    let folder = Folder::new();
    folder.write("short", spy(500));
    folder.write("coarse", perf(30, 1.0, |_| [4_000_000, 800_000]));
    for (words, why) in [
        ("replay short", "too few samples; record for longer"),
        ("replay short --since 9", "no samples"),
        ("replay coarse", "need a baseline; learn one"),
        (
            "replay coarse --detector paper",
            "too coarse for this detector",
        ),
    ] {
        assert!(
            folder
                .expect(words, 2, why)
                .out
                .ends_with("No VM was judged.\n")
        );
    }
    folder.expect("replay short --score 3", 1, "score 3");
}

#[test]
fn a_baseline_makes_coarse_traces_judgeable_and_can_grow() {
    let folder = Folder::new();
    folder.write("usual", perf(30, 1.0, |_| [20_000_000, 11_000_000]));
    folder.write("strange", perf(30, 1.0, |_| [10_000_000, 4_000_000]));
    folder.expect(
        "calibrate usual --baseline b --until 15",
        0,
        "1 normal load, written to b",
    );
    folder.expect("replay usual --baseline b --since 10", 0, "0 alarms");
    folder.expect(
        "replay strange --baseline b",
        1,
        "the nearest normal load has 0.550",
    );
    let report = folder
        .expect("calibrate strange --baseline b --add --json", 0, "")
        .json();
    assert_eq!(report["cache"]["loads"], 2);
    folder.expect("replay strange --baseline b", 0, "0 alarms");
    folder.write(
        "b",
        folder
            .read("b")
            .unwrap()
            .replace("\"version\": 1", "\"version\": 2"),
    );
    folder.expect("replay usual --baseline b", 2, "has version 2");
    folder.expect("calibrate usual strange --baseline b", 0, "2 normal loads");
}

#[test]
fn calibration_learns_no_attack_and_overwrites_no_other_file() {
    let folder = Folder::new();
    let counts = |event, count| {
        let data = [count; 20];
        format!(r#""{event}": {{"x": {{"label": 1, "data": {data:?}}}}}"#)
    };
    let events = [counts("PAPI_L3_TCA", 900), counts("PAPI_L3_TCM", 800)].join(",");
    folder.write(
        "labelled",
        format!(r#"{{"precision": 0.1, "events": {{{events}}}}}"#),
    );
    folder.write("spy", spy(1500));
    folder.expect("calibrate spy --baseline b", 1, "looked like spies: all");
    folder.expect("calibrate labelled --baseline b", 1, "labelled attacks: x");
    assert_eq!(folder.read("b"), None);
    folder.expect(
        "calibrate labelled --baseline spy",
        2,
        "would be overwritten",
    );
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    let folder = Folder::new();
    folder.write("spy", spy(1500));
    folder.write("prose", "Dear reader,\n");
    for (words, why) in [
        ("replay absent", "absent: No such file"),
        ("replay -", "it is empty"),
        ("replay prose", "perf stat -I"),
        ("replay spy --vm al", "no VM goes by \"al\""),
        (
            "replay spy --misses lost",
            "It has: cache-misses, cache-references",
        ),
        ("replay spy --within 0.5", "raise --within"),
        ("replay spy --baseline spy", "it is not a baseline"),
        (
            "calibrate spy --baseline nowhere/b",
            "its folder does not exist",
        ),
    ] {
        assert_eq!(folder.expect(words, 2, why).out, "");
    }
}

#[test]
fn a_live_calibration_serves_both_guards_and_its_recording_replays() {
    let (_turn, folder, tenant) = (turn(), Folder::new(), tenant("a"));
    tenant.write_at(LIMIT).unwrap();
    // The thread's nanoseconds and its page faults stand in for accesses and misses.
    let cache = "[guard.cache]\nbaseline = \"b\"\nperiod_us = 1000\n\
                 events = [\"software/config=1/\", \"software/config=2/\"]\n";
    folder.write("c.toml", format!("{}\n{cache}", tenant.config("")));
    let words = "calibrate --config c.toml --seconds 3 --record r --json";
    let report = folder.expect(words, 0, "").json();
    assert!(report["functions"][0]["proposal"].is_object(), "{report}");
    let replay = folder
        .expect("replay r --baseline b --vm a --json", 0, "")
        .json();
    assert!(
        replay["vms"][0]["samples"].as_u64().unwrap() > 100,
        "{replay}"
    );
    folder.expect(words, 2, "r: it exists");
}
