//! A QEMU that listens, and a daemon that connects to it.

use std::net::Ipv4Addr;

use skvm_control::status::State;
use skvm_rig::guest::checks::{self, Payload};

use crate::host::{self, Images, Mode};

#[test]
fn a_listening_qemu_is_served_and_served_again_after_a_restart_of_the_daemon() {
    let images = Images::new();
    let config = host::net("a", 1, "connect = 'a.qemu'")
        + &images.disk("a-disk", 2, "connect = 'a-disk.qemu'")
        + &host::net("b", 2, "");
    let mut daemon = host::serve(Mode::PollingCore, &config);
    let mut a = host::guest(&daemon, &["a", "a-disk"]).start().unwrap();
    let mut b = host::guest(&daemon, &["b"]).start().unwrap();
    let addresses = [1, 2].map(|host| Ipv4Addr::new(10, 0, 0, host));
    checks::set_address(&mut a, "eth0", addresses[0]).unwrap();
    checks::set_address(&mut b, "eth0", addresses[1]).unwrap();
    for restarts in [false, true] {
        if restarts {
            daemon.restart().unwrap();
        }
        for name in ["a", "a-disk", "b"] {
            daemon
                .wait_for(name, |it| it.state == State::Running)
                .unwrap();
        }
        let payload = Payload::new(&mut a, 2).unwrap();
        checks::stream(&payload, &mut a, &mut b, addresses[1]).unwrap();
        checks::write_disk(&mut a, "/dev/vda").unwrap();
        assert_eq!(images.digest("a-disk"), payload.digest);
    }
    host::assert_no_faults(&daemon);
}
