//! The cases that differ only in their variant, side by side.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::Measured;
use crate::reading::Better;
use crate::stats::ratio::{self, CONFIDENCE, Estimate};
use crate::store::{CaseState, Hardware, Outline, Series};

/// The role of a load generator. Its CPU is no part of the cost.
const CLIENT: &str = "client";
/// A host that uses this share of its cores has none to spare.
const SATURATED: f64 = 0.9;

/// One workload with one value of each parameter.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    /// The workload's name.
    pub workload: String,
    /// By name.
    pub parameters: BTreeMap<String, String>,
    /// What is compared.
    pub metric: Option<String>,
    /// Its unit; none if no run has it.
    pub unit: Option<String>,
    /// Which way it improves.
    pub better: Option<Better>,
    /// The unit of work that `cost` is for, such as `bit`, `operation` or `run`.
    pub work: Option<String>,
    /// One for each variant, the baseline first.
    pub results: Vec<Outcome>,
}

/// What one case measured.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// The case's number.
    pub case: i64,
    /// Its variant.
    pub variant: String,
    /// How far it has come.
    pub state: CaseState,
    /// How many of its runs count.
    pub runs: usize,
    /// What they ran on.
    pub hardware: Option<Hardware>,
    /// The inventory's group that they ran on.
    pub site: Option<String>,
    /// The metric's geometric mean; or, if a run is not above zero, its plain mean with no interval.
    pub mean: Option<Estimate>,
    /// The variant of its group that it is compared with: the baseline, unless the plan names another.
    pub against: Option<String>,
    /// Its mean against that variant's.
    pub comparison: Option<Comparison>,
    /// Each host's CPU.
    pub cpu: Vec<HostCpu>,
    /// The seconds of CPU that all hosts but the clients spent on a unit of work.
    pub cost: Option<Estimate>,
    /// That against the other variant's.
    pub cost_comparison: Option<Comparison>,
    /// Whether a client had no CPU to spare, and was the busiest host.
    pub client_bound: bool,
    /// Whether it has samples, such as latencies.
    pub has_histogram: bool,
    #[serde(skip)]
    pub(super) values: Vec<f64>,
    #[serde(skip)]
    costs: Vec<f64>,
    #[serde(skip)]
    has_other_unit: bool,
}

/// How busy one host was.
#[derive(Clone, Debug, Serialize)]
pub struct HostCpu {
    /// Its name.
    pub host: String,
    /// Its role.
    pub role: String,
    /// How many cores were busy on average.
    pub cores: f64,
    /// How many it could use.
    pub limit: Option<f64>,
}

/// A variant against the baseline.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Comparison {
    /// The variant's mean over the baseline's.
    pub ratio: Estimate,
    /// Of Welch's test; none until both cases are done, with two runs each.
    pub p_value: Option<f64>,
    /// What the interval says; none without a p-value.
    pub difference: Option<Difference>,
    /// Whether that is a difference even after Holm's correction for the number of comparisons.
    pub survives: bool,
}

/// On which side of 1 a ratio's interval lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Difference {
    /// On the side that is worse.
    Worse,
    /// On the side that is better.
    Better,
    /// Above, and nothing says which side is better.
    Higher,
    /// Below, and nothing says which side is better.
    Lower,
    /// On both.
    Unclear,
}

/// By workload, and otherwise in the order of their first cases. Those of which nothing could be
/// run are left out.
pub(super) fn all(measured: &[Measured], outline: &Outline, metric: Option<&str>) -> Vec<Group> {
    let (mut places, mut workloads) = (HashMap::new(), HashMap::new());
    let mut members: Vec<Vec<&Measured>> = Vec::new();
    for member in measured {
        let (case, next) = (&member.0.case, workloads.len());
        workloads.entry(&case.workload).or_insert(next);
        let place = *places
            .entry((&case.workload, &case.parameters))
            .or_insert(members.len());
        members.resize_with(members.len().max(place + 1), Vec::new);
        members[place].push(member);
    }
    members.retain(|it| {
        it.iter()
            .any(|it| matches!(it.0.state, CaseState::Done | CaseState::Pending))
    });
    members.sort_by_cached_key(|it| workloads[&it[0].0.case.workload]);
    let group = |mut members: Vec<&Measured>| {
        members.sort_by_key(|it| it.0.case.variant != outline.baseline);
        Group::of(&members, outline, metric)
    };
    members.into_iter().map(group).collect()
}

/// Marks the differences that survive, and says how many comparisons were tested. Those of costs
/// are corrected apart from the others.
pub(super) fn correct(groups: &mut [Group]) -> usize {
    let mut family = |pick: fn(&mut Outcome) -> Option<&mut Comparison>| {
        let all = Vec::from_iter(
            groups
                .iter_mut()
                .flat_map(|it| &mut it.results)
                .filter_map(pick),
        );
        let p_values = Vec::from_iter(all.iter().filter_map(|it| it.p_value));
        let (tested, limit) = (p_values.len(), ratio::holm_limit(p_values));
        for comparison in all {
            comparison.survives = comparison.p_value.is_some_and(|it| it < limit);
        }
        tested
    };
    family(|it| it.cost_comparison.as_mut());
    family(|it| it.comparison.as_mut())
}

impl Group {
    fn of(members: &[&Measured], outline: &Outline, chosen: Option<&str>) -> Self {
        let case = &members[0].0.case;
        let metric = chosen.or(case.metric.as_deref());
        let unit = members
            .iter()
            .find_map(|it| it.1.units.first())
            .map(String::as_str);
        let stated = case.better.filter(|_| metric == case.metric.as_deref());
        let better = stated.or(unit.and_then(Better::of_unit));
        let work = unit.and_then(work_of);
        let mut results = Vec::from_iter(members.iter().map(|it| Outcome::of(it, unit, work)));
        for at in 0..results.len() {
            let wanted = outline.against(&results[at].variant);
            let base = results.iter().position(|it| it.variant == wanted);
            if let Some([base, it]) =
                base.and_then(|base| results.get_disjoint_mut([base, at]).ok())
            {
                it.against = Some(base.variant.clone());
                let is_final = base.state == CaseState::Done && it.state == CaseState::Done;
                it.comparison = Comparison::of(&base.values, &it.values, better, is_final);
                it.cost_comparison =
                    Comparison::of(&base.costs, &it.costs, Some(Better::Lower), is_final);
            }
        }
        Self {
            workload: case.workload.clone(),
            parameters: case.parameters.clone(),
            metric: metric.map(str::to_owned),
            unit: unit.map(str::to_owned),
            better,
            work: work.map(str::to_owned),
            results,
        }
    }

    /// The result that `result` is compared with.
    pub fn base_of(&self, result: &Outcome) -> Option<&Outcome> {
        let against = result.against.as_ref()?;
        self.results.iter().find(|it| it.variant == *against)
    }

    /// Whether `result` is compared with a case that has all its runs.
    pub fn has_final_base(&self, result: &Outcome) -> bool {
        self.base_of(result)
            .is_some_and(|it| it.state == CaseState::Done)
    }

    /// What a difference is called: a rate or a time is faster or slower.
    pub fn word(&self, difference: Difference) -> &'static str {
        let is_speed = self.unit.as_deref().and_then(Better::of_unit) == self.better;
        match (difference, is_speed) {
            (Difference::Better, true) => "faster",
            (Difference::Worse, true) => "slower",
            (Difference::Better, false) => "better",
            (Difference::Worse, false) => "worse",
            (Difference::Higher, _) => "higher",
            (Difference::Lower, _) => "lower",
            (Difference::Unclear, _) => "no clear difference",
        }
    }

    /// Why some of its figures are missing, if they are.
    pub(super) fn caveat(&self) -> Option<String> {
        let (workload, metric) = (&self.workload, self.metric.as_deref()?);
        let any = |test: fn(&Outcome) -> bool| self.results.iter().any(test);
        let caveat = if any(|it| it.has_other_unit) {
            "comes in more than one unit, so some cases have no mean"
        } else if any(|it| it.values.iter().any(|&value| value <= 0.0)) {
            "is not above zero in some runs, so their cases have a plain mean, and no interval or ratio"
        } else if any(|it| it.values.len() < it.runs) {
            "is missing from some runs, which are left out"
        } else {
            return None;
        };
        Some(format!("{workload}: {metric} {caveat}"))
    }
}

/// What a rate counts. A workload that is timed in seconds does one piece of work in a run.
fn work_of(unit: &str) -> Option<&str> {
    match unit {
        "1/s" | "IOPS" => Some("operation"),
        "Mpps" => Some("million packets"),
        "s" => Some("run"),
        _ => unit.strip_suffix("/s"),
    }
}

impl Outcome {
    fn of((case, series): &Measured, unit: Option<&str>, work: Option<&str>) -> Self {
        let has_other_unit = series.units.iter().any(|it| Some(it.as_str()) != unit);
        let samples = series.samples.iter().filter(|_| !has_other_unit);
        let values = Vec::from_iter(samples.map(|it| it.value));
        let costs = match work.filter(|_| !has_other_unit) {
            Some(_) => costs(series, unit == Some("s")),
            None => Vec::new(),
        };
        let cpu = Vec::from_iter(series.hosts.iter().filter_map(|host| {
            Some(HostCpu {
                cores: average(host.busy.iter().flatten().copied())?,
                host: host.name.clone(),
                role: host.role.clone(),
                limit: host.limit,
            })
        }));
        let shares = cpu
            .iter()
            .filter_map(|it| Some((it.share()?, it.role == CLIENT)));
        let busiest = shares.max_by(|a, b| a.0.total_cmp(&b.0));
        let plain = || {
            let value = average(values.iter().copied())?;
            Some(Estimate {
                value,
                low: None,
                high: None,
            })
        };
        Self {
            case: case.id,
            variant: case.case.variant.clone(),
            state: case.state,
            runs: series.runs,
            hardware: series.hardware,
            site: series.site.clone(),
            mean: ratio::mean(&values).or_else(plain),
            against: None,
            comparison: None,
            cost: ratio::mean(&costs),
            cost_comparison: None,
            client_bound: busiest.is_some_and(|(share, is_client)| is_client && share >= SATURATED),
            has_histogram: series.has_histogram,
            cpu,
            values,
            costs,
            has_other_unit,
        }
    }
}

/// Each run's seconds of CPU for a unit of work.
fn costs(series: &Series, is_timed: bool) -> Vec<f64> {
    let servers = Vec::from_iter(series.hosts.iter().filter(|it| it.role != CLIENT));
    let has_guest_client = series
        .hosts
        .iter()
        .any(|it| it.role == CLIENT && it.kind == "guest");
    let samples = series
        .samples
        .iter()
        .enumerate()
        .filter(|_| !servers.is_empty());
    let costs = samples.filter_map(|(at, sample)| {
        // A guest's own count leaves out whatever serves its devices.
        let outside = sample.host_cpu.filter(|_| !has_guest_client);
        let counted = servers
            .iter()
            .filter(|it| outside.is_none() || it.kind != "guest");
        let cores = counted.map(|it| it.busy[at]).sum::<Option<f64>>()? + outside.unwrap_or(0.0);
        Some(if is_timed {
            cores * sample.seconds?
        } else {
            cores / sample.value
        })
    });
    costs.collect()
}

fn average(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

impl HostCpu {
    /// The share of its cores that was busy.
    pub fn share(&self) -> Option<f64> {
        Some(self.cores / self.limit.filter(|&it| it > 0.0)?)
    }
}

impl Comparison {
    fn of(base: &[f64], other: &[f64], better: Option<Better>, is_final: bool) -> Option<Self> {
        let ratio = ratio::ratio(base, other, CONFIDENCE)?;
        let p_value = ratio::p_value(base, other).filter(|_| is_final);
        let difference = p_value.map(|p_value| match (ratio.value > 1.0, better) {
            _ if p_value >= 1.0 - CONFIDENCE => Difference::Unclear,
            (true, Some(Better::Higher)) | (false, Some(Better::Lower)) => Difference::Better,
            (_, Some(_)) => Difference::Worse,
            (true, None) => Difference::Higher,
            (false, None) => Difference::Lower,
        });
        Some(Self {
            ratio,
            p_value,
            difference,
            survives: false,
        })
    }
}
