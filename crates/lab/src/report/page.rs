//! An analysis as HTML, for the report's file and for the web UI.

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Value, json};
use skvm_display::text::{count, disarmed};

use super::sheet::{Sheet, workloads};
use super::{Error, figures, latency, words};
use crate::analysis::{Analysis, Group, label};
use crate::store::{Hardware, Store};
use crate::verdict::Verdict;

/// The look of the report and of the web UI.
pub const STYLE: &str = include_str!("style.css");
/// The most findings, reasons, hosts and notes on a page.
const MAX_ITEMS: usize = 100;
/// The most workloads that are plotted on a page.
const MAX_PLOTS: usize = 24;
/// The most groups whose samples are plotted: in a file, and on a page that somebody waits for.
const MAX_SAMPLED: [usize; 2] = [24, 6];
/// The most cases of one reason that are linked to.
const MAX_LINKS: usize = 5;

/// Fills in a template. Every text is escaped, unless the template calls it safe.
pub fn render(template: &str, mut context: Value) -> Result<String, Error> {
    disarm(&mut context);
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // The name's ending turns escaping on.
    Ok(templates.render_named_str("page.html", template, Serde(context))?)
}

/// Escaping leaves alone the characters that reorder a line.
fn disarm(value: &mut Value) {
    match value {
        Value::String(text) => *text = disarmed(text),
        Value::Array(items) => items.iter_mut().for_each(disarm),
        Value::Object(fields) => fields.values_mut().for_each(disarm),
        _ => {}
    }
}

/// One page that holds all it needs.
pub fn html(store: &Store, analysis: &Analysis) -> Result<String, Error> {
    let context = json!({
        "style": STYLE,
        "head": head(analysis),
        "body": body(store, analysis, &analysis.groups, false)?,
        "source": store.source(analysis.campaign.id)?,
    });
    Ok(render(include_str!("report.html"), context)? + "\n")
}

/// What stands above the findings.
pub fn head(analysis: &Analysis) -> Value {
    let campaign = &analysis.campaign;
    json!({
        "name": campaign.name,
        "title": campaign.outline.title,
        "summary": words::summary(analysis),
        "values": label(&campaign.outline.values),
    })
}

/// The findings of the whole analysis, with the tables and plots of `groups`. In the web UI each
/// case `is_linked` to its page.
pub fn body(
    store: &Store,
    analysis: &Analysis,
    groups: &[Group],
    is_linked: bool,
) -> Result<String, Error> {
    let (mut sections, mut room) = (Vec::new(), MAX_SAMPLED[usize::from(is_linked)]);
    for (rank, groups) in workloads(groups).enumerate() {
        let figure = (rank < MAX_PLOTS).then(|| figures::of_workload(analysis, groups));
        let (mut figures, mut unplotted) = (Vec::from_iter(figure.flatten()), 0);
        for group in groups
            .iter()
            .filter(|it| it.results.iter().any(|it| it.has_histogram))
        {
            match room {
                0 => unplotted += 1,
                _ => figures.extend(latency::of_group(store, group)?),
            }
            room = room.saturating_sub(1);
        }
        let plots = figures
            .iter()
            .map(|it| Ok(json!({ "title": it.title, "svg": it.svg()? })));
        sections.push(json!({
            "sheet": Sheet::of(groups),
            "plots": plots.collect::<Result<Vec<_>, Error>>()?,
            "unplotted": (unplotted > 0).then(|| count(unplotted, "more setting")),
        }));
    }
    let findings = analysis
        .findings
        .iter()
        .map(|it| json!({ "kind": it.kind, "text": it.text }));
    let unmeasured = analysis.unmeasured.iter().map(|it| {
        json!({
            "state": it.state,
            "count": count(it.cases.len(), "case"),
            "which": it.which,
            "reason": it.reason,
            "cases": it.cases[..it.cases.len().min(MAX_LINKS)],
        })
    });
    let hosts = analysis
        .hosts
        .iter()
        .map(|it| json!({ "names": words::hosts(analysis, it), "summary": it.summary }));
    let context = json!({
        "is_linked": is_linked,
        "hardware": words::hardware(analysis),
        "is_emulated": analysis.hardware == Some(Hardware::Emulated),
        "findings": some(findings),
        "verdict": analysis.verdict.as_ref().map(Verdict::html).transpose()?,
        "unmeasured": some(unmeasured),
        "sections": sections,
        "method": words::method(analysis),
        "hosts": some(hosts),
        "notes": some(analysis.notes.iter().map(|it| json!(it))),
    });
    render(include_str!("analysis.html"), context)
}

fn some(items: impl ExactSizeIterator<Item = Value>) -> Value {
    let rest = words::rest(items.len(), MAX_ITEMS);
    json!({ "shown": Vec::from_iter(items.take(MAX_ITEMS)), "rest": rest })
}
