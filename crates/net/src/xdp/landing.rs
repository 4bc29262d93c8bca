//! Where in a guest's receive buffer the kernel may put a frame.
//!
//! The kernel owns a whole chunk, and puts the frame [`HEADROOM`] bytes into it. The guest reads
//! the frame right after the virtio-net header. So the frame lands in its place only if the buffer
//! also has the bytes before that place in memory. In any other buffer it lands further in, and
//! is moved up.

use std::ops::Range;

use skvm_xdp::HEADROOM;

/// How many of a buffer's pieces are looked at.
pub(super) const PIECES: usize = 4;
/// A card cannot write across the end of a page, unless the next is adjacent for it too.
const PAGE: usize = 4096;
const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Landing {
    /// The address of the chunk.
    pub(super) chunk: usize,
    /// How far into the buffer the frame then starts.
    pub(super) position: usize,
}

/// A chunk of `chunk_len` bytes that lies wholly in `pieces`, the addresses of a buffer's first
/// bytes in their order, and in one page.
pub(super) fn find(
    pieces: &[Range<usize>],
    header_len: usize,
    chunk_len: usize,
) -> Option<Landing> {
    let in_one_page = |chunk: usize| chunk % PAGE + chunk_len <= PAGE;
    let placed = || {
        pieces.iter().scan(0, |position, piece| {
            *position += piece.len();
            Some((*position - piece.len(), piece))
        })
    };
    let in_place = || {
        let (position, piece) = placed().find(|(at, piece)| at + piece.len() > header_len)?;
        let frame = piece.start + (header_len - position);
        let chunk = frame.checked_sub(HEADROOM)?;
        (in_one_page(chunk) && chunk + chunk_len <= piece.end && covers(pieces, chunk..frame))
            .then_some(Landing {
                chunk,
                position: header_len,
            })
    };
    let further_in = |(position, piece): (usize, &Range<usize>)| {
        let starts = [CACHE_LINE, PAGE].map(|unit| piece.start.next_multiple_of(unit));
        let chunk = starts
            .into_iter()
            .find(|&chunk| in_one_page(chunk) && chunk + chunk_len <= piece.end)?;
        Some(Landing {
            chunk,
            position: position + (chunk - piece.start) + HEADROOM,
        })
    };
    in_place().or_else(|| placed().find_map(further_in))
}

fn covers(pieces: &[Range<usize>], mut wanted: Range<usize>) -> bool {
    while !wanted.is_empty() {
        match pieces.iter().find(|piece| piece.contains(&wanted.start)) {
            Some(piece) => wanted.start = piece.end,
            None => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn of_the_three_kinds_of_buffer_that_linux_posts_only_the_big_holds_a_chunk() {
        let one = |len: usize| find(std::slice::from_ref(&(0x8000..0x8000 + len)), 12, 2048);
        assert_eq!([one(1530), one(1536)], [None, None]);
        let big = [0x8000..0x800c, 0x8020..0x9000, 0x3000..0x4000];
        let landing = |chunk, position| Some(Landing { chunk, position });
        assert_eq!(find(&big, 12, 2304), landing(0x8040, 12 + 32 + 256));
        assert_eq!(find(&big, 12, 4096), landing(0x3000, 12 + 4064 + 256));
    }

    #[test]
    fn a_frame_lands_in_place_only_if_every_byte_of_its_headroom_is_posted() {
        let with = |headroom| find(&[0x80f4..0x8800, headroom], 12, 2048);
        assert_eq!(
            with(0x8000..0x80f4),
            Some(Landing {
                chunk: 0x8000,
                position: 12
            })
        );
        assert_eq!([with(0x8001..0x80f4), with(0x8000..0x80f3)], [None, None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::with_cases(5000)
        })]

        #[test]
        fn a_chunk_is_all_in_the_buffer_and_its_frame_is_where_the_position_says(
            pieces in prop::collection::vec((0..40_usize, 0..30_usize), 0..=PIECES),
            grain in prop::sample::select(vec![122_usize, 128]),
            header_len in prop::sample::select(vec![10_usize, 12]),
        ) {
            let pieces = Vec::from_iter(pieces.iter().map(|(at, len)| at * grain..(at + len) * grain));
            if let Some(Landing { chunk, position }) = find(&pieces, header_len, 2048) {
                let posted = |address| pieces.iter().any(|piece| piece.contains(&address));
                prop_assert!((chunk..chunk + 2048).all(posted) && position >= header_len);
                prop_assert_eq!(chunk / PAGE, (chunk + 2047) / PAGE);
                let frame = pieces.iter().cloned().flatten().skip(position).take(2048 - HEADROOM);
                prop_assert!(frame.eq(chunk + HEADROOM..chunk + 2048));
            }
        }
    }
}
