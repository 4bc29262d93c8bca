//! Compare-and-swap, and fetch-and-add.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use skvm_rig::front::rdma::access::{ALL, ATOMIC, LOCAL_WRITE};
use skvm_rig::front::rdma::{Adapter, Done, Endpoint, Region, Request, Status};

use crate::adapters::{expect, hosts, pair};
use crate::canary::Canary;

cases!(
    atomics_return_the_old_value_and_change_only_their_word,
    a_lock_of_compare_and_swap_excludes_the_owners_own_cpu,
);

fn atomics_return_the_old_value_and_change_only_their_word(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, _far) = pair(a, b);
    let here = a.region(4000, LOCAL_WRITE).unwrap();
    let there = b.region(24, LOCAL_WRITE | ATOMIC).unwrap();
    there.u64(8).store(5, SeqCst);
    // The old value need not be aligned, and here it lies across two pages.
    let (old, word, big) = ([here.piece(3093, 8)], there.remote(8), u64::MAX - 1);
    let (mut ours, mut theirs) = (Canary::over(a), Canary::over(b));
    for (request, done, before, after) in [
        (
            Request::fetch_and_add(&old, word, 2),
            Done::FetchAndAdd,
            5,
            7,
        ),
        (
            Request::compare_and_swap(&old, word, 5, 9),
            Done::CompareAndSwap,
            7,
            7,
        ),
        (
            Request::compare_and_swap(&old, word, 7, big),
            Done::CompareAndSwap,
            7,
            big,
        ),
        (
            Request::fetch_and_add(&old, word, 3),
            Done::FetchAndAdd,
            big,
            1,
        ),
    ] {
        let got = near.run(&request).unwrap();
        assert_eq!((got.status, got.done, got.len), (Status::Success, done, 8));
        ours.expect(&here, 3093, &u64::to_le_bytes(before));
        theirs.expect(&there, 8, &u64::to_le_bytes(after));
        ours.check(a, "an atomic");
        theirs.check(b, "an atomic");
    }
}

fn a_lock_of_compare_and_swap_excludes_the_owners_own_cpu(a: &mut Adapter, b: &mut Adapter) {
    let (mut near, _far) = pair(a, b);
    let (here, there) = (a.region(8, ALL).unwrap(), b.region(8, ALL).unwrap());
    let (old, lock) = ([here.whole()], there.u64(0));
    lock.store(0, SeqCst);
    thread::scope(|scope| {
        let peer = scope.spawn(|| {
            for _ in 0..200 {
                near.run(&Request::compare_and_swap(&old, there.remote(0), 0, 1))
                    .unwrap();
                if here.u64(0).load(SeqCst) == 0 {
                    assert_eq!(lock.swap(0, SeqCst), 1);
                }
            }
        });
        while !peer.is_finished() {
            if lock.compare_exchange(0, 2, SeqCst, SeqCst).is_ok() {
                assert_eq!(lock.swap(0, SeqCst), 2);
            }
        }
    });
}

const BATCH: u32 = 15;
const BATCHES: u32 = 400;

/// Adds 1 to `counter` again and again, and returns the values that it found there.
fn draw_tickets(endpoint: &mut Endpoint, results: &Region, counter: &Region) -> Vec<u64> {
    let mut tickets = Vec::new();
    for _ in 0..BATCHES {
        for at in (0..BATCH).map(|index| 8 * index) {
            let old = [results.piece(at, 8)];
            let request = Request::fetch_and_add(&old, counter.remote(0), 1);
            endpoint.post(&request.id(at.into())).unwrap();
        }
        for at in (0..BATCH).map(|index| 8 * index) {
            expect(&mut endpoint.sent, at.into(), Status::Success);
            tickets.push(results.u64(at).load(SeqCst));
        }
    }
    tickets
}

#[test]
fn two_peers_and_the_owner_never_draw_the_same_ticket() {
    /// The owner counts in the upper half of the word, as fast as it can.
    const OWN: u64 = 1 << 32;
    for host in hosts(&["owner", "a", "b"]) {
        let mut owner = host.adapter("owner");
        let counter = &owner.region(8, ALL).unwrap();
        counter.u64(0).store(0, SeqCst);
        let (mut tickets, mut own) = (Vec::new(), 0);
        thread::scope(|scope| {
            let peers = ["a", "b"].map(|name| {
                let mut adapter = host.adapter(name);
                let (mut endpoint, _) = pair(&mut adapter, &mut owner);
                scope.spawn(move || {
                    let results = adapter.region(8 * BATCH, ALL).unwrap();
                    draw_tickets(&mut endpoint, &results, counter)
                })
            });
            while !peers.iter().all(|peer| peer.is_finished()) {
                assert_eq!(counter.u64(0).fetch_add(OWN, SeqCst) / OWN, own);
                own += 1;
            }
            tickets.extend(peers.into_iter().flat_map(|peer| peer.join().unwrap()));
        });
        tickets.sort_by_key(|ticket| ticket % OWN);
        let all = 0..u64::from(2 * BATCH * BATCHES);
        assert!(tickets.iter().map(|ticket| ticket % OWN).eq(all));
    }
}
