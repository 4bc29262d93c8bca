//! `perf stat`, plain, with `-x` or with `-j`, as totals or by interval: the sum of each event.

mod row;

use std::collections::{BTreeMap, BTreeSet};

use self::row::Row;
use super::Fault;
use super::scan::{number, rounded};
use crate::reading::Reading;

/// Below this share of the time, an event's count is mostly perf's estimate.
const MULTIPLEXED: f64 = 99.0;

#[derive(Default)]
struct Run {
    /// By event: the sum and its unit.
    sums: BTreeMap<String, (f64, String)>,
    uncounted: BTreeSet<String>,
    /// The end of each interval.
    ends: Vec<f64>,
    /// The sources and events of the first interval, and of the current one.
    first: BTreeSet<(String, String)>,
    current: BTreeSet<(String, String)>,
    opening: Option<(String, String)>,
    least_running: Option<f64>,
    elapsed: Option<f64>,
    /// Whether it is a table of totals, which ends with the time.
    is_table: bool,
}

pub fn read(text: &str) -> Result<Vec<Reading>, Fault> {
    let (mut readings, mut run) = (Vec::new(), Run::default());
    let (mut started, mut is_summary) = (false, false);
    // Those of the rows, and of the lines that look like rows and are none.
    let (mut shapes, mut unread) = (BTreeSet::new(), BTreeMap::new());
    for line in text.lines().map(str::trim) {
        let in_table = run.is_table && run.elapsed.is_none();
        if line.starts_with("# started on ") {
            readings.extend(run.finish()?);
            (started, is_summary) = (true, false);
        } else if line.starts_with("Performance counter stats for ") {
            // `--summary` repeats the sums of the intervals.
            is_summary = !run.ends.is_empty();
            readings.extend(run.finish()?);
            (run.is_table, started) = (!is_summary, false);
        } else if in_table && line.contains(" seconds time elapsed") {
            run.elapsed = line.split(' ').next().and_then(number);
        } else if let Some(row) = row::parse(line, in_table)? {
            if is_summary && row.time.is_none() {
                continue;
            }
            if run.is_over_before(&row) {
                readings.extend(run.finish()?);
            }
            run.add(row);
            started = false;
            shapes.insert(row::shape(line));
        } else if let Some(shape) = row::shape(line) {
            unread.entry(shape).or_insert(line);
        }
    }
    // Perf ends each line, and no more than that shows that the last event's name is whole.
    let last = text.rsplit('\n').next().unwrap_or_default().trim();
    let is_open = !run.is_table && run.opening.is_some() && !last.is_empty();
    let is_known = |event: &str| run.first.iter().any(|it| it.1 == event);
    if is_open && row::may_be_cut(last, is_known) || started && !readings.is_empty() {
        return Err(Fault::lacks("its last line"));
    }
    if let Some(line) = shapes.iter().flatten().find_map(|it| unread.get(it)) {
        return Err(Fault::line(line));
    }
    readings.extend(run.finish()?);
    Ok(readings)
}

impl Run {
    fn is_over_before(&self, row: &Row) -> bool {
        match (self.ends.last(), row.time) {
            (Some(end), Some(time)) => time < *end,
            (None, None) if self.is_table => self.elapsed.is_some(),
            (None, None) => self
                .opening
                .as_ref()
                .is_some_and(|it| (&it.0, &it.1) == (&row.source, &row.event)),
            _ => self.opening.is_some(),
        }
    }

    fn add(&mut self, row: Row) {
        if let Some(time) = row.time.filter(|it| Some(it) != self.ends.last()) {
            if self.ends.len() == 1 {
                self.first = self.current.clone();
            }
            self.current.clear();
            self.ends.push(time);
        }
        let name = name(&row.event);
        let key = (row.source, row.event);
        self.opening.get_or_insert_with(|| key.clone());
        // An event that stands in two groups is still one event.
        if !self.current.insert(key) {
            return;
        }
        let Some(count) = row.count else {
            self.uncounted.insert(name);
            return;
        };
        self.sums.entry(name).or_insert((0.0, row.unit)).0 += count;
        let running = row.running.unwrap_or(100.0);
        self.least_running = Some(self.least_running.map_or(running, |it| it.min(running)));
    }

    fn finish(&mut self) -> Result<Option<Reading>, Fault> {
        let run = std::mem::take(self);
        if run.is_table && run.elapsed.is_none() {
            return Err(Fault::lacks("the time elapsed"));
        } else if run.opening.is_none() {
            return Ok(None);
        }
        let mut reading = Reading::default();
        // Perf may be killed while it prints. Threads, which have a dash before their number, just end.
        let is_thread = |source: &str| {
            source
                .rsplit_once('-')
                .is_some_and(|it| number(it.1).is_some())
        };
        if run
            .first
            .difference(&run.current)
            .any(|it| !is_thread(&it.0))
        {
            reading
                .notes
                .push("the last interval lacks some events, whose sums are short by it".to_owned());
        }
        for (event, (sum, unit)) in &run.sums {
            let (sum, unit) = match unit.as_str() {
                "" => (*sum, "count"),
                "msec" => (rounded(*sum), "ms"),
                unit => (rounded(*sum), unit),
            };
            reading.set(format!("{event}_sum"), sum, unit);
        }
        if let Some(seconds) = run.elapsed {
            reading.lead("time", seconds, "s");
        }
        if !run.ends.is_empty() {
            reading.set("intervals", run.ends.len() as f64, "count");
            reading.set("period", period(&run.ends), "s");
        }
        reading.offer("running_pct_min", run.least_running, "%");
        if let Some(share) = run.least_running.filter(|it| *it < MULTIPLEXED) {
            reading.notes.push(format!(
                "the counts are estimates: an event had a counter for only {share}% of the time"
            ));
        }
        let uncounted: Vec<_> = run
            .uncounted
            .into_iter()
            .filter(|it| !run.sums.contains_key(it))
            .collect();
        if !uncounted.is_empty() {
            reading.notes.push(format!(
                "not counted, or not supported: {}",
                uncounted.join(", ")
            ));
        }
        reading.failure = run
            .sums
            .is_empty()
            .then(|| "no event was counted".to_owned());
        Ok(Some(reading))
    }
}

/// One name for an event on both kinds of core of a hybrid CPU.
fn name(event: &str) -> String {
    let inner = event
        .strip_prefix("cpu_atom/")
        .or(event.strip_prefix("cpu_core/"));
    match inner.and_then(|it| it.rsplit_once('/')) {
        Some((name, "")) => name.to_owned(),
        Some((name, modifiers)) => format!("{name}:{}", modifiers.trim_start_matches(':')),
        None => event.to_owned(),
    }
}

/// The interval that was asked for. Each is a little longer, and the last is shorter.
fn period(ends: &[f64]) -> f64 {
    let mut spans: Vec<_> = ends.windows(2).map(|it| it[1] - it[0]).collect();
    spans.pop();
    spans.push(ends[0]);
    spans.sort_unstable_by(f64::total_cmp);
    let median = spans[(spans.len() - 1) / 2];
    let digits = |places: usize| format!("{median:.places$e}").parse().unwrap_or(median);
    let near = [0, 1]
        .map(digits)
        .into_iter()
        .find(|it: &f64| (it / median - 1.0).abs() < 0.04);
    near.unwrap_or(median)
}
