//! `skvm lab list`, `report` and `export`, on made-up campaigns.

use std::fs;
use std::process::Command;

use serde_json::Value;
use skvm_lab::store::{CaseState, Store};
use tempfile::TempDir;

use crate::made_up::{self, GCM, MadeUp, case};

/// Names that would be markup, a formula, and an order to a terminal.
pub const SCRIPT: &str = "<script>document.title='owned'</script>";
pub const FORMULA: &str = "=1+1";
const ESCAPE: &str = "../\x1b[2J\u{202e}";

/// A folder whose `lab.db` holds campaign 1, [`SCRIPT`], with such names wherever a name can be;
/// and campaign 2, `offload`.
pub fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::create(&folder.path().join("lab.db")).unwrap();
    let awkward = |variant, values: &[f64]| -> MadeUp {
        let mut case = case(SCRIPT, "cores=1 @sum=-1 x==1+1", variant, values).on(ESCAPE, 0.5, 1.0);
        case.case
            .parameters
            .insert(SCRIPT.to_owned(), ESCAPE.to_owned());
        case.each_run(|run| {
            run.reading.set(SCRIPT, " +cmd", SCRIPT);
            run.reading.notes.push(format!("{SCRIPT}{ESCAPE}"));
            run.output = [SCRIPT.as_bytes(), b"\xff"].concat();
        })
    };
    let cases = [
        awkward("software", &[1.0, 1.01]),
        awkward(FORMULA, &[2.0, 2.01]),
        awkward(SCRIPT, &[3.0, 3.01]),
        awkward(ESCAPE, &[]).ended(CaseState::Failed, SCRIPT),
    ];
    made_up::store(&mut store, SCRIPT, &cases);
    made_up::store(&mut store, "offload", &made_up::offload());
    folder
}

/// What `skvm lab` printed, or its complaint.
#[track_caller]
fn lab(folder: &TempDir, arguments: &str, status: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skvm"));
    let output = command
        .current_dir(folder)
        .arg("lab")
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert_eq!(
        output.status.code(),
        Some(status),
        "{arguments}: {output:?}"
    );
    String::from_utf8(if status == 0 {
        output.stdout
    } else {
        output.stderr
    })
    .unwrap()
}

fn json(folder: &TempDir, arguments: &str) -> Value {
    let document: Value =
        serde_json::from_str(&lab(folder, &format!("{arguments} --json"), 0)).unwrap();
    assert_eq!(document["schema"], 1);
    document
}

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn the_latest_campaign_is_reported_in_every_form() {
    let folder = folder();
    let text = lab(
        &folder,
        "report --html r.html --csv r.csv --plot r.svg --plot r.png",
        0,
    );
    let finding = format!("bulk: qat is slower than software where cipher is {GCM}");
    assert!(
        text.starts_with("Campaign 2: offload\n") && text.contains(&finding),
        "{text}"
    );
    assert_eq!(
        text.lines().filter(|it| it.contains("  slower  ")).count(),
        4,
        "{text}"
    );

    let page = read(&folder, "r.html");
    assert!(page.contains(&finding) && page.matches("<svg").count() == 2);
    assert!(
        ["href=", "src=", "url(", "<script"]
            .iter()
            .all(|it| !page.contains(it))
    );
    let svg = read(&folder, "r.svg");
    let dots = roxmltree::Document::parse(&svg)
        .unwrap()
        .descendants()
        .filter(|it| it.has_tag_name("circle"))
        .count();
    assert_eq!(dots, 24 + 48, "one for each ratio, and one for each mean");
    assert!(
        fs::read(folder.path().join("r.png"))
            .unwrap()
            .starts_with(b"\x89PNG")
    );

    let csv = read(&folder, "r.csv");
    let rows = Vec::from_iter(csv.lines().map(|it| Vec::from_iter(it.split(','))));
    let column = rows[0].iter().position(|it| *it == "\"ratio\"").unwrap();
    let ratio = &json(&folder, "report offload")["groups"][0]["results"][1]["comparison"]["ratio"];
    let ratio = ratio["value"].as_f64().unwrap();
    assert!(
        (ratio - 2.2).abs() < 0.1 && (rows[2][column].parse::<f64>().unwrap() - ratio).abs() < 1e-9
    );
    assert_eq!(rows.len(), 49);
    assert_eq!(
        json(&folder, "report --metric cpu[server]")["groups"][0]["unit"],
        "cores"
    );
}

#[test]
fn names_stay_text_in_terminals_pages_plots_and_csv() {
    let folder = folder();
    let printed = [
        "list",
        "report 1 --html r.html --csv r.csv --plot r.svg",
        "export 1",
    ]
    .map(|it| lab(&folder, it, 0));
    let [page, svg, csv] = ["r.html", "r.svg", "r.csv"].map(|it| read(&folder, it));
    for text in printed.iter().chain([&page, &svg, &csv]) {
        assert!(
            !text.contains(['\x1b', '\u{202e}']) && text.contains("script"),
            "{text}"
        );
    }
    assert!(!page.contains("<script") && !svg.contains("<script"));
    for csv in [&csv, &printed[2]] {
        assert!(csv.contains("\"'=1+1\"") && csv.contains(",-1,"), "{csv}");
        let mut cells = csv
            .split([',', '\n'])
            .map(|it| it.trim_start_matches(['"', ' ']));
        assert!(cells.all(|it| !it.starts_with(['=', '+', '@'])), "{csv}");
    }
}

#[test]
fn export_gives_every_run_with_its_raw_output_and_facts() {
    let folder = folder();
    let all = json(&folder, "export");
    assert_eq!(all["runs"].as_array().unwrap().len(), 6 + 48 * 6);
    assert_eq!(all["runs"][2]["case"]["variant"], FORMULA);
    assert_eq!(all["runs"][2]["metrics"]["rate"]["value"], 2.0);
    assert_eq!(
        lab(&folder, "export 1 --raw raw", 0).lines().count(),
        1 + 6 * 4
    );
    assert!(
        fs::read(folder.path().join("raw/6.out"))
            .unwrap()
            .ends_with(b"</script>\xff")
    );
    assert_eq!(
        read(&folder, "raw/6._____2J_.json"),
        r#"{"schema":1,"facts":{}}"#
    );
    assert_eq!(fs::read_dir(folder.path().join("raw")).unwrap().count(), 12);
}

#[test]
fn the_list_is_filtered_and_says_when_it_is_cut() {
    let folder = folder();
    let listed = json(&folder, "list --limit 1");
    assert_eq!(
        (&listed["campaigns"][0]["runs"], &listed["more"]),
        (&288.into(), &true.into())
    );
    let listed = json(
        &folder,
        "list --variant =1+1 --parameter cores=1 --tool wrk",
    );
    assert_eq!(
        (&listed["campaigns"][0]["name"], &listed["more"]),
        (&SCRIPT.into(), &false.into())
    );
}

#[test]
fn bad_requests_are_refused_with_their_cause_and_the_database_is_kept() {
    let folder = folder();
    fs::write(
        folder.path().join("notes"),
        "not a database, though long enough",
    )
    .unwrap();
    for (arguments, status, cause) in [
        ("report --db absent", 2, "there is no database absent"),
        ("list --db notes", 2, "no database of skvm lab"),
        ("report 9", 2, "has no campaign `9`"),
        ("export offload other", 2, "has no campaign `other`"),
        ("report --metric speed", 2, "choose one of: cpu[client]"),
        ("report --plot r.pdf", 2, ".svg or .png"),
        (
            "report --html absent/r.html",
            3,
            "cannot write absent/r.html",
        ),
        ("report --csv lab.db", 2, "would destroy"),
    ] {
        let complaint = lab(&folder, arguments, status);
        assert!(complaint.contains(cause), "{arguments}: {complaint}");
    }
    assert!(lab(&folder, "list", 0).contains("offload"));
}
