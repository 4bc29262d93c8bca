//! A guest's disk, as the engine sees it.

use std::mem::offset_of;
use std::sync::Arc;

use skvm_iocore::{Device, Fault, Lane, Ring, counters};
use skvm_vring::feature_word;
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_BLK_SIZE, VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_MQ,
    VIRTIO_BLK_F_RO, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_F_WRITE_ZEROES, virtio_blk_config,
};

use crate::command::{MAX_RANGE_SECTORS, SECTOR_LEN};
use crate::flush::Gate;
use crate::image::Image;
use crate::lane::RequestLane;
use crate::lock;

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
    }
}

/// What the operator has chosen for a disk.
#[derive(Clone, Debug)]
pub struct DiskOptions {
    /// Whether writes are refused.
    pub read_only: bool,
    /// The logical block size in bytes: a power of two, from 512.
    pub block_size: u32,
    /// Whether the guest may give space back to the host.
    pub discard: bool,
    /// The serial number; the guest sees its first 20 bytes.
    pub serial: String,
    /// How many request queues it has at most.
    pub queues: u16,
}

/// What all the queues of a disk share.
pub(crate) struct Backing {
    pub(crate) image: Image,
    pub(crate) options: DiskOptions,
    pub(crate) counters: Arc<Counters>,
    pub(crate) gate: Gate,
}

/// A virtio-blk device. Its image is locked while any of its rings runs.
pub struct Disk {
    backing: Arc<Backing>,
    running: usize,
}

impl Disk {
    /// A disk on `image`, which counts its requests in `counters`.
    pub fn new(image: Image, options: DiskOptions, counters: Arc<Counters>) -> Self {
        let gate = Gate::default();
        Self {
            backing: Arc::new(Backing {
                image,
                options,
                counters,
                gate,
            }),
            running: 0,
        }
    }
}

impl Device for Disk {
    fn features(&self) -> u64 {
        let options = &self.backing.options;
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

    fn virtqueues(&self) -> usize {
        self.backing.options.queues.into()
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
        set! {
            capacity = image.len / SECTOR_LEN;
            seg_max = MAX_SEGMENTS;
            blk_size = options.block_size;
            wce = 1_u8;
            num_queues = options.queues;
            max_discard_sectors = MAX_RANGE_SECTORS;
            max_discard_seg = 1_u32;
            discard_sector_alignment = options.block_size / 512;
            max_write_zeroes_sectors = MAX_RANGE_SECTORS;
            max_write_zeroes_seg = 1_u32;
            write_zeroes_may_unmap = u8::from(options.discard);
        }
        Some(space)
    }

    fn start(&mut self, ring: Ring) -> Result<Option<Box<dyn Lane>>, Fault> {
        let Backing { image, options, .. } = &*self.backing;
        let lane = RequestLane::new(ring, self.backing.clone()).map_err(|error| {
            format!(
                "cannot set up io_uring: {error}; it needs Linux 5.10, `sysctl kernel.io_uring_disabled=0`, \
                 and room under `ulimit -l`"
            )
        })?;
        if self.running == 0 {
            lock::take(&image.file, options.read_only)?;
        }
        self.running += 1;
        Ok(Some(Box::new(lane)))
    }

    fn stop(&mut self, _index: usize) -> Option<Ring> {
        self.running -= 1;
        if self.running == 0 {
            lock::release(&self.backing.image.file);
        }
        None
    }
}
