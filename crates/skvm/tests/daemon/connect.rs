//! Devices that connect to a front end which listens. `tests/guests` has a real QEMU do that.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use skvm_control::status::State;
use skvm_rig::front::PATIENCE;

use crate::host::Setup;
use crate::operator::net;
use crate::traffic::eventually;

/// Waits for the daemon to connect, and checks that it answers `GET_FEATURES`.
fn meet(listener: &UnixListener) -> UnixStream {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    eventually("the daemon connected", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    let (mut socket, mut reply) = (accepted.unwrap().0, [0; 20]);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
        .write_all([1, 1, 0].map(u32::to_le_bytes).as_flattened())
        .unwrap();
    socket.read_exact(&mut reply).unwrap();
    assert_eq!(reply[..12], *[1, 5, 8].map(u32::to_le_bytes).as_flattened());
    socket
}

#[test]
fn a_device_waits_quietly_for_its_front_end_and_connects_once_each_time() {
    let mut host = Setup::new().net("a", "connect = 'qemu.sock'").start();
    let (path, log) = (host.file("qemu.sock"), host.log());
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(host.expect_state("a", State::Waiting).socket, path);
    assert!(host.log() == log && !host.socket("a").exists());

    let listener = UnixListener::bind(&path).unwrap();
    drop(meet(&listener));
    let _second = meet(&listener);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(listener.accept().is_err());
    host.expect_counters("a", &[("connections", 2), ("turned_away", 0)]);

    // The socket is the front end's, and stays.
    host.restart().unwrap();
    let _third = meet(&listener);
    host.edit("connect = 'qemu.sock'", "");
    host.refuses("reload", &["connect", "--force"]);
    host.says("reload --force");
    host.nic("a", 0);
    assert!(path.exists());
}

#[test]
fn args_has_qemu_and_libvirt_listen() {
    let setup = Setup::new().net("a", "connect = 'a.sock'");
    let host = setup.disk("d", "connect = 'd.sock'").start();
    let path = |name| host.file(name).display().to_string();
    for (name, socket) in [("a", "a.sock"), ("d", "d.sock")] {
        let chardev = format!("path={},server=on,wait=off ", path(socket));
        assert!(host.says(&format!("args {name}")).contains(&chardev));
    }
    let source = format!(
        "<source type='unix' path='{}' mode='server'/>",
        path("a.sock")
    );
    assert!(host.says("args --libvirt a").contains(&source));
    host.refuses("args --libvirt d", &["remove `connect`"]);
}

#[test]
fn no_device_connects_to_the_socket_of_another_or_of_the_daemon() {
    let host = Setup::new().net("a", "").start();
    for (socket, why) in [
        ("a.sock", "duplicate socket"),
        ("control", "the daemon's own"),
    ] {
        let socket = host.file("run").join(socket);
        host.drop_in("b.toml", net("b", &format!("connect = {socket:?}")));
        host.refuses("reload", &["b.toml:4", why]);
    }
}
