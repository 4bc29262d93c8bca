//! Reads and checks a guest's request (5.2.6).

use skvm_vring::Reader;
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_S_IOERR, VIRTIO_BLK_S_OK, VIRTIO_BLK_S_UNSUPP, VIRTIO_BLK_T_DISCARD,
    VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_GET_ID, VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
    VIRTIO_BLK_T_WRITE_ZEROES, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP,
};

use crate::options::DiskOptions;

/// Requests count in these, whatever the block size.
pub(crate) const SECTOR_LEN: u64 = 512;
/// The type, a reserved word and the sector.
pub(crate) const HEADER_LEN: usize = 16;
/// The longest range that one request may discard or zero: 1 GiB.
pub(crate) const MAX_RANGE_SECTORS: u32 = 1 << 21;

/// The last byte of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Status {
    Ok = VIRTIO_BLK_S_OK,
    Error = VIRTIO_BLK_S_IOERR,
    Unsupported = VIRTIO_BLK_S_UNSUPP,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Write,
    #[default]
    Flush,
    Identify,
    Discard,
    /// Write zeroes, and perhaps give the space back.
    Zero {
        unmap: bool,
    },
}

/// Our copy of a request's header.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    kind: u32,
    sector: u64,
}

impl Header {
    #[inline]
    pub(crate) fn read(request: &mut Reader<'_>) -> Option<Self> {
        let (kind, _reserved, sector) = (request.int()?, request.int::<u32>()?, request.int()?);
        Some(Self { kind, sector })
    }
}

/// A request whose range is whole blocks, all inside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Command {
    pub(crate) kind: Kind,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

impl Command {
    /// Checks a request with this `header`, then `data` to read, then `room` bytes to write before
    /// its status, for an image of `image_len` bytes that zeroes up to `max_zero_sectors` at once.
    #[inline]
    pub(crate) fn parse(
        Header { kind, sector }: Header,
        data: Reader<'_>,
        room: usize,
        (image_len, max_zero_sectors): (u64, u32),
        options: &DiskOptions,
    ) -> Result<Self, Status> {
        let bare = |kind| {
            Ok(Self {
                kind,
                offset: 0,
                len: 0,
            })
        };
        let (kind, sector, len) = match kind {
            VIRTIO_BLK_T_IN => (Kind::Read, sector, room as u64),
            VIRTIO_BLK_T_OUT => (Kind::Write, sector, data.len() as u64),
            VIRTIO_BLK_T_FLUSH => return bare(Kind::Flush),
            VIRTIO_BLK_T_GET_ID => return bare(Kind::Identify),
            VIRTIO_BLK_T_DISCARD if options.discard => match range(data)? {
                (sector, len, 0) => (Kind::Discard, sector, len),
                _ => return Err(Status::Unsupported),
            },
            VIRTIO_BLK_T_WRITE_ZEROES => match range(data)? {
                (_, _, flags) if flags & !VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP != 0 => {
                    return Err(Status::Unsupported);
                }
                (_, len, _) if len > u64::from(max_zero_sectors) * SECTOR_LEN => {
                    return Err(Status::Error);
                }
                (sector, len, flags) => (
                    Kind::Zero {
                        unmap: flags != 0 && options.discard,
                    },
                    sector,
                    len,
                ),
            },
            _ => return Err(Status::Unsupported),
        };
        let offset = sector.checked_mul(SECTOR_LEN).ok_or(Status::Error)?;
        let inside = offset.checked_add(len).is_some_and(|end| end <= image_len);
        let whole_blocks = (offset | len) & u64::from(options.block_size - 1) == 0;
        // Data in the wrong direction must not pass for a successful request of no bytes.
        let misdirected = match kind {
            Kind::Read => !data.is_empty(),
            _ => room != 0 || options.read_only,
        };
        (inside && whole_blocks && !misdirected)
            .then_some(Self { kind, offset, len })
            .ok_or(Status::Error)
    }
}

/// The sector, length in bytes and flags of the one range that we allow in a request.
fn range(mut data: Reader<'_>) -> Result<(u64, u64, u32), Status> {
    let (Some(sector), Some(sectors), Some(flags)) = (data.int(), data.int(), data.int()) else {
        return Err(Status::Error);
    };
    match (data.is_empty(), sectors) {
        (false, _) => Err(Status::Unsupported),
        (true, 0..=MAX_RANGE_SECTORS) => Ok((sector, u64::from(sectors) * SECTOR_LEN, flags)),
        _ => Err(Status::Error),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const IMAGE_LEN: u64 = 64 * SECTOR_LEN;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::with_cases(20_000)
        })]

        #[test]
        fn no_request_reaches_outside_the_image_or_changes_a_read_only_one(
            kind in prop::sample::select(vec![0_u32, 1, 4, 8, 11, 13, 99]),
            sector in prop_oneof![0..80_u64, (0..80_u64).prop_map(|n| (1 << 55) + n), any::<u64>()],
            sectors in prop_oneof![0..80_u32, any::<u32>()],
            flags in 0..3_u32,
            data_len in prop::sample::select(vec![0_usize, 15, 16, 32, 512, 4096]),
            room in prop::sample::select(vec![0_usize, 100, 512, 4096]),
            block_size in prop::sample::select(vec![512_u32, 4096]),
            read_only: bool,
        ) {
            let mut data = [&sector.to_le_bytes()[..], &sectors.to_le_bytes(), &flags.to_le_bytes()].concat();
            data.resize(data_len, 0);
            let options = DiskOptions { read_only, block_size, ..DiskOptions::default() };
            let parsed = Command::parse(Header { kind, sector }, data[..].into(), room, (IMAGE_LEN, 40), &options);
            if let Ok(Command { kind, offset, len }) = parsed {
                prop_assert!(len == 0 || u128::from(offset) == u128::from(sector) * 512);
                prop_assert!(u128::from(offset) + u128::from(len) <= IMAGE_LEN.into());
                prop_assert!(offset % u64::from(block_size) == 0 && len % u64::from(block_size) == 0);
                prop_assert!(len <= 40 * 512 || !matches!(kind, Kind::Zero { .. }), "zeroes {len}");
                prop_assert!(!read_only || matches!(kind, Kind::Read | Kind::Flush | Kind::Identify));
            }
        }
    }
}
