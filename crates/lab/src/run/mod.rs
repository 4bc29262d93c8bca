//! Runs a plan: a thread for each site takes cases in turn, until each has runs enough.

mod cpus;
mod ledger;
mod metrics;
mod outlook;
pub mod schedule;
mod trial;
mod trouble;
mod worker;

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use self::ledger::Ledger;
pub use self::outlook::{Listed, Outlook};
use self::worker::Worker;
use crate::hosts::Site;
use crate::plan::Plan;
use crate::store::{self, Store};

/// How a plan is to be run.
pub struct Orders<'a> {
    /// What the campaign is called.
    pub name: &'a str,
    /// The file that `sites` are from.
    pub inventory: Option<&'a Path>,
    /// Where it runs: at least one.
    pub sites: &'a [Site],
    /// Whether to start anew though an earlier campaign could be resumed.
    pub fresh: bool,
    /// Whether programs that a host lacks are fetched.
    pub fetch: bool,
    /// Whether remote machines may be rebooted.
    pub reboot: bool,
    /// Decides the order of the runs.
    pub seed: u64,
    /// Once this is set, the run in progress is given up, and every host is put back.
    pub interrupted: &'a AtomicBool,
}

/// What the user is told while a campaign runs.
pub enum Event<'a> {
    /// It has begun, or has been taken up again with so many runs.
    Begun {
        /// Its number.
        campaign: i64,
        /// The runs that it had.
        resumed: Option<usize>,
    },
    /// A run begins.
    Progress {
        /// The share of the campaign that is done.
        share: f64,
        /// The time that the rest will take.
        left: Duration,
        /// Which run.
        activity: &'a str,
    },
    /// Something went wrong, or takes long.
    Remark(&'a str),
}

/// Hears of every [`Event`], from any thread.
pub type Observer<'a> = &'a (dyn Fn(Event) + Sync);

/// How a campaign has ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// Its number.
    pub campaign: i64,
    /// How many cases have their runs.
    pub done: usize,
    /// How many have failed.
    pub failed: usize,
    /// How many are left for a resumed campaign.
    pub pending: usize,
    /// Why sites gave up.
    pub losses: Vec<String>,
    /// The changes that could not be undone.
    pub leftovers: Vec<String>,
}

/// Why a campaign could not run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The database failed.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// Another process runs it.
    #[error("campaign {0} is running this plan already; wait for it, or stop it")]
    Running(i64),
}

/// A number that differs at each call.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0)
}

/// Runs a plan to its end, or resumes the campaign that an earlier call left unfinished.
pub fn run(
    plan: &Plan,
    store: &mut Store,
    orders: &Orders,
    observer: Observer,
) -> Result<Outcome, Error> {
    let (ledger, _hold) = Ledger::open(plan, store, orders, observer)?;
    let (token, ledger) = (ledger.token(), Mutex::new(ledger));
    let results: Vec<_> = thread::scope(|scope| {
        let (token, ledger) = (&token, &ledger);
        let work = |site| {
            scope.spawn(move || Worker::new(plan, orders, site, token, ledger, observer).work())
        };
        let threads: Vec<_> = (0..orders.sites.len()).map(work).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a worker does not panic"))
            .collect()
    });
    let outcome = ledger
        .into_inner()
        .expect("a worker does not panic")
        .close();
    results.into_iter().collect::<Result<(), _>>()?;
    Ok(outcome?)
}
