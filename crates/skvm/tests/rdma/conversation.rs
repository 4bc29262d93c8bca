//! Numbered traffic of every kind, which fails the test if any of it is lost, repeated or changed.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use skvm_rig::front::frame::pattern;
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{
    Adapter, Completion, CompletionQueue, Endpoint, Region, Request, Status,
};

use crate::adapters::pair;
use crate::host::Host;
use crate::traffic::Background;

/// Long enough to be interrupted.
const LEN: u32 = 150_000;
/// Where each kind of request leaves its bytes.
const WRITTEN: u32 = 8;
const COPIED: u32 = WRITTEN + LEN;

pub struct Conversation {
    pub near: Endpoint,
    pub far: Endpoint,
    pub here: Region,
    pub there: Region,
    rounds: u64,
}

impl Conversation {
    #[track_caller]
    pub fn between(a: &mut Adapter, b: &mut Adapter) -> Self {
        let (near, far) = pair(a, b);
        let [here, there] = [a, b].map(|it| it.region(COPIED + LEN, ALL).unwrap());
        there.u64(0).store(0, SeqCst);
        Self {
            near,
            far,
            here,
            there,
            rounds: 0,
        }
    }

    /// Goes on between the devices with these names, and rests for `pause` after each round.
    #[track_caller]
    pub fn in_background(host: &Host, names: [&str; 2], pause: Duration) -> Background {
        let [mut a, mut b] = names.map(|name| host.adapter(name));
        let mut conversation = Self::between(&mut a, &mut b);
        Background::repeat(move || {
            let _alive = (&a, &b);
            conversation.round();
            sleep(pause);
        })
    }

    #[track_caller]
    pub fn round(&mut self) {
        self.begin();
        self.end();
    }

    /// Posts a write, a read, an atomic and a send.
    #[track_caller]
    pub fn begin(&mut self) {
        let (here, there) = (&self.here, &self.there);
        here.write(WRITTEN, &pattern(self.rounds, LEN as usize));
        let [data, copy, old] =
            [(WRITTEN, LEN), (COPIED, LEN), (0, 8)].map(|(at, len)| [here.piece(at, len)]);
        self.far
            .receive(self.rounds, &[there.piece(COPIED, LEN)])
            .unwrap();
        let requests = [
            Request::write(&data, there.remote(WRITTEN)),
            Request::read(&copy, there.remote(WRITTEN)),
            Request::fetch_and_add(&old, there.remote(0), 1),
            Request::send(&data),
        ];
        for (request, id) in requests.iter().zip(4 * self.rounds..) {
            self.near.post(&request.id(id)).unwrap();
        }
    }

    /// Waits for those, and checks what they did.
    #[track_caller]
    pub fn end(&mut self) {
        self.end_by(|queue| Some(queue.wait().unwrap()));
    }

    /// The same, but gives up if `next` has no completion.
    #[track_caller]
    pub fn end_by(
        &mut self,
        next: impl Fn(&mut CompletionQueue) -> Option<Completion>,
    ) -> Option<()> {
        let expect = |queue: &mut _, id| {
            next(queue).map(|it| assert_eq!((it.id, it.status), (id, Status::Success)))
        };
        for id in (4 * self.rounds..).take(4) {
            expect(&mut self.near.sent, id)?;
        }
        expect(&mut self.far.received, self.rounds)?;
        assert_eq!(self.here.u64(0).load(SeqCst), self.rounds);
        let data = self.here.read(WRITTEN, LEN);
        assert!(self.here.read(COPIED, LEN) == data && self.there.read(COPIED, LEN) == data);
        self.rounds += 1;
        Some(())
    }
}
