//! Reads and checks a qcow2 header, which may come from anywhere.
//!
//! `imago` reads it again. It would serve an encrypted image as if it were plain, write to one
//! while it opens it, and panic on some damage, so it sees only what has passed here.

use std::io;
use std::ops::Range;

use super::backing::Backing;
use crate::layer::{Layer, in_memory};

const MAGIC: &[u8] = b"QFI\xfb";
pub(super) const V2_LEN: usize = 72;
const V3_LEN: usize = 104;
/// The offset and the length of the refcount table, which move when it grows.
pub(super) const REFCOUNT_TABLE_FIELDS: Range<usize> = 48..60;
/// QEMU's limits.
const MAX_L1_LEN: u64 = 32 << 20;
const MAX_REFCOUNT_TABLE_LEN: u64 = 8 << 20;
const MAX_NAME_LEN: usize = 1023;
/// Table entries have room for no higher offset.
const MAX_OFFSET: u64 = 1 << 56;

const BACKING_FORMAT: u64 = 0xe279_2aca;
const FEATURE_NAMES: u64 = 0x6803_f857;
const FEATURE_NAME_LEN: usize = 48;

/// Why a qcow2 image cannot be served. Each text follows the image's name.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum HeaderError {
    #[error("cannot be read: {0}")]
    Read(#[from] io::Error),
    #[error("is not qcow2; ask `qemu-img info`, and correct the format that is stated for it")]
    Magic,
    #[error("is qcow version {0}, not 2 or 3; copy it with `qemu-img convert -O qcow2`")]
    Version(u64),
    #[error("is encrypted; decrypt it with `qemu-img convert`, onto a dm-crypt device if need be")]
    Encrypted,
    #[error("has stale refcounts, from a crash with `lazy_refcounts`; run `qemu-img check -r all`")]
    Dirty,
    #[error("is marked as corrupt; run `qemu-img check -r all`")]
    Corrupt,
    #[error("has an external data file; if you trust it, copy it with `qemu-img convert -O qcow2`")]
    DataFile,
    #[error("is compressed with zstd; copy it with `qemu-img convert -O qcow2`")]
    Zstd,
    #[error("has extended L2 entries; copy it with `qemu-img convert -O qcow2`")]
    Subclusters,
    #[error(
        "has dirty bitmaps, which would miss the guest's writes; remove them with `qemu-img bitmap --remove`"
    )]
    Bitmaps,
    #[error("has a feature that skvm does not know; copy it with `qemu-img convert -O qcow2`")]
    Unknown,
    #[error("is damaged: {0}; run `qemu-img check`")]
    Damaged(&'static str),
    #[error(
        "has another backing file or cluster size than when it was opened; put that back, or restart the VM or skvm"
    )]
    Changed,
}

impl From<HeaderError> for io::Error {
    fn from(error: HeaderError) -> Self {
        match error {
            HeaderError::Read(error) => error,
            other => Self::other(format!("a qcow2 file {other}")),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Header {
    pub(crate) cluster_bits: u32,
    /// Of the disk, in bytes.
    pub(crate) size: u64,
    pub(crate) backing: Option<Backing>,
    /// Version 2 has no way to mark a cluster as zeroes.
    pub(crate) has_zero_clusters: bool,
    pub(super) refcount_bits: usize,
    pub(super) l1: Range<u64>,
    pub(super) refcount_table: Range<u64>,
}

/// The big-endian number in `bytes`.
pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), HeaderError> {
    holds.then_some(()).ok_or(HeaderError::Damaged(otherwise))
}

impl Header {
    pub(crate) fn read(layer: &Layer, writable: bool) -> Result<Self, HeaderError> {
        let mut start = [0; V2_LEN];
        layer.read_at(&mut start, 0)?;
        let mut cluster = vec![0; 1 << cluster_bits(&start)?];
        layer.read_at(&mut cluster, 0)?;
        Self::parse(&cluster, writable)
    }

    pub(crate) fn cluster_len(&self) -> u64 {
        1 << self.cluster_bits
    }

    /// `cluster` is the file's first, and has at least 512 bytes.
    fn parse(cluster: &[u8], writable: bool) -> Result<Self, HeaderError> {
        let field = |at: usize, len: usize| number(&cluster[at..at + len]);
        let (cluster_bits, is_v3) = (cluster_bits(cluster)?, field(4, 4) == 3);
        if field(32, 4) != 0 {
            return Err(HeaderError::Encrypted);
        }
        let (mut refcount_order, mut len) = (4, V2_LEN);
        if is_v3 {
            check_features(field(72, 8), if writable { field(88, 8) } else { 0 })?;
            (refcount_order, len) = (field(96, 4), in_memory(field(100, 4)));
            require(refcount_order <= 6, "its refcounts are too wide")?;
            require(len >= V3_LEN, "its header is too short")?;
        }
        let (size, l1_entries) = (field(24, 8), field(36, 4));
        let per_l1_entry = 1 << (2 * cluster_bits - 3);
        require(
            size.div_ceil(per_l1_entry) <= l1_entries,
            "its L1 table is too short",
        )?;
        let l1 = table(field(40, 8), 8 * l1_entries, MAX_L1_LEN, cluster_bits)?;
        let refcount_table = refcount_table(cluster, cluster_bits)?;
        let apart = l1.end <= refcount_table.start || refcount_table.end <= l1.start;
        require(apart, "its tables overlap")?;

        let (name_at, name_len) = (in_memory(field(8, 8)), in_memory(field(16, 4)));
        let end = if name_at == 0 { cluster.len() } else { name_at };
        let extensions = cluster.get(len..end);
        let extensions = extensions.ok_or(HeaderError::Damaged("its header is too long"))?;
        let format = backing_format(extensions, is_v3)?;
        let mut backing = None;
        if name_at != 0 && name_len != 0 {
            let name = cluster[name_at..].get(..name_len);
            let name = name.filter(|name| name.len() <= MAX_NAME_LEN);
            let name = name.and_then(|name| str::from_utf8(name).ok());
            let unfit = HeaderError::Damaged("its backing file's name is too long, or not UTF-8");
            let name = name.ok_or(unfit)?.to_owned();
            backing = Some(Backing { name, format });
        }
        Ok(Self {
            cluster_bits,
            size,
            backing,
            has_zero_clusters: is_v3,
            refcount_bits: 1 << refcount_order,
            l1,
            refcount_table,
        })
    }
}

fn cluster_bits(header: &[u8]) -> Result<u32, HeaderError> {
    match (
        number(&header[4..8]),
        u32::try_from(number(&header[20..24])),
    ) {
        _ if !header.starts_with(MAGIC) => Err(HeaderError::Magic),
        (2 | 3, Ok(bits @ 9..=21)) => Ok(bits),
        (2 | 3, _) => Err(HeaderError::Damaged("its cluster size is impossible")),
        (version, _) => Err(HeaderError::Version(version)),
    }
}

/// A writer would have to clear the `autoclear` features, and so spoil what they stand for.
fn check_features(incompatible: u64, autoclear: u64) -> Result<(), HeaderError> {
    Err(match (incompatible.checked_ilog2(), autoclear) {
        (None, 0) => return Ok(()),
        (None, 1) => HeaderError::Bitmaps,
        (Some(0), _) => HeaderError::Dirty,
        (Some(1), _) => HeaderError::Corrupt,
        (Some(2), _) => HeaderError::DataFile,
        (Some(3), _) => HeaderError::Zstd,
        (Some(4), _) => HeaderError::Subclusters,
        _ => HeaderError::Unknown,
    })
}

fn table(offset: u64, len: u64, most: u64, cluster_bits: u32) -> Result<Range<u64>, HeaderError> {
    let is_placed = offset.is_multiple_of(1 << cluster_bits) && offset < MAX_OFFSET;
    require(
        is_placed && (offset > 0 || len == 0),
        "a table is misplaced",
    )?;
    require(len <= most, "a table is too long")?;
    Ok(offset..offset + len)
}

/// Where `header` says that the refcount table is.
pub(super) fn refcount_table(header: &[u8], cluster_bits: u32) -> Result<Range<u64>, HeaderError> {
    let (offset, clusters) = header[REFCOUNT_TABLE_FIELDS].split_at(8);
    let len = number(clusters) << cluster_bits;
    require(len > 0, "it has no refcount table")?;
    table(number(offset), len, MAX_REFCOUNT_TABLE_LEN, cluster_bits)
}

/// Checks the header's extensions, and finds the one that states the backing file's format.
/// An old image of version 2 has no mark at their end.
fn backing_format(mut extensions: &[u8], must_end: bool) -> Result<Option<String>, HeaderError> {
    const CUT: &str = "its header's extensions are cut short";
    let mut format = None;
    while let Some((head, rest)) = extensions.split_at_checked(8) {
        let (kind, len) = (number(&head[..4]), in_memory(number(&head[4..])));
        let data = rest.get(..len).ok_or(HeaderError::Damaged(CUT))?;
        match kind {
            0 => return Ok(format),
            BACKING_FORMAT => {
                let first = format.replace(String::from_utf8_lossy(data).into_owned());
                require(
                    first.is_none(),
                    "it states two formats for its backing file",
                )?;
            }
            FEATURE_NAMES => require(len.is_multiple_of(FEATURE_NAME_LEN), CUT)?,
            _ => {}
        }
        extensions = rest.get(len.next_multiple_of(8)..).unwrap_or_default();
    }
    require(!must_end, CUT).map(|()| format)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Of 32 KiB in clusters of 512 bytes, on the raw file `base`.
    fn sound() -> Vec<u8> {
        let mut cluster = vec![0; 512];
        let fields: [(usize, &[u8]); 15] = [
            (0, MAGIC),
            (7, &[3]),
            (15, &[128]),
            (19, &[4]),
            (23, &[9]),
            (30, &[128]),
            (39, &[1]),
            (46, &[6]),
            (54, &[2]),
            (59, &[1]),
            (99, &[4]),
            (103, &[104]),
            (104, &[0xe2, 0x79, 0x2a, 0xca, 0, 0, 0, 3]),
            (112, b"raw"),
            (128, b"base"),
        ];
        for (at, bytes) in fields {
            cluster[at..][..bytes.len()].copy_from_slice(bytes);
        }
        cluster
    }

    #[test]
    fn a_sound_header_gives_its_size_and_backing_file() {
        let header = Header::parse(&sound(), true).unwrap();
        let (name, format) = ("base".into(), Some("raw".into()));
        assert_eq!(header.backing, Some(Backing { name, format }));
        assert_eq!((header.size, header.l1), (32 << 10, 1536..1544));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5),
            failure_persistence: None,
            ..ProptestConfig::with_cases(20_000)
        })]

        #[test]
        fn whatever_header_passes_has_bounded_tables_that_cover_its_disk(
            changes in prop::collection::vec((0..136_usize, prop_oneof![any::<u8>(), 0..4_u8]), 1..4),
        ) {
            let mut cluster = sound();
            for (at, byte) in changes {
                cluster[at] = byte;
            }
            if let Ok(header) = Header::parse(&cluster, true) {
                let l1_len = header.l1.end - header.l1.start;
                prop_assert!(l1_len <= MAX_L1_LEN && header.refcount_bits <= 64);
                prop_assert!(header.size <= l1_len / 8 * (header.cluster_len().pow(2) / 8));
                prop_assert!(header.refcount_table.start >= header.cluster_len());
            }
        }
    }
}
