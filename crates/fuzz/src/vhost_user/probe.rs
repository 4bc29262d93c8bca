//! Whatever a front end has done, a reset and a clean start must give it a device that works.

use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use skvm_iocore::{Home, ring_bell};
use skvm_vring::{feature_word, has_feature};
use vhost::vhost_user::message::FrontendReq as Req;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;

use super::backend::{Backend, Host, RINGS};
use super::session::Session;
use super::vm::{LOG_ALL, RING_SIZE, Vm};
use crate::front::PATIENCE;
use crate::offload::MACS;
use crate::ram::noise;

/// Where the device reads and writes, each in a page of its own.
const OUT: usize = 0x3000;
const IN: usize = 0x5000;

/// Waits until `is_so`.
#[track_caller]
pub(super) fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_micros(20));
    while !is_so() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(20));
    }
}

/// Returns the VM that the device serves then.
pub(super) fn probe(backend: &Backend, session: &mut Session, features: u64) -> Vm {
    let mut vm = Vm::new(features | feature_word(&[VIRTIO_F_VERSION_1]));
    backend.endpoint.set_paused(false).unwrap();
    session.send(Req::RESET_DEVICE, &[], &[]);
    assert!(session.settle(), "a reset ended the connection");
    let shape = [0, 0, RINGS as u64 | u64::from(RING_SIZE) << 16];
    session.send(Req::GET_INFLIGHT_FD, &shape, &[]);
    assert!(session.settle(), "no journals were given");
    vm.introduce(session);
    vm.start(session, 0);
    vm.start(session, 1);
    assert!(session.settle(), "a clean start ended the connection");
    let report = backend.endpoint.report();
    assert!(
        report.virtqueues == 2 && report.failure.is_none(),
        "{report:?}"
    );

    // It has taken over the marks of the log before it.
    vm.log.write_all_at(&[0], 0).unwrap();

    let expected = match &backend.host {
        Host::Disk(files) => {
            vm.ram.write(OUT, &[0; 16]);
            let (header, room) = (OUT..OUT + 16, IN..IN + 513);
            vm.rings[0].offer(&mut vm.ram, &[header], &[room]);
            ring_bell(&vm.kick);
            let mut used: Vec<(usize, usize)> = Vec::new();
            until("the read has ended", || {
                used.extend(vm.rings[0].take_used(&mut vm.ram));
                !used.is_empty()
            });
            assert_eq!(used, [(0, 513)]);
            [&files.content()[..512], &[0]].concat()
        }
        Host::Nic(tap, _) => {
            backend.check();
            session.send(Req::SEND_RARP, &[2 | 1 << 40], &[]);
            assert!(session.settle());
            let sent = backend.check();
            assert!(
                sent.len() == 1 && sent[0][12..14] == [0x80, 0x35],
                "no RARP"
            );

            let frame = |to: &[u8], from: &[u8]| {
                [&[0; 12][..], to, from, &[0x88, 0xb5], noise(3, 100)].concat()
            };
            let (out, mut back) = (frame(&MACS[1], &MACS[0]), frame(&MACS[0], &MACS[1]));
            vm.ram.write(OUT, &out);
            let bytes = OUT..OUT + out.len();
            vm.rings[1].offer(&mut vm.ram, &[bytes], &[]);
            ring_bell(&vm.kick);
            until("the frame has left", || backend.check() == [&out[12..]]);
            // Frames from before the reset may still be in the tap, and are dropped.
            until("the tap is empty", || tap.is_drained());
            // A move waits for the end of the lane's turn.
            backend.endpoint.seat().move_to(Home::Thread).unwrap();
            let room = IN..IN + 2048;
            vm.rings[0].offer(&mut vm.ram, &[], &[room]);
            assert!(tap.send(&back));
            until("the frame has come", || {
                !vm.rings[0].take_used(&mut vm.ram).is_empty()
            });
            back[10] = 1;
            back
        }
    };
    assert_eq!(vm.ram.accept(IN..IN + expected.len()), expected);
    until("the guest is interrupted", || {
        rustix::io::read(vm.call.as_fd(), &mut [0; 8]).is_ok()
    });

    session.send(Req::GET_VRING_BASE, &[0], &[]);
    assert!(session.settle());
    let mut log = [0];
    vm.log.read_exact_at(&mut log, 0).unwrap();
    // The rings that ran are in page 0.
    let pages = u8::from(has_feature(features, LOG_ALL)) * (1 | 1 << (IN / 4096));
    assert_eq!(log, [pages], "the dirty log");
    vm
}
