//! An audit as one web page, with no script and nothing to fetch.

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Value, json};
use skvm_audit::report::{Cell, Grid};
use skvm_audit::{Channel, Report};

use super::costs::Costs;
use super::text::{self, Block};
use crate::failure::Failure;
use crate::text::{printable, some_of};

/// The most lines of evidence, or fixes, of one block; and the most waived findings.
const MAX_ITEMS: usize = 40;
/// The most VMs that are listed.
const MAX_VMS: usize = 200;

/// Each channel's short name and its colour's class, the gravest first.
const MARKS: [(Channel, &str, &str); 7] = [
    (Channel::SmtCore, "SMT", "high"),
    (Channel::Pages, "KSM", "high"),
    (Channel::IommuGroup, "IOMMU", "high"),
    (Channel::PcieLink, "PCIe", "medium"),
    (Channel::Core, "core", "medium"),
    (Channel::L2Cache, "L2", "medium"),
    (Channel::LastLevelCache, "LLC", "low"),
];

pub(super) fn page(report: &Report, costs: Option<&Costs>) -> Result<String, Failure> {
    let entries = report.vulnerabilities.iter().map(|it| {
        let text = it.text.as_deref().unwrap_or("");
        json!({ "name": it.name, "state": it.state_name(), "text": text })
    });
    let vms = report.vms.iter().take(MAX_VMS).map(|it| {
        let (memory, devices) = (
            text::memory(it.memory_bytes),
            some_of(&it.hostdev_addresses),
        );
        json!([
            it.name, it.tenant, it.manager, it.vcpus, memory, it.cpus, devices
        ])
    });
    let waived = report.waived.iter().take(MAX_ITEMS).map(|it| {
        let until = it.waiver.until.as_deref().unwrap_or("");
        json!([it.finding.id, it.finding.subject, it.waiver.reason, until])
    });
    let legend = MARKS.map(|(channel, mark, class)| {
        let count = report.exposure.counts.get(&channel);
        json!({ "channel": channel, "mark": mark, "class": class, "count": count })
    });
    let mut context = json!({
        "name": report.host.name.as_deref().unwrap_or("a host"),
        "host": text::host(&report.host),
        "summary": text::summary(report),
        "matrix": matrix(&report.exposure.grid),
        "legend": legend,
        "blocks": Vec::from_iter(text::blocks(&report.findings).iter().map(block)),
        "waived": Vec::from_iter(waived),
        "more_waived": report.waived.len().saturating_sub(MAX_ITEMS),
        "plan": text::plan(&report.placement),
        "moves": report.placement.vms.iter().take(MAX_ITEMS).collect::<Vec<_>>(),
        "more_moves": report.placement.vms.len().saturating_sub(MAX_ITEMS),
        "watch": text::watch(&report.watch),
        "notes": report.notes,
        "vulnerabilities": Vec::from_iter(entries),
        "vms": Vec::from_iter(vms),
        "more_vms": report.vms.len().saturating_sub(MAX_VMS),
    });
    context["costs_title"] = json!(costs.map(Costs::title));
    disarm(&mut context);
    context["costs"] = json!(costs.map(Costs::html).transpose()?);
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name's ending turns escaping on.
    let page = templates.render_named_str("page.html", include_str!("page.html"), Serde(context));
    Ok(page.map_err(Failure::failed)? + "\n")
}

/// Escaping leaves alone the characters that reorder a line.
fn disarm(value: &mut Value) {
    match value {
        Value::String(text) => {
            let shown = text.chars().map(|c| match c {
                '\n' | ' '..='~' => c.to_string(),
                _ => printable(&c.to_string()),
            });
            *text = shown.collect();
        }
        Value::Array(items) => items.iter_mut().for_each(disarm),
        Value::Object(fields) => fields.values_mut().for_each(disarm),
        _ => {}
    }
}

fn block(block: &Block<'_>) -> Value {
    let first = |len: usize| len.min(MAX_ITEMS);
    json!({
        "id": block.id,
        "severity": block.severity,
        "status": block.status,
        "reason": block.reason,
        "paths": block.paths,
        "subjects": some_of(&block.subjects),
        "evidence": block.evidence[..first(block.evidence.len())],
        "fix": block.fixes[..first(block.fixes.len())].concat().join("\n"),
        "is_cut": block.evidence.len().max(block.fixes.len()) > MAX_ITEMS,
    })
}

fn matrix(grid: &Grid) -> Value {
    let is_grouped = grid.blocks.iter().any(|it| it.len() > 1);
    let is_dense = grid.blocks.len() > 10;
    let label = |block: &Vec<String>| match block.len() {
        1 => block[0].clone(),
        len => format!("{} and {} more", block[0], len - 1),
    };
    let rows = grid.blocks.iter().zip(&grid.cells).map(|(block, cells)| {
        let cells = cells.iter().map(|it| cell(it, is_grouped, is_dense));
        let cells = Vec::from_iter(cells);
        json!({ "label": label(block), "tenants": block.join(", "), "cells": cells })
    });
    json!({ "is_grouped": is_grouped, "is_dense": is_dense, "rows": Vec::from_iter(rows) })
}

fn cell(cell: &Cell, is_grouped: bool, is_dense: bool) -> Value {
    let present = MARKS
        .iter()
        .filter_map(|it| Some((it, cell.counts.get(&it.0)?)));
    let mut present = Vec::from_iter(present);
    present.sort_by_key(|(_, count)| count.shared == 0);
    let class = match present.first() {
        _ if cell.pairs == 0 => "self",
        None => "apart",
        Some((_, count)) if count.shared == 0 => "unknown",
        Some(((_, _, class), _)) => class,
    };
    let marks = present.iter().take(if is_dense { 1 } else { MARKS.len() });
    let marks = marks
        .map(|((_, mark, _), count)| format!("{mark}{}", if count.shared == 0 { "?" } else { "" }));
    let details = present
        .iter()
        .map(|((channel, ..), count)| match (is_grouped, count.shared) {
            (true, shared) => format!(
                "{channel}: {shared} of {} pairs, {} unknown",
                cell.pairs, count.unknown
            ),
            (false, 0) => format!("{channel}: unknown"),
            (false, _) => channel.to_string(),
        });
    let text = Vec::from_iter(marks).join(" ");
    json!({ "class": class, "text": text, "title": Vec::from_iter(details).join("\n") })
}
