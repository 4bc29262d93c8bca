//! Which site measures which cases, also after one is lost.

use fastrand::Rng;

use super::Ledger;
use crate::run::outlook;
use crate::run::schedule::{self, Waiting};
use crate::store::{self, CaseState};

/// What a site is to do next.
pub enum Work {
    /// One run of each of these cases.
    Round(Vec<usize>),
    /// Nothing, unless another site is lost.
    Later,
    None,
}

impl Ledger<'_> {
    /// Gives each series to the site that began it, or else to the next one that can run it.
    pub(super) fn share_out(&mut self) -> Result<(), store::Error> {
        let (cases, sites) = (&self.plan.cases, self.orders.sites);
        for (case, tally) in cases
            .iter()
            .zip(&self.tallies)
            .filter(|it| !it.1.values.is_empty())
        {
            self.owners.extend(
                sites
                    .iter()
                    .position(|it| it.label() == tally.site)
                    .map(|site| (case.series, site)),
            );
        }
        let pool = skvm_host::cpu::allowed().unwrap_or_default();
        let obstacles = self
            .pending()
            .filter_map(|case| Some((case, outlook::obstacle(&cases[case], sites, &pool)?)));
        let obstacles: Vec<_> = obstacles.collect();
        self.store.write(|writer| {
            obstacles.iter().try_for_each(|(case, why)| {
                self.tallies[*case].state = CaseState::Skipped;
                writer.set_case(self.tallies[*case].id, CaseState::Skipped, Some(why))
            })
        })?;
        for case in self.pending().collect::<Vec<_>>() {
            if !self.owners.contains_key(&cases[case].series) {
                let in_turn = (0..sites.len()).map(|step| (self.owners.len() + step) % sites.len());
                let able = in_turn
                    .clone()
                    .find(|&site| self.can_run(site, cases[case].series));
                self.adopt(able.unwrap_or(0), cases[case].series)?;
            }
        }
        Ok(())
    }

    fn can_run(&self, site: usize, series: usize) -> bool {
        let mut cases = self
            .pending()
            .map(|case| &self.plan.cases[case])
            .filter(|it| it.series == series);
        cases.all(|case| outlook::lacks(&self.orders.sites[site], case).is_none())
    }

    /// Runs on other machines cannot be compared with this site's, so the series begins again.
    fn adopt(&mut self, site: usize, series: usize) -> Result<(), store::Error> {
        self.owners.insert(series, site);
        let all = self.plan.cases.iter().zip(&mut self.tallies);
        let begun = all.filter(|(case, it)| {
            case.series == series && it.state != CaseState::Failed && !it.values.is_empty()
        });
        for (_, tally) in begun {
            self.store.write(|writer| writer.begin_again(tally.id))?;
            (tally.state, tally.values) = (CaseState::Pending, Vec::new());
        }
        Ok(())
    }

    pub fn work(&mut self, site: usize, dice: &mut Rng) -> Result<Work, store::Error> {
        let cases = &self.plan.cases;
        let owner = |case: usize| self.owners[&cases[case].series];
        let waiting = self
            .pending()
            .filter(|&case| owner(case) == site)
            .map(|case| Waiting {
                point: cases[case].point,
                runs: self.tallies[case].values.len(),
                setting: outlook::setting(&cases[case]),
                case,
            });
        let round = schedule::round(&waiting.collect::<Vec<_>>(), dice);
        if !round.is_empty() {
            return Ok(Work::Round(round));
        }
        let is_orphan = |case: &usize| self.retired.contains(&owner(*case));
        let orphan = self
            .pending()
            .filter(is_orphan)
            .find(|&case| self.can_run(site, cases[case].series));
        let others_work = self.pending().any(|case| !is_orphan(&case));
        match orphan {
            Some(case) => self
                .adopt(site, cases[case].series)
                .and_then(|()| self.work(site, dice)),
            None if others_work => Ok(Work::Later),
            None => Ok(Work::None),
        }
    }
}
