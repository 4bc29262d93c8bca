//! Comparing readings and stored things, their units, and the gate.

use skvm_lab::compare::{Comparison, Error, Options, Side};
use skvm_lab::reading::{Histogram, Reading};
use skvm_lab::store::{CaseState, Hardware, Store};

use crate::made_up::{self, MadeUp, case, noisy};
use crate::shift::even;

fn samples(histogram: Histogram) -> Side {
    let reading = Reading {
        histogram: Some(histogram),
        ..Reading::new("cyclictest")
    };
    Side::readings("samples", vec![reading])
}

fn text(text: &str) -> Side {
    Side::readings("text", skvm_lab::import::read(text.as_bytes()).unwrap())
}

fn runs(unit: &str, values: &[f64]) -> Side {
    let reading = |&value: &f64| {
        let mut reading = Reading::new("tool");
        reading.set("figure", value, unit);
        reading.headline = Some("figure".to_owned());
        reading
    };
    Side::readings("runs", values.iter().map(reading).collect())
}

fn compare(a: &Side, b: &Side, gates: &[&str]) -> Result<Comparison, Error> {
    let options = Options {
        gates: gates.iter().map(|it| it.parse().unwrap()).collect(),
        ..Options::default()
    };
    Comparison::of(a.clone(), b.clone(), &options)
}

#[track_caller]
fn passes(a: &Side, b: &Side, gate: &str) -> bool {
    compare(a, b, &[gate]).unwrap().gate.unwrap().passed
}

/// The things that `names` name, in a database with one campaign for each of `campaigns`.
fn stored(campaigns: &[&[MadeUp]], names: [&str; 2]) -> [Side; 2] {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::create(&folder.path().join("lab.db")).unwrap();
    for (name, cases) in ["old", "new"].into_iter().zip(campaigns) {
        made_up::store(&mut store, name, cases);
    }
    names.map(|name| Side::stored(&store, name).unwrap())
}

#[test]
fn equal_medians_and_unequal_maxima_are_both_said() {
    let mut worse = even(1, 1 << 33);
    worse.bins.push((900.0, 1));
    worse.max = 900.0;
    let comparison = compare(&samples(even(1, 1 << 33)), &samples(worse), &[]).unwrap();
    let findings = &comparison.cases[0].findings;
    assert!(findings[0].starts_with("The medians show no clear difference"));
    assert_eq!(
        findings[1],
        "The maxima are not equal: 100 us in A and 900 us in B (+800%)."
    );
    let tied = |last| text(&format!("{}{last} us", "12 us\n".repeat(99)));
    let shown = compare(&tied(270), &tied(348), &[]).unwrap().to_string();
    assert!(shown.contains("The medians are equal: 12 us."), "{shown}");
}

#[test]
fn nanoseconds_are_converted_aloud_to_microseconds() {
    let mut nanoseconds = even(1, 1000);
    nanoseconds.bins.iter_mut().for_each(|bin| bin.0 *= 1000.0);
    (nanoseconds.unit, nanoseconds.max) = (Some("ns".to_owned()), 100_000.0);
    let comparison = compare(&samples(even(1, 1000)), &samples(nanoseconds), &[]).unwrap();
    assert!(comparison.quantiles.iter().all(|it| it.diff == Some(0.0)));
    assert_eq!(comparison.cases[0].samples.unwrap().b.max, 100.0);
    assert!(
        comparison
            .to_string()
            .contains("B was converted from ns to us.")
    );
    let rates = compare(&runs("bit/s", &[80.0]), &runs("byte/s", &[10.0]), &[]).unwrap();
    assert_eq!(rates.cases[0].metrics[0].b, 80.0);
    assert!(
        rates
            .to_string()
            .contains("B was converted from byte/s to bit/s.")
    );
}

#[test]
fn a_unit_that_is_unknown_or_of_another_kind_is_refused() {
    let (known, mut bare) = (text("4 us\n5 us\n"), text("4000\n5000\n"));
    assert!(matches!(compare(&known, &bare, &[]), Err(Error::NoUnit(_))));
    assert!(matches!(compare(&bare, &known, &[]), Err(Error::NoUnit(_))));
    assert!(matches!(
        compare(&text("4\n5\n"), &bare, &[]),
        Err(Error::Apart(_))
    ));
    let near = compare(&text("3000\n5000\n"), &bare, &[]).unwrap();
    assert!(near.to_string().contains("Neither side states a unit"));
    let unlike = compare(&runs("us", &[1.0]), &runs("1/s", &[1.0]), &[]);
    assert!(matches!(unlike, Err(Error::Units { .. })));
    bare.assume_unit("ns", true).unwrap();
    assert_eq!(
        compare(&known, &bare, &[]).unwrap().quantiles[4].diff,
        Some(0.0)
    );
}

#[test]
fn a_metric_gate_fails_only_on_a_clear_change_for_the_worse_past_its_threshold() {
    let (base, lower) = (
        runs("1/s", &[100.0, 101.0, 99.0]),
        runs("1/s", &[90.0, 91.0, 89.0]),
    );
    assert!(!passes(&base, &lower, "5%") && !passes(&base, &lower, "figure=5"));
    assert!(passes(&base, &lower, "15%") && passes(&lower, &base, "5%"));
    assert!(!passes(&lower, &base, "+5%") && passes(&base, &lower, "+5%"));
    let noisy = compare(&base, &runs("1/s", &[50.0, 140.0, 90.0]), &["5%"]).unwrap();
    assert!(noisy.to_string().contains("no clear difference"));
    let ruling = noisy.gate.unwrap();
    assert!(ruling.passed && ruling.doubts.len() == 1);
    // Single runs have no interval, so the threshold alone decides.
    assert!(!passes(&runs("ms", &[100.0]), &runs("ms", &[106.0]), "5%"));
    assert!(passes(&runs("ms", &[100.0]), &runs("ms", &[105.0]), "5%"));
    assert!(!passes(&base, &runs("1/s", &[0.0, 0.0]), "50%"));
    let (none, some) = (runs("count", &[0.0, 0.0]), runs("count", &[0.0, 3.0]));
    assert!(!passes(&none, &some, "+0%") && passes(&none, &none, "+0%"));
    assert!(matches!(
        compare(&none, &some, &["5%"]),
        Err(Error::Direction(_))
    ));
    assert!(matches!(
        compare(&base, &base, &["typo=5%"]),
        Err(Error::NoFigure(..))
    ));
    assert!(matches!(
        compare(&base, &base, &["p99=5%"]),
        Err(Error::NoFigure(..))
    ));
}

#[test]
fn a_tail_gate_sees_what_the_median_misses_and_passes_nothing_that_it_cannot_judge() {
    let base = samples(even(1, 100));
    let overflowing = samples(Histogram {
        overflows: 50,
        limit: Some(400.0),
        max: 500.0,
        ..even(1, 100)
    });
    assert!(passes(&base, &overflowing, "p50=5%") && passes(&base, &overflowing, "P95:5"));
    assert!(!passes(&base, &overflowing, "p99.9=5%") && passes(&overflowing, &base, "p99.9=5%"));
    assert!(!passes(&base, &overflowing, "max=300%") && passes(&base, &overflowing, "max=400%"));
    assert!(!passes(&base, &samples(even(21, 100)), "median=30%"));
    assert!(!passes(&base, &base, "p99.999=5%"));
}

#[test]
fn a_failed_or_missing_run_never_passes_the_gate() {
    let good = |cores| case("web", cores, "on", &[100.0, 101.0]);
    let verdict = |second: Option<MadeUp>| {
        let new = Vec::from_iter([good("cores=1")].into_iter().chain(second));
        let [a, b] = stored(&[&[good("cores=1"), good("cores=2")], &new], ["old", "new"]);
        assert_eq!(passes(&a, &b, "5%"), passes(&b, &a, "rate=5%"));
        compare(&a, &b, &["5%"])
            .unwrap()
            .gate
            .unwrap()
            .failures
            .concat()
    };
    assert_eq!(verdict(Some(good("cores=2"))), "");
    let mut one_failed = good("cores=2");
    one_failed.runs[0].reading.failure = Some("timed out".to_owned());
    let mut one_blank = good("cores=2");
    one_blank.runs[0].reading.metrics.clear();
    let ended = |state| Some(good("cores=2").ended(state, "why"));
    for (second, why) in [
        (None, "B: it has no such case"),
        (Some(one_failed), "B: 1 run of 2 failed: timed out"),
        (Some(one_blank), "rate is missing from a run"),
        (Some(case("web", "cores=2", "on", &[])), "B: it has no run"),
        (ended(CaseState::Failed), "B: it failed: why"),
        (ended(CaseState::Pending), "B: it is not finished"),
        (ended(CaseState::Skipped), "B: it was skipped: why"),
    ] {
        assert_eq!(verdict(second), format!("web cores=2: {why}"));
    }
    let skipped = [good("").ended(CaseState::Skipped, "why")];
    let [a, b] = stored(&[&skipped, &skipped], ["1", "2"]);
    assert!(!passes(&a, &b, "5%"));
}

#[test]
fn cases_are_matched_across_campaigns_and_across_variants() {
    let mut reversed = made_up::offload();
    reversed.reverse();
    let campaigns = [&made_up::offload()[..], &reversed];
    let ratios = |names| {
        let [a, b] = stored(&campaigns, names);
        let cases = compare(&a, &b, &[]).unwrap().cases;
        Vec::from_iter(
            cases
                .iter()
                .map(|it| it.headline().unwrap().ratio.unwrap().value),
        )
    };
    assert_eq!(ratios(["old", "campaign:2"]), [1.0; 48]);
    let gains = ratios(["1@software", "new@qat"]);
    assert_eq!(gains.len(), 24);
    assert!((gains[0] - 2.2).abs() < 0.1 && (gains[4] - 0.8).abs() < 0.05);
    assert_eq!(ratios(["case:1", "case:2"]), gains[..1]);
    assert!((ratios(["run:1", "run:7"])[0] - 2.2).abs() < 0.2);
}

#[test]
fn many_cases_that_do_not_differ_rarely_show_a_difference() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut side = || {
        let readings = (0..100).map(|at| {
            let mut reading = Reading::new(&format!("tool{}", at % 20));
            reading.set("rate", noisy(&mut random, 100.0, 0.05, 1)[0], "1/s");
            reading.headline = Some("rate".to_owned());
            reading
        });
        Side::readings("side", readings.collect())
    };
    let alarms = (0..100).filter(|_| !passes(&side(), &side(), "0%")).count();
    assert!(alarms <= 5, "{alarms}");
}

#[test]
fn an_emulated_run_is_labelled_in_every_form() {
    let emulated = [case("web", "", "on", &[1.0, 2.0]).each_run(|run| {
        run.hardware = Hardware::Emulated;
        run.reading.histogram = Some(even(1, 10));
    })];
    let [a, b] = stored(&[&emulated], ["run:1", "run:2"]);
    let comparison = compare(&a, &b, &[]).unwrap();
    let plot = comparison.figure().svg().unwrap();
    for form in [comparison.to_string(), comparison.html().unwrap(), plot] {
        assert!(form.contains("nothing about hardware"));
    }
}

#[test]
fn any_samples_can_be_drawn() {
    for list in [
        "0\n0\n",
        "-5\n0\n7\n",
        "0\n0.001\n9000\n",
        "1e90\n1e-300\n",
        "1e15\n1000000000000000.2\n",
    ] {
        let plot = compare(&text(list), &text(list), &[]).unwrap().figure();
        assert!(plot.svg().unwrap().contains("max "), "{list}");
    }
}

#[test]
fn an_emulated_case_of_one_side_labels_no_figure_and_names_leave_out_what_all_share() {
    let guest = case("w", "on=guest smt=on", "a", &[1.0, 2.0])
        .each_run(|run| run.hardware = Hardware::Emulated);
    let host = |variant| case("w", "on=host smt=on", variant, &[1.0, 2.0]);
    let [a, b] = stored(&[&[guest, host("a"), host("b")]], ["1@a", "1@b"]);
    let comparison = compare(&a, &b, &[]).unwrap();
    assert_eq!(comparison.cases[1].name, "w on=host");
    let shown = comparison.to_string();
    assert!(
        shown.contains("All cases: smt=on") && !shown.contains("emulated"),
        "{shown}"
    );
}

#[test]
fn sides_from_two_tools_or_without_a_histogram_are_called_so() {
    let summary =
        text("T: 0 ( 1234) P:95 I:1000 C:   1000 Min:      4 Act:    5 Avg:    6 Max:      90\n");
    let histogram = text(include_str!("import/outputs/oslat.txt"));
    let notes = compare(&summary, &histogram, &[])
        .unwrap()
        .remarks()
        .concat();
    assert!(
        notes.contains("A is from cyclictest and B from oslat"),
        "{notes}"
    );
    assert!(
        notes.contains("A has no histogram") && !notes.contains("B has no"),
        "{notes}"
    );
}
