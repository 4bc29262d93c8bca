//! How a result grows with the number of cores.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::{Group, Outcome};
use crate::reading::Better;
use crate::stats::ratio::{self, CONFIDENCE, Estimate};
use crate::store::{CaseState, Hardware};

/// Scaling has stopped if more cores surely bring less than this share of a gain in proportion.
const WORTHWHILE: f64 = 0.25;

/// The cases that differ only in their number of cores.
#[derive(Clone, Debug, Serialize)]
pub struct Curve {
    /// The workload's name.
    pub workload: String,
    /// The other parameters.
    pub parameters: BTreeMap<String, String>,
    /// The variant's name.
    pub variant: String,
    /// From the fewest cores to the most.
    pub points: Vec<CurvePoint>,
    /// The fewest cores beyond which none are worth adding.
    pub stops_at: Option<f64>,
    /// Whether the most cores do clearly worse than those.
    pub falls: bool,
    /// Whether the client was the bottleneck with the most cores, so that the limit may be its own.
    pub client_bound: bool,
    /// Whether its cases ran on different groups of hosts.
    pub spans_sites: bool,
    /// The least telling that they ran on.
    pub hardware: Option<Hardware>,
}

/// One case of a curve.
#[derive(Clone, Debug, Serialize)]
pub struct CurvePoint {
    /// The case's number.
    pub case: i64,
    /// How many cores it had.
    pub cores: f64,
    /// Its result.
    pub mean: Estimate,
    /// How many times as good that is as with the fewest cores.
    pub speedup: Estimate,
    /// The speed-up as a share of the one in proportion to the cores.
    pub efficiency: f64,
}

type Member<'a> = (f64, &'a Group, &'a Outcome);

/// `scale` names the parameter that counts cores.
pub(super) fn curves(groups: &[Group], scale: &str) -> Vec<Curve> {
    let (mut places, mut members) = (HashMap::new(), Vec::<Vec<Member>>::new());
    for group in groups {
        let cores = group.parameters.get(scale).and_then(|it| it.parse().ok());
        let Some(cores) = cores.filter(|it: &f64| it.is_finite() && *it > 0.0) else {
            continue;
        };
        let others = Vec::from_iter(group.parameters.iter().filter(|it| it.0 != scale));
        let is_measured = |it: &&Outcome| it.state == CaseState::Done && !it.values.is_empty();
        for result in group.results.iter().filter(is_measured) {
            let key = (
                &group.workload,
                others.clone(),
                &result.variant,
                &group.unit,
            );
            let place = *places.entry(key).or_insert(members.len());
            members.resize_with(members.len().max(place + 1), Vec::new);
            members[place].push((cores, group, result));
        }
    }
    let curve = |mut members: Vec<Member>| {
        members.sort_by(|a, b| a.0.total_cmp(&b.0));
        Curve::of(&members, scale)
    };
    members.into_iter().filter_map(curve).collect()
}

impl Curve {
    fn of(members: &[Member], scale: &str) -> Option<Self> {
        let [first, .., last] = members else {
            return None;
        };
        let better = first.1.better?;
        let gain = |from: &Member, to: &Member| match better {
            Better::Higher => ratio::ratio(&from.2.values, &to.2.values, CONFIDENCE),
            Better::Lower => ratio::ratio(&to.2.values, &from.2.values, CONFIDENCE),
        };
        let points = members.iter().enumerate().map(|(at, member)| {
            let one = Estimate {
                value: 1.0,
                low: None,
                high: None,
            };
            let speedup = if at == 0 { one } else { gain(first, member)? };
            Some(CurvePoint {
                case: member.2.case,
                cores: member.0,
                mean: member.2.mean?,
                speedup,
                efficiency: speedup.value * first.0 / member.0,
            })
        });
        let is_idle = |from: &Member, to: &Member| {
            let most = gain(from, to).and_then(|it| it.high);
            most.is_some_and(|most| most < 1.0 + WORTHWHILE * (to.0 / from.0 - 1.0))
        };
        let stop = (1..members.len())
            .find(|&next| {
                members[next..]
                    .iter()
                    .all(|to| is_idle(&members[next - 1], to))
            })
            .map(|next| &members[next - 1]);
        let mut parameters = first.1.parameters.clone();
        parameters.remove(scale);
        Some(Self {
            workload: first.1.workload.clone(),
            parameters,
            variant: first.2.variant.clone(),
            points: points.collect::<Option<_>>()?,
            stops_at: stop.map(|it| it.0),
            falls: stop
                .and_then(|it| gain(it, last)?.high)
                .is_some_and(|it| it < 1.0),
            client_bound: last.2.client_bound,
            spans_sites: members.iter().any(|it| it.2.site != first.2.site),
            hardware: members.iter().filter_map(|it| it.2.hardware).max(),
        })
    }
}
