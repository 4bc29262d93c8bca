//! Memory regions, and the ways to name a part of one.

use std::sync::atomic::AtomicU64;

use super::{Adapter, Pages, Spread, command};
use crate::front::Result;

/// What a region or a queue pair allows, as masks.
pub mod access {
    /// Only the owner's reads, which are always allowed.
    pub const NONE: u32 = 0;
    /// The owner may receive and read into it.
    pub const LOCAL_WRITE: u32 = 1;
    /// A peer may write.
    pub const REMOTE_WRITE: u32 = 2;
    /// A peer may read.
    pub const REMOTE_READ: u32 = 4;
    /// A peer may use atomics.
    pub const ATOMIC: u32 = 8;
    /// All of these.
    pub const ALL: u32 = 15;
}

/// Where regions lie for their program: nowhere near a guest-physical address.
const VIRTUAL: u64 = 0x7f00_0000_0000;

/// An entry of a scatter list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// A virtual address.
    pub address: u64,
    /// A length in bytes.
    pub len: u32,
    /// The key of a region that holds it.
    pub key: u32,
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// A virtual address.
    pub address: u64,
    /// The key of a region that holds it.
    pub key: u32,
}

/// Registered memory. Offsets count from its first byte.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its key, for local and remote use.
    pub key: u32,
    /// The virtual address of its first byte.
    pub address: u64,
    /// Its size in bytes.
    pub len: u32,
    /// The pages that hold it.
    pub pages: Pages,
    /// The offset of its first byte in those.
    pub skew: u64,
}

impl Region {
    /// Names `len` bytes at `offset`, whether or not it has them.
    #[inline]
    pub fn piece(&self, offset: u32, len: u32) -> Piece {
        let Remote { address, key } = self.remote(offset);
        Piece { address, len, key }
    }

    /// Names all of it.
    pub fn whole(&self) -> Piece {
        self.piece(0, self.len)
    }

    /// Names `offset` for a peer.
    #[inline]
    pub fn remote(&self, offset: u32) -> Remote {
        Remote {
            address: self.address.wrapping_add(offset.into()),
            key: self.key,
        }
    }

    /// Copies `bytes` to `offset`.
    #[inline]
    pub fn write(&self, offset: u32, bytes: &[u8]) {
        self.pages.write(self.skew + u64::from(offset), bytes);
    }

    /// The `len` bytes at `offset`.
    pub fn read(&self, offset: u32, len: u32) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.pages.read(self.skew + u64::from(offset), &mut bytes);
        bytes
    }

    /// All its bytes.
    pub fn bytes(&self) -> Vec<u8> {
        self.read(0, self.len)
    }

    /// The aligned 64-bit field at `offset`.
    #[inline]
    pub fn u64(&self, offset: u32) -> &AtomicU64 {
        self.pages.u64(self.skew + u64::from(offset))
    }
}

impl Adapter {
    /// Registers `len` new bytes in the adapter's own domain: scattered, and not at a page's start.
    pub fn region(&mut self, len: u32, access: u32) -> Result<Region> {
        self.region_in(self.domain, len, access)
    }

    /// The same in any protection domain.
    pub fn region_in(&mut self, domain: u32, len: u32, access: u32) -> Result<Region> {
        let skew = 1000;
        let pages = self.pages(skew + u64::from(len), Spread::Scattered);
        self.register(domain, &pages, skew, len, access)
    }

    /// Registers the `len` bytes that start `skew` bytes into `pages`.
    pub fn register(
        &mut self,
        domain: u32,
        pages: &Pages,
        skew: u64,
        len: u32,
        access: u32,
    ) -> Result<Region> {
        let address = VIRTUAL + (pages.list().first().unwrap_or(&0) << 4) + skew;
        self.add_pages(pages)?;
        let key = self.create(&[
            command::CREATE_MR,
            domain.into(),
            access.into(),
            address,
            len.into(),
            skew,
        ])?;
        Ok(Region {
            key,
            address,
            len,
            pages: pages.clone(),
            skew,
        })
    }

    /// Destroys a region. Its bytes stay readable here.
    pub fn deregister(&mut self, region: &Region) -> Result<()> {
        self.destroy(command::DESTROY_MR, region.key)
    }
}
