//! What a plan means, and what is said of one that is wrong.

use std::process::Command;

use serde_json::{Value, json};

use crate::bench::{BRIEF, Bench, RATE};

const MATRIX: &str = r#"
[matrix]
size = [1, 2, 4]
mode = ["read", "write"]

[[exclude]]
size = [2, 4]
mode = "write"

[[exclude]]
when = "size == 4 and variant == 'b'"

[quick]
size = 1
seconds = 2

[[variant]]
name = "a"

[[variant]]
name = "b"

[[workload]]
name = "work"
seconds = 10
command = ["touch", "{{ size }}"]
"#;

fn listed(bench: &Bench, arguments: &[&str]) -> (Vec<String>, Value) {
    let outlook = bench
        .run(&[&["--dry-run", "--json"], arguments].concat())
        .with(0)
        .json();
    let name = |case: &Value| {
        let words = case["parameters"]
            .as_object()
            .unwrap()
            .values()
            .chain([&case["variant"]]);
        words
            .map(|it| it.as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    (
        outlook["cases"]
            .as_array()
            .unwrap()
            .iter()
            .map(name)
            .collect(),
        outlook,
    )
}

#[test]
fn a_dry_run_lists_the_matrix_less_its_exclusions_and_stores_nothing() {
    let bench = Bench::new(MATRIX);
    let (cases, outlook) = listed(&bench, &["plan.toml"]);
    assert_eq!(
        cases,
        [
            "read 1 a",
            "read 1 b",
            "read 2 a",
            "read 2 b",
            "read 4 a",
            "write 1 a",
            "write 1 b"
        ]
    );
    assert_eq!(
        (&outlook["min_seconds"], &outlook["max_seconds"]),
        (&json!(7.0 * 11.5 * 5.0), &json!(7.0 * 11.5 * 20.0))
    );
    assert!(!bench.path("lab.db").exists());
}

#[test]
fn the_command_line_changes_a_plan_after_its_quick_form_has() {
    let bench = Bench::new(MATRIX);
    let (cases, outlook) = listed(&bench, &["plan.toml", "--quick", "--set", "variant=b"]);
    assert_eq!(cases, ["read 1 b", "write 1 b"]);
    assert_eq!(outlook["cases"][0]["seconds"], 3.5);
    let sets = [
        "plan.toml",
        "--quick",
        "--set",
        "size=4, 8",
        "--set",
        "mode=['x,y']",
    ];
    assert_eq!(listed(&bench, &sets).0, ["x,y 4 a", "x,y 8 a", "x,y 8 b"]);
    bench
        .run(&["plan.toml", "--set", "sise=1"])
        .with(2)
        .saying("no such name; choose from");
    bench
        .run(&["plan.toml", "--set", "size=big"])
        .with(2)
        .saying("`big` is no number");
    bench
        .run(&["plan.toml", "--set", "variant=c"])
        .with(2)
        .saying("choose from a, b");
}

#[test]
fn a_plan_saved_on_windows_runs_its_scripts_like_a_clean_one() {
    let plan = format!(
        "{BRIEF}[[workload]]\nname = 'é'\ncommand = '''\nx=7\necho \"rate $x\" >out\ncat out\n'''\n{RATE}"
    );
    let windows = format!("\u{feff}{}", plan.replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let bench = Bench::new("");
        bench.write("plan.toml", bytes);
        bench.run(&["plan.toml"]).with(0);
        let case = bench.cases().remove(0).0;
        assert_eq!(
            (
                &*case.case.workload,
                bench.store().values(case.id, "rate").unwrap()
            ),
            ("é", vec![7.0; 2])
        );
    }
}

#[test]
fn each_mistake_is_named_with_its_cure_before_anything_runs() {
    let work = "[[workload]]\nname = 'w'\ncommand = 'true'\n";
    let huge = (0..8)
        .map(|it| format!("p{it} = [1, 2, 3, 4, 5, 6, 7, 8]\n"))
        .collect::<String>();
    for (plan, words) in [
        (String::new(), "has no [[workload]]"),
        (
            format!("{work}comand = 'x'"),
            "line 4: comand = 'x': unknown field `comand`, expected one of",
        ),
        (format!("version = 2\nnew = 1\n{work}"), "upgrade skvm"),
        (
            format!(
                "host = [{{ name = 'client' }}, {{ name = 'server' }}]\n{work}[[variant]]\nname = 'v'\non = 'server'"
            ),
            "no host of its `on` takes part",
        ),
        (format!("{work}{work}"), "empty or taken"),
        (
            format!("{work}on = 'nobody'"),
            "no [[host]] has the name or role `nobody`; there are main",
        ),
        (format!("{work}when = 'sise > 1'"), "has no value here"),
        (
            format!("{work}format = 'wrk2'"),
            "choose auto, none or one of",
        ),
        (
            format!("{work}env.'A;B' = 'x'"),
            "a variable's name has only",
        ),
        (
            format!("{work}[[setup]]\ncommand = ['echo', '{{{{ adress.main }}}}']"),
            "there are cpu_count, cpus",
        ),
        (
            format!("{work}[[setup]]\ncommand = 'sleep {{{{seconds}}}}'"),
            "write \"$seconds\"",
        ),
        (
            format!("{work}[[variant]]\nname = 'v'\napply = 'x'"),
            "no `restore`",
        ),
        (
            format!("{work}[[workload.metric]]\nname = 'm'\nunit = ''\npattern = 'x'"),
            "put the number in brackets",
        ),
        (
            format!("{work}[[exclude]]\nsize = 1"),
            "`size`, which is no parameter",
        ),
        (
            format!("{work}[[file]]\nfrom = 'absent.txt'"),
            "file `absent.txt`: cannot read",
        ),
        (
            format!("{work}[[host]]\nname = 'h'\nkind = 'ssh'"),
            "--inventory",
        ),
        (format!("{work}[values]\nPATH = '/'"), "only a to z"),
        (format!("{work}[quick]\nsecs = 1"), "[quick] secs"),
        (format!("{work}[run]\nmin_repeats = 30"), "let them rise"),
        (format!("{work}[matrix]\n{huge}"), "over 20000 cases"),
        (format!("a = {}", "[".repeat(100_000)), "line 1"),
        ("#".repeat(5 << 20), "over 4 MiB"),
    ] {
        let bench = Bench::new(&plan);
        bench.run(&["plan.toml"]).with(2).saying(words);
        assert!(!bench.path("lab.db").exists());
    }
}

#[test]
fn a_copy_of_each_built_in_plan_has_the_same_cases() {
    let bench = Bench::new("");
    let plans = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_skvm"));
        command
            .args(["lab", "plans", "--json"])
            .args(arguments)
            .current_dir(bench.folder());
        Bench::finish(command)
    };
    for plan in plans(&[]).with(0).json()["plans"].as_array().unwrap() {
        let name = plan["name"].as_str().unwrap();
        plans(&["--copy", name]).with(0);
        let copy = format!("{name}.toml");
        assert_eq!(
            listed(&bench, &[name, "--quick"]),
            listed(&bench, &[&copy, "--quick"])
        );
    }
    bench.write("tls-offload.toml", "mine");
    plans(&["--copy", "tls-offload"]).with(2).saying("exists");
    assert_eq!(bench.read("tls-offload.toml"), "mine");
}
