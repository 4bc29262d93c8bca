//! Who may have which address, and who reaches whom.

use serde_json::{Value, json};
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{Adapter, Gid, Request, Route, Status};

use crate::adapters::{expect, expect_nothing, gid, impatient, pair_with};
use crate::canary::Canary;
use crate::conversation::Conversation;
use crate::datagrams::Station;
use crate::host::{Host, Setup};
use crate::traffic::eventually;

impl Host {
    /// The part of a device's status that is about RDMA, as `--json` has it.
    #[track_caller]
    pub fn rdma_status(&self, name: &str) -> Value {
        let mut device = serde_json::to_value(self.device(name).unwrap()).unwrap();
        assert_eq!(device["kind"], "rdma");
        device["rdma"].take()
    }
}

/// Fails if anything passes either way, although both sides are willing and know all keys.
#[track_caller]
fn expect_apart(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = pair_with(a, b, &impatient());
    let (mut here, mut there) = Station::both(a, b);
    let targets = [&mut *a, &mut *b].map(|it| it.region(4, ALL).unwrap());
    let canaries = [Canary::over(a), Canary::over(b)];
    here.listen(1);
    there.listen(1);
    for (endpoint, target) in [(&mut near, &targets[1]), (&mut far, &targets[0])] {
        endpoint
            .post(&Request::write(&[], target.remote(0)).inline(b"data"))
            .unwrap();
    }
    assert_eq!([here.send(10), there.send(10)], [Status::Success; 2]);
    for (endpoint, station) in [(&mut near, &mut here), (&mut far, &mut there)] {
        expect(&mut endpoint.sent, 0, Status::RetryExceeded);
        assert_eq!(station.end.received.poll().unwrap(), None);
    }
    canaries[0].check(a, "a stranger");
    canaries[1].check(b, "a stranger");
}

#[test]
fn guests_reach_only_their_own_network_where_addresses_may_repeat() {
    let setup = Setup::new().rdmas(&["a", "b"]);
    let host = setup
        .rdma("c", "network = 'blue'")
        .rdma("d", "network = 'blue'")
        .start();
    let (mut a, mut c) = (host.adapter("a"), host.adapter("c"));
    expect_apart(&mut a, &mut c);

    let (mut b, mut d) = (host.adapter("b"), host.adapter_at("d", gid("b")));
    Conversation::between(&mut a, &mut b).round();
    Conversation::between(&mut c, &mut d).round();
    expect_apart(&mut a, &mut d);
    for (name, network) in [("b", "default"), ("d", "blue")] {
        let status = host.rdma_status(name);
        assert_eq!(status["network"], network);
        assert_eq!(status["addresses"], json!([gid("b").ip()]));
    }
}

#[test]
fn a_device_has_only_the_addresses_that_it_is_allowed() {
    let keys = "addresses = ['192.0.2.16/28', '198.51.100.7', '2001:db8:1::/48']";
    let host = Setup::new().rdma("a", keys).rdma("b", "").start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let allowed = [
        "192.0.2.16",
        "192.0.2.31",
        "198.51.100.7",
        "2001:db8:1:ffff::1",
    ];
    let others = [
        "192.0.2.15",
        "192.0.2.32",
        "198.51.100.6",
        "2001:db8:2::",
        "::c000:210",
    ];
    let parse = |text: &str| Gid::from(text.parse::<std::net::IpAddr>().unwrap());
    for address in allowed.iter().chain(&others) {
        a.add_gid(parse(address)).unwrap();
    }
    assert_eq!(host.rdma_status("a")["addresses"], json!(allowed));
    a.gid = parse(allowed[1]);
    Conversation::between(&mut a, &mut b).round();
    a.gid = parse(others[1]);
    expect_apart(&mut a, &mut b);
}

#[test]
fn an_address_stays_with_its_first_owner_until_that_lets_go() {
    let host = Setup::new().rdmas(&["a", "owner", "thief"]).start();
    let (mut a, mut owner) = (host.adapter("a"), host.adapter("owner"));
    let mut thief = host.adapter_at("thief", owner.gid);
    assert_eq!(host.rdma_status("thief")["addresses"], json!([]));
    expect_apart(&mut a, &mut thief);
    thief.delete_gid(owner.gid).unwrap();
    thief.add_gid(owner.gid).unwrap();
    Conversation::between(&mut a, &mut owner).round();

    drop(owner);
    eventually("the address passed on", || {
        host.rdma_status("thief")["addresses"] == json!([thief.gid.ip()])
    });
    Conversation::between(&mut a, &mut thief).round();
}

#[test]
fn a_datagram_cannot_carry_anothers_address() {
    let host = Setup::new().rdmas(&["a", "b", "c"]).start();
    let [mut a, mut b, c] = ["a", "b", "c"].map(|name| host.adapter(name));
    let (mut near, mut far) = Station::both(&mut a, &mut b);
    far.listen(1);
    for source in [c.gid, b.gid, gid("nobody"), Gid::default()] {
        let handle = a.address_handle(&Route {
            source,
            ..a.route(b.gid)
        });
        let request = Request::send(&[]).to(far.end.number, far.end.attributes.q_key, handle);
        near.end.run(&request).unwrap();
    }
    expect_nothing(&mut far.end.received);
    host.expect_counters("a", &[("dropped_datagrams", 4)]);
}

#[test]
fn a_connection_does_not_outlast_its_address() {
    let host = Setup::new().rdmas(&["a", "b", "heir"]).start();
    let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
    let (mut near, mut far) = pair_with(&mut a, &mut b, &impatient());
    let nothing = Request::write(&[], Default::default());
    let mut exchange = |status| {
        near.post(&nothing).unwrap();
        far.post(&nothing).unwrap();
        expect(&mut near.sent, 0, status);
        expect(&mut far.sent, 0, status);
    };
    exchange(Status::Success);
    // As when a lease is renewed.
    a.delete_gid(a.gid).unwrap();
    a.add_gid(a.gid).unwrap();
    exchange(Status::Success);

    a.delete_gid(a.gid).unwrap();
    let _heir = host.adapter_at("heir", a.gid);
    a.add_gid(a.gid).unwrap();
    exchange(Status::RetryExceeded);
}

#[test]
fn a_device_that_lists_an_address_takes_it_from_one_that_came_first() {
    let keys = format!("addresses = '{}'", gid("owner").ip());
    let host = Setup::new()
        .rdmas(&["a", "squatter"])
        .rdma("owner", &keys)
        .start();
    let (mut a, mut squatter) = (host.adapter("a"), host.adapter_at("squatter", gid("owner")));
    let (near, far) = pair_with(&mut a, &mut squatter, &impatient());
    let (mut ends, nothing) = ([near, far], Request::write(&[], Default::default()));
    let mut exchange = || ends.each_mut().map(|it| it.run(&nothing).unwrap().status);
    assert_eq!(exchange(), [Status::Success; 2]);
    let mut owner = host.adapter("owner");
    assert_eq!(exchange(), [Status::RetryExceeded; 2]);
    Conversation::between(&mut a, &mut owner).round();
}
