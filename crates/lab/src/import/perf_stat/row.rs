//! One event's line: `[TIME] [SOURCE [CPUS]] COUNT [UNIT] EVENT [CGROUP] … [RUNNING]`.

use serde_json::Value as Json;

use crate::import::Fault;
use crate::import::scan::{fixed, number, words};

const UNITS: [&str; 7] = ["msec", "ns", "us", "Joules", "MiB", "Bytes", "MB"];
const SEPARATORS: [char; 4] = [';', '|', '\t', ','];

pub struct Row {
    /// The end of its interval.
    pub time: Option<f64>,
    /// The CPU, thread or control group; empty if perf added them up.
    pub source: String,
    pub event: String,
    /// None if it was not counted.
    pub count: Option<f64>,
    pub unit: String,
    /// The percentage of the time in which the event had a counter.
    pub running: Option<f64>,
}

/// A plain row without a time could be anything, so it counts only `in_table`.
pub fn parse(line: &str, in_table: bool) -> Result<Option<Row>, Fault> {
    if line.starts_with('{') && line.contains("\"counter-value\"") {
        return json(line)
            .map(Some)
            .ok_or_else(|| Fault::lacks("a line of JSON"));
    }
    for separator in SEPARATORS
        .into_iter()
        .filter(|it| !in_table && line.contains(*it))
    {
        if let Some(row) = separated(line, separator) {
            return row.map(Some);
        }
    }
    Ok(plain(line).filter(|it| in_table != it.time.is_some()))
}

/// Whether the last line of a file, which has no end, may have lost a part that matters.
/// An earlier interval shows what its event should be.
pub fn may_be_cut(line: &str, is_known: impl Fn(&str) -> bool) -> bool {
    match parse(line, false) {
        Ok(Some(row)) => row.running.is_none() && (!is_known(&row.event) || line.contains('(')),
        _ => line.starts_with(|c: char| c.is_ascii_digit() || c == '{' || c == '<'),
    }
}

/// The separator and the number of fields of a line that seems to have a count in it, or a blank
/// and 0 for a plain one with a time.
pub fn shape(line: &str) -> Option<(char, usize)> {
    let line = line.split('#').next()?;
    let first = line.split([' ', ';', '|', '\t', ',']).next()?;
    // The second metric of an event has a row that is empty up to there.
    let separator = SEPARATORS
        .into_iter()
        .find(|it| line.matches(*it).count() > 4 && !line.contains("  "));
    match separator {
        Some(it)
            if line.contains(&it.to_string().repeat(3))
                && !line.trim_end_matches(it).ends_with("00") =>
        {
            None
        }
        Some(it) => (first != "summary").then(|| (it, line.split(it).count())),
        None => (time(first).is_some() && words(line).len() > 2 && !line.contains(" seconds "))
            .then_some((' ', 0)),
    }
}

fn time(word: &str) -> Option<f64> {
    fixed(word, 9).filter(|_| word.bytes().filter(|it| !it.is_ascii_digit()).count() == 1)
}

/// `Some(None)` if it was not counted. In any locale, three digits follow a mark of thousands,
/// and perf never prints three decimals.
fn count(text: &str) -> Option<Option<f64>> {
    if text.starts_with("<not ") && text.ends_with('>') {
        return Some(None);
    }
    let decimals = text.rsplit_once(['.', ',']).filter(|it| it.1.len() != 3);
    let (whole, decimals) = decimals.unwrap_or((text, "0"));
    let digits = whole.replace([',', '.', '\'', '’', ' '], "");
    (is_digits(&digits) && is_digits(decimals)).then(|| number(&format!("{digits}.{decimals}")))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit())
}

fn is_event(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic()) && !text.contains(' ')
}

fn separated(line: &str, separator: char) -> Option<Result<Row, Fault>> {
    let fields: Vec<_> = line
        .splitn(64, separator)
        .map(|it| it.trim_matches([' ', '"']))
        .collect();
    let time = time(fields[0]);
    let fields = &fields[usize::from(time.is_some())..];
    let is_unit = |it: &str| it.bytes().all(|it| it.is_ascii_alphabetic());
    let at = fields
        .windows(3)
        .position(|it| count(it[0]).is_some() && is_unit(it[1]) && is_event(it[2]))?;
    // The terms of `cpu/event=0x3c,umask=0/` are not columns.
    let mut end = at + 3;
    while fields[at + 2..end].concat().matches('/').count() == 1 {
        fields.get(end)?;
        end += 1;
    }
    let after = &fields[end..];
    let run = after.iter().take(3).position(|it| is_digits(it))?;
    let share = after.get(run + 1)?;
    if separator == ','
        && is_digits(share)
        && after
            .get(run + 2)
            .is_some_and(|it| it.len() == 2 && is_digits(it))
    {
        return Some(Err(Fault::Bad(
            "its decimal commas cannot be told from its separators; run perf with LC_ALL=C, or with -x ';'".to_owned(),
        )));
    }
    let running = fixed(share, 2).filter(|it| *it <= 100.0)?;
    let cgroup = after[..run].iter().filter(|it| !it.ends_with('%'));
    let source: Vec<_> = fields[..at].iter().take(1).chain(cgroup).copied().collect();
    // With `--summary`, the sums follow the intervals.
    (source != ["summary"]).then(|| {
        Ok(Row {
            time,
            source: source.join(" "),
            event: fields[at + 2..end].join(","),
            count: count(fields[at]).flatten(),
            unit: fields[at + 1].to_owned(),
            running: Some(running),
        })
    })
}

fn plain(line: &str) -> Option<Row> {
    let words = words(line.split('#').next()?);
    let time = time(words.first()?);
    let words = &words[usize::from(time.is_some())..];
    let is_figure = |it: &&str| it.starts_with('<') || count(it).is_some();
    let mut start = words.iter().position(is_figure)?;
    let source = words[..start].join(" ");
    // After a socket, die, core or node comes the number of its CPUs.
    if source.starts_with(['S', 'N']) && !source.contains(char::is_lowercase) {
        start += 1;
    }
    // Some locales put a blank between thousands, and `<not counted>` is two words.
    let is_part = |it: &&&str| is_figure(it) || it.ends_with('>');
    let end = start + words.get(start..)?.iter().take_while(is_part).count();
    let (unit, event, rest) = match words[end..] {
        [event, "(msec)", ref rest @ ..] => ("msec", event, rest),
        [unit, event, ref rest @ ..] if UNITS.contains(&unit) => (unit, event, rest),
        [event, ref rest @ ..] if !UNITS.contains(&event) => ("", event, rest),
        _ => return None,
    };
    let cgroup = rest.first().filter(|it| !it.starts_with(['(', '[']));
    let share = line
        .rsplit_once(['(', '['])
        .and_then(|it| it.1.strip_suffix([')', ']'])?.strip_suffix('%'));
    Some(Row {
        time,
        source: cgroup.map_or(source.clone(), |it| format!("{it} {source}")),
        event: is_event(event).then(|| event.to_owned())?,
        count: count(&words[start..end].join(" "))?,
        unit: unit.to_owned(),
        // With `-r`, the spread is in brackets too, after `+-`.
        running: share.and_then(number),
    })
}

fn json(line: &str) -> Option<Row> {
    let row: Json = serde_json::from_str(line).ok()?;
    let places = [
        "cgroup", "cpu", "core", "cache", "cluster", "die", "socket", "node", "thread",
    ];
    let source: Vec<_> = places.iter().filter_map(|it| row[it].as_str()).collect();
    Some(Row {
        time: row["interval"].as_f64(),
        source: source.join(" "),
        event: row["event"].as_str()?.to_owned(),
        count: count(row["counter-value"].as_str()?)?,
        unit: row["unit"].as_str().unwrap_or_default().to_owned(),
        running: row["pcnt-running"].as_f64().or(Some(100.0)),
    })
}
