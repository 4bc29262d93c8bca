//! Retries, the error state and its flushes, and the way back from it.

use std::time::{Duration, Instant};

use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{
    Adapter, Attributes, Endpoint, Peer, Remote, Request, Shape, State, Status,
};

use crate::adapters::{expect, expect_nothing, gid, hosts, impatient, pair, pair_with};
use crate::canary::Canary;

cases!(
    a_send_waits_for_its_receive_and_holds_back_later_requests,
    a_send_gives_up_after_its_rnr_retries,
    a_request_waits_until_its_peer_is_ready,
    a_request_that_nobody_answers_exceeds_its_retries,
    a_third_queue_pair_cannot_break_into_a_connection,
    an_error_flushes_both_rings_of_both_sides_in_order,
    a_receive_that_is_too_short_fails_on_both_sides,
    a_reset_empties_the_rings_silently_and_allows_a_new_connection,
);

fn a_send_waits_for_its_receive_and_holds_back_later_requests(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair(a, b);
    let to = b.region(12, ALL).unwrap();
    let (send, write) = (Request::send(&[]), Request::write(&[], to.remote(4)));
    for (first, at) in [(send, 0), (write.immediate(1), 4)] {
        let canary = Canary::over(b);
        let later = [at; 4];
        near.post(&first.inline(b"sent").id(1)).unwrap();
        near.post(&Request::write(&[], to.remote(8)).inline(&later).id(2))
            .unwrap();
        expect_nothing(&mut near.sent);
        canary.check(b, "a request behind a waiting one");

        far.receive(3, &[to.piece(0, 4)]).unwrap();
        expect(&mut far.received, 3, Status::Success);
        expect(&mut near.sent, 1, Status::Success);
        expect(&mut near.sent, 2, Status::Success);
        assert_eq!(to.read(at.into(), 4), b"sent");
        assert_eq!(to.read(8, 4), later);
    }
}

fn a_send_gives_up_after_its_rnr_retries(a: &mut Adapter, b: &mut Adapter) {
    for rnr_retries in [0, 3] {
        let with = Attributes {
            rnr_retries,
            rnr_timer: 20,
            ..Attributes::default()
        };
        let (mut near, far) = pair_with(a, b, &with);
        let start = Instant::now();
        let status = near.run(&Request::send(&[])).unwrap().status;
        assert_eq!(status, Status::RnrRetryExceeded);
        assert!(start.elapsed() >= rnr_retries * Duration::from_micros(10_240));
        assert_eq!(a.state(&near).unwrap(), State::Error);
        assert_eq!(b.state(&far).unwrap(), State::ReadyToSend);
    }
}

#[test]
fn each_rnr_retry_is_counted() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        let with = Attributes {
            rnr_retries: 5,
            ..Attributes::default()
        };
        let (mut near, _far) = pair_with(&mut a, &mut b, &with);
        near.run(&Request::send(&[])).unwrap();
        host.expect_counters("a", &[("errors", 1), ("rnr_retries", 5)]);
    }
}

fn a_request_waits_until_its_peer_is_ready(a: &mut Adapter, b: &mut Adapter) {
    let [mut near, mut far] = [&mut *a, &mut *b].map(|it| it.endpoint(&Shape::default()).unwrap());
    let with = Attributes {
        timeout: 16,
        ..Attributes::default()
    };
    a.join(&mut near, far.name(), &with).unwrap();
    near.post(&Request::write(&[], Remote::default())).unwrap();
    expect_nothing(&mut near.sent);
    b.join(&mut far, near.name(), &with).unwrap();
    expect(&mut near.sent, 0, Status::Success);
}

/// A queue pair that soon gives up on `peer`, and has just begun to write to it.
pub fn knock(adapter: &mut Adapter, peer: Peer, remote: Remote) -> Endpoint {
    let mut endpoint = adapter.endpoint(&Shape::default()).unwrap();
    adapter.join(&mut endpoint, peer, &impatient()).unwrap();
    endpoint
        .post(&Request::write(&[], remote).inline(b"knock"))
        .unwrap();
    endpoint
}

fn a_request_that_nobody_answers_exceeds_its_retries(a: &mut Adapter, b: &mut Adapter) {
    let to = b.region(8, ALL).unwrap();
    let (canary, start) = (Canary::over(b), Instant::now());
    let (unready, datagram) = (
        b.endpoint(&Shape::default()).unwrap(),
        b.datagram_endpoint().unwrap(),
    );
    let absent = [(gid("nobody"), unready.number), (b.gid, 0xfff)];
    let absent = absent.map(|(gid, number)| Peer { gid, number });
    let peers = absent.into_iter().chain([unready.name(), datagram.name()]);
    let mut callers: Vec<_> = peers.map(|peer| knock(a, peer, to.remote(0))).collect();

    let out_of_step = Attributes {
        receive_psn: 5000,
        ..impatient()
    };
    let [failed, destroyed] = [(); 2].map(|()| pair_with(a, b, &impatient()));
    b.modify(&failed.1, State::Error).unwrap();
    b.close(&destroyed.1).unwrap();
    for (mut near, _) in [failed, destroyed, pair_with(a, b, &out_of_step)] {
        near.post(&Request::write(&[], to.remote(0)).inline(b"knock"))
            .unwrap();
        callers.push(near);
    }
    for caller in &mut callers {
        expect(&mut caller.sent, 0, Status::RetryExceeded);
        assert!(start.elapsed() >= Duration::from_millis(100));
        assert_eq!(a.state(caller).unwrap(), State::Error);
    }
    canary.check(b, "an unanswered write");
}

fn a_third_queue_pair_cannot_break_into_a_connection(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair(a, b);
    let to = b.region(8, ALL).unwrap();
    let canary = Canary::over(b);
    // They have the right key and sequence number. One even has the right address.
    let thirds = [&mut *a, &mut *b].map(|it| knock(it, far.name(), to.remote(0)));
    for mut third in thirds {
        expect(&mut third.sent, 0, Status::RetryExceeded);
    }
    canary.check(b, "a third queue pair");
    far.receive(1, &[]).unwrap();
    assert_eq!(
        near.run(&Request::send(&[])).unwrap().status,
        Status::Success
    );
}

fn an_error_flushes_both_rings_of_both_sides_in_order(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair(a, b);
    let to = b.region(8, ALL).unwrap();
    let mut canary = Canary::over(b);
    // This send waits, since the other side has no receive.
    far.post(&Request::send(&[]).id(20).unsignalled()).unwrap();
    (21..23).for_each(|id| far.receive(id, &[to.whole()]).unwrap());
    let write = |at, id| Request::write(&[], to.remote(at)).inline(b"data").id(id);
    for request in [
        write(0, 1),
        write(5, 2).unsignalled(),
        write(4, 3).unsignalled(),
    ] {
        near.post(&request).unwrap();
    }
    expect(&mut near.sent, 1, Status::Success);
    expect(&mut near.sent, 2, Status::RemoteAccess);
    expect(&mut near.sent, 3, Status::Flushed);
    expect(&mut far.sent, 20, Status::Flushed);
    for id in 21..23 {
        let flushed = expect(&mut far.received, id, Status::Flushed);
        assert_eq!(flushed.queue_pair, far.number);
    }

    // What is posted later is flushed too, however often the rings wrap.
    for (endpoint, adapter) in [(&mut near, &mut *a), (&mut far, &mut *b)] {
        assert_eq!(adapter.state(endpoint).unwrap(), State::Error);
        for id in 100..120 {
            endpoint.receive(id, &[]).unwrap();
            endpoint.ring().unwrap();
            expect(&mut endpoint.received, id, Status::Flushed);
            endpoint.post(&write(4, id).unsignalled()).unwrap();
            expect(&mut endpoint.sent, id, Status::Flushed);
        }
    }
    canary.expect(&to, 0, b"data");
    canary.check(b, "a flush");
}

fn a_receive_that_is_too_short_fails_on_both_sides(a: &mut Adapter, b: &mut Adapter) {
    let [from, to] = [&mut *a, &mut *b].map(|it| it.region(200_000, ALL).unwrap());
    let canary = Canary::over(b);
    for len in [1, 100, 200_000] {
        let (mut near, mut far) = pair(a, b);
        far.receive(1, &[to.piece(0, len - 1)]).unwrap();
        far.receive(2, &[to.whole()]).unwrap();
        let sent = near.run(&Request::send(&[from.piece(0, len)])).unwrap();
        assert_eq!(sent.status, Status::RemoteInvalid);
        expect(&mut far.received, 1, Status::LocalLength);
        expect(&mut far.received, 2, Status::Flushed);
        canary.check(b, "a long send");
    }
}

fn a_reset_empties_the_rings_silently_and_allows_a_new_connection(
    a: &mut Adapter,
    b: &mut Adapter,
) {
    let (mut near, mut far) = pair(a, b);
    for round in 0..3 {
        near.post(&Request::send(&[]).id(1)).unwrap();
        near.receive(2, &[]).unwrap();
        expect_nothing(&mut near.sent);
        a.modify(&near, State::Reset).unwrap();
        b.modify(&far, State::Reset).unwrap();
        assert_eq!((near.send_ring.used(), near.receives().used()), (0, 0));

        // Far from the old sequence: a retry of the first send may still be on the link, and as on
        // any fabric, only its number tells it from a request of the new connection.
        let with = Attributes {
            receive_psn: 1000 * round,
            send_psn: 1000 * round,
            ..Attributes::default()
        };
        let names = [near.name(), far.name()];
        a.join(&mut near, names[1], &with).unwrap();
        b.join(&mut far, names[0], &with).unwrap();
        far.receive(3, &[]).unwrap();
        near.receive(4, &[]).unwrap();
        near.post(&Request::send(&[]).id(5)).unwrap();
        far.post(&Request::send(&[]).id(6)).unwrap();
        expect(&mut far.received, 3, Status::Success);
        expect(&mut near.received, 4, Status::Success);
        expect(&mut near.sent, 5, Status::Success);
        expect(&mut far.sent, 6, Status::Success);
    }
}
