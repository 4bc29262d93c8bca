//! Shared receive queues.

use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{
    Adapter, Attributes, Endpoint, Event, Request, Shape, SharedQueue, State, Status,
};

use crate::adapters::{expect, expect_events, expect_nothing};
use crate::canary::Canary;

cases!(
    queue_pairs_take_shared_receives_in_turn,
    long_messages_that_arrive_together_fill_a_receive_each,
    the_limit_gives_one_event_for_each_arming,
    a_failed_queue_pair_leaves_the_shared_receives_to_the_others,
    shared_receives_are_checked_against_their_own_queues_domain,
);

/// Two connections, whose ends at `b` take from `shared`.
fn share(a: &mut Adapter, b: &mut Adapter, shared: &SharedQueue) -> [(Endpoint, Endpoint); 2] {
    let shape = Shape {
        shared: Some(shared.handle),
        ..Shape::default()
    };
    [(); 2].map(|()| {
        let mut near = a.endpoint(&Shape::default()).unwrap();
        let mut far = b.endpoint(&shape).unwrap();
        a.join(&mut near, far.name(), &Attributes::default())
            .unwrap();
        b.join(&mut far, near.name(), &Attributes::default())
            .unwrap();
        (near, far)
    })
}

#[track_caller]
fn pass((near, far): &mut (Endpoint, Endpoint), id: u64) {
    near.post(&Request::send(&[])).unwrap();
    expect(&mut near.sent, 0, Status::Success);
    let got = expect(&mut far.received, id, Status::Success);
    assert_eq!(got.queue_pair, far.number);
}

fn queue_pairs_take_shared_receives_in_turn(a: &mut Adapter, b: &mut Adapter) {
    let mut shared = b.shared_queue(b.domain, 4).unwrap();
    let mut pairs = share(a, b, &shared);
    for round in (0..30).step_by(3) {
        (round..round + 3).for_each(|id| shared.receive(id, &[]).unwrap());
        for (id, which) in (round..).zip([0, 1, 1]) {
            pass(&mut pairs[which], id);
        }
    }
    let (near, far) = &mut pairs[0];
    near.post(&Request::send(&[])).unwrap();
    expect_nothing(&mut near.sent);
    shared.receive(99, &[]).unwrap();
    expect(&mut far.received, 99, Status::Success);
}

fn long_messages_that_arrive_together_fill_a_receive_each(a: &mut Adapter, b: &mut Adapter) {
    const LEN: u32 = 900_000;
    let mut shared = b.shared_queue(b.domain, 4).unwrap();
    let mut pairs = share(a, b, &shared);
    let sources = [(); 2].map(|()| a.region(LEN, ALL).unwrap());
    let inboxes = [(); 2].map(|()| b.region(LEN, ALL).unwrap());
    for (inbox, id) in inboxes.iter().zip(0..) {
        shared.receive(id, &[inbox.whole()]).unwrap();
    }
    for ((near, _), source) in pairs.iter_mut().zip(&sources) {
        near.post(&Request::send(&[source.whole()])).unwrap();
    }
    for ((_, far), source) in pairs.iter_mut().zip(&sources) {
        let got = far.received.wait().unwrap();
        assert_eq!((got.status, got.len), (Status::Success, LEN));
        assert!(inboxes[usize::try_from(got.id).unwrap()].bytes() == source.bytes());
    }
}

fn the_limit_gives_one_event_for_each_arming(a: &mut Adapter, b: &mut Adapter) {
    let mut shared = b.shared_queue(b.domain, 8).unwrap();
    let [mut pair, _] = share(a, b, &shared);
    (0..6).for_each(|id| shared.receive(id, &[]).unwrap());
    b.set_limit(&shared, 4).unwrap();
    (0..2).for_each(|id| pass(&mut pair, id));
    expect_events(b, &[]);
    assert_eq!(b.limit(&shared).unwrap(), 4);

    pass(&mut pair, 2);
    expect_events(b, &[Event::Limit(shared.handle)]);
    assert_eq!(b.limit(&shared).unwrap(), 0);
    pass(&mut pair, 3);
    expect_events(b, &[]);

    b.set_limit(&shared, 1).unwrap();
    (4..6).for_each(|id| pass(&mut pair, id));
    expect_events(b, &[Event::Limit(shared.handle)]);
}

fn a_failed_queue_pair_leaves_the_shared_receives_to_the_others(a: &mut Adapter, b: &mut Adapter) {
    let mut shared = b.shared_queue(b.domain, 8).unwrap();
    let [(_, mut failed), mut other] = share(a, b, &shared);
    (0..2).for_each(|id| shared.receive(id, &[]).unwrap());
    b.modify(&failed, State::Error).unwrap();
    expect_events(b, &[Event::LastRequest(failed.number)]);
    failed.ring().unwrap();
    expect_nothing(&mut failed.received);
    expect_events(b, &[]);
    (0..2).for_each(|id| pass(&mut other, id));
}

/// Section 10.2.9.1 of the specification: the queue pair's domain does not count.
fn shared_receives_are_checked_against_their_own_queues_domain(a: &mut Adapter, b: &mut Adapter) {
    let domain = b.create_domain().unwrap();
    let mut shared = b.shared_queue(domain, 8).unwrap();
    let [(mut near, mut far), _] = share(a, b, &shared);
    let (right, wrong) = (
        b.region_in(domain, 4, ALL).unwrap(),
        b.region(4, ALL).unwrap(),
    );
    shared.receive(1, &[right.whole()]).unwrap();
    shared.receive(2, &[wrong.whole()]).unwrap();
    let mut canary = Canary::over(b);
    for (id, here, there) in [
        (1, Status::Success, Status::Success),
        (2, Status::RemoteOperation, Status::LocalProtection),
    ] {
        let sent = near.run(&Request::send(&[]).inline(b"data")).unwrap();
        assert_eq!(sent.status, here);
        expect(&mut far.received, id, there);
    }
    canary.expect(&right, 0, b"data");
    canary.check(b, "a shared receive");
}
