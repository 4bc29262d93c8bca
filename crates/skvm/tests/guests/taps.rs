//! Guests that reach the host. The host is a network namespace of the test's own.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use skvm_control::status::State;
use skvm_rig::guest::Guest;
use skvm_rig::guest::checks::{self, Payload};
use skvm_rig::guest::kernel::Kernel;

use crate::host::{self, Mode, net, run, tool};
use crate::root;

const PORT: u16 = 5001;
const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));

pub fn ip(arguments: &str) {
    run(tool("ip").args(arguments.split(' ')));
}

/// The guest connects and sends its payload; then the host connects and sends it back.
pub fn exchange(guest: &mut Guest, guest_address: Ipv4Addr, host_address: Ipv4Addr) {
    checks::ping(guest, host_address, 5, 1400).unwrap();
    let payload = Payload::new(guest, 4).unwrap();
    guest.check(&format!("tcp_listen {PORT}")).unwrap();

    let listener = TcpListener::bind((host_address, PORT)).unwrap();
    let mirror = thread::spawn(move || {
        let (mut from, _) = listener.accept()?;
        let mut bytes = Vec::new();
        from.set_read_timeout(PATIENCE)?;
        from.read_to_end(&mut bytes)?;
        let mut to = TcpStream::connect((guest_address, PORT))?;
        to.set_write_timeout(PATIENCE)?;
        to.write_all(&bytes)
    });
    guest
        .check(&format!("tcp_send {host_address} {PORT}; tcp_wait"))
        .unwrap();
    mirror.join().unwrap().unwrap();
    payload.verify(guest, "the host").unwrap();
}

fn reach_the_host(mode: Mode, keys: &str) {
    // No mirror can be reached from the namespace.
    Kernel::find().unwrap();
    if !root::isolate() {
        return;
    }
    let address = |network, host| Ipv4Addr::new(10, 0, network, host);
    for (network, tap) in [(0, "uplink0"), (1, "own0")] {
        ip(&format!("tuntap add {tap} mode tap"));
        ip(&format!("address add {}/24 dev {tap}", address(network, 1)));
        ip(&format!("link set {tap} up"));
    }
    let config = [
        "[[switch]]\nname = 'default'\nuplink = 'uplink0'\n".to_owned(),
        net("switched", 1, keys),
        net("direct", 2, &format!("tap = 'own0'\n{keys}")),
    ];
    let daemon = host::serve(mode, &config.concat());
    let mut guest = host::guest(&daemon, &["switched", "direct"])
        .start()
        .unwrap();
    for (network, nic) in [(0, "switched"), (1, "direct")] {
        let (inside, outside) = (address(network, 2), address(network, 1));
        checks::set_address(&mut guest, &format!("eth{network}"), inside).unwrap();
        exchange(&mut guest, inside, outside);
        for bytes in ["tx_bytes", "rx_bytes"] {
            assert!(
                host::counter(&daemon, nic, bytes) > 4 << 20,
                "{nic} {bytes}"
            );
        }
    }
    assert_eq!(daemon.status().unwrap().uplinks[0].state, State::Running);
    host::assert_no_faults(&daemon);
}

#[test]
fn a_guest_and_the_host_exchange_tcp_over_an_uplink_and_over_a_nics_own_tap() {
    reach_the_host(Mode::PollingCore, "");
}

#[test]
#[ignore = "slow: make test-full"]
fn taps_work_without_offloads_and_with_a_thread_per_device() {
    reach_the_host(
        Mode::PollingCore,
        "checksum_offload = false\nring = 'packed'",
    );
    reach_the_host(Mode::ThreadPerDevice, "");
}
