//! One number a line, perhaps with a unit, perhaps under a title.

use super::scan::{self, quoted, rounded};
use super::{Fault, latency};
use crate::reading::{Histogram, Reading};

/// More lines of words above the first number make it some other kind of file.
const TITLE_LINES: usize = 5;

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let lines = || {
        let cells = text.lines().map(|line| {
            line.trim()
                .trim_end_matches([',', ';'])
                .trim_matches('"')
                .trim()
        });
        let is_comment =
            |it: &str| it.starts_with("```") || (it.starts_with('#') && !is_failed_sample(it));
        (1..)
            .zip(cells)
            .filter(move |(_, it)| !it.is_empty() && !is_comment(it))
    };
    let is_figures = |it: &str| sample(it).is_some() || has_several_parts(it);
    let mut body = lines().skip_while(|it| it.0 <= TITLE_LINES && !is_figures(it.1));
    if body.clone().all(|it| is_figures(it.1))
        && let Some((place, line)) = body.find(|it| sample(it.1).is_none())
    {
        return Err(Fault::Bad(format!(
            "line {place}, {}, has several columns, or a separator of thousands; keep one plain number a line",
            quoted(line)
        )));
    }
    let Some(titles) = lines()
        .take(TITLE_LINES + 1)
        .position(|(_, it)| sample(it).is_some() || is_failed_sample(it))
    else {
        return Ok(Vec::new());
    };
    let mut unit = lines()
        .take(titles)
        .filter_map(|(_, title)| unit_of_title(title))
        .last();
    let (mut values, mut stray) = (Vec::new(), None);
    let (mut doubtful, mut has_decimal_comma, mut bare) = (None, false, unit.is_some());
    for (place, line) in lines().skip(titles) {
        let Some((mut value, own)) = sample(line) else {
            stray.get_or_insert((place, line));
            continue;
        };
        if let Some((whole, decimals)) = line.split_once(',') {
            let digits = decimals.bytes().take_while(u8::is_ascii_digit).count();
            let whole = whole.trim_start_matches('-');
            match digits == 3 && whole.len() <= 3 && !whole.starts_with('0') {
                true => doubtful = doubtful.or(Some((place, line))),
                false => has_decimal_comma = true,
            }
        }
        if values.is_empty() && unit.is_none() {
            unit = own;
        } else if own != unit && !(own.is_none() && bare) {
            let scale = own.and_then(nanoseconds).zip(unit.and_then(nanoseconds));
            let (from, to) = scale.ok_or_else(|| {
                Fault::Bad(format!(
                    "line {place}, {}, has not the unit of those before; give all one unit",
                    quoted(line)
                ))
            })?;
            value = rounded(value * from / to);
        }
        bare |= own.is_none();
        values.push(value + 0.0);
    }
    // A few numbers among words are no list.
    if values.len() <= titles.saturating_sub(1) || values.len() * 2 <= lines().count() - titles {
        return Ok(Vec::new());
    }
    if let Some((place, line)) = stray {
        return Err(Fault::Bad(format!(
            "line {place}, {}, is not one number; remove it, or start it with #",
            quoted(line)
        )));
    }
    if let Some((place, line)) = doubtful.filter(|_| !has_decimal_comma) {
        return Err(Fault::Bad(format!(
            "the comma in line {place}, {}, may mark decimals or thousands; write a decimal point, and no separator",
            quoted(line)
        )));
    }
    if !values.iter().all(|it| it.is_finite()) {
        return Err(Fault::Bad(
            "a number is too large for the first one's unit; give all one unit".to_owned(),
        ));
    }
    let mut reading = reading(values, unit);
    // A title may have a number in it, but so has a first sample with a word before it.
    let above = lines()
        .take(titles)
        .last()
        .filter(|it| it.1.starts_with(char::is_numeric) || it.1.ends_with(char::is_numeric));
    reading.notes.extend(
        above.map(|(place, line)| format!("line {place}, {}, is taken for a title", quoted(line))),
    );
    Ok(vec![reading])
}

/// What programs and spreadsheets write in place of a number. It is no title and no comment.
fn is_failed_sample(line: &str) -> bool {
    let words = [
        "nan", "inf", "infinity", "na", "n/a", "null", "#n/a", "#div/0!", "#value!", "#num!",
        "#ref!", "#name?",
    ];
    words
        .iter()
        .any(|it| line.trim_start_matches(['-', '+']).eq_ignore_ascii_case(it))
}

fn reading(mut values: Vec<f64>, unit: Option<&str>) -> Reading {
    values.sort_unstable_by(f64::total_cmp);
    let bins = values
        .chunk_by(|a, b| a == b)
        .map(|it| (it[0], it.len() as u64));
    let histogram = Histogram {
        unit: unit.map(str::to_owned),
        bins: bins.collect(),
        max: values[values.len() - 1],
        ..Histogram::default()
    };
    let mut reading = Reading::default();
    latency::describe(&mut reading, "", "value", &histogram);
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    reading.set("value_min", values[0], unit.unwrap_or_default());
    reading.set("value_avg", rounded(mean), unit.unwrap_or_default());
    if unit.is_none() {
        latency::note_no_unit(&mut reading);
    }
    reading.headline = Some("value_p50".to_owned());
    reading.histogram = Some(histogram);
    reading
}

fn sample(line: &str) -> Option<(f64, Option<&str>)> {
    match scan::suffixed(line)? {
        (value, "" | ".") => Some((value, None)),
        (value, unit) => {
            let is_rate = unit.ends_with("/s") && !unit.contains(char::is_whitespace);
            let other = (is_rate || ["%", "IOPS", "cycles"].contains(&unit)).then_some(unit);
            Some((value, Some(unit_of_time(unit).or(other)?)))
        }
    }
}

/// Such as `1,234.5`, which may be one number or two columns.
fn has_several_parts(line: &str) -> bool {
    let is_number = |it: &str| scan::number(&it.replace('.', "")).is_some();
    let mut separators = [',', ';', '\t', ' '].into_iter();
    separators.any(|it| line.contains(it) && line.split(it).all(is_number))
}

/// As in `latency_ns` or `Latency (µs)`.
fn unit_of_title(title: &str) -> Option<&'static str> {
    let mut words = title
        .rsplit(|c: char| !c.is_alphanumeric() && c != '/')
        .filter(|it| !it.is_empty());
    let unit = unit_of_time(words.next()?)?;
    (words.next() != Some("per")).then_some(unit)
}

fn unit_of_time(word: &str) -> Option<&'static str> {
    match word.to_lowercase().as_str() {
        "ns" | "nsec" | "nsecs" | "nanoseconds" => Some("ns"),
        "us" | "µs" | "μs" | "usec" | "usecs" | "microseconds" => Some("us"),
        "ms" | "msec" | "msecs" | "milliseconds" => Some("ms"),
        "s" | "sec" | "secs" | "seconds" => Some("s"),
        _ => None,
    }
}

fn nanoseconds(unit: &str) -> Option<f64> {
    let (power, _) = (0..).zip(latency::UNITS).find(|it| *it.1 == unit)?;
    Some(1e3f64.powi(power))
}
