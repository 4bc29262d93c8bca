//! Which metrics there are. A name or a label that has been released never changes.

use std::time::Duration;

use skvm_control::placement::report::{Report, Standing};
use skvm_control::status::{Manager, State, Status};

use crate::exposition::{Exposition, Labels, Metric};
use crate::status::row::{Row, state_name};

/// Each is there from the start, or `increase()` would miss its first decision.
const DECISIONS: [&str; 5] = ["add-core", "remove-core", "move", "fall-back", "undo"];
const STATES: [State; 5] = [
    State::Waiting,
    State::Connected,
    State::Running,
    State::Paused,
    State::Failed,
];

/// The text of a scrape.
pub(super) fn of(status: &Status) -> String {
    let mut out = Exposition::default();
    let version = [("version", status.version.as_str())];
    out.add(("build_info", "The daemon's version."), &version, 1);
    let cores = status.io_cores.len();
    out.add(
        ("io_cores", "The I/O cores that there are now."),
        &[],
        cores,
    );
    for core in &status.io_cores {
        let cpu = core.cpu.to_string();
        let busy = (
            "io_core_busy_seconds_total",
            "An I/O core's time on useful work, without its empty polls.",
        );
        out.add(busy, &[("cpu", &cpu)], seconds(core.busy_ns));
        let sleeps = (
            "io_core_sleeps_total",
            "Times that an I/O core went to sleep.",
        );
        out.add(sleeps, &[("cpu", &cpu)], core.sleeps);
    }
    manager(&mut out, &status.manager);
    placement(&mut out, &status.placement);
    super::guard::add(&mut out, status.guard.as_ref());
    if let Some(report) = &status.fabric {
        super::fabric::add(&mut out, report);
    }
    for row in Row::all(status) {
        device(&mut out, &row);
    }
    out.into_text()
}

fn seconds(nanoseconds: u64) -> f64 {
    Duration::from_nanos(nanoseconds).as_secs_f64()
}

fn placement(out: &mut Exposition, report: &Report) {
    let up = ("placement_up", "0 if a bug has stopped placement.");
    out.add(up, &[], u8::from(report.failure.is_none()));
    let vms = ("vms", "The VMs that the daemon has found.");
    out.add(vms, &[], report.vms.len());
    let count = |state| {
        report
            .constraints
            .iter()
            .filter(|it| it.state == state)
            .count()
    };
    let unmet = (
        "unmet_constraints",
        "Constraints on placement that are broken.",
    );
    out.add(unmet, &[], count(Standing::Unmet));
    let waiting = (
        "waiting_constraints",
        "Constraints on placement that are not known to hold yet.",
    );
    out.add(waiting, &[], count(Standing::Waiting));
}

fn manager(out: &mut Exposition, manager: &Manager) {
    let up = ("manager_up", "0 if a bug has stopped the manager.");
    out.add(up, &[], u8::from(manager.failure.is_none()));
    out.add(
        ("manager_info", "The manager's aim."),
        &[("aim", &manager.aim)],
        1,
    );
    out.add(
        ("manager_min_io_cores", "The fewest I/O cores allowed."),
        &[],
        manager.min,
    );
    out.add(
        ("manager_max_io_cores", "The most I/O cores allowed."),
        &[],
        manager.max,
    );
    if let Some(target) = manager.target_delay_us {
        let metric = (
            "manager_target_delay_seconds",
            "The queueing delay that the aim latency keeps to.",
        );
        out.add(metric, &[], Duration::from_micros(target).as_secs_f64());
    }
    out.add(
        ("manager_samples_total", "Samples that the manager took."),
        &[],
        manager.samples,
    );
    let time = ("manager_cpu_seconds_total", "The manager's own CPU time.");
    out.add(time, &[], seconds(manager.cpu_ns));
    let mut counts = manager.decision_counts.clone();
    for kind in DECISIONS {
        counts.entry(kind.to_owned()).or_default();
    }
    for (kind, count) in &counts {
        let metric = (
            "manager_decisions_total",
            "Decisions that the manager took.",
        );
        out.add(metric, &[("decision", kind)], count);
    }
    let vcpus = manager.vcpus;
    out.add(
        ("vcpu_host_cpus", "The CPUs that vCPUs may run on."),
        &[],
        vcpus.cpus,
    );
    let running = (
        "vcpus_running",
        "The mean number of vCPUs on a CPU, over the last second.",
    );
    out.add(running, &[], vcpus.running);
    let waiting = (
        "vcpus_waiting",
        "The mean number of vCPUs in a run queue, over the last second.",
    );
    out.add(waiting, &[], vcpus.waiting);
}

fn device(out: &mut Exposition, row: &Row<'_>) {
    // An uplink goes by its tap's name, which a NIC may have too.
    let own = [("device", row.name), ("kind", row.kind)];
    let mut add = |metric, more: &Labels<'_>, value: &dyn std::fmt::Display| {
        out.add(metric, &[&own, more].concat(), value);
    };
    for state in STATES {
        let metric = (
            "device_state",
            "1 for the state that a device is in, and 0 for the others.",
        );
        add(
            metric,
            &[("state", state_name(state))],
            &u8::from(state == row.state),
        );
    }
    for cpu in row.cpus {
        let metric = (
            "device_io_core_info",
            "1 for each I/O core that polls a device.",
        );
        add(metric, &[("cpu", &cpu.to_string())], &1);
    }
    let service = row.service;
    let busy = (
        "device_busy_seconds_total",
        "The CPU time spent on a device, without empty polls.",
    );
    add(
        busy,
        &[],
        &seconds(row.counters.get("busy_ns").copied().unwrap_or(0)),
    );
    let limited = (
        "device_limited",
        "1 if a limit of its own held a device back in the last second.",
    );
    add(limited, &[], &u8::from(service.limited));
    let throttled = (
        "device_throttled",
        "1 if the constraint throttled is on a device's VM.",
    );
    add(throttled, &[], &u8::from(service.throttled));
    let delay = "How long a device's batches waited for their turn.";
    add(
        ("device_queueing_delay_seconds_sum", delay),
        &[],
        &seconds(service.total_delay_ns),
    );
    add(
        ("device_queueing_delay_seconds_count", delay),
        &[],
        &service.batches,
    );
    for (name, count) in row.counters {
        let of_rdma = rdma_counter(name).filter(|_| row.kind == "rdma");
        if let Some((metric, more)) = of_rdma.or_else(|| counter(name)) {
            add(metric, &more, count);
        }
    }
}

/// The metric and the labels of a status's counter.
fn counter(name: &str) -> Option<(Metric, Vec<(&'static str, &str)>)> {
    let plain = |metric| Some((metric, Vec::new()));
    let request = |operation| {
        let metric = ("disk_requests_total", "A disk's requests that succeeded.");
        Some((metric, vec![("operation", operation)]))
    };
    match name.split_once('_').unwrap_or((name, "")) {
        ("rx", rest) => frames("receive", rest),
        ("tx", rest) => frames("transmit", rest),
        ("reads", "") => request("read"),
        ("writes", "") => request("write"),
        ("flushes", "") => request("flush"),
        ("discards", "") => request("discard"),
        ("write", "zeroes") => request("write_zeroes"),
        (operation @ ("read" | "write"), "bytes") => {
            let metric = ("disk_bytes_total", "The bytes that a guest read and wrote.");
            Some((metric, vec![("operation", operation)]))
        }
        ("errors", "") => plain((
            "disk_errors_total",
            "A disk's requests that failed, or were refused.",
        )),
        ("bounced", "") => plain((
            "disk_bounced_requests_total",
            "Requests that were copied, being misaligned for direct I/O.",
        )),
        ("metadata", "waits") => plain((
            "disk_metadata_waits_total",
            "How often a request waited for a qcow2 image's metadata.",
        )),
        ("faults", "") => plain(("device_faults_total", "Rings that a guest broke.")),
        ("protocol", "errors") => plain((
            "device_protocol_errors_total",
            "Connections ended because the front end misbehaved.",
        )),
        ("connections", "") => plain(("device_connections_total", "Front ends that connected.")),
        ("holds", "") => plain((
            "device_holds_total",
            "Times that a limit held a device back.",
        )),
        ("turned", "away") => plain((
            "device_turned_away_total",
            "Front ends turned away because another was connected.",
        )),
        ("interrupts", "") => plain(("device_interrupts_total", "Interrupts sent to a guest.")),
        ("moves", "") => plain((
            "device_moves_total",
            "Times that a device was moved to other threads.",
        )),
        _ => None,
    }
}

/// The same, for those that an RDMA adapter has of its own.
fn rdma_counter(name: &str) -> Option<(Metric, Vec<(&'static str, &str)>)> {
    let (direction, name) = match name.split_once('_') {
        Some(("rx", rest)) => (Some("receive"), rest),
        Some(("tx", rest)) => (Some("transmit"), rest),
        _ => (None, name),
    };
    let metric = match name {
        "messages" => (
            "rdma_messages_total",
            "Work requests that a guest made, or that others made of it.",
        ),
        "bytes" => (
            "rdma_bytes_total",
            "Bytes that RDMA took from a guest, or brought to it.",
        ),
        "commands" => ("rdma_commands_total", "Commands of a guest's RDMA driver."),
        "errors" => (
            "rdma_errors_total",
            "Work requests that failed, but for those that were flushed.",
        ),
        "rnr_retries" => (
            "rdma_rnr_retries_total",
            "Requests put off, since their receiver had posted none.",
        ),
        "dropped_datagrams" => (
            "rdma_dropped_datagrams_total",
            "Datagrams for nobody, or that a guest could not take.",
        ),
        _ => return None,
    };
    Some((
        metric,
        Vec::from_iter(direction.map(|it| ("direction", it))),
    ))
}

fn frames<'a>(direction: &'a str, name: &'a str) -> Option<(Metric, Vec<(&'static str, &'a str)>)> {
    let (metric, more) = match name.split_once('_').unwrap_or((name, "")) {
        ("packets", "") => (
            (
                "net_packets_total",
                "Frames, as the guest sees them; those sent include dropped ones.",
            ),
            None,
        ),
        ("bytes", "") => (("net_bytes_total", "The bytes of those frames."), None),
        ("dropped", reason) => (
            ("net_dropped_packets_total", "Frames that were dropped."),
            Some(("reason", reason)),
        ),
        ("software", work) => (
            (
                "net_software_offloads_total",
                "Frames that skvm checksummed or segmented for a guest.",
            ),
            Some(("offload", work.trim_end_matches('s'))),
        ),
        _ => return None,
    };
    Some((
        metric,
        [("direction", direction)].into_iter().chain(more).collect(),
    ))
}
