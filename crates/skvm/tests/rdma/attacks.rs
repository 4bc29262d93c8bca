//! What the guest `a` can post, or write to its rings, against its peer `b`.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;

use fastrand::Rng;
use skvm_rig::front::rdma::{Adapter, Attributes, Endpoint, Remote, Request, Shape, State, Status};

use crate::adapters::pair;
use crate::host::Host;
use crate::mischief::{Estate, edge, low, receive, request};

/// Takes both ends back to where they can talk, and forgets their completions and events.
fn rejoin(mut ends: [(&mut Adapter, &mut Endpoint); 2]) {
    let names = ends.each_ref().map(|(_, end)| end.name());
    let with = Attributes {
        rnr_retries: 0,
        ..Attributes::default()
    };
    ends.iter_mut()
        .for_each(|(adapter, end)| adapter.modify(end, State::Reset).unwrap());
    for ((adapter, end), peer) in ends.into_iter().zip(names.into_iter().rev()) {
        while end
            .sent
            .poll()
            .unwrap()
            .or(end.received.poll().unwrap())
            .is_some()
        {}
        while adapter.try_event().unwrap().is_some() {}
        adapter.join(end, peer, &with).unwrap();
    }
}

pub fn post_anything(rng: &mut Rng, host: &Host, a: &mut Adapter, b: &mut Adapter) {
    let mut reliable = pair(a, b);
    let mut datagram = (
        a.datagram_endpoint().unwrap(),
        b.datagram_endpoint().unwrap(),
    );
    let handle = a.address_handle(&a.route(b.gid));
    let (ours, theirs) = (Estate::of(a), Estate::of(b));
    let mut statuses = Vec::new();
    for round in 0..300 {
        let (near, far) = if round % 4 == 0 {
            &mut datagram
        } else {
            &mut reliable
        };
        let to = (round % 4 == 0).then_some([far.number, far.attributes.q_key, handle]);
        rejoin([(a, near), (b, far)]);
        for _ in 0..rng.u8(..10) {
            far.receives().push(&receive(rng, &theirs)).unwrap();
        }
        (0..8).for_each(|_| near.post_slot(&request(rng, &ours, &theirs, to)).unwrap());
        // Every request ends, so one behind them does.
        near.post(&Request::new(99, &[], Remote::default()).id(1))
            .unwrap();
        let ends = std::iter::repeat_with(|| near.sent.wait().unwrap());
        statuses.extend(ends.take_while(|it| it.id != 1).map(|it| it.status));
    }
    ours.check(a);
    theirs.check(b);
    use Status::*;
    for status in [
        Success,
        LocalLength,
        LocalOperation,
        LocalProtection,
        RemoteAccess,
        RemoteOperation,
    ] {
        assert!(
            statuses.contains(&status),
            "no request ended with {status:?}"
        );
    }
    assert!(host.counter("b", "rx_messages") > 100);
}

pub fn scribble(rng: &mut Rng, _: &Host, a: &mut Adapter, b: &mut Adapter) {
    let (ours, theirs) = (Estate::of(a), Estate::of(b));
    for _ in 0..25 {
        let (near, mut far) = pair(a, b);
        // Whichever slot the device takes, it may well find a request that works.
        for index in 0..Shape::default().slots {
            let (sends, receives) = (&near.send_ring, far.receives());
            sends
                .pages
                .write(sends.slot(index), &request(rng, &ours, &theirs, None));
            receives
                .pages
                .write(receives.slot(index), &receive(rng, &theirs));
        }
        for _ in 0..100 {
            let rings = [
                &near.pair.send_ring,
                &near.sent.ring,
                far.pair.receive_ring.as_ref().unwrap(),
                &far.received.ring,
            ];
            let (ring, value) = (
                rng.choice(rings).unwrap(),
                if rng.bool() { edge(rng) } else { rng.u64(..) },
            );
            match rng.u8(..6) {
                0 | 1 => ring.producer().store(low(value), SeqCst),
                2 => ring.consumer().store(low(value), SeqCst),
                3 => ring.pages.u32(4 * rng.u64(..96)).store(low(value), SeqCst),
                4 => drop(
                    a.area
                        .pages
                        .u64(512 + 8 * rng.u64(..64))
                        .fetch_or(value, SeqCst),
                ),
                _ => a.area.pages.u64(0).store(value, SeqCst),
            }
            near.ring().unwrap();
            (rng.u8(..10) == 0).then(|| a.ping().unwrap());
        }
        a.close(&near).unwrap();
        b.close(&far).unwrap();
    }
    ours.check(a);
    theirs.check(b);
}

pub fn rewrite(_: &mut Rng, host: &Host, a: &mut Adapter, b: &mut Adapter) {
    let (ours, theirs) = (Estate::of(a), Estate::of(b));
    let (mut near, mut far) = pair(a, b);
    let (data, good, bad) = (
        [ours.open.piece(0, 8000)],
        theirs.open.remote(0),
        theirs.closed[1].remote(0),
    );
    let requests = [
        Request::write(&data, good).encode(),
        Request::write(&data, bad).encode(),
        Request::read(&data, bad).encode(),
        Request::read(&[ours.closed[0].piece(0, 8000)], good).encode(),
        Request::write(&[ours.open.piece(0, 8)], theirs.open.remote(99_992)).encode(),
    ];
    let (pages, slot) = (
        near.send_ring.pages.clone(),
        std::sync::atomic::AtomicU64::new(0),
    );
    slot.store(near.send_ring.slot(0), Relaxed);
    thread::scope(|scope| {
        let poster = scope.spawn(|| {
            for _ in 0..300 {
                slot.store(near.send_ring.slot(near.send_ring.position()), Relaxed);
                near.post_slot(&requests[0]).unwrap();
                if near.sent.wait().unwrap().status != Status::Success {
                    rejoin([(a, &mut near), (b, &mut far)]);
                }
            }
        });
        for request in requests
            .iter()
            .cycle()
            .take_while(|_| !poster.is_finished())
        {
            pages.write(slot.load(Relaxed), request);
        }
    });
    ours.check(a);
    theirs.check(b);
    assert!(host.counter("a", "tx_messages") > 0);
}
