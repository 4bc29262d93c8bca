//! Which requests cross a link, and which do not.

use skvm_control::fabric::State;
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{Event, Request, Status};

use super::sites::{Sites, converse, plain};
use crate::adapters::{expect, expect_events, gid, impatient, pair, pair_with};

#[test]
fn a_local_pair_stays_local() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let [near, mut far] = sites.join([plain().rdmas(&["a", "b"]), plain().rdmas(&["c"])]);
    let (mut a, mut b, mut c) = (near.adapter("a"), near.adapter("b"), far.adapter("c"));
    converse(&mut a, &mut c);
    let (mut end, _other) = pair(&mut a, &mut b);
    let (from, to) = (a.region(4096, ALL).unwrap(), b.region(4096, ALL).unwrap());
    far.kill().unwrap();
    near.expect_link(1, State::Down, "");
    let done = end.run(&Request::write(&[from.whole()], to.remote(0)));
    assert_eq!(done.unwrap().status, Status::Success);
    assert_eq!(to.bytes(), from.bytes());
    expect_events(&mut a, &[]);
}

#[test]
fn networks_stay_apart_even_with_the_same_addresses() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let both = |red, blue| plain().rdma(red, "network = 'red'").rdma(blue, "");
    let [near, far] = sites.join([both("a", "blue-a"), both("b", "blue-b")]);
    let (mut a, mut b) = (near.adapter("a"), far.adapter("b"));
    let mut blue_a = near.adapter_at("blue-a", gid("a"));
    let mut blue_b = far.adapter_at("blue-b", gid("b"));
    converse(&mut a, &mut b);
    converse(&mut blue_a, &mut blue_b);

    let (mut end, _other) = pair_with(&mut a, &mut blue_b, &impatient());
    let (from, to) = (a.region(64, ALL).unwrap(), blue_b.region(64, ALL).unwrap());
    let before = to.bytes();
    let done = end.run(&Request::write(&[from.whole()], to.remote(0)));
    assert_eq!(done.unwrap().status, Status::RetryExceeded);
    assert_eq!(to.bytes(), before);
}

#[test]
fn a_guest_that_dies_fails_its_peers_and_its_address_can_move_to_their_host() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let [near, far] = sites.join([plain().rdmas(&["a", "b"]), plain().rdmas(&["b"])]);
    let (mut a, mut b) = (near.adapter("a"), far.adapter("b"));
    converse(&mut a, &mut b);
    let (mut end, _other) = pair(&mut a, &mut b);
    end.receive(1, &[]).unwrap();
    let mut moved = near.adapter("b");
    drop(b);
    expect(&mut end.received, 1, Status::Flushed);
    expect_events(&mut a, &[Event::Fatal(end.number)]);
    converse(&mut a, &mut moved);
}
