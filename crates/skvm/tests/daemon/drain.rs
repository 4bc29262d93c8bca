//! A stop, a pause and an upgrade wait for a disk's requests, and hold up nothing else meanwhile.

use std::thread;
use std::time::Duration;

use skvm_control::client;
use skvm_rig::front::Disk;
use skvm_rig::front::disk::{Request, Status};

use crate::host::{Host, LAYOUTS, SKVM, Setup};
use crate::root::{Undo, freeze, isolate};
use crate::traffic::{eventually, stream, write_and_verify};
use crate::volume::Volume;

const DATA: [u8; 4096] = [5; 4096];
/// Time for a command to end, if it is not going to wait.
const A_WHILE: Duration = Duration::from_millis(150);

fn serve(volume: &Volume) -> Host {
    let setup = Setup::new().nets(&["a", "b"]);
    let setup = setup.disk_at("slow", &volume.image(), "direct = false");
    setup.cached_disk("other").start()
}

/// Leaves a write with the storage, until the result is dropped.
fn stall(volume: &Volume, disk: &mut Disk) -> Undo {
    let frozen = freeze(&volume.mount);
    disk.submit(0, &Request::write(0, &DATA)).unwrap();
    // Once this has overtaken the write, the daemon holds that.
    disk.perform(&Request::serial()).unwrap();
    frozen
}

/// Fails unless `command` returns only once a stalled write is done and durable.
fn expect_drain(command: impl FnOnce(&mut Host) + Send) {
    let volume = Volume::new();
    let mut host = serve(&volume);
    let mut disk = host.disk("slow", 0);
    thread::scope(|scope| {
        let frozen = stall(&volume, &mut disk);
        let command = scope.spawn(|| command(&mut host));
        thread::sleep(A_WHILE);
        assert!(!command.is_finished());
        drop(frozen);
    });
    assert!(disk.connection.queues[0].ring.has_used());
    assert!(volume.after_power_cut().starts_with(&DATA));
}

#[test]
fn sigterm_completes_and_flushes_what_is_in_flight() {
    if isolate() {
        expect_drain(|host| assert!(host.stop().unwrap().success()));
    }
}

#[test]
fn a_pause_completes_and_flushes_what_is_in_flight() {
    if isolate() {
        expect_drain(|host| client::pause(&host.control_socket(), "slow").unwrap());
    }
}

#[test]
fn in_an_upgrade_a_stalled_disk_holds_up_only_itself_and_a_second_upgrade() {
    if !isolate() {
        return;
    }
    let volume = Volume::new();
    let host = serve(&volume);
    let (mut a, mut b) = (host.nic("a", 0), host.nic("b", 0));
    let (mut slow, mut other) = (host.disk("slow", 0), host.disk("other", 0));
    let old = host.status().unwrap().worker_pid;
    thread::scope(|scope| {
        let frozen = stall(&volume, &mut slow);
        let first = scope.spawn(|| host.upgrade(SKVM.as_ref()).unwrap());
        // The counters are the new worker's, so that is who serves them.
        eventually("the other devices have moved", || {
            stream(&mut a, &mut b, 10);
            write_and_verify(&mut other, 1);
            host.status().is_ok_and(|status| {
                let count = |name, counter| status.device(name).unwrap().counters[counter];
                status.worker_pid != old && count("a", "tx_packets") * count("other", "writes") > 0
            })
        });
        let refusal = host.upgrade(SKVM.as_ref()).unwrap_err().to_string();
        assert!(
            refusal.contains("another upgrade has not ended"),
            "{refusal}"
        );
        assert!(!first.is_finished());
        drop(frozen);
        assert_eq!(first.join().unwrap(), [""; 0]);
    });
    assert_eq!(slow.complete().unwrap().status, Status::Ok);
    assert_eq!(slow.perform(&Request::read(0, 4096)).unwrap(), DATA);
    assert_eq!(host.upgrade(SKVM.as_ref()).unwrap(), [""; 0]);
}

#[test]
fn a_paused_disk_migrates_with_the_requests_that_wait_for_it() {
    for layout in LAYOUTS {
        let source = Setup::new().cached_disk("d").start();
        let destination = Setup::new().disk_at("d", &source.image("d"), "").start();
        let mut disk = source.disk("d", layout);
        write_and_verify(&mut disk, 3);
        client::pause(&source.control_socket(), "d").unwrap();
        disk.submit(0, &Request::write(0, &DATA)).unwrap();
        disk.connection.stop().unwrap();
        assert!(disk.try_complete().unwrap().is_none());

        disk.connection.reconnect(&destination.socket("d")).unwrap();
        assert_eq!(disk.complete().unwrap().status, Status::Ok);
        assert_eq!(disk.perform(&Request::read(0, 4096)).unwrap(), DATA);
        destination.expect_counters("d", &[("writes", 1)]);
    }
}
