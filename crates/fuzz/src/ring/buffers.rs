//! Reads and writes a chain's buffers in all the ways that devices do, and checks what comes of it.

use std::ops::Range;

use skvm_vring::{Chain, Segment};

use super::model;
use crate::input::Input;
use crate::ram::{Ram, cut, noise};

/// Checks that `chain` has the id and the shape of `model`.
pub(super) fn compare(chain: Chain<'_>, model: &model::Chain) {
    fn side(len: u32, segments: impl Iterator<Item = Segment>, pieces: &[Range<usize>]) {
        let lens = || pieces.iter().map(Range::len).filter(|&len| len > 0);
        assert_eq!(len as usize, lens().sum::<usize>(), "a chain's length");
        let found = segments.map(|segment| segment.len).filter(|&len| len > 0);
        assert!(found.eq(lens()), "a chain's segments are not {pieces:x?}");
    }
    assert_eq!(chain.id(), model.id, "a chain's id");
    side(chain.readable(), chain.reader().segments(), &model.readable);
    side(chain.writable(), chain.writer().segments(), &model.writable);
    assert!(chain.only_reader().is_none() || chain.writable() == 0);
    assert!(chain.only_writer().is_none() || chain.readable() == 0);
}

/// Reads some of the chain, and writes some. Returns how far the writes reach.
pub(super) fn serve(
    chain: Chain<'_>,
    model: &model::Chain,
    ram: &mut Ram,
    input: &mut Input<'_>,
) -> u32 {
    compare(chain, model);
    let (skip, len) = (input.number16().into(), input.number16().into());
    let (mut reader, mut found) = (chain.reader(), vec![0; len]);
    reader.prefetch(skip, len);
    reader.skip(skip);
    let first = reader.take(len).int::<u32>();
    let count = reader.adjacent().unwrap_or(reader).read(&mut found);
    let expected = ram.gather(&cut(&model.readable, skip, len));
    assert!(found[..count] == expected, "the bytes read differ");
    assert_eq!(
        first,
        expected.first_chunk().copied().map(u32::from_le_bytes)
    );

    let mut writer = chain.writer();
    writer.prefetch(skip, len);
    writer.skip(skip);
    let bytes = noise(input.u8(), len + 16);
    let ([plain, updated, ..], _) = bytes.as_chunks() else {
        unreachable!()
    };
    writer.int(u64::from_le_bytes(*plain));
    let before = writer.len();
    let copied = writer.write(&bytes[8..][..len]);
    assert_eq!(copied, len.min(before), "the count of bytes written");
    // Pieces may overlap, and then the later write wins.
    ram.scatter(&cut(&model.writable, skip, 8 + len), bytes);
    let last = cut(&model.writable, skip + 8 + len, 8);
    writer.update(u64::from_le_bytes(*updated));
    if ram.gather(&last) != updated {
        ram.scatter(&last, updated);
    }
    chain.writable() - u32::try_from(writer.len()).unwrap()
}
