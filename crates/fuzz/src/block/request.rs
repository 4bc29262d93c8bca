//! Any request, and what the specification (5.2.6) has a disk do about it.

use std::ops::Range;

use skvm_blk::DiskOptions;
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_T_DISCARD as DISCARD, VIRTIO_BLK_T_FLUSH as FLUSH, VIRTIO_BLK_T_GET_ID as GET_ID,
    VIRTIO_BLK_T_IN as IN, VIRTIO_BLK_T_OUT as OUT, VIRTIO_BLK_T_WRITE_ZEROES as WRITE_ZEROES,
};

use super::image::SIZE;
use crate::input::Input;
use crate::ram::noise;

const HEADER_LEN: usize = 16;
pub(super) const IOERR: u8 = 1;
const UNSUPP: u8 = 2;

/// A request's bytes, and how many it has room for.
pub(crate) struct Request {
    pub(crate) bytes: Vec<u8>,
    pub(crate) room: usize,
}

pub(super) enum Effect {
    /// It has no header or no status, so the device stops.
    Breaks,
    /// With this status.
    Refused(u8),
    Flush,
    Identify,
    Read(Range<usize>),
    Write(Range<usize>, Vec<u8>),
    Discard(Range<usize>),
}

impl Effect {
    /// The bytes of the disk that it is about.
    pub(super) fn range(&self) -> Range<usize> {
        match self {
            Self::Read(range) | Self::Write(range, _) | Self::Discard(range) => range.clone(),
            _ => 0..0,
        }
    }
}

impl Request {
    /// Mostly of whole blocks of `block_size`.
    pub(crate) fn choose(input: &mut Input<'_>, block_size: u32) -> Self {
        let kinds = [IN, OUT, IN, OUT, FLUSH, GET_ID, DISCARD, WRITE_ZEROES];
        let kind = input.pick(&kinds);
        let (block, blocks) = (block_size as usize / 512, SIZE / block_size as usize);
        let sector = (block * input.below(blocks + 2)) as u64;
        let most = if input.rarely() { blocks + 2 } else { 4 };
        let (sector, sectors) = (input.mostly(sector), block * input.below(most));
        let mut bytes = [input.mostly(kind.into()), sector]
            .map(u64::to_le_bytes)
            .concat();
        let mut room = 1_usize;
        match kind {
            IN => room += 512 * sectors,
            OUT => bytes.extend_from_slice(noise(input.u8(), 512 * sectors)),
            GET_ID => room += 20,
            DISCARD | WRITE_ZEROES => {
                let unmap = u64::from(kind == WRITE_ZEROES && input.flag());
                let rest = input.mostly(sectors as u64 | unmap << 32);
                bytes.extend([sector, rest].map(u64::to_le_bytes).as_flattened());
            }
            _ => {}
        }
        if input.rarely() {
            let change = usize::from(input.number16());
            match input.below(4) {
                0 => room += change,
                1 => room = room.saturating_sub(change),
                2 => bytes.resize(bytes.len() + change, 0x55),
                _ => bytes.truncate(bytes.len().saturating_sub(change)),
            }
        }
        Self { bytes, room }
    }

    pub(super) fn effect(&self, options: &DiskOptions) -> Effect {
        let (Some((header, data)), Some(room)) = (
            self.bytes.split_at_checked(HEADER_LEN),
            self.room.checked_sub(1),
        ) else {
            return Effect::Breaks;
        };
        let number = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0_u128, |sum, &it| sum << 8 | u128::from(it))
        };
        let (kind, sector) = (
            u32::try_from(number(&header[..4])).unwrap(),
            number(&header[8..]),
        );
        let may_write = room == 0 && !options.read_only;
        let (sector, len, is_allowed) = match kind {
            FLUSH => return Effect::Flush,
            GET_ID => return Effect::Identify,
            IN => (sector, room as u128, data.is_empty()),
            OUT => (sector, data.len() as u128, may_write),
            DISCARD if !options.discard => return Effect::Refused(UNSUPP),
            DISCARD | WRITE_ZEROES if data.len() < 16 => return Effect::Refused(IOERR),
            DISCARD | WRITE_ZEROES if data.len() == 16 => {
                let (sectors, flags) = (number(&data[8..12]), number(&data[12..]));
                if sectors <= 1 << 21 && flags > u128::from(kind == WRITE_ZEROES) {
                    return Effect::Refused(UNSUPP);
                }
                (number(&data[..8]), 512 * sectors, may_write)
            }
            _ => return Effect::Refused(UNSUPP),
        };
        let (start, block) = (512 * sector, u128::from(options.block_size));
        if !is_allowed || start % block != 0 || len % block != 0 || start + len > SIZE as u128 {
            return Effect::Refused(IOERR);
        }
        let range = usize::try_from(start).unwrap()..usize::try_from(start + len).unwrap();
        match kind {
            IN => Effect::Read(range),
            OUT => Effect::Write(range, data.to_vec()),
            DISCARD => Effect::Discard(range),
            _ => Effect::Write(range.clone(), vec![0; range.len()]),
        }
    }
}
