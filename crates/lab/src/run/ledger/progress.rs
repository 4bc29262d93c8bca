//! How much of a campaign is done, and how long the rest will take.

use std::time::Duration;

use super::Ledger;
use crate::run::{Event, outlook};
use crate::store::{self, CaseState};

impl Ledger<'_> {
    /// Announces a run, unless its case needs none any more.
    pub fn begin(&mut self, case: usize) -> Result<bool, store::Error> {
        if self.tallies[case].state != CaseState::Pending {
            return Ok(false);
        }
        let all = self.plan.cases.iter().zip(&self.tallies);
        let timed = all
            .clone()
            .filter_map(|(case, it)| Some((it.seconds?, outlook::length(case))));
        let (real, guessed) = timed.fold((1.0, 1.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let (mut done, mut left) = (0.0, 0.0);
        for (number, (case, tally)) in all.enumerate() {
            let length = tally
                .seconds
                .unwrap_or(outlook::length(case) * real / guessed);
            done += length * tally.values.len() as f64;
            if tally.state == CaseState::Pending {
                left += length
                    * self
                        .point(number)
                        .1
                        .saturating_sub(tally.values.len())
                        .max(1) as f64;
            }
        }
        let (share, left) = (
            done / (done + left),
            left / (self.orders.sites.len() - self.retired.len()) as f64,
        );
        let (planned, run) = (&self.plan.cases[case], self.tallies[case].values.len() + 1);
        let activity = format!("{}: {}, run {run}", planned.label(), planned.key.variant);
        self.store
            .write(|it| it.set_progress(self.outcome.campaign, share, left, &activity))?;
        (self.observer)(Event::Progress {
            share,
            left: Duration::from_secs_f64(left),
            activity: &activity,
        });
        Ok(true)
    }
}
