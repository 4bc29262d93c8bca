//! Zero-copy receive. On a veth the kernel copies each frame to where a card would write it.

use rustix::fs::{FallocateFlags, fallocate};
use skvm_control::status::{Path, PathKind};
use skvm_rig::front::DirtyLog;
use skvm_rig::front::frame::numbered;
use skvm_rig::front::memory::START;
use skvm_rig::front::ring::DESCRIPTOR;

use crate::host::{Host, LAYOUTS, MODES, Setup, mac};
use crate::lender::{BIG, BUFFERS, Lender, POOL_LEN, ROOMY, SMALL, Shape, TIGHT};
use crate::packet_socket::PacketSocket;
use crate::root::{isolate, run};
use crate::tap::ip;
use crate::traffic::eventually;
use crate::worker::Worker;
use crate::xdp::{card, path};

const KEYS: &str = "xdp = 'x0'\nzero_copy_receive = true";

fn frame(number: u64, len: usize) -> Vec<u8> {
    numbered(mac("a"), mac("far"), number, len)
}

#[track_caller]
fn lent(host: &Host) -> Path {
    path(host, "a", |it| it.kind == PathKind::ZeroCopy)
}

#[track_caller]
fn fallen_back(host: &Host, words: &str) {
    let says = |it: &Path| it.fallback.as_ref().is_some_and(|why| why.contains(words));
    assert_eq!(
        path(host, "a", |it| says(it) && it.queues == 1).kind,
        PathKind::Xdp
    );
}

/// A daemon, the far end of its card, and a guest whose buffers are on loan.
fn lending(layout: u64, shape: Shape) -> Option<(Host, PacketSocket, Lender)> {
    isolate().then(|| {
        let outside = card("x0", 1, 1500);
        let host = Setup::new().net("a", KEYS).start();
        let guest = Lender::start(&host, "a", layout, shape);
        lent(&host);
        (host, outside, guest)
    })
}

#[track_caller]
fn receive(guest: &mut Lender, outside: &PacketSocket, count: u64) {
    for (number, len) in (0..count).zip([60, 1514, 61, 256, 257, 1000].into_iter().cycle()) {
        outside.send(&frame(number, len));
        guest.expect(&frame(number, len));
    }
    guest.check_canaries();
}

#[test]
fn frames_land_in_the_posted_buffers_and_nothing_else_changes_even_for_oversized_ones() {
    let cases = [(BIG, 0), (TIGHT, 0), (ROOMY, 101)];
    for (number, (shape, in_place)) in cases.into_iter().enumerate() {
        if !isolate() {
            return;
        }
        let outside = card("x0", 1, 1500);
        let host = Setup::with_cores(MODES[number % 2], "")
            .net("a", &format!("{KEYS}\nmtu = 1600"))
            .start();
        let mut guest = Lender::start(&host, "a", LAYOUTS[number % 2], shape);
        let seen = lent(&host);
        assert_eq!((seen.kernel_zero_copy, seen.fallback), (Some(false), None));
        receive(&mut guest, &outside, 100);

        // The socket was made for frames of up to 2,048 bytes.
        ip("link set x0 mtu 3400");
        outside.set_mtu("far", 3400);
        for len in [2049, 2304, 3414, 1615, 2048, 1614] {
            outside.send(&frame(0, len));
        }
        // Those that fit a chunk and not the NIC's MTU use up a buffer each.
        for expected in [Vec::new(), Vec::new(), frame(0, 1614)] {
            guest.expect(&expected);
        }
        guest.check_canaries();
        let seen = lent(&host);
        assert_eq!((seen.direct_frames, seen.kernel_drops), (in_place, Some(3)));
        host.expect_counters("a", &[("rx_packets", 101), ("rx_dropped_oversize", 2)]);
    }
}

#[test]
fn a_guest_that_runs_out_of_buffers_loses_frames_and_resumes_with_a_kick() {
    let Some((host, outside, mut guest)) = lending(0, BIG) else {
        return;
    };
    let count = BUFFERS as u64;
    (0..count + 5).for_each(|number| outside.send(&frame(number, 100)));
    (0..count).for_each(|number| assert_eq!(guest.take(), frame(number, 100)));
    path(&host, "a", |it| it.kernel_drops == Some(5));
    Worker::of(&host).expect_rest();
    guest.check_canaries();
    guest.refill();
    eventually("a frame arrived", || {
        outside.send(&frame(0, 100));
        guest.connection.queues[0].ring.has_used()
    });
    guest.expect(&frame(0, 100));
}

#[test]
fn a_ring_stops_at_its_exact_position_with_all_buffers_taken_back() {
    for layout in LAYOUTS {
        let Some((host, outside, mut guest)) = lending(layout, TIGHT) else {
            return;
        };
        receive(&mut guest, &outside, 21);
        let position = guest.connection.stop().unwrap()[0];
        assert_eq!(position & 0x7fff, 21);
        let before = guest.snapshot();
        (0..40).for_each(|number| outside.send(&frame(number, 1514)));
        host.expect_counters("a", &[("rx_dropped_down", 40)]);
        assert!(
            guest.snapshot() == before,
            "a stopped ring's buffer was written"
        );
        fallen_back(&host, "does not run");
        guest.connection.start().unwrap();
        lent(&host);
        receive(&mut guest, &outside, 40);
    }
}

#[test]
fn buffers_that_do_not_hold_a_chunk_are_filled_by_copying() {
    let Some((host, outside, mut guest)) = lending(0, BIG) else {
        return;
    };
    // One byte short, and a whole one that crosses a page.
    for shape in [&[(1024, 2303)], &[(3072, 2304)], SMALL] {
        guest.connection.reset().unwrap();
        guest.shape = shape;
        guest.use_pool(guest.pool);
        guest.connection.start().unwrap();
        fallen_back(&host, "do not hold a whole chunk");
        receive(&mut guest, &outside, 20);
    }
    let text = run(
        &format!("{} status --config", crate::host::SKVM),
        &[&host.config()],
    );
    assert!(
        text.contains("a: AF_XDP, kernel in copy mode; no zero-copy receive: the guest's"),
        "{text}"
    );
}

#[test]
fn a_small_buffer_amid_large_ones_ends_the_loan() {
    let Some((host, outside, mut guest)) = lending(0, BIG) else {
        return;
    };
    guest.shape = SMALL;
    receive(&mut guest, &outside, 1);
    fallen_back(&host, "do not hold a whole chunk");
    receive(&mut guest, &outside, 40);
}

#[test]
fn descriptors_that_are_rewritten_while_on_loan_change_nothing() {
    let Some((_host, outside, mut guest)) = lending(0, TIGHT) else {
        return;
    };
    let table = guest.connection.queues[0].ring.areas().descriptors;
    for index in 0..BUFFERS as u64 {
        // Each now points at canaries.
        guest.memory().write(
            table + index * u64::from(DESCRIPTOR),
            &guest.pool.to_le_bytes(),
        );
    }
    receive(&mut guest, &outside, BUFFERS as u64);
}

#[test]
fn memory_may_be_plugged_in_lent_and_unplugged() {
    let Some((host, outside, mut guest)) = lending(0, BIG) else {
        return;
    };
    let home = guest.pool;
    let region = guest
        .connection
        .add_region(START + (1 << 30), 1 << 20)
        .unwrap();
    fallen_back(&host, "prealloc=on");
    guest.memory().preallocate().unwrap();
    guest.connection.stop().unwrap();
    guest.connection.start().unwrap();
    lent(&host);
    receive(&mut guest, &outside, 20);
    guest.connection.reset().unwrap();
    guest.use_pool(region.start);
    guest.connection.start().unwrap();
    lent(&host);
    receive(&mut guest, &outside, 20);

    // With its buffers still on loan.
    guest.connection.remove_region(&region).unwrap();
    let before = guest.snapshot();
    outside.send(&frame(0, 1514));
    host.expect_failure("a", "outside the guest's shared memory");
    assert!(guest.snapshot() == before, "unplugged memory was written");
    guest.connection.reset().unwrap();
    guest.use_pool(home);
    guest.connection.start().unwrap();
    lent(&host);
    receive(&mut guest, &outside, 20);
}

#[test]
fn pages_that_a_balloon_has_replaced_end_the_loan_and_deliver_no_stale_bytes() {
    let Some((host, outside, mut guest)) = lending(0, BIG) else {
        return;
    };
    let count = BUFFERS as u64;
    (0..count).for_each(|number| outside.send(&frame(number, 100)));
    (0..count).for_each(|_| drop(guest.take()));
    let region = guest.memory().regions().pop().unwrap();
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    fallocate(
        &*region.file,
        hole,
        region.offset + guest.pool - region.start,
        POOL_LEN,
    )
    .unwrap();
    guest.use_pool(guest.pool);
    eventually("the loan ended", || {
        outside.send(&frame(7, 100));
        host.device("a").unwrap().path.unwrap().kind == PathKind::Xdp
    });
    fallen_back(&host, "balloon");
    outside.send(&frame(7, 100));
    guest.expect(&frame(7, 100));
}

#[test]
fn a_migration_ends_the_loan_so_that_every_write_is_logged() {
    let Some((host, outside, mut guest)) = lending(0, ROOMY) else {
        return;
    };
    let log = DirtyLog::share(&guest.connection).unwrap();
    DirtyLog::switch(&mut guest.connection, true).unwrap();
    assert_eq!(path(&host, "a", |_| true).kind, PathKind::Xdp);
    fallen_back(&host, "migrating");
    receive(&mut guest, &outside, BUFFERS as u64);
    let pool = guest.pool..guest.pool + POOL_LEN;
    let marked = log.take().unwrap();
    assert_eq!(marked.range(pool).count(), BUFFERS);
    DirtyLog::switch(&mut guest.connection, false).unwrap();
    lent(&host);
    receive(&mut guest, &outside, 20);
}

#[test]
fn an_upgrade_passes_the_ring_on_at_its_exact_position_and_the_loan_starts_again() {
    for layout in LAYOUTS {
        let Some((host, outside, mut guest)) = lending(layout, BIG) else {
            return;
        };
        receive(&mut guest, &outside, 21);
        assert_eq!(host.upgrade(crate::host::SKVM.as_ref()).unwrap(), [""; 0]);
        lent(&host);
        receive(&mut guest, &outside, 40);
    }
}

#[test]
fn a_frame_for_another_station_ends_the_loan_and_no_more_of_them_reach_the_guest() {
    let Some((host, outside, mut guest)) = lending(0, BIG) else {
        return;
    };
    let foreign = numbered(mac("neighbour"), mac("far"), 0, 100);
    outside.send(&foreign);
    fallen_back(&host, "another station");
    outside.send(&foreign);
    receive(&mut guest, &outside, 3);
    host.expect_counters("a", &[("rx_dropped_foreign", 1), ("rx_packets", 3)]);
}

#[test]
fn a_daemon_that_is_killed_leaves_the_buffers_to_the_next() {
    let Some((mut host, outside, mut guest)) = lending(0, BIG) else {
        return;
    };
    receive(&mut guest, &outside, 5);
    host.kill().unwrap();
    host.start_again().unwrap();
    eventually("it has connected again", || {
        guest.connection.reconnect(&host.socket("a")).is_ok()
    });
    lent(&host);
    receive(&mut guest, &outside, 40);
}
