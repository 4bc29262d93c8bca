//! Guest memory that has many regions, goes away, or is being migrated.

use std::collections::BTreeSet;

use skvm_rig::front::frame::pattern;
use skvm_rig::front::memory::{Backing, START};
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{Adapter, Arming, Event, PAGE, Pages, Request, Spread, Status};
use skvm_rig::front::{DirtyLog, Memory, Options};

use crate::adapters::{expect, expect_events, gid, hosts, linger, pair};
use crate::canary::Canary;
use crate::conversation::Conversation;
use crate::datagrams::Station;
use crate::flood::{DISTINCT, Flood, vast};
use crate::host::Setup;

/// Where tests plug memory in: below the rest.
const HOT_PLUG: u64 = 1 << 30;

fn plugged_pages(adapter: &Adapter) -> Pages {
    let end = HOT_PLUG + u64::from(DISTINCT);
    Pages::at(adapter.memory(), (HOT_PLUG..end).step_by(4096))
}

#[test]
fn an_extent_may_straddle_regions_of_guest_memory() {
    const LEN: u32 = 300_000;
    let host = Setup::new().rdmas(&["a", "b"]).start();
    let [mut a, mut b] = [("a", 3), ("b", 5)].map(|(name, pages)| {
        let options = Options {
            memory: Some(Memory::with_regions(200, pages * PAGE, Backing::Shared).unwrap()),
            ..Options::default()
        };
        Adapter::connect(&host.socket(name), &options, gid(name)).unwrap()
    });
    let (mut near, _far) = pair(&mut a, &mut b);
    let [from, to] = [(&mut a, 1), (&mut b, 2)].map(|(it, skew)| {
        let pages = it.pages(skew + u64::from(LEN), Spread::Contiguous);
        it.register(it.domain, &pages, skew, LEN, ALL).unwrap()
    });
    from.write(0, &pattern(1, LEN as usize));
    near.run(&Request::write(&[from.whole()], to.remote(0)))
        .unwrap();
    assert!(to.bytes() == from.bytes());
}

#[test]
fn memory_that_is_unplugged_in_mid_transfer_is_left_alone_and_fails_the_request() {
    for host in hosts(&["a", "b"]) {
        let mut adapters = ["a", "b"].map(|name| host.adapter(name));
        for (side, status) in [(0, Status::LocalProtection), (1, Status::RemoteOperation)] {
            let [a, b] = &mut adapters;
            let (mut flood, mut other) = (Flood::between(a, b), Conversation::between(a, b));
            let owner = &mut adapters[side];
            let plugged = owner
                .connection
                .add_region(HOT_PLUG, DISTINCT.into())
                .unwrap();
            let region = vast(owner, &plugged_pages(owner));
            region.write(0, &pattern(1, DISTINCT as usize));
            *[&mut flood.from, &mut flood.to][side] = region;
            flood.begin();
            owner.connection.remove_region(&plugged).unwrap();
            flood.expect_end();
            assert_eq!(flood.failure(), status);
            other.round();
        }
    }
}

#[test]
fn a_front_end_that_shrinks_its_memory_harms_only_its_own_connections() {
    for host in hosts(&["a", "b", "c"]) {
        let (mut a, mut c) = (host.adapter("a"), host.adapter("c"));
        let mut other = Conversation::between(&mut a, &mut c);
        let mut b = host.adapter("b");
        let mut flood = Flood::between(&mut a, &mut b);
        let plugged = b.connection.add_region(HOT_PLUG, DISTINCT.into()).unwrap();
        let pages = plugged_pages(&b);
        flood.to = vast(&mut b, &pages);
        flood.begin();
        plugged.file.set_len(0).unwrap();
        host.expect_failure("b", "memory");
        other.round();
    }
}

#[test]
fn pages_that_the_guest_does_not_have_fail_the_request() {
    let host = Setup::new().rdmas(&["a", "b"]).start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let canaries = [Canary::over(&a), Canary::over(&b)];
    let from = [a.region(8, ALL).unwrap().whole()];
    for page in [
        0,
        START - PAGE,
        START + crate::adapters::MEMORY_LEN as u64,
        1 << 58,
    ] {
        let to = b
            .register(b.domain, &Pages::at(b.memory(), [page]), 0, 8, ALL)
            .unwrap();
        for request in [Request::write, Request::read] {
            let done = pair(&mut a, &mut b).0.run(&request(&from, to.remote(0)));
            assert_eq!(done.unwrap().status, Status::RemoteOperation);
        }
    }
    canaries[0].check(&a, "absent pages");
    canaries[1].check(&b, "absent pages");
}

#[test]
fn each_page_that_the_device_changes_is_in_the_dirty_log() {
    for host in hosts(&["a", "b"]) {
        let mut adapters = ["a", "b"].map(|name| host.adapter(name));
        let [a, b] = &mut adapters;
        let mut conversation = Conversation::between(a, b);
        let (mut near, mut far) = Station::both(a, b);
        let (mut doomed, mut victim) = pair(a, b);
        let (old, word) = (
            [a.region(8, ALL).unwrap().whole()],
            b.region(8, ALL).unwrap(),
        );
        let logs = adapters.each_mut().map(|adapter| {
            let log = DirtyLog::share(&adapter.connection).unwrap();
            DirtyLog::switch(&mut adapter.connection, true).unwrap();
            log
        });

        // The driver does all its own writing while the sender is stopped. The receiver runs on with
        // the log that it was given at work.
        adapters[0].connection.stop().unwrap();
        conversation.begin();
        far.listen(1);
        near.post(100);
        victim.receive(2, &[]).unwrap();
        victim.received.arm(Arming::All);
        doomed
            .post(&Request::fetch_and_add(&old, word.remote(0), 1))
            .unwrap();
        doomed
            .post(&Request::fetch_and_add(&old, word.remote(8), 1))
            .unwrap();
        linger();
        logs.iter().for_each(|log| drop(log.take().unwrap()));
        let canaries = adapters.each_ref().map(Canary::over);
        adapters[0].connection.start().unwrap();
        host.expect_counters("a", &[("tx_messages", 6), ("errors", 1)]);
        crate::traffic::eventually("it was flushed", || victim.received.ring.used() == 1);

        for ((adapter, log), canary) in adapters.iter_mut().zip(&logs).zip(&canaries) {
            adapter.connection.stop().unwrap();
            let changed = BTreeSet::from_iter(canary.changed_pages(adapter));
            let marked = log.take().unwrap();
            let missed = Vec::from_iter(changed.difference(&marked));
            assert!(
                missed.is_empty(),
                "{missed:x?} changed, and were not logged"
            );
            assert!(
                changed.len() > 40 && marked.len() <= changed.len() + 8,
                "{marked:x?}"
            );
            adapter.connection.start().unwrap();
        }
        conversation.end();
        expect(&mut far.end.received, 1, Status::Success);
        let events = [
            Event::AccessError(victim.number),
            Event::Completion(victim.received.handle),
        ];
        expect_events(&mut adapters[1], &events);
    }
}
