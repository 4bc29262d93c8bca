//! `skvm lab import`.

use std::fs::{self, File};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use skvm_lab::store::Store;
use tempfile::TempDir;

const OUTPUTS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../lab/tests/lab/import/outputs"
);

fn import(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skvm"));
    command
        .current_dir(folder)
        .args(["lab", "import"])
        .args(arguments);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn sample(name: &str) -> String {
    format!("{OUTPUTS}/{name}")
}

fn document(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn the_json_has_each_run_by_plain_names_and_by_numbered_ones() {
    let folder = TempDir::new().unwrap();
    let output = import(&folder, &["--json", &sample("ab-twice.txt")])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let report = document(&output);
    let (first, second) = (&report["runs"][0], &report["runs"][1]);
    assert_eq!(
        (&report["schema"], &first["tool"], &first["name"]),
        (&json!(1), &json!("ab"), &json!("ab-twice.txt"))
    );
    assert_eq!(first["metrics"]["runs"]["value"], 2.0);
    for name in ["requests_per_s", "requests_per_s[2]"] {
        assert_eq!(
            second["metrics"][name],
            json!({"value": 67549.31, "unit": "1/s"})
        );
    }
}

#[test]
fn standard_input_is_stored_under_a_name_that_stays_text() {
    let folder = TempDir::new().unwrap();
    let input = File::open(sample("wrk-404.txt")).unwrap();
    let output = import(&folder, &["-", "--name", "a\x1b[2Jb"])
        .stdin(input)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.starts_with("Stored standard input as campaign 1, a\\u{1b}[2Jb."),
        "{text}"
    );
    assert!(
        text.contains("failed: 54876 of 54876 requests failed"),
        "{text}"
    );
}

#[test]
fn bad_files_are_refused_by_name_and_the_others_are_stored() {
    let folder = TempDir::new().unwrap();
    let whole = fs::read(sample("fio.json")).unwrap();
    fs::write(folder.path().join("cut.json"), &whole[..whole.len() / 2]).unwrap();
    fs::write(folder.path().join("notes.txt"), "Ran it on Monday.\n").unwrap();

    let output = import(&folder, &["cut.json", "notes.txt", "absent", "."])
        .output()
        .unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2));
    for words in [
        "cut.json: this fio output is cut short",
        "notes.txt: it is not the output",
        "absent: No such",
        ".: it is a folder",
    ] {
        assert!(errors.contains(words), "{errors}");
    }
    assert!(!folder.path().join("lab.db").exists());

    let output = import(&folder, &["--json", "cut.json", &sample("wrk.txt")])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_eq!(document(&output)["refused"][0]["file"], "cut.json");
    let last = Store::open(&folder.path().join("lab.db"))
        .unwrap()
        .latest_campaign()
        .unwrap();
    assert_eq!((last.id, last.name.as_str()), (1, "wrk.txt"));
}

#[test]
fn processes_that_import_one_file_at_once_store_it_once() {
    let folder = TempDir::new().unwrap();
    let children: Vec<_> = (0..6)
        .map(|_| {
            import(&folder, &["--json", &sample("mpstat.txt")])
                .spawn()
                .unwrap()
        })
        .collect();
    let runs = children
        .into_iter()
        .map(|it| document(&it.wait_with_output().unwrap())["runs"][0].take());
    let runs: Vec<_> = runs.collect();
    assert!(runs.iter().all(|it| it["campaign"] == 1), "{runs:?}");
    assert_eq!(runs.iter().filter(|it| it["new"] == true).count(), 1);
}

#[test]
fn a_unit_is_taken_only_where_the_file_allows_it() {
    let folder = TempDir::new().unwrap();
    let with = |name| {
        import(&folder, &["--json", "--unit", "us", &sample(name)])
            .output()
            .unwrap()
    };
    assert_eq!(
        document(&with("cyclictest-sparse.txt"))["runs"][0]["metrics"]["latency_max"]["unit"],
        "us"
    );
    let refused = with("cyclictest-nanoseconds.txt");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("its values are in ns, not in us"));
}
