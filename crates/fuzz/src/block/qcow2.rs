//! Makes and reads small qcow2 files, by no code of the device's.

/// Which cluster holds what, after the header.
const REFCOUNT_TABLE: usize = 1;
const REFCOUNT_BLOCK: usize = 2;
const L1: usize = 3;
const L2: usize = 4;
const DATA: usize = 5;
pub(super) const CLUSTERS: usize = 6;

const COPIED: u64 = 1 << 63;
const ZERO: u64 = 1;
const OFFSET: u64 = 0x00ff_ffff_ffff_fe00;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) version: u8,
    pub(super) cluster_bits: u8,
    pub(super) has_backing: bool,
}

impl Shape {
    pub(super) fn cluster_len(self) -> usize {
        1 << self.cluster_bits
    }

    /// An image of `size` bytes, in which only the second cluster is allocated, and holds `data`.
    pub(super) fn create(self, size: usize, data: &[u8]) -> Vec<u8> {
        let len = self.cluster_len();
        let mut file = vec![0; CLUSTERS * len];
        let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
        let offset = |cluster: usize| (cluster * len) as u64;
        put(0, b"QFI\xfb");
        put(7, &[self.version]);
        put(23, &[self.cluster_bits]);
        put(24, &(size as u64).to_be_bytes());
        put(32, &(size.div_ceil(len * len / 8) as u64).to_be_bytes());
        put(40, &offset(L1).to_be_bytes());
        put(48, &offset(REFCOUNT_TABLE).to_be_bytes());
        put(59, &[1]);
        if self.version == 3 {
            // Refcounts of 16 bits, and the header's length.
            put(96, &[0, 0, 0, 4, 0, 0, 0, 104]);
        }
        if self.has_backing {
            put(15, &[128, 0, 0, 0, 4]);
            put(128, b"base");
            let extension = if self.version == 3 { 104 } else { 72 };
            put(extension, b"\xe2\x79\x2a\xca\0\0\0\x03raw");
        }
        put(REFCOUNT_TABLE * len, &offset(REFCOUNT_BLOCK).to_be_bytes());
        put(REFCOUNT_BLOCK * len, &[0, 1].repeat(CLUSTERS));
        put(L1 * len, &(COPIED | offset(L2)).to_be_bytes());
        put(L2 * len + 8, &(COPIED | offset(DATA)).to_be_bytes());
        put(DATA * len, &data[..len]);
        file
    }

    /// Lays the clusters of `file` over `disk`, which is the backing file's content or zeroes.
    /// Each cluster in use must have one use, and a refcount that says so.
    pub(super) fn read(self, file: &[u8], disk: &mut [u8]) {
        let len = self.cluster_len();
        let word = |at: usize| {
            file.get(at..at + 8)
                .map_or([0; 8], |it| it.try_into().unwrap())
        };
        let offset = |at| usize::try_from(u64::from_be_bytes(word(at)) & OFFSET).unwrap();
        let mut in_use = vec![0, offset(40), offset(48)];
        for (index, cluster) in disk.chunks_mut(len).enumerate() {
            let (table, slot) = (
                offset(offset(40) + 8 * (index / (len / 8))),
                index % (len / 8),
            );
            if table == 0 {
                continue;
            }
            in_use.extend((slot == 0).then_some(table));
            let (entry, data) = (word(table + 8 * slot), offset(table + 8 * slot));
            in_use.extend((data != 0).then_some(data));
            if u64::from_be_bytes(entry) & ZERO != 0 {
                assert_eq!(self.version, 3, "version 2 has no zero clusters");
                cluster.fill(0);
            } else if data != 0 {
                // A file may end within its last cluster.
                let stored = &file[data.min(file.len())..file.len().min(data + cluster.len())];
                cluster.fill(0);
                cluster[..stored.len()].copy_from_slice(stored);
            }
        }
        for &at in &in_use {
            let block = offset(offset(48) + 8 * (at / len / (len / 2)));
            let count = &word(block + 2 * (at / len % (len / 2)))[..2];
            assert!(
                block != 0 && count == [0, 1],
                "the refcount of {at:#x} is {count:?}"
            );
        }
        in_use.sort_unstable();
        assert!(in_use.is_sorted_by(|a, b| a < b), "a cluster has two uses");
    }
}
