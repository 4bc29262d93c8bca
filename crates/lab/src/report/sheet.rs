//! One workload's figures as a table of words, for the terminal and for pages.

use std::collections::BTreeSet;

use serde::Serialize;
use skvm_display::number::{quantity, rounded};

use crate::analysis::{Difference, Group, Outcome, label};
use crate::reading::Better;
use crate::stats::ratio::Estimate;
use crate::store::{CaseState, Hardware};

const NOTHING: &str = "-";

#[derive(Serialize)]
pub(super) struct Sheet {
    pub workload: String,
    /// The metric, and the parameters that all rows share.
    pub subtitle: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// The kind of the column that leads to each case.
    pub link: &'static str,
}

#[derive(Serialize)]
pub(super) struct Column {
    pub title: String,
    /// `parameter`, `variant`, `runs`, `number` or `result`.
    pub kind: &'static str,
}

#[derive(Serialize)]
pub(super) struct Row {
    pub case: i64,
    /// Whether it begins a group.
    pub is_first: bool,
    /// `good`, `bad` or `plain`.
    pub tone: &'static str,
    pub cells: Vec<String>,
}

/// The groups of each workload.
pub(super) fn workloads(groups: &[Group]) -> impl Iterator<Item = &[Group]> {
    groups.chunk_by(|a, b| a.workload == b.workload)
}

/// The names of the parameters in which `groups` differ, those that change least often first.
pub(super) fn varying(groups: &[Group]) -> Vec<&String> {
    let names = BTreeSet::from_iter(groups.iter().flat_map(|it| it.parameters.keys()));
    let changes = |name: &String| {
        let pairs = groups.windows(2);
        pairs
            .filter(|it| it[0].parameters.get(name) != it[1].parameters.get(name))
            .count()
    };
    let mut names = Vec::from_iter(names.into_iter().filter(|it| changes(it) > 0));
    names.sort_by_cached_key(|it| changes(it));
    names
}

/// As `throughput, higher is better`.
pub(super) fn measure(group: &Group) -> String {
    let metric = group.metric.as_deref().unwrap_or("no metric is chosen");
    match group.better {
        Some(Better::Higher) => format!("{metric}, higher is better"),
        Some(Better::Lower) => format!("{metric}, lower is better"),
        None => metric.to_owned(),
    }
}

impl Sheet {
    /// `groups` are of one workload. A column with nothing in it is left out.
    pub fn of(groups: &[Group]) -> Self {
        let results = Vec::from_iter(
            groups
                .iter()
                .flat_map(|group| group.results.iter().map(move |it| (group, it))),
        );
        let is_first = |group: &Group, result: &Outcome| result.case == group.results[0].case;
        let mut columns = Vec::new();
        let mut rows = Vec::from_iter(results.iter().map(|(group, result)| Row {
            case: result.case,
            is_first: is_first(group, result),
            tone: tone(result),
            cells: Vec::new(),
        }));
        let mut add = |title: &str, kind, cell: &dyn Fn(&Group, &Outcome) -> Option<String>| {
            let cells = Vec::from_iter(results.iter().map(|it| cell(it.0, it.1)));
            if cells.iter().any(Option::is_some) {
                let title = title.to_owned();
                columns.push(Column { title, kind });
                for (row, cell) in rows.iter_mut().zip(cells) {
                    row.cells.push(cell.unwrap_or_else(|| NOTHING.to_owned()));
                }
            }
        };
        let names = varying(groups);
        for name in &names {
            add(
                name,
                "parameter",
                &|group, result| match is_first(group, result) {
                    true => group.parameters.get(*name).cloned(),
                    false => Some(String::new()),
                },
            );
        }
        add("variant", "variant", &|_, it| {
            Some(it.variant.clone()).filter(|it| !it.is_empty())
        });
        add("runs", "runs", &|_, it| Some(it.runs.to_string()));
        add("mean", "number", &|group, it| {
            Some(quantity(it.mean?.value, group.unit.as_ref()?))
        });
        add("±", "number", &|_, it| {
            Some(match it.mean?.precision()? {
                10.0.. => ">999%".to_owned(),
                precision => percent(precision),
            })
        });
        add("ratio", "number", &|_, it| {
            Some(rounded(it.comparison?.ratio.value))
        });
        let bases = BTreeSet::from_iter(results.iter().filter_map(|it| it.1.against.as_ref()));
        if bases.len() > 1 {
            add("against", "parameter", &|_, it| it.against.clone());
        }
        add("interval", "number", &|_, it| {
            interval(it.comparison?.ratio)
        });
        add("result", "result", &|group, it| {
            Some(result(group, it)).filter(|it| !it.is_empty())
        });
        for host in BTreeSet::from_iter(results.iter().flat_map(|it| &it.1.cpu).map(|it| &it.host))
        {
            add(&format!("CPU {host}"), "number", &|_, it| {
                let cpu = it.cpu.iter().find(|it| it.host == *host)?;
                let limit = cpu.limit.map(|it| format!("/{it}")).unwrap_or_default();
                Some(format!("{:.2}{limit}", cpu.cores))
            });
        }
        for work in BTreeSet::from_iter(groups.iter().filter_map(|it| it.work.as_ref())) {
            add(&format!("CPU/{work}"), "number", &|group, it| {
                let cost = it.cost.filter(|_| group.work.as_ref() == Some(work))?;
                Some(quantity(cost.value, "s"))
            });
        }
        let shared = label(
            groups[0]
                .parameters
                .iter()
                .filter(|it| !names.contains(&it.0)),
        );
        let described = groups
            .iter()
            .find(|it| it.unit.is_some())
            .unwrap_or(&groups[0]);
        let mut subtitle = measure(described);
        if !shared.is_empty() {
            subtitle += &format!("; {shared}");
        }
        let workload = groups[0].workload.clone();
        let has_variants = columns.iter().any(|it| it.kind == "variant");
        Self {
            link: if has_variants { "variant" } else { "runs" },
            workload,
            subtitle,
            columns,
            rows,
        }
    }
}

fn percent(share: f64) -> String {
    match 100.0 * share {
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent @ ..999.5 => format!("{percent:.0}%"),
        _ => "999+%".to_owned(),
    }
}

fn interval(estimate: Estimate) -> Option<String> {
    Some(format!(
        "{} to {}",
        rounded(estimate.low?),
        rounded(estimate.high?)
    ))
}

fn result(group: &Group, result: &Outcome) -> String {
    let judged = match (result.state, result.comparison) {
        (CaseState::Done, None) => None,
        (CaseState::Done, Some(comparison)) => Some(match comparison.difference {
            None if group.has_final_base(result) => "too few runs".to_owned(),
            None => "pending".to_owned(),
            Some(it) if comparison.survives || it == Difference::Unclear => {
                group.word(it).to_owned()
            }
            Some(it) => format!("{}?", group.word(it)),
        }),
        (state, _) => Some(state.word().to_owned()),
    };
    let marks = [
        judged.as_deref(),
        result.client_bound.then_some("client-bound"),
        (result.hardware == Some(Hardware::Emulated)).then_some("emulated"),
    ];
    Vec::from_iter(marks.into_iter().flatten()).join(", ")
}

fn tone(result: &Outcome) -> &'static str {
    match result
        .comparison
        .filter(|it| it.survives)
        .and_then(|it| it.difference)
    {
        Some(Difference::Better) => "good",
        Some(Difference::Worse) => "bad",
        _ if result.state == CaseState::Failed => "bad",
        _ => "plain",
    }
}
