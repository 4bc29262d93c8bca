//! A link that breaks gives errors and never a hang, and comes back.

use skvm_control::fabric::State as Standing;
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{Attributes, Event, Peer, Request, Shape, State, Status};

use super::sites::{Sites, converse, expect_up};
use crate::adapters::{expect, expect_events, gid, pair_with};
use crate::host::{Host, SKVM};

/// Has the link broken by `mishap` under three connections that would wait for ever: one in
/// mid-transfer, one that is idle, and one that was made before its peer had an address.
/// `repair` follows.
pub fn survive(mishap: impl Fn(&Sites, &mut [Host; 2]), repair: impl Fn(&Sites, &mut [Host; 2])) {
    let Some(sites) = Sites::new() else {
        return;
    };
    let mut hosts = sites.join_a_and_b();
    let (mut a, mut b) = (hosts[0].adapter("a"), hosts[1].adapter("b"));
    let for_ever = Attributes {
        timeout: 0,
        ..Attributes::default()
    };
    let [busy, idle] = [(); 2].map(|()| pair_with(&mut a, &mut b, &for_ever).0);
    let mut early = a.endpoint(&Shape::default()).unwrap();
    let (gid, number) = (gid("later"), 2);
    a.join(&mut early, Peer { gid, number }, &for_ever).unwrap();
    b.add_gid(gid).unwrap();
    let mut ends = [busy, idle, early];
    let (from, to) = (
        a.region(4 << 20, ALL).unwrap(),
        b.region(4 << 20, ALL).unwrap(),
    );
    let whole = [from.whole()];
    let write = Request::write(&whole, to.remote(0));
    let [busy, idle, _] = &mut ends;
    assert_eq!(idle.run(&write).unwrap().status, Status::Success);
    assert!(to.bytes() == from.bytes());
    // The peer has no receive, so this is sent again and again, and the write behind it too.
    busy.post(&Request::send(&[from.piece(0, 1)]).id(1))
        .unwrap();
    busy.post(&write.id(2)).unwrap();
    for end in &mut ends {
        end.receive(3, &whole).unwrap();
    }
    hosts[0]
        .wait_for("a", |it| it.counters["rnr_retries"] > 0)
        .unwrap();

    mishap(&sites, &mut hosts);
    expect(&mut ends[0].sent, 1, Status::RetryExceeded);
    expect(&mut ends[0].sent, 2, Status::Flushed);
    for end in &mut ends {
        expect(&mut end.received, 3, Status::Flushed);
        assert_eq!(a.state(end).unwrap(), State::Error);
    }
    expect_events(&mut a, &ends.each_ref().map(|it| Event::Fatal(it.number)));

    repair(&sites, &mut hosts);
    expect_up(&hosts);
    drop(b);
    converse(&mut a, &mut hosts[1].adapter("b"));
}

#[test]
fn when_the_cable_is_cut() {
    survive(
        |sites, _| sites.cut(),
        |sites, hosts| {
            hosts[0].expect_link(1, Standing::Down, "");
            hosts[1].expect_link(0, Standing::Down, "");
            sites.mend();
        },
    );
}

#[test]
fn when_the_other_daemon_is_killed() {
    survive(
        |_, hosts| hosts[1].kill().unwrap(),
        |sites, hosts| {
            hosts[0].expect_link(1, Standing::Down, "cannot connect");
            sites.at(1, || hosts[1].start_again().unwrap());
        },
    );
}

#[test]
fn when_the_other_daemon_is_upgraded() {
    survive(
        |_, hosts| drop(hosts[1].upgrade(SKVM.as_ref()).unwrap()),
        |_, hosts| assert!(hosts[1].log().contains("skvm is being upgraded")),
    );
}

#[test]
fn a_flood_of_datagrams_does_not_wait_for_a_host_that_has_gone() {
    let Some(sites) = Sites::new() else {
        return;
    };
    let hosts = sites.join_a_and_b();
    let (mut a, mut b) = (hosts[0].adapter("a"), hosts[1].adapter("b"));
    converse(&mut a, &mut b);
    let (mut end, from) = (a.datagram_endpoint().unwrap(), a.region(4096, ALL).unwrap());
    let (handle, whole) = (a.address_handle(&a.route(b.gid)), [from.whole()]);
    sites.cut();
    // That is more than a device may have in flight.
    for _ in 0..1000 {
        let done = end.run(&Request::send(&whole).to(2, 0, handle));
        assert_eq!(done.unwrap().status, Status::Success);
    }
    assert!(hosts[0].counter("a", "dropped_datagrams") > 0);
}
