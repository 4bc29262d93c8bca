//! What the guards have seen and done: their log, and their report.
//!
//! Other threads only note things here. One thread writes them out, so a full pipe holds up no throttle.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use skvm_control::config::Function;
use skvm_control::guard::{self, CacheReport, Event, FunctionReport, Kind, Report, SCHEMA, State};
use skvm_host::task::Process;

/// The events that the report keeps of each guard, and those that may wait for the log.
const KEPT: usize = 32;
const WAITING: usize = 8192;
/// The span of a rate.
const PERIOD: Duration = Duration::from_secs(1);
/// The least time between two reports.
const GAP: Duration = Duration::from_millis(20);

struct Book {
    report: Report,
    /// The functions whose counters are not believed.
    blind: BTreeSet<usize>,
    /// When the cache guard last judged its VMs.
    cache_renewed: Option<f64>,
    unlogged: Vec<Event>,
    has_news: bool,
    /// How many have yet to close it.
    guards: usize,
}

impl Book {
    fn add(&mut self, event: Event) {
        let events = &mut self.report.events;
        let is_kin = |it: &Event| it.function.is_empty() == event.function.is_empty();
        if events.iter().filter(|it| is_kin(it)).count() == KEPT {
            events
                .iter()
                .position(is_kin)
                .and_then(|at| events.remove(at));
        }
        events.push_back(event.clone());
        self.unlogged
            .extend((self.unlogged.len() < WAITING).then_some(event));
    }
}

pub(crate) struct Ledger {
    book: Mutex<Book>,
    news: Condvar,
    writes: Vec<AtomicU64>,
}

impl Ledger {
    pub(crate) fn new(functions: &[Function]) -> io::Result<Self> {
        let (pid, started_ticks) = Process::open(std::process::id())?.identity();
        let entry = |function: &Function| FunctionReport {
            name: function.name.clone(),
            vm: None,
            state: State::Calm,
            action: Some(function.action),
            limit_writes_per_second: function.writes_per_second,
            writes_per_second: 0.0,
            writes: 0,
            floods: 0,
            means: None,
        };
        let report = Report {
            schema: SCHEMA,
            pid,
            started_ticks,
            renewed_seconds: 0.0,
            functions: functions.iter().map(entry).collect(),
            cache: None,
            events: [].into(),
        };
        Ok(Self {
            book: Mutex::new(Book {
                report,
                blind: BTreeSet::new(),
                cache_renewed: None,
                unlogged: Vec::new(),
                has_news: true,
                guards: 1,
            }),
            news: Condvar::new(),
            writes: functions.iter().map(|_| AtomicU64::new(0)).collect(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, change: impl FnOnce(&mut Book)) {
        let mut book = self.lock();
        change(&mut book);
        book.has_news = true;
        self.news.notify_one();
    }

    pub(crate) fn count(&self, index: usize, writes: u64) {
        self.writes[index].fetch_add(writes, Relaxed);
    }

    pub(crate) fn change(&self, index: usize, change: impl FnOnce(&mut FunctionReport)) {
        self.note(|book| change(&mut book.report.functions[index]));
    }

    pub(crate) fn set_blind(&self, index: usize, is_blind: bool) {
        self.note(|book| {
            match is_blind {
                true => book.blind.insert(index),
                false => book.blind.remove(&index),
            };
        });
    }

    /// Notes an event of the function `index`, and the state that it leaves.
    pub(crate) fn tell(&self, index: usize, kind: Kind, vm: Option<&str>, text: String) {
        self.note(|book| {
            let (entry, vm) = (&mut book.report.functions[index], vm.map(str::to_owned));
            let state = match kind {
                Kind::Flood | Kind::Stop => State::Flooding,
                Kind::Throttle => State::Throttled,
                Kind::Release => State::Calm,
                _ => entry.state,
            };
            entry.floods += u64::from(entry.state == State::Calm && state != State::Calm);
            (entry.state, entry.vm) = (state, vm.clone().or(entry.vm.take()));
            entry.means = entry.means.filter(|_| state == State::Throttled);
            let function = entry.name.clone();
            book.add(Event {
                time: now(),
                kind,
                function,
                vm,
                other_vm: None,
                response: None,
                text,
            });
        });
    }

    /// Lets the cache guard in. It too must [close](Self::close) the ledger.
    pub(crate) fn open_cache(&self, report: CacheReport) {
        self.note(|book| {
            book.report.cache = Some(report);
            book.guards += 1;
        });
    }

    pub(crate) fn change_cache(&self, change: impl FnOnce(&mut CacheReport)) {
        self.note(|book| book.report.cache.as_mut().map_or((), change));
    }

    /// The cache guard has judged its VMs anew. The report goes stale if it stops saying so.
    pub(crate) fn renew_cache(&self) {
        self.note(|book| book.cache_renewed = Some(guard::clock()));
    }

    /// Notes an event of the cache guard.
    pub(crate) fn add(&self, event: Event) {
        self.note(|book| book.add(event));
    }

    /// One guard has no more to say.
    pub(crate) fn close(&self) {
        self.note(|book| book.guards -= 1);
    }

    /// Logs the events and keeps the report in `folder` fresh, until it is closed.
    pub(crate) fn write_out(&self, folder: &Path) {
        let (file, mut measured, mut has_failed) = (guard::file(folder), Instant::now(), false);
        loop {
            let left = PERIOD.saturating_sub(measured.elapsed());
            let waited = self
                .news
                .wait_timeout_while(self.lock(), left, |book| !book.has_news);
            let mut book = waited.unwrap_or_else(PoisonError::into_inner).0;
            let mut has_news = std::mem::take(&mut book.has_news);
            if measured.elapsed() >= PERIOD {
                let seconds = std::mem::replace(&mut measured, Instant::now())
                    .elapsed()
                    .as_secs_f64();
                has_news = true;
                for (entry, writes) in book.report.functions.iter_mut().zip(&self.writes) {
                    let writes = writes.swap(0, Relaxed);
                    entry.writes = entry.writes.wrapping_add(writes);
                    entry.writes_per_second = (writes as f64 / seconds).round();
                }
            }
            let report = has_news.then(|| {
                let mut report = book.report.clone();
                report.renewed_seconds = book.cache_renewed.unwrap_or_else(guard::clock);
                book.blind
                    .iter()
                    .for_each(|&at| report.functions[at].state = State::Unknown);
                report
            });
            let (events, is_closed) = (std::mem::take(&mut book.unlogged), book.guards == 0);
            drop(book);
            if let Some(Err(error)) = report.map(|report| write(&file, &report))
                && !std::mem::replace(&mut has_failed, true)
            {
                tracing::error!(
                    "cannot write {}: {error}; `status` will be out of date",
                    file.display()
                );
            }
            events.iter().for_each(log);
            if is_closed {
                return drop(fs::remove_file(file));
            }
            std::thread::sleep(GAP);
        }
    }
}

fn write(file: &Path, report: &Report) -> io::Result<()> {
    let draft = file.with_extension("new");
    fs::write(&draft, serde_json::to_vec(report)?)?;
    fs::rename(draft, file)
}

/// In seconds since 1970.
pub(crate) fn now() -> f64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64()
}

fn log(event: &Event) {
    let (subject, text) = (event.subject(), &event.text);
    match event.kind {
        Kind::Release | Kind::AlarmOver | Kind::ResponseOver => tracing::info!("{subject}: {text}"),
        _ => tracing::warn!("{subject}: {text}"),
    }
}
