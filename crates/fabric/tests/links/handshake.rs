//! Who gets a session, and what the others get.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketType};
use skvm_fabric::MAX_STRANGERS;
use skvm_fabric::handshake::{self, Error, dial};

use crate::port::{PATIENCE, Port, pair, rest, secret};

/// The bytes of a handshake, from the dialler and from the listener.
const LENS: [usize; 2] = [76, 57];

#[test]
fn hosts_with_one_secret_talk_and_get_fresh_keys_each_time() {
    let port = Port::open();
    let keys = [(); 2].map(|()| {
        let [mut near, mut far] = port.sessions();
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(far.exchange(&2).unwrap(), 1));
            assert_eq!(near.exchange(&1).unwrap(), 2);
        });
        let [near, far] = [near, far].map(|it| it.finish().unwrap().1);
        assert_eq!(near, [far[1], far[0]]);
        assert_ne!(near[0], near[1]);
        near
    });
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn with_another_secret_both_ends_say_so() {
    let port = Port::open();
    assert!(matches!(
        dial(port.connect(), &secret(b'b')),
        Err(Error::Secret)
    ));
    assert!(matches!(port.next(), Err(Error::Secret)));
}

#[test]
fn a_flipped_bit_anywhere_in_the_handshake_lets_nobody_in() {
    let port = Port::open();
    for (direction, len) in LENS.into_iter().enumerate() {
        for offset in 0..len {
            let (socket, _) = port.connect_through(move |way, at, byte| {
                *byte ^= u8::from((way, at) == (direction, offset)) << (offset % 8);
            });
            drop(dial(socket, &secret(b'a')));
            assert!(port.next().is_err(), "{direction}, {offset}");
        }
    }
}

#[test]
fn a_recorded_handshake_is_of_no_use() {
    let port = Port::open();
    let (socket, recording) = port.connect_through(|_, _, _| {});
    drop(dial(socket, &secret(b'a')).unwrap());
    assert!(port.next().is_ok());
    let recording = recording.recv_timeout(PATIENCE).unwrap();
    assert_eq!(recording.len(), LENS[0]);
    let mut replay = port.connect();
    replay.write_all(&recording).unwrap();
    assert!(matches!(port.next(), Err(Error::Secret)));
}

#[test]
fn another_version_is_named_at_both_ends() {
    let port = Port::open();
    let mut later = port.connect();
    later.write_all(b"\x02skvmfab and so on").unwrap();
    assert!(matches!(port.next(), Err(Error::Version(2))));
    assert_eq!(rest(&later), b"\x01skvmfab\0");
    let [near, mut far] = pair();
    far.write_all(b"\x02skvmfab").unwrap();
    assert!(matches!(dial(near, &secret(b'a')), Err(Error::Version(2))));
}

#[test]
fn garbage_is_turned_away_with_a_few_bytes_at_most() {
    let (port, mut random) = (Port::open(), fastrand::Rng::with_seed(1));
    for round in 0..100 {
        let mut bytes = b"\x01skvmfab"[..round % 9].to_vec();
        bytes.extend((0..random.usize(56..5000)).map(|_| random.u8(..)));
        let mut socket = port.connect();
        let _ = socket.write_all(&bytes);
        assert!(matches!(port.next(), Err(Error::Foreign | Error::Secret)));
        assert!(rest(&socket).len() <= 9);
    }
    let [near, mut far] = pair();
    far.write_all(b"HTTP/1.1 400 Bad Request\r\n").unwrap();
    assert!(matches!(dial(near, &secret(b'a')), Err(Error::Foreign)));
}

#[test]
fn silence_and_a_trickle_end_at_the_deadline() {
    let (port, start) = (Port::open(), Instant::now());
    let ([near, far], silent, slow) = (pair(), port.connect(), port.connect());
    for mut socket in [far, slow] {
        thread::spawn(move || {
            for byte in b"\x01skvmfab\x01".iter().chain(&[0; 48]) {
                let _ = socket.write_all(&[*byte]);
                thread::sleep(Duration::from_millis(500));
            }
        });
    }
    for outcome in [dial(near, &secret(b'a')), port.next(), port.next()] {
        let why = outcome.err().unwrap().to_string();
        assert!(why.contains("not answered in time"), "{why}");
    }
    assert!(start.elapsed() >= handshake::PATIENCE);
    assert!(rest(&silent).is_empty());
}

#[test]
fn a_crowd_of_strangers_displaces_only_itself() {
    let port = Port::open();
    let stranger = |_| {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 2], 0))).unwrap();
        rustix::net::connect(&socket, &port.address).unwrap();
        TcpStream::from(socket)
    };
    // The peer is the oldest, and has shown nothing yet.
    let peer = port.connect();
    let _crowd: Vec<_> = (0..2 * MAX_STRANGERS).map(stranger).collect();
    for _ in 0..=MAX_STRANGERS {
        let why = port.next().err().unwrap().to_string();
        assert!(why.contains("too many"), "{why}");
    }
    assert!(dial(peer, &secret(b'a')).is_ok());
    assert!(port.next().is_ok());
}
