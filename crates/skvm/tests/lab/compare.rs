//! `skvm lab compare`.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::reports::{self, SCRIPT};

/// What `skvm lab compare` printed, and then its complaint.
#[track_caller]
fn compare(folder: &TempDir, arguments: &[&str], status: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skvm"));
    let command = command.current_dir(folder).args(["lab", "compare"]);
    let output = command.args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

/// Writes a thousand numbers from `first` on, `step` apart.
fn write(folder: &TempDir, name: &str, first: u32, step: u32) {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let lines = (0..1000).map(|at| format!("{}\r\n", first + at * step));
    fs::write(path, String::from_iter(lines)).unwrap();
}

#[test]
fn two_files_need_no_database_and_give_json_plots_and_a_page() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "<b>\x1b[2J");
    write(&folder, "a", 1, 1);
    write(&folder, name, 501, 1);
    let files = ["--plot", "p.svg", "--plot", "p.png", "--html", "p.html"];
    let json = compare(&folder, &[&["a", name, "--json"][..], &files].concat(), 0);
    let json: Value = serde_json::from_str(&json).unwrap();
    let median =
        ["q", "a", "b", "diff", "low", "high"].map(|it| json["quantiles"][4][it].as_f64().unwrap());
    for (found, known) in median.into_iter().zip([0.5, 500.5, 1000.5, 500.0]) {
        assert!((found - known).abs() < 1e-6, "{median:?}");
    }
    assert!((420.0..450.0).contains(&median[4]) && (550.0..580.0).contains(&median[5]));
    assert_eq!(json["quantiles"][11]["limit"], "too-few-samples");
    assert_eq!(json["schema"], 1);
    let read = |name| fs::read(folder.path().join(name)).unwrap();
    assert!(read("p.png").starts_with(b"\x89PNG"));
    for text in [read("p.svg"), read("p.html")].map(|it| String::from_utf8(it).unwrap()) {
        assert!(text.contains("max 1500") && text.contains("&lt;b&gt;") && !text.contains("<b>"));
    }
    assert!(!compare(&folder, &["a", name], 0).contains('\x1b'));
    assert!(!folder.path().join("lab.db").exists());
}

#[test]
fn folders_of_repeats_gate_a_regression_by_the_exit_status() {
    let folder = tempfile::tempdir().unwrap();
    for run in 0..4 {
        write(&folder, &format!("old/{run}"), 1000 + 10 * run, 1);
        write(&folder, &format!("new/{run}"), 1000 + 10 * run, 2);
    }
    let failed = compare(&folder, &["old", "new", "--fail-on", "p99=20%"], 1);
    assert!(
        failed.contains("old (4 runs)") && failed.contains("FAIL: numbers: p99 changed by +49")
    );
    assert!(
        failed.contains("The shift grows towards the tail."),
        "{failed}"
    );
    compare(&folder, &["old", "new", "--fail-on", "p10=20%"], 0);
    compare(&folder, &["old", "new", "--fail-on", "20"], 1);
    compare(&folder, &["new", "old", "--fail-on", "-20%"], 1);
    compare(&folder, &["new", "old", "--fail-on", "max=0%"], 0);
}

#[test]
fn bad_input_is_refused_with_its_cure() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder, "us", 5, 1);
    write(&folder, "ns", 5000, 1000);
    fs::write(folder.path().join("prose"), "Nothing was measured.\n").unwrap();
    for (arguments, cure) in [
        ("us ns", "--unit ns,us"),
        ("us ns --unit hours", "give ns, us, ms or s"),
        ("us prose", "prose: it is not the output of a tool"),
        ("us typo", "there is no file typo"),
        ("us us --fail-on fast", "give a threshold in percent"),
        ("us us --fail-on p100=5", "use max"),
        ("us us --confidence 0.95", "from 50 to 99.9"),
        ("us us --html ./us", "name another"),
    ] {
        let complaint = compare(&folder, &Vec::from_iter(arguments.split(' ')), 2);
        assert!(complaint.contains(cure), "{complaint}");
    }
    let converted = compare(&folder, &["us", "ns", "--unit", "us,ns"], 0);
    assert!(converted.contains("The maxima are equal") && converted.contains("from ns to us"));
    compare(&folder, &["us", "ns", "--unit", "same"], 0);
}

#[test]
fn stored_variants_are_compared_case_by_case_and_their_names_stay_text() {
    let folder = reports::folder();
    let shown = compare(
        &folder,
        &["offload@software", "offload@qat", "--fail-on", "10%"],
        1,
    );
    assert_eq!(shown.matches("FAIL: bulk cipher=AES128-GCM").count(), 4);
    assert_eq!(shown.matches("FAIL").count(), 4);
    let shown = compare(&folder, &[SCRIPT, "1", "--html", "p.html"], 0);
    assert!(shown.contains(SCRIPT) && !shown.contains(['\x1b', '\u{202e}']));
    let page = fs::read_to_string(folder.path().join("p.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(compare(&folder, &["2@qat", "2@gpu"], 2).contains("one of: qat, software"));
    assert!(compare(&folder, &["1", "2"], 2).contains("nothing in common"));
    assert!(compare(&folder, &["run:1", "run:9999"], 2).contains("run 9999"));
}
