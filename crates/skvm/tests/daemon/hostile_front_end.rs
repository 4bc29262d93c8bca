//! A front end that breaks the protocol loses its connection, and nobody else notices.

use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{OFlags, fcntl_setfl};
use skvm_control::status::State;
use skvm_rig::front::disk::Request as BlockRequest;
use skvm_rig::front::feature::{FLUSH, MODERN};
use skvm_rig::front::memory::START;
use skvm_rig::front::ring::Buffer;
use skvm_rig::front::wire::{self, Request, message, ring_state};
use skvm_rig::front::{Connection, Disk, Options};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_SEMAPHORE, EventFd};

use crate::garble::{send_each_malformed_message, send_random_messages, words};
use crate::host::{Host, MODES, Setup};
use crate::traffic::{Background, eventually, frame, stream, write_and_verify};
use crate::worker::Worker;

/// A daemon with the NIC `a` and the disk `d` to attack, and others who must not notice.
fn under_attack(cores: usize) -> (Host, Background) {
    let setup = Setup::with_cores(cores, "").nets(&["a", "peer", "left", "right"]);
    let host = setup.cached_disk("d").start();
    let bystanders = Background::bystanders(&host);
    (host, bystanders)
}

fn expect_full_recovery(host: &Host, bystanders: Background) {
    stream(&mut host.nic("peer", 0), &mut host.nic("a", 0), 10);
    write_and_verify(&mut host.disk("d", 0), 4);
    bystanders.finish();
}

#[test]
fn a_malformed_message_ends_the_connection_and_is_counted() {
    let (host, bystanders) = under_attack(1);
    for name in ["a", "d"] {
        send_each_malformed_message(&host, name);
    }
    expect_full_recovery(&host, bystanders);
}

#[test]
fn a_ring_with_a_wild_size_place_or_position_never_runs() {
    let (host, bystanders) = under_attack(1);
    let size = |size| message(Request::SET_VRING_NUM, &ring_state(0, size));
    for case in 0..7 {
        let mut connection = Connection::open(&host.socket("d"), &Options::default(), 1).unwrap();
        connection.start().unwrap();
        connection.stop().unwrap();
        let memory = connection.memory();
        let start = memory.user_address(START);
        let end = start + memory.regions()[0].len;
        let place = |at| message(Request::SET_VRING_ADDR, &words(&[0, at, start, start, 0]));
        let position = message(Request::SET_VRING_BASE, &ring_state(0, 1 << 16));
        let wild = [
            size(0),
            size(3),
            size(1 << 16),
            place(16),
            place(start + 1),
            place(end - 16),
            position,
        ];
        let kick = connection.queues[0].kick.as_raw_fd();
        wire::send(connection.stream(), &wild[case], &[]).unwrap();
        // The daemon may have hung up already.
        let _ = wire::send(
            connection.stream(),
            &message(Request::SET_VRING_KICK, &words(&[0])),
            &[kick],
        );
        let _ = connection.enable(0, true);
        assert_eq!(
            host.expect_state("d", State::Failed).virtqueues,
            0,
            "case {case}"
        );
    }
    expect_full_recovery(&host, bystanders);
}

#[test]
fn silence_in_the_middle_of_a_message_ends_the_connection_but_a_pause_does_not() {
    let (host, bystanders) = under_attack(1);
    let whole = message(Request::SET_FEATURES, &words(&[MODERN]));
    let silent = [("a", 5), ("d", 15)].map(|(name, sent)| {
        let stream = wire::connect(&host.socket(name)).unwrap();
        wire::send(&stream, &whole[..sent], &[]).unwrap();
        (name, stream)
    });
    bystanders.expect_progress();

    let slow = Connection::open(&host.socket("peer"), &Options::default(), 0).unwrap();
    for piece in whole.chunks(7) {
        wire::send(slow.stream(), piece, &[]).unwrap();
        bystanders.expect_progress();
    }
    for (name, stream) in silent {
        wire::wait_for_hangup(&stream).unwrap();
        host.expect_counters(name, &[("protocol_errors", 1)]);
    }
    // Between messages it may be silent for as long as it likes.
    slow.share_memory().unwrap();
    drop(slow);
    expect_full_recovery(&host, bystanders);
}

#[test]
fn random_messages_neither_crash_nor_hang_the_daemon() {
    let (host, bystanders) = under_attack(1);
    for (seed, name) in (0..400).zip(["a", "d"].into_iter().cycle()) {
        send_random_messages(&host, name, seed);
    }
    assert!(!host.log().contains("panicked"));
    expect_full_recovery(&host, bystanders);
}

#[test]
fn a_front_end_that_never_reads_its_replies_holds_up_nobody_not_even_the_exit() {
    let (mut host, bystanders) = under_attack(1);
    let mut deaf = wire::connect(&host.socket("a")).unwrap();
    deaf.set_write_timeout(Some(std::time::Duration::from_millis(200)))
        .unwrap();
    let question = message(Request::GET_FEATURES, &[]);
    let error = std::iter::repeat_with(|| deaf.write_all(&question)).find_map(Result::err);
    let kinds = [
        ErrorKind::WouldBlock,
        ErrorKind::BrokenPipe,
        ErrorKind::ConnectionReset,
    ];
    assert!(kinds.contains(&error.unwrap().kind()));
    write_and_verify(&mut host.disk("d", 0), 4);
    host.status().unwrap();
    bystanders.finish();
    assert!(host.stop().unwrap().success());
}

#[test]
fn a_front_end_may_die_with_work_in_flight() {
    for cores in MODES {
        let (host, bystanders) = under_attack(cores);
        let mut peer = host.nic("peer", 0);
        let flood = Background::repeat(move || peer.transmit(&frame("peer", "a")));
        for _ in 0..20 {
            let (mut a, mut disk) = (host.nic("a", 0), host.disk("d", 0));
            for block in 0..40 {
                a.send(&frame("a", "peer")).unwrap();
                disk.submit(0, &BlockRequest::write(8 * block, &[1; 4096]))
                    .unwrap();
            }
        }
        flood.finish();
        for name in ["a", "d"] {
            host.expect_state(name, State::Waiting);
            host.expect_counters(name, &[("connections", 20), ("protocol_errors", 0)]);
        }
        expect_full_recovery(&host, bystanders);
    }
}

#[test]
fn a_front_end_that_shrinks_its_memory_is_disconnected() {
    // After this we must not touch that memory either.
    let shrink =
        |connection: &Connection| connection.memory().regions()[0].file.set_len(0).unwrap();
    for cores in MODES {
        let (host, bystanders) = under_attack(cores);
        let expect_disconnection = |name, connection: &Connection, count| {
            wire::wait_for_hangup(connection.stream()).unwrap();
            host.expect_counters(name, &[("protocol_errors", count)]);
            host.expect_failure(name, "memory");
        };
        let sender = host.nic("a", 0);
        shrink(&sender.connection);
        sender.connection.queues[1].kick.write(1).unwrap();
        expect_disconnection("a", &sender.connection, 1);

        // Here the fault strikes the thread that serves someone else.
        let receiver = host.nic("a", 0);
        shrink(&receiver.connection);
        host.nic("peer", 0).transmit(&frame("peer", "a"));
        expect_disconnection("a", &receiver.connection, 2);

        let disk = host.disk("d", 0);
        shrink(&disk.connection);
        disk.connection.queues[0].kick.write(1).unwrap();
        expect_disconnection("d", &disk.connection, 1);
        expect_full_recovery(&host, bystanders);
    }
}

#[test]
fn a_call_descriptor_that_is_full_and_blocks_holds_up_nobody() {
    let (host, bystanders) = under_attack(1);
    let mut disk = Disk::open(&host.socket("d"), &Options::with(FLUSH)).unwrap();
    let mut a = host.nic("a", 0);
    disk.connection.start().unwrap();
    for connection in [&mut disk.connection, &mut a.connection] {
        let queue = &mut connection.queues[0];
        // Only now, as the daemon may have set the flag for both of us when it got the descriptor.
        // SAFETY: the queue keeps the descriptor open.
        let call = unsafe { BorrowedFd::borrow_raw(queue.call.as_raw_fd()) };
        let _ = queue.call.read();
        queue.call.write(u64::MAX - 1).unwrap();
        fcntl_setfl(call, OFlags::empty()).unwrap();
        queue.ring.want_interrupt(true);
    }
    disk.submit(0, &BlockRequest::read(0, 512)).unwrap();
    eventually("the read ended", || disk.try_complete().unwrap().is_some());
    bystanders.expect_progress();
    host.nic("peer", 0).transmit(&frame("peer", "a"));
    bystanders.expect_progress();
    // Both are served on, though neither has ever taken an interrupt.
    a.expect(&frame("peer", "a"));
    for name in ["a", "d"] {
        host.expect_counters(name, &[("interrupts", 1), ("protocol_errors", 0)]);
    }
    host.expect_state("d", State::Running);
    drop((a, disk));
    expect_full_recovery(&host, bystanders);
    Worker::of(&host).expect_rest();
}

#[test]
fn a_kick_descriptor_that_never_empties_does_not_keep_a_thread_awake() {
    for cores in MODES {
        let host = Setup::with_cores(cores, "").cached_disk("d").start();
        let mut disk = Disk::open(&host.socket("d"), &Options::with(FLUSH)).unwrap();
        let kick = &mut disk.connection.queues[0].kick;
        *kick = EventFd::new(EFD_CLOEXEC | EFD_SEMAPHORE).unwrap();
        kick.write(1 << 60).unwrap();
        disk.connection.start().unwrap();
        Worker::of(&host).expect_rest();
        write_and_verify(&mut disk, 4);
    }
}

#[test]
fn a_second_front_end_is_turned_away_and_the_first_goes_on() {
    let host = Setup::new().cached_disk("d").start();
    let mut first = host.disk("d", 0);
    wire::wait_for_hangup(&wire::connect(&host.socket("d")).unwrap()).unwrap();
    write_and_verify(&mut first, 4);
    host.expect_state("d", State::Running);
    host.expect_counters("d", &[("turned_away", 1)]);
    assert!(host.log().contains("d: a second front end was turned away"));
}

#[test]
fn a_lost_page_of_memory_does_not_turn_other_writes_into_zeroes() {
    let host = Setup::new().cached_disk("d").start();
    let mut disk = host.disk("d", 0);
    let memory = disk.connection.memory().clone();
    let [header, data] = [memory.allocate(64), memory.allocate(4096)];
    memory.write(header, &BlockRequest::write(0, &[]).to_bytes());
    memory.write(data, &[7; 4096]);
    let file = &memory.regions()[0].file;
    let shorter = file.metadata().unwrap().len() - 4096;
    file.set_len(shorter).unwrap();
    // The write is queued, and then the next request's header faults.
    let status = Buffer::writable(header + 32, 1);
    let queue = &mut disk.connection.queues[0];
    queue
        .ring
        .add(&[
            Buffer::readable(header, 16),
            Buffer::readable(data, 4096),
            status,
        ])
        .unwrap();
    queue
        .ring
        .add(&[Buffer::readable(START + shorter, 16), status])
        .unwrap();
    queue.notify().unwrap();
    wire::wait_for_hangup(disk.connection.stream()).unwrap();
    host.expect_failure("d", "memory");
    assert!(std::fs::read(host.image("d")).unwrap()[..4096] == [7; 4096]);
}
