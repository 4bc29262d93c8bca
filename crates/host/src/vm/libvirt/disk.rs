//! A `<disk>`.

use std::path::Path;

use super::Instance;
use super::xml::Element;
use crate::vm::device::{durability, is_direct};
use crate::vm::{Disk, DiskUse, Storage};

pub(super) fn read(instance: &Instance<'_>, disk: Element<'_>) -> Disk {
    let [driver, source, target] = ["driver", "source", "target"].map(|tag| disk.child(tag));
    let id = target.get("dev").unwrap_or("disk");
    // Without `bus`, libvirt goes by the name.
    let bus = target.get("bus").unwrap_or(match id.get(..2) {
        Some("vd") => "virtio",
        Some("sd") => "scsi",
        _ => "ide",
    });
    let has = |tag| disk.child(tag).or(source.child(tag)).exists();
    let job = disk.child("mirror");
    let uses = [
        limits(disk).map(DiskUse::Limits),
        job.exists()
            .then(|| DiskUse::BlockJob(job.get("job").unwrap_or("copy").to_owned())),
        has("encryption").then_some(DiskUse::Encryption),
        has("shareable").then_some(DiskUse::Sharing),
        has("transient").then_some(DiskUse::Transient),
        driver.get("cache").and_then(durability),
        has("slices").then_some(DiskUse::Slice),
        driver
            .is("error_policy", "stop")
            .then_some(DiskUse::PauseOnError),
    ];
    let cache = driver.get("cache").filter(|&mode| mode != "default");
    Disk {
        id: id.to_owned(),
        bus: bus.to_owned(),
        drive: disk
            .get("device")
            .filter(|&it| it != "disk")
            .map(Into::into),
        storage: storage(instance, disk.get("type").unwrap_or("file"), source),
        // libvirt never guesses a file's format, but takes a volume's from its pool.
        format: (driver.get("type"))
            .or((!disk.is("type", "volume")).then_some("raw"))
            .map(str::to_owned),
        read_only: has("readonly"),
        serial: disk.child("serial").text().map(str::to_owned),
        direct: cache.map(is_direct),
        discard: driver.is("discard", "unmap"),
        block_size: disk.child("blockio").number("logical_block_size"),
        queues: driver.number("queues"),
        uses: uses.into_iter().flatten().collect(),
    }
}

fn storage(instance: &Instance<'_>, kind: &str, source: Element<'_>) -> Storage {
    let get = |attribute| source.get(attribute).unwrap_or_default().to_owned();
    match kind {
        _ if !source.exists() => Storage::Empty,
        "file" | "block" => match source.get("file").or(source.get("dev")) {
            Some(path) => Storage::Path(path.into()),
            None => Storage::Empty,
        },
        "network" if source.is("protocol", "rbd") => Storage::Ceph(get("name")),
        "network" => Storage::Protocol(get("protocol")),
        "vhostuser" => Storage::VhostUser(get("path")),
        "volume" => {
            let (pool, volume) = (get("pool"), get("volume"));
            let found = instance.look_up("storage", &pool, |pool| in_pool(pool, &volume));
            let unresolved = || Storage::Unresolved(format!("{pool}/{volume}"));
            found.flatten().unwrap_or_else(unresolved)
        }
        other => Storage::Protocol(other.to_owned()),
    }
}

fn in_pool(pool: Element<'_>, volume: &str) -> Option<Storage> {
    match pool.get("type")? {
        "dir" | "fs" | "netfs" | "logical" | "zfs" => {
            let folder = pool.child("target").child("path").text()?;
            Some(Storage::Path(Path::new(folder).join(volume)))
        }
        "rbd" => {
            let name = pool.child("source").child("name").text()?;
            Some(Storage::Ceph(format!("{name}/{volume}")))
        }
        _ => None,
    }
}

fn limits(disk: Element<'_>) -> Option<String> {
    let tuned = disk.child("iotune").children().filter_map(|limit| {
        let value = limit.text().filter(|&value| value != "0")?;
        Some(format!("{}={value}", limit.tag()))
    });
    let groups = disk.child("throttlefilters").children();
    let groups = groups.filter_map(|filter| Some(format!("group={}", filter.get("group")?)));
    let limits: Vec<_> = tuned.chain(groups).collect();
    (!limits.is_empty()).then(|| limits.join(", "))
}
