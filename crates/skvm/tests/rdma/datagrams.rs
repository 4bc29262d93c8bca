//! Unreliable datagrams.

use std::net::IpAddr;

use skvm_rig::front::rdma::access::{ALL, NONE};
use skvm_rig::front::rdma::{
    Adapter, Attributes, Done, Endpoint, Gid, Kind, Peer, Piece, Region, Request, Route, Shape,
    State, Status,
};

use crate::adapters::{expect, expect_nothing, gid, hosts, linger, pair};
use crate::canary::Canary;
use crate::host::Setup;

cases!(
    a_datagram_between_ipv4_addresses_comes_after_an_ipv4_header,
    a_datagram_between_ipv6_addresses_comes_after_an_ipv6_header,
    a_datagram_that_nobody_may_take_is_dropped_unnoticed,
    a_q_key_with_its_top_bit_set_stands_for_the_senders_own,
    a_failed_datagram_stops_the_sends_but_not_the_receives,
    a_receive_without_room_for_the_header_fails,
    the_queue_pairs_for_management_have_the_number_1,
);

const HEADER_LEN: u32 = 40;
const LONGEST: u32 = 4096;

/// A datagram queue pair with a buffer, and the way to another.
pub struct Station {
    pub end: Endpoint,
    pub buffer: Region,
    handle: u32,
    peer: u32,
}

impl Station {
    pub fn both(a: &mut Adapter, b: &mut Adapter) -> (Self, Self) {
        let (near, far) = (
            a.datagram_endpoint().unwrap(),
            b.datagram_endpoint().unwrap(),
        );
        let names = [near.name(), far.name()];
        (Self::new(a, near, names[1]), Self::new(b, far, names[0]))
    }

    pub fn new(adapter: &mut Adapter, end: Endpoint, peer: Peer) -> Self {
        Self {
            end,
            buffer: adapter.region(2 * LONGEST, ALL).unwrap(),
            handle: adapter.address_handle(&adapter.route(peer.gid)),
            peer: peer.number,
        }
    }

    fn datagram<'a>(&self, pieces: &'a [Piece]) -> Request<'a> {
        Request::send(pieces).to(self.peer, self.end.attributes.q_key, self.handle)
    }

    pub fn listen(&mut self, id: u64) {
        self.end.receive(id, &[self.buffer.whole()]).unwrap();
    }

    /// Sends the start of its buffer.
    pub fn post(&mut self, len: u32) {
        let pieces = [self.buffer.piece(0, len)];
        let request = self.datagram(&pieces);
        self.end.post(&request).unwrap();
    }

    /// The same, and returns how that ended.
    pub fn send(&mut self, len: u32) -> Status {
        self.post(len);
        self.end.sent.wait().unwrap().status
    }
}

/// Sends `len` bytes along `route`, and returns the header that they arrive with.
fn header_of(a: &mut Adapter, b: &mut Adapter, route: &Route, len: u32) -> Vec<u8> {
    let (mut near, mut far) = Station::both(a, b);
    near.handle = a.address_handle(route);
    let (pieces, mut canary) = ([near.buffer.piece(0, len)], Canary::over(b));
    far.listen(1);
    let sent = near.end.run(&near.datagram(&pieces).immediate(77)).unwrap();
    assert_eq!((sent.status, sent.done), (Status::Success, Done::Send));
    let got = expect(&mut far.end.received, 1, Status::Success);
    assert_eq!((got.done, got.len), (Done::Receive, HEADER_LEN + len));
    assert_eq!(
        (got.sender, got.queue_pair),
        (near.end.number, far.end.number)
    );
    assert_eq!((got.has_header, got.immediate), (true, Some(77)));
    let header = far.buffer.read(0, HEADER_LEN);
    canary.expect(&far.buffer, 0, &header);
    canary.expect(&far.buffer, HEADER_LEN, &near.buffer.read(0, len));
    canary.check(b, "a datagram");
    header
}

fn a_datagram_between_ipv4_addresses_comes_after_an_ipv4_header(a: &mut Adapter, b: &mut Adapter) {
    let route = Route {
        traffic_class: 0xb8,
        hop_limit: 9,
        ..a.route(b.gid)
    };
    for len in [0, 100, LONGEST] {
        let header = header_of(a, b, &route, len);
        let (zeroes, ip) = header.split_at(20);
        assert_eq!(zeroes, [0; 20]);
        assert_eq!([ip[0], ip[1], ip[8], ip[9]], [0x45, 0xb8, 9, 17]);
        assert_eq!((&ip[12..16], &ip[16..]), (&a.gid.0[12..], &b.gid.0[12..]));
        // Linux and rdma-core take it for IPv4 only if its checksum is right.
        let words = ip.as_chunks().0.iter().map(|&it| u16::from_be_bytes(it));
        assert_eq!(words.map(u32::from).sum::<u32>() % 0xffff, 0);
    }
}

fn a_datagram_between_ipv6_addresses_comes_after_an_ipv6_header(a: &mut Adapter, b: &mut Adapter) {
    let [source, destination] = ["2001:db8::a", "2001:db8::b"];
    let gid = |text: &str| Gid::from(text.parse::<IpAddr>().unwrap());
    (a.gid, b.gid) = (gid(source), gid(destination));
    a.add_gid(a.gid).unwrap();
    b.add_gid(b.gid).unwrap();
    // Another host has yet to hear of them.
    linger();
    let route = Route {
        traffic_class: 0xb8,
        flow_label: 0xa_bcde,
        hop_limit: 9,
        ..a.route(b.gid)
    };
    let header = header_of(a, b, &route, 100);
    assert_eq!(header[..4], [0x6b, 0x8a, 0xbc, 0xde]);
    assert_eq!(header[6..8], [17, 9]);
    assert_eq!(header[8..], [a.gid.0, b.gid.0].concat());
}

fn a_datagram_that_nobody_may_take_is_dropped_unnoticed(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = Station::both(a, b);
    let (_, mut reliable) = pair(a, b);
    let mut unready = b.endpoint(&Shape::of(Kind::Datagram)).unwrap();
    b.modify(&unready, State::Init).unwrap();
    let nowhere = a.address_handle(&a.route(gid("nobody")));
    let canary = Canary::over(b);

    // There is no receive yet, and the datagram does not wait for one.
    assert_eq!(near.send(10), Status::Success);
    linger();
    far.listen(1);
    for other in [&mut reliable, &mut unready] {
        other.receive(2, &[far.buffer.whole()]).unwrap();
    }
    let (q_key, pieces) = (far.end.attributes.q_key, [near.buffer.piece(0, 10)]);
    for (number, q_key, handle) in [
        (far.end.number, q_key + 1, near.handle),
        (far.end.number ^ 1 << 12, q_key, near.handle),
        (reliable.number, q_key, near.handle),
        (unready.number, q_key, near.handle),
        (far.end.number, q_key, nowhere),
    ] {
        let sent = near
            .end
            .run(&Request::send(&pieces).to(number, q_key, handle));
        assert_eq!(sent.unwrap().status, Status::Success);
    }
    for endpoint in [&mut far.end, &mut reliable, &mut unready] {
        expect_nothing(&mut endpoint.received);
    }
    canary.check(b, "a dropped datagram");
    assert_eq!(near.send(20), Status::Success);
    assert_eq!(expect(&mut far.end.received, 1, Status::Success).len, 60);
}

/// C10-15 of the specification: a program cannot name a controlled Q_Key.
fn a_q_key_with_its_top_bit_set_stands_for_the_senders_own(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = Station::both(a, b);
    far.listen(1);
    let request = Request::send(&[]).inline(b"hello");
    near.end
        .run(&request.to(near.peer, 1 << 31, near.handle))
        .unwrap();
    expect(&mut far.end.received, 1, Status::Success);
    assert_eq!(far.buffer.read(HEADER_LEN, 5), b"hello");
}

fn a_failed_datagram_stops_the_sends_but_not_the_receives(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = Station::both(a, b);
    let domain = a.create_domain().unwrap();
    let foreign = [a.region_in(domain, 10, NONE).unwrap().whole()];
    let foreign_handle = a.address_handle(&Route {
        domain,
        ..a.route(b.gid)
    });
    let (long, good) = (
        [near.buffer.piece(0, LONGEST + 1)],
        [near.buffer.piece(0, 9)],
    );
    let (peer, q_key) = (near.peer, far.end.attributes.q_key);
    let by_handle = |handle| Request::send(&good).to(peer, q_key, handle);
    let write = Request::write(&good, far.buffer.remote(0)).to(peer, q_key, near.handle);
    for (request, status) in [
        (near.datagram(&long), Status::LocalLength),
        (near.datagram(&foreign), Status::LocalProtection),
        (write, Status::LocalOperation),
        (by_handle(0), Status::LocalOperation),
        (by_handle(4095), Status::LocalOperation),
        (by_handle(4096), Status::LocalOperation),
        (by_handle(foreign_handle), Status::LocalOperation),
    ] {
        near.listen(1);
        far.listen(2);
        near.end.post(&request.id(3).unsignalled()).unwrap();
        expect(&mut near.end.sent, 3, status);
        assert_eq!(a.state(&near.end).unwrap(), State::SendError);
        assert_eq!(near.send(10), Status::Flushed);

        assert_eq!(far.send(10), Status::Success);
        expect(&mut near.end.received, 1, Status::Success);
        a.modify(&near.end, State::ReadyToSend).unwrap();
        assert_eq!(near.send(20), Status::Success);
        assert_eq!(expect(&mut far.end.received, 2, Status::Success).len, 60);
    }
}

fn a_receive_without_room_for_the_header_fails(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, mut far) = Station::both(a, b);
    let canary = Canary::over(b);
    far.end.receive(1, &[far.buffer.piece(0, 139)]).unwrap();
    assert_eq!(near.send(100), Status::Success);
    expect(&mut far.end.received, 1, Status::LocalLength);
    canary.check(b, "a long datagram");
}

fn the_queue_pairs_for_management_have_the_number_1(a: &mut Adapter, b: &mut Adapter) {
    let with = Attributes {
        q_key: 0x8001_0000,
        ..Attributes::default()
    };
    let gids = [b.gid, a.gid];
    let [mut near, mut far] = [(a, gids[0]), (b, gids[1])].map(|(adapter, gid)| {
        let mut end = adapter.endpoint(&Shape::of(Kind::Management)).unwrap();
        assert_eq!(end.number, 1);
        assert!(adapter.endpoint(&Shape::of(Kind::Management)).is_err());
        adapter.join(&mut end, Peer::default(), &with).unwrap();
        Station::new(adapter, end, Peer { gid, number: 1 })
    });
    far.listen(1);
    assert_eq!(near.send(256), Status::Success);
    let got = expect(&mut far.end.received, 1, Status::Success);
    assert_eq!((got.sender, got.len), (1, HEADER_LEN + 256));
}

#[test]
fn dropped_datagrams_are_counted() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        let (mut near, mut far) = Station::both(&mut a, &mut b);
        far.listen(1);
        (0..4).for_each(|_| assert_eq!(near.send(10), Status::Success));
        host.expect_counters("b", &[("rx_messages", 1), ("dropped_datagrams", 3)]);
    }
}

#[test]
fn what_was_posted_before_the_end_of_a_send_error_is_never_sent() {
    // The limit draws the flush out.
    let setup = Setup::new().rdma("a", "max_operations_per_second = 2000");
    let host = setup.start();
    let mut a = host.adapter("a");
    let shape = Shape {
        slots: 512,
        ..Shape::of(Kind::Datagram)
    };
    let mut end = a.endpoint(&shape).unwrap();
    a.join(&mut end, Peer::default(), &Attributes::default())
        .unwrap();
    let name = end.name();
    let mut station = Station::new(&mut a, end, name);
    station.post(LONGEST + 1);
    (0..400).for_each(|_| station.post(1));
    expect(&mut station.end.sent, 0, Status::LocalLength);
    a.modify(&station.end, State::ReadyToSend).unwrap();
    station.post(1);
    for _ in 0..400 {
        expect(&mut station.end.sent, 0, Status::Flushed);
    }
    expect(&mut station.end.sent, 0, Status::Success);
}
