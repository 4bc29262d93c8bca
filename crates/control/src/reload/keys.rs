//! A table of the config, under the keys that the operator writes.
//!
//! Most fields are named as their keys, and are taken as they are. So a new key shows in a reload
//! with no word here, and counts as one that cannot change live.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use skvm_host::cpu;

use crate::config::{Config, Device, Link, Switch, UplinkKind};
use crate::sample::Aim;

pub(super) type Keys = BTreeMap<String, Value>;

/// The fields of `table`.
pub(super) fn of(table: &impl Serialize) -> Keys {
    match json!(table) {
        Value::Object(fields) => fields.into_iter().collect(),
        _ => Keys::new(),
    }
}

/// Takes the fields `hidden` out of `keys`, and puts those of `instead` in.
fn amend(mut keys: Keys, hidden: &[&str], instead: &Value) -> Keys {
    keys.retain(|key, _| !hidden.contains(&key.as_str()));
    keys.extend(of(instead));
    keys
}

pub(super) fn kind(device: Device<'_>) -> &'static str {
    match device {
        Device::Net(_) => "net",
        Device::Disk(_) => "disk",
        Device::Rdma(_) => "rdma",
    }
}

pub(super) fn of_switch(switch: &Switch) -> Keys {
    let (kind, queues) = match switch.uplink_kind {
        UplinkKind::Tap(queues) => ("tap", queues),
        UplinkKind::Xdp => ("xdp", 1),
    };
    let instead = json!({ "uplink_type": kind, "uplink_queues": queues });
    amend(of(switch), &["uplink_kind"], &instead)
}

pub(super) fn of_device(device: Device<'_>) -> Keys {
    let share = device.share();
    match device {
        Device::Net(net) => {
            let (switch, tap, own) = match &net.link {
                Link::Switch(switch) => (Some(switch), None, None),
                Link::Tap(tap) => (None, Some(tap), None),
                Link::Xdp(own) => (None, None, Some(own)),
            };
            let allowed: Vec<_> = net.allowed_macs.iter().map(ToString::to_string).collect();
            let instead = json!({
                "mac": net.mac.to_string(),
                "allowed_macs": allowed,
                "switch": switch,
                "tap": tap,
                "xdp": own.map(|it| &it.card),
                "xdp_queue": own.map(|it| it.queue),
                "zero_copy_receive": own.map(|it| it.zero_copy),
                "weight": share.weight,
                "max_tx_packets_per_second": share.operations,
                "max_tx_bytes_per_second": share.bytes,
            });
            amend(of(net), &["link", "share"], &instead)
        }
        Device::Disk(disk) => {
            let instead = json!({
                "weight": share.weight,
                "max_iops": share.operations,
                "max_bytes_per_second": share.bytes,
            });
            amend(of(disk), &["share"], &instead)
        }
        Device::Rdma(rdma) => {
            let instead = json!({
                "mac": rdma.mac.map(|mac| mac.to_string()),
                "addresses": Vec::from_iter(rdma.addresses.iter().map(ToString::to_string)),
                "weight": share.weight,
                "max_operations_per_second": share.operations,
                "max_bytes_per_second": share.bytes,
            });
            amend(of(rdma), &["share"], &instead)
        }
    }
}

/// All but the switches, devices and VMs.
pub(super) fn of_daemon(config: &Config) -> Keys {
    let bare = Config {
        vms: Vec::new(),
        switches: Vec::new(),
        nets: Vec::new(),
        disks: Vec::new(),
        rdmas: Vec::new(),
        ..config.clone()
    };
    let mut keys = Keys::new();
    for (key, value) in of(&bare) {
        match value {
            Value::Object(table) => {
                keys.extend(
                    table
                        .into_iter()
                        .map(|it| (format!("{key}.{}", it.0), it.1)),
                );
            }
            value => drop(keys.insert(key, value)),
        }
    }
    keys.retain(|key, _| !key.starts_with("worker_user."));
    keys.insert("worker_user".into(), config.worker_user.uid.into());
    let (aim, target) = match config.cores.aim {
        Aim::Throughput => ("throughput", None),
        Aim::Latency(target) => ("latency", Some(target.as_micros())),
    };
    let instead = json!({
        "cores.pool": cpu::format_list(&config.cores.pool),
        "cores.poll_us": config.cores.poll.as_micros(),
        "cores.aim": aim,
        "cores.target_delay_us": target,
        "metrics.enabled": config.metrics.is_some(),
    });
    amend(keys, &["cores.poll", "metrics.is_chosen"], &instead)
}
