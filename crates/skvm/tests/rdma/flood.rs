//! Writes of a gigabyte each, which need little memory: their regions have the same pages many times.

use std::sync::atomic::Ordering::SeqCst;

use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{Adapter, Endpoint, PAGE, Pages, Region, Request, Spread, Status};

use crate::adapters::pair;
use crate::traffic::eventually;

pub const LEN: u32 = 1 << 30;
/// The bytes of a region that are distinct.
pub const DISTINCT: u32 = 1 << 20;

pub struct Flood {
    pub near: Endpoint,
    pub far: Endpoint,
    pub from: Region,
    pub to: Region,
}

/// A region of [`LEN`] bytes, in which `pages` repeat.
pub fn vast(adapter: &mut Adapter, pages: &Pages) -> Region {
    let count = usize::try_from(u64::from(LEN) / PAGE).unwrap();
    let all = Pages::at(
        adapter.memory(),
        pages.list().iter().copied().cycle().take(count),
    );
    adapter.register(adapter.domain, &all, 0, LEN, ALL).unwrap()
}

impl Flood {
    /// Makes all ready, but posts nothing.
    pub fn between(a: &mut Adapter, b: &mut Adapter) -> Self {
        let (near, far) = pair(a, b);
        let [from, to] = [a, b].map(|it| vast(it, &it.pages(DISTINCT.into(), Spread::Contiguous)));
        Self {
            near,
            far,
            from,
            to,
        }
    }

    /// Posts the writes 1 to 15, and waits until the first is under way.
    #[track_caller]
    pub fn begin(&mut self) {
        for id in 1..=15 {
            let pieces = [self.from.whole()];
            self.near
                .post(&Request::write(&pieces, self.to.remote(0)).id(id))
                .unwrap();
        }
        self.expect_progress();
    }

    #[track_caller]
    pub fn expect_progress(&self) {
        let (word, sent) = (self.to.u64(0), self.from.u64(0).load(SeqCst));
        word.store(!sent, SeqCst);
        eventually("the write went on", || word.load(SeqCst) == sent);
    }

    /// Fails if the device still writes to the target.
    #[track_caller]
    pub fn expect_end(&self) {
        let zeroes = vec![0; DISTINCT as usize];
        self.to.write(0, &zeroes);
        crate::adapters::linger();
        assert!(self.to.read(0, DISTINCT) == zeroes, "the write goes on");
    }

    /// Takes the completions of all the writes, and returns the status of the first that failed.
    #[track_caller]
    pub fn failure(&mut self) -> Status {
        let mut statuses = Vec::new();
        for id in 1..=15 {
            let done = self.near.sent.wait().unwrap();
            assert_eq!(done.id, id);
            statuses.push(done.status);
        }
        let mut failed = statuses.into_iter().skip_while(|&it| it == Status::Success);
        let first = failed.next().expect("every write succeeded");
        assert!(failed.all(|status| status == Status::Flushed));
        first
    }
}
