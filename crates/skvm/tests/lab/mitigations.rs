//! The plan `mitigation-cost`, its probes, and its costs in an audit.

use std::process::Command;

use serde_json::Value;

use crate::bench::{BRIEF, Bench, Ended, RATE};

fn skvm(bench: &Bench, words: &str) -> Ended {
    let mut command = Command::new(env!("CARGO_BIN_EXE_skvm"));
    command.args(words.split(' ')).current_dir(bench.folder());
    Bench::finish(command)
}

fn run(bench: &Bench, settings: &str) -> Ended {
    let settings = settings.split_whitespace().flat_map(|it| ["--set", it]);
    bench.run(&Vec::from_iter(
        ["mitigation-cost", "--quick", "--json"]
            .into_iter()
            .chain(settings),
    ))
}

fn mitigation<'a>(verdict: &'a Value, variant: &str) -> &'a Value {
    let mut all = verdict["mitigations"].as_array().unwrap().iter();
    all.rfind(|it| it["variant"] == variant)
        .unwrap_or_else(|| panic!("{verdict}"))
}

#[test]
fn this_machine_is_measured_as_it_is_and_an_audit_shows_the_costs() {
    if !crate::root::is_root() {
        return;
    }
    let bench = Bench::new("");
    let ended = run(
        &bench,
        "platform=host variant=default max_repeats=1 device=disk,net deadline_us=0.001",
    );
    let verdict = &ended.with(0).json()["verdict"];
    let costs = mitigation(verdict, "default")["costs"].as_array().unwrap();
    assert_eq!(costs.len(), 6);
    for cost in costs {
        assert!(
            cost["samples"].as_u64().unwrap() > 20 && cost["max"].as_f64().unwrap() > 0.0,
            "{cost}"
        );
        assert_eq!(
            cost["late"].as_f64().is_some_and(|it| it > 0.0),
            cost["workload"] == "latency"
        );
    }
    let median = |at: usize| costs[at]["median"]["b"].as_f64().unwrap();
    assert!(
        median(2) < median(3),
        "a system call is a part of a context switch: {costs:?}"
    );
    assert!(bench.read("lab-1.html").contains("missed "));

    let relaxed = skvm(&bench, "lab report --deadline-us 60000000")
        .with(0)
        .output;
    assert!(
        relaxed.contains(" met\n") && !relaxed.contains("missed "),
        "{relaxed}"
    );

    let audit = "audit --fail-on never --db lab.db";
    let shown = skvm(&bench, &format!("{audit} --html audit.html"))
        .with(0)
        .output;
    assert!(
        shown.contains("latency stress") && shown.contains("missed "),
        "{shown}"
    );
    assert!(bench.read("audit.html").contains("latency stress"));
    let json = skvm(&bench, &format!("{audit} --json")).with(0).json();
    assert_eq!(
        json["mitigation_costs"]["mitigations"],
        verdict["mitigations"]
    );
    assert!(json["findings"].is_array());
    bench.write(
        "lscpu",
        "Architecture: x86_64\nModel name: Another\nVulnerability Meltdown: Vulnerable\n",
    );
    let other = skvm(&bench, &format!("{audit} --from lscpu"))
        .with(0)
        .output;
    assert!(other.contains("None of it was measured"), "{other}");
}

#[test]
fn a_process_is_protected_or_the_variant_is_said_to_change_nothing() {
    let bench = Bench::new("");
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let ended = run(
        &bench,
        "platform=host variant=default,ssbd workload=system-call max_repeats=1",
    );
    let verdict = &ended.with(0).json()["verdict"];
    let ssbd = mitigation(verdict, "ssbd");
    if status.contains("Speculation_Store_Bypass:\tthread vulnerable") {
        assert_eq!(ssbd["protects"][0]["name"], "spec_store_bypass");
        assert!(ssbd["against"] == "default" && ssbd["costs"][0]["median"]["diff"].is_f64());
        assert!(
            ssbd["costs"][0]["median"]["low"].is_null(),
            "one run has no interval"
        );
        let inside = skvm(
            &bench,
            "lab probe protect store-bypass -- cat /proc/self/status",
        );
        assert!(inside.with(0).output.contains("Bypass:\tthread mitigated"));
        skvm(&bench, "lab probe protected store-bypass").with(3);
    } else {
        assert!(
            ssbd["reason"]
                .as_str()
                .unwrap()
                .contains("changes nothing on this CPU")
        );
    }
}

#[test]
fn a_variant_that_the_facts_do_not_confirm_fails_and_has_no_costs() {
    let host = "[[host]]\nname = 'h'\nkind = 'local'\nexpect.microcode = 'none such'\n";
    let bench = Bench::new(&format!(
        "{BRIEF}{host}[[workload]]\nname = 'w'\ncommand = 'echo rate 1'\n{RATE}"
    ));
    bench
        .run(&["plan.toml"])
        .with(1)
        .saying("the variant is not in force on h: its microcode is");
    skvm(&bench, "audit --db lab.db")
        .with(2)
        .saying("skvm lab run mitigation-cost");
}

#[test]
fn a_guest_boots_with_page_table_isolation_alone() {
    let bench = Bench::new("");
    let ended = run(
        &bench,
        "platform=guest variant=pti workload=system-call max_repeats=1",
    );
    let verdict = &ended.with(0).json()["verdict"];
    let vulnerable = mitigation(verdict, "pti")["vulnerable"].as_array().unwrap();
    assert!(vulnerable.contains(&"spectre_v2".into()) && !vulnerable.contains(&"meltdown".into()));
}

#[test]
#[ignore = "slow"]
fn the_quick_form_finds_what_each_mitigation_protects() {
    let bench = Bench::new("");
    let verdict = &run(&bench, "").with(0).json()["verdict"];
    let protects = |variant| {
        let all = mitigation(verdict, variant)["protects"].as_array().unwrap();
        Vec::from_iter(all.iter().map(|it| it["name"].as_str().unwrap()))
    };
    assert!(
        protects("spectre-v2").contains(&"spectre_v2")
            && !protects("spectre-v2").contains(&"meltdown")
    );
    let pti = mitigation(verdict, "pti");
    assert!(
        protects("pti") == ["meltdown"] || pti["changes_nothing"] == true,
        "{pti}"
    );
    if pti["hardware"] == "emulated" {
        let call = &pti["costs"][2];
        assert!(
            call["workload"] == "system-call" && call["median"]["diff"].as_f64().unwrap() > 0.0
        );
        assert!(
            bench
                .read("lab-1.html")
                .contains("says nothing about hardware")
        );
    }
}

#[test]
#[ignore = "slow"]
fn isolation_smt_and_numa_are_switched_in_a_guest_that_has_them() {
    let bench = Bench::new("");
    skvm(&bench, "lab plans --copy mitigation-cost").with(0);
    let nodes = [0, 1].map(|node| {
        let memory = format!("'-object', 'memory-backend-ram,id=n{node},size=512M'");
        format!(
            "{memory}, '-numa', 'node,memdev=n{node},cpus={}-{}'",
            2 * node,
            2 * node + 1
        )
    });
    let layout = format!(
        "qemu_args = ['-smp', '4,sockets=2,threads=2', {}]",
        nodes.join(", ")
    );
    let plan = bench
        .read("mitigation-cost.toml")
        .replace("emulated_cpu =", &format!("{layout}\nemulated_cpu ="));
    bench.write("mitigation-cost.toml", plan);
    let settings = "platform=guest variant=default,smt-off switch_smt=true workload=latency load=stress \
        max_repeats=1 guest_vcpus=4 isolated=true numa=far";
    let settings = settings.split_whitespace().flat_map(|it| ["--set", it]);
    let ended = bench.run(&Vec::from_iter(
        ["mitigation-cost.toml", "--quick", "--json"]
            .into_iter()
            .chain(settings),
    ));
    let verdict = &ended.with(0).json()["verdict"];
    assert_eq!(bench.endings(), ["done"; 2]);
    assert_eq!(
        mitigation(verdict, "smt-off")["changes"][0],
        "SMT from on to off"
    );
}
