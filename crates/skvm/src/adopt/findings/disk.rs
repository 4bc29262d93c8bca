//! What a disk loses when QEMU's block layer no longer lies between the guest and its image.

use skvm_host::vm::{Disk, DiskUse, Manager, Storage};

use super::Level::{Blocker, Loss, Note};
use super::{Finding, Part, pending};
use crate::text::some_of;

const LEAVE: &str = "Leave this disk in QEMU.";

pub(super) fn judge(manager: Manager, disk: &Disk) -> Part {
    let stays = |why: String| Part::staying("disk", &disk.id, why);
    let place = match (&disk.drive, &disk.storage) {
        (Some(drive), _) => return stays(format!("a {drive}, which skvm does not serve")),
        (_, Storage::Empty) => return stays("an empty drive".to_owned()),
        (_, Storage::VhostUser(socket)) => {
            return stays(format!("already on vhost-user, at {socket}"));
        }
        (_, Storage::Path(path)) => path.display().to_string(),
        (_, Storage::Ceph(image)) => format!("{image} in Ceph"),
        (_, Storage::Protocol(protocol)) => format!("over {protocol}"),
        (_, Storage::Unresolved(volume)) => volume.clone(),
    };
    let is_moot =
        |it: &DiskUse| disk.read_only && matches!(it, DiskUse::WriteThrough | DiskUse::NoFlush);
    let mut findings: Vec<_> = disk
        .uses
        .iter()
        .filter(|it| !is_moot(it))
        .map(of_use)
        .collect();
    findings.extend(of_storage(&disk.storage));
    findings.extend(of_format(disk.format.as_deref()));
    if disk.bus != "virtio" {
        findings.push(Loss.of(
            "bus",
            format!(
                "The guest would find a virtio disk, /dev/vdX, in place of one on {}.",
                disk.bus
            ),
            "Move it to the virtio bus first, and see that the guest still finds it.",
        ));
    }
    if let Some(size) = disk.block_size.filter(|size| ![512, 4096].contains(size)) {
        let what = format!("Its blocks have {size} bytes, but skvm's have 512 or 4096.");
        findings.push(Blocker.of("block-size", what, LEAVE));
    }
    if findings.iter().all(|finding| finding.level == Note) {
        findings.push(Note.of(
            "block-layer",
            format!(
                "{manager} could no longer snapshot, copy, resize, limit or encrypt it, and a \
                 full host disk would pause this disk, and not the whole VM."
            ),
            "Use the tools of the storage below it.",
        ));
    }
    let format = disk.format.as_deref().unwrap_or("image");
    Part::new(
        "disk",
        &disk.id,
        format!("{} {format} {place}", disk.bus),
        findings,
    )
}

fn of_storage(storage: &Storage) -> Option<Finding> {
    let is_writable = |path: &str| {
        path.starts_with('/') && !path.contains(|c: char| c.is_control() || c == '\u{fffd}')
    };
    Some(match storage {
        Storage::Path(path) if !path.to_str().is_some_and(is_writable) => Blocker.of(
            "path",
            "Its path is relative, is not UTF-8, or has a control character.",
            "Rename the image.",
        ),
        Storage::Ceph(image) => Blocker.of(
            "ceph",
            "QEMU talks to Ceph itself, but skvm needs a block device.",
            format!("Map it with `rbd map {image}`, or turn on KRBD for its storage in Proxmox."),
        ),
        Storage::Protocol(protocol) => Blocker.of(
            "protocol",
            format!("QEMU speaks {protocol} itself, but skvm needs a file or a block device."),
            "Attach or mount the storage on the host, and point the disk at that.",
        ),
        Storage::Unresolved(volume) => Blocker.of(
            "path",
            format!("The path of {volume} cannot be told from the host's files."),
            "Write its [[disk]] by hand; `pvesm path` or `virsh vol-path` prints the path.",
        ),
        _ => return None,
    })
}

fn of_format(format: Option<&str>) -> Option<Finding> {
    Some(match format {
        // LUKS is a finding of its own.
        Some("raw" | "luks") => return None,
        Some("qcow2") => Note.of(
            "qcow2",
            "skvm opens only the backing files that its config lists, and refuses zstd, extended L2 entries, data files and dirty bitmaps.",
            "See `qemu-img info -U --backing-chain`, and list each backing file in `allowed_backing`.",
        ),
        Some(format) => Blocker.of(
            "format",
            format!("The image is {format}, but skvm serves only raw and qcow2 ones."),
            "With the VM stopped, copy it with `qemu-img convert -O raw`. The copy has no snapshots.",
        ),
        None => Blocker.of(
            "format",
            "Its definition names no format, and skvm never guesses one.",
            "Ask `qemu-img info`, and name the format in the definition.",
        ),
    })
}

fn of_use(it: &DiskUse) -> Finding {
    match it {
        DiskUse::Backups(jobs) => Loss.of(
            "backups",
            match jobs.as_slice() {
                [] => "Proxmox's backups would leave it out, and still succeed. No job makes any now.".to_owned(),
                _ => format!("Proxmox's backups ({}) would leave it out, and still succeed.", some_of(jobs)),
            },
            "Leave this disk in QEMU, or back it up from the guest or its storage and set backup=0.",
        ),
        DiskUse::Replication(jobs) => Loss.of(
            "replication",
            format!("Proxmox's replication ({}) would no longer copy it.", some_of(jobs)),
            LEAVE,
        ),
        DiskUse::Snapshots(names) => Loss.of(
            "snapshots",
            format!("It is part of snapshots ({}), and new ones would leave it out.", some_of(names)),
            "Leave this disk in QEMU, or delete them and take snapshots of its storage.",
        ),
        DiskUse::Checkpoints(names) => Loss.of(
            "checkpoints",
            format!("Incremental backups from its checkpoints ({}) would miss its writes.", some_of(names)),
            LEAVE,
        ),
        DiskUse::BlockJob(kind) => Loss.of(
            "block-job",
            format!("A block job ({kind}) runs on it, and no other could start."),
            "Let the job finish, and check again.",
        ),
        DiskUse::Limits(limits) => Loss.of(
            "io-limits",
            format!("Its I/O limits ({limits}) would no longer apply."),
            "Set `max_iops` and `max_bytes_per_second` in its [[disk]].",
        ),
        DiskUse::Encryption => Blocker.of(
            "encryption",
            "QEMU encrypts it, and skvm does not.",
            "Open it on the host with cryptsetup, and point the disk at that device.",
        ),
        DiskUse::Sharing => Blocker.of(
            "sharing",
            "Several VMs write to it, but skvm locks an image for one writer.",
            LEAVE,
        ),
        DiskUse::Transient => Blocker.of(
            "transient",
            "Its writes are thrown away now, but skvm would write to the image.",
            "Leave this disk in QEMU, or give the VM a copy of the image.",
        ),
        DiskUse::Slice => Blocker.of(
            "slice",
            "The guest sees only a part of the image, but skvm would serve all of it.",
            "Point the disk at a loop device over that part.",
        ),
        DiskUse::WriteThrough => Loss.of(
            "write-through",
            "Each write is durable when it completes now, but would be so only after the guest's next flush.",
            "Leave this disk in QEMU, or see that the guest flushes: no file system of it may be mounted with `nobarrier`.",
        ),
        DiskUse::NoFlush => Note.of(
            "flushes",
            "QEMU ignores its flushes, and skvm would not: writes get safer, and slower.",
            "Put its image on tmpfs, if its data need not last.",
        ),
        DiskUse::PauseOnError => Note.of(
            "error-policy",
            "With `on_error = \"pause\"`, an I/O error would pause this disk, and not the whole VM.",
            "Watch for that in `skvm status`, and go on with `skvm device resume`.",
        ),
        DiskUse::Activation(command) => Note.of(
            "activation",
            "Proxmox would no longer bring its block device up when the VM starts.",
            format!("Run `{command}` before that."),
        ),
        DiskUse::Pending => pending(),
    }
}
