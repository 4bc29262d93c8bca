//! Seeded properties: whatever a guest posts, or writes to its rings, the daemon lives, other
//! guests go on, and no byte changes that a valid key does not allow.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use skvm_control::status::State as DeviceState;
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{
    Adapter, Attributes, Endpoint, Remote, Request, Shape, Slot, State, Status,
};

use crate::adapters::{expect, hosts, pair};
use crate::canary::Canary;
use crate::conversation::Conversation;
use crate::flood::{Flood, LEN};
use crate::host::Host;
use crate::hostile_commands::command_anything;
use crate::mischief::{Estate, edge, low, receive, request};

/// Runs `attack` by the guest `a` on its peer `b`, with a seed for each mode.
pub fn beside_bystanders(seeds: [u64; 2], attack: fn(&mut Rng, &Host, &mut Adapter, &mut Adapter)) {
    for (host, seed) in hosts(&["a", "b", "left", "right"]).zip(seeds) {
        println!("seed {seed}");
        let worker = host.status().unwrap().worker_pid;
        let bystanders =
            Conversation::in_background(&host, ["left", "right"], Duration::from_millis(5));
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        attack(&mut Rng::with_seed(seed), &host, &mut a, &mut b);
        assert_eq!(host.device("a").unwrap().state, DeviceState::Running);
        a.begin().unwrap();
        Conversation::between(&mut a, &mut b).round();
        bystanders.finish();
        assert_eq!(host.status().unwrap().worker_pid, worker);
    }
}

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

fn post_anything(rng: &mut Rng, host: &Host, a: &mut Adapter, b: &mut Adapter) {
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

#[test]
fn any_work_requests_end_and_change_only_what_their_keys_allow() {
    beside_bystanders([1, 2], post_anything);
}

fn scribble(rng: &mut Rng, _: &Host, a: &mut Adapter, b: &mut Adapter) {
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

#[test]
fn any_ring_indices_and_doorbell_bits_change_only_what_keys_allow() {
    beside_bystanders([3, 4], scribble);
}

fn rewrite(_: &mut Rng, host: &Host, a: &mut Adapter, b: &mut Adapter) {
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

#[test]
fn requests_that_are_rewritten_all_the_time_change_only_what_keys_allow() {
    beside_bystanders([0, 0], rewrite);
}

#[test]
fn a_request_that_is_rewritten_in_mid_transfer_goes_on_as_it_was_read() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        let mut flood = Flood::between(&mut a, &mut b);
        let (secret, mut canary) = (b.region(LEN >> 10, ALL).unwrap(), Canary::over(&b));
        flood.far.receive(1, &[flood.to.whole()]).unwrap();
        flood
            .near
            .post(&Request::send(&[flood.from.whole()]).id(2))
            .unwrap();
        let sent = flood.from.u64(0).load(SeqCst);
        crate::traffic::eventually("it began", || flood.to.u64(0).load(SeqCst) == sent);

        let (sends, receives) = (&flood.near.send_ring, flood.far.receives());
        let write = Request::write(&[flood.from.piece(0, 8)], secret.remote(0))
            .id(3)
            .encode();
        sends.pages.write(sends.slot(0), &write);
        receives
            .pages
            .write(receives.slot(0), &Slot::receive(4, &[secret.whole()]));
        expect(&mut flood.near.sent, 2, Status::Success);
        assert_eq!(expect(&mut flood.far.received, 1, Status::Success).len, LEN);
        canary.expect(&flood.to, 0, &flood.from.read(0, crate::flood::DISTINCT));
        canary.check(&b, "a rewritten request");
    }
}

#[test]
#[ignore = "slow: make test-full"]
fn the_properties_hold_for_many_more_seeds() {
    for seed in (100..160).step_by(2) {
        for attack in [post_anything, scribble, command_anything] {
            beside_bystanders([seed, seed + 1], attack);
        }
    }
}
