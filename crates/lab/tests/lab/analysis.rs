//! The analysis finds the truths of made-up campaigns, and nothing else.

use skvm_host::facts::{Fact, Facts};
use skvm_lab::analysis::{Analysis, Difference, FindingKind};
use skvm_lab::reading::Better;
use skvm_lab::stats::ratio::{holm_limit, p_value};
use skvm_lab::store::{CaseState, Hardware, Store};

use crate::made_up::{self, MadeUp, case, noisy};

const LOW: [f64; 3] = [99.0, 100.0, 101.0];
const HIGH: [f64; 3] = [198.0, 200.0, 202.0];

fn analyse_by(cases: &[MadeUp], metric: Option<&str>) -> Result<Analysis, String> {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::create(&folder.path().join("lab.db")).unwrap();
    let campaign = made_up::store(&mut store, "test", cases);
    Analysis::by_metric(&store, campaign, metric).map_err(|it| it.to_string())
}

fn analyse(cases: &[MadeUp]) -> Analysis {
    analyse_by(cases, None).unwrap()
}

fn said(analysis: &Analysis, kind: FindingKind) -> Vec<&str> {
    let findings = analysis.findings.iter().filter(|it| it.kind == kind);
    findings.map(|it| it.text.as_str()).collect()
}

#[track_caller]
fn assert_begin(texts: Vec<&str>, starts: &[&str]) {
    let begin = texts
        .iter()
        .zip(starts)
        .all(|(text, start)| text.starts_with(start));
    assert!(begin && texts.len() == starts.len(), "{texts:#?}");
}

#[test]
fn an_offload_is_found_slower_on_one_cipher_and_to_stop_scaling_at_four_cores() {
    let analysis = analyse(&made_up::offload());
    assert_begin(
        said(&analysis, FindingKind::Worse),
        &[
            "bulk: qat is slower than software where cipher is AES128-GCM-SHA256 (4 of 12 cases), with 0.",
        ],
    );
    assert_begin(
        said(&analysis, FindingKind::Better),
        &[
            "bulk: qat is faster than software where cipher is AES128-SHA or ECDHE-ECDSA-AES128-SHA (8 of",
            "connect: qat is faster than software in all 12 cases",
        ],
    );
    assert_eq!(
        said(&analysis, FindingKind::StopsScaling),
        [
            "connect: qat stops scaling at 4 cores where cipher is ECDHE-ECDSA-AES128-SHA (1 of 3 settings)."
        ]
    );
    assert_begin(
        said(&analysis, FindingKind::Costlier),
        &[
            "bulk: qat takes more CPU than software for the same work where cipher is AES128-GCM-SHA256",
        ],
    );
    assert_eq!(analysis.findings.len(), 7, "{analysis}");
    let stopped = analysis
        .scaling
        .iter()
        .find(|it| it.stops_at.is_some())
        .unwrap();
    assert!((stopped.points[3].efficiency - 0.5).abs() < 0.02);
}

#[test]
fn intervals_hold_the_true_ratio_and_few_campaigns_of_equal_variants_claim_a_difference() {
    let (mut random, mut held, mut claims, mut doubts) = (fastrand::Rng::with_seed(1), 0, 0, 0);
    for _ in 0..50 {
        let cases = (0..40).map(|at| {
            let values = noisy(&mut random, 100.0, 0.05, 4);
            case(
                "w",
                &format!("size={}", at / 2),
                ["software", "same"][at % 2],
                &values,
            )
        });
        let analysis = analyse(&Vec::from_iter(cases));
        assert_eq!(analysis.counts.comparisons, 20);
        let ratios = analysis
            .groups
            .iter()
            .map(|it| it.results[1].comparison.unwrap().ratio);
        held += ratios.filter(|it| !it.excludes(1.0)).count();
        claims +=
            said(&analysis, FindingKind::Better).len() + said(&analysis, FindingKind::Worse).len();
        doubts += said(&analysis, FindingKind::Doubtful).len();
    }
    assert!((935..=985).contains(&held), "{held} of 1000");
    assert!(
        claims <= 5 && doubts > 20,
        "{claims} claims, {doubts} doubts"
    );
}

#[test]
fn holms_correction_steps_down_and_welchs_test_is_that_of_the_tables() {
    assert_eq!(
        holm_limit(vec![0.04, 0.01, 0.03, 0.015]),
        (1.0 - 0.95) / 2.0
    );
    assert!(holm_limit(vec![0.04, 0.02]) > 0.04);
    // t = 2.776 with 4 degrees of freedom is the 5% point.
    let logs = |shift: f64| [-1.0, 0.0, 1.0].map(|it: f64| (it + shift).exp());
    let p = p_value(&logs(0.0), &logs(2.776 * (2.0f64 / 3.0).sqrt())).unwrap();
    assert!((p - 0.05).abs() < 1e-4, "{p}");
}

#[test]
fn no_clear_difference_is_an_answer_and_one_run_is_none() {
    let analysis = analyse(&[
        case("a", "", "software", &LOW),
        case("a", "", "qat", &LOW),
        case("b", "", "software", &[100.0]),
        case("b", "", "qat", &HIGH),
    ]);
    let texts = Vec::from_iter(analysis.findings.iter().map(|it| &it.text));
    assert_eq!(
        texts,
        [
            "a: qat shows no clear difference from software: its rate could be 0.978 to 1.02 times as high.",
            "b: qat has 2.00 times the rate of software, but one run cannot show a difference.",
        ]
    );
}

#[test]
fn cost_counts_every_host_but_the_client_and_a_saturated_client_is_named() {
    let hosts = |it: MadeUp, server, client| {
        it.on("server", server, 2.0)
            .on("proxy", 0.5, 2.0)
            .on("client", client, 1.0)
    };
    let analysis = analyse(&[
        hosts(case("w", "cores=1", "software", &LOW), 2.0, 0.95),
        hosts(case("w", "cores=1", "qat", &HIGH), 0.5, 0.99),
        hosts(case("w", "cores=2", "qat", &HIGH), 0.5, 0.99),
    ]);
    let [software, qat] = &analysis.groups[0].results[..] else {
        panic!()
    };
    assert!((software.cost.unwrap().value / 0.025 - 1.0).abs() < 1e-3);
    assert!((qat.cost_comparison.unwrap().ratio.value - 0.2).abs() < 1e-9);
    assert_begin(
        said(&analysis, FindingKind::ClientBound),
        &["w: qat was held back by the client in both cases"],
    );
    assert_begin(
        said(&analysis, FindingKind::StopsScaling),
        &["w: qat stops scaling at 1 core; the client had no CPU to spare"],
    );
}

#[test]
fn scaling_is_not_said_to_stop_on_noise_and_a_fall_is_named() {
    let curve = |workload, values: [&[f64]; 3]| {
        let points = [2, 4, 12].into_iter().zip(values);
        Vec::from_iter(
            points.map(|(cores, it)| case(workload, &format!("cores={cores}"), "software", it)),
        )
    };
    let mut cases = curve("noisy", [&LOW, &[50.0, 200.0], &[50.0, 200.0]]);
    cases.extend(curve("falling", [&LOW, &HIGH, &LOW]));
    assert_eq!(
        said(&analyse(&cases), FindingKind::StopsScaling),
        ["falling: software stops scaling at 4 cores, and does worse with more."]
    );
}

#[test]
fn a_longer_time_is_slower_and_another_metric_can_be_chosen() {
    let timed = |variant, values: &[f64]| {
        case("w", "", variant, values).each_run(|run| {
            let rate = run.reading.number("rate").unwrap();
            run.reading.set("latency", rate, "us");
            run.reading.set("retries", rate, "count");
            run.reading.set("version", "1.0", "");
        })
    };
    let cases = [timed("qat", &HIGH), timed("software", &LOW)];
    let by = |metric| {
        let group = analyse_by(&cases, Some(metric)).unwrap().groups.remove(0);
        (
            group.better,
            group.results[1].comparison.unwrap().difference.unwrap(),
        )
    };
    assert_eq!(by("latency"), (Some(Better::Lower), Difference::Worse));
    assert_eq!(by("retries"), (None, Difference::Higher));
    let refusal = analyse_by(&cases, Some("version")).unwrap_err();
    assert!(
        refusal.ends_with("choose one of: latency, rate, retries"),
        "{refusal}"
    );
}

#[test]
fn failed_runs_failed_cases_and_pending_cases_give_no_finding() {
    let mut flaky = case("a", "", "qat", &[99.0, 100.0, 101.0, 9000.0]);
    flaky.runs[3].reading.failure = Some("500 requests failed".to_owned());
    let analysis = analyse(&[
        case("a", "", "software", &LOW),
        flaky,
        case("b", "", "software", &LOW),
        case("b", "", "qat", &HIGH).ended(CaseState::Failed, "wrong digest"),
        case("c", "", "software", &LOW).ended(CaseState::Pending, ""),
        case("c", "", "qat", &HIGH),
    ]);
    let kinds = Vec::from_iter(analysis.findings.iter().map(|it| it.kind));
    assert_eq!(kinds, [FindingKind::NoClearDifference]);
    assert!(analysis.groups[1].results[1].mean.is_none());
    assert_eq!(
        analysis.notes,
        ["Left out, 1 run that failed: 500 requests failed"]
    );
}

#[test]
fn hundreds_of_skipped_cases_take_a_line_for_each_reason() {
    let cases = (0..600).map(|at| {
        let (cores, size) = ([1, 4, 8][at % 3], at / 6);
        let case = case(
            "w",
            &format!("cores={cores} size={size}"),
            ["software", "qat"][at / 3 % 2],
            &[],
        );
        match (cores, at) {
            (1, 3) => case.ended(CaseState::Failed, "wrong digest"),
            (1, _) => case,
            _ => case.ended(CaseState::Skipped, "the server has 2 cores"),
        }
    });
    let text = analyse(&Vec::from_iter(cases)).to_string();
    let lines = "Not measured\n- 1 case failed (workload=w variant=qat cores=1 size=0): wrong digest\n\
        - 400 cases skipped (where cores is 4 or 8): the server has 2 cores";
    assert!(text.ends_with(lines), "{text}");
}

#[test]
fn other_units_and_zeros_are_never_compared_silently() {
    let in_ns = case("a", "", "qat", &HIGH).each_run(|run| run.reading.set("rate", 5.0, "ns"));
    let analysis = analyse(&[
        case("a", "", "software", &LOW),
        in_ns,
        case("b", "", "software", &[0.0, 0.0, 3.0]),
        case("b", "", "qat", &HIGH),
    ]);
    assert!(analysis.findings.is_empty() && analysis.groups[0].results[1].mean.is_none());
    assert_eq!(analysis.groups[1].results[0].mean.unwrap().value, 1.0);
    let notes = analysis.notes.iter().map(String::as_str).collect();
    assert_begin(
        notes,
        &[
            "a: rate comes in more than one unit",
            "b: rate is not above zero",
        ],
    );
}

#[test]
fn emulated_figures_are_labelled_and_hosts_that_differ_are_told_apart() {
    let booted = |variant, values: &[f64], release: &str| {
        let mut facts = Facts::default();
        facts.kernel.release = Fact::known("uname", release.to_owned());
        case("w", "", variant, values)
            .on("server", 1.0, 1.0)
            .each_run(|run| {
                run.hardware = Hardware::Emulated;
                run.hosts[0].facts = serde_json::to_string(&facts).unwrap();
            })
    };
    let text = analyse(&[
        booted("software", &LOW, "6.1"),
        booted("qat", &HIGH, "6.12"),
    ])
    .to_string();
    for part in [
        "faster, emulated",
        "- w (emulated): qat is faster",
        "- server (namespace) under qat: Linux 6.12\n- server (namespace) under software: Linux 6.1\n",
        "these figures say nothing about hardware",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
}
