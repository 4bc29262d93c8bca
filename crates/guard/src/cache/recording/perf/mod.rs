//! The output of `perf stat -I`: from the rows of each interval to one sample for each source.

mod number;
mod row;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use self::number::Count;
use self::row::{Line, Row};
use super::events::{Choice, Name};
use super::lines::Lines;
use super::{Error, MOST_VMS, Options, Record, Remarks, Source};
use crate::cache::Sample;
use crate::cache::detect::VmId;

/// The VM of a file whose rows name no source.
const ALL: &str = "all";
const MOST_ROWS: usize = 32 * MOST_VMS;
/// So many names of events are kept for a message.
const MOST_NAMES: usize = 64;

pub struct Intervals {
    lines: Lines,
    options: Options,
    candidates: Vec<String>,
    choice: Option<Choice>,
    vms: BTreeMap<String, VmId>,
    /// The end of the last whole interval, and of the one that `rows` belong to.
    previous: Option<Duration>,
    current: Option<Duration>,
    rows: Vec<Row>,
    ready: VecDeque<Record>,
    tally: Tally,
}

/// What went by, for warnings and errors.
#[derive(Default)]
struct Tally {
    events: BTreeSet<String>,
    samples: u64,
    unsupported: bool,
    least_running: Option<f64>,
    more_misses: u64,
    halves: u64,
    cut: bool,
}

impl Intervals {
    pub fn new(lines: Lines, options: &Options) -> Self {
        Self {
            lines,
            options: options.clone(),
            candidates: options.events.candidates(),
            choice: None,
            vms: BTreeMap::new(),
            previous: None,
            current: None,
            rows: Vec::new(),
            ready: VecDeque::new(),
            tally: Tally::default(),
        }
    }

    fn take(&mut self, line: &str) -> Result<(), Error> {
        let (time, name, row) = match row::parse(line, &self.candidates) {
            Ok(Line::Row(time, row)) => (time, Some(row.event.event.clone()), Some(row)),
            Ok(Line::Unwanted(time, name)) => (time, name, None),
            Ok(Line::Other) => return Ok(()),
            Err(_) if self.lines.cut && self.current.is_some() => {
                self.tally.cut = true;
                return Ok(());
            }
            Err(why) => return Err(self.lines.fault(why)),
        };
        if self.tally.events.len() < MOST_NAMES {
            self.tally.events.extend(name);
        }
        // The measured program may print a time too, so only rows that are used move the clock.
        let Some(row) = row else {
            return Ok(());
        };
        match self.current {
            Some(current) if time < current => {
                return Err(self.lines.fault(
                    "the time goes back; if another run starts here, give each run its own file",
                ));
            }
            Some(current) if time > current => self.close(Some(time))?,
            _ => {}
        }
        if self.rows.len() == MOST_ROWS {
            return Err(self.lines.fault(format!(
                "its interval has over {MOST_ROWS} rows; record fewer threads"
            )));
        }
        self.current = Some(time);
        self.rows.push(row);
        Ok(())
    }

    /// Ends the current interval. The next one ends at `next`.
    fn close(&mut self, next: Option<Duration>) -> Result<(), Error> {
        let (mut rows, Some(end)) = (mem::take(&mut self.rows), self.current) else {
            return Ok(());
        };
        let span = match (self.previous.replace(end), next) {
            (Some(previous), _) => end - previous,
            // An excerpt's first interval did not start at zero.
            (None, Some(next)) if end / 3 * 2 > next - end => next - end,
            (None, _) => end,
        };
        self.tally.unsupported |= rows.iter().any(|it| it.count == Count::NotSupported);
        rows.retain(|it| it.count != Count::NotSupported);
        if self.choice.is_none() {
            let present = Vec::from_iter(rows.iter().map(|it| &it.event));
            self.choice = self.options.events.choose(&present);
        }
        let Some(choice) = self.choice.as_ref().filter(|_| !span.is_zero()) else {
            self.tally.halves += u64::from(self.choice.is_none());
            return Ok(());
        };
        rows.sort_by(|a, b| a.source.cmp(&b.source));
        let mut samples = BTreeMap::<VmId, Sample>::new();
        for rows in rows.chunk_by(|a, b| a.source == b.source) {
            let source = Some(&*rows[0].source)
                .filter(|it| !it.is_empty())
                .unwrap_or(ALL);
            let group = self.options.groups.iter().find(|it| it.1.matches(source));
            let name = group.map_or(source, |it| &it.0);
            if !self.vms.contains_key(name) {
                let number = u32::try_from(self.vms.len()).ok();
                let Some(vm) = number.filter(|_| self.vms.len() < MOST_VMS).map(VmId) else {
                    return Err(self.lines.fault(format!(
                        "there are over {MOST_VMS} sources; add some up with --sum"
                    )));
                };
                let name = name.to_owned();
                self.vms.insert(name.clone(), vm);
                self.ready.push_back(Record::Add {
                    vm,
                    name,
                    protected: false,
                });
            }
            let mut total = |name| self.tally.total(rows, name);
            let instructions = choice.instructions.as_ref().and_then(&mut total);
            match (total(&choice.accesses), total(&choice.misses)) {
                (Some(accesses), Some(misses)) => {
                    let empty = Sample {
                        end,
                        span,
                        instructions: Some(0),
                        ..Sample::default()
                    };
                    let sum = samples.entry(self.vms[name]).or_insert(empty);
                    sum.accesses = sum.accesses.saturating_add(accesses);
                    sum.misses = sum.misses.saturating_add(misses);
                    sum.instructions = sum
                        .instructions
                        .zip(instructions)
                        .map(|(a, b)| a.saturating_add(b));
                }
                (None, None) => {}
                _ => self.tally.halves += 1,
            }
        }
        self.tally.samples += samples.len() as u64;
        self.tally.more_misses += samples
            .values()
            .filter(|it| it.misses > it.accesses)
            .count() as u64;
        let batches = samples.into_iter().map(|(vm, it)| (vm, vec![it])).collect();
        self.ready.push_back(Record::Observe { now: end, batches });
        Ok(())
    }

    fn why_nothing(&self) -> String {
        match (&self.choice, self.tally.unsupported) {
            (Some(_), _) => "its cache events are all <not counted>; record a task that runs, \
                             and fewer events at once"
                .to_owned(),
            (None, true) => "its cache events are <not supported>; record on a host that has \
                             hardware counters, which most VMs lack"
                .to_owned(),
            (None, false) if self.tally.events.is_empty() => "it is neither a recording nor the \
                output of `perf stat -I MS -e cache-references,cache-misses`"
                .to_owned(),
            (None, false) => self.options.events.lacking(&self.tally.events),
        }
    }
}

impl Tally {
    /// One source's count of an event: the sum over the PMUs of a hybrid CPU, and over `:u` and `:k`.
    fn total(&mut self, rows: &[Row], name: &Name) -> Option<u64> {
        // An event that stands in two groups is still one event.
        let mut counts = BTreeMap::new();
        for row in rows.iter().filter(|it| name.covers(&it.event)) {
            if let Count::Of(count) = row.count {
                counts
                    .entry((&*row.event.pmu, &*row.event.modifiers))
                    .or_insert(count);
                let shares = row.running.into_iter().chain(self.least_running);
                self.least_running = shares.reduce(f64::min);
            }
        }
        let is_part = |&(pmu, modifiers): &(&str, &str)| {
            !modifiers.is_empty() && counts.contains_key(&(pmu, ""))
        };
        let wholes = counts.iter().filter(|it| !is_part(it.0));
        wholes.map(|it| *it.1).reduce(u64::saturating_add)
    }
}

impl Source for Intervals {
    fn next(&mut self) -> Result<Option<Record>, Error> {
        while self.ready.is_empty() {
            match self.lines.next()? {
                Some(line) => self.take(&line)?,
                None if !self.rows.is_empty() => self.close(None)?,
                None if self.tally.samples == 0 => return Err(Error::Unusable(self.why_nothing())),
                None => break,
            }
        }
        Ok(self.ready.pop_front())
    }

    fn remarks(&self) -> Remarks {
        let Tally {
            least_running,
            more_misses,
            halves,
            cut,
            ..
        } = self.tally;
        let multiplexed = least_running.filter(|&it| it < 99.0).map(|it| {
            format!("the counts are perf's estimates: an event was counted for only {it}% of an interval")
        });
        let warnings = [
            multiplexed,
            (more_misses > 0).then(|| format!("samples with more misses than accesses, whose ratio is taken as 1: {more_misses}")),
            (halves > 0).then(|| format!("samples left out, since accesses or misses were not counted: {halves}")),
            cut.then(|| "the last line is cut short, and was left out".to_owned()),
        ];
        Remarks {
            events: self.choice.as_ref().map(Choice::names).unwrap_or_default(),
            warnings: warnings.into_iter().flatten().collect(),
            ..Remarks::default()
        }
    }
}
