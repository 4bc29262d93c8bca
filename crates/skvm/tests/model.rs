//! `skvm model`: experiments, plots, costs files and replays.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const COSTS: &str = include_str!("../../iocm/src/model/costs.toml");

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn model(&self, arguments: &str) -> Output {
        let mut skvm = Command::new(env!("CARGO_BIN_EXE_skvm"));
        skvm.arg("model").args(arguments.split(' '));
        skvm.current_dir(self.0.path()).output().unwrap()
    }

    #[track_caller]
    fn text(&self, arguments: &str, status: i32) -> String {
        let output = self.model(arguments);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        text
    }

    #[track_caller]
    fn json(&self, arguments: &str, status: i32) -> Value {
        let document: Value =
            serde_json::from_str(&self.text(&format!("{arguments} --json"), status)).unwrap();
        assert_eq!(document["schema"], 1);
        document
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn svg_words(&self, name: &str) -> Vec<String> {
        let svg = String::from_utf8(self.read(name)).unwrap();
        let document = roxmltree::Document::parse(&svg).unwrap();
        let texts = document
            .descendants()
            .filter(|node| node.has_tag_name("text"));
        texts
            .map(|node| node.text().unwrap().trim().to_owned())
            .collect()
    }
}

#[test]
fn every_experiment_has_a_table_and_a_plot_of_the_manager_and_each_split() {
    let folder = Folder::new();
    for (experiment, rows) in [
        ("sizes", 9),
        ("cycles", 9),
        ("pages", 8),
        ("changing", 7),
        ("random", 3),
    ] {
        let text = folder.text(
            &format!("{experiment} --cpus 4 --vms 6 --max 2 --seconds 1 --loads 3 --plot a.svg"),
            0,
        );
        assert_eq!(
            text.lines().filter(|line| line.ends_with(" s")).count(),
            rows,
            "{text}"
        );
        let words = folder.svg_words("a.svg");
        for name in [
            "manager",
            "baseline: a thread for each device",
            "1 I/O core",
            "2 I/O cores",
        ] {
            assert!(
                words.iter().any(|word| word == name),
                "{experiment}: {words:?}"
            );
        }
    }
}

#[test]
fn the_changing_load_gives_the_same_json_each_time_and_a_png_with_text() {
    let folder = Folder::new();
    let arguments = "--cpus 8 --seconds 1 --seed 1000 --plot a.PNG";
    let document = folder.json(arguments, 0);
    assert_eq!(document, folder.json(arguments, 0));
    let overall = document["summary"]["overall"].as_array().unwrap();
    assert!(
        overall.len() == 5 && overall.iter().all(|it| it.as_f64().unwrap() > 1.1),
        "{overall:?}"
    );

    let mut png = png::Decoder::new(std::io::Cursor::new(folder.read("a.PNG")))
        .read_info()
        .unwrap();
    let mut pixels = vec![0; png.output_buffer_size().unwrap()];
    let frame = png.next_frame(&mut pixels).unwrap();
    let title = &pixels[..80 * frame.line_size];
    assert!(title.iter().filter(|&&value| value < 100).count() > 10_000);
}

#[test]
fn other_costs_give_other_figures() {
    let folder = Folder::new();
    let dear = COSTS.lines().map(|line| {
        if line.starts_with("packet_ns") {
            "packet_ns = 5000"
        } else {
            line
        }
    });
    folder.write(
        "dear.toml",
        format!("\u{feff}{}", dear.collect::<Vec<_>>().join("\r\n")),
    );
    let document = folder.json("sizes --cpus 4 --max 1 --seconds 1 --costs dear.toml", 0);
    let rate = &document["runs"][0]["phases"][0]["fixed"][1]["operations_per_second"];
    assert!((1.7e5..2.2e5).contains(&rate.as_f64().unwrap()), "{rate}");
}

#[test]
fn a_replay_matches_its_recording_and_finds_a_forged_one() {
    let folder = Folder::new();
    folder.text("--cpus 8 --seconds 1 --record a", 0);
    let recording = String::from_utf8(folder.read("a")).unwrap();
    let replay = folder.json("replay a", 0);
    assert_eq!(replay["samples"], recording.lines().count() - 1);
    assert_eq!(
        (&replay["differences"], &replay["decisions"][0]["kind"]),
        (&0.into(), &"add-core".into())
    );

    let name = "<b>&\x1b";
    folder.write(name, &recording[..recording.len() - 20]);
    let text = folder.text(&format!("replay {name} --plot a.svg"), 0);
    for part in [
        "+CPU 7",
        "fall-back",
        "was cut short",
        "matches the recording",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(folder.svg_words("a.svg")[0], "The recording <b>&\\u{1b}");

    folder.write("b", recording.replacen("\"max\":4", "\"max\":1", 1));
    assert!(folder.text("replay b", 1).contains("replayed: "));
    assert_ne!(folder.json("replay b", 1)["first_difference"], Value::Null);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let folder = Folder::new();
    folder.write("costs", COSTS);
    folder.write("negative", COSTS.replace("byte_ns = ", "byte_ns = -"));
    folder.write("typo", COSTS.replace("byte_ns", "bytes_ns"));
    for (arguments, cause) in [
        ("size", "sizes"),
        ("costs", "skvm model replay FILE"),
        ("absent.rec", "skvm model replay FILE"),
        ("--plot a.pdf", ".svg or .png"),
        ("--plot absent/a.svg", "no folder absent"),
        ("--min 5", "above --max 4"),
        ("--min 2 --cpus 2", "leaves none of 2 CPUs"),
        ("--costs absent", "No such file"),
        ("--costs /dev/zero", "over 64 KiB"),
        ("--costs negative", "byte_ns is -"),
        ("--costs typo", "unknown field `bytes_ns`"),
        ("--record costs", "skvm model replay costs"),
        ("replay costs", "not a recording"),
        ("replay /dev/zero", "not a recording"),
    ] {
        let text = folder.text(arguments, 2);
        assert!(text.contains(cause), "{arguments}: {text}");
    }
}
