//! The phrases that the terminal and the pages share.

use std::collections::BTreeSet;

use skvm_display::calendar;
use skvm_display::text::count;

use crate::analysis::{Analysis, Group, HostBrief};
use crate::store::{Campaign, CampaignState, Hardware};

/// As `2030-12-31 23:59 UTC`.
pub fn moment(seconds: i64) -> String {
    let moment = calendar::moment(seconds.try_into().unwrap_or(0));
    format!("{} UTC", &moment[..moment.len() - 3])
}

/// As `45 s`, `12 min` or `3.5 h`.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{:.0} s", seconds.max(0.0)),
        ..5400.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// As `running, 40%`.
pub fn state(campaign: &Campaign) -> String {
    match campaign.state {
        CampaignState::Done => "done".to_owned(),
        state => format!(
            "{}, {:.0}%",
            state.word(),
            (100.0 * campaign.progress).floor()
        ),
    }
}

/// Where a campaign comes from, when it ran and what it holds.
pub fn summary(analysis: &Analysis) -> String {
    let (campaign, counts) = (&analysis.campaign, &analysis.counts);
    let started = moment(campaign.started);
    let origin = match &campaign.plan {
        Some(plan) => {
            let form = if campaign.outline.quick {
                " in its quick form"
            } else {
                ""
            };
            format!("Plan {plan}{form}, begun {started}: {}", state(campaign))
        }
        None => format!("Imported {started}"),
    };
    let others = [
        (counts.pending, "pending"),
        (counts.failed, "failed"),
        (counts.skipped, "skipped"),
    ];
    let others = others
        .iter()
        .filter(|it| it.0 > 0)
        .map(|it| format!(", {} {}", it.0, it.1));
    let (cases, runs) = (count(counts.done, "case"), count(counts.runs, "run"));
    format!(
        "{origin}. {cases} done{}; {runs}.",
        String::from_iter(others)
    )
}

/// What the figures can be taken for.
pub fn hardware(analysis: &Analysis) -> Option<&'static str> {
    let mut results = analysis.groups.iter().flat_map(|it| &it.results);
    Some(match analysis.hardware? {
        Hardware::Real => "Measured on real hardware.",
        Hardware::Unknown => "The file does not say what hardware it was measured on.",
        Hardware::Emulated if results.any(|it| it.hardware == Some(Hardware::Real)) => {
            "The figures that are marked as emulated say nothing about hardware."
        }
        Hardware::Emulated => {
            "Measured in emulated guests: these figures say nothing about hardware."
        }
    })
}

/// What the variants of `groups` are compared with, as `none`, or `none (for pti) or default (for ssbd)`.
pub(super) fn bases(groups: &[Group]) -> String {
    let mut bases = Vec::<(&str, BTreeSet<&str>)>::new();
    for result in groups.iter().flat_map(|it| &it.results) {
        let Some(base) = result.against.as_deref() else {
            continue;
        };
        match bases.iter_mut().find(|it| it.0 == base) {
            Some(known) => _ = known.1.insert(&result.variant),
            None => bases.push((base, BTreeSet::from([&*result.variant]))),
        }
    }
    if let [(only, _)] = bases[..] {
        return only.to_owned();
    }
    let each = bases
        .into_iter()
        .map(|(base, its)| format!("{base} (for {})", Vec::from_iter(its).join(", ")));
    Vec::from_iter(each).join(" or ")
}

/// How to read the tables.
pub fn method(analysis: &Analysis) -> String {
    let mut text = format!(
        "Means are geometric, and intervals are at {:.0}% confidence.",
        100.0 * analysis.confidence
    );
    let results = || analysis.groups.iter().flat_map(|it| &it.results);
    if results().any(|it| it.comparison.is_some()) {
        text += &format!(
            " A ratio is a variant's mean over that of {}.",
            bases(&analysis.groups)
        );
    }
    if analysis.counts.comparisons > 1 {
        text += &format!(
            " A difference with \"?\" does not survive Holm's correction for {} comparisons; the others do.",
            analysis.counts.comparisons
        );
    }
    if results().any(|it| !it.cpu.is_empty()) {
        text += " A host's CPU is its busy cores, of those that it could use.";
    }
    if results().any(|it| it.cost.is_some()) {
        text += " CPU for a unit of work is that of all hosts but the clients.";
    }
    text
}

/// As `client, server (namespace)`. The variants are named if the hosts differed between them.
pub fn hosts(analysis: &Analysis, brief: &HostBrief) -> String {
    let mut text = format!("{} ({})", brief.names.join(", "), brief.kind);
    if let Some(site) = &brief.site {
        text += &format!(" of {site}");
    }
    if analysis
        .hosts
        .iter()
        .any(|it| it.variants != brief.variants)
    {
        text += &format!(" under {}", brief.variants.join(", "));
    }
    text
}

/// As `and 3 more`, if more than `shown` of `all` are there.
pub fn rest(all: usize, shown: usize) -> Option<String> {
    (all > shown).then(|| {
        format!(
            "and {} more, which `skvm lab report --json` lists",
            all - shown
        )
    })
}
