//! The lines `netN` and `scsiN`, `virtioN` and so on of a VM's config.

use std::ops::RangeInclusive;

use super::Conf;
use crate::vm::device::{durability, is_direct};
use crate::vm::{BridgeKind, Disk, DiskUse, Network, Nic, NicUse, Storage, netdev};

const ETHERNET_MTU: u32 = 1500;

impl Conf<'_> {
    pub(super) fn nic(&self, key: &str) -> Nic {
        let (files, net) = (self.cluster.files, self.list(key, "model"));
        // The usual form is `virtio=MAC`, short for `model=virtio,macaddr=MAC`.
        let mut pairs = net.0.iter();
        let short = pairs.find(|(key, value)| key != "macaddr" && value.matches(':').count() == 5);
        let model = net.get("model").or(short.map(|(model, _)| &**model));
        let mac = net.get("macaddr").or(short.map(|(_, mac)| &**mac));
        let bridge = net.get("bridge");
        let network = match bridge {
            Some(bridge) => netdev::bridge(files, bridge),
            None => Network::Other("user-mode networking".to_owned()),
        };
        let vlan = net.number("tag");
        let trunks = net.get("trunks").unwrap_or_default().split(';');
        let mut trunk: Vec<_> = trunks.filter_map(vlan_range).collect();
        let is_aware = matches!(
            network,
            Network::Bridge {
                kind: BridgeKind::VlanAware,
                ..
            }
        );
        if is_aware && vlan.is_none() && trunk.is_empty() {
            // Such a port of Proxmox carries every VLAN.
            trunk.push(2..=4094);
        }
        let bridge_mtu = match network {
            Network::Bridge { mtu, .. } => mtu,
            _ => None,
        };
        let uses = [
            net.is_on("firewall").then(|| NicUse::Firewall {
                enabled: self.id.and_then(|id| self.cluster.firewall(id)),
            }),
            (net.limits(&["rate"])).map(|rate| NicUse::Bandwidth(format!("{rate} MB/s"))),
            net.is_on("link_down").then_some(NicUse::LinkDown),
            self.is_pending(key).then_some(NicUse::Pending),
        ];
        let tap = |id| format!("tap{id}i{}", key.trim_start_matches("net"));
        Nic {
            id: key.to_owned(),
            mac: mac.map(str::to_ascii_lowercase),
            model: model.unwrap_or("e1000").to_ascii_lowercase(),
            network,
            tap: self.id.filter(|_| bridge.is_some()).map(tap),
            queues: net.number("queues").filter(|&queues| queues > 0),
            // 1 stands for the bridge's, and so does none at all since Proxmox 9.
            mtu: (net.number("mtu").filter(|&mtu| mtu > 1))
                .or(bridge_mtu.filter(|&mtu| mtu != ETHERNET_MTU)),
            vlan,
            trunk,
            uses: uses.into_iter().flatten().collect(),
            ..Nic::default()
        }
    }

    pub(super) fn disk(&self, bus: &str, key: &str) -> Disk {
        let drive = self.list(key, "file");
        let volume = drive.get("volume").or(drive.get("file")).unwrap_or("none");
        let is_cdrom = drive
            .get("media")
            .is_some_and(|it| it.eq_ignore_ascii_case("cdrom"));
        let (storage, activation) = match volume {
            "none" => (Storage::Empty, None),
            _ => self.cluster.volume(volume),
        };
        let extension = volume.rsplit_once('.').map(|(_, extension)| extension);
        let format = drive.get("format");
        let format = format.or(extension.filter(|it| matches!(*it, "qcow2" | "vmdk")));
        let some = |names: Vec<String>| (!names.is_empty()).then_some(names);
        let snapshots = self.snapshots.iter().filter(|snapshot| {
            // By its volume, since a disk may have changed buses since.
            let mut values = snapshot.keys.0.iter();
            values.any(|(_, value)| value.split([',', '=']).any(|item| item == volume))
        });
        let backups = self.id.map(|id| self.cluster.backup_jobs(id));
        let replications = self
            .id
            .and_then(|id| some(self.cluster.replication_jobs(id)));
        let uses = [
            (drive.flag("backup") != Some(false))
                .then(|| DiskUse::Backups(backups.unwrap_or_default())),
            replications
                .filter(|_| drive.flag("replicate") != Some(false))
                .map(DiskUse::Replication),
            some(snapshots.map(|it| it.name.clone()).collect()).map(DiskUse::Snapshots),
            drive.limits(&["bps", "mbps", "iops"]).map(DiskUse::Limits),
            drive.is_on("snapshot").then_some(DiskUse::Transient),
            ([drive.get("werror"), drive.get("rerror")].contains(&Some("stop")))
                .then_some(DiskUse::PauseOnError),
            drive.get("cache").and_then(durability),
            activation.map(DiskUse::Activation),
            self.is_pending(key).then_some(DiskUse::Pending),
        ];
        Disk {
            id: key.to_owned(),
            bus: bus.to_owned(),
            drive: match (is_cdrom, drive.is_on("scsiblock")) {
                (true, _) => Some("cdrom".to_owned()),
                (_, true) => Some("lun".to_owned()),
                _ => None,
            },
            storage,
            format: Some(format.unwrap_or("raw").to_ascii_lowercase()),
            read_only: drive.is_on("ro"),
            serial: drive.get("serial").map(str::to_owned),
            direct: drive.get("cache").map(is_direct),
            discard: drive.is_on("discard"),
            block_size: None,
            queues: drive.number("queues"),
            uses: uses.into_iter().flatten().collect(),
        }
    }
}

fn vlan_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}
