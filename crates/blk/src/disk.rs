//! A guest's disk, as the engine sees it.

use std::io;
use std::mem::offset_of;
use std::path::Path;
use std::sync::Arc;

use skvm_iocore::{Device, Fault, Lane, Ring, counters};
use skvm_vring::feature_word;
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_BLK_SIZE, VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_MQ,
    VIRTIO_BLK_F_RO, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_WRITE_ZEROES, virtio_blk_config,
};

use crate::command::{MAX_RANGE_SECTORS, SECTOR_LEN};
use crate::flush::{Gate, LossRecord};
use crate::image::Image;
use crate::lane::RequestLane;
use crate::lock::DeviceKey;
use crate::mark::Mark;
use crate::options::DiskOptions;
use crate::qcow2::{HeaderError, Service};

/// The data segments that a request may have. With its header and status it then fills a queue
/// of 128, QEMU's default, even without indirect descriptors.
const MAX_SEGMENTS: u32 = 126;

counters! {
    /// One disk's counters. Only requests that succeeded count, but for `errors`.
    Counters {
        /// Read requests.
        reads,
        /// Their bytes.
        read_bytes,
        /// Write requests.
        writes,
        /// Their bytes.
        write_bytes,
        /// Flush requests.
        flushes,
        /// Discard requests.
        discards,
        /// Write-zeroes requests.
        write_zeroes,
        /// Requests that failed, or were refused.
        errors,
        /// Requests whose buffers were not aligned for direct I/O, and were copied.
        bounced,
        /// How often a request has waited for a qcow2 image's metadata.
        metadata_waits,
    }
}

/// What all the queues of a disk share.
pub(crate) struct Backing {
    pub(crate) image: Image,
    pub(crate) options: DiskOptions,
    pub(crate) counters: Arc<Counters>,
    pub(crate) gate: Gate,
}

/// A virtio-blk device. Its image is locked while any of its rings runs. At any other time it is
/// not written, and nothing of its content is remembered: another program or host may have it.
pub struct Disk {
    backing: Arc<Backing>,
    key: DeviceKey,
    running: usize,
    upgrading: bool,
    /// Of a qcow2 image, while it is ours.
    service: Option<Service>,
}

impl Disk {
    /// A disk on `image`, which counts its requests in `counters`. The path of its `socket` tells
    /// it from the host's other disks, in this daemon and the next.
    pub fn new(
        image: Image,
        options: DiskOptions,
        counters: Arc<Counters>,
        socket: &Path,
        losses: Option<LossRecord>,
    ) -> Self {
        Self {
            backing: Arc::new(Backing {
                image,
                options,
                counters,
                gate: Gate::new(losses),
            }),
            key: DeviceKey::new(socket),
            running: 0,
            upgrading: false,
            service: None,
        }
    }

    /// Takes the image over, from whoever had it last.
    fn acquire(&mut self) -> Result<(), Fault> {
        let Backing {
            image,
            options,
            gate,
            ..
        } = &*self.backing;
        if Mark::LostWrites.is_on(&image.top().file) {
            gate.lose();
        }
        image.lock(options.read_only, self.key)?;
        let read_afresh = || {
            if Mark::OldChain.is_on(&image.top().file) {
                return Err(HeaderError::Changed.into());
            }
            if !Mark::Held.take_off(&image.top().file) {
                image.layers.iter().try_for_each(|it| it.forget_pages())?;
            }
            match image.is_qcow2() {
                true => Service::start(self.backing.clone()).map(Some),
                false => image.grow().map(|()| None),
            }
        };
        self.service = read_afresh().map_err(|error| {
            image.unlock();
            format!("cannot take the image over: {error}")
        })?;
        Ok(())
    }

    /// Leaves the image ready for whoever has it next. No request is in flight, and so all
    /// metadata is in the file.
    fn release(&mut self) {
        self.service = None;
        let Backing {
            image,
            options,
            counters,
            gate,
        } = &*self.backing;
        if !options.read_only
            && !self.upgrading
            && let Err(error) = gate.sync(&image.top().file)
        {
            counters.errors.add(1);
            tracing::error!(
                "{}: cannot flush the image before letting go of it: {error}; check the guest's file systems",
                options.name
            );
        }
        if gate.is_lost() {
            Mark::LostWrites.put_on(&image.top().file);
        }
        if self.upgrading {
            Mark::Held.put_on(&image.top().file);
        } else {
            Mark::Held.take_off(&image.top().file);
            image.unlock();
        }
    }
}

/// What a disk with `options` offers.
pub(crate) fn features(options: &DiskOptions) -> u64 {
    let by_access: &[u32] = match (options.read_only, options.discard) {
        (true, _) => &[VIRTIO_BLK_F_RO],
        (false, true) => &[VIRTIO_BLK_F_WRITE_ZEROES, VIRTIO_BLK_F_DISCARD],
        (false, false) => &[VIRTIO_BLK_F_WRITE_ZEROES],
    };
    let always = [
        VIRTIO_BLK_F_SEG_MAX,
        VIRTIO_BLK_F_BLK_SIZE,
        VIRTIO_BLK_F_FLUSH,
        VIRTIO_BLK_F_MQ,
    ];
    feature_word(&always) | feature_word(by_access)
}

impl Device for Disk {
    fn features(&self) -> u64 {
        features(&self.backing.options)
    }

    fn virtqueues(&self) -> usize {
        self.backing.options.queues.into()
    }

    fn has_lost_writes(&self) -> bool {
        self.backing.gate.is_lost()
    }

    fn holds_requests(&self) -> bool {
        true
    }

    fn config_space(&self) -> Option<Vec<u8>> {
        let Backing { image, options, .. } = &*self.backing;
        let mut space = vec![0; size_of::<virtio_blk_config>()];
        macro_rules! set {
            ($($field:ident = $value:expr;)*) => {$(
                let bytes = $value.to_le_bytes();
                space[offset_of!(virtio_blk_config, $field)..][..bytes.len()].copy_from_slice(&bytes);
            )*};
        }
        let cluster_len = image.headers.first().map_or(0, |it| 1 << it.cluster_bits);
        set! {
            capacity = image.len() / SECTOR_LEN;
            seg_max = MAX_SEGMENTS;
            blk_size = options.block_size;
            wce = 1_u8;
            num_queues = options.queues;
            max_discard_sectors = MAX_RANGE_SECTORS;
            max_discard_seg = 1_u32;
            discard_sector_alignment = options.block_size.max(cluster_len) / 512;
            max_write_zeroes_sectors = image.max_zero_sectors();
            max_write_zeroes_seg = 1_u32;
            write_zeroes_may_unmap = u8::from(options.discard);
        }
        Some(space)
    }

    /// Reads the image's size again. A qcow2 image can grow only while no ring runs.
    fn refresh(&mut self) -> io::Result<()> {
        self.service
            .as_ref()
            .map_or_else(|| self.backing.image.grow(), |_| Ok(()))
    }

    /// While this is set, rings stop or start only because the connection passes to a daemon that
    /// gets the same open files. So the image stays locked, and is not flushed.
    fn set_upgrading(&mut self, upgrading: bool) {
        self.upgrading = upgrading;
        // The next daemon would take the open files for whichever the image names by now.
        let image = &self.backing.image;
        if upgrading && self.running == 0 && image.has_other_chain() {
            Mark::OldChain.put_on(&image.top().file);
        }
        // It was paused on the way, and has come locked and unflushed.
        if !upgrading && self.running == 0 {
            self.release();
        }
    }

    fn start(&mut self, ring: Ring) -> Result<Option<Box<dyn Lane>>, Fault> {
        if self.running == 0 {
            self.acquire()?;
        }
        self.running += 1;
        let index = ring.index();
        match RequestLane::new(ring, self.backing.clone(), self.service.as_ref()) {
            Ok(lane) => Ok(Some(Box::new(lane))),
            Err(error) => {
                self.stop(index);
                Err(format!(
                    "cannot set up io_uring: {error}; unless skvm is being upgraded, it needs Linux 5.10, `sysctl kernel.io_uring_disabled=0`, \
                     and room under `ulimit -l`"
                )
                .into())
            }
        }
    }

    fn stop(&mut self, _index: usize) -> Option<Ring> {
        self.running -= 1;
        if self.running == 0 {
            self.release();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;

    fn on(files: Vec<std::os::fd::OwnedFd>) -> Disk {
        let options = DiskOptions::default();
        let image = Image::adopt(&mut files.into_iter(), &options).unwrap();
        Disk::new(image, options, Arc::default(), Path::new("d.sock"), None)
    }

    fn open(file: &NamedTempFile) -> Disk {
        on(Image::open(file.path(), &DiskOptions::default()).unwrap())
    }

    #[test]
    fn an_upgrade_passes_the_lock_on_without_a_gap() {
        let file = NamedTempFile::new().unwrap();
        let (mut old, mut rival) = (open(&file), open(&file));
        old.acquire().unwrap();
        old.set_upgrading(true);
        old.release();
        let mut new = on(old
            .backing
            .image
            .files()
            .map(|it| it.try_clone_to_owned().unwrap())
            .collect());
        drop(old);
        assert!(rival.acquire().is_err());
        new.set_upgrading(true);
        new.acquire().unwrap();
        new.set_upgrading(false);
        new.release();
        rival.acquire().unwrap();
    }

    #[test]
    fn a_disk_grows_in_whole_sectors_and_never_shrinks() {
        let file = NamedTempFile::new().unwrap();
        let mut disk = open(&file);
        let mut after = |len, restart| {
            file.as_file().set_len(len).unwrap();
            if restart {
                disk.acquire().unwrap();
            }
            disk.refresh().unwrap();
            disk.config_space().unwrap()[0]
        };
        assert_eq!(after(1100, false), 2);
        assert_eq!(after(1200, false), 2);
        assert_eq!(after(2048, true), 4);
        assert_eq!(after(512, false), 4);
    }
}
