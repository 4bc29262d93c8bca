//! The cases that have no figures, and why.

use std::collections::BTreeMap;

use serde::Serialize;

use super::subset::{condition, label, traits};
use crate::store::{CaseState, StoredCase};

/// For so many reasons a condition is sought, which takes a look at every case.
const MAX_CONDITIONS: usize = 30;

/// The cases that failed, or were skipped, for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Unmeasured {
    /// Failed or skipped.
    pub state: CaseState,
    /// Why.
    pub reason: String,
    /// Which they are, in words.
    pub which: String,
    /// Their numbers.
    pub cases: Vec<i64>,
}

/// Failures first, and of each state the commonest reason.
pub(super) fn all(cases: &[StoredCase]) -> Vec<Unmeasured> {
    let mut reasons = BTreeMap::<_, Vec<_>>::new();
    for (at, case) in cases.iter().enumerate() {
        if matches!(case.state, CaseState::Failed | CaseState::Skipped) {
            let reason = case.reason.as_deref().unwrap_or("no reason was given");
            reasons
                .entry((case.state == CaseState::Skipped, reason))
                .or_default()
                .push(at);
        }
    }
    let mut reasons = Vec::from_iter(reasons);
    reasons.sort_by_key(|((is_skipped, _), chosen)| (*is_skipped, usize::MAX - chosen.len()));
    let all = Vec::from_iter(cases.iter().filter(|_| !reasons.is_empty()).map(|it| {
        let mut all = vec![
            ("workload", &*it.case.workload),
            ("variant", &*it.case.variant),
        ];
        all.retain(|it| !it.1.is_empty());
        all.extend(traits(&it.case.parameters));
        all
    }));
    let unmeasured = reasons
        .iter()
        .enumerate()
        .map(|(rank, ((_, reason), chosen))| {
            let first = label(all[chosen[0]].iter().copied());
            let which = match (rank < MAX_CONDITIONS)
                .then(|| condition(&all, chosen))
                .flatten()
            {
                _ if chosen.len() == 1 => first,
                Some(condition) if condition.is_empty() => "all".to_owned(),
                Some(condition) => format!("where {condition}"),
                None => format!("such as {first}"),
            };
            Unmeasured {
                state: cases[chosen[0]].state,
                reason: (*reason).to_owned(),
                which,
                cases: chosen.iter().map(|&at| cases[at].id).collect(),
            }
        });
    unmeasured.collect()
}
