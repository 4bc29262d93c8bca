//! Output that was saved otherwise, cut short or damaged.

use skvm_lab::import;
use skvm_lab::reading::{Reading, Value};

use super::{output, outputs, refusal, runs};

/// These have no last line that shows their end, so without some whole lines they are a shorter run.
const OPEN_ENDED: [&str; 12] = [
    "cyclictest-live.txt",
    "cyclictest-nanoseconds.txt",
    "cyclictest-verbose.txt",
    "mpstat.txt",
    "perf-stat-cpus.txt",
    "perf-stat-intervals.csv",
    "perf-stat.csv",
    "perf-stat.json",
    "rtla-top.txt",
    // Nor does anything say how many groups or servers were to come.
    "fio-groups.txt",
    "fio-clients.txt",
    "perf-bench.txt",
];

fn is_part_of(part: &[Reading], whole: &[Reading]) -> bool {
    part.len() <= whole.len()
        && part.iter().zip(whole).all(|(part, whole)| {
            let mut own = part
                .metrics
                .iter()
                .filter(|it| !import::TOTALS.contains(&it.0.as_str()));
            own.all(|(name, metric)| whole.metrics.get(name) == Some(metric))
                && part
                    .histogram
                    .as_ref()
                    .is_none_or(|it| Some(it) == whole.histogram.as_ref())
                && part.failure.is_some() == whole.failure.is_some()
        })
}

#[test]
fn every_prefix_is_refused_or_gives_no_wrong_value() {
    // Any part of a number is a number.
    for (name, text) in outputs().into_iter().filter(|it| it.0 != "numbers.txt") {
        let whole = runs(&text);
        let read = |end: usize| import::read_as(&whole[0].tool, &text.as_bytes()[..end]);
        for end in 0..text.len() {
            let Ok(part) = read(end) else { continue };
            let before = text[..end].rfind('\n').map_or(0, |it| it + 1);
            let after = text[end..].find('\n').map_or(text.len(), |it| end + it + 1);
            let is_shorter_run = OPEN_ENDED.contains(&name.as_str())
                && [before, after]
                    .into_iter()
                    .flat_map(read)
                    .any(|it| is_part_of(&part, &it));
            assert!(
                is_part_of(&part, &whole) || is_shorter_run,
                "{name}: {part:?} from\n{}",
                &text[..end]
            );
        }
    }
}

#[test]
fn half_of_an_output_is_refused_as_cut_short() {
    let closed = |name: &str| {
        !OPEN_ENDED.contains(&name)
            && !["numbers.txt", "openssl.txt", "ab-twice.txt"].contains(&name)
    };
    for (name, text) in outputs()
        .into_iter()
        .filter(|it| closed(&it.0) && !it.0.contains("refused"))
    {
        let read = import::read(&text.as_bytes()[..text.len() / 2]);
        assert!(
            matches!(read, Err(import::Error::Cut(..))),
            "{name}: {read:?}"
        );
    }
}

#[test]
fn an_output_reads_the_same_however_it_was_saved() {
    for (name, text) in outputs() {
        let utf16 = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let trimmed = text
            .lines()
            .map(|it| it.trim_end().to_owned() + "\n")
            .collect::<String>();
        let forms: [Vec<u8>; 5] = [
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            format!("Results of Monday\n\n{text}").into(),
            text.trim_end().into(),
            trimmed.into(),
            utf16,
        ];
        let whole = runs(&text);
        for (index, form) in forms.iter().enumerate() {
            assert_eq!(
                import::read(form).as_ref(),
                Ok(&whole),
                "{name}, form {index}"
            );
        }
    }
}

#[test]
fn no_damage_causes_a_panic_or_a_number_that_is_not_finite() {
    const PIECES: [&str; 14] = [
        "",
        "\n",
        " ",
        "0",
        "-",
        ",",
        ":",
        "é",
        "|",
        "1e308",
        "18446744073709551615",
        "nan",
        "\"",
        "[",
    ];
    let mut random = fastrand::Rng::with_seed(9);
    for (name, text) in outputs() {
        for _ in 0..150 {
            let mut words: Vec<_> = text
                .split_inclusive([' ', '\n', '\t', ',', ':'])
                .map(str::to_owned)
                .collect();
            for _ in 0..random.usize(1..6) {
                let (place, piece) = (random.usize(..words.len()), random.choice(PIECES).unwrap());
                words[place] = match random.u8(..4) {
                    0 => words[random.usize(..words.len())].clone(),
                    1 => piece.to_owned() + &words[place],
                    2 => piece.to_owned() + " ",
                    _ => piece.to_owned(),
                };
            }
            for run in import::read(words.concat().as_bytes()).unwrap_or_default() {
                let is_sound =
                    |value: &Value| !matches!(value, Value::Number(it) if !it.is_finite());
                assert!(
                    run.metrics.values().all(|it| is_sound(&it.value)),
                    "{name}: {run:?}"
                );
                let bins = run.histogram.map(|it| it.bins).unwrap_or_default();
                assert!(bins.is_sorted_by(|a, b| a.0 <= b.0), "{name}: {bins:?}");
            }
        }
    }
}

#[test]
fn an_mpstat_file_that_is_cut_within_a_line_is_refused() {
    let text = output("mpstat.txt");
    // In the second interval's row for all CPUs, after a figure and within its last; and in a later row.
    for end in [
        "all   89.55    0.00",
        "0.00    0.00    0.00    1.0",
        "0   92.08    0.00",
    ] {
        let cut = &text[..text.find(end).unwrap() + end.len()];
        assert!(refusal(cut).contains("mpstat output is cut short"), "{cut}");
    }
}
