//! The control path: sessions, quotas, keys, and commands that are wrong.

use std::collections::BTreeSet;
use std::fmt::Debug;

use rustix::io::Errno;
use skvm_rig::front::rdma::access::{ALL, ATOMIC, REMOTE_WRITE};
use skvm_rig::front::rdma::command::*;
use skvm_rig::front::rdma::{Adapter, Gid, PAGE, Pages, Shape, Spread, State, Status};
use skvm_rig::front::{Error, Result};

use crate::adapters::{gid, hosts, options};
use crate::conversation::Conversation;
use crate::flood::Flood;
use crate::host::{Setup, mac, mac_text};

#[track_caller]
pub fn expect_errno(outcome: Result<impl Debug>, expected: Errno) {
    match outcome {
        Err(Error::Command(_, errno)) if errno == expected => {}
        other => panic!("{other:?} rather than {expected:?}"),
    }
}

#[test]
fn the_device_says_what_it_is_and_serves_nothing_before_hello() {
    let keys = format!(
        "mac = '{}'\nmax_queue_pairs = 5\nmax_memory_regions = 9",
        mac_text("a")
    );
    let host = Setup::new().rdma("a", &keys).rdma("b", "").start();
    let mut a = Adapter::open(&host.socket("a"), &options("a"), gid("a")).unwrap();
    let space = a.connection.config(24).unwrap();
    assert_eq!(
        (&space[..8], &space[20..]),
        (&[0; 8][..], &[1, 0, 0, 0][..])
    );
    a.connection.start().unwrap();
    for command in PING..=DESTROY_QP {
        expect_errno(a.perform(&[command]), Errno::STALE);
    }
    expect_errno(a.perform(&[HELLO, 0]), Errno::OPNOTSUPP);
    let [version, _, _, _, _, _, _, _, features, ..] = a.perform(&[HELLO, 99]).unwrap();
    assert_eq!((version, features), (1, 0));
    a.begin().unwrap();
    expect_errno(a.perform(&[DESTROY_QP + 1]), Errno::OPNOTSUPP);

    let (it, other) = (a.identity, host.adapter("b").identity);
    assert_eq!((it.mac, other.mac), (mac("a"), [0; 6]));
    assert!(it.guid != other.guid && it.guid != 0);
    let quotas = [
        it.queue_pairs,
        it.completion_queues,
        it.shared_queues,
        it.domains,
        it.regions,
    ];
    assert_eq!(quotas, [5, 10, 5, 5, 9]);
}

/// Creates `most` objects, is refused one more, and gets it once another has been destroyed.
#[track_caller]
fn fill(
    adapter: &mut Adapter,
    most: usize,
    destroy: u64,
    create: impl Fn(&mut Adapter) -> Result<u32>,
) {
    let mut names = Vec::from_iter((0..most).map(|_| create(adapter).unwrap()));
    for name in &mut names {
        expect_errno(create(adapter), Errno::NOMEM);
        adapter.destroy(destroy, *name).unwrap();
        expect_errno(adapter.destroy(destroy, *name), Errno::INVAL);
        *name = create(adapter).unwrap();
    }
    names
        .into_iter()
        .for_each(|name| adapter.destroy(destroy, name).unwrap());
}

#[test]
fn each_quota_holds_for_its_own_guest_and_is_given_back() {
    let keys = "max_queue_pairs = 3\nmax_memory_regions = 4";
    let host = Setup::new().rdma("a", keys).rdma("b", keys).start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let _others = (
        b.endpoint(&Shape::default()).unwrap(),
        b.region(1, ALL).unwrap(),
    );
    fill(&mut a, 2, DESTROY_PD, Adapter::create_domain);
    fill(&mut a, 4, DESTROY_MR, |it| Ok(it.region(1, ALL)?.key));
    fill(&mut a, 3, DESTROY_SRQ, |it| {
        Ok(it.shared_queue(it.domain, 2)?.handle)
    });
    fill(&mut a, 6, DESTROY_CQ, |it| {
        Ok(it.completion_queue(2)?.handle)
    });
    let cq = a.completion_queue(2).unwrap().handle;
    fill(&mut a, 3, DESTROY_QP, |it| {
        Ok(it.queue_pair(&Shape::default(), cq, cq)?.number)
    });
    (1..64).for_each(|last| a.add_gid(Gid::v4(192, 0, 2, last)).unwrap());
    expect_errno(a.add_gid(Gid::v4(192, 0, 2, 64)), Errno::NOMEM);

    Conversation::between(&mut a, &mut b).round();
    let status = host.rdma_status("b");
    assert_eq!([&status["queue_pairs"], &status["memory_regions"]], [2, 2]);
}

#[test]
fn the_quota_of_extents_counts_all_objects_and_forgets_those_that_failed() {
    // The area has 65, and each of these regions 100.
    let host = Setup::new().rdma("a", "max_extents = 365").start();
    let mut a = host.adapter("a");
    let pages = a.pages(100 * PAGE, Spread::Scattered);
    for _ in 0..5 {
        expect_errno(a.register(a.domain + 1, &pages, 0, 1, ALL), Errno::INVAL);
    }
    fill(&mut a, 3, DESTROY_MR, |it| {
        Ok(it.register(it.domain, &pages, 0, 1, ALL)?.key)
    });
    (0..3).for_each(|_| a.add_pages(&pages).unwrap());
    expect_errno(a.add_pages(&pages), Errno::NOMEM);
    a.add_pages(&pages).unwrap();
    a.begin().unwrap();
    (0..3).for_each(|_| a.add_pages(&pages).unwrap());
}

#[test]
fn what_is_in_use_cannot_be_destroyed() {
    let host = Setup::new().rdmas(&["a"]).start();
    let mut a = host.adapter("a");
    let domains = [(); 3].map(|()| a.create_domain().unwrap());
    let region = a.region_in(domains[0], 1, ALL).unwrap();
    let shared = a.shared_queue(domains[1], 2).unwrap();
    let shape = Shape {
        domain: Some(domains[2]),
        shared: Some(shared.handle),
        ..Shape::default()
    };
    let endpoint = a.endpoint(&shape).unwrap();
    let used = [
        (DESTROY_CQ, endpoint.sent.handle),
        (DESTROY_CQ, endpoint.received.handle),
        (DESTROY_SRQ, shared.handle),
    ];
    let used = used.into_iter().chain(domains.map(|it| (DESTROY_PD, it)));
    used.clone()
        .for_each(|(command, name)| expect_errno(a.destroy(command, name), Errno::BUSY));
    a.destroy(DESTROY_QP, endpoint.number).unwrap();
    a.deregister(&region).unwrap();
    used.for_each(|(command, name)| a.destroy(command, name).unwrap());
}

#[test]
fn wrong_values_are_refused() {
    let host = Setup::new().rdmas(&["a"]).start();
    let mut a = host.adapter("a");
    let pages = a.pages(2 * PAGE, Spread::Scattered);
    let cq = u64::from(a.completion_queue(2).unwrap().handle);
    let (pd, page) = (u64::from(a.domain), pages.address(0));
    let wrong: [&[u64]; 22] = [
        &[ADD_PAGES, 257],
        &[ADD_PAGES, 1, page + 8, PAGE],
        &[ADD_PAGES, 1, page, PAGE - 8],
        &[ADD_PAGES, 1, page, 0],
        &[ADD_PAGES, 1, PAGE.wrapping_neg(), 2 * PAGE],
        &[SET_AREA],
        &[CREATE_MR, pd, 0, 0, 2 * PAGE + 1, 0],
        &[CREATE_MR, pd, 0, 0, 2 * PAGE, 1],
        &[CREATE_MR, pd, 0, 0, 2, u64::MAX],
        &[CREATE_MR, pd, 0, u64::MAX, 2, 0],
        &[CREATE_MR, pd, 16, 0, 1, 0],
        &[CREATE_MR, pd, REMOTE_WRITE.into(), 0, 1, 0],
        &[CREATE_MR, pd, ATOMIC.into(), 0, 1, 0],
        &[CREATE_MR, pd + (1 << 32), 0, 0, 1, 0],
        &[CREATE_CQ, 1],
        &[CREATE_CQ, 3],
        &[CREATE_CQ, 128],
        &[CREATE_SRQ, pd, 2, 32],
        &[CREATE_QP, pd, 2, cq, cq + 1, 0, 0, 2, 256, 2, 64],
        &[CREATE_QP, pd, 2, cq, cq, 1, 0, 2, 256, 2, 64],
        &[CREATE_QP, pd, 2, cq, cq, 0, 0, 2, 128, 2, 64],
        &[CREATE_QP, pd, 2, cq, cq, 0, 0, 16, 256, 2, 64],
    ];
    for words in wrong {
        println!("{words:x?}");
        a.add_pages(&pages).unwrap();
        expect_errno(a.perform(words), Errno::INVAL);
        // The pages went with it.
        expect_errno(a.perform(&[CREATE_CQ, 2]), Errno::INVAL);
    }
    a.add_pages(&pages).unwrap();
    a.create(&[CREATE_QP, pd, 2, cq, cq, 0, 0, 2, 256, 2, 64])
        .unwrap();
}

#[test]
fn a_queue_pair_takes_only_the_steps_of_the_specification() {
    use State::{Error, Init, ReadyToReceive, ReadyToSend, Reset, SendError};
    let host = Setup::new().rdmas(&["a"]).start();
    let mut a = host.adapter("a");
    let endpoint = a.endpoint(&Shape::default()).unwrap();
    let way = [Reset, Init, ReadyToReceive, ReadyToSend, Error];
    let onward: [&[State]; 5] = [
        &[Init],
        &[Init, ReadyToReceive],
        &[ReadyToSend],
        &[ReadyToSend],
        &[],
    ];
    for (at, onward) in onward.into_iter().enumerate() {
        for next in way.into_iter().chain([SendError]) {
            way[..=at]
                .iter()
                .for_each(|&step| a.modify(&endpoint, step).unwrap());
            let is_allowed = onward.contains(&next) || matches!(next, Reset | Error);
            assert_eq!(a.modify(&endpoint, next).is_ok(), is_allowed);
            assert_eq!(
                a.state(&endpoint).unwrap(),
                if is_allowed { next } else { way[at] }
            );
        }
    }
}

#[test]
fn keys_look_random_even_for_the_same_commands_to_the_same_device() {
    const COUNT: usize = 256;
    let mut all = BTreeSet::new();
    for host in hosts(&["a"]) {
        let mut a = host.adapter("a");
        let page = Pages::at(a.memory(), [a.memory().allocate(PAGE)]);
        let keys = [(); COUNT].map(|()| a.register(a.domain, &page, 0, 1, ALL).unwrap().key);
        let steps = Vec::from_iter(keys.windows(2).map(|it| it[1].wrapping_sub(it[0])));
        for (numbers, bit) in [&keys[..], &steps]
            .into_iter()
            .flat_map(|it| (0..32).map(move |bit| (it, bit)))
        {
            // Seven standard deviations.
            let ones = numbers
                .iter()
                .filter(|&number| number >> bit & 1 == 1)
                .count();
            assert!(ones.abs_diff(COUNT / 2) < 56, "bit {bit} is set in {ones}");
        }
        all.extend(keys);
    }
    assert!(all.len() >= 2 * COUNT - 2);
}

#[test]
fn a_region_that_is_destroyed_in_mid_transfer_is_left_alone_at_once() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        for status in [Status::RemoteAccess, Status::LocalProtection] {
            let mut flood = Flood::between(&mut a, &mut b);
            flood.begin();
            match status {
                Status::RemoteAccess => b.deregister(&flood.to).unwrap(),
                _ => a.deregister(&flood.from).unwrap(),
            }
            flood.expect_end();
            assert_eq!(flood.failure(), status);
        }
    }
}
