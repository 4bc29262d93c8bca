//! A copy of all of a guest's memory, to show that the device changed only what it was asked to.

use skvm_rig::front::memory::START;
use skvm_rig::front::rdma::{Adapter, Region};

use crate::adapters::MEMORY_LEN;

pub struct Canary(Vec<u8>);

impl Canary {
    pub fn over(adapter: &Adapter) -> Self {
        let mut bytes = vec![0; MEMORY_LEN];
        adapter.memory().read(START, &mut bytes);
        Self(bytes)
    }

    /// From now on, `region` must have `bytes` at `offset`.
    pub fn expect(&mut self, region: &Region, offset: u32, bytes: &[u8]) {
        let offset = region.skew + u64::from(offset);
        for (address, range) in region.pages.spans(offset, bytes.len()) {
            let at = usize::try_from(address - START).unwrap();
            self.0[at..at + range.len()].copy_from_slice(&bytes[range]);
        }
    }

    /// The guest addresses of the pages that differ.
    pub fn changed_pages(&self, adapter: &Adapter) -> impl Iterator<Item = u64> {
        let pages = (START..).step_by(4096).zip(self.0.as_chunks::<4096>().0);
        let changed = pages.filter(|&(at, expected)| adapter.memory().array(at) != *expected);
        changed.map(|(at, _)| at)
    }

    /// Fails if any page differs, but for those of the driver's own rings.
    #[track_caller]
    pub fn check(&self, adapter: &Adapter, what: &str) {
        let is_wrong = |page: &u64| !adapter.own_pages().contains(page);
        let wrong = Vec::from_iter(self.changed_pages(adapter).filter(is_wrong));
        assert!(
            wrong.is_empty(),
            "{what}: the pages {wrong:x?} of {:?} are wrong",
            adapter.gid
        );
    }
}
