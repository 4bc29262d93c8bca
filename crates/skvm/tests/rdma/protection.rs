//! Every key, bound, permission and protection domain: a wrong one fails, and touches nothing.

use skvm_rig::front::rdma::access::{ALL, ATOMIC, LOCAL_WRITE, NONE, REMOTE_READ, REMOTE_WRITE};
use skvm_rig::front::rdma::opcode::{
    COMPARE_AND_SWAP, FETCH_AND_ADD, READ, SEND, WRITE, WRITE_WITH_IMMEDIATE,
};
use skvm_rig::front::rdma::{
    Adapter, Attributes, Event, Piece, Remote, Request, Shape, Slot, State, Status, connect,
};

use crate::adapters::{expect, expect_events, pair, pair_with};
use crate::canary::Canary;

cases!(
    a_wrong_remote_key_bound_permission_or_domain_is_an_access_error,
    a_queue_pair_refuses_what_its_own_access_does_not_allow,
    a_wrong_local_key_bound_permission_or_domain_is_a_protection_error,
    a_receive_with_a_wrong_piece_fails_on_both_sides,
    a_long_request_that_is_wrong_only_at_its_end_touches_nothing,
    a_misaligned_atomic_is_an_invalid_request,
    a_malformed_request_fails_before_it_leaves,
);

/// What each opcode needs of the peer's region.
const REMOTE: [(u32, u32); 5] = [
    (WRITE, REMOTE_WRITE),
    (WRITE_WITH_IMMEDIATE, REMOTE_WRITE),
    (READ, REMOTE_READ),
    (COMPARE_AND_SWAP, ATOMIC),
    (FETCH_AND_ADD, ATOMIC),
];

/// Two guests, none of whose memory may change.
struct Watch<'a> {
    a: &'a mut Adapter,
    b: &'a mut Adapter,
    canaries: [Canary; 2],
}

impl<'a> Watch<'a> {
    fn over(a: &'a mut Adapter, b: &'a mut Adapter) -> Self {
        let canaries = [Canary::over(a), Canary::over(b)];
        Self { a, b, canaries }
    }

    #[track_caller]
    fn check(&self, what: &str) {
        self.canaries[0].check(self.a, what);
        self.canaries[1].check(self.b, what);
    }
}

/// Pieces of 8 bytes that a queue pair in the adapter's own domain may not use, for `needs`.
fn forbidden(adapter: &mut Adapter, needs: u32) -> Vec<(&'static str, Piece)> {
    let good = adapter.region(64, ALL).unwrap();
    let odd = adapter.region(63, ALL).unwrap();
    let domain = adapter.create_domain().unwrap();
    let foreign = adapter.region_in(domain, 64, ALL).unwrap();
    let dead = adapter.region(64, ALL).unwrap();
    adapter.deregister(&dead).unwrap();
    // This may take the dead one's place in the device's table.
    let heir = adapter.register(adapter.domain, &dead.pages, dead.skew, 64, ALL);
    assert_eq!(heir.unwrap().address, dead.address);
    let piece = good.piece(0, 8);
    let keyed = |key| Piece { key, ..piece };
    let at = |address| Piece { address, ..piece };
    let mut all = vec![
        ("the key 0", keyed(0)),
        ("a key's lowest bit", keyed(good.key ^ 1)),
        ("a key's highest bit", keyed(good.key ^ 1 << 31)),
        ("another region's key", keyed(odd.key)),
        ("a destroyed key", dead.piece(0, 8)),
        ("another domain", foreign.piece(0, 8)),
        ("before the start", at(good.address - 8)),
        ("one byte past the end", odd.piece(56, 8)),
        ("4 GiB further", at(good.address + (1 << 32))),
        ("an address that wraps", at(u64::MAX - 7)),
    ];
    if needs != NONE {
        // Remote writes and atomics are granted only together with local writes.
        let access = match needs {
            LOCAL_WRITE => REMOTE_READ,
            _ => ALL & !needs,
        };
        all.push(("no permission", adapter.region(8, access).unwrap().whole()));
    }
    all
}

fn a_wrong_remote_key_bound_permission_or_domain_is_an_access_error(
    a: &mut Adapter,
    b: &mut Adapter,
) {
    let local = [a.region(8, ALL).unwrap().whole()];
    let watch = Watch::over(a, b);
    for (opcode, needs) in REMOTE {
        for (why, Piece { address, key, .. }) in forbidden(watch.b, needs) {
            println!("opcode {opcode}: {why}");
            let (mut near, mut far) = pair(watch.a, watch.b);
            far.receive(1, &[]).unwrap();
            let mut request = Request::new(opcode, &local, Remote { address, key });
            request.operands = [1, 1];
            assert_eq!(near.run(&request).unwrap().status, Status::RemoteAccess);
            expect(&mut far.received, 1, Status::Flushed);
            expect_events(watch.b, &[Event::AccessError(far.number)]);
            assert_eq!(watch.a.state(&near).unwrap(), State::Error);
            assert_eq!(watch.b.state(&far).unwrap(), State::Error);
        }
        watch.check(&format!("opcode {opcode}"));
    }
}

fn a_queue_pair_refuses_what_its_own_access_does_not_allow(a: &mut Adapter, b: &mut Adapter) {
    let (local, target) = (
        [a.region(8, ALL).unwrap().whole()],
        b.region(8, ALL).unwrap(),
    );
    let watch = Watch::over(a, b);
    for (opcode, needs) in REMOTE {
        let with = Attributes {
            access: ALL & !needs,
            ..Attributes::default()
        };
        let (mut near, mut far) = pair_with(watch.a, watch.b, &with);
        far.receive(1, &[]).unwrap();
        let mut request = Request::new(opcode, &local, target.remote(0));
        request.operands = [1, 1];
        assert_eq!(near.run(&request).unwrap().status, Status::RemoteInvalid);
        expect_events(watch.b, &[Event::InvalidRequest(far.number)]);
    }
    watch.check("a queue pair's access");
}

fn a_wrong_local_key_bound_permission_or_domain_is_a_protection_error(
    a: &mut Adapter,
    b: &mut Adapter,
) {
    let target = b.region(8, ALL).unwrap();
    let watch = Watch::over(a, b);
    let local = [
        (SEND, NONE),
        (WRITE, NONE),
        (READ, LOCAL_WRITE),
        (FETCH_AND_ADD, LOCAL_WRITE),
    ];
    for (opcode, needs) in local {
        for (why, piece) in forbidden(watch.a, needs) {
            println!("opcode {opcode}: {why}");
            let (mut near, mut far) = pair(watch.a, watch.b);
            far.receive(1, &[target.whole()]).unwrap();
            let pieces = [piece];
            let mut request = Request::new(opcode, &pieces, target.remote(0));
            request.operands = [1, 1];
            assert_eq!(near.run(&request).unwrap().status, Status::LocalProtection);
            assert_eq!(watch.a.state(&near).unwrap(), State::Error);
            assert_eq!(watch.b.state(&far).unwrap(), State::ReadyToSend);
            assert_eq!(far.received.poll().unwrap(), None);
        }
        watch.check(&format!("opcode {opcode}"));
    }
}

fn a_receive_with_a_wrong_piece_fails_on_both_sides(a: &mut Adapter, b: &mut Adapter) {
    let (data, good) = (
        [a.region(16, NONE).unwrap().whole()],
        b.region(8, ALL).unwrap(),
    );
    let watch = Watch::over(a, b);
    for (why, piece) in forbidden(watch.b, LOCAL_WRITE) {
        println!("{why}");
        let (mut near, mut far) = pair(watch.a, watch.b);
        far.receive(1, &[good.whole(), piece]).unwrap();
        let sent = near.run(&Request::send(&data)).unwrap();
        assert_eq!(sent.status, Status::RemoteOperation);
        expect(&mut far.received, 1, Status::LocalProtection);
        assert_eq!(watch.b.state(&far).unwrap(), State::Error);
    }
    for count in [33, 62, u32::MAX] {
        let (mut near, mut far) = pair(watch.a, watch.b);
        let mut slot = Slot::receive(1, &[good.whole(); 40]);
        slot.set(Slot::RECEIVE_COUNT, count);
        far.receives().push(&slot).unwrap();
        let sent = near.run(&Request::send(&data)).unwrap();
        assert_eq!(sent.status, Status::RemoteOperation);
        expect(&mut far.received, 1, Status::LocalOperation);
    }
    watch.check("a wrong receive");
}

fn a_long_request_that_is_wrong_only_at_its_end_touches_nothing(a: &mut Adapter, b: &mut Adapter) {
    const LEN: u32 = 1_000_000;
    let [here, there] = [&mut *a, &mut *b].map(|it| it.region(LEN, ALL).unwrap());
    let (all, beyond) = (
        [here.whole()],
        [here.piece(0, LEN - 8), here.piece(LEN - 7, 8)],
    );
    let watch = Watch::over(a, b);
    for (request, status) in [
        (Request::write(&all, there.remote(1)), Status::RemoteAccess),
        (Request::read(&all, there.remote(1)), Status::RemoteAccess),
        (
            Request::write(&beyond, there.remote(0)),
            Status::LocalProtection,
        ),
        (
            Request::read(&beyond, there.remote(0)),
            Status::LocalProtection,
        ),
        (Request::send(&beyond), Status::LocalProtection),
        (Request::send(&all), Status::RemoteOperation),
    ] {
        let (mut near, mut far) = pair(watch.a, watch.b);
        far.receive(1, &[there.piece(0, LEN - 8), there.piece(LEN - 7, 8)])
            .unwrap();
        assert_eq!(near.run(&request).unwrap().status, status);
        watch.check(&format!("{request:?}"));
    }
}

fn a_misaligned_atomic_is_an_invalid_request(a: &mut Adapter, b: &mut Adapter) {
    let (old, target) = (
        [a.region(8, ALL).unwrap().whole()],
        b.region(16, ALL).unwrap(),
    );
    let watch = Watch::over(a, b);
    for at in [1, 4] {
        let (mut near, far) = pair(watch.a, watch.b);
        let done = near.run(&Request::fetch_and_add(&old, target.remote(at), 1));
        assert_eq!(done.unwrap().status, Status::RemoteInvalid);
        expect_events(watch.b, &[Event::InvalidRequest(far.number)]);
    }
    watch.check("a misaligned atomic");
}

fn a_malformed_request_fails_before_it_leaves(a: &mut Adapter, b: &mut Adapter) {
    use Status::{LocalLength, LocalOperation};
    let [here, there] = [&mut *a, &mut *b].map(|it| it.region(4096, ALL).unwrap());
    let (pieces, to) = ([here.piece(0, 8); 33], there.remote(0));
    let spoilt = |request: Request, at, value| {
        let mut slot = request.encode();
        slot.set(at, value);
        slot
    };
    let (write, inline) = (
        Request::write(&pieces[..1], to),
        Request::write(&[], to).inline(b"x"),
    );
    let atomic = |len| Request::fetch_and_add(&[here.piece(0, len)], to, 1).encode();
    let huge = [here.piece(0, 1 << 31), here.piece(0, 1 << 31), pieces[0]];
    let watch = Watch::over(a, b);
    for (why, slot_len, slot, status) in [
        (
            "an unknown opcode",
            256,
            spoilt(write, 12, 7),
            LocalOperation,
        ),
        (
            "a huge opcode",
            256,
            spoilt(write, 12, 1 << 8),
            LocalOperation,
        ),
        (
            "33 pieces",
            1024,
            Request::write(&pieces, to).encode(),
            LocalOperation,
        ),
        (
            "pieces past the slot",
            256,
            spoilt(write, Slot::SEND_COUNT, 4),
            LocalOperation,
        ),
        (
            "countless pieces",
            256,
            spoilt(write, Slot::SEND_COUNT, 1 << 28),
            LocalOperation,
        ),
        (
            "513 inline bytes",
            1024,
            spoilt(inline, Slot::INLINE_LEN, 513),
            LocalOperation,
        ),
        (
            "inline past the slot",
            256,
            spoilt(inline, Slot::INLINE_LEN, 49),
            LocalOperation,
        ),
        (
            "an inline read",
            256,
            spoilt(inline, 12, READ),
            LocalOperation,
        ),
        ("a short atomic", 256, atomic(7), LocalLength),
        (
            "lengths that wrap",
            256,
            Request::write(&huge, to).encode(),
            LocalLength,
        ),
    ] {
        let shape = Shape {
            slot_len,
            ..Shape::default()
        };
        let (mut near, far) = connect(watch.a, watch.b, &shape, &Attributes::default()).unwrap();
        near.post_slot(&slot).unwrap();
        assert_eq!(near.sent.wait().unwrap().status, status, "{why}");
        assert_eq!(watch.b.state(&far).unwrap(), State::ReadyToSend);
    }
    watch.check("a malformed request");
}
