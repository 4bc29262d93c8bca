//! The disks of a command line: `-device` with `-drive` or `-blockdev`, and the short forms.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::CommandLine;
use crate::vm::device::{durability, is_direct};
use crate::vm::properties::{Properties, is_on};
use crate::vm::{Disk, DiskUse, Storage};

/// The most block nodes between a device and its image. It also ends a cycle.
const MAX_LAYERS: usize = 16;
/// How the images that QEMU recognises start.
const MAGICS: [(&[u8], &str); 9] = [
    (b"QFI\xfb", "qcow2"),
    (b"QED\0", "qed"),
    (b"KDMV", "vmdk"),
    (b"# Disk Desc", "vmdk"),
    (b"vhdxfile", "vhdx"),
    (b"conectix", "vpc"),
    (b"<<< ", "vdi"),
    (b"Without", "parallels"),
    (b"LUKS\xba\xbe", "luks"),
];

impl CommandLine<'_> {
    pub(super) fn disks(&self) -> Vec<Disk> {
        let mut disks = Vec::new();
        for device in self.lists("device", "driver") {
            let driver = device.get("driver").unwrap_or_default();
            let bus = driver.split('-').next().unwrap_or_default();
            if driver.starts_with("vhost-user-blk") {
                disks.push(Disk {
                    bus: "virtio".to_owned(),
                    storage: Storage::VhostUser(self.socket(&device)),
                    ..Disk::default()
                });
            } else if let Some(node) = device.get("drive").and_then(|name| self.node(name)) {
                disks.push(self.disk(bus, &device, node));
            }
        }
        for drive in self.lists("drive", "file") {
            let bus = drive.get("if").unwrap_or("ide").to_owned();
            if !matches!(&*bus, "none" | "pflash") {
                disks.push(self.disk(&bus, &drive.clone(), drive));
            }
        }
        for option in ["hda", "hdb", "hdc", "hdd", "cdrom"] {
            for file in self.values(option) {
                let pairs = [("file", file), ("media", option)];
                let drive = Properties(pairs.map(|(key, it)| (key.into(), it.into())).into());
                disks.push(self.disk("ide", &Properties::default(), drive));
            }
        }
        for (index, disk) in disks.iter_mut().enumerate() {
            disk.id = format!("disk{index}");
        }
        disks
    }

    fn node(&self, name: &str) -> Option<Properties> {
        let mut nodes = self.lists("blockdev", "driver");
        (self.by_id("drive", "file", Some(name)))
            .or_else(|| nodes.find(|node| node.get("node-name") == Some(name)))
    }

    /// `top` and the nodes below it, which are named by `file`, or written out as `file.KEY`.
    fn layers(&self, top: Properties) -> Vec<Properties> {
        let below = |layer: &Properties| {
            let inner = layer.0.iter().filter_map(|(key, value)| {
                Some((key.strip_prefix("file.")?.to_owned(), value.clone()))
            });
            let inner = Properties(inner.collect());
            let named = layer.get("file").and_then(|name| self.node(name));
            (named.filter(|node| node != layer)).or((!inner.0.is_empty()).then_some(inner))
        };
        Vec::from_iter(std::iter::successors(Some(top), below).take(MAX_LAYERS))
    }

    fn disk(&self, bus: &str, device: &Properties, top: Properties) -> Disk {
        let layers = self.layers(top);
        // The upper layers come last, so that they have the last word.
        let all = Properties(layers.iter().rev().flat_map(|it| it.0.clone()).collect());
        let drivers = layers
            .iter()
            .filter_map(|it| it.get("driver").or(it.get("format")));
        let mut drivers: Vec<_> = drivers.collect();
        drivers.retain(|it| !matches!(*it, "throttle" | "copy-on-read" | "preallocate"));
        let bottom = layers.last().cloned().unwrap_or_default();
        let storage = self.storage(&bottom);
        let formats = drivers
            .iter()
            .filter(|it| !is_local(it) && !is_protocol(it));
        let format = match (formats.min_by_key(|&&it| it == "raw"), &storage) {
            (Some(&format), _) => Some(format),
            // `-blockdev` never guesses a format.
            _ if all.get("node-name").is_some() && all.get("driver").is_some() => Some("raw"),
            (_, Storage::Path(path)) => probe(&self.files.path(path)),
            _ => None,
        };
        let has = |key| all.get(key).is_some();
        let is_transient = all
            .flag("snapshot")
            .unwrap_or(self.values("snapshot").next().is_some());
        let stops = |it: &Properties| [it.get("werror"), it.get("rerror")].contains(&Some("stop"));
        // The device's `write-cache` overrides the drive's mode, unless it is `auto`.
        let durability = match (
            device.get("write-cache"),
            all.get("cache").and_then(durability),
        ) {
            _ if all.is_on("cache.no-flush") => Some(DiskUse::NoFlush),
            (Some("on"), Some(DiskUse::WriteThrough)) => None,
            (Some("off"), None) => Some(DiskUse::WriteThrough),
            (_, mode) => mode,
        };
        let uses = [
            durability,
            all.limits(&["throttl", "bps", "iops"]).map(DiskUse::Limits),
            (format == Some("luks") || has("encrypt.key-secret")).then_some(DiskUse::Encryption),
            device.is_on("share-rw").then_some(DiskUse::Sharing),
            is_transient.then_some(DiskUse::Transient),
            (has("offset") || has("size")).then_some(DiskUse::Slice),
            (stops(device) || stops(&all)).then_some(DiskUse::PauseOnError),
        ];
        Disk {
            id: String::new(),
            bus: bus.to_owned(),
            drive: match device.get("driver").unwrap_or(bus) {
                _ if all.get("media") == Some("cdrom") => Some("cdrom"),
                "ide-cd" | "scsi-cd" => Some("cdrom"),
                "scsi-block" | "scsi-generic" => Some("lun"),
                "floppy" => Some("floppy"),
                _ => None,
            }
            .map(str::to_owned),
            storage,
            format: format.map(str::to_owned),
            read_only: all.is_on("readonly") || all.is_on("read-only"),
            serial: device.get("serial").map(str::to_owned),
            direct: all.flag("cache.direct").or(all.get("cache").map(is_direct)),
            discard: all
                .get("discard")
                .is_some_and(|it| it == "unmap" || is_on(it)),
            block_size: device.number("logical_block_size"),
            queues: device.number("num-queues"),
            uses: uses.into_iter().flatten().collect(),
        }
    }

    fn storage(&self, bottom: &Properties) -> Storage {
        let get = |key| bottom.get(key).unwrap_or_default();
        let file = bottom.get("filename").unwrap_or(get("file"));
        let prefix = file.split_once(':').filter(|(it, _)| !it.contains('/'));
        match (get("driver"), prefix) {
            ("rbd", _) => Storage::Ceph(format!("{}/{}", get("pool"), get("image"))),
            (driver, _) if is_protocol(driver) => Storage::Protocol(driver.to_owned()),
            _ if file.is_empty() => Storage::Empty,
            (driver, Some((protocol, rest))) if !is_local(driver) => match protocol {
                "rbd" => Storage::Ceph(rest.split(':').next().unwrap_or(rest).to_owned()),
                _ if is_local(protocol) => self.local(rest),
                _ => Storage::Protocol(protocol.to_owned()),
            },
            _ => self.local(file),
        }
    }

    fn local(&self, file: &str) -> Storage {
        let found = match Path::new(file) {
            path if path.starts_with("/dev/fdset") => None,
            path if path.is_absolute() => Some(path.to_owned()),
            path => self.find_relative(path),
        };
        found.map_or_else(|| Storage::Unresolved(file.to_owned()), Storage::Path)
    }

    fn find_relative(&self, path: &Path) -> Option<PathBuf> {
        let process = self.process?;
        let from_cwd = fs::read_link(process.join("cwd")).map(|cwd| cwd.join(path));
        // `-daemonize` changes the working folder, but the image stays open.
        from_cwd
            .ok()
            .filter(|it| self.files.path(it).exists())
            .or_else(|| {
                let fds = fs::read_dir(process.join("fd")).ok()?.flatten();
                let mut open = fds.filter_map(|fd| fs::read_link(fd.path()).ok());
                open.find(|it| it.ends_with(path.strip_prefix(".").unwrap_or(path)))
            })
    }
}

fn is_local(driver: &str) -> bool {
    matches!(driver, "file" | "host_device" | "host_cdrom")
}

fn is_protocol(driver: &str) -> bool {
    let protocols = "rbd nbd iscsi nfs gluster ssh http https ftp ftps nvme null-co null-aio";
    protocols.split(' ').any(|protocol| protocol == driver)
}

/// The format that QEMU takes an image for, when it is told none.
fn probe(image: &Path) -> Option<&'static str> {
    let kind = image.metadata().ok()?.file_type();
    // Opening another kind of device can set it off.
    if !(kind.is_file() || kind.is_block_device()) {
        return None;
    }
    let mut start = Vec::new();
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(image);
    file.ok()?.take(16).read_to_end(&mut start).ok()?;
    let known = MAGICS.iter().find(|(magic, _)| start.starts_with(magic));
    Some(known.map_or("raw", |&(_, format)| format))
}
