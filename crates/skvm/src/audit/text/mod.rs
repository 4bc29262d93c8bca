//! An audit for a terminal of 80 columns.

mod changes;
mod findings;
mod lines;
mod tables;

use skvm_audit::report::{Host, Plan, Watch};
use skvm_audit::{Report, Severity, Status};

pub(super) use self::changes::diff;
pub(super) use self::findings::{Block, blocks};
use self::lines::Room;
pub(super) use self::lines::wrapped;
pub(super) use self::tables::memory;
use crate::calendar;
use crate::text::{count, some_of};

/// Unless `all` is set, long lists are cut short.
pub(super) fn report(report: &Report, all: bool) -> String {
    let room = Room { is_endless: all };
    let list = |title: &str, items: Vec<String>| {
        let items = room.cut(items.iter().map(|it| wrapped(it, "  ", "    ")), 8);
        (!items.is_empty()).then(|| format!("{title}\n{}", items.join("\n")))
    };
    let waived = report.waived.iter().map(|it| {
        let until = it.waiver.until.iter().map(|day| format!(" (until {day})"));
        let (finding, reason) = (&it.finding, &it.waiver.reason);
        format!(
            "{}, {}: {reason}{}",
            finding.id,
            finding.subject,
            String::from_iter(until)
        )
    });
    let has_plan = !report.placement.vms.is_empty();
    let advice = format!(
        "{} For the pins: skvm audit placement",
        plan(&report.placement)
    );
    let parts = [
        Some(wrapped(&host(&report.host), "", "")),
        tables::vulnerabilities(&report.vulnerabilities, room),
        tables::vms(&report.vms, room),
        tables::exposure(&report.exposure, room),
        findings::text(&report.findings, room),
        list("Waived:", waived.collect()),
        list("To watch:", watch(&report.watch)),
        list("Notes:", report.notes.clone()),
        has_plan.then(|| wrapped(&advice, "", "")),
        Some(wrapped(&summary(report), "", "")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}

/// All that is known of the machine, in a sentence or two.
pub(super) fn host(host: &Host) -> String {
    let switch = |name, is_on: Option<bool>| {
        is_on.map(|it| format!("{name} {}", if it { "on" } else { "off" }))
    };
    let parts = [
        host.kernel.as_ref().map(|it| format!("Linux {it}")),
        host.cpu.clone(),
        host.microcode.as_ref().map(|it| format!("microcode {it}")),
        host.cpus.map(|it| count(it, "CPU")),
        host.cores.map(|it| count(it, "core")),
        host.last_level_caches
            .map(|it| count(it, "last-level cache")),
        host.nodes.map(|it| count(it, "NUMA node")),
        switch("SMT", host.smt),
        switch("KSM", host.ksm),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    let name = match (&host.name, host.origin.as_str()) {
        (Some(name), _) => name,
        (None, "files") => "The host of these files",
        (None, _) => "A host without a name",
    };
    let taken = host
        .taken
        .map(|it| format!(", as of {} UTC", calendar::moment(it)));
    let parts = if parts.is_empty() {
        "nothing is known of it".to_owned()
    } else {
        parts.join(", ")
    };
    format!("{name}{}: {parts}.", taken.unwrap_or_default())
}

pub(super) fn watch(watch: &Watch) -> Vec<String> {
    let alike = watch.caches.chunk_by(|a, b| a.tenants == b.tenants);
    let caches = alike.map(|caches| {
        let place = match caches {
            [one] => format!("the cache of CPUs {}", one.cpus),
            _ => format!("{} caches", caches.len()),
        };
        format!(
            "Prime and probe in {place}: {}",
            some_of(&caches[0].tenants)
        )
    });
    let links = watch.links.iter().map(|it| {
        let functions = it
            .functions
            .iter()
            .map(|it| format!("{} ({})", it.address, it.vm));
        format!(
            "Floods on the link of {}: {}",
            it.link,
            some_of(&Vec::from_iter(functions))
        )
    });
    links.chain(caches).collect()
}

/// What the proposal achieves, or why there is none.
pub(super) fn plan(plan: &Plan) -> String {
    if let Some(why) = &plan.why_not {
        return why.clone();
    }
    let changed = plan.pairs.iter().filter(|(_, it)| it.before != it.after);
    let changes = changed.map(|(channel, it)| format!("{channel} {} -> {}", it.before, it.after));
    let squeezed = plan.vms.iter().filter(|it| it.overcommitted);
    let squeezed = match Vec::from_iter(squeezed.map(|it| it.name.clone())) {
        names if names.is_empty() => String::new(),
        names => format!(" It leaves fewer CPUs than vCPUs to {}.", some_of(&names)),
    };
    format!(
        "Pinning {} would change the pairs of tenants that share: {}.{squeezed}",
        count(plan.vms.len(), "VM"),
        Vec::from_iter(changes).join(", ")
    )
}

pub(super) fn summary(report: &Report) -> String {
    let by_severity = Severity::ALL.iter().rev().filter_map(|&severity| {
        let count = report.count(|it| it.severity == severity);
        (count > 0).then(|| format!("{count} {severity}"))
    });
    let mut text = format!(
        "{} of {}. ",
        count(report.vms.len(), "VM"),
        count(report.tenants.len(), "tenant")
    );
    text += &match report.finding_count {
        0 => "No findings".to_owned(),
        len => format!(
            "{}: {}",
            count(len, "finding"),
            Vec::from_iter(by_severity).join(", ")
        ),
    };
    match report.count(|it| it.status == Status::Unknown) {
        0 => {}
        unknown => text += &format!("; {unknown} of them unknown"),
    }
    match report
        .waived
        .iter()
        .map(|it| it.finding.count())
        .sum::<usize>()
    {
        0 => text + ".",
        waived => format!("{text}. Waived: {waived}."),
    }
}
