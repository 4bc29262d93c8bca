//! A campaign's state, which the sites' threads share. Each change goes to the database at once.

mod progress;
mod sites;

use std::collections::BTreeMap;
use std::time::Duration;

pub(super) use self::sites::Work;
use super::trouble::Trouble;
use super::{Error, Event, Observer, Orders, Outcome, schedule};
use crate::plan::Plan;
use crate::reading::Better;
use crate::store::{self, CampaignState, CaseState, Hold, NewCampaign, NewRun, RunState, Store};

struct Tally {
    id: i64,
    state: CaseState,
    metric: Option<String>,
    values: Vec<f64>,
    failures: u32,
    /// The site that its runs are from.
    site: Option<String>,
    /// How long its last run took in all.
    seconds: Option<f64>,
}

pub(super) struct Ledger<'a> {
    plan: &'a Plan,
    orders: &'a Orders<'a>,
    store: &'a mut Store,
    observer: Observer<'a>,
    /// In the order of the plan's cases.
    tallies: Vec<Tally>,
    /// The site that has each series.
    owners: BTreeMap<usize, usize>,
    retired: Vec<usize>,
    outcome: Outcome,
}

impl<'a> Ledger<'a> {
    pub fn open(
        plan: &'a Plan,
        store: &'a mut Store,
        orders: &'a Orders,
        observer: Observer<'a>,
    ) -> Result<(Self, Hold), Error> {
        let inventory = orders.inventory.and_then(|path| path.canonicalize().ok());
        let digest =
            store::digest(format!("{:?}", (plan.digest(), orders.name, inventory)).as_bytes());
        let earlier = store
            .campaigns_with_digest(&digest)?
            .into_iter()
            .max_by_key(|it| it.id);
        let earlier = earlier
            .filter(|it| it.state != CampaignState::Done && !orders.fresh)
            .map(|it| it.id);
        let campaign = earlier.map_or_else(|| create(plan, store, orders.name, digest), Ok)?;
        let hold = store.hold(campaign)?.ok_or(Error::Running(campaign))?;
        store.write(|it| it.set_campaign(campaign, CampaignState::Running))?;

        let mut tallies = Vec::new();
        for case in store.cases(campaign)? {
            let runs = store.runs(case.id)?;
            let values = case
                .case
                .metric
                .as_ref()
                .map(|it| store.values(case.id, it))
                .transpose()?;
            tallies.push(Tally {
                id: case.id,
                state: case.state,
                metric: case.case.metric,
                values: values.unwrap_or_default(),
                failures: runs
                    .iter()
                    .map(|it| u32::from(it.state == RunState::Failed))
                    .sum(),
                site: runs
                    .into_iter()
                    .find(|it| it.state == RunState::Ok)
                    .and_then(|it| it.site),
                seconds: None,
            });
        }
        let resumed = earlier.map(|_| tallies.iter().map(|it| it.values.len()).sum());
        observer(Event::Begun { campaign, resumed });
        let outcome = Outcome {
            campaign,
            done: 0,
            failed: 0,
            pending: 0,
            losses: Vec::new(),
            leftovers: Vec::new(),
        };
        let mut ledger = Self {
            plan,
            orders,
            store,
            observer,
            tallies,
            owners: BTreeMap::new(),
            retired: Vec::new(),
            outcome,
        };
        ledger.share_out()?;
        Ok((ledger, hold))
    }

    /// Tells this campaign from all others, on any host.
    pub fn token(&self) -> String {
        let database = (
            self.store.path().canonicalize().ok(),
            rustix::system::uname().nodename().to_owned(),
        );
        store::digest(format!("{:?}", (database, self.outcome.campaign)).as_bytes())
    }

    fn pending(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.tallies.len()).filter(|&case| self.tallies[case].state == CaseState::Pending)
    }

    /// The cases that are compared with this one and still need runs, and how many each is to have.
    fn point(&self, case: usize) -> (Vec<usize>, usize) {
        let (cases, point) = (&self.plan.cases, self.plan.cases[case].point);
        let members = cases.partition_point(|it| it.point < point)
            ..cases.partition_point(|it| it.point <= point);
        let members: Vec<_> = members
            .filter(|&it| self.tallies[it].state == CaseState::Pending)
            .collect();
        let values: Vec<_> = members
            .iter()
            .map(|&it| &self.tallies[it].values[..])
            .collect();
        let repeats = schedule::repeats(&values, &self.plan.settings());
        (members, repeats)
    }

    /// Stores a run, and what follows from it, in one transaction.
    pub fn record(
        &mut self,
        site: usize,
        case: usize,
        mut run: NewRun,
        trouble: Option<Trouble>,
        length: Duration,
    ) -> Result<(), store::Error> {
        let (planned, tally) = (&self.plan.cases[case], &mut self.tallies[case]);
        let judged = match trouble {
            Some(trouble) => Err(trouble),
            None => {
                judged(tally.metric.as_deref(), planned.key.better, &run).map_err(Trouble::Failed)
            }
        };
        let (state, why) = match &judged {
            Ok((metric, _, value)) => {
                tally.values.push(*value);
                (tally.metric, tally.seconds) = (Some(metric.clone()), Some(length.as_secs_f64()));
                (CaseState::Pending, None)
            }
            Err(Trouble::Skipped(why)) => (CaseState::Skipped, Some(why)),
            Err(Trouble::Failed(why)) if tally.failures + 1 < self.plan.settings().max_failures => {
                (CaseState::Pending, Some(why))
            }
            Err(Trouble::Failed(why) | Trouble::Invalid(why)) => (CaseState::Failed, Some(why)),
            Err(Trouble::Interrupted | Trouble::Lost(_) | Trouble::Fatal(_)) => return Ok(()),
        };
        if let Some(why) = why.filter(|_| state != CaseState::Skipped) {
            tally.failures += 1;
            (self.observer)(Event::Remark(&format!(
                "Failed: {}: {}: {why}",
                planned.label(),
                planned.key.variant
            )));
        }
        tally.state = state;
        (run.site, run.reading.failure) = (self.orders.sites[site].label(), why.cloned());

        let (id, (mut finished, repeats)) = (tally.id, self.point(case));
        if finished
            .iter()
            .any(|&it| self.tallies[it].values.len() < repeats)
        {
            finished.clear();
        }
        self.store.write(|writer| {
            if state != CaseState::Skipped {
                writer.add_run(id, &run)?;
            }
            match &judged {
                Ok((metric, better, _)) => writer.set_metric(id, metric, *better)?,
                Err(_) if state != CaseState::Pending => {
                    writer.set_case(id, state, why.map(String::as_str))?
                }
                Err(_) => {}
            }
            finished
                .iter()
                .try_for_each(|&it| writer.set_case(self.tallies[it].id, CaseState::Done, None))
        })?;
        finished
            .iter()
            .for_each(|&it| self.tallies[it].state = CaseState::Done);
        Ok(())
    }

    pub fn note_leftover(&mut self, what: String) {
        (self.observer)(Event::Remark(&what));
        self.outcome.leftovers.push(what);
    }

    /// Notes that a site takes no more work, and why if it gives up.
    pub fn retire(&mut self, site: usize, why: Option<String>) {
        self.retired.push(site);
        if let Some(why) = why {
            let group = self.orders.sites[site]
                .name
                .as_ref()
                .map(|it| format!("group {it}: "));
            let loss = group.unwrap_or_default() + &why;
            (self.observer)(Event::Remark(&format!("Giving up: {loss}")));
            self.outcome.losses.push(loss);
        }
    }

    pub fn close(self) -> Result<Outcome, store::Error> {
        let count = |state| self.tallies.iter().filter(|it| it.state == state).count();
        let [done, failed, pending] =
            [CaseState::Done, CaseState::Failed, CaseState::Pending].map(count);
        let state = if pending == 0 {
            CampaignState::Done
        } else {
            CampaignState::Interrupted
        };
        self.store
            .write(|it| it.set_campaign(self.outcome.campaign, state))?;
        Ok(Outcome {
            done,
            failed,
            pending,
            ..self.outcome
        })
    }
}

fn create(plan: &Plan, store: &mut Store, name: &str, digest: String) -> Result<i64, store::Error> {
    let source = Some((plan.name.clone(), plan.source.clone()));
    let campaign = NewCampaign {
        name: name.to_owned(),
        plan: source,
        digest,
        outline: plan.outline(),
    };
    store.write(|writer| {
        let id = writer.add_campaign(&campaign)?;
        plan.cases
            .iter()
            .try_for_each(|case| writer.add_case(id, &case.key).map(drop))?;
        Ok(id)
    })
}

/// The metric that a run is judged by, which way it improves, and its value.
fn judged(
    metric: Option<&str>,
    better: Option<Better>,
    run: &NewRun,
) -> Result<(String, Option<Better>, f64), String> {
    let reading = &run.reading;
    let name = metric.or(reading.headline.as_deref());
    match name.and_then(|name| Some((name, reading.number(name)?))) {
        Some((name, value)) => Ok((
            name.to_owned(),
            better.or(Better::of_unit(&reading.metrics[name].unit)),
            value,
        )),
        None => {
            let names: Vec<_> = reading
                .metrics
                .keys()
                .take(40)
                .map(String::as_str)
                .collect();
            let missing = name.map_or("no main metric".to_owned(), |name| {
                format!("no number `{name}`")
            });
            Err(format!(
                "its output has {missing}; set `judge` to one of {}",
                names.join(", ")
            ))
        }
    }
}
