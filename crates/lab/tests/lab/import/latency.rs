//! Histograms, and their units.

use skvm_lab::import::{self, Error};
use skvm_lab::reading::Histogram;

use super::{assert_metric, only, output, refusal, runs};

#[test]
fn overflows_count_and_the_true_maximum_is_kept() {
    let run = only(&output("cyclictest-histogram.txt"));
    let expected = Histogram {
        unit: Some("us".to_owned()),
        bins: vec![(2.0, 450), (3.0, 490), (4.0, 52), (5.0, 5)],
        overflows: 3,
        limit: Some(6.0),
        max: 870.0,
    };
    assert_eq!(run.histogram, Some(expected));
    assert_eq!(run.number("latency_p99.9"), None);
    assert!(run.notes[0].starts_with("latency_p99.9 and above lie among the overflows"));
}

#[test]
fn counts_beyond_32_bits_are_not_expanded() {
    let run = only(&output("oslat.txt").replace("34131754", "93000000000000"));
    let histogram = run.histogram.unwrap();
    assert_eq!(
        (histogram.samples(), histogram.bins.len()),
        (93_000_000_000_501, 7)
    );
    assert_eq!((histogram.overflows, histogram.limit), (405, Some(8.0)));
}

#[test]
fn a_histogram_that_has_lost_a_row_is_refused() {
    for (name, row) in [
        ("cyclictest-histogram.txt", "000004 "),
        ("rtla-hist.txt", "2000 "),
    ] {
        let text = output(name);
        let rows: Vec<_> = text.lines().filter(|it| !it.starts_with(row)).collect();
        assert!(
            refusal(&rows.join("\n")).contains("do not add up"),
            "{name}"
        );
    }
}

#[test]
fn a_histogram_that_may_be_in_nanoseconds_has_no_unit_until_it_is_given_one() {
    let mut run = only(&output("cyclictest-sparse.txt"));
    assert_eq!(run.histogram.as_ref().unwrap().unit, None);
    assert_metric(&run, "latency_max", 9120.0, "");
    assert!(run.notes[0].contains("--unit"));

    assert_eq!(import::assume_unit(&mut run, "ns"), Ok(true));
    assert_metric(&run, "latency_max", 9120.0, "ns");
    assert_metric(&run, "samples", 10.0, "count");
    assert_eq!(
        (run.histogram.unwrap().unit.as_deref(), run.notes),
        (Some("ns"), vec![])
    );
}

#[test]
fn a_command_line_above_the_output_gives_its_unit() {
    for (options, unit) in [
        ("-q -h 10000", "us"),
        ("-mqN -h 10000", "ns"),
        ("-q --nsecs", "ns"),
    ] {
        let run = only(&format!(
            "$ sudo cyclictest {options}\n{}",
            output("cyclictest-sparse.txt")
        ));
        assert_metric(&run, "latency_max", 9120.0, unit);
    }
}

#[test]
fn a_summary_shows_its_unit_only_while_it_has_its_padding() {
    let slow = "T: 0 (  812) P:80 I:1000 C:    300 Min:    950 Act: 1200 Avg: 1100 Max:    4100\n";
    assert_metric(&only(slow), "latency_max", 4100.0, "us");
    let squeezed = slow.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_metric(&only(&squeezed), "latency_max", 4100.0, "");
}

#[test]
fn a_unit_that_the_file_contradicts_is_refused() {
    let mut run = only(&output("cyclictest-nanoseconds.txt"));
    assert_eq!(import::assume_unit(&mut run, "ns"), Ok(false));
    assert!(matches!(
        import::assume_unit(&mut run, "us"),
        Err(Error::OtherUnit { .. })
    ));
}

#[test]
fn runs_of_cyclictest_one_after_another_stay_apart() {
    let names = [
        "cyclictest-live.txt",
        "cyclictest-nanoseconds.txt",
        "cyclictest-histogram.txt",
    ];
    let runs = runs(&names.map(output).concat());
    let maxima: Vec<_> = runs
        .iter()
        .map(|it| it.number("latency_max").unwrap())
        .collect();
    assert_eq!(maxima, [2927.0, 5_093_834.0, 870.0]);
}

#[test]
fn numbers_become_a_histogram() {
    let histogram = only("3\n1,5\n\n3\n-2e1\n").histogram.unwrap();
    assert_eq!(histogram.bins, [(-20.0, 1), (1.5, 1), (3.0, 2)]);
    assert_eq!((histogram.unit, histogram.max), (None, 3.0));
    assert_metric(
        &only("latency_ms\nmeasured\n1\n2\n3\n"),
        "value_max",
        3.0,
        "ms",
    );
}

#[test]
fn no_sample_of_a_list_is_dropped_unsaid() {
    for text in [
        "1,234.5\n999\n998\n",
        "us\n999\n1.234,5\n1 234\n",
        "cycle,us\n1,2.5\n2,3.5\n",
    ] {
        assert!(
            refusal(text).contains("several columns, or a separator"),
            "{text}"
        );
    }
    for first in ["１２", "12 or so"] {
        let notes = only(&format!("{first}\n13\n14\n")).notes;
        assert!(
            notes.iter().any(|it| it.contains("taken for a title")),
            "{first}"
        );
    }
    assert_eq!(only("```text\n13\n14\n```\n"), only("13\n14\n"));
}
