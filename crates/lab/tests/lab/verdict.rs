//! The verdict of made-up campaigns, and what confirms a variant.

use std::collections::BTreeMap;

use skvm_host::facts::{CommandLine, Fact, Facts};
use skvm_host::mask::CpuMask;
use skvm_host::mitigation::Vulnerability;
use skvm_lab::analysis::Analysis;
use skvm_lab::store::{CaseState, Hardware, Outline, RunHost, Store};
use skvm_lab::verdict::{Expectation, OWN_PROCESSES, Verdict};

use crate::made_up::{self, MadeUp, case};
use crate::shift::even;

fn facts(meltdown: &str, spectre_v2: &str) -> Facts {
    let entry = |(name, status): (&str, &str)| Vulnerability {
        name: name.to_owned(),
        status: Fact::known("", status.to_owned()),
    };
    let entries = [("meltdown", meltdown), ("spectre_v2", spectre_v2)].map(entry);
    Facts {
        vulnerabilities: Fact::known("", entries.to_vec()),
        ..Facts::default()
    }
}

/// Three runs, each of the hundred latencies from `first` µs on.
fn measured(variant: &str, first: u32, facts: &Facts) -> MadeUp {
    let mut made_up = case("latency", "load=idle", variant, &[1.0; 3]).each_run(|run| {
        run.reading.histogram = Some(even(first, 50));
        run.hosts.push(RunHost {
            name: "target".to_owned(),
            role: "target".to_owned(),
            kind: "ssh".to_owned(),
            facts: serde_json::to_string(facts).unwrap(),
        });
    });
    made_up.case.metric = Some("latency_max".to_owned());
    made_up
}

fn outline() -> Outline {
    Outline {
        baseline: "none".to_owned(),
        verdict: Some(BTreeMap::from([("ssbd".into(), "default".into())])),
        ..Outline::default()
    }
}

fn verdict(cases: &[MadeUp]) -> Verdict {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::create(&folder.path().join("lab.db")).unwrap();
    let id = made_up::store(&mut store, "costs", cases);
    let mut campaign = store.campaign(id).unwrap();
    assert!(Verdict::of(&store, &campaign, None).unwrap().is_none());
    campaign.outline = outline();
    Verdict::of(&store, &campaign, Some(110.0))
        .unwrap()
        .unwrap()
}

#[test]
fn each_mitigation_has_what_it_protects_its_costs_and_its_deadline() {
    let defended = facts("Mitigation: PTI", "Mitigation: Retpolines; BHI: Vulnerable");
    let note = format!("{OWN_PROCESSES}spec_store_bypass");
    let verdict = verdict(&[
        measured("none", 1, &facts("Vulnerable", "Vulnerable")),
        measured("default", 11, &defended),
        measured("ssbd", 16, &defended).each_run(|run| run.reading.notes.push(note.clone())),
        measured("wrong", 1, &defended).ended(CaseState::Failed, "<not in force>"),
    ]);
    let [none, default, ssbd, _] = &verdict.mitigations[..] else {
        panic!("{verdict}")
    };
    assert_eq!(
        (none.costs[0].median.diff, none.effect.vulnerable.len()),
        (None, 2)
    );
    for (mitigation, shift, late) in [(default, 10.0, 0.0), (ssbd, 5.0, 750.0)] {
        let cost = &mitigation.costs[0];
        for point in [cost.median, cost.tail] {
            assert!((point.diff.unwrap() - shift).abs() < 1e-9 && point.is_clear());
        }
        assert_eq!((cost.tail.q, cost.late), (0.999, Some(late)));
    }
    let (shown, page) = (verdict.to_string(), verdict.html().unwrap());
    for words in [
        "Protects from meltdown (medium); spectre_v2 (high, in part).",
        "ssbd against default",
        "these processes only",
        "missed 750 of 15000",
    ] {
        assert!(shown.contains(words) && page.contains(words), "{shown}");
    }
    assert!(shown.contains("Not measured: <not in force>") && !page.contains("<not"));
}

#[test]
fn a_variant_that_changes_nothing_and_an_emulated_one_are_called_so() {
    let unaffected = facts("Not affected", "Vulnerable");
    let mut newer = unaffected.clone();
    newer.kernel.release = Fact::known("", "7.1".to_owned());
    let mut older = unaffected;
    older.kernel.release = Fact::known("", "6.1".to_owned());
    let verdict = verdict(&[
        measured("none", 1, &older),
        measured("pti", 1, &older),
        measured("newer", 1, &newer).each_run(|run| run.hardware = Hardware::Emulated),
        measured("unknown", 1, &Facts::default()),
    ]);
    let idle = Vec::from_iter(
        verdict
            .mitigations
            .iter()
            .map(|it| it.effect.changes_nothing),
    );
    assert_eq!(idle, [false, true, false, false]);
    let shown = verdict.to_string();
    assert!(
        shown.contains("pti against none\n  Changes nothing on this CPU"),
        "{shown}"
    );
    assert!(shown.contains("says nothing about hardware\n  Changes kernel from 6.1 to 7.1."));
}

#[test]
fn only_facts_that_show_a_variant_confirm_it() {
    let mut facts = facts("Not affected", "Mitigation: Retpolines");
    facts.kernel.command_line = Fact::known("", CommandLine::parse("nopti mds=off mds=full"));
    facts.kernel.release = Fact::known("", "6.1".to_owned());
    facts.smt.active = Fact::known("", true);
    facts.realtime.isolated = Fact::known("", CpuMask::from_hex("6").unwrap());
    facts.realtime.default_interrupt_cpus = Fact::known("", CpuMask::from_hex("3").unwrap());
    for (args, kernel, state, holds) in [
        (
            "nopti mds=full root=x",
            "/boot/vmlinuz-6.1",
            "spectre_v2=on",
            true,
        ),
        ("mds=off", "", "", false),
        ("mitigations=off", "", "", false),
        ("", "/boot/vmlinuz-6.1-rt", "", false),
        ("", "", "spectre_v2=off", false),
        ("", "", "spectre_v2=yes", false),
        ("", "", "meltdown=on", true),
        ("", "", "meltdown=off", true),
        ("", "", "meltdwon=on", false),
        ("", "", "smt=on", true),
        ("", "", "smt=off", false),
        ("", "", "isolated=on", false),
    ] {
        let expectation = Expectation {
            kernel_args: args.to_owned(),
            kernel: Some(kernel.to_owned()),
            states: state
                .split_once('=')
                .map(|(name, it)| (name.into(), it.into()))
                .into_iter()
                .collect(),
        };
        assert_eq!(
            expectation.confirm(&facts).is_ok(),
            holds,
            "{expectation:?}"
        );
    }
}

#[test]
fn overflows_miss_a_deadline_at_their_limit_and_may_miss_one_beyond() {
    for (limit, max, words) in [
        (110.0, 900.0, "missed 120 of 15120"),
        (101.0, 900.0, "missed 3 to 120 of 15120"),
        (101.0, 105.0, " met\n"),
    ] {
        let overflowing = measured("none", 1, &Facts::default()).each_run(|run| {
            let histogram = run.reading.histogram.as_mut().unwrap();
            (histogram.overflows, histogram.limit, histogram.max) = (40, Some(limit), max);
        });
        let shown = verdict(&[overflowing]).to_string();
        assert!(shown.contains(words), "{shown}");
    }
}

#[test]
fn the_tables_and_findings_set_each_variant_against_the_same_one_as_the_verdict() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::create(&folder.path().join("lab.db")).unwrap();
    let cases = [
        ("host", "default", 50.0),
        ("host", "ssbd", 25.0),
        ("guest", "none", 100.0),
        ("guest", "default", 80.0),
        ("guest", "ssbd", 20.0),
    ]
    .map(|(on, variant, rate)| {
        case(
            "w",
            &format!("on={on}"),
            variant,
            &[rate - 0.1, rate, rate + 0.1],
        )
    });
    let id = made_up::store_as(&mut store, "costs", outline(), &cases);
    let analysis = Analysis::of(&store, id).unwrap();
    let findings = Vec::from_iter(analysis.findings.iter().map(|it| &*it.text));
    assert_eq!(
        findings,
        [
            "w: default is slower than none where on is guest (1 of 2 cases), with 0.800 times its rate.",
            "w: ssbd is slower than default in both cases, with 0.250 to 0.500 times its rate.",
        ]
    );
    assert!(analysis.to_string().contains("AGAINST"));
}
