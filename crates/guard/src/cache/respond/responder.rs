//! The thread that keeps the host as the policy wants it, and tells of each change.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use skvm_control::guard::{Kind, ResponseReport, ResponseState};

use super::handover::Handover;
use super::kit::{Kit, fence};
use super::{Measure, Outcome, Plan, Scene, Setup, Threats, Vms, plan};
use crate::cache::sentinel::Herald;

/// How often each measure is confirmed, or tried again.
const REVIEW: Duration = Duration::from_secs(2);
/// How often one that is starting is looked at, and the daemon while VMs are kept apart.
const TICK: Duration = Duration::from_millis(50);
/// One step that takes longer than this has hung. Unmerging a large host's pages takes minutes.
const PATIENCE: Duration = Duration::from_secs(600);

/// Dropping it undoes every measure, and waits for that.
pub(in crate::cache) struct Responder {
    inbox: Option<Sender<(Vms, Threats)>>,
    thread: Option<JoinHandle<()>>,
    stepped: Arc<Mutex<Instant>>,
}

impl Responder {
    pub(in crate::cache) fn start(setup: Setup, herald: Arc<Herald>) -> io::Result<Self> {
        let (sender, inbox) = mpsc::channel();
        let stepped = Arc::new(Mutex::new(Instant::now()));
        let shift = Shift {
            kit: Kit::new(&setup),
            setup,
            herald,
            stepped: stepped.clone(),
            vms: Vms::new(),
            threats: Threats::new(),
            primed: None,
            entries: BTreeMap::new(),
        };
        let thread = thread::Builder::new()
            .name("responder".to_owned())
            .spawn(move || shift.run(&inbox))?;
        Ok(Self {
            inbox: Some(sender),
            thread: Some(thread),
            stepped,
        })
    }

    /// It does not wait.
    pub(in crate::cache) fn update(&self, vms: &Vms, threats: &Threats) {
        let _ = self
            .inbox
            .as_ref()
            .map(|it| it.send((vms.clone(), threats.clone())));
    }

    pub(in crate::cache) fn has_failed(&self) -> bool {
        let stepped = *self.stepped.lock().unwrap_or_else(PoisonError::into_inner);
        self.thread.as_ref().is_none_or(JoinHandle::is_finished) || stepped.elapsed() > PATIENCE
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.inbox = None;
        if !self.has_failed() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

struct Entry {
    /// The last one that was settled, if any was.
    outcome: Outcome,
    is_starting: bool,
    /// They outlast the VMs.
    names: Vec<String>,
}

struct Shift {
    kit: Kit,
    setup: Setup,
    herald: Arc<Herald>,
    stepped: Arc<Mutex<Instant>>,
    vms: Vms,
    threats: Threats,
    /// When the probe monitor last saw a spy.
    primed: Option<Instant>,
    entries: BTreeMap<Measure, Entry>,
}

fn has_failed(entries: &BTreeMap<Measure, Entry>, measure: &Measure) -> bool {
    entries
        .get(measure)
        .is_some_and(|it| matches!(it.outcome, Outcome::Unavailable(_)))
}

impl Shift {
    fn run(mut self, inbox: &Receiver<(Vms, Threats)>) {
        let mut reviewed = Instant::now();
        let mut handover = Handover::new(&self.setup.control);
        loop {
            let is_starting = self.entries.values().any(|it| it.is_starting);
            let separates = self.entries.keys().any(|it| fence(it).is_some());
            let news = inbox.recv_timeout(if is_starting || separates {
                TICK
            } else {
                REVIEW.saturating_sub(reviewed.elapsed())
            });
            let is_quiet = news.is_err() && !is_starting;
            match news {
                Ok(news) => (self.vms, self.threats) = inbox.try_iter().last().unwrap_or(news),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.retire(&Plan::default()),
            }
            let is_review = (handover.is_under_way() && separates) || reviewed.elapsed() >= REVIEW;
            if is_quiet && !is_review {
                continue;
            }
            self.heed_probe();
            self.reconcile(is_review);
            if is_review {
                reviewed = Instant::now();
            }
        }
    }

    fn step(&self) {
        *self.stepped.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    fn heed_probe(&mut self) {
        self.primed
            .take_if(|it| it.elapsed() >= self.setup.settings.hold + REVIEW);
        if let Some(text) = self.kit.workshop.priming()
            && self.primed.replace(Instant::now()).is_none()
        {
            self.herald.change(|it| it.probe_alarms += 1);
            self.herald.tell(Kind::Priming, &[], None, text);
        }
    }

    /// New measures come before old ones go, so that no gap opens between the two.
    fn reconcile(&mut self, is_review: bool) {
        let mut tried = BTreeSet::new();
        loop {
            self.step();
            let scene = Scene {
                parties: self.vms.iter().map(|(&id, vm)| (id, vm.party())).collect(),
                threats: &self.threats,
                is_primed: self.primed.is_some(),
            };
            let plan = plan(&self.setup.settings, &scene, |it| {
                has_failed(&self.entries, it)
            });
            let is_due =
                |it: &Measure| is_review || self.entries.get(it).is_none_or(|it| it.is_starting);
            let due = Vec::from_iter(plan.wanted.difference(&tried).copied().filter(is_due));
            if due.is_empty() {
                return self.retire(&plan);
            }
            for measure in due {
                tried.insert(measure);
                let outcome = self.kit.ensure(measure, &self.vms);
                self.note(measure, outcome);
                self.step();
            }
        }
    }

    fn note(&mut self, measure: Measure, outcome: Outcome) {
        let entry = self.entries.entry(measure).or_insert_with(|| Entry {
            outcome: Outcome::Starting,
            is_starting: true,
            names: measure
                .vms()
                .iter()
                .map(|vm| self.vms[vm].name.clone())
                .collect(),
        });
        entry.is_starting = outcome == Outcome::Starting;
        let (kind, text) = match (&entry.outcome, &outcome) {
            (_, Outcome::Starting) => return,
            (Outcome::Active(_), Outcome::Active(_))
            | (Outcome::Unavailable(_), Outcome::Unavailable(_)) => {
                return entry.outcome = outcome;
            }
            (_, Outcome::Active(how)) => {
                self.herald
                    .change(|it| *it.responses_taken.entry(measure.name()).or_default() += 1);
                (Kind::Response, format!("is active: {how}"))
            }
            (_, Outcome::Unavailable(why)) => {
                (Kind::ResponseUnavailable, format!("is unavailable: {why}"))
            }
        };
        entry.outcome = outcome;
        tell(&self.herald, kind, measure, &entry.names, &text);
    }

    fn retire(&mut self, Plan { wanted, exposed }: &Plan) {
        self.kit
            .retain(wanted, |it| has_failed(&self.entries, it), &self.vms);
        self.entries.retain(|measure, entry| {
            if !wanted.contains(measure) && matches!(entry.outcome, Outcome::Active(_)) {
                tell(
                    &self.herald,
                    Kind::ResponseOver,
                    *measure,
                    &entry.names,
                    "is over",
                );
            }
            wanted.contains(measure)
        });
        let report = |(measure, entry): (&Measure, &Entry)| {
            let (state, detail) = match entry.outcome.clone() {
                Outcome::Starting => (ResponseState::Starting, String::new()),
                Outcome::Active(how) => (ResponseState::Active, how),
                Outcome::Unavailable(why) => (ResponseState::Unavailable, why),
            };
            ResponseReport {
                response: measure.name(),
                vms: entry.names.clone(),
                state,
                detail,
            }
        };
        let responses = self.entries.iter().map(report).collect();
        let exposed = exposed.iter().map(|it| self.vms[it].name.clone()).collect();
        self.herald.change(|it| {
            (it.responses, it.exposed) = (responses, exposed);
            it.primed = self.primed.is_some();
        });
    }
}

fn tell(herald: &Herald, kind: Kind, measure: Measure, names: &[String], what: &str) {
    let subject = match names {
        [] => measure.name(),
        [vm] => format!("{} for {vm:?}", measure.name()),
        [a, b, ..] => format!("{} for {a:?} and {b:?}", measure.name()),
    };
    herald.tell(
        kind,
        names,
        Some(measure.name()),
        format!("{subject} {what}"),
    );
}
