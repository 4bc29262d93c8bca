//! A copy of all of a guest's memory, to show that the device changed only what it was asked to.

use skvm_rig::front::memory::START;
use skvm_rig::front::rdma::{Adapter, PAGE, Region};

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

    /// Fails if any page differs, but for those of the driver's own rings.
    #[track_caller]
    pub fn check(&self, adapter: &Adapter, what: &str) {
        let addresses = (START..).step_by(4096);
        for (address, expected) in addresses.zip(self.0.as_chunks::<4096>().0) {
            let found = adapter.memory().array(address);
            if found != *expected && !adapter.own_pages().contains(&address) {
                let differs = |(_, (a, b)): &(u64, (&u8, &u8))| a != b;
                let first = (0..PAGE).zip(found.iter().zip(expected)).find(differs);
                let at = address + first.unwrap().0;
                panic!("{what}: the byte at {at:#x} of {:?} is wrong", adapter.gid);
            }
        }
    }
}
