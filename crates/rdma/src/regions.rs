//! Memory regions: every access to a guest's data passes their checks.

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use skvm_vring::{GuestMemory, Span};

use crate::abi::MAX_PIECES;
use crate::pages::Pages;

pub(crate) struct Region {
    pub(crate) domain: u32,
    pub(crate) access: u8,
    /// The virtual address of its first byte.
    pub(crate) address: u64,
    pub(crate) len: u64,
    /// Where that byte is in `pages`, which have all of them.
    pub(crate) offset: u64,
    pub(crate) pages: Pages,
}

/// Bytes that a request names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub(crate) address: u64,
    pub(crate) len: u32,
    pub(crate) key: u32,
}

pub(crate) type Pieces = ArrayVec<Piece, MAX_PIECES>;

pub(crate) fn total_len(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|piece| u64::from(piece.len)).sum()
}

/// On whose behalf an access is made, and the rights that it needs.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) domain: u32,
    pub(crate) needs: u8,
}

/// By their keys, which are random, so that a guest can neither guess them nor make them collide.
#[derive(Default)]
pub(crate) struct Regions(FxHashMap<u32, Region>);

pub(crate) fn random() -> Result<u32, Errno> {
    let mut bytes = [0; 4];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(u32::from_ne_bytes(bytes))
}

impl Regions {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns its key.
    pub(crate) fn insert(&mut self, region: Region) -> Result<u32, Errno> {
        loop {
            let key = random()?;
            if key != 0 && !self.0.contains_key(&key) {
                self.0.insert(key, region);
                return Ok(key);
            }
        }
    }

    pub(crate) fn remove(&mut self, key: u32) -> Option<Region> {
        self.0.remove(&key)
    }

    /// The pages of `piece`, and its offset in them, if `claim` holds for all of it.
    #[inline]
    pub(crate) fn find(&self, piece: Piece, claim: Claim) -> Option<(&Pages, u64)> {
        let region = self.0.get(&piece.key)?;
        let start = piece.address.checked_sub(region.address)?;
        let is_inside = start.checked_add(piece.len.into())? <= region.len;
        let is_allowed = region.domain == claim.domain && claim.needs & !region.access == 0;
        (is_inside && is_allowed).then(|| (&region.pages, region.offset + start))
    }

    /// Whether `claim` holds for each of `pieces`. One without bytes needs no key.
    #[inline]
    pub(crate) fn allow(&self, pieces: &[Piece], claim: Claim) -> bool {
        (pieces.iter()).all(|&piece| piece.len == 0 || self.find(piece, claim).is_some())
    }

    /// Shows `visit` the `len` bytes of `pieces` from `skip` on, until it returns false. `None` if `claim`
    /// does not hold for them now, or if they are not in `memory`.
    #[inline]
    pub(crate) fn walk<'a>(
        &self,
        memory: &'a GuestMemory,
        (pieces, claim): (&[Piece], Claim),
        (mut skip, mut len): (u32, u32),
        mut visit: impl FnMut(Span<'a>) -> bool,
    ) -> Option<()> {
        for &piece in pieces {
            let skipped = skip.min(piece.len);
            let here = len.min(piece.len - skipped);
            (skip, len) = (skip - skipped, len - here);
            if here > 0 {
                let (pages, offset) = self.find(piece, claim)?;
                if !pages.walk(
                    memory,
                    offset + u64::from(skipped),
                    here as usize,
                    &mut visit,
                )? {
                    return Some(());
                }
            }
        }
        (len == 0).then_some(())
    }
}
