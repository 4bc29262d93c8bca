//! Seeded properties: whatever a guest posts, commands or writes to its rings, the daemon lives, other
//! guests go on, and no byte changes that a valid key does not allow.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use skvm_control::status::State as DeviceState;
use skvm_rig::front::rdma::access::ALL;
use skvm_rig::front::rdma::{Adapter, Request, Slot, Status};
use skvm_rig::front::{Chain, Error, Framing};

use crate::adapters::{expect, hosts};
use crate::attacks::{post_anything, rewrite, scribble};
use crate::canary::Canary;
use crate::conversation::Conversation;
use crate::flood::{Flood, LEN};
use crate::host::Host;
use crate::wild_commands::command_anything;

/// Runs `attack` by the guest `a` on its peer `b`, with a seed for each mode.
fn beside_bystanders(seeds: [u64; 2], attack: fn(&mut Rng, &Host, &mut Adapter, &mut Adapter)) {
    for (host, seed) in hosts(&["a", "b", "left", "right"]).zip(seeds) {
        println!("seed {seed}");
        let worker = host.status().unwrap().worker_pid;
        let bystanders =
            Conversation::in_background(&host, ["left", "right"], Duration::from_millis(5));
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        attack(&mut Rng::with_seed(seed), &host, &mut a, &mut b);
        assert_eq!(host.device("a").unwrap().state, DeviceState::Running);
        a.begin().unwrap();
        Conversation::between(&mut a, &mut b).round();
        bystanders.finish();
        assert_eq!(host.status().unwrap().worker_pid, worker);
    }
}

#[test]
fn any_work_requests_end_and_change_only_what_their_keys_allow() {
    beside_bystanders([1, 2], post_anything);
}

#[test]
fn any_ring_indices_and_doorbell_bits_change_only_what_keys_allow() {
    beside_bystanders([3, 4], scribble);
}

#[test]
fn requests_that_are_rewritten_all_the_time_change_only_what_keys_allow() {
    beside_bystanders([0, 0], rewrite);
}

#[test]
fn a_request_that_is_rewritten_in_mid_transfer_goes_on_as_it_was_read() {
    for host in hosts(&["a", "b"]) {
        let (mut a, mut b) = (host.adapter("a"), host.adapter("b"));
        let mut flood = Flood::between(&mut a, &mut b);
        let (secret, mut canary) = (b.region(LEN >> 10, ALL).unwrap(), Canary::over(&b));
        flood.far.receive(1, &[flood.to.whole()]).unwrap();
        flood
            .near
            .post(&Request::send(&[flood.from.whole()]).id(2))
            .unwrap();
        let sent = flood.from.u64(0).load(SeqCst);
        crate::traffic::eventually("it began", || flood.to.u64(0).load(SeqCst) == sent);

        let (sends, receives) = (&flood.near.send_ring, flood.far.receives());
        let write = Request::write(&[flood.from.piece(0, 8)], secret.remote(0))
            .id(3)
            .encode();
        sends.pages.write(sends.slot(0), &write);
        receives
            .pages
            .write(receives.slot(0), &Slot::receive(4, &[secret.whole()]));
        expect(&mut flood.near.sent, 2, Status::Success);
        assert_eq!(expect(&mut flood.far.received, 1, Status::Success).len, LEN);
        canary.expect(&flood.to, 0, &flood.from.read(0, crate::flood::DISTINCT));
        canary.check(&b, "a rewritten request");
    }
}

#[test]
fn any_commands_are_answered_and_touch_only_the_pages_that_were_handed_over() {
    beside_bystanders([5, 6], command_anything);
}

#[test]
fn a_command_without_room_for_its_reply_costs_only_that_guest_its_device() {
    beside_bystanders([0, 0], |_, host, a, _| {
        let chain = Chain::new(a.memory(), &2_u64.to_le_bytes(), 127, &Framing::default());
        let queue = &mut a.connection.queues[0];
        queue.post(chain).and_then(|()| queue.notify()).unwrap();
        host.expect_failure("a", "reply");
        assert!(matches!(a.connection.check(), Err(Error::Broken(0))));
        a.reset().unwrap();
    });
}

#[test]
#[ignore = "slow: make test-full"]
fn the_properties_hold_for_many_more_seeds() {
    for seed in (100..160).step_by(2) {
        for attack in [post_anything, scribble, command_anything] {
            beside_bystanders([seed, seed + 1], attack);
        }
    }
}
